"""Two models that predict whether a shown item gets a reaction: a factorisation machine and a feed-forward network."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data import EventLog, Queries
from sparrec.data.shown import lists_in
from sparrec.models.neural import NetworkSettings, NeuralScorer
from sparrec.nn.lists import PAIRS_AT_ONCE, Critic, every_pair, look_up, pooled
from sparrec.nn.tower import ItemFeatures, ItemTower
from sparrec.ranking.audiences import AudienceScorer, products
from sparrec.recommender import Recommender
from sparrec.scorer import ALL, Items, by_critic, user_embeddings
from sparrec.training import Batches, Shuffled

NEGATIVES = 8  # for each event of a log without skips


class ReactionSettings(NetworkSettings):
    max_length: int = Field(10, ge=1, le=4096)
    """The latest liked items that describe a user."""


class Reactions(nn.Module):
    def __init__(self, features: ItemFeatures, dim: int) -> None:
        super().__init__()
        self.history, self.target = ItemTower(features, dim), ItemTower(features, dim + 1)

    def forward(self, batch: tuple[Tensor, Tensor, Tensor]) -> dict[str, Tensor]:
        states, items, liked = batch
        return {"loss": functional.binary_cross_entropy_with_logits(self.logits(states, items), liked)}

    def logits(self, states: Tensor, items: Tensor | None = None) -> Tensor:
        """Of a row of items for each state, or of all items."""
        raise NotImplementedError


class Factorised(Reactions):
    """Rendle 2010. Its fields are the history and the item, each with attributes. Pairs within a field are left out:
    the history's change no ranking, and the item's come to a bias."""

    def __init__(self, features: ItemFeatures, dim: int) -> None:
        super().__init__(features, dim)
        self.level = nn.Linear(dim, 1)

    def of_users(self, states: Tensor) -> Tensor:
        return look_up(self.history(), states).sum(1) / (states >= 0).sum(1, keepdim=True).clamp_min(1).sqrt()

    def logits(self, states: Tensor, items: Tensor | None = None) -> Tensor:
        user = self.of_users(states)
        query, table = functional.pad(user, (0, 1), value=1.0), self.target()
        return self.level(user) + (
            query @ table.T if items is None else (look_up(table, items) * query[:, None]).sum(2)
        )


class FeedForward(Reactions):
    def __init__(self, features: ItemFeatures, dim: int) -> None:
        super().__init__(features, dim)
        self.layers = Critic(2 * dim, dim + 1, 2 * max(dim, 32))

    def logits(self, states: Tensor, items: Tensor | None = None) -> Tensor:
        state, table = pooled(self.history(), states), self.target()
        return (
            every_pair(self.layers, state, table)
            if items is None
            else self.layers(state[:, None], look_up(table, items))
        )


class ReactionScorer(NeuralScorer[ReactionSettings]):
    """Learns from the log's skips. Where it has none, items drawn at random stand in for them."""

    def settings_for(self, log: EventLog) -> ReactionSettings:
        return self.requested.filled(batch_size=int(np.clip(len(log) // 50, 64, 2048)))

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        log, known = self.log, np.flatnonzero(self.data.known)
        # Within a list, what was clicked is not yet known.
        opens, lists = np.arange(len(log)), lists_in(log)
        if lists is not None:
            _, firsts, rows = np.unique(lists, return_index=True, return_inverse=True)
            opens = np.where(lists >= 0, firsts[rows], opens)

        def batch(events: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, ...]:
            others = rng.choice(known, (len(events), 0 if log.has_skips else NEGATIVES))
            items = np.column_stack([log.items[events], others]).astype(np.int64)
            liked = np.column_stack([log.values[events] > 0, np.zeros_like(others)]).astype(np.float32)
            states = Queries(log, log.owners[events], opens[events]).liked(self.settings.max_length)
            return tuple(map(torch.from_numpy, (states, items, liked)))

        return partial(Shuffled, len(log), self.settings.batch_size, batch)

    @torch.inference_mode()
    def score_candidates(self, queries: Queries, items: Items) -> Tensor:
        states = self.states(queries)
        if items is ALL:
            return self.network.logits(states)
        rows = torch.arange(len(self.log.catalog))[items].to(self.device)
        parts = states.split(1 + PAIRS_AT_ONCE // len(rows))
        return torch.cat([self.network.logits(part, rows.expand(len(part), -1)) for part in parts])

    def states(self, queries: Queries) -> Tensor:
        return torch.from_numpy(queries.liked(self.settings.max_length)).to(self.device)


class FMScorer(ReactionScorer):
    def build(self, features: ItemFeatures) -> nn.Module:
        return Factorised(features, self.settings.dim)

    def audience_scorer(self) -> AudienceScorer:
        def of_users(queries: Queries) -> Tensor:
            user = self.network.of_users(self.states(queries))
            return torch.cat([functional.pad(user, (0, 1), value=1.0), self.network.level(user)], 1)

        users, items = user_embeddings(self.data, of_users), functional.pad(self.network.target(), (0, 1), value=1.0)
        return lambda rows: products(items[rows].cpu(), users)


class FM(Recommender[ReactionSettings]):
    """A factorisation machine over the latest items and the candidate."""

    name = "fm"
    scorer_type = FMScorer


class DNNScorer(ReactionScorer):
    def build(self, features: ItemFeatures) -> nn.Module:
        network = FeedForward(features, self.settings.dim)
        if not self.log.has_skips:
            # From even odds, the first steps all push the score down to the base rate, and learning can stall there.
            *_, last_bias = network.layers.rest.parameters()
            nn.init.constant_(last_bias, -np.log(NEGATIVES))
        return network

    def audience_scorer(self) -> AudienceScorer:
        users = user_embeddings(self.data, lambda queries: pooled(self.network.history(), self.states(queries)))
        return by_critic(self.network.layers, users, self.network.target())


class DNN(Recommender[ReactionSettings]):
    """A feed-forward network over the latest items and the candidate."""

    name = "dnn"
    scorer_type = DNNScorer
