"""The pieces that a report is drawn with. Each escapes the text that it is given."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

QUICKEST = 0.01  # seconds, where the axis of time ends
MOST_TIMES = 4  # labels on that axis, as many as a phone has room for


class Gap(NamedTuple):
    """A model's score, and its difference from another's. The other itself has none."""

    label: str
    about: str
    value: float
    difference: float | None
    low: float | None
    high: float | None


class Cost(NamedTuple):
    """A model's score, and what its training took."""

    label: str
    about: str
    value: float
    seconds: float
    note: str
    tone: str


class Cell(NamedTuple):
    figure: str
    note: str = ""
    tone: str = ""


def tone(low: float | None, high: float | None) -> str:
    """The style for an interval of a difference."""
    return "ahead" if (low or 0) > 0 else "behind" if (high or 0) < 0 else "level"


def section(title: str, introduction: str, body: str) -> str:
    return f"<section><h2>{escape(title)}</h2><p>{escape(introduction)}</p>{body}</section>\n" if body else ""


def noted(text: str, note: str) -> str:
    return f"{escape(text)}<small>{escape(note)}</small>"


def tiles(facts: Iterable[tuple[str, str]]) -> str:
    cells = "".join(f"<div><b>{escape(figure)}</b><small>{escape(words)}</small></div>" for figure, words in facts)
    return f'<div class="tiles">{cells}</div>'


def bars(title: str, counts: Mapping[str, int]) -> str:
    most = max(1, *counts.values())
    rows = "".join(
        f'<span>{escape(name)}</span><i style="width: {count / most:.1%}"></i><span>{count:,}</span>'
        for name, count in counts.items()
    )
    return f'<div><h3>{escape(title)}</h3><div class="bars">{rows}</div></div>'


def table(headers: Sequence[tuple[str, str]], rows: Iterable[tuple[str, Iterable[Cell]]]) -> str:
    """A row for each model. Each cell knows its column's title, which it shows where the row has to wrap."""

    def cell(header: tuple[str, str], own: Cell) -> str:
        return f'<td class="{own.tone}" data-label="{escape(header[0])}">{noted(own.figure, own.note)}'

    head = "".join(f"<th>{noted(*header)}" for header in headers)
    body = "".join(f"<tr><th>{escape(label)}{''.join(map(cell, headers, cells))}" for label, cells in rows)
    return f"<table><thead><tr><th>Model{head}<tbody>{body}</table>"


def intervals(title: str, headers: tuple[str, str], gaps: Sequence[Gap]) -> str:
    """A row for each model, with its interval on a scale that all share. The headers name its score and that scale."""
    ends = [0.0, *(end for gap in gaps for end in (gap.difference, gap.low, gap.high) if end is not None)]
    least, width = min(ends), (max(ends) - min(ends)) or 1.0

    def at(amount: float) -> float:
        return 0.03 + 0.94 * (amount - least) / width

    rows = []
    for label, about, value, difference, low, high in gaps:
        style = "reference" if difference is None else tone(low, high)
        words = {"reference": "the baseline", "ahead": "better", "behind": "worse", "level": "no clear difference"}
        marks, doubt = f'<i class="zero" style="left: {at(0):.1%}"></i>', "" if difference is None else "too few users"
        if low is not None and high is not None:
            marks += f'<i class="span" style="left: {at(low):.1%}; width: {at(high) - at(low):.1%}"></i>'
            doubt = f"{low:+.3f} to {high:+.3f}"
        marks += f'<i class="dot" style="left: {at(difference or 0):.1%}"></i>'
        rows.append(_row(style, noted(label, about), value, marks, noted(words[style], doubt)))
    return f"<h3>{escape(title)}</h3>{_head(headers[0], escape(headers[1]), '95% interval')}{''.join(rows)}"


