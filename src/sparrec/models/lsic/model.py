"""LSIC (Zhao et al. 2018): a generator of long and short term, a discriminator of the same shape, and their game.

In order: the settings, the examples, the losses, and the phases. The network of both players is in networks.py.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np
import torch
from lightning_fabric.utilities import move_data_to_device
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data import Attribute, EventLog, Queries, Vectors
from sparrec.data.holdout import Holdout
from sparrec.data.ragged import run_starts, spans
from sparrec.errors import InputError, notify
from sparrec.io.times import read_moment
from sparrec.models.lsic.networks import KINDS, Histories, LongShort, LongShortSettings, Timeline, Trends, factorise
from sparrec.models.neural import NeuralScorer, plays_game
from sparrec.nn.item_features import item_features
from sparrec.nn.policy import NEVER
from sparrec.nn.tower import ItemFeatures
from sparrec.ranking import AudienceScorer, FixedRanking, Mask
from sparrec.recommender import Recommender
from sparrec.scorer import ColdStart, Items, TrainingData, Validate, by_embeddings
from sparrec.settings import Between, Open, left_open
from sparrec.torch_defaults import inferring
from sparrec.training import Batches, Run, aligned
from sparrec.training.process_group import ALONE, Worker

EVENT_SHARE, LEAST_EXAMPLES = 1 / 16, 2500  # an epoch asks before this share of the events, and before each visit
LAG = 2.0  # in windows. A model answers for some time after its log has ended, so it learns from stale trends too.
ALL_ITEMS_UP_TO, NEGATIVES = 4000, 1024
UNLIKED = 4  # items drawn at random for each liked one, in the losses on pairs
DISCRIMINATOR_EPOCHS, UNGUIDED_EPOCHS = 1, 2
LATER_RATE = 0.3  # of the first phase's learning rate
ITEMS_AT_ONCE = 4096
GAME = ("samples", "anchor", "reward_weight")  # the settings of the adversarial phase

PAPER: dict[str, Any] = {
    "dim": 5,
    "inputs": 15,
    "hidden": 10,
    "windows": 4,
    "window_days": 7,
    "growth": 1,
    "keys": 0,
    "raters": True,
    "shortcut": False,
    "attributes": False,
    "factorise": True,
    "loss": "hinge",
    "squash": True,
    "margin": 0.2,
    "candidates": 100,
    "samples": 64,
    "anchor": 0,
    "dropout": 0.2,
    "weight_decay": 0.001,
    "batch_size": 128,
    "rerank": False,
}


class LSICSettings(LongShortSettings):
    of_the_game: ClassVar[tuple[str, ...]] = GAME

    partner: bool = True
    """With false there is no discriminator, and any adversarial phase goes on with the first one's loss."""
    rerank: bool = True
    """Whether the discriminator re-ranks the generator's candidates, as one small network for each factor."""
    adversarial: Open[bool] = left_open()
    """Whether the generator trains against the paper's discriminator. By default, only if it cannot be re-ranked or
    one of the next three settings is changed."""
    samples: int = Field(16, ge=1, le=1024)
    """Items that the generator draws for each example: K."""
    anchor: float = Field(1.0, ge=0)
    """The weight of the first phase's loss beside the policy gradient."""
    reward_weight: Annotated[float, Between(0.1, 10, log=True)] = Field(1.0, ge=0)
    """The weight of the policy gradient."""


class Batch(NamedTuple):
    """Examples of one moment: histories, the items' windows up to then, and what the users went on to like.

    Its items are places in `trends.items`.
    """

    histories: Histories
    trends: Trends
    rows: Tensor  # the example of each target
    targets: Tensor
    ratings: Tensor
    weights: Tensor  # of the targets, with a sum of 1
    hidden: Tensor  # examples × items: what the user has met already
    drawn: Tensor  # the logarithm of each item's probability of being in the batch


