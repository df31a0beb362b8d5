"""The pieces that a report is drawn with. Each escapes the text that it is given."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple


class Gap(NamedTuple):
    """A model's score, and its difference from another's. The other itself has none."""

    label: str
    about: str
    value: float
    difference: float | None
    low: float | None
    high: float | None


class Point(NamedTuple):
    seconds: float
    value: float
    low: float | None
    high: float | None
    tone: str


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


def table(headers: Iterable[tuple[str, str]], rows: Iterable[str]) -> str:
    """Each header has a note, and each row is its cells in HTML."""
    head = "".join(f"<th>{noted(*header)}" for header in headers)
    body = "".join(f"<tr>{row}" for row in rows)
    return f'<div class="scroll" tabindex="0"><table><thead><tr>{head}<tbody>{body}</table></div>'


def intervals(title: str, gaps: Sequence[Gap]) -> str:
    """A row for each model, with its interval on a scale that all share."""
    ends = [0.0, *(end for gap in gaps for end in (gap.difference, gap.low, gap.high) if end is not None)]
    least, width = min(ends), (max(ends) - min(ends)) or 1.0

    def at(amount: float) -> float:
        return 0.03 + 0.94 * (amount - least) / width

    rows = []
    for label, about, value, difference, low, high in gaps:
        style = "reference" if difference is None else tone(low, high)
        words = {"reference": "the yardstick", "ahead": "better", "behind": "worse", "level": "no clear difference"}
        marks, doubt = f'<i class="zero" style="left: {at(0):.1%}"></i>', "" if difference is None else "too few users"
        if low is not None and high is not None:
            marks += f'<i class="span" style="left: {at(low):.1%}; width: {at(high) - at(low):.1%}"></i>'
            doubt = f"{low:+.3f} to {high:+.3f}"
        marks += f'<i class="dot" style="left: {at(difference or 0):.1%}"></i>'
        rows.append(
            f'<div class="row {style}"><b>{noted(label, about)}</b><span>{value:.3f}</span>'
            f'<div class="track">{marks}</div><strong>{noted(words[style], doubt)}</strong></div>'
        )
    return f"<h3>{escape(title)}</h3>{''.join(rows)}"


def scatter(points: Sequence[Point]) -> str:
    """Scores against training time, on a scale of powers of ten. The points are numbered from 1."""
    powers = [math.log10(max(point.seconds, 0.01)) for point in points]
    first, last = math.floor(min(powers)), math.floor(max(powers)) + 1
    ticks = round_ticks(0, max(point.high or point.value for point in points))

    def x(power: float) -> float:
        return round(52 + 296 * (power - first) / (last - first), 1)

    def y(value: float) -> float:
        return round(230 - 216 * value / ticks[-1], 1)

    parts = [_level(tick, y(tick), 360) for tick in ticks]
    parts += [_text(x(power), 252, f"{10.0**power:,g} s") for power in range(first, last + 1)]
    parts.append(_text(200, 270, "training time"))
    for number, (point, power) in reversed(list(enumerate(zip(points, powers, strict=True), start=1))):
        parts.append(f'<g class="{point.tone}">')
        if point.low is not None and point.high is not None:
            parts.append(f'<path class="whisker" d="M{x(power)} {y(point.low)}V{y(point.high)}"/>')
        parts.append(f'<circle cx="{x(power)}" cy="{y(point.value)}" r="9"/>')
        parts.append(_text(x(power), y(point.value) + 3.5, str(number), "number") + "</g>")
    return _svg(360, 276, "Accuracy against training time", parts)


def curve(phases: Sequence[Sequence[float]], least: float, most: float) -> str:
    """Scores by epoch. Each phase goes on where the last ended, in another colour."""
    ticks, epochs, done = round_ticks(least, most), sum(map(len, phases)), 0

    def y(value: float) -> float:
        return round(110 - 102 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    parts = [_level(tick, y(tick), 240) for tick in ticks]
    for number, scores in enumerate(phases):
        points = [(round(44 + 190 * (done + at) / max(1, epochs - 1), 1), y(s)) for at, s in enumerate(scores)]
        line = " ".join(f"{across},{down}" for across, down in points)
        end = f'<circle cx="{points[-1][0]}" cy="{points[-1][1]}" r="3.5"/>'
        parts.append(f'<g class="{"ahead" if number % 2 else "reference"}"><polyline points="{line}"/>{end}</g>')
        done += len(scores)
    parts.append(_text(140, 128, f"{epochs} pass{'es' * (epochs > 1)} over the events"))
    return _svg(240, 134, "Validation score by epoch", parts)


def round_ticks(least: float, most: float, steps: int = 4) -> list[float]:
    """Round numbers that span these, in at most about so many steps."""
    width = max(most - least, 1e-3)
    unit = 10.0 ** math.floor(math.log10(width / steps))
    step = unit * next(size for size in (1, 2, 5, 10) if width <= (steps + 0.001) * size * unit)
    first = math.floor(least / step)
    return [step * number for number in range(first, max(first + 1, math.ceil(most / step)) + 1)]


def _level(value: float, y: float, width: int) -> str:
    return f'<path class="grid" d="M40 {y}H{width}"/><text x="35" y="{y + 4}" text-anchor="end">{value:.3g}</text>'


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" class="{style}" text-anchor="middle">{escape(words)}</text>'


def _svg(width: int, height: int, label: str, parts: Iterable[str]) -> str:
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