def timings(measure: str, costs: Sequence[Cost]) -> str:
    """Training times, on a scale of powers of ten. Each has its own row, as under a time limit many are the same."""
    powers = [math.log10(max(cost.seconds, QUICKEST)) for cost in costs]
    first, last = math.floor(min(powers)), math.floor(max(powers)) + 1
    ticks = range(first, last + 1, math.ceil((last - first + 1) / MOST_TIMES))

    def left(power: float) -> str:
        return f'style="left: {0.08 + 0.84 * (power - first) / (last - first):.1%}"'

    axis = "".join(f'<span class="tick" {left(power)}>{10.0**power:,g} s</span>' for power in ticks)
    grid = "".join(f'<i class="rule" {left(power)}></i>' for power in ticks)
    rows = [
        _row(
            cost.tone,
            noted(cost.label, cost.about),
            cost.value,
            f'{grid}<i class="dot" {left(power)}></i>',
            noted(duration(cost.seconds), cost.note),
        )
        for cost, power in zip(costs, powers, strict=True)
    ]
    return f'<div class="timings">{_head(measure, axis, "Training time")}{"".join(rows)}</div>'


def curve(measure: str, phases: Sequence[Sequence[float]]) -> str:
    """Scores by epoch. Each phase goes on where the last ended, in another colour."""
    ticks, epochs, done = round_ticks(min(map(min, phases)), max(map(max, phases))), sum(map(len, phases)), 0

    def y(value: float) -> float:
        return round(128 - 102 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    parts = [_text(0, 12, measure, "start")]
    for tick, label in zip(ticks, tick_labels(ticks), strict=True):
        parts.append(f'<path class="grid" d="M48 {y(tick)}H240"/>{_text(43, y(tick) + 4, label, "end")}')
    for number, scores in enumerate(phases):
        points = [(round(52 + 182 * (done + at) / max(1, epochs - 1), 1), y(s)) for at, s in enumerate(scores)]
        line = " ".join(f"{across},{down}" for across, down in points)
        end = f'<circle cx="{points[-1][0]}" cy="{points[-1][1]}" r="3.5"/>'
        parts.append(f'<g class="{"ahead" if number % 2 else "reference"}"><polyline points="{line}"/>{end}</g>')
        done += len(scores)
    parts.append(_text(144, 146, f"{epochs} pass{'es' * (epochs > 1)} over the events", "middle"))
    return f'<svg viewBox="0 0 240 152" role="img" aria-label="{escape(measure)}, by epoch">{"".join(parts)}</svg>'


def round_ticks(least: float, most: float, steps: int = 4) -> list[float]:
    """Round numbers that span these, in at most about so many steps."""
    width = max(most - least, 1e-3)
    unit = 10.0 ** math.floor(math.log10(width / steps))
    step = unit * next(size for size in (1, 2, 5, 10) if width <= (steps + 0.001) * size * unit)
    first = math.floor(least / step)
    return [step * number for number in range(first, max(first + 1, math.ceil(most / step)) + 1)]


def tick_labels(ticks: Sequence[float]) -> list[str]:
    """With the decimals that their step has, so that no two are alike."""
    step = ticks[1] - ticks[0]
    decimals = max(0, -math.floor(math.log10(step * 1.001)))  # a step of 0.1 may come as 0.0999…
    return [f"{tick:,.{decimals}f}" for tick in ticks]


def duration(seconds: float) -> str:
    if seconds >= 600:
        return f"{seconds / 60:,.0f} min"
    if seconds < QUICKEST:
        return f"under {QUICKEST} s"
    return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 1 else 2}f} s"


def _head(measure: str, scale: str, outcome: str) -> str:
    return f'<div class="head"><b>Model</b><span>{escape(measure)}</span><div>{scale}</div><span>{outcome}</span></div>'


def _row(style: str, model: str, value: float, marks: str, outcome: str) -> str:
    return (
        f'<div class="row {style}"><b>{model}</b><span>{value:.3f}</span>'
        f'<div class="track">{marks}</div><strong>{outcome}</strong></div>'
    )


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
