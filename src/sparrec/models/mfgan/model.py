"""MFGAN's three phases: the generator alone, the discriminators alone, and then the two against each other."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from sparrec.arguments import checked
from sparrec.data import EventLog, Queries
from sparrec.errors import InputError
from sparrec.io.tables import Source
from sparrec.models.base import Validate
from sparrec.models.mfgan.explainer import Explainer
from sparrec.models.mfgan.factors import Factors, choose_factors, factors_of
from sparrec.models.mfgan.generator import inherited, load_generator
from sparrec.models.mfgan.objective import Judging, Sparring, shared_places
from sparrec.models.mfgan.settings import PAPER, MFGANSettings
from sparrec.models.new_items import Placing
from sparrec.models.sequential.model import Sequential
from sparrec.models.warm import inherit
from sparrec.nn.discriminators import Discriminators
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemTower
from sparrec.training.randomness import own_randomness
from sparrec.training.weights import load_weights, weights_of

DISCRIMINATOR_DIM, DISCRIMINATOR_HEADS, DISCRIMINATOR_DROPOUT = 32, 2, 0.1
JUDGING_STEPS = 300  # about, in whole epochs
SPARRING_RATE, SPARRING_PATIENCE = 0.3, 2  # of the pre-training's learning rate; epochs


class MFGAN(Sequential[MFGANSettings]):
    """The next item, and why."""

    name = "mfgan"
    settings_type = MFGANSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}
    later_phases: ClassVar[float] = 0.3
    discriminators: Discriminators | None = None

    @checked
    def explain(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        seen: str = "auto",
        progress: bool = False,
    ) -> pl.DataFrame:
        """Each factor's score for each step of these histories, and for the k items recommended after them.

        Gives `user_id`, `step` (from 1), `item_id`, `factor`, `score`, `rank` (null within the history), `dominant`
        and `reason`, a sentence for the whole step. A score of 0.5 says nothing, and 1 is certainty.
        """
        explainer, (queries, user_ids) = self._explainer(), self.ask(users, history, k)
        states = self.knowledge.states(queries)
        if len(blank := np.flatnonzero(states.ends == states.starts)) and users is not None:
            raise InputError(
                f"The model has no events of the user {user_ids[int(blank[0])]!r}, so there is nothing to explain. "
                "Check the id, or give that user's events as a history."
            )
        lists = self.answer(queries, k, seen=seen, progress=progress)[0].items
        return explainer.table(states, user_ids, lists, progress)

    def explain_lists(self, queries: Queries, user_ids: pl.Series, lists: np.ndarray) -> pl.DataFrame:
        """`explain` on row numbers, for lists that were made with any filters."""
        return self._explainer().table(self.knowledge.states(queries), user_ids, lists, False)

    @checked
    def factor_shares(self, history: Source | EventLog | None = None, *, progress: bool = False) -> pl.DataFrame:
        """For each `factor`, the `steps` of the whole log, or of these events, that it dominates, and their `share`."""
        return self._explainer().shares(self.knowledge.states(self.ask(None, history)[0]), progress)

    def adapt(self, log: EventLog) -> MFGANSettings:
        requested = self.requested
        chosen = requested.model_dump() | {"factors": choose_factors(log.catalog, requested.factors)}
        if requested.generator is not None:
            chosen |= inherited(requested, load_generator(requested.generator, log))
        return requested.of(chosen).suited_to(log)

    def pretrain(self, validate: Validate | None) -> None:
        if self.settings.generator is None:
            super().pretrain(validate)
        else:
            self.policy = load_generator(self.settings.generator, self.log).policy
            self._objective = self.objective()

    def refine(self, validate: Validate | None) -> None:
        settings = self.settings
        # On the second pass, over all events, the phases last as long as they helped on the first.
        earlier = [phase.best_epoch for phase in self.record if phase.name == "adversarial"]
        epochs, again = (earlier[0], " on all events") if earlier else (self.epochs(validate, unguided=2), "")
        objective, share = self._objective, 0.8 if validate else 1
        if settings.partner:
            self.discriminators = self._new_discriminators()
            if self.earlier and self.earlier.settings.factors == settings.factors:
                inherit(self.discriminators, self.earlier.discriminators)
            parts = self.policy, settings, self.discriminators, self._counts
            passes = math.ceil(JUDGING_STEPS * settings.batch_size / len(self.knowledge.state))
            passes = min(passes, settings.epochs) if settings.early_stopping else settings.epochs
            phase = self.phase("discriminators" + again, passes, 0, Judging(*parts))
            own_share = 1 if again else share - self.later_phases / 2
            self.train(replace(phase, average=False, anneal=True, time_share=own_share))
            objective = Sparring(*parts)
        if epochs:
            phase = self.phase("adversarial" + again, epochs, SPARRING_RATE, objective)
            patience = min(settings.patience, SPARRING_PATIENCE)
            self.train(replace(phase, validate=validate, patience=patience, must_gain=True, time_share=share))

    def partner_rate(self) -> float:
        return self.settings.discriminator_learning_rate

    def learned(self) -> dict[str, Any]:
        if self.discriminators is None:
            return super().learned()
        return super().learned() | {"discriminators": weights_of(self.discriminators), "counts": self._counts}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        if "discriminators" in learned:
            with own_randomness(0):
                self.discriminators = self._new_discriminators(learned["counts"]).eval()
            load_weights(self.discriminators, learned["discriminators"])

    def widened(self, placing: Placing) -> dict[str, Any]:
        if self.discriminators is None:
            return super().widened(placing)
        judges = {"discriminators": placing.weights(self.discriminators), "counts": placing.padded(self._counts)}
        return super().widened(placing) | judges

    @property
    def factors(self) -> Factors:
        """Popularity is as the discriminators learned it."""
        factors = factors_of(self.log.catalog, self._counts)
        return {name: factors[name] for name in self.settings.factors}

    def _new_discriminators(self, counts: np.ndarray | None = None) -> Discriminators:
        s, self._counts = self.settings, self.knowledge.counts if counts is None else counts
        dim, heads = (
            (DISCRIMINATOR_DIM, DISCRIMINATOR_HEADS) if shared_places(self.policy) is None else (s.dim, s.heads)
        )
        sizes = len(self._counts), self.knowledge.fitted_on
        towers = [
            ItemTower(item_features([c] if c else [], *sizes), dim, s.loss == "sampled", ids=c is None)
            for c in self.factors.values()
        ]
        return Discriminators(towers, dim, heads, DISCRIMINATOR_DROPOUT, s.matches)

    def _explainer(self) -> Explainer:
        catalog = self.log.catalog
        if self.discriminators is None:
            raise InputError("This model was trained with partner=false, so it has no discriminators to explain with.")
        return Explainer(
            self.discriminators,
            shared_places(self.policy),
            self.settings,
            self.factors,
            catalog,
            self.knowledge.fitted_on,
        )
