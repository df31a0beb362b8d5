"""LSIC's generator as a scorer: its pretraining, its lists as of any time, and its state."""

import copy
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, Self, TypeVar, cast

import numpy as np
import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor, nn
from torch.optim import Optimizer

from sparrec.data import Attribute, EventLog, Queries, Vectors
from sparrec.data.holdout import Holdout
from sparrec.errors import InputError, notify
from sparrec.io.times import read_moment
from sparrec.models.lsic.examples import Epoch
from sparrec.models.lsic.factors import factorise
from sparrec.models.lsic.networks import LongShort, Proposer
from sparrec.models.lsic.pretraining import Keys, Supervised, optimizer_for
from sparrec.models.lsic.settings import LongShortSettings
from sparrec.models.lsic.timeline import Timeline
from sparrec.models.neural import NeuralScorer
from sparrec.nn.item_features import item_features
from sparrec.nn.tower import ItemFeatures
from sparrec.ranking import AudienceScorer, FixedRanking, Mask
from sparrec.recommender import Recommender
from sparrec.scorer import ColdStart, Increment, Items, TrainingData, Validate, by_embeddings
from sparrec.torch_defaults import inferring
from sparrec.training import Batches, Run, aligned

ITEMS_AT_ONCE = 4096
FACTOR_EPOCHS, FACTOR_RATE = 3, 0.01  # of the factors' own phase

LongShortSettingsT = TypeVar("LongShortSettingsT", bound=LongShortSettings)


