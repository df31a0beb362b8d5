"""Replays the last 30 trading days of Online Retail: daily updates, daily training from scratch, and a frozen model.

DATA_FOLDER holds online-retail/. Finished runs are kept, so a run that was stopped goes on.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from contest import arguments, one_thread
from measure import machine
from placements import GAINS, GUESTS, PAIR, Task, completion
from shops import items_in, retail_lines
from tables import duration, section

import sparrec
from sparrec.errors import Notice
from sparrec.evaluation.bootstrap import interval, resampled_means
from sparrec.models.registry import model_class

DAYS = 30
EVERY = {"auto": 1, "ease": 10, "sasrec": 10}  # days from one training from scratch to the next
BASELINES = ("habit", "puresvd", "pairs")
NEXT, NEW, CART = "The next order", "New for you", "A guest's cart"
DAY = pl.col("timestamp").dt.date()

Run = dict[str, Any]


@dataclass
class Replay:
    lines: pl.DataFrame
    folder: Path
    back: int = 0  # the replay ends so many days before the log does

    @cached_property
    def days(self) -> list[date]:
        days = self.lines.select(DAY.unique().sort()).to_series().to_list()
        return days[: len(days) - self.back][-DAYS:]

    def before(self, at: int) -> pl.DataFrame:
        return self.lines.filter(self.days[at] > DAY)

    def log(self, at: int) -> sparrec.EventLog:
        return sparrec.read(self.before(at).drop("title"), items_in(self.before(at)))

    def day(self, at: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Its events, and the items as they are at its end."""
        return self.lines.filter(DAY.eq(self.days[at])).drop("title"), items_in(self.before(at + 1))

    def tasks(self, at: int, days: int) -> dict[str, Task]:
        past, later = self.before(at), self.lines.filter(DAY.is_in(self.days[at : at + days]))
        known = later.join(past, "user_id", "semi", maintain_order="left")
        first = known.filter(pl.col("order_id") == pl.col("order_id").first().over("user_id"))
        return {
            NEXT: Task(first.select(PAIR).unique()),
            NEW: Task(known.join(past, PAIR, "anti").select(PAIR).unique(), "hide"),
            CART: completion(later.with_columns(user_id=pl.col("order_id").cast(int) + GUESTS)),
        }

    def scores(self, model: Any, at: int, days: int, history: pl.DataFrame | None = None) -> dict[str, list[float]]:
        return {title: ndcg(model, task, history) for title, task in self.tasks(at, days).items()}

    def kept(self, name: str, make: Callable[[], Any]) -> Any:
        path = self.folder / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(make()))
        return json.loads(path.read_text())

    def model_file(self, kind: str, at: int) -> Path:
        return self.folder / f"{kind}-{self.days[at]}.sparrec"


def ndcg(model: Any, task: Task, history: pl.DataFrame | None) -> list[float]:
    """Each user's NDCG@10."""
    users = task.truth.group_by("user_id").len().sort("user_id")
    if history is None or task.carts is not None:
        lists = model.recommend(users["user_id"], seen=task.seen, cart=task.carts)
    else:
        lists = model.recommend(history=history.join(users, "user_id", "semi", maintain_order="left"), seen=task.seen)
    hits = lists.join(task.truth, PAIR, "semi")
    gains = np.bincount(users["user_id"].search_sorted(hits["user_id"]), GAINS[hits["rank"] - 1], len(users))
    return (gains / GAINS.cumsum()[users["len"].clip(1, 10) - 1]).tolist()


def timed(call: Callable[[], Any]) -> tuple[Any, Run]:
    cpu, wall = time.process_time(), time.perf_counter()
    result = call()
    return result, {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}


def from_scratch(replay: Replay, kind: str, at: int, days: int) -> Run:
    def make() -> Run:
        log = replay.log(at)
        model, cost = timed(lambda: model_class(kind)().fit(log, device="cpu", progress=False))
        if at == 0:
            model.save(replay.model_file(kind, 0))
        return cost | {"ndcg": replay.scores(model, at, days)}

    return replay.kept(f"{kind}-scratch-{replay.days[at]}-{days}", make)


