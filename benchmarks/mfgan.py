"""MFGAN beside its baselines and itself without its partner, and its ablation of one factor at a time.

DATA_FOLDER holds ml-100k/. Finished runs are kept, so a run that was stopped goes on.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from contest import Contest, Entry, arguments, difference, value
from logs import read
from measure import machine
from tables import duration, section

import sparrec

FACTORS = ["item_id", "popularity", "year", "genres", "graph"]
EPOCHS = 3  # of each later phase, where that is fixed
GENERATOR = "sasrec: the pre-trained generator"


@cache
def with_graph(data: Path, name: str) -> list[Any]:
    """The paper's protocol, and the same questions ranked among all unseen items."""
    from sparrec.evaluation.protocols import PROTOCOLS

    log = sparrec.with_graph(read(data, name), data / name / f"{name}.kg.gz", data / name / f"{name}.link")
    sampled = PROTOCOLS["mfgan"](log)
    return [sampled, replace(sampled, negatives=None, seen="hide")]


def papers_table(contest: Contest) -> str:
    paper, shared = sparrec.MFGAN.presets["paper"], sparrec.SASRec.settings_type.model_fields
    backbone = {name: setting for name, setting in paper.items() if name in shared} | {"patience": 3}
    saved = contest.runs / "generator-ml-100k.sparrec"
    first = {
        "popular": Entry("popular"),
        **{name: Entry(name, {"dim": paper["dim"]}) for name in ("bpr", "fm", "irgan")},
        GENERATOR: Entry("sasrec", backbone, saved_as=saved),
        "fpmc": Entry("fpmc", backbone),
        "gru4rec": Entry("gru4rec", backbone | {"layers": 1}),
        "gru4rec with item features": Entry("gru4rec", backbone | {"layers": 1, "attributes": True}),
    }
    contest.hold(first)

    def mfgan(**settings: Any) -> Entry:
        return Entry("mfgan", {"preset": "paper", "generator": str(saved)} | settings)

    def fixed(**settings: Any) -> Entry:
        return mfgan(early_stopping=False, epochs=EPOCHS, **settings)

    later = {
        "mfgan": mfgan(),
        "mfgan, partner=false": mfgan(partner=False),
        f"{EPOCHS} epochs: partner=false": fixed(partner=False),
        f"{EPOCHS} epochs: all factors": fixed(),
        **{f"{EPOCHS} epochs: without {f}": fixed(factors=[other for other in FACTORS if other != f]) for f in FACTORS},
        f"{EPOCHS} epochs: all factors, and the likelihood": fixed(likelihood_weight=1, reward_weight=4),
    }
    sampled, full = (result.against(GENERATOR) for result in contest.hold(first | later))
    rows = [
        {"Model": label}
        | {title: value(sampled.figure(label, m)) for m, title in (("ndcg", "NDCG"), ("hr", "HR"), ("mrr", "MRR"))}
        | {
            "NDCG, against the generator": difference(sampled.figure(label)),
            "Full NDCG": value(full.figure(label)),
            "Full NDCG, against the generator": difference(full.figure(label)),
            "Training": duration(full.figure(label)["seconds"]),
        }
        for label in full.runs
    ]
    notes = [
        f"{sampled.description} The columns marked Full rank among all unseen items.",
        "All rows have the paper's sizes. Those of MFGAN have its preset, and start from the one generator, whose "
        "training time they leave out.",
        "`bpr`, `fm` and `irgan` look for items that will be liked, though a last rating of any kind is the relevant "
        "item here.",
        "`mfgan` keeps an adversarial epoch only if it validates better. The rows with a fixed number keep the last.",
    ]
    return section("ml-100k with its graph, at 10", rows, notes)


def main() -> None:
    options = arguments(__doc__, ["ml-100k"])
    print(f"Measured on {machine()}.", flush=True)
    print(papers_table(Contest(options.data, "ml-100k", with_graph, options.runs, options.jobs)))


if __name__ == "__main__":
    main()
