"""MFGAN beside its baselines and itself without its partner, and its ablation of one factor at a time.

DATA_FOLDER holds ml-100k/, beauty/ and ml-1m/. Finished runs are kept, so a run that was stopped goes on.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from contest import Contest, Entry, arguments, difference, value
from logs import read
from measure import OURS, Bench, machine
from tables import duration, figure, memory, section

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


@cache
def last_events(data: Path, name: str) -> list[Any]:
    from sparrec.data.splits import by_last_event
    from sparrec.evaluation.evaluator import Evaluator

    split = by_last_event(read(data, name))
    return [Evaluator(split, split.next_steps(), [10], "hide")]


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


def defaults_table(contest: Contest, bench: Bench) -> str:
    """On ml-1m, pre-training is SASRec's own first phase, which is too long to repeat."""
    name = contest.data_set
    trial_file = str(bench.folder / f"{OURS}-generator-{name}.sparrec")
    files = {"data": str(contest.data.resolve()), "trial_file": trial_file, "cache": str(bench.folder.parent / name)}
    plain = bench.take(OURS, f"generator-{name}", "ours.generator", data_set=name, **files)
    own: dict[str, Any] = {"generator": trial_file} if name == "ml-1m" else {}
    entries = {"mfgan": Entry("mfgan", own), "mfgan, partner=false": Entry("mfgan", own | {"partner": False})}
    job = {"data": str(contest.data.resolve()), "data_set": name, "cache": str(bench.folder.parent / name)}
    costs = {
        label: bench.take(OURS, f"run-{name}-{at}", "ours.whole_run", model="mfgan", settings=entry.settings, **job)
        for at, (label, entry) in enumerate(entries.items())
    }
    base = plain["seconds"]
    lent = base - plain["last_phase"] if own else 0
    (result,) = contest.hold(entries | {"sasrec": Entry("sasrec"), "popular": Entry("popular")})
    result = result.against("sasrec")
    rows = []
    for label, (attempt,) in result.runs.items():
        ndcg = result.figure(label)
        row = {"Model": label, "NDCG@10": value(ndcg), "Against sasrec": difference(ndcg)}
        if label in costs:
            seconds, peak = lent + costs[label]["seconds"], max(costs[label]["peak"], plain["peak"] if own else 0)
            phase = next(phase for phase in attempt.record if phase.name == "adversarial")
            row["Last phase's epochs kept"] = f"{phase.best_epoch} of {len(phase.epochs)}"
            row["Training"] = f"{figure(seconds / base)}× sasrec's"
            row["Peak memory"] = memory(peak)
        rows.append(row)
    return section(f"{name}, default settings", rows, [result.description])


def main() -> None:
    options = arguments(__doc__, ["beauty", "ml-1m", "ml-100k"])
    print(f"Measured on {machine()}.", flush=True)
    bench = Bench(options.runs, options.runs)
    for name in options.only:
        small = name == "ml-100k"
        contest = Contest(options.data, name, with_graph if small else last_events, options.runs, options.jobs)
        print(papers_table(contest) if small else defaults_table(contest, bench), flush=True)


if __name__ == "__main__":
    main()
