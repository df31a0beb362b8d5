"""An explanation as a picture: steps down the page, factors across it."""

import os
from collections.abc import Iterator
from html import escape

import polars as pl

from sparrec.errors import InputError
from sparrec.report.page import write_page

MOST_STEPS = 20_000  # on one page
NO_FACTOR = "none stands out"
_KEY = "One half says nothing; orange is more, and blue is less. A frame marks the dominant factor."


def steps_of(explanation: pl.DataFrame) -> pl.DataFrame:
    """One row for each step or recommended item, with lists of its factors' `score` and `dominant`."""
    count = explanation["factor"].n_unique()
    lists = explanation.group_by(pl.int_range(pl.len()).alias("row") // max(1, count), maintain_order=True)
    return lists.agg(pl.exclude("factor", "score", "dominant").first(), "factor", "score", "dominant").drop("row")


def write_explanation(explanation: pl.DataFrame, path: str | os.PathLike[str], legend: str) -> None:
    """From the frame of `explain`. A `title` column is shown in place of the item's id."""
    steps = steps_of(explanation)
    if len(steps) > MOST_STEPS:
        raise InputError(f"A page holds {MOST_STEPS:,} steps, not {len(steps):,}. Ask for fewer, or write a table.")
    users = steps.partition_by("user_id", maintain_order=True)
    tables = "\n".join(part for user in users for part in _tables(user))
    write_page(path, "The reasons for each step", f"<p>{escape(legend)} {_KEY}</p>{tables}")


def write_shares(shares: pl.DataFrame, path: str | os.PathLike[str], legend: str) -> None:
    """From the frame of `factor_shares`."""
    rows = "".join(
        f'<tr><th>{escape(factor or NO_FACTOR)}<td class="number">{steps:,}<td class="number">{share:.1%}'
        f'<td style="width: 50vw"><div class="bar" style="width: {share:.1%}"></div>'
        for factor, steps, share in shares.iter_rows()
    )
    head = '<tr><th>Dominant factor<th class="number">Steps<th class="number">Share<th>'
    write_page(path, "The factors behind the steps of this log", f"<p>{escape(legend)}</p><table>{head}{rows}</table>")


def _tables(steps: pl.DataFrame) -> Iterator[str]:
    factors = "".join(f'<th class="score">{escape(factor)}' for factor in steps["factor"][0])
    user = steps["user_id"][0]
    user, listed = "a guest" if user is None else escape(str(user)), pl.col("rank").is_not_null()
    for title, number, part in (("Recommended to", "rank", listed), ("History of", "step", ~listed)):
        if (rows := steps.filter(part)).is_empty():
            continue
        yield f'<h2>{title} {user}</h2><div class="scroll"><table>'
        yield f'<tr><th class="number">{number.title()}<th>Item{factors}<th>Reason'
        for row in rows.iter_rows(named=True):
            item, cells = escape(str(row.get("title") or row["item_id"])), map(_cell, row["score"], row["dominant"])
            yield f'<tr><td class="number">{row[number]}<td class="item">{item}{"".join(cells)}'
            yield f'<td class="reason">{escape(row["reason"])}'
        yield "</table></div>"


def _cell(score: float, dominant: bool) -> str:
    colour = f"rgb(var(--{'up' if score > 0.5 else 'down'}) / {1.5 * abs(score - 0.5):.2f})"
    return f'<td class="score{" dominant" * dominant}" style="background: {colour}">{score:.2f}'
