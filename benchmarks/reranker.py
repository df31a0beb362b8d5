"""The second stage beside the same first stage without it, and beside the best simple baseline.

DATA_FOLDER holds beauty/, ml-1m/, ml-100k/, online-retail/ and retailrocket-buyers/. Finished runs are kept, so a run
that was stopped goes on. `--only latency` needs a quiet machine, and the model that `beauty` leaves.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import latency
import numpy as np
import polars as pl
from contest import arguments, difference, one_thread, value
from logs import read
from measure import machine
from tables import duration, section

import sparrec
from sparrec.data.clock import SECOND
from sparrec.data.ragged import run_starts
from sparrec.data.splits import Split, by_last_event, by_time
from sparrec.evaluation.evaluator import Evaluator
from sparrec.evaluation.protocols import top_n_evaluator
from sparrec.evaluation.results import RunResult
from sparrec.models.registry import model_class
from sparrec.pipeline.stage import Stage, train_stage

RETAIL_CUT = int(datetime(2011, 11, 1, tzinfo=UTC).timestamp()) * SECOND
ALONE = ", first stage alone"


def last_events(data: Path, name: str) -> dict[str, Evaluator]:
    """Without times or ratings, as the literature has these."""
    events = pl.read_parquet(data / name / "events.parquet", columns=["user_id", "item_id"])
    split = by_last_event(sparrec.read(events, data / name / "items.csv"))
    return {"each user's last event": Evaluator(split, split.next_steps(), [10], "hide")}


def later_likes(data: Path, name: str) -> dict[str, Evaluator]:
    return {"later likes of returning users": replace(top_n_evaluator(read(data, name), returning=True), ks=[10])}


def hidden_visits(data: Path, name: str) -> dict[str, Evaluator]:
    """A visit of three events or more stands as the user, and every tenth is held out."""
    events = pl.read_csv(data / name / "events.csv.gz")
    visit = ((pl.col("timestamp").diff() > 1800) | (pl.col("visitorid").diff() != 0)).fill_null(True).cum_sum()
    events = events.select("event", "timestamp", user_id=visit, item_id="itemid")
    events = events.filter(pl.len().over("user_id") >= 3)
    log = sparrec.read(events, events.select("item_id").unique().sort("item_id"))
    split = Split(log, (np.array(log.users.keys, dtype=int) % 10 == 0)[log.owners], "user")
    return {"each event of held-out visits": Evaluator(split, split.next_steps(), [10], "keep")}


def later_orders(data: Path, name: str) -> dict[str, Evaluator]:
    lines = pl.read_csv(data / name / "online_retail.csv.gz", infer_schema=False)
    lines = lines.filter(pl.col("Quantity").cast(int) > 0, pl.col("CustomerID").is_not_null())
    before = lines.filter(pl.col("InvoiceDate").str.to_datetime(time_zone="UTC").dt.epoch() < RETAIL_CUT)
    items = before.group_by(item_id="StockCode").agg(
        title=pl.col("Description").last(), price=pl.col("UnitPrice").cast(float).median()
    )
    split = by_time(sparrec.read(lines.drop("Description", "Country"), items.sort("item_id")), cut=RETAIL_CUT)
    log, known, orders = split.log, split.train.lengths > 0, split.next_steps()
    orders = orders[run_starts(orders.queries.users) & known[orders.queries.users]]
    pairs = log.owners.astype(np.int64) << 32 | log.items
    new = split.futures(known[log.owners] & ~np.isin(pairs, pairs[~split.held]))
    return {
        "the next order": Evaluator(split, orders, [10], "keep"),
        "first-time purchases": Evaluator(split, new, [10], "hide"),
    }


@dataclass(frozen=True)
class Entry:
    label: str
    model: str
    seeds: int = 1
    settings: dict[str, Any] = field(default_factory=dict)


COUNTS = [Entry(name, name) for name in ("popular", "ease")]
AUTO, MFGAN, LSIC = (Entry(name, name, 3) for name in ("auto", "mfgan", "lsic"))
COUNTED = Entry("mfgan with item counts", "mfgan", 1, {"factors": "item_id,popularity,tags"})
COG4REC = Entry("cog4rec with rerank", "cog4rec", 1, {"rerank": True})
TASKS: dict[str, tuple[Callable[[Path, str], dict[str, Evaluator]], list[Entry]]] = {
    "beauty": (last_events, [MFGAN, COUNTED, *COUNTS]),
    "online-retail": (later_orders, [LSIC, Entry("habit", "habit"), *COUNTS]),
    "retailrocket-buyers": (hidden_visits, [AUTO, COG4REC, Entry("repeat", "repeat")]),
    "ml-100k": (later_likes, [LSIC, *COUNTS]),
    "ml-1m": (last_events, [MFGAN, *COUNTS]),
}


@cache
def evaluators_of(data: Path, name: str) -> dict[str, Evaluator]:
    return TASKS[name][0](data, name)


def file_of(runs: Path, name: str, entry: Entry, seed: int) -> Path:
    return runs / "reranker" / f"{name}-{entry.label.replace(' ', '-')}-{seed}.sparrec"


@contextmanager
def timing_the_stage() -> Iterator[list[float]]:
    """Within one fit, as two fits of one model differ by more than the stage takes."""
    seconds = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began, result = time.process_time(), function(*arguments)
            seconds.append(time.process_time() - began)
            return result

        return call

    with ExitStack() as patches:
        for module in ("sparrec.fitting", "sparrec.models.auto.model"):
            patches.enter_context(mock.patch(f"{module}.train_stage", timed(train_stage)))
        patches.enter_context(mock.patch.object(Stage, "finish", timed(Stage.finish)))
        yield seconds


def run(data: Path, runs: Path, name: str, entry: Entry, seed: int) -> dict[str, Any]:
    """The costs, and each evaluator's lists with the stage and without."""
    path, evaluators = file_of(runs, name, entry, seed), evaluators_of(data, name).values()
    if not (kept := path.with_suffix(".json")).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        model, began = model_class(entry.model)(**entry.settings), time.process_time()
        with timing_the_stage() as stage:
            model.fit(next(iter(evaluators)).split.train, seed, device="cpu", progress=False)
        made = {"seconds": time.process_time() - began, "stage": sum(stage), "kept": bool(model.scorer.reranker)}
        model.save(path)
        made[""] = [evaluator.recommend(model).tolist() for evaluator in evaluators]
        model.scorer.reranker = None
        made[ALONE] = [evaluator.recommend(model).tolist() for evaluator in evaluators]
        kept.write_text(json.dumps(made))
    return json.loads(kept.read_text())


