"""The measurements of sparrec. Each function runs in a process of its own."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import polars as pl
import torch
from contest import FIT
from logs import read
from timing import BLOCKS, DIM, HEADS, K, median_seconds, time_lists

import sparrec
from sparrec.data.splits import by_last_event
from sparrec.io.ids import as_series
from sparrec.models.registry import model_class
from sparrec.nn.products import product
from sparrec.training.devices import choose_precision
from sparrec.training.memory import reuse_freed_memory

PRECISION = choose_precision("auto", "cpu")


def epoch(events: str, length: int, model_file: str) -> dict[str, Any]:
    log = sparrec.read(_bare(events))
    network = {"dim": DIM, "layers": BLOCKS, "heads": HEADS, "expansion": 1, "max_length": length}
    work = {"loss": "softmax", "whole_histories": False, "omit_seen": False, "early_stopping": False, "epochs": 3}
    work |= {"optimizer": "adamw", "cosine": 0, "item_dropout": 0}
    model = sparrec.SASRec(**network, **work).fit(log, device="cpu", progress=False)
    model.save(model_file)
    return {
        "seconds": median(figures["seconds"] for figures in model.record[0].epochs),
        "operations": _operations(np.minimum(log.lengths - 1, length), len(log.catalog)),
        "settings": model.settings.model_dump(),
    }


def lists(events: str, model_file: str) -> dict[str, Any]:
    return time_lists(partial(sparrec.load(model_file).recommend, k=K, seen="hide"), _bare(events))


def best_rate() -> dict[str, Any]:
    """The most operations a second that any route gets from products shaped like the two data sets' logits."""
    reuse_freed_memory()
    rates = {}
    for rows in (256, 512, 1024):
        for items in (3706, 12101):
            for route, multiply in _routes(rows, items):
                multiply()
                seconds = median_seconds(lambda call: call(), repeat(multiply), 0.3)
                rates[f"{route}, {rows} × {DIM} × {items}"] = 2 * rows * DIM * items / seconds
    route = max(rates, key=rates.__getitem__)
    return {"rate": rates[route], "route": route, "precision": PRECISION, "rates": rates}


def accuracy(folder: str, lists_file: str, time_limit: float | None) -> dict[str, Any]:
    split = by_last_event(sparrec.read(_bare(f"{folder}/events.parquet"), items=Path(folder, "items.csv")))
    options = FIT | {"time_limit": time_limit}
    result = sparrec.compare(["sasrec", "popular"], split, k=K, seen="hide", progress=False, **options)
    items, log = result.runs["sasrec"][0].lists, split.log
    rows, places = np.nonzero(items >= 0)
    columns = [
        as_series("user_id", log.users, result.evaluator.cases.queries.users[rows]),
        as_series("item_id", log.catalog.ids, items[rows, places]),
        pl.Series("rank", places + 1),
    ]
    pl.DataFrame(columns).write_csv(lists_file)
    figures = {label: {metric: result.figure(label, metric) for metric in ("ndcg", "hr")} for label in result.runs}
    return {"figures": figures, "precision": PRECISION, "runs": result.to_dict()["runs"]}


def cost(data: str, data_set: str, model: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The faster of two epochs."""
    trained = model_class(model)(**settings, early_stopping=False, epochs=2)
    trained.fit(read(Path(data), data_set), device="cpu", progress=False)
    return {"seconds": min(figures["seconds"] for figures in trained.record[0].epochs)}


def large_training(items: int, users: int, events: int, settings: dict[str, Any], model_file: str) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    probabilities = 1 / rng.permutation(np.arange(1, items + 1))
    chosen = rng.choice(items, events, p=probabilities / probabilities.sum())
    frame = pl.DataFrame({"user_id": np.sort(rng.integers(users, size=events)), "item_id": chosen})
    log = sparrec.read(frame, items=pl.DataFrame({"item_id": np.arange(items)}))
    model = sparrec.SASRec(**settings).fit(log, device="cpu", progress=False)
    model.save(model_file)
    record = model.record[0]
    return {"loss": model.settings.loss, "step": sum(figures["seconds"] for figures in record.epochs) / record.steps}


def large_lists(users: int, model_file: str) -> dict[str, Any]:
    model = sparrec.load(model_file)
    began = time.perf_counter()
    model.recommend(model.log.users.keys[:users], k=K, seen="hide")
    return {"seconds": time.perf_counter() - began}


def _bare(events: str) -> pl.DataFrame:
    """Without ratings, which the peers do not see either."""
    return pl.read_parquet(events, columns=["user_id", "item_id"])


def _operations(lengths: np.ndarray, items: int) -> int:
    """In the matrix products of one epoch over windows of these lengths. Backward costs twice as much as forward."""
    logits = lengths.sum() * DIM * items
    linear = lengths.sum() * BLOCKS * 6 * DIM**2  # query, key, value, output, and two feed-forward layers
    attention = (lengths * (lengths + 1) // 2).sum() * BLOCKS * 2 * DIM
    return int(3 * 2 * (logits + linear + attention))


def _routes(rows: int, items: int) -> Iterator[tuple[str, Callable[[], object]]]:
    dtype = torch.bfloat16 if PRECISION == "bf16" else torch.float32
    states, table, logits = (torch.randn(shape, dtype=dtype) for shape in [(rows, DIM), (items, DIM), (rows, items)])
    yield "torch.mm", partial(torch.mm, states, table.T, out=logits)
    yield "sparrec's product", partial(product, states, table)
    if PRECISION == "fp32":  # NumPy has no bf16
        yield "NumPy", partial(np.matmul, states.numpy(), table.numpy().T, out=logits.numpy())
