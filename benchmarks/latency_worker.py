"""Times single requests with whichever sparrec is on its path. Reads a job from each line, and answers with a line."""

import json
import sys
import time
from functools import cache
from typing import Any

import polars as pl
from timing import K

import sparrec

load = cache(sparrec.load)


def train(events: str, items: str | None, settings: dict[str, Any], model_file: str) -> None:
    """Briefly, as the weights play no part in the latency. Without `items`, on ids alone."""
    log = (
        sparrec.read(events, items) if items else sparrec.read(pl.read_parquet(events, columns=["user_id", "item_id"]))
    )
    sparrec.SASRec(**settings).fit(log, time_limit=3, device="cpu", progress=False).save(model_file)


def ask(model_file: str, requests: list[dict[str, Any]], form: str, cpu: bool) -> dict[str, Any]:
    """The seconds and the scores of each request."""
    model, seconds, scores = load(model_file), [], []
    clock = time.process_time if cpu else time.perf_counter
    if form == "frame":
        requests = [{"history": pl.DataFrame(request["history"])} for request in requests]
    for request in requests:
        began = clock()
        lists = model.recommend(k=K, **request)
        seconds.append(clock() - began)
        scores.append(lists["score"].to_list())
    return {"seconds": seconds, "scores": scores}


if __name__ == "__main__":
    for line in sys.stdin:
        job = json.loads(line)
        print(json.dumps({"train": train, "ask": ask}[job.pop("job")](**job)), flush=True)
