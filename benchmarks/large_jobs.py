"""The measurements of `large.py`. Each runs in a process of its own."""

import json
import shutil
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

FILE_ROWS = 2_000_000
YEAR = 365 * 86_400  # seconds
EXACT_USERS = 1_000
EVENTS = {"view": 0.85, "cart": 0.1, "purchase": 0.05}


def generate(folder: str, events: int, users: int, items: int, asked: int, ending: str, shelf: int) -> dict[str, Any]:
    """A year of a shop, in files that follow the time, so that each user's events are spread over all of them.

    Each user has a shelf of items to which half of their events go. The rest follow Zipf's law.
    """
    import numpy as np
    import polars as pl

    rng, parts = np.random.default_rng(0), Path(folder, "events")
    shutil.rmtree(folder, ignore_errors=True)
    parts.mkdir(parents=True)
    shelves = _shelves(rng, users, items, shelf)
    for number, first in enumerate(range(0, events, FILE_ROWS)):
        rows = np.arange(first, min(first + FILE_ROWS, events))
        user = (users * rng.random(len(rows)) ** 1.5).astype(int)
        own = (shelves[user] + rng.integers(shelf, size=len(rows))) % items
        item = np.where(rng.random(len(rows)) < 0.5, own, (items ** rng.random(len(rows))).astype(int) - 1)
        kinds = pl.Series(list(EVENTS))[rng.choice(len(EVENTS), len(rows), p=list(EVENTS.values()))]
        times = 1_700_000_000 + rows * YEAR // events
        frame = pl.DataFrame({"user_id": user, "item_id": item, "timestamp": times, "event": kinds})
        getattr(frame, f"write_{ending}")(parts / f"part-{number:04}.{ending}")
        if not number:
            frame.select("user_id").unique(maintain_order=True).head(asked).write_csv(Path(folder, "users.csv"))
    ids = pl.int_range(items)
    pl.select(item_id=ids, category=pl.format("c{}", ids // 1_000)).write_parquet(Path(folder, "items.parquet"))
    return {"bytes": sum(part.stat().st_size for part in parts.iterdir())}


def lists_in_truth(folder: str, users: int, items: int, shelf: int) -> dict[str, Any]:
    """The expected NDCG@10 of the written lists under `generate`'s own probabilities, which no test event blurs.

    Beside it, that of the ten likeliest items overall and of each user's own ten, and the time of exact lists.
    """
    import numpy as np
    import polars as pl

    import sparrec

    lists = pl.read_parquet(Path(folder, "lists.parquet"))
    listed = lists["item_id"].cast(int).to_numpy().reshape(-1, 10)
    asked = lists["user_id"].cast(int).to_numpy()[::10]
    firsts = _shelves(np.random.default_rng(0), users, items, shelf)[asked, None]

    def probabilities(chosen: Any) -> Any:
        return np.log1p(1 / (chosen + 1)) / np.log(items) / 2 + ((chosen - firsts) % items < shelf) / shelf / 2

    popular, own = np.tile(np.arange(10), (len(asked), 1)), (firsts + np.arange(10)) % items
    best = np.sort(np.hstack([probabilities(popular), probabilities(own) * (own >= 10)]))[:, :-11:-1]
    found = {"sasrec": probabilities(listed), "popular": probabilities(popular), "ceiling": best}
    result = {"ndcg": {name: float((p / np.log2(np.arange(10) + 2)).sum(1).mean()) for name, p in found.items()}}

    model = sparrec.load(Path(folder, "sasrec.sparrec"))
    model.scorer.index, some = None, asked[:EXACT_USERS].tolist()
    model.recommend(some[:1])
    began = time.perf_counter()
    model.recommend(some)
    return result | {"exact_seconds": (time.perf_counter() - began) * len(asked) / len(some)}


def _shelves(rng: Any, users: int, items: int, shelf: int) -> Any:
    """Each user's first item."""
    return rng.integers(items, size=users) // shelf * shelf


def command(words: list[str], out: str) -> dict[str, Any]:
    """A whole `sparrec` command that writes `out`, with its imports."""
    began, printed = time.perf_counter(), StringIO()
    from sparrec.cli.app import main

    try:
        with redirect_stdout(printed):
            main([*words, "--out", out])
    except SystemExit as ending:
        if ending.code:
            raise
    result = {"seconds": time.perf_counter() - began, "bytes": Path(out).stat().st_size}
    if words[0] != "train":
        import polars as pl

        return result | {"users": pl.scan_parquet(out).select(pl.col("user_id").n_unique()).collect().item()}
    report = json.loads(printed.getvalue())
    scores = {
        row["model"]: row["value"] for row in report["figures"] if (row["metric"], row["events"]) == ("ndcg", "all")
    }
    own = report["runs"][0]
    trained = sum(epoch["seconds"] for phase in own["record"] for epoch in phase["epochs"])
    steps = sum(phase["steps"] for phase in own["record"])
    return result | {"ndcg": scores, "settings": own["settings"], "steps": steps, "step_seconds": trained}
