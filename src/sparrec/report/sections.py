"""The sections of a comparison's report that hold its figures."""

from itertools import groupby
from typing import Any

from sparrec.evaluation.evaluator import ALL
from sparrec.evaluation.results import Results
from sparrec.evaluation.segments import SEGMENTS
from sparrec.report.charts import Cell, Cost, Gap, curve, intervals, noted, section, table, timings, tone

_ABOUT = {
    "popular": "Simple rule: the most popular items",
    "repeat": "Simple rule: the user's own items again",
    "habit": "What the user keeps ordering, tilted by what sells now",
    "pairs": "What is bought with the user's last order",
    "itemknn": "Items that the same users chose",
    "ease": "A linear model of taste",
    "sasrec": "The next item, from the order of events",
    "cog4rec": "The next item, favouring purchases",
    "mfgan": "The next item, with reasons",
    "lsic": "Lasting taste and current trends",
    "lird": "Whole lists that pay off over a visit",
    "lara": "Made for items that nobody has seen",
}
# For each metric: its title, what it means, its format, and whether more is plainly better.
_MEASURES = {
    "hr": ("Hit rate", "lists with a hit", ".1%", True),
    "revenue": ("Revenue", "for one list", ",.2f", True),
    "coverage": ("Coverage", "items ever offered", ".1%", False),
    "novelty": ("Novelty", "higher is rarer", ".2f", False),
    "popularity_bias": ("Popularity bias", "beyond users' own", ".1%", False),
}
# The phases of training that are not validated by NDCG.
_VALIDATED_BY = {"simulator": "Log-likelihood over a constant's", "play": "Discounted reward per simulated visit"}


def accuracy(result: Results) -> str:
    body, about = "", _ABOUT | dict.fromkeys(result.ablations.values(), "Trained with no sparring partner")
    for events in result.headline_events:
        rows = [result.figure(label, events=events) for label in result.ranking]
        rows.sort(key=lambda row: -row["value"])
        gaps = [_gap(row["model"], about.get(row["model"], ""), row) for row in rows]
        body += intervals(_title(events), (ndcg(result), f"Difference from {result.reference}"), gaps)
    return section(
        "How accurate is each model?",
        f"The score, {ndcg(result)}, is 1 if the user's choice always tops the list, and 0 if it is never "
        f"in it. Each bar is the 95% interval of the difference from {result.reference}. One that crosses the dashed "
        "line may be luck.",
        body,
    )


def measures(result: Results) -> str:
    offered = {metric: about for metric, about in _MEASURES.items() if metric in result.frame["metric"]}
    rows = [
        (label, [_cell(result.figure(label, metric), form, judged) for metric, (*_, form, judged) in offered.items()])
        for label in result.ranking
    ]
    return section(
        "What else do the lists do?",
        f"For the top {result.headline_k} of each model. Under each figure is the 95% interval of its difference from "
        f"{result.reference}."
        + " Revenue is that of the purchases that a list foresaw, and not what it would add."
        * ("revenue" in offered),
        table([about[:2] for about in offered.values()], rows),
    )


def partners(result: Results) -> str:
    body = ""
    for events in result.headline_events if result.ablations else []:
        gaps = [
            _gap(
                label,
                f"{result.figure(ablation, events=events)['value']:.3f} without its partner",
                result.figure(label, events=events) | result.difference(label, ablation, events),
            )
            for label, ablation in result.ablations.items()
        ]
        body += intervals(_title(events), (ndcg(result), "What the partner adds"), gaps)
    words = (
        "Each of these methods trains against a partner, such as a critic. Here it stands beside itself without one."
    )
    if cut_short := [label for label in result.ablations if label in result.cut_short]:
        words += f" With more time, the result may change for {', '.join(cut_short)}."
    return section("Does the sparring partner help?", words, body)


def segments(result: Results) -> str:
    frame = result.segments.filter(events=ALL, metric="ndcg", k=result.headline_k)
    cases = dict(frame.select("segment", "cases").rows())
    rows = [
        (label, [_cell(row, ".3f", True) for row in frame.filter(model=label).to_dicts()]) for label in result.ranking
    ]
    headers = [(name.capitalize(), f"{count:,} cases") for name, count in cases.items()]
    meanings = "; ".join(f"{name} {SEGMENTS[name]}" for name in cases).capitalize()
    return section(
        "For whom, and for what?",
        f"{ndcg(result)} for each kind of user, item and event, above the 95% interval of its difference from "
        f"{result.reference}. Green is better, and orange is worse.",
        f"{table(headers, rows)}<p><small>{meanings}.</small></p>",
    )


def costs(result: Results) -> str:
    def cost(row: dict[str, Any]) -> Cost:
        label, about = row["model"], []
        if row["answer_ms"] is not None:
            about.append(f"{row['answer_ms']:.3f} ms a list")
        if row["bytes"]:
            about.append(f"size {_size(row['bytes'])}")
        style = "reference" if label == result.reference else tone(row["difference_low"], row["difference_high"])
        note = "cut short" * (label in result.cut_short)
        return Cost(label, ", ".join(about), row["value"], row["seconds"], note, style)

    rows = sorted(map(result.figure, result.ranking), key=lambda row: -row["value"])
    timed = [cost(row) for row in rows if row["seconds"] is not None]
    return section(
        "What does it cost?",
        "Higher is more accurate, and further left is quicker to train. Green is more accurate than "
        f"{result.reference}, and orange is less. The time for a list is that of one among many.",
        timings(ndcg(result), timed) if timed else "",
    )


def learning(result: Results) -> str:
    body = ""
    for label in result.ranking:
        phases = [
            (phase.name, scores)
            for phase in result.runs[label][0].record
            if (scores := [epoch["validation"] for epoch in phase.epochs if "validation" in epoch])
        ]
        for measure, alike in groupby(phases, key=lambda phase: _VALIDATED_BY.get(phase[0], "Validation NDCG@10")):
            names, series = zip(*alike, strict=True)
            body += f"<div><h3>{noted(label, ', then '.join(names))}</h3>{curve(measure, series)}</div>"
    return section(
        "Had they finished learning?",
        "Each model is validated in its own way, so the scores are not those above, and each has a scale of its own. "
        "The colour changes with the phase. A curve that still climbs may gain from more time.",
        body and f'<div class="curves">{body}</div>',
    )


def ndcg(result: Results) -> str:
    return f"NDCG@{result.headline_k}"


def _size(count: float) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{max(1, count / 1e3):.0f} kB"


def _title(events: str) -> str:
    return "On all events" if events == ALL else "Weighted by value, so that events such as purchases count for more"


def _gap(label: str, about: str, row: dict[str, Any]) -> Gap:
    return Gap(label, about, row["value"], row["difference"], row["difference_low"], row["difference_high"])


def _cell(row: dict[str, Any], form: str, judged: bool) -> Cell:
    low, high = row["difference_low"], row["difference_high"]
    doubt = "" if low is None else f"{low:+{form}} to {high:+{form}}"
    return Cell(format(row["value"], form), doubt, tone(low, high) * judged)
