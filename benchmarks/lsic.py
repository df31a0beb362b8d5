"""LSIC in its paper's table, over other cuts in time, on rare items, and its cost.

DATA_FOLDER holds ml-100k/ and ml-1m/posters.zip. Finished runs are kept, so a run that was stopped goes on.
"""

import time
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from contest import Contest, Entry, arguments, difference, value
from logs import read
from measure import OURS, Bench, machine
from tables import duration, figure, memory, section

import sparrec
from sparrec.evaluation.bootstrap import interval, resampled_means
from sparrec.evaluation.evaluator import ALL, Evaluator, Figure
from sparrec.evaluation.protocols import LSIC_CUT, top_n_evaluator
from sparrec.inference.lists import top_items
from sparrec.models.registry import model_class

CUTS = (0.6, 0.7, 0.87)  # the default's settings were chosen on the events before the first
RARE = 5  # events
RECENT, BLEND = "popular, last 28 days", "ease + recent, fixed"
COLUMNS = {f"{title}@{k}": (name, k) for title, name in (("P", "precision"), ("N", "ndcg")) for k in (3, 5, 10)}
COLUMNS |= {"MRR": ("mrr", 100), "MAP": ("map", 100)}
PUBLISHED = {  # P@5, from Table IV of the journal version
    "bpr": 0.2664,
    "prfm": 0.2699,
    "lambdafm": 0.2953,
    "rrn": 0.2740,
    "irgan": 0.2885,
    "paper, v1": 0.2713,
    "paper, v2": 0.2843,
    "paper, v3": 0.3023,
    "paper, v4": 0.3173,
}
DEFAULTS = {
    RECENT: Entry("popular", {"recent_days": 28}),
    "ease + recent, validated": Entry("ease"),
    BLEND: Entry("ease", {"l2": 250, "trend": 1}),
    "lsic": Entry("lsic", {"rerank": False}),
    "lsic, partner=false": Entry("lsic", {"rerank": False, "partner": False}),
    "lsic, no pictures": Entry("lsic", {"rerank": False, "pictures": False}),
}


@dataclass(frozen=True, eq=False)
class AmongRare(Evaluator):
    def recommend(self, model: Any, progress: bool = False) -> np.ndarray:
        counts = self.data.counts
        return top_items(model.scorer, self.cases.queries, max(self.ks), seen="hide", allowed=counts < RARE)[0].items


@cache
def with_posters(data: Path) -> "sparrec.EventLog":
    return sparrec.with_images(read(data, "ml-100k"), data / "ml-1m" / "posters.zip")


def evaluators(cut: float, data: Path, _: str) -> list[Evaluator]:
    """For all users, for returning ones, and for what users with a history like of the rare items."""
    everyone, returning = (top_n_evaluator(with_posters(data), cut, returning=flag) for flag in (False, True))
    split, log = everyone.split, everyone.split.log
    rare = (everyone.data.counts < RARE)[log.items] & (split.train.lengths[log.owners] > 0)
    return [everyone, returning, AmongRare(split, split.futures(rare & (log.values > 0)), [100], "hide")]


def papers_table(options: Any) -> str:
    def paper(**settings: Any) -> Entry:
        return Entry("lsic", {"preset": "paper"} | settings)

    entries = {name: Entry(name) for name in ("popular", "als", "bpr", "prfm", "lambdafm", "rrn", "irgan")}
    entries |= {f"paper, {joining}": paper(joining=joining) for joining in ("v1", "v2", "v3", "v4")}
    entries |= {"paper, v4, no pictures": paper(pictures=False), "paper, v4, partner=false": paper(partner=False)}
    contest = Contest(options.data, "ml-100k", partial(evaluators, LSIC_CUT), options.runs, options.jobs)
    sections = []
    for who, result in zip(("All", "Returning"), contest.hold(entries | DEFAULTS), strict=False):
        result = result.against(RECENT)
        rows = [
            {"Model": label}
            | {title: value(result.figure(label, *column)) for title, column in COLUMNS.items()}
            | {"P@5, against recent popularity": difference(result.figure(label, "precision", 5))}
            | ({"Published P@5": f"{PUBLISHED[label]:.4f}"} if who == "All" and label in PUBLISHED else {})
            for label in result.runs
        ]
        sections.append(section(f"{who} users, at the paper's cut", rows, [result.description]))
    return "\n".join(sections)


