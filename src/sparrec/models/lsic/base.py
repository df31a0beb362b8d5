"""What LSIC and its rival RRN share: the network, its first phase, and lists as of a given time."""

import copy
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor

from sparrec.data import Attribute, EventLog, Queries, Vectors
from sparrec.errors import InputError, notify
from sparrec.io.times import read_moment
from sparrec.models.audience import VectorAudience
from sparrec.models.base import SCORES_AT_ONCE, Validate
from sparrec.models.knowledge import Knowledge
from sparrec.models.lsic.batches import Epoch
from sparrec.models.lsic.factors import factorise
from sparrec.models.lsic.objective import Keys, Supervised
from sparrec.models.lsic.settings import LongShortSettings
from sparrec.models.lsic.timeline import KINDS, Timeline
from sparrec.models.new_items import Placing
from sparrec.models.trained import OneNetwork
from sparrec.models.warm import aligned
from sparrec.nn.item_features import item_features
from sparrec.nn.long_short import LongShort
from sparrec.nn.tower import ItemFeatures
from sparrec.ranking.lists import Mask, Ranked
from sparrec.ranking.top import FixedRanking, top_k
from sparrec.torch_defaults import in_float32
from sparrec.training.phase import Batches

LongShortSettingsT = TypeVar("LongShortSettingsT", bound=LongShortSettings)
ITEMS_AT_ONCE = 4096


class LongShortModel(OneNetwork[LongShortSettingsT], VectorAudience):
    top_n = True
    network: LongShort
    timeline: Timeline
    keys: Keys
    moment: int

    @in_float32()
    def as_of(self, time: date | str | float) -> Self:
        """A copy that answers with the trends and the stored histories of that time. It shares the weights."""
        log = self.log
        if log.times is None:
            raise InputError(f"This {self.name} model learned from a log without timestamps, so it knows no times.")
        moment, model = read_moment(time, log.report.time_format), copy.copy(self)
        if not (log.in_state & (log.times < moment)).any():
            raise InputError(f"The model knows no event from before {time}. Name a later time.")
        model._knowledge = Knowledge(log.select(log.times < moment), log.repeat_share, self.knowledge.fitted_on)
        model.moment, model.index = moment, None  # the item vectors follow the time
        model.settle()
        return model

    def adapt(self, log: EventLog) -> LongShortSettingsT:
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
        return LongShort(
            features if s.attributes else item_features([], len(features.vectors)),
            features,
            s.joining,
            counts=(s.windows, KINDS),
            raters=len(self.log.users) * s.raters,
            **s.model_dump(include={"dim", "inputs", "hidden", "shortcut", "dropout"}),
        )

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        return partial(Epoch, self.timeline, self.knowledge.known, self.knowledge.repeats_matter)

    def teach(self, validate: Validate | None, epochs: int, again: str) -> None:
        s, factors = self.settings, None
        if s.factorise:
            state = self.knowledge.state
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
            factors = factorise(Timeline(state, s).matrix(Queries.whole(state)), s.dim, rng)
            known = self.earlier and self.earlier.timeline.item_factors
            factors, new = (factors, 0) if known is None else (aligned(factors, known), len(known))
            with torch.no_grad():
                self.network.factors.get_parameter("ids.weight")[new:, :-1] = torch.from_numpy(factors[new:])
        self._lay_out(factors)

        def settled(validate: Validate) -> float:
            self.settle()
            return validate()

        validate = validate and partial(settled, validate)
        generator = Supervised(self.network, self.keys, s, s.loss)
        first = self.phase("training" + again, epochs, validate, generator)
        self.train(replace(first, time_share=0.7 * first.time_share))
        self.refine(generator, validate, again)
        self.settle()

    def warm_up(self) -> None:
        """Users' own vectors go by id, as erasing a user renumbers the others."""
        raters = self.network.raters.detach().clone()
        super().warm_up()
        if self.earlier and len(raters) and len(self.earlier.network.raters):
            rows = torch.from_numpy(self.earlier.log.users.find(self.log.users.keys))
            self.network.raters.data = torch.where(rows[:, None] < 0, raters, self.earlier.network.raters.data[rows])

    def refine(self, generator: Supervised, validate: Validate | None, again: str) -> None:
        """A method's further phases."""

    def catch_up(self) -> None:
        self._lay_out(self.timeline.item_factors)
        objective = Supervised(self.network, self.keys, self.settings, self.settings.loss)
        self.train(replace(self.phase("catching up", 1, None, objective), average=False, anneal=True))
        self.settle()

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
        self._fallback = FixedRanking(self._ranked(nobody, Mask(self.knowledge.known))[0].numpy())

    @property
    def fallback(self) -> FixedRanking:
        """What newcomers like now: the answer for an empty history."""
        return self._fallback

    def item_vectors(self) -> Tensor:
        return self._items

    @torch.no_grad()
    def query_vectors(self, queries: Queries) -> Tensor:
        histories = move_data_to_device(self.timeline.histories(queries, self.moment), self.device)
        return self.network.of_users(histories, self._everyone.to(self.device)).joined().cpu()

    @property
    def ranks_by_vectors(self) -> bool:
        return not self.settings.candidates

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        ranked, step = Ranked.empty(len(queries), k), max(8, SCORES_AT_ONCE // len(mask.allowed))
        for rows in np.split(np.arange(len(queries)), range(step, len(queries), step)):
            ranked[rows] = top_k(self._ranked(queries[rows], mask[rows]), mask[rows], k)
        return ranked

    def learned(self) -> dict[str, Any]:
        if self.moment != self.timeline.end:
            raise InputError("A model as of another time cannot be saved. Save the model that it was made from.")
        return super().learned() | {"item_factors": self.timeline.item_factors}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        self._lay_out(learned["item_factors"])
        self.settle()

    def take_in(self, placing: Placing) -> None:
        """The timeline keeps its events, and the model its moment."""
        super().restore(self.widened(placing))
        timeline = self.timeline = copy.copy(self.timeline)
        timeline.log = timeline.log.with_catalog(placing.catalog)
        if timeline.item_factors is not None:
            timeline.item_factors = placing.guessed(timeline.item_factors)
        self.settle()

    def _ranked(self, queries: Queries, mask: Mask) -> Tensor:
        """With candidates, those score from 0 to 1, and the other items follow in the factors' order."""
        users, width = self.query_vectors(queries), self.settings.dim + 2
        scores = users @ self._items.T
        if not self.settings.candidates:
            return scores
        long = users[:, :width] @ self._items[:, :width].T
        mask.apply(long.numpy())
        proposed = long.topk(min(self.settings.candidates, long.shape[1])).indices
        # A softsign keeps the order of scores so large that their sigmoids would tie.
        squashed, rest = ((1 + part.nan_to_num() / (1 + part.nan_to_num().abs())) / 2 for part in (scores, long))
        return (rest - 1).scatter(1, proposed, squashed.gather(1, proposed))

    def _lay_out(self, item_factors: np.ndarray | None) -> None:
        s, state = self.settings, self.knowledge.state
        self.timeline = Timeline(state, s)
        self.timeline.item_factors, self.moment = item_factors, self.timeline.end
        count = (s.keys or None) if s.joining == "v4" else 1
        users, items = (np.argsort(-events, kind="stable")[:count] for events in (state.lengths, self.knowledge.counts))
        self.keys = Keys(self.timeline.histories(Queries.whole(state, users), self.moment), torch.from_numpy(items))