class Epoch:
    def __init__(self, timeline: Timeline, known: np.ndarray, repeats: bool, rng: np.random.Generator) -> None:
        log, s = timeline.log, timeline.settings
        self.timeline, self.known, self.repeats = timeline, np.flatnonzero(known), repeats
        self.wanted = np.flatnonzero((log.values > 0) | (s.loss == "squared") | (not log.values.any()))
        self.shares = np.bincount(log.items[self.wanted], minlength=len(known)) / len(self.wanted)

        asked = run_starts(log.visits) | (rng.random(len(log)) < max(EVENT_SHARE, LEAST_EXAMPLES / len(log)))
        ends = np.searchsorted(log.baskets, log.baskets[asked])
        ends = ends[
            np.searchsorted(self.wanted, ends) < np.searchsorted(self.wanted, log.offsets[log.owners[ends] + 1])
        ]
        moments = timeline.times[ends] - (LAG * timeline.width * rng.random(len(ends))).astype(np.int64)
        parts = np.array_split(np.argsort(moments, kind="stable"), -(-len(ends) // s.batch_size))
        self.parts = [(ends[parts[at]], int(moments[parts[at][0]])) for at in rng.permutation(len(parts))]
        self.seed = int(rng.integers(2**62))

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, step: int) -> Batch:
        return self.part(step, ALONE)

    def part(self, step: int, worker: Worker) -> Batch:
        timeline, log, (ends, moment) = self.timeline, self.timeline.log, self.parts[step]
        ends = ends[worker.rows(len(ends))]
        queries = Queries(log, log.owners[ends], ends)
        first, last = np.searchsorted(self.wanted, ends), np.searchsorted(self.wanted, log.offsets[queries.users + 1])
        rows, places = spans(first, np.minimum(last, first + timeline.settings.horizon))
        events, weights = self.wanted[places], np.bincount(rows)[rows] ** -0.5
        items, drawn = self._items(log.items[events], worker.rng(self.seed, step))
        targets = np.searchsorted(items, log.items[events])

        hidden = np.zeros((len(ends), len(items)), dtype=bool)
        if not self.repeats:
            users, met = queries.events(timeline.settings.max_length)
            found = np.searchsorted(items, log.items[met]).clip(max=len(items) - 1)
            there = items[found] == log.items[met]
            hidden[users[there], found[there]] = True
            hidden[rows, targets] = False
        ratings, weights = timeline.ratings(log, events), (weights / weights.sum()).astype(np.float32)
        tensors = map(torch.from_numpy, (rows, targets, ratings, weights, hidden, drawn.astype(np.float32)))
        return Batch(timeline.histories(queries, moment), timeline.trends(items, moment), *tensors)

    def _items(self, targets: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if len(self.known) <= ALL_ITEMS_UP_TO:
            return self.known, np.zeros(len(self.known))
        items = np.union1d(targets, rng.choice(self.known, NEGATIVES))
        return items, np.log(-np.expm1(-len(targets) * self.shares[items] - NEGATIVES / len(self.known)))


class Keys(NamedTuple):
    """The users and the items whose factors V4 attends to."""

    users: Histories
    items: Tensor


class Scores(NamedTuple):
    whole: Tensor  # examples × items
    long: Tensor  # the factors' part of it


def hinge(better: Tensor, worse: Tensor, settings: LongShortSettings) -> Tensor:
    """max(0, ε − g(m₊) + g(m₋)): how far a pair is from the right order."""
    better, worse = (better.sigmoid(), worse.sigmoid()) if settings.squash else (better, worse)
    return (settings.margin - better + worse).relu()


def supervised_loss(scores: Tensor, batch: Batch, settings: LongShortSettings, loss: str) -> Tensor:
    if loss == "softmax":
        logs = (scores - batch.drawn).masked_fill(batch.hidden, NEVER).log_softmax(1)
        return -logs[batch.rows, batch.targets] @ batch.weights
    rows = batch.rows[:, None]
    others = torch.randint(scores.shape[1], (len(rows), UNLIKED), device=scores.device)
    unliked = ~batch.hidden.index_put((batch.rows, batch.targets), batch.hidden.new_ones(()))[rows, others]
    liked, other = scores[batch.rows, batch.targets], scores[rows, others]
    if loss == "hinge":
        return (hinge(liked[:, None], other, settings) * unliked).mean(1) @ batch.weights
    return ((liked.sigmoid() - batch.ratings).square() + (other.sigmoid().square() * unliked).sum(1)) @ batch.weights


class Supervised(nn.Module):
    """Pre-trains a generator or a discriminator."""

    def __init__(self, network: LongShort, keys: Keys, settings: LongShortSettings, loss: str) -> None:
        super().__init__()
        self.network, self.keys, self.settings, self.kind = network, keys, settings, loss

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self.loss(self.scores(batch), batch)}

    def scores(self, batch: Batch) -> Scores:
        self.keys = move_data_to_device(self.keys, batch.rows.device)
        with torch.no_grad():
            everyone = self.network.user_factors(self.keys.users)
        users = self.network.of_users(batch.histories, everyone)
        items = self.network.of_items(batch.trends, self.keys.items)
        long = users.long @ items.long.T
        return Scores(long.addmm(users.short, items.short.T), long)

    def loss(self, scores: Scores, batch: Batch) -> Tensor:
        """Factors that propose the candidates must also rank well by themselves."""
        parts = scores if self.settings.candidates else scores[:1]
        return torch.stack([supervised_loss(part, batch, self.settings, self.kind) for part in parts]).sum()


def rewards(drawn: Tensor, liked: Tensor, settings: LongShortSettings) -> Tensor:
    """log σ(g(drawn) − g(m₊)), standardised within the batch."""
    lead = drawn.sigmoid() - liked.sigmoid() if settings.squash else drawn - liked
    raw = functional.logsigmoid(lead)
    return (raw - raw.mean()) / (raw.std(correction=0) + 1e-6)


class Adversarial(nn.Module):
    """The discriminator puts liked items above drawn ones, and the generator draws what it ranks high."""

    def __init__(self, generator: Supervised, discriminator: Supervised, settings: LSICSettings) -> None:
        super().__init__()
        self.generator, self.discriminator, self.settings = generator, discriminator, settings

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        s, own, judged = self.settings, self.generator.scores(batch), self.discriminator.scores(batch)
        barred = batch.hidden
        if 0 < s.candidates < barred.shape[1]:
            proposed = own.long.masked_fill(barred, NEVER).topk(s.candidates).indices
            barred = barred | torch.ones_like(barred).scatter(1, proposed, False)
        logs = (own.whole - batch.drawn).masked_fill(barred, NEVER).log_softmax(1)
        draws = torch.multinomial(logs.detach().clamp_min(-30).exp(), s.samples, replacement=True)

        # Each draw is set against one of its user's liked items.
        likes = torch.zeros_like(logs).index_put_((batch.rows, batch.targets), logs.new_ones(()))
        liked = judged.whole.gather(1, torch.multinomial(likes, s.samples, replacement=True))
        drawn = judged.whole.gather(1, draws)
        fakes = (hinge(liked, drawn, s) * (1 - likes.gather(1, draws))).mean()
        discriminator = supervised_loss(judged.whole, batch, s, "hinge") + fakes
        policy = -(rewards(drawn.detach(), liked.detach(), s) * logs.gather(1, draws)).mean()
        generator = s.reward_weight * policy + (s.anchor * self.generator.loss(own, batch) if s.anchor else 0)
        figures = {"generator": generator, "discriminator": discriminator, "fooled": (drawn > liked).float().mean()}
        return {"loss": generator + discriminator} | figures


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
        return LongShort(
            features if s.attributes else item_features([], len(features.vectors)),
            features,
            s.joining,
            counts=(s.windows, KINDS),
            raters=len(self.log.users) * s.raters,
            **s.model_dump(include={"dim", "inputs", "hidden", "shortcut", "dropout"}),
        )

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        return partial(Epoch, self.timeline, self.data.known, self.data.repeats_matter)

    def objective(self) -> Supervised:
        return Supervised(self.network, self.keys, self.settings, self.settings.loss)

    def learn(self, run: Run, validate: Validate | None) -> None:
        def settled(validate: Validate) -> float:
            self.settle()
            return validate()

        super().learn(run, validate and partial(settled, validate))
        self.settle()

    def refit(self, run: Run, holdout: Holdout) -> None:
        super().refit(run, holdout)
        self.settle()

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
        super().pretrain(validate, time_share=0.7 * (0.8 if validate else 1), **options)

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
        long = users[:, :width] @ self._items[:, :width].T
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


class LSICScorer(LongShortScorer[LSICSettings]):
    def settings_for(self, log: EventLog) -> LSICSettings:
        s = super().settings_for(log)
        return s.filled(adversarial=plays_game(s))

    def refine(self, validate: Validate | None) -> None:
        """Pretrains the discriminator from a copy of the generator, and then sets the two against each other."""
        s = self.settings
        if s.adversarial is False or not (epochs := self.epochs(validate, UNGUIDED_EPOCHS, "adversarial")):
            return
        objective: nn.Module = self.objective()
        if s.partner:
            discriminator = Supervised(copy.deepcopy(self.network), self.keys, s, "hinge")
            passes = DISCRIMINATOR_EPOCHS if s.early_stopping else s.epochs
            self.train(self.phase("discriminator", passes, LATER_RATE, discriminator))
            objective = Adversarial(self.objective(), discriminator, s)
        self.train(self.phase("adversarial", epochs, LATER_RATE, objective, validate, must_gain=True))


class TimeAware(Recommender[LongShortSettingsT]):
    scorer_type = LongShortScorer

    def as_of(self, time: date | str | float) -> Self:
        """A copy that answers with the trends and the stored histories of that time. It shares the weights."""
        return self._holding(cast(LongShortScorer[Any], self.scorer).at_time(time))


class LSIC(TimeAware[LSICSettings]):
    """A top-N from lasting taste, current trends and pictures."""

    name = "lsic"
    scorer_type = LSICScorer
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}
