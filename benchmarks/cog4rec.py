"""COG4Rec beside its baselines, its ablation and two controls, on one backbone and by the paper's protocol.

DATA_FOLDER holds retailrocket-buyers/ and tmall/. Finished runs are kept, so a run that was stopped goes on.
"""

from functools import cache
from pathlib import Path
from typing import Any

from contest import Contest, Entry, arguments, difference, value
from logs import read
from measure import OURS, Bench, machine
from tables import duration, figure, memory, section

import sparrec

# The paper's sizes. Every run gets all its epochs and keeps the best, as some objectives pause before they gain.
BACKBONE = {"dim": 64, "max_length": 10, "neighbours": 0, "epochs": 15, "patience": 15}
SEEDS = 3


def on_backbone(model: str, seeds: int = 1, **settings: Any) -> Entry:
    return Entry(model, BACKBONE | settings, seeds)


MAIN = {
    "sasrec": on_backbone("sasrec", SEEDS),
    "cog4rec": on_backbone("cog4rec", SEEDS),
    # The same computation to the last bit, as a test shows, so the runs are shared.
    "cog4rec, likelihood only (partner=false)": on_backbone("sasrec", SEEDS),
    "repeat": Entry("repeat"),
    "popular": Entry("popular"),
}
OTHERS = {
    "cog4rec, matching only": on_backbone("cog4rec", likelihood_weight=0),
    "cog4rec, both, one critic head": on_backbone("cog4rec", critic_heads=1),
    "cog4rec, the paper's objective": on_backbone(
        "cog4rec", critic="gumbel", target="valuable", discount=0.95, critic_learning_rate=0.001
    ),
    "control: likelihood weighted by value": on_backbone("sasrec", value_weighted=True),
    "control: predicting the length": on_backbone("sasrec", length_weight=1),
    **{name: on_backbone(name) for name in ("gru4rec", "caser", "sqn", "sac", "vpq", "cql", "uwac")},
    **{f"{name}, ranked by Q": on_backbone(name, rank_by="q") for name in ("cql", "uwac")},
    "sasrec, with neighbours": on_backbone("sasrec", neighbours="auto"),
    "sasrec, no repeat head": on_backbone("sasrec", repeats="off", omit_seen=False),
}
CONTESTS = {"retailrocket-buyers": (MAIN | OTHERS, "view", "transaction"), "tmall": (MAIN, "0", "1")}


@cache
def evaluators(data: Path, name: str) -> list[Any]:
    from sparrec.evaluation.protocols import PROTOCOLS

    return [PROTOCOLS["cog4rec"](read(data, name))]


def summary(name: str, result: "sparrec.Comparison", click: str, purchase: str) -> str:
    rows = []
    for label in result.runs:
        overall, valued, clicks, buys = (result.figure(label, events=e) for e in ("all", "valued", click, purchase))
        rows.append(
            {
                "Model": label,
                "All": value(overall),
                "Clicks": f"{clicks['value']:.4f}",
                "Purchases": f"{buys['value']:.4f}",
                "Valued": value(valued),
                "Valued, against sasrec": difference(valued),
                "p": "" if valued["p_value"] is None else f"{valued['p_value']:.3f}",
                "Training": duration(overall["seconds"]),
            }
        )
    notes = [result.description, f"± is the standard deviation over {SEEDS} seeds. The other rows have one seed."]
    return section(f"{name}: NDCG@10", rows, notes)


def in_the_papers_form(name: str, result: "sparrec.Comparison", click: str, purchase: str) -> str:
    def cell(label: str, events: str, k: int) -> str:
        both = (result.figure(label, metric, k, events) for metric in ("hr", "ndcg"))
        return " / ".join(f"{row['value']:.3f}" + "†" * ((row["p_value"] or 1) < 0.05) for row in both)

    columns = {
        f"{title}@{k}": (e, k) for title, e in (("buy", purchase), ("click", click)) for k in result.evaluator.ks
    }
    rows = [{"Model": label} | {title: cell(label, *of) for title, of in columns.items()} for label in result.runs]
    return section(f"{name}: HR / NDCG", rows, ["† differs from sasrec, with p < 0.05 in a paired bootstrap."])


def cost(data: Path, bench: Bench) -> str:
    rows = []
    for name in CONTESTS:
        job = {"data": str(data.resolve()), "data_set": name, "settings": {}}
        plain, paired = (
            bench.take(OURS, f"cost-{model}-{name}", "ours.cost", model=model, **job) for model in ("sasrec", "cog4rec")
        )
        time, peak = (paired[key] / plain[key] for key in ("seconds", "peak"))
        rows.append(
            {
                "Data": name,
                "sasrec": f"{duration(plain['seconds'])}, {memory(plain['peak'])}",
                "cog4rec": f"{duration(paired['seconds'])}, {memory(paired['peak'])}",
                "Time": f"{figure(time)}×",
                "Memory": f"{figure(peak)}×",
            }
        )
    return section("An epoch's cost", rows, ["Default settings, each model alone in a process."])


def main() -> None:
    options = arguments(__doc__, ["cost", *CONTESTS])
    print(f"Measured on {machine()}.", flush=True)
    if "cost" in options.only:  # first, while this process is small
        print(cost(options.data, Bench(options.runs, options.runs)), flush=True)
    for name, (entries, *events) in CONTESTS.items():
        if name in options.only:
            contest = Contest(options.data, name, evaluators, options.runs, options.jobs)
            result = contest.hold(entries)[0].against("sasrec")
            print(summary(name, result, *events), in_the_papers_form(name, result, *events), sep="\n", flush=True)


if __name__ == "__main__":
    main()
