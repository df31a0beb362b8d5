"""The measurements of `ann.py`. Each runs in a process of its own, and counts CPU time."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import sparrec
from sparrec.data import Queries
from sparrec.models.registry import model_class
from sparrec.ranking.lists import Mask
from sparrec.ranking.top import top_k

ASKED, FILTERED = 300, 100  # requests without a filter, and with each filter
LENGTH = 10  # events of a user
SHELF, CATEGORY, DEPARTMENT = 50, 500, 10_000  # items in each; the model is not told of shelves
NEW = "`recommend` of unseen items"

Request = Callable[[Any, int], pl.DataFrame]


def shop(items: int, events: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each user browses around one item: on its shelf, in its category or department, and now and then anywhere."""
    rng = np.random.default_rng(0)
    upto = np.r_[0, rng.lognormal(0, 1, items).cumsum()]  # popularity, added up

    def near(anchors: np.ndarray, reach: np.ndarray | int) -> np.ndarray:
        first = anchors // reach * reach
        return np.searchsorted(upto, rng.uniform(upto[first], upto[np.minimum(first + reach, items)]), "right") - 1

    users = np.arange(events) // LENGTH
    anchors = near(np.zeros(users[-1] + 1, dtype=int), items)[users]
    chosen = near(anchors, rng.choice([SHELF, CATEGORY, DEPARTMENT, items], events, p=[0.5, 0.3, 0.15, 0.05]))
    ids = np.arange(items)
    columns = {"category": [f"c{n}" for n in ids // CATEGORY], "department": [f"d{n}" for n in ids // DEPARTMENT]}
    return pl.DataFrame({"user_id": users, "item_id": chosen}), pl.DataFrame({"item_id": ids, **columns})


def training(items: int, events: int, model: str, settings: dict[str, Any], model_file: str) -> dict[str, Any]:
    """The last event of the first users is left out, so that their lists can be marked."""
    table, catalog = shop(items, events)
    log = sparrec.read(table.filter(~_is_answer()), items=catalog)
    began = time.process_time()
    fitted = model_class(model)(**settings).fit(log, device="cpu", progress=False)
    seconds = time.process_time() - began
    fitted.save(model_file)
    return {"seconds": seconds, "answers": table.filter(_is_answer())["item_id"].to_list()}


def _is_answer() -> pl.Expr:
    return (pl.col("user_id") < ASKED) & (pl.int_range(pl.len()) % LENGTH == LENGTH - 1)


def building(model_file: str, indexed_file: str) -> dict[str, Any]:
    model = sparrec.load(model_file)
    began = time.process_time()
    indexed = model.with_index()
    seconds = time.process_time() - began
    indexed.save(indexed_file)
    added = Path(indexed_file).stat().st_size - Path(model_file).stat().st_size
    return {"seconds": seconds, "added": added, "effort": indexed.scorer.index.lists.effort}


def requests(model_file: str, indexed_file: str, answers: list[int]) -> dict[str, Any]:
    """Each request is a whole call of the library, on a model that was loaded from its file."""
    exact, indexed = sparrec.load(model_file), sparrec.load(indexed_file)
    items = len(exact.log.catalog)
    asked = np.random.default_rng(1).choice(items, len(answers), replace=False).tolist()
    tenth = {"department": [f"d{n}" for n in range(0, max(1, items // DEPARTMENT), 10)]}
    kinds: dict[str, Request] = {
        "`recommend`": lambda model, n: model.recommend([n]),
        NEW: lambda model, n: model.recommend([n], seen="hide"),
        "`similar`": lambda model, n: model.similar([asked[n]]),
        "`recommend`, among a tenth of the departments": lambda model, n: model.recommend([n], where=tenth),
        "`recommend`, in one category": lambda model, n: model.recommend([n], where={"category": "c0"}),
    }
    results, lists = {}, {}
    for kind, request in kinds.items():
        count = FILTERED if "," in kind else len(answers)
        (slow, wanted), (quick, found) = _timed(request, exact, count), _timed(request, indexed, count)
        lists[kind] = wanted, found, wanted.join(found, on=["request", "item_id"])
        recall = len(lists[kind][2]) / len(wanted)
        results[kind] = {"exact": slow, "indexed": quick, "recall": recall}
        if len(found) != len(wanted):
            raise RuntimeError(f"The index gave short lists for {kind}.")
    for seen in ("auto", "hide"):
        results[f'`recommend(seen="{seen}")` for many users, each'] = _many(exact, indexed, seen)
    results["The search alone, from a history's vector"] = _searches(indexed, len(answers))
    (wanted, found, _), both = lists["`recommend`"], lists[NEW][2]
    hit = pl.col("item_id") == pl.lit(pl.Series(answers)).gather(pl.col("request"))
    return {
        "requests": results,
        "exact_hits": len(wanted.filter(hit)) / len(answers),
        "indexed_hits": len(found.filter(hit)) / len(answers),
        "score_error": (both["score_right"] / both["score"] - 1).abs().median(),
    }


def _many(exact: Any, indexed: Any, seen: str) -> dict[str, Any]:
    (slow, wanted), (quick, found) = (
        _timed(lambda model, _: model.recommend(range(ASKED), seen=seen), model, 1) for model in (exact, indexed)
    )
    recall = len(wanted.join(found, on=["user_id", "item_id"])) / len(wanted)
    return {"exact": slow / ASKED, "indexed": quick / ASKED, "recall": recall}


def _searches(model: Any, count: int) -> dict[str, Any]:
    """Without the network, the ids and the frame, which cost both sides the same."""
    vectors = model.scorer.query_embeddings(Queries.whole(model.scorer.data.state, np.arange(count)))
    table, mask = model.scorer.item_embeddings(), Mask(model.scorer.data.known)
    began = time.process_time()
    wanted = np.vstack([top_k(vector[None] @ table.T, mask, 10).items for vector in vectors])
    between = time.process_time()
    found = np.vstack([model.scorer.index.lists.top(vector[None].numpy(), mask, 10).items for vector in vectors])
    slow, quick = (between - began) / count, (time.process_time() - between) / count
    recall = float((wanted[:, :, None] == found[:, None]).any(2).mean())
    return {"exact": slow, "indexed": quick, "recall": recall}


def _timed(request: Request, model: Any, count: int) -> tuple[float, pl.DataFrame]:
    """The mean seconds of a request, and all the lists."""
    request(model, 0)  # the first builds tables that all later ones use
    began = time.process_time()
    lists = [request(model, n) for n in range(count)]
    seconds = (time.process_time() - began) / count
    return seconds, pl.concat(frame.with_columns(request=n) for n, frame in enumerate(lists))