def first_model(replay: Replay, kind: str) -> Any:
    from_scratch(replay, kind, 0, EVERY[kind])
    return sparrec.load(replay.model_file(kind, 0))


def updated(replay: Replay, kind: str) -> list[Run]:
    """Each day but the last is learned through a file, as a nightly job would. A refusal keeps the earlier model."""

    def make() -> list[Run]:
        runs, path = [], replay.folder / f"{kind}-updated.sparrec"
        first_model(replay, kind).save(path)
        for at in range(DAYS):
            model, load = timed(partial(sparrec.load, path))
            run: Run = {"load": load["cpu"]}
            if at % EVERY[kind] == 0:
                run["ndcg"] = replay.scores(model, at, EVERY[kind])
            if at + 1 < DAYS:
                model = sparrec.load(path)  # with none of what answering has cached
                try:
                    model, cost = timed(partial(model.update, *replay.day(at), device="cpu", progress=False))
                    run |= cost | {"save": timed(partial(model.save, path))[1]["cpu"]} | asdict(model.updates[-1])
                except sparrec.UpdateRefused:
                    run["refused"] = True
            runs.append(run)
        return runs

    return replay.kept(f"{kind}-updated-{replay.days[0]}", make)


def frozen(replay: Replay, kind: str) -> list[Run]:
    """The first day's model, as it is, and with each user's events so far, as a server with a store would give them."""

    def make() -> list[Run]:
        model, days = first_model(replay, kind), EVERY[kind]
        return [
            {
                "ndcg": replay.scores(model, at, days),
                "live": replay.scores(model, at, days, replay.before(at).drop("title")),
            }
            for at in range(0, DAYS, days)
        ]

    return replay.kept(f"{kind}-frozen-{replay.days[0]}", make)


def pooled(runs: list[Run], title: str, key: str = "ndcg") -> np.ndarray:
    return np.concatenate([run[key][title] for run in runs if key in run])


def change(own: np.ndarray, other: np.ndarray) -> str:
    low, high = interval(resampled_means((own - other)[None, :, None], np.ones((len(own), 1)))[0, :, 0])
    return "{:+.1%} ({:+.1%} to {:+.1%})".format(*np.array([(own - other).mean(), low, high]) / other.mean())


def quality(replay: Replay, kind: str) -> str:
    days = EVERY[kind]
    scratch, *simple = (
        [from_scratch(replay, name, at, days) for at in range(0, DAYS, days)] for name in (kind, *BASELINES)
    )
    updates, old, rows = updated(replay, kind), frozen(replay, kind), []
    for title in (NEXT, NEW, CART):
        own, anew, stale = (pooled(runs, title) for runs in (updates, scratch, old))
        live = pooled(old, title, "live")
        best, name = max((pooled(runs, title).mean(), name) for runs, name in zip(simple, BASELINES, strict=True))
        rows.append(
            {
                "Placement": title,
                "Lists": f"{len(own):,}",
                "Daily updates": f"{own.mean():.4f}",
                "From scratch": f"{anew.mean():.4f}",
                "Frozen": f"{stale.mean():.4f}",
                "Frozen, live histories": f"{live.mean():.4f}",
                "Best baseline": f"`{name}` {best:.4f}",
                "Against scratch": change(own, anew),
                "Against the better frozen": change(own, max(stale, live, key=np.mean)),
            }
        )
    kept = [run for run in updates if "cpu" in run]
    mean = {key: np.mean([run[key] for run in kept]) for key in ("cpu", "wall", "load", "save", "events")}
    training = {key: np.mean([run[key] for run in scratch]) for key in ("cpu", "wall")}
    notes = [
        f"It is trained from scratch {len(scratch)} times. Days on which each list is judged: {days}.",
        f"Training takes {duration(training['cpu'])} of CPU time, and {duration(training['wall'])} by the clock.",
        f"An update of {mean['events']:,.0f} events takes {duration(mean['cpu'])} and {duration(mean['wall'])}: "
        f"1/{training['cpu'] / mean['cpu']:.1f} and 1/{training['wall'] / mean['wall']:.1f} of that. "
        f"The slowest takes {duration(max(run['cpu'] for run in kept))}.",
        f"Loading adds {duration(mean['load'])} of CPU time, and saving {duration(mean['save'])}.",
        f"Refused: {DAYS - 1 - len(kept)} of {DAYS - 1}. The largest loss in validation is "
        f"{max(1 - run['after'] / run['before'] for run in kept):.1%}.",
    ]
    return section(kind, rows, notes)


