"""The section of a comparison's report on the shop's placements."""

from collections.abc import Callable
from html import escape

from sparrec.evaluation.placement_results import Row
from sparrec.evaluation.results import Results
from sparrec.report.charts import Cell, section, table


def placements(result: Results, chosen: str) -> str:
    found = result.by_placement
    if not found.placements:
        return ""
    frame = result.placements.filter(k=result.headline_k)
    by_model = {label: frame.filter(model=label).to_dicts() for label in result.ranking if label in found.models}
    firsts = next(iter(by_model.values()))

    def grid(title: str, of_baseline: Callable[[Row], Cell], of_model: Callable[[Row], Cell]) -> str:
        headers = [(found[row["placement"]].title, f"{row['users']:,} users") for row in firsts]
        rows = [(label, map(of_model, own)) for label, own in by_model.items()]
        return f"<h3>{title}</h3>{table(headers, [('The baseline', map(of_baseline, firsts)), *rows])}"

    def baseline_score(row: Row) -> Cell:
        return Cell(f"{row['baseline_ndcg']:.3f}", row["baseline"])

    def covered(prefix: str) -> Callable[[Row], Cell]:
        return lambda row: Cell(f"{row[prefix + 'coverage']:.1%}", f"{row[prefix + 'items']:,} items")

    shortfalls = "".join(f"<li>{escape(line)}" for line in found.shortfalls(found.rows(chosen, and_best=True)))
    return section(
        "How good is each placement?",
        "Each place in the shop asks for another kind of list, and has a simple rule of its own to beat. Under each "
        "score is the 95% interval of its gain over that rule. Green is better, and orange is worse.",
        (shortfalls and f"<ul>{shortfalls}</ul>")
        + grid(f"Accuracy, as NDCG@{result.headline_k}", baseline_score, _score)
        + grid("Coverage: how much of the catalogue is in the lists", covered("baseline_"), covered("")),
    )


def _score(row: Row) -> Cell:
    low, high = row["difference_low"], row["difference_high"]
    doubt = "too few users" if low is None else f"{low:+.3f} to {high:+.3f}"
    note = "the baseline" if row["standing"] == "baseline" else doubt
    return Cell(f"{row['ndcg']:.3f}", note, row["standing"])