def pooled(results: list["sparrec.Comparison"], reference: str, metric: str, k: int) -> dict[str, tuple[str, str]]:
    """Each model's mean over all cuts' lists, and its difference. A user is resampled with all their lists."""
    labels = list(results[0].runs)
    users = np.concatenate([np.unique(result.evaluator.cases.queries.users) for result in results])
    _, rows, lists = np.unique(users, return_inverse=True, return_counts=True)

    def marks(label: str, result: "sparrec.Comparison") -> np.ndarray:
        column = result.evaluator.figures.index(Figure(ALL, metric, k))
        return np.mean([result.evaluator.score(run.lists)[:, column] for run in result.runs[label]], axis=0)

    sums = np.stack([np.bincount(rows, np.concatenate([marks(label, r) for r in results])) for label in labels])
    means, draws, base = (
        sums.sum(1) / lists.sum(),
        resampled_means(sums[..., None], lists[:, None]),
        labels.index(reference),
    )
    cells = {}
    for label, mean, drawn in zip(labels, means, draws, strict=True):
        low, high = interval(drawn - draws[base])
        gap = {"difference": mean - means[base], "difference_low": low, "difference_high": high}
        cells[label] = f"{mean:.4f}", "" if label == reference else difference(gap)
    return cells


def other_cuts(options: Any) -> str:
    held = [
        Contest(options.data, "ml-100k", partial(evaluators, cut), options.runs, options.jobs).hold(DEFAULTS)
        for cut in CUTS
    ]
    _, returning, rare = (list(results) for results in zip(*held, strict=True))
    precision, ndcg = pooled(returning, BLEND, "precision", 5), pooled(returning, BLEND, "ndcg", 10)
    rows = [
        {"Model": label}
        | {f"P@5 at {cut:.0%}": value(r.figure(label, "precision", 5)) for cut, r in zip(CUTS, returning, strict=True)}
        | dict(zip(("P@5", "P@5, against the fixed blend"), precision[label], strict=True))
        | dict(zip(("N@10", "N@10, against the fixed blend"), ndcg[label], strict=True))
        for label in DEFAULTS
    ]
    on_rare = [
        {"Model": label, "N@100": mean, "Against no pictures": gap}
        for label, (mean, gap) in pooled(rare, "lsic, no pictures", "ndcg", 100).items()
    ]

    def notes(results: list["sparrec.Comparison"]) -> list[str]:
        return [f"The cuts have {', '.join(str(len(result.evaluator.cases)) for result in results)} such users."]

    first = section("Returning users, over three other cuts", rows, notes(returning))
    return first + "\n" + section(f"Among items with fewer than {RARE} events", on_rare, notes(rare))


def whole_run(data: str, model: str, settings: dict[str, Any]) -> dict[str, Any]:
    log, began = with_posters(Path(data)), time.monotonic()
    model_class(model)(**settings).fit(log, device="cpu", progress=False)
    return {"seconds": time.monotonic() - began}


def one_epoch(users: int, items: int) -> dict[str, Any]:
    """Of every phase. A user has ten ratings, within a month of some day of a year."""
    rng, probabilities = np.random.default_rng(0), 1 / np.arange(1, items + 1)
    owners = np.repeat(np.arange(users), 10)
    days = rng.uniform(0, 365, users)[owners] + rng.uniform(0, 30, len(owners))
    events = {
        "user_id": owners,
        "item_id": rng.choice(items, len(owners), p=probabilities / probabilities.sum()),
        "rating": rng.integers(1, 6, len(owners)),
        "timestamp": (1_700_000_000 + 86_400 * days).astype(np.int64),
    }
    log = sparrec.read(pl.DataFrame(events), pl.DataFrame({"item_id": np.arange(items)}))
    model = sparrec.LSIC(epochs=1, early_stopping=False).fit(log, device="cpu", progress=False)
    return {"seconds": sum(phase.epochs[0]["seconds"] for phase in model.record)}


def cost(options: Any) -> str:
    bench, data = Bench(options.runs, options.runs), str(options.data.resolve())
    models = {
        "sasrec": ("sasrec", {}),
        "lsic": ("lsic", {"rerank": False}),
        "lsic, paper": ("lsic", {"preset": "paper"}),
    }
    runs = {
        label: bench.take(OURS, f"lsic-run-{at}", "lsic.whole_run", data=data, model=model, settings=settings)
        for at, (label, (model, settings)) in enumerate(models.items())
    }
    small, large = (
        bench.take(OURS, f"lsic-epoch-{users}", "lsic.one_epoch", users=users, items=20_000)
        for users in (20_000, 200_000)
    )

    def row(label: str, run: dict[str, Any], base: dict[str, Any]) -> dict[str, str]:
        ratio = run["seconds"] / base["seconds"]
        cells = {"Run": label, "Time": duration(run["seconds"]), "Peak memory": memory(run["peak"])}
        return cells | ({} if run is base else {"Ratio": f"{figure(ratio)}×"})

    rows = [row(f"{label}, ml-100k", run, runs["sasrec"]) for label, run in runs.items()]
    rows += [
        row(f"An epoch, {n} users × 20,000 items", run, small) for n, run in (("20,000", small), ("200,000", large))
    ]
    return section("Cost", rows, [])


def main() -> None:
    parts = {"cuts": other_cuts, "paper": papers_table, "cost": cost}
    options = arguments(__doc__, list(parts))
    print(f"Measured on {machine()}.", flush=True)
    for name in options.only:
        print(parts[name](options), flush=True)


if __name__ == "__main__":
    main()
