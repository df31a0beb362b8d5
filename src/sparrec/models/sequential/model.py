"""A next-item model. A method is this class and an objective."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sparrec.data import Attribute, EventLog, Queries
from sparrec.data.holdout import Holdout
from sparrec.models.audience import VectorAudience
from sparrec.models.base import SCORES_AT_ONCE, Validate
from sparrec.models.new_items import Placing
from sparrec.models.sequential.batches import Batching, latest_windows, padded_width
from sparrec.models.sequential.indexed import indexed_top
from sparrec.models.sequential.negatives import NegativeSampler
from sparrec.models.sequential.neighbours import Neighbours
from sparrec.models.sequential.network import policy_of
from sparrec.models.sequential.objective import Likelihood
from sparrec.models.sequential.settings import LARGE_FROM, SettingsT
from sparrec.models.trained import UNGUIDED_EPOCHS, WEIGHT_BYTES, Trained
from sparrec.models.warm import inherit
from sparrec.nn.item_features import item_features
from sparrec.nn.policy import Outlook, Policy
from sparrec.nn.tower import ItemFeatures
from sparrec.nn.windows import Windows
from sparrec.ranking.lists import Mask, Met, Ranked
from sparrec.ranking.search import Search
from sparrec.ranking.top import top_k
from sparrec.training.phase import Phase
from sparrec.training.randomness import own_randomness
from sparrec.training.run import Run
from sparrec.training.weights import load_weights, weights_of

EVENTS_AT_ONCE = 4096  # when ranking
REFIT_FROM = 0.03  # a smaller held-out share is caught up with; a larger one is worth starting again for
CATCH_UP_EPOCHS = 2
LAYERED = ("sasrec", "gru4rec")
# Repeats are learned at once, and validation then pauses for up to this long before new items begin to count.
PAUSE_STEPS, PAUSE_EPOCHS = 600, 12
NEIGHBOUR_SHARES = (0.0, 0.2, 0.4)  # for validation to choose from


class Sequential(Trained[SettingsT], VectorAudience):
    finds: ClassVar[str] = "sequence"
    later_phases: ClassVar[float] = 0.0  # the share of a time limit that the first phase leaves to `refine`
    policy: Policy
    neighbours: Neighbours | None = None

    def objective(self) -> Likelihood[SettingsT]:
        """A new objective around `self.policy`."""
        return Likelihood(self.policy, self.settings)

    def event_values(self) -> np.ndarray:
        """What the objective is told of each event's worth."""
        return self.worth(self.knowledge.state)

    def worth(self, log: EventLog) -> np.ndarray:
        return log.priced_values if self.settings.revenue else log.values

    def item_scores(self, outlook: Outlook, queries: Queries) -> Tensor:
        """The logarithm of every item's score at these queries' states."""
        omitted, known = self._omitted(queries), self._lent(queries)
        move = partial(torch.as_tensor, device=outlook.states.device)
        return outlook.log_chances(
            None if omitted is None else [move(omitted.rows), move(omitted.items)],
            None if known is None else [*map(move, known)],
        )

    def partner_rate(self) -> float:
        """The learning rate of the objective's own networks."""
        return self.settings.learning_rate

    @property
    def validates(self) -> bool:
        return self.settings.early_stopping

    def adapt(self, log: EventLog) -> SettingsT:
        return self.requested.suited_to(log)

    def memory_needs(self, log: EventLog) -> dict[str, float]:
        s = self.settings
        # Beside Adam's, there is a copy of the weights for their average, and one for the best epoch's.
        each, layers = WEIGHT_BYTES + 4 * s.averaging + 4 * s.early_stopping, s.layers * (s.encoder in LAYERED)
        return {
            f"dim={s.dim}": len(log.catalog) * s.dim * each,
            f"layers={s.layers}": layers * 6 * s.dim**2 * each,  # no kind of layer has fewer than six matrices
            f"batch_size={s.batch_size}": min(s.batch_size, len(log) - len(log.users)) * s.dim * 4 * (1 + 3 * layers),
        }

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.begin(run)
        self._count_neighbours()
        with own_randomness(run.seed):
            self.pretrain(validate)
            self.refine(validate)
        self.choose("neighbours", NEIGHBOUR_SHARES, validate if run.seconds_left() > 0 else None)

    def learn_rest(self, run: Run, holdout: Holdout) -> None:
        self._count_neighbours()
        first, share = self.record[0], holdout.split.held.mean()
        repeatable = first.name == "training" and all(phase.stopped_by != "time" for phase in self.record)
        with own_randomness(run.seed):
            if share >= REFIT_FROM and repeatable and self.can_start_again(run, holdout):
                self._start()
                self.train(self.phase("training on all events", first.best_epoch))
                self.refine(None)
            else:
                epochs = 1 if len(self.log) >= LARGE_FROM or first.best_epoch < 2 else CATCH_UP_EPOCHS
                self.train(replace(self.phase("catching up", epochs, rate=0.3), average=False, anneal=True))
        del self._trainer, self._objective

    def pretrain(self, validate: Validate | None) -> None:
        """The first phase, from fresh weights."""
        self._start()
        share = (0.8 if validate else 1) - self.later_phases
        phase = replace(self.phase("training", self.epochs(validate)), validate=validate, time_share=share)
        if self.settings.repeats != "off" and self.requested.patience is None:
            steps = math.ceil(len(self.knowledge.state) / self.settings.batch_size)
            phase = replace(phase, least_epochs=min(PAUSE_EPOCHS, math.ceil(PAUSE_STEPS / steps)))
        self.train(phase)

    def refine(self, validate: Validate | None) -> None:
        """A method's further phases."""

    def epochs(self, validate: Validate | None, unguided: int = UNGUIDED_EPOCHS) -> int:
        settings = self.settings
        return min(settings.epochs, unguided) if validate is None and settings.early_stopping else settings.epochs

    def phase(self, name: str, epochs: int, rate: float = 1.0, objective: nn.Module | None = None) -> Phase:
        """`rate` scales the policy's learning rate."""
        s, objective = self.settings, objective or self._objective
        optimizers = partial(self._optimizers, objective, rate)
        return Phase(name, objective, optimizers, self.batching(), epochs, patience=s.patience, average=s.averaging)

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        ranked = Ranked.empty(len(queries), k)
        with torch.inference_mode():
            for rows, outlook in self._outlooks(queries):
                ranked[rows] = top_k(self.item_scores(outlook, queries[rows]), mask[rows], k)
        return Ranked(ranked.items, np.exp(ranked.scores))

    @property
    def ranks_by_vectors(self) -> bool:
        return True

    @torch.inference_mode()
    def rank_by_index(self, search: Search, queries: Queries, mask: Mask, k: int) -> Ranked:
        ranked = Ranked.empty(len(queries), k)
        for rows, outlook in self._outlooks(queries):
            part = queries[rows]
            ranked[rows] = indexed_top(search, outlook, self._omitted(part), self._lent(part), mask[rows], k)
        return Ranked(ranked.items, np.exp(ranked.scores))

    @torch.inference_mode()
    def query_vectors(self, queries: Queries) -> Tensor:
        """For histories that are not empty. Times an item's vector, it gives the logit of an item not yet met."""
        vectors = torch.empty(len(queries), self.settings.dim)
        for rows, outlook in self._outlooks(queries):
            vectors[rows] = outlook.states.cpu()
        return vectors

    @torch.inference_mode()
    def item_vectors(self) -> Tensor:
        return self.policy.tables()[1].detach().float().cpu()

    def take_in(self, placing: Placing) -> None:
        self.restore(self.learned() | self.widened(placing))

    def widened(self, placing: Placing) -> dict[str, Any]:
        """The parts of `learned` that have a row for each item."""
        neighbours = self.neighbours
        if neighbours is not None:
            offsets = np.pad(neighbours.offsets, (0, len(placing.catalog) + 1 - len(neighbours.offsets)), "edge")
            neighbours = neighbours._replace(offsets=offsets)
        return {
            "features": placing.features(self._columns())._asdict(),
            "weights": placing.weights(self.policy),
            "neighbours": neighbours and neighbours._asdict(),
        }

    def learned(self) -> dict[str, Any]:
        return {
            "features": self.policy.tower.features._asdict(),
            "weights": weights_of(self.policy),
            "neighbours": self.neighbours._asdict() if self.neighbours and self.settings.neighbours else None,
        }

    def restore(self, learned: dict[str, Any]) -> None:
        features = ItemFeatures(**learned["features"])
        with own_randomness(0):
            self.policy = policy_of(self.settings, features, len(self.log.event_types)).eval()
        load_weights(self.policy, learned["weights"])
        self.neighbours = learned["neighbours"] and Neighbours(**learned["neighbours"])

    def _omitted(self, queries: Queries) -> Met | None:
        return self.knowledge.seen(queries, "hide" if self.settings.omit_seen else "keep")

    def _lent(self, queries: Queries) -> list[np.ndarray] | None:
        """Queries, items, and the chances that the neighbours give them."""
        if self.neighbours is None or not (share := self.settings.neighbours):
            return None
        rows, items, chances = self.neighbours.near(queries)
        return [rows, items, share * chances]

    def _count_neighbours(self) -> None:
        self.neighbours = None if self.settings.neighbours == 0 else Neighbours.of(self.knowledge.state)

    def _outlooks(self, queries: Queries) -> Iterator[tuple[np.ndarray, Outlook]]:
        limit, device = self.settings.max_length, self.policy.tower.offsets.device
        lengths = np.minimum(queries.ends - queries.starts, limit)
        for rows in _chunks(lengths, limit, most=max(32, SCORES_AT_ONCE // len(self.log.catalog))):
            windows, counts = latest_windows(queries[rows], limit)
            yield rows, self.policy.latest(Windows(*(part.to(device) for part in windows)), counts.to(device))

    def _columns(self) -> list[Attribute]:
        return list(self.log.catalog.attributes.values()) if self.settings.attributes else []

    def _start(self) -> None:
        features = item_features(self._columns(), len(self.log.catalog))
        self.policy = policy_of(self.settings, features, len(self.log.event_types))
        inherit(self.policy, self.earlier and self.earlier.policy)
        self._objective = self.objective()

    def batching(self) -> Batching:
        s, knowledge = self.settings, self.knowledge
        sampler = NegativeSampler(knowledge.counts, s.negatives) if s.loss == "sampled" else None
        values = self.event_values()
        return Batching(knowledge.state, values, s.max_length, s.batch_size, s.whole_histories, sampler, s.omit_seen)

    def _optimizers(self, objective: nn.Module, rate: float) -> list[Optimizer]:
        s = self.settings
        tables = {part.weight for part in objective.modules() if isinstance(part, nn.Embedding) and part.sparse}
        dense, sparse = [], []
        for own, lr, decay in ((True, rate * s.learning_rate, s.weight_decay), (False, self.partner_rate(), 0.0)):
            weights = [w for name, w in objective.named_parameters() if name.startswith("policy.") == own and lr]
            dense.append({"params": [w for w in weights if w not in tables], "lr": lr, "weight_decay": decay})
            sparse.append({"params": [w for w in weights if w in tables], "lr": lr})
        adam = torch.optim.AdamW(dense, betas=(0.9, 0.98), fused=True)
        return [adam, torch.optim.SparseAdam(sparse)] if tables else [adam]


def _chunks(lengths: np.ndarray, limit: int, most: int) -> Iterator[np.ndarray]:
    """Groups of queries of like length, small enough to stay in the cache."""
    order, last = np.argsort(lengths, kind="stable"), len(lengths)
    while last:
        width = padded_width(int(lengths[order[last - 1]]), limit)
        first = max(0, last - max(1, min(most, EVENTS_AT_ONCE // width)))
        yield order[first:last]
        last = first
