"""Ways for a scorer to compare users for an item, as `audience_scorer` must."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sparrec.data import Queries
from sparrec.nn.lists import Critic, every_pair
from sparrec.ranking.audiences import SCORES_AT_ONCE, AudienceScorer, products
from sparrec.scorer.base import Scorer
from sparrec.scorer.training_data import TrainingData

USERS_AT_ONCE = 2**13


def by_embeddings(scorer: Any, relative: bool = True) -> AudienceScorer:
    """For a scorer that `HasEmbeddings`.

    A `relative` score only ranks one user's items, like a logit. To compare users, it becomes the logarithm of the
    number of that user's events that the item would have had.
    """
    data, items = scorer.data, scorer.item_embeddings().cpu().float()

    def comparable(queries: Queries) -> Tensor:
        users, warm = scorer.query_embeddings(queries).cpu().float(), items[data.warm_items]
        totals = [(part @ warm.T).logsumexp(1) for part in users.split(max(8, SCORES_AT_ONCE // len(warm)))]
        activity = torch.from_numpy(data.activity[queries.users] + 0.5)
        return torch.column_stack([users, activity.log() - torch.cat(totals)])

    users = user_embeddings(data, comparable if relative else scorer.query_embeddings)
    padded = functional.pad(items, (0, int(relative)), value=1.0)
    return lambda rows: products(padded[rows], users)


def by_candidate_scores(scorer: Scorer[Any]) -> AudienceScorer:
    """For a scorer whose `score_candidates` is cheap, and on one scale for all users."""
    everyone = Queries.whole(scorer.data.state)
    return lambda rows: lambda users: scorer.score_candidates(everyone[users], rows).T.contiguous()


def by_critic(critic: Critic, users: Tensor, items: Tensor) -> AudienceScorer:
    """For a network that has to be run on each pair."""
    return lambda rows: lambda some: every_pair(critic, users[some].to(items.device), items[rows]).T.contiguous()


def user_embeddings(data: TrainingData, embed: Callable[[Queries], Tensor]) -> Tensor:
    """Each user's embedding, or zeros for one without a history. They are kept for later calls of `audience`."""

    def make() -> Tensor:
        state, embeddings = data.state, torch.zeros(0)
        order = np.argsort(state.lengths, kind="stable")[np.count_nonzero(state.lengths == 0) :]
        for users in np.array_split(order, 1 + len(order) // USERS_AT_ONCE):
            part = embed(Queries.whole(state, users)).cpu().float()
            embeddings = embeddings if len(embeddings) else torch.zeros(len(state.users), part.shape[1])
            embeddings[users] = part
        return embeddings

    return data.cached("user embeddings", make)
