"""The latency of one list through `recommend`, beside the first release with the same model files.

python benchmarks/latency.py DATA_FOLDER [--turns N] [--cpu]

Each version has a process of its own. They take turns of a few requests, so that both meet the same load.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import polars as pl
from measure import machine
from tables import duration, figure, section
from timing import BLOCKS, DIM, HEADS, K

RELEASE = "af831c0"
ROOT = Path(__file__).resolve().parents[1]
EVENTS = 30  # in a fresh history
TURN = 20  # requests
SMALL = {"dim": DIM, "layers": BLOCKS, "heads": HEADS, "expansion": 1, "max_length": 200, "omit_seen": False}
# The name of each model, whether it has the ratings and the items' columns, and its settings.
MODELS = [("The release's default", True, {}), ("The speed table's", False, SMALL)]

Worker = Callable[..., Any]
Requests = list[dict[str, Any]]


@contextmanager
def worker(source: Path) -> Iterator[Worker]:
    command, variables = (
        [sys.executable, ROOT / "benchmarks/latency_worker.py"],
        os.environ | {"PYTHONPATH": str(source)},
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, text=True) as process:

        def call(job: str, **arguments: Any) -> Any:
            print(json.dumps({"job": job, **arguments}), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise SystemExit(f"The process of {source} ended with status {process.wait()}.")
            return json.loads(line)

        yield call


def unpack_release(folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder / "src"


def turns(events: pl.DataFrame, count: int) -> Iterator[list[tuple[str, Requests, str]]]:
    """Each turn's kinds of work. No user and no history comes twice, but in the row that says so."""
    histories = events.filter(pl.len().over("user_id") >= EVENTS + 1).partition_by("user_id", include_key=False)
    rng = np.random.default_rng(0)
    users, fresh = (
        rng.permutation(events["user_id"].unique().sort().to_numpy()).tolist(),
        rng.permutation(len(histories)),
    )
    for first in range(0, count * TURN, TURN):
        known = [{"users": [user]} for user in users[first : first + TURN]]
        dicts, frames = (
            [{"history": histories[at].slice(start, EVENTS).to_dicts()} for at in fresh[first : first + TURN]]
            for start in (0, 1)
        )
        yield [
            ("One known user", known, "plain"),
            ("The same user again", known, "plain"),
            (f"A fresh history of {EVENTS} events, as dicts", dicts, "plain"),
            (f"A fresh history of {EVENTS} events, as a Polars frame", frames, "frame"),
        ]


def compare(
    old: Worker, new: Worker, files: tuple[str, str], events: pl.DataFrame, count: int, cpu: bool
) -> Iterator[dict[str, str]]:
    seconds = defaultdict(lambda: ([], []))
    for turn, works in enumerate(turns(events, count + 1)):
        for work, requests, form in works:
            answers = [
                ask("ask", model_file=file, requests=requests, form=form, cpu=cpu)
                for ask, file in zip((old, new), files, strict=True)
            ]
            if files[0] == files[1]:
                np.testing.assert_allclose(answers[1]["scores"], answers[0]["scores"], rtol=1e-3)
            for kept, answer in zip(seconds[work], answers, strict=True):
                kept += answer["seconds"] if turn else []  # the first is a warm-up
    for work, sides in seconds.items():
        before, now = map(median, sides)
        yield {
            "Work": work,
            RELEASE: duration(before),
            "Now": duration(now),
            "Times faster": f"**{figure(before / now)}**",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER", help="with ml-1m/events.parquet and ml-1m/items.csv")
    parser.add_argument("--turns", type=int, default=25, choices=range(1, 301), metavar="N", help=f"of {TURN} requests")
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, as on a machine that is not idle")
    arguments = parser.parse_args()
    events, items = (str(arguments.data.resolve() / "ml-1m" / name) for name in ("events.parquet", "items.csv"))
    rows = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        worker(unpack_release(Path(scratch))) as old,
        worker(ROOT / "src") as new,
    ):
        for number, (name, whole, settings) in enumerate(MODELS):
            model_file, settings = f"{scratch}/{number}.sparrec", settings | {"early_stopping": False}
            old("train", events=events, items=items if whole else None, settings=settings, model_file=model_file)
            frame = pl.read_parquet(events, columns=None if whole else ["user_id", "item_id"])
            rows += [
                {"Model": name} | row
                for row in compare(old, new, (model_file,) * 2, frame, arguments.turns, arguments.cpu)
            ]
    clock = "CPU time" if arguments.cpu else "wall time"
    notes = [f"Median {clock} of {arguments.turns * TURN:,} requests for {K} items, on ml-1m. {machine()}."]
    print(section("One list's latency", rows, notes))


if __name__ == "__main__":
    main()
