"""An explanation's factors and scores, in the words of someone who runs a shop."""

from collections.abc import Iterable
from typing import NamedTuple

from sparrec.data import Catalog
from sparrec.pipeline.explain.attribution import ByDiscriminators, ByEvidence, ByTerms
from sparrec.pipeline.registry import FIRST_STAGE, POPULARITY, REPEATS, TREND, counted
from sparrec.scorer.abilities import ITEM_ID

NO_FACTOR = "none stands out"
SCORES = {
    ByTerms.basis: "Each score says how far that factor moved the item up the list.",
    ByDiscriminators.basis: "Each score says how well the item suits this person, going by that factor alone.",
    ByEvidence.basis: "The reasons are patterns in what people did. They need not be why the model chose the item.",
}


class Term(NamedTuple):
    title: str
    meaning: str


_ALWAYS = {
    FIRST_STAGE: Term("Overall fit", "How well it suits the history as a whole. A reason calls this the first stage."),
    ITEM_ID: Term("Goes with", "How often people choose it with, or after, the items that this person chose."),
}
_COUNTED = {
    REPEATS: Term("Had it before", "Whether this person chose it before, how often, and how long ago."),
    POPULARITY: Term("Popular", "How much everyone chooses it."),
    TREND: Term("New", "Whether people come to it late, as they do to a new item."),
}


class Legend:
    def __init__(self, basis: str, catalog: Catalog) -> None:
        self.scores = SCORES[basis]
        self._terms = _ALWAYS | {counted(name, catalog): term for name, term in _COUNTED.items()}

    def title(self, factor: str | None) -> str:
        """A factor that is one of the shop's own columns keeps its name."""
        return self._terms[factor].title if factor in self._terms else factor or NO_FACTOR

    def terms(self, factors: Iterable[str | None]) -> list[Term]:
        return [self._terms[factor] for factor in factors if factor in self._terms]
