"""The same list for everybody."""

from typing import ClassVar

from sparrec.data import Queries
from sparrec.models.baselines.rule import Rule, RuleSettings
from sparrec.ranking.lists import Mask, Ranked
from sparrec.ranking.top import FixedRanking


class Popular(Rule[RuleSettings]):
    """The items with the most events, of all time or of late."""

    name = "popular"
    settings_type = RuleSettings
    finds: ClassVar[str] = "popularity"

    @property
    def fallback(self) -> FixedRanking:
        return self.popularity

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        return self.popularity.top(mask, len(queries), k)