class LongShortScorer(NeuralScorer[LongShortSettingsT]):
    """The generator with its pretraining alone, which is also the baseline RRN."""

    top_n = True
    network: LongShort
    timeline: Timeline
    keys: Keys
    moment: int

    def settings_for(self, log: EventLog) -> LongShortSettingsT:
        s = self.requested.suited_to(log)
        if log.times is None:
            notify(
                f"The log has no timestamps, so {self.name}'s windows count each user's events: the newest holds "
                f"{s.window_events:.0f}. An item's trend is then how late in people's histories it comes."
            )
        return s

    def columns(self) -> list[Attribute]:
        """Pictures and other vectors reach the item LSTM even without `attributes`."""
        s, columns = self.settings, self.log.catalog.attributes.values()
        return [column for column in columns if (s.pictures if isinstance(column, Vectors) else s.attributes)]

    def build(self, features: ItemFeatures) -> LongShort:
        s = self.settings
        network = LongShort(
            features if s.attributes else item_features([], len(features.vectors)),
            features,
            s.joining,
            raters=len(self.log.users) * s.raters,
            **s.model_dump(include={"dim", "inputs", "hidden", "windows", "counts", "shortcut", "dropout"}),
        )
        if s.initial_weights == "uniform":
            network.start_uniform()
        if s.factor_ranking == "before":
            network.proposer = Proposer(network)
        return network

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        timeline = self.timeline
        if self.previous is not None and timeline.log is not self.data.state:  # an update's sample, amid all trends
            timeline = Timeline(self.data.state, self.settings, self.timeline)
        return partial(Epoch, timeline, self.data.known, self.data.repeats_matter)

    def objective(self) -> Supervised:
        return Supervised(self.network, self.keys, self.settings, self.settings.loss)

    def optimizers(self, objective: nn.Module, rate: float) -> list[Optimizer]:
        return [optimizer_for(objective, self.settings, self.settings.optimizer, rate * self.settings.learning_rate)]

    def learn(self, run: Run, validate: Validate | None) -> None:
        def settled(validate: Validate) -> float:
            self.settle()
            return validate()

        super().learn(run, validate and partial(settled, validate))
        self.settle()

    def refit(self, run: Run, holdout: Holdout) -> None:
        super().refit(run, holdout)
        self.settle()

    def learn_increment(self, increment: Increment, run: Run) -> None:
        super().learn_increment(increment, run)
        self.settle()

    def carry_over(self, increment: Increment) -> None:
        super().carry_over(increment)
        factors = self.timeline.item_factors
        self._lay_out(None if factors is None else increment.cold_start.guessed(factors))

    def pretrain(self, validate: Validate | None, **options: Any) -> None:
        s, factors = self.settings, None
        if s.factorise:
            state = self.data.state
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
            factors = factorise(Timeline(state, s).matrix(Queries.whole(state)), s.dim, rng)
            known = self.previous and self.previous.timeline.item_factors
            factors, new = (factors, 0) if known is None else (aligned(factors, known), len(known))
            with torch.no_grad():
                self.network.factors.get_parameter("ids.weight")[new:, :-1] = torch.from_numpy(factors[new:])
        self._lay_out(factors)
        if s.factor_ranking == "before":
            self._rank_with_factors()
        super().pretrain(validate, time_share=0.7 * (0.8 if validate else 1), **options)

    def _rank_with_factors(self) -> None:
        s, alone = self.settings, Supervised(self.network, None, self.settings, self.settings.loss)
        phase = self.phase("factors", min(FACTOR_EPOCHS, s.epochs), objective=alone, time_share=0.2)
        kind = "adam" if s.optimizer == "sgd" else s.optimizer
        self.train(replace(phase, optimizers=lambda: [optimizer_for(alone, s, kind, FACTOR_RATE)]))
        self.network.proposer = Proposer(self.network)

    def fine_tune(self, epochs: int = 1, rate: float = 1.0) -> None:
        self._lay_out(self.timeline.item_factors)
        self._objective = self.objective()
        super().fine_tune(epochs, rate)

    def inherit_weights(self) -> None:
        """Users' own embeddings go by id, as erasing a user renumbers the others."""
        raters = self.network.raters.detach().clone()
        super().inherit_weights()
        if len(raters) and len(self.previous.network.raters):
            rows = torch.from_numpy(self.previous.log.users.find(self.log.users.keys))
            self.network.raters.data = torch.where(rows[:, None] < 0, raters, self.previous.network.raters.data[rows])

    @torch.no_grad()
    def settle(self) -> None:
        """Works out the item side, once for all users."""
        keys, rows = move_data_to_device(self.keys, self.device), np.arange(len(self.log.catalog))
        trends = (
            move_data_to_device(self.timeline.trends(part, self.moment), self.device)
            for part in np.split(rows, rows[ITEMS_AT_ONCE::ITEMS_AT_ONCE])
        )
        self._items = torch.cat([self.network.of_items(part, keys.items).joined() for part in trends]).cpu()
        self._everyone = self.network.user_factors(keys.users)
        nobody = Queries(self.timeline.log, rows[:1], rows[:1])
        self._fallback = FixedRanking(self._two_stage_scores(nobody, Mask(self.data.known))[0].numpy())

    @property
    def fallback(self) -> FixedRanking:
        """What new users like now: the answer for an empty history."""
        return self._fallback

    def item_embeddings(self) -> Tensor:
        return self._items

    @torch.no_grad()
    def query_embeddings(self, queries: Queries) -> Tensor:
        histories = move_data_to_device(self.timeline.histories(queries, self.moment), self.device)
        return self.network.of_users(histories, self._everyone.to(self.device)).joined().cpu()

    @property
    def indexable(self) -> bool:
        return not self.settings.candidates

    def score_candidates(self, queries: Queries, items: Items) -> Tensor:
        return self.query_embeddings(queries) @ self._items[items].T

    def audience_scorer(self) -> AudienceScorer:
        return by_embeddings(self)

    @inferring()
    def at_time(self, time: date | str | float) -> Self:
        log = self.log
        if log.times is None:
            raise InputError(f"This {self.name} model learned from a log without timestamps, so it knows no times.")
        moment, scorer = read_moment(time, log.report.time_format), copy.copy(self)
        if not (log.in_state & (log.times < moment)).any():
            raise InputError(f"The model knows no event from before {time}. Name a later time.")
        scorer.data = TrainingData(log.select(log.times < moment), log.repeat_share, self.data.fitted_on)
        scorer.moment, scorer.index = moment, None  # the item embeddings follow the time
        if (reranker := self.reranker) is not None:
            scorer.reranker = replace(reranker, features=reranker.features.counted_in(scorer.data))
        scorer.settle()
        return scorer

    def learned(self) -> dict[str, Any]:
        if self.moment != self.timeline.end:
            raise InputError("A model as of another time cannot be saved. Save the model that it was made from.")
        return super().learned() | {"item_factors": self.timeline.item_factors}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        self._lay_out(learned["item_factors"])
        self.settle()

    def add_items(self, cold_start: ColdStart) -> None:
        """The timeline keeps its events, and the model its moment."""
        super().restore(self.with_new_items(cold_start))
        timeline = self.timeline = copy.copy(self.timeline)
        timeline.log = timeline.log.with_catalog(cold_start.catalog)
        if timeline.item_factors is not None:
            timeline.item_factors = cold_start.guessed(timeline.item_factors)
        self.settle()

    def _ranking_scores(self, queries: Queries, mask: Mask) -> Tensor:
        two_stages = self.settings.candidates
        return self._two_stage_scores(queries, mask) if two_stages else super()._ranking_scores(queries, mask)

    def _two_stage_scores(self, queries: Queries, mask: Mask) -> Tensor:
        """With candidates, those score from 0 to 1, and the other items follow in the factors' order."""
        users, width = self.query_embeddings(queries), self.settings.dim + 2
        scores = users @ self._items.T
        if not self.settings.candidates:
            return scores
        if (proposer := self.network.proposer) is None:
            long = users[:, :width] @ self._items[:, :width].T
        else:
            long = proposer(move_data_to_device(self.timeline.histories(queries, self.moment), self.device)).cpu()
        mask.apply(long.numpy())
        proposed = long.topk(min(self.settings.candidates, long.shape[1])).indices
        # A softsign keeps the order of scores so large that their sigmoids would tie.
        squashed, rest = ((1 + part.nan_to_num() / (1 + part.nan_to_num().abs())) / 2 for part in (scores, long))
        return (rest - 1).scatter(1, proposed, squashed.gather(1, proposed))

    def _lay_out(self, item_factors: np.ndarray | None) -> None:
        s, state = self.settings, self.data.state
        self.timeline = Timeline(state, s)
        self.timeline.item_factors, self.moment = item_factors, self.timeline.end
        count = (s.keys or None) if s.joining == "v4" else 1
        users, items = (np.argsort(-events, kind="stable")[:count] for events in (state.lengths, self.data.counts))
        self.keys = Keys(self.timeline.histories(Queries.whole(state, users), self.moment), torch.from_numpy(items))


class TimeAware(Recommender[LongShortSettingsT]):
    scorer_type = LongShortScorer

    def as_of(self, time: date | str | float) -> Self:
        """A copy that answers with the trends and the stored histories of that time. It shares the weights."""
        return self._holding(cast(LongShortScorer[Any], self.scorer).at_time(time))
