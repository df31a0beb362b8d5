"""A simulator's calibration as a picture."""

import os
from html import escape

import polars as pl

from sparrec.report.charts import round_ticks
from sparrec.report.page import write_page
from sparrec.simulation.fidelity import Fidelity

SIZE, MARGIN = 300, 55


def calibration_svg(curves: dict[str, Fidelity]) -> str:
    """Predicted against observed probabilities. A perfect simulator lies on the diagonal, and is spread along it."""
    ticks = round_ticks(0, max(max(*fit.predicted, *fit.observed) for fit in curves.values()), steps=6)
    top = ticks[-1]

    def at(x: float, y: float) -> tuple[float, float]:
        return round(MARGIN + SIZE * x / top, 1), round(10 + SIZE * (1 - y / top), 1)

    (left, bottom), (right, upper) = at(0, 0), at(top, top)
    parts = [
        f'<path d="M{left} {upper}V{bottom}H{right}" fill="none" stroke="#7d8590"/>',
        f'<path d="M{left} {bottom}L{right} {upper}" stroke="#7d8590" stroke-dasharray="4"/>',
        f'<text x="{left + SIZE / 2}" y="{bottom + 36}" text-anchor="middle">predicted chance of a reaction</text>',
        f'<text transform="translate(12 {upper + SIZE / 2}) rotate(-90)" text-anchor="middle">observed share</text>',
    ]
    for tick in ticks:
        x, y = at(tick, tick)
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{tick:.2g}</text>')
        parts.append(f'<text x="{left - 5}" y="{y + 4}" text-anchor="end">{tick:.2g}</text>')
    for row, ((label, fit), colour) in enumerate(zip(curves.items(), ("#2f81f7", "#d9480f", "#2b8a3e"), strict=False)):
        points = [at(*pair) for pair in zip(fit.predicted, fit.observed, strict=True)]
        parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>' for x, y in points]
        parts.append(f'<text x="{left + 10}" y="{upper + 14 + 16 * row}" fill="{colour}">{escape(label)}</text>')
    side = SIZE + MARGIN + 20
    frame = f'viewBox="0 0 {side} {side - 15}" width="{side}" style="max-width: 100%"'
    style = 'font-family="sans-serif" font-size="12" fill="#7d8590"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {style}>{"".join(parts)}</svg>'


def write_simulation(fidelity: Fidelity | None, rewards: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """From `Simulator.fidelity` and the frame of `play`."""
    most = max(rewards["reward"].to_list()) or 1.0
    rows = "".join(
        f'<tr><th style="overflow-wrap: anywhere; min-width: 6rem">{escape(row["model"])}'
        f'<td class="number">{_figure(row["reward"])}'
        f'<td class="number" style="white-space: nowrap">{_figure(row["low"])} to {_figure(row["high"])}'
        f'<td style="width: 25vw"><div class="bar" style="width: {row["reward"] / most:.1%}"></div>'
        for row in rewards.iter_rows(named=True)
    )
    head = '<tr><th>Model<th class="number">Reward<th class="number">95% interval<th>'
    body = f'<h2>Reward per visit</h2><div class="scroll"><table>{head}{rows}</table></div>'
    body += "<h2>Can the simulator be trusted?</h2>"
    if fidelity is None:
        body += "<p>No users were held out, so it is unchecked.</p>"
    else:
        body += f"<p>{fidelity.verdict}</p>" + calibration_svg({"tenths of the held-out slots": fidelity})
        body += "<p>A good simulator's points lie near the dashed line, and far apart along it.</p>"
    write_page(path, "Lists in a simulator", body)


def _figure(reward: float) -> str:
    """Where few lists get a click, two decimals would show only zeros."""
    return f"{reward:.2f}" if abs(reward) >= 1 else f"{reward:.3g}"
