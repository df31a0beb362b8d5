"""A comparison of models, on a terminal or in a pipe."""

from itertools import groupby
from typing import TYPE_CHECKING, Any

from sparrec.cli.output import on_terminal, print_csv, show, table, tell

if TYPE_CHECKING:
    from rich.table import Table

    from sparrec.evaluation import Comparison

_TITLES = {
    "hr": "HR",
    "ndcg": "NDCG",
    "precision": "precision",
    "recall": "recall",
    "map": "MAP",
    "mrr": "MRR",
    "coverage": "coverage",
    "revenue": "revenue",
}


def report(result: "Comparison", as_json: bool, every_metric: bool = False) -> None:
    for note in result.notes:
        tell(note)
    if as_json or not on_terminal():
        tell("\n".join([result.description, result.verdict(), *result.placement_verdicts()]))
        if as_json:
            print(result.to_json())
        else:
            print_csv(result.frame)
    else:
        details = [_all_metrics(result, k) for k in result.evaluator.ks if every_metric]
        placed = placement_table(result, result.by_placement.rows(next(iter(result.runs))))
        if not placed or len(result.headline_events) > 1:  # or else the placements' table says it all
            details.append(ndcg_by_event(result))
        show(result.description, *details, result.verdict(), *placed)


def placement_table(result: "Comparison", rows: list[dict[str, Any]]) -> list["Table | str"]:
    """These rows of `result.placements` above their baselines, and then in words where they do not beat them."""

    def cells(row: dict[str, Any], prefix: str, gain: list[str]) -> list[str]:
        covered = f"{row[prefix + 'coverage']:.1%} ({row[prefix + 'items']:,})"
        return [f"{row[prefix + 'ndcg']:.3f}", *gain, covered]

    if not rows:
        return []
    lines = []
    for name, group in groupby(rows, key=lambda row: row["placement"]):
        title = result.by_placement[name].short_title
        for row in group:
            lines.append([title, row["model"], *cells(row, "", _gain(row))])
            title = ""
        lines.append(["", row["baseline"], *cells(row, "baseline_", ["", ""])])
    title = f"The top {result.headline_k} of each placement, and its baseline. In brackets: different items"
    drawn = table(title, ["placement", "model", "NDCG", "gain", "95% interval", "coverage"], lines)
    shortfalls = result.by_placement.shortfalls(rows)
    return [drawn, "\n".join(shortfalls)] if shortfalls else [drawn]


def _gain(gap: dict[str, Any]) -> list[str]:
    low, high = gap["difference_low"], gap["difference_high"]
    return [f"{gap['difference']:+.3f}", "" if low is None else f"{low:+.3f} to {high:+.3f}"]


def ndcg_by_event(result: "Comparison") -> "Table":
    groups = list(result.evaluator.groups) if len(result.headline_events) > 1 else result.headline_events
    rows = [
        [model, *(f"{result.figure(model, events=group)['value']:.3f}" for group in groups)] for model in result.runs
    ]
    return table(f"NDCG@{result.headline_k} among {result.candidates}", ["model", *groups], rows)


def _all_metrics(result: "Comparison", k: int) -> "Table":
    titles = {metric: title for metric, title in _TITLES.items() if metric in result.frame["metric"]}
    rows = [[model, *(f"{result.figure(model, metric, k)['value']:.3f}" for metric in titles)] for model in result.runs]
    return table(f"The top {k} among {result.candidates}", ["model", *titles.values()], rows)


def leaderboard(result: "Comparison") -> list["Table"]:
    """All models against the reference, and each method against itself without its partner."""

    def against(model: str, reference: str) -> list[str]:
        return ["", ""] if model == reference else _gain(result.difference(model, reference))

    def scores(model: str) -> list[str]:
        return [f"{result.figure(model, events=events)['value']:.3f}" for events in result.headline_events]

    rows = [
        [model, *scores(model), *against(model, result.reference), f"{result.cost(model)['seconds']:.1f}"]
        for model in result.ranking
    ]
    title, gaps = f"NDCG@{result.headline_k} among {result.candidates}", ["gain on all", "95% interval"]
    tables = [table(f"{title}, against {result.reference}", ["model", *result.headline_events, *gaps, "seconds"], rows)]
    if result.ablations:
        helped = [[model, *against(model, ablation)] for model, ablation in result.ablations.items()]
        tables.append(table(f"What the partner adds to NDCG@{result.headline_k}", ["model", *gaps], helped))
    return tables