def accuracy(options: Any, name: str) -> Iterator[str]:
    entries = TASKS[name][1]
    with ProcessPoolExecutor(options.jobs, get_context("spawn"), one_thread) as pool:
        started = [pool.map(partial(run, options.data, options.runs, name, e), range(e.seeds)) for e in entries]
        made = {entry.label: list(runs) for entry, runs in zip(entries, started, strict=True)}
    for at, (title, evaluator) in enumerate(evaluators_of(options.data, name).items()):
        lists = {
            label + form: [RunResult(None, None, {}, [], np.array(own[form][at])) for own in runs]
            for label, runs in made.items()
            for form in ("", ALONE)
        }
        result = sparrec.Comparison(evaluator, lists)
        rows = [row(result, label, runs, events) for events in result.headline_events for label, runs in made.items()]
        yield section(f"{name}: {title}", rows, [result.description])


def row(result: Any, label: str, runs: list[dict[str, Any]], events: str) -> dict[str, str]:
    cells = {"Model": label, "Events": events, "NDCG@10": value(result.figure(label, events=events))}
    if not (stage := sum(own["stage"] for own in runs)):
        return cells
    seconds = sum(own["seconds"] for own in runs)
    return cells | {
        "First stage alone": value(result.figure(label + ALONE, events=events)),
        "Gain (95% interval)": difference(result.difference(label, label + ALONE, events)),
        "Kept": f"{sum(own['kept'] for own in runs)} of {len(runs)}",
        "Training": duration(seconds / len(runs)),
        "The stage adds": f"{stage / (seconds - stage):.0%}",
    }


def latencies(options: Any, _: str) -> Iterator[str]:
    folder = (options.data / "beauty").resolve()
    events = pl.read_parquet(folder / "events.parquet", columns=["user_id", "item_id"])
    with (
        tempfile.TemporaryDirectory() as scratch,
        latency.worker(latency.unpack_release(Path(scratch))) as old,
        latency.worker(latency.ROOT / "src") as new,
    ):
        events.write_parquet(log := f"{scratch}/events.parquet")
        files = f"{scratch}/released.sparrec", str(file_of(options.runs, "beauty", MFGAN, 0).resolve())
        old("train", events=log, items=str(folder / "items.csv"), settings={}, model_file=files[0])
        rows = list(latency.compare(old, new, files, events, 25, cpu=False))
    yield section("One list: the release's sasrec, and mfgan with its re-ranker", rows, ["Median wall time."])


def main() -> None:
    options = arguments(__doc__, [*TASKS, "latency"])
    print(f"Measured on {machine()}. Each fit has one thread, and its times are CPU times.", flush=True)
    for name in options.only:
        for text in (accuracy if name in TASKS else latencies)(options, name):
            print(text, flush=True)


if __name__ == "__main__":
    main()
