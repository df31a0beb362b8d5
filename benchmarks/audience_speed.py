"""Audiences for 1,000 new items among a million users, beside the bare matrix product and top-k.

python benchmarks/audience_speed.py [MODEL]
"""

import resource
import sys
import time
from collections.abc import Callable

import numpy as np
import polars as pl
import torch

import sparrec
from sparrec.models.registry import model_class

USERS, EVENTS_EACH, ITEMS, NEW, K = 1_000_000, 3, 2_000, 1_000, 10


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(name: str = "bpr") -> None:
    rng, count = np.random.default_rng(0), ITEMS + NEW
    brands, tags = rng.integers(100, size=count), rng.integers(500, size=(count, 3))
    items = pl.DataFrame({"item_id": range(count), "brand": brands, "tags": tags.tolist()})
    events = {"user_id": np.arange(USERS).repeat(EVENTS_EACH), "item_id": rng.integers(ITEMS, size=USERS * EVENTS_EACH)}
    log = sparrec.read(pl.DataFrame(events), items[:ITEMS])
    kind = model_class(name)
    brief = {
        key: value
        for key, value in {"epochs": 1, "early_stopping": False}.items()
        if key in kind.settings_type.model_fields
    }
    model, new = kind(**brief).fit(log, time_limit=10, device="cpu"), items[ITEMS:]

    print(f"First call, which describes the users: {seconds(lambda: model.audience(new, K)):.1f} s")
    scorer = model.with_items(new).audience_scorer()(np.arange(ITEMS, count))
    for _ in range(2):
        bare = min(
            seconds(lambda: [(part @ scorer.users.T).topk(K).indices for part in scorer.items.split(32)]),
            seconds(lambda: [(scorer.items @ part.T).topk(K).indices for part in scorer.users.split(4096)]),
        )
        ours = seconds(lambda: model.audience(new, K))
        print(
            f"Bare product of width {scorer.users.shape[1]} and top-k: {bare:.1f} s. Audiences: {ours:.1f} s, {ours / bare:.2f} times"
        )
    print(f"With cap=1: {seconds(lambda: model.audience(new, K, cap=1)):.1f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"Peak memory, training included: {peak:.2f} GB. Threads: {torch.get_num_threads()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
