"""The sections of a comparison's report that hold its figures."""

from html import escape
from typing import Any

from sparrec.evaluation.evaluator import ALL
from sparrec.evaluation.results import Results
from sparrec.evaluation.segments import SEGMENTS
from sparrec.report.charts import Gap, Point, curve, intervals, noted, scatter, section, table, tone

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


def accuracy(result: Results) -> str:
    body, about = "", _ABOUT | dict.fromkeys(result.ablations.values(), "Trained with no sparring partner")
    for events in result.headline_events:
        rows = [result.figure(label, events=events) for label in result.ranking]
        rows.sort(key=lambda row: -row["value"])
        body += intervals(_title(events), [_gap(row["model"], about.get(row["model"], ""), row) for row in rows])
    return section(
        "How accurate is each model?",
        f"The score, NDCG@{result.headline_k}, is 1 if the user's choice always tops the list, and 0 if it is never "
        f"in it. Each bar is the 95% interval of the difference from {result.reference}. One that crosses the dashed "
        "line may be luck.",
        body,
    )


def measures(result: Results) -> str:
    offered = {metric: about for metric, about in _MEASURES.items() if metric in result.frame["metric"]}
    rows = [
        f"<th>{escape(label)}"
        + "".join(_cell(result.figure(label, metric), form, judged) for metric, (*_, form, judged) in offered.items())
        for label in result.ranking
    ]
    return section(
        "What else do the lists do?",
        f"Under each figure is the 95% interval of its difference from {result.reference}."
        + " Revenue is that of the purchases that a list foresaw, and not what it would add." * ("revenue" in offered),
        table([("Model", ""), *(about[:2] for about in offered.values())], rows),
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
        body += intervals(_title(events), gaps)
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
        f"<th>{escape(label)}" + "".join(_cell(row, ".3f", True) for row in frame.filter(model=label).to_dicts())
        for label in result.ranking
    ]
    headers = [(name.capitalize(), f"{count:,} cases") for name, count in cases.items()]
    meanings = "; ".join(f"{name} {SEGMENTS[name]}" for name in cases).capitalize()
    return section(
        "For whom, and for what?",
        f"The same score for each kind of user, item and event. Green is better than {result.reference}, and orange "
        "is worse.",
        f'<div class="dense">{table([("Model", ""), *headers], rows)}</div><p><small>{meanings}.</small></p>',
    )


def costs(result: Results) -> str:
    points, rows = list[Point](), []
    for label in result.ranking:
        row = result.figure(label)
        if row["seconds"] is None:
            continue
        style = "reference" if label == result.reference else tone(row["difference_low"], row["difference_high"])
        points.append(Point(row["seconds"], row["value"], row["low"], row["high"], style))
        cut = "cut short" if label in result.cut_short else ""
        answer = "" if row["answer_ms"] is None else f"{row['answer_ms']:.3f} ms"
        rows.append(
            f'<th><span class="key {style}">{len(points)}</span>{escape(label)}'
            f"<td>{noted(duration(row['seconds']), cut)}<td>{answer}<td>{_size(row['bytes'])}"
        )
    if not points:
        return ""
    headers = [("Model", ""), ("Training", ""), ("One list", "in a batch"), ("Size", "")]
    body = f'<div class="pair"><div>{scatter(points)}</div>{table(headers, rows)}</div>'
    return section("What does it cost?", "Higher is more accurate, and further left is quicker to train.", body)


def learning(result: Results) -> str:
    body = ""
    for label in result.ranking:
        phases = [
            (phase.name, scores)
            for phase in result.runs[label][0].record
            if (scores := [epoch["validation"] for epoch in phase.epochs if "validation" in epoch])
        ]
        if phases:
            names, series = zip(*phases, strict=True)
            drawn = curve(series, min(map(min, series)), max(map(max, series)))
            body += f"<div><h3>{noted(label, ', then '.join(names))}</h3>{drawn}</div>"
    return section(
        "Had they finished learning?",
        "Each model's own validation score, on a scale of its own. A curve that still climbs may gain from more time.",
        body and f'<div class="curves">{body}</div>',
    )


def duration(seconds: float) -> str:
    if seconds >= 600:
        return f"{seconds / 60:,.0f} min"
    return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 1 else 2}f} s"


def _size(count: float | None) -> str:
    if not count:
        return "" if count is None else "none"
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def _title(events: str) -> str:
    return "On all events" if events == ALL else "With valuable events, such as purchases, counting for more"


def _gap(label: str, about: str, row: dict[str, Any]) -> Gap:
    return Gap(label, about, row["value"], row["difference"], row["difference_low"], row["difference_high"])


def _cell(row: dict[str, Any], form: str, judged: bool) -> str:
    low, high = row["difference_low"], row["difference_high"]
    doubt = "" if low is None else f"{low:+{form}} to {high:+{form}}"
    return f'<td class="{tone(low, high) * judged}">{noted(format(row["value"], form), doubt)}'
