"""The approximate index against exact search, on the vectors of a model that is trained here.

python benchmarks/ann.py [--items N]... [--model NAME]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from measure import OURS, Bench, machine
from tables import duration, figure, memory, section

CATALOGUES = [1_000_000]
EVENTS_AN_ITEM = 4
# Short trainings. The item vectors of sasrec have length 1 on a log this sparse, and those of als have any length.
SETTINGS = {
    "sasrec": {
        "dim": 64,
        "layers": 1,
        "max_length": 10,
        "early_stopping": False,
        "epochs": 1,
        "averaging": False,
        "dropout": 0.1,
        "learning_rate": 0.01,
        "negatives": 512,
        "batch_size": 1024,
    },
    "als": {"dim": 32, "l2": 3.0, "epochs": 3},
}


def trained(bench: Bench, items: int, model: str) -> dict:
    job = {"items": items, "events": EVENTS_AN_ITEM * items, "model": model, "settings": SETTINGS[model]}
    name = f"ann-{model}-{items}"
    return bench.take(OURS, f"{name}-training", "ann_jobs.training", **job, model_file=f"{bench.folder / name}.sparrec")


def report(bench: Bench, catalogues: Sequence[int] = CATALOGUES, model: str = "sasrec") -> str:
    rows, notes = [], []
    for items in catalogues:
        name, training = f"ann-{model}-{items}", trained(bench, items, model)
        files = {"model_file": f"{bench.folder / name}.sparrec", "indexed_file": f"{bench.folder / name}-index.sparrec"}
        built = bench.take(OURS, f"{name}-building", "ann_jobs.building", **files)
        asked = bench.take(OURS, f"{name}-requests", "ann_jobs.requests", **files, answers=training["answers"])
        for request, result in asked["requests"].items():
            gain, recall = result["exact"] / result["indexed"], result["recall"]
            row = {
                "Items": f"{items:,}",
                "Request": request,
                "Exact": duration(result["exact"]),
                "Indexed": duration(result["indexed"]),
                "Times as fast": figure(gain),
                "Recall@10": f"{recall:.3f}",
            }
            rows.append(row)
        notes.append(
            f"{items:,} items: training took {duration(training['seconds'])} and indexing "
            f"{duration(built['seconds'])}, with a peak of {memory(built['peak'])}. "
            f"The index adds {built['added'] / 1e6:.1f} MB to the file, and its "
            f"search has an effort of {built['effort']}. The top 10 has the user's next item in "
            f"{asked['exact_hits']:.1%} of exact lists and {asked['indexed_hits']:.1%} of indexed ones. Scores of "
            f"unseen items differ by {asked['score_error']:.1%} in the median."
        )
    settings = " ".join(f"{key}={str(value).lower()}" for key, value in SETTINGS[model].items())
    notes += [
        f"{model} with `{settings}`, on a generated shop with {EVENTS_AN_ITEM} events for each item.",
        f"Times are mean CPU time, on {machine()}. Recall is the share of the exact top 10 that the index gives.",
    ]
    return section("The approximate index", rows, notes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, action="append", help="the size of a catalogue; repeatable")
    parser.add_argument("--model", choices=SETTINGS, default="sasrec")
    parser.add_argument("--runs", type=Path, default=Path(__file__).with_name("runs"), help="where results are kept")
    given = parser.parse_args()
    print(report(Bench(given.runs, given.runs), given.items or CATALOGUES, given.model))
