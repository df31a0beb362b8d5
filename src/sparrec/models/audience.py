"""Whom to tell about an item: what all models that find an audience share."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn import functional

from sparrec.data import Labels, Queries
from sparrec.data.ragged import spans
from sparrec.errors import InputError
from sparrec.models.abilities import FindsAudience
from sparrec.models.knowledge import Knowledge
from sparrec.models.registry import MODELS, model_class
from sparrec.nn.lists import Critic, every_pair
from sparrec.progress import showing
from sparrec.ranking.audiences import SCORES_AT_ONCE, Products, Scorer, best_people, share_people
from sparrec.ranking.lists import Mask, Pairs, Ranked

USERS_AT_ONCE = 2**13
MOST_MATCHED = 5  # values named as the reason for one person


class VectorAudience:
    """Finds an audience for a model that `HasVectors`."""

    # Whether a score only ranks one user's items, like a logit. To compare users, it then becomes the logarithm of
    # the number of that user's events that the item would have had.
    relative_scores: ClassVar[bool] = True

    @property
    def knowledge(self) -> Knowledge:
        raise NotImplementedError

    def query_vectors(self, queries: Queries) -> Tensor:
        raise NotImplementedError

    def item_vectors(self) -> Tensor:
        raise NotImplementedError

    def audience_scorer(self) -> Scorer:
        knowledge, items = self.knowledge, self.item_vectors().cpu().float()

        def comparable(queries: Queries) -> Tensor:
            vectors, met = self.query_vectors(queries).cpu().float(), items[np.flatnonzero(knowledge.counts)]
            totals = [(part @ met.T).logsumexp(1) for part in vectors.split(max(8, SCORES_AT_ONCE // len(met)))]
            activity = torch.from_numpy(knowledge.activity[queries.users] + 0.5)
            return torch.column_stack([vectors, activity.log() - torch.cat(totals)])

        users = of_everyone(knowledge, comparable if self.relative_scores else self.query_vectors)
        padded = functional.pad(items, (0, int(self.relative_scores)), value=1.0)
        return lambda rows: Products(padded[rows], users)


def of_everyone(knowledge: Knowledge, vectors_of: Callable[[Queries], Tensor]) -> Tensor:
    """Each user's vector, or zeros for one without a history. They are kept for later calls of `audience`."""

    def make() -> Tensor:
        state, vectors = knowledge.state, torch.zeros(0)
        order = np.argsort(state.lengths, kind="stable")[np.count_nonzero(state.lengths == 0) :]
        for users in np.array_split(order, 1 + len(order) // USERS_AT_ONCE):
            part = vectors_of(Queries.whole(state, users)).cpu().float()
            vectors = vectors if len(vectors) else torch.zeros(len(state.users), part.shape[1])
            vectors[users] = part
        return vectors

    return knowledge.keep("user vectors", make)


def by_critic(critic: Critic, users: Tensor, items: Tensor) -> Scorer:
    """For a network that has to be run on each pair."""
    return lambda rows: lambda some: every_pair(critic, users[some].to(items.device), items[rows]).T.contiguous()


def no_audience(name: str) -> InputError:
    able = [other for other in MODELS if issubclass(model_class(other), FindsAudience)]
    return InputError(f"This {name} model cannot find an audience. Train one that can: {', '.join(able)}.")


def audiences(
    knowledge: Knowledge,
    scorer: Scorer,
    items: np.ndarray,
    blank: np.ndarray,
    k: int,
    cap: int | None,
    seen: str,
    progress: bool,
) -> Ranked:
    """The `blank` items get the most active people, and under a cap only those whom the other items left."""
    activity = torch.from_numpy(knowledge.activity / max(1, knowledge.activity.sum()))

    def by_activity(rows: np.ndarray) -> Products:
        return Products(torch.ones(len(rows), 1), activity[:, None].float())

    present, owners = knowledge.state.lengths > 0, knowledge.owners(items, seen)
    ranked, room = Ranked.empty(len(items), k), present * min(cap or 1, len(items))
    with showing("Finding people", progress) as advance:
        for rows, score in ((np.flatnonzero(~blank), scorer), (np.flatnonzero(blank), by_activity)):
            hidden = owners and owners[rows]
            if cap is None:
                ranked[rows] = best_people(score, items[rows], Mask(present, hidden), k, advance)
            else:
                ranked[rows] = share_people(score, items[rows], hidden, room, k, advance)
    return ranked


def matched(knowledge: Knowledge, items: np.ndarray, people: np.ndarray) -> pl.Series:
    """For each item and person, the item's labels that the person's other liked items have, the most frequent first."""
    log, found = knowledge.log, []
    liked, before = log.trail
    starts, ends = before[log.offsets[people]], before[log.offsets[people + 1]]
    empty = pl.DataFrame(schema={"pair": pl.Int64, "text": pl.String, "len": pl.UInt32})
    for part in np.array_split(np.arange(len(items)), 1 + (ends - starts).sum() // (SCORES_AT_ONCE // 8)):
        rows, places = spans(starts[part], ends[part])
        others = liked[places] != items[part[rows]]
        history = Pairs(part[rows[others]], liked[places[others]])
        for name, column in log.catalog.attributes.items():
            if isinstance(column, Labels):
                shared = _labels(column, history).join(_labels(column, Pairs(part, items[part])), ["pair", "code"])
                counts = shared.group_by("pair", "code").len()
                text = f"{name}=" + pl.Series(column.names, dtype=pl.String).gather(counts["code"])
                found.append(counts.select("pair", text.alias("text"), "len"))
    reasons = (
        pl.concat([empty, *found])
        .sort("pair", "len", "text", descending=[False, True, False])
        .group_by("pair")
        .agg(pl.col("text").head(MOST_MATCHED).str.join("; "))
    )
    return pl.Series("matched", [""] * len(items), dtype=pl.String).scatter(reasons["pair"], reasons["text"])


def _labels(column: Labels, pairs: Pairs) -> pl.DataFrame:
    rows, places = spans(column.offsets[pairs.items], column.offsets[pairs.items + 1])
    return pl.DataFrame({"pair": pairs.rows[rows], "code": column.codes[places]})
