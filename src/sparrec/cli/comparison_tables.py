"""A comparison of models, on a terminal or in a pipe."""

from typing import TYPE_CHECKING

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
        tell(f"{result.description}\n{result.verdict()}")
        if as_json:
            print(result.to_json())
        else:
            print_csv(result.frame)
    else:
        details = [_all_metrics(result, k) for k in result.evaluator.ks if every_metric]
        show(result.description, *details, ndcg_by_event(result), result.verdict())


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
        if model == reference:
            return ["", ""]
        gap = result.difference(model, reference)
        low, high = gap["difference_low"], gap["difference_high"]
        return [f"{gap['difference']:+.3f}", "" if low is None else f"{low:+.3f} to {high:+.3f}"]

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
        tables.append(table("What the partner adds", ["model", *gaps], helped))
    return tables
