"""The scorer of every next-item method. A method is this and an objective."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sparrec.data import EventLog, Queries
from sparrec.data.holdout import Holdout
from sparrec.models.neural import WEIGHT_BYTES, NeuralScorer
from sparrec.models.sequential.batches import Batching
from sparrec.models.sequential.candidates import candidate_log_probs, indexed_top
from sparrec.models.sequential.initialisation import follow_counts, scale_states, start_from_counts, trust_by_validation
from sparrec.models.sequential.negatives import NegativeSampler, PopularNegatives, UnseenNegatives, WithTargets
from sparrec.models.sequential.neighbours import Neighbours, countable
from sparrec.models.sequential.objective import Likelihood
from sparrec.models.sequential.optimizers import optimizers_for
from sparrec.models.sequential.outputs import one_by_one, outputs
from sparrec.models.sequential.score_cache import ScoreCache
from sparrec.models.sequential.settings import SequentialSettings, SettingsT
from sparrec.nn.encoders import Convolutional, Encoder, Markov, Recurrent
from sparrec.nn.numpy_policy import log_probs_of_one
from sparrec.nn.policy import Context, Policy, PolicyOutput, Similarity, next_item_log_probs
from sparrec.nn.products import product
from sparrec.nn.repeats import RepeatHead
from sparrec.nn.tower import ItemFeatures, ItemTower
from sparrec.nn.transformer import Transformer
from sparrec.ranking import AudienceScorer, Mask, Met, Ranked, top_k
from sparrec.ranking.search import Search
from sparrec.ranking.shortlist import SampledNormaliser
from sparrec.recommender import Recommender
from sparrec.scorer import SCORES_AT_ONCE, ColdStart, Increment, Items, Outcome, Validate, by_embeddings, choose
from sparrec.scorer.order_counts import shuffled_state
from sparrec.training import Phase, Run

FINE_TUNING_RATE = 0.3  # of the learning rate
RETRAIN_FROM = 0.15  # of the events held out, which only a small log reaches
RETRAIN_ONE_CLASS_FROM = 0.03  # its own phases learn those events in no other way
LEAST_STEPS = 50  # fewer are not enough to get used to longer windows
EXACT_UP_TO = 50_000  # items; below this, a softmax's whole total costs less than an estimate of it
LAYERED = ("sasrec", "gru4rec")
# Repeats are learned at once, and validation then pauses for up to this long before new items begin to count.
PAUSE_STEPS, PAUSE_EPOCHS = 600, 12
NEIGHBOUR_SHARES = (0.0, 0.2, 0.4)  # for validation to choose from


class SequentialScorer(NeuralScorer[SettingsT]):
    mixed_precision = gives_probabilities = True
    later_phases: ClassVar[float] = 0.0  # the share of a time limit that the first phase leaves to `refine`
    one_class = False  # such a method may rely on one window length, and on its targets being among the negatives
    network: Policy
    neighbours: Neighbours | None = None
    _first_counts: np.ndarray | None = None  # those that the weights started from
    _trust = 1.0  # the factor on the states of a network that the time limit cut short

    @property
    def policy(self) -> Policy:
        return self.network

    @property
    def given_a_network(self) -> bool:
        """Whether training starts from another model's weights."""
        return self.previous is not None

    def build(self, features: ItemFeatures) -> Policy:
        return policy_of(self.settings, features, len(self.log.event_types))

    def objective(self) -> Likelihood[SettingsT]:
        """A new objective around `self.policy`."""
        return Likelihood(self.policy, self.settings)

    def event_values(self) -> np.ndarray:
        """What the objective is told of each event's worth."""
        return self.worth(shuffled_state(self.data))

    def partner_rate(self) -> float:
        """The learning rate of the objective's own networks."""
        return self.settings.learning_rate

    def batches(self) -> Batching:
        s, data, kind = self.settings, self.data, WithTargets if self.one_class else NegativeSampler
        sampler = kind(data.counts, s.negatives) if s.loss == "sampled" else None
        log, values = shuffled_state(data), self.event_values()
        usual = Batching(log, values, s.max_length, s.batch_size, s.whole_histories, sampler, s.omit_seen)
        draw = UnseenNegatives if s.loss == "binary" else PopularNegatives
        return replace(usual, negatives=draw(log, s.negatives) if s.pairwise else None, full_states=s.full_states)

    def optimizers(self, objective: nn.Module, rate: float) -> list[Optimizer]:
        return optimizers_for(
            objective, self.policy, self.settings, rate, self.partner_rate(), self._first_counts is not None
        )

    def worth(self, log: EventLog) -> np.ndarray:
        return log.priced_values if self.settings.revenue else log.values

    def settings_for(self, log: EventLog) -> SettingsT:
        return self.requested.suited_to(log)

    def memory_needs(self, log: EventLog) -> dict[str, float]:
        s = self.settings
        # Beside Adam's, there is a copy of the weights for their average, and one for the best epoch's.
        each, layers = WEIGHT_BYTES + 4 * s.averaging + 4 * s.early_stopping, s.layers * (s.encoder in LAYERED)
        states = min(s.batch_size, len(log) - len(log.users))
        return {
            f"dim={s.dim}": len(log.catalog) * s.dim * each,
            f"layers={s.layers}": layers * 6 * s.dim**2 * each,  # no kind of layer has fewer than six matrices
            f"batch_size={s.batch_size}": states * s.dim * 4 * (1 + 3 * layers),
            f"negatives={s.negatives}": states * s.dim * 4 * s.negatives * s.pairwise,
        }

    def learn(self, run: Run, validate: Validate | None) -> None:
        self._first_counts, self._trust = None, 1.0
        if not self.given_a_network:
            self.settings = self.settings.in_a_hurry(self.requested, len(self.data.state), run.time_limit)
            if self.one_class or not run.refit_follows:
                self.settings = self.settings.lengthened(self.requested)
        self._count_neighbours(run)
        self._learned_lengths = self.data.state.lengths
        super().learn(run, validate)
        if validate and self._first_counts is not None and self.record[0].stopped_by == "time":
            self._trust = trust_by_validation(self.policy, validate)
            scale_states(self.policy, self._trust)
        choose(self, "neighbours", NEIGHBOUR_SHARES, validate)

    def refit(self, run: Run, holdout: Holdout) -> None:
        self._count_neighbours(run)
        steps = self._affordable(run.seconds_left()) / self.settings.batch_size
        if steps > LEAST_STEPS and not self.can_retrain(run, holdout):
            self.settings = self.settings.for_last_phase(self.requested)
        scale_states(self.policy, 1 / self._trust)
        super().refit(run, holdout)
        scale_states(self.policy, self._trust)

    def carry_over(self, increment: Increment) -> None:
        self._first_counts = None
        super().carry_over(increment)
        self.neighbours = self.neighbours.after(increment) if self.neighbours and self.settings.neighbours else None

    def reset(self) -> None:
        super().reset()
        if self.settings.initialisation == "counts" and not self.given_a_network:
            self._first_counts = self.data.counts
            start_from_counts(
                self.policy, self.data.counts, countable(shuffled_state(self.data), self._trainer.run.time_limit)
            )

    def pretrain(self, validate: Validate | None, **options: Any) -> None:
        if not self.refitting:
            options["time_share"] = (0.8 if validate else 1) - self.later_phases
        if self.settings.repeats != "off" and self.requested.patience is None:
            steps = math.ceil(len(self.data.state) / self.settings.batch_size)
            options["least_epochs"] = min(PAUSE_EPOCHS, math.ceil(PAUSE_STEPS / steps))
        super().pretrain(validate, fade_to=FINE_TUNING_RATE if validate else 0, **options)

    def can_retrain(self, run: Run, holdout: Holdout) -> bool:
        if self._trainer.checkpoint.next_phase == "training on all events":
            return True
        repeatable = self.record[0].name == "training" and all(phase.stopped_by != "time" for phase in self.record)
        return self.worth_retraining(holdout.split.held.mean()) and repeatable and super().can_retrain(run, holdout)

    def worth_retraining(self, held_share: float) -> bool:
        """The last phase takes under half the time. But with repeats it has neither longer windows nor emphasis."""
        if self.one_class:
            return held_share >= RETRAIN_ONE_CLASS_FROM
        return self.settings.repeats != "off" and held_share >= RETRAIN_FROM

    def fine_tune(self, epochs: int = 1, rate: float = FINE_TUNING_RATE) -> None:
        """The end of the learning rate's schedule, on the held-out events and mostly the latest of the others.

        It is worth a share of the epochs that were kept, and at least `epochs`, as far as the time allows.
        """
        if self._first_counts is not None:
            follow_counts(self.policy, self._first_counts, self.data.counts)
        s, lengths = self.settings, self.data.state.lengths
        in_an_epoch = (lengths if s.whole_histories else lengths.clip(max=s.max_length)).sum()
        events = max(epochs, s.last_phase_share() * self.record[0].best_epoch) * in_an_epoch
        self.train(self.last_phase("catching up", events, rate))

    def last_phase(self, name: str, events: float, rate: float, **options: Any) -> Phase:
        """Of about so many events, the held-out ones among them, or of as many as the time allows."""
        events = min(events, self._affordable(self._trainer.run.seconds_left(options.get("time_share", 1))))
        batches, epochs = self.batches(), max(1, math.ceil(events / len(self.data.state)))
        if isinstance(batches, Batching):  # a method's own may be any function
            batches, epochs = batches.latest(self._learned_lengths, events)
        return replace(self.phase(name, epochs, rate, average=False, anneal=True, **options), batches=batches)

    def outcomes(self) -> list[Outcome]:
        """What sparrec adds to the published network."""
        s = self.settings
        added = ["a repeat head"] * (s.repeats != "off") + ["the neighbours' counts"] * bool(s.neighbours)
        return [Outcome(part, remark="sparrec's addition") for part in added]

    def log_probs(self, output: PolicyOutput, queries: Queries) -> Tensor:
        """Of every item, at these queries' states."""
        omitted, near = self._omitted(queries), self._near(queries)
        if len(queries) == 1 and output.states.is_cpu:
            return log_probs_of_one(output, None if omitted is None else omitted.items, near)
        move = partial(torch.as_tensor, device=output.states.device)
        return next_item_log_probs(
            product(output.states, output.table),
            None if omitted is None else [move(omitted.rows), move(omitted.items)],
            None if near is None else [*map(move, near)],
            output.repeats,
        )

    @torch.inference_mode()
    def score_candidates(self, queries: Queries, items: Items) -> Tensor:
        """Probabilities. Of given candidates in a large catalogue, they are estimates, and so `rank` takes none."""
        candidates = np.arange(len(self.log.catalog))[items] if isinstance(items, slice) else items
        exact = isinstance(items, slice) or len(self.log.catalog) <= EXACT_UP_TO or not self.indexable
        normaliser = None if exact else SampledNormaliser(self.item_embeddings().numpy())
        scores = np.empty((len(queries), len(candidates)), dtype=np.float32)
        for rows, output in self._outputs(queries):
            part = queries[rows]
            if normaliser is None:
                scores[rows] = self.log_probs(output, part)[:, items].cpu().numpy()
            else:
                omitted, near = self._omitted(part), self._near(part)
                scores[rows] = candidate_log_probs(normaliser, output, omitted, near, candidates)
        return torch.from_numpy(np.exp(scores))

    @torch.inference_mode()
    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        if len(queries) == 1:
            ranked = top_k(torch.from_numpy(self._cached_log_probs(queries)), mask, k)
        else:
            ranked = Ranked.empty(len(queries), k)
            for rows, output in self._outputs(queries):
                ranked[rows] = top_k(self.log_probs(output, queries[rows]), mask[rows], k)
        return Ranked(ranked.items, np.exp(ranked.scores))

    @torch.inference_mode()
    def rank_by_index(self, search: Search, queries: Queries, mask: Mask, k: int) -> Ranked:
        ranked = Ranked.empty(len(queries), k)
        for rows, output in self._outputs(queries, search.batch_size()):
            part = queries[rows]
            ranked[rows] = indexed_top(search, output, self._omitted(part), self._near(part), mask[rows], k)
        return Ranked(ranked.items, np.exp(ranked.scores))

    @torch.inference_mode()
    def query_embeddings(self, queries: Queries) -> Tensor:
        """For histories that are not empty. Times an item's embedding, it gives the logit of an item not yet met."""
        vectors = torch.empty(len(queries), self.settings.dim)
        for rows, output in self._outputs(queries):
            vectors[rows] = output.states.cpu()
        return vectors

    @torch.inference_mode()
    def item_embeddings(self) -> Tensor:
        return self.policy.tables()[1].detach().float().cpu()

    def audience_scorer(self) -> AudienceScorer:
        return by_embeddings(self)

    def with_new_items(self, cold_start: ColdStart) -> dict[str, Any]:
        neighbours = self.neighbours
        if neighbours is not None:
            offsets = np.pad(neighbours.offsets, (0, len(cold_start.catalog) + 1 - len(neighbours.offsets)), "edge")
            neighbours = neighbours._replace(offsets=offsets)
        return super().with_new_items(cold_start) | {"neighbours": neighbours and neighbours._asdict()}

    def learned(self) -> dict[str, Any]:
        neighbours = self.neighbours._asdict() if self.neighbours and self.settings.neighbours else None
        return super().learned() | {"neighbours": neighbours}

    def restore(self, learned: dict[str, Any]) -> None:
        self.settings = self.settings.filled(initialisation="random", optimizer="adamw")  # as release 0.1 trained
        super().restore(learned)
        self.neighbours = learned["neighbours"] and Neighbours(**learned["neighbours"])

    def _affordable(self, seconds: float) -> float:
        """The events that so much time is enough for, at the first phase's pace."""
        took = sum(epoch["seconds"] for epoch in self.record[0].epochs)
        return seconds * max(1, self.record[0].steps) * self.settings.batch_size / max(1e-3, took)

    def _cached_log_probs(self, query: Queries) -> np.ndarray:
        """Of one query. Only the model's own histories are kept, as they never change."""

        def make() -> np.ndarray:
            return self.log_probs(one_by_one(self.policy, query, self.settings.max_length), query).cpu().numpy()

        # A method's own `log_probs` may depend on more than these sources.
        if query.log is not self.data.state or type(self).log_probs is not SequentialScorer.log_probs:
            return make()
        cache = ScoreCache.of(self, (self.policy.tables(), self.data, self.settings, self.neighbours))
        return cache.get(int(query.ends[0]), make)

    def _omitted(self, queries: Queries) -> Met | None:
        return self.data.seen(queries, "hide" if self.settings.omit_seen else "keep")

    def _near(self, queries: Queries) -> list[np.ndarray] | None:
        """Queries, items, and the probabilities that the neighbours give them."""
        if self.neighbours is None or not (share := self.settings.neighbours):
            return None
        rows, items, probs = self.neighbours.near(queries)
        return [rows, items, share * probs]

    def _count_neighbours(self, run: Run) -> None:
        wanted = self.settings.neighbours != 0
        self.neighbours = Neighbours.of(countable(shuffled_state(self.data), run.time_limit)) if wanted else None

    def _outputs(self, queries: Queries, most: int = 0) -> Iterator[tuple[np.ndarray, PolicyOutput]]:
        most = most or max(32, SCORES_AT_ONCE // len(self.log.catalog))
        return outputs(self.policy, queries, self.settings.max_length, most)


class Sequential(Recommender[SettingsT]):
    """The base of a next-item method that is written as one class."""

    scorer_type = SequentialScorer


def policy_of(s: SequentialSettings, features: ItemFeatures, kinds: int) -> Policy:
    """With fresh weights, for so many `kinds` of event."""
    return Policy(
        ItemTower(features, s.dim, sparse=s.updates_few_rows(len(features.vectors))),
        Context(s.dim, kinds) if s.context else None,
        _encoder(s),
        Similarity(s.dim, s.projection, s.cosine, s.item_dropout),
        None if s.repeats == "off" else RepeatHead(s.dim if s.repeats == "items" else None, kinds, s.dropout),
        s.dropout,
    )


def _encoder(s: SequentialSettings) -> Encoder:
    if s.encoder == "gru4rec":
        return Recurrent(s.dim, s.layers, s.dropout)
    if s.encoder == "caser":
        return Convolutional(s.dim, s.dropout)
    if s.encoder == "fpmc":
        return Markov(s.dim)
    length = s.max_length if s.positions == "absolute" else None
    return Transformer(s.dim, s.layers, s.heads, s.expansion, s.dropout, length)