def command_seconds(replay: Replay, kind: str, command: str) -> float:
    """CPU seconds of `sparrec train` on all before the first day, or of `sparrec update` with that day."""

    def make() -> float:
        with tempfile.TemporaryDirectory() as scratch:
            events, items, out = (Path(scratch, name) for name in ("events.csv", "items.csv", "model"))
            day, described = replay.day(0)
            (day if command == "update" else replay.before(0).drop("title")).write_csv(events)
            described.write_csv(items)
            first_model(replay, kind).save(out)
            words = [out, events] if command == "update" else [events, "--model", kind]
            words, began = [command, *words, "--items", items, "--out", out], sum(os.times()[2:4])
            subprocess.run([sys.executable, "-m", "sparrec", *map(str, words)], check=True, capture_output=True)
            return sum(os.times()[2:4]) - began

    return replay.kept(f"{kind}-command-{command}", make)


def with_history(replay: Replay, kind: str, times: int) -> Run:
    """The first day's update, where the same customers' orders go back so many times as far."""

    def make() -> Run:
        past, model = replay.before(0).drop("title"), first_model(replay, kind)
        earlier = [
            past.with_columns(pl.col("timestamp") - timedelta(weeks=52 * years), pl.col("order_id") + f"-{years}")
            for years in range(1, times)
        ]
        if earlier:  # which is quicker than training on them, and gives a model of the same size
            model = model.update(pl.concat(earlier), force=True, device="cpu", progress=False)
        model.save(path := replay.folder / f"{kind}-longer.sparrec")
        costs = []
        for _ in range(3):
            model = sparrec.load(path)
            costs.append(timed(partial(model.update, *replay.day(0), device="cpu", progress=False))[1]["cpu"])
        return {"events": len(model.log), "cpu": min(costs)}

    return replay.kept(f"{kind}-history-{times}", make)


def costs(replay: Replay) -> str:
    rows = []
    for kind in EVERY:
        longer = [with_history(replay, kind, times) for times in (1, 4)]
        commands = ["update", "train"] if kind == "auto" else ["update"]
        rows.append(
            {"Model": f"`{kind}`"}
            | {f"`update` after {run['events']:,} events": duration(run["cpu"]) for run in longer}
            | {f"`sparrec {name}`": duration(command_seconds(replay, kind, name)) for name in commands}
        )
    return section(
        "Costs", rows, ["CPU times. The commands start Python, read CSV files, and load and save the model."]
    )


def main() -> None:
    options = arguments(__doc__, [*EVERY, "costs"])
    warnings.simplefilter("ignore", Notice)
    os.environ |= {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
    one_thread()
    replay = Replay(retail_lines(options.data / "online-retail"), options.runs / "updates")
    replay.folder.mkdir(parents=True, exist_ok=True)
    print(f"Measured on {machine()}, from {replay.days[0]} to {replay.days[-1]}.", flush=True)
    for part in options.only:
        print(costs(replay) if part == "costs" else quality(replay, part), flush=True)


if __name__ == "__main__":
    main()
