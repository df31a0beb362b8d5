"""One `auto` on each placement of two shops: with its re-rankers, without them, and beside the simple baselines.

DATA_FOLDER holds online-retail/ and complete-journey/. Finished runs are kept, so a run that was stopped goes on.
"""

import json
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from contest import arguments, difference, one_thread, value
from measure import machine
from shops import SHOPS, Orders
from tables import duration, section

import sparrec
from sparrec.errors import Notice
from sparrec.evaluation.bootstrap import paired_difference, resampled_means
from sparrec.models.registry import model_class

PAIR = ["user_id", "item_id"]
BASELINES = ("habit", "puresvd", "pairs")
SEEDS, ALONE, UNTIMED = 3, ", first stage alone", ", without times"
LEAST_ITEMS, IN_CART = 6, 3  # of an order that makes a cart
GUESTS = 10**12  # no user has such an id
GAINS = 1 / np.log2(np.arange(10) + 2)


class Task(NamedTuple):
    truth: pl.DataFrame
    seen: str = "auto"
    carts: pl.DataFrame | None = None


@cache
def shop_of(data: Path, name: str) -> tuple[Orders, dict[str, Task]]:
    shop = SHOPS[name](data / name)
    past, later = shop.lines.filter(~shop.later), shop.lines.filter(shop.later)
    known = later.join(past, "user_id", "semi", maintain_order="left")
    first = known.filter(pl.col("order_id") == pl.col("order_id").first().over("user_id"))
    return shop, {
        "The next order": Task(first.select(PAIR).unique()),
        "New for you": Task(known.join(past, PAIR, "anti").select(PAIR).unique(), "hide"),
        "A guest's cart": completion(later.with_columns(user_id=pl.col("order_id").cast(int) + GUESTS)),
        "A known user's cart": completion(first),
    }


def completion(lines: pl.DataFrame) -> Task:
    """From one order of each user. A few of its items, drawn at random, are in the cart."""
    lines = lines.select(PAIR).unique().sort(PAIR).filter(pl.len().over("user_id") >= LEAST_ITEMS)
    lines, given = (
        lines[np.random.default_rng(0).permutation(len(lines))],
        pl.int_range(pl.len()).over("user_id") < IN_CART,
    )
    return Task(lines.filter(~given), carts=lines.filter(given))


def scored(model: Any, task: Task) -> dict[str, Any]:
    """Each user's NDCG@10, and the number of different items in all lists."""
    users = task.truth.group_by("user_id").len().sort("user_id")
    lists = model.recommend(users["user_id"], seen=task.seen, cart=task.carts)
    hits = lists.join(task.truth, PAIR, "semi")
    gains = np.bincount(users["user_id"].search_sorted(hits["user_id"]), GAINS[hits["rank"] - 1], len(users))
    ideal = GAINS.cumsum()[users["len"].clip(1, 10) - 1]
    return {"ndcg": (gains / ideal).tolist(), "items": lists["item_id"].n_unique()}


def run(data: Path, runs: Path, name: str, timed: bool, kind: str, seed: int) -> dict[str, Any]:
    path = runs / "placements" / f"{name}-{'timed' if timed else 'untimed'}-{kind}-{seed}.json"
    if not path.exists():
        warnings.simplefilter("ignore", Notice)
        path.parent.mkdir(parents=True, exist_ok=True)
        shop, tasks = shop_of(data, name)
        past = shop.lines.filter(~shop.later)
        log, began = sparrec.read(past if timed else past.drop("timestamp"), shop.items), time.process_time()
        model = model_class(kind)().fit(log, seed, device="cpu", progress=False)
        made: dict[str, Any] = {"seconds": time.process_time() - began, "kept": model.what_it_kept()}
        made[""] = {title: scored(model, task) for title, task in tasks.items()}
        if kind == "auto":
            model.save(path.with_suffix(".sparrec"))
            model.scorer = model.scorer.restaged(lambda _: None)
            made[ALONE] = {title: scored(model, task) for title, task in tasks.items()}
        path.write_text(json.dumps(made))
    return json.loads(path.read_text())


def row(title: str, autos: list[dict[str, Any]], baselines: dict[str, dict[str, Any]]) -> dict[str, str]:
    own, alone = (np.array([made[form][title]["ndcg"] for made in autos]) for form in ("", ALONE))
    simple = {name: np.array([made[""][title]["ndcg"]]) for name, made in baselines.items()}
    best = max(simple, key=lambda name: simple[name].mean())

    def figure(scores: np.ndarray) -> str:
        return value({"value": scores.mean(), "seed_sd": scores.mean(1).std(ddof=1) if len(scores) > 1 else None})

    gaps = own.mean(0) - simple[best][0]
    draws = resampled_means(gaps[None, :, None], np.ones((len(gaps), 1)))[0, :, 0]
    return {
        "Placement": title,
        "Lists": f"{own.shape[1]:,}",
        "`auto`": figure(own),
        "Without re-rankers": f"{alone.mean():.4f}",
        "Best baseline": f"`{best}` {figure(simple[best])}",
        "Gain on it (95% interval)": difference(paired_difference(gaps.mean(), draws, True)),
        "Different items": f"{autos[0][''][title]['items']:,} / {baselines[best][''][title]['items']:,}",
    }


def table(options: Any, part: str) -> str:
    name, timed = part.removesuffix("-untimed"), not part.endswith("-untimed")
    fits = [("auto", seed) for seed in range(SEEDS if timed else 1)] + [(kind, 0) for kind in BASELINES]
    with ProcessPoolExecutor(options.jobs, get_context("spawn"), one_thread) as pool:
        made = list(pool.map(partial(run, options.data, options.runs, name, timed), *zip(*fits, strict=True)))
    autos, baselines = made[: -len(BASELINES)], dict(zip(BASELINES, made[-len(BASELINES) :], strict=True))
    notes = [f"Training took {duration(np.mean([own['seconds'] for own in autos]))}.", autos[0]["kept"]]
    return section(name + UNTIMED * (not timed), [row(title, autos, baselines) for title in autos[0][""]], notes)


def main() -> None:
    options = arguments(__doc__, [name + suffix for suffix in ("", "-untimed") for name in SHOPS])
    print(f"Measured on {machine()}. Each fit has one thread, and its times are CPU times.", flush=True)
    for part in options.only:
        print(table(options, part), flush=True)


if __name__ == "__main__":
    main()
