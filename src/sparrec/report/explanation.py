"""An explanation as a page: each item's reason, and then its factors' scores."""

import os
from collections.abc import Iterable, Iterator
from html import escape

import polars as pl

from sparrec.errors import InputError
from sparrec.report.legend import Legend
from sparrec.report.page import stylesheet, write_page

MOST_STEPS = 20_000  # on one page
WORDS_WIDTH, SCORE_WIDTH = 34, 4.8  # rem that a row needs for its item and reason, and for each factor
_KEY = (
    "A factor is one thing that can speak for an item, such as its brand. Above 0.5, in orange, it speaks for the "
    "item. Below 0.5, in blue, it speaks against it. A frame marks the factor that stands out."
)
_COLUMNS = "Any other factor is named after the part of your data that it reads, such as a column."


def steps_of(explanation: pl.DataFrame) -> pl.DataFrame:
    """One row for each step or recommended item, with lists of its factors' `score` and `dominant`."""
    count = explanation["factor"].n_unique()
    lists = explanation.group_by(pl.int_range(pl.len()).alias("row") // max(1, count), maintain_order=True)
    return lists.agg(pl.exclude("factor", "score", "dominant").first(), "factor", "score", "dominant").drop("row")


def write_explanation(explanation: pl.DataFrame, path: str | os.PathLike[str], legend: Legend) -> None:
    """From the frame of `explain`. A `title` column is shown in place of the item's id."""
    steps, factors = steps_of(explanation), explanation["factor"].unique(maintain_order=True)
    if len(steps) > MOST_STEPS:
        raise InputError(f"A page holds {MOST_STEPS:,} steps, not {len(steps):,}. Ask for fewer, or write a table.")
    users, titles = steps.partition_by("user_id", maintain_order=True), [escape(legend.title(f)) for f in factors]
    tables = "\n".join(part for user in users for part in _tables(user, titles))
    key = f"<details><summary>How to read the scores</summary><p>{_KEY}</p>{_glossary(legend, factors)}</details>"
    write_page(path, "Why these items?", f"<p>{legend.scores}</p>{key}{tables}", _style(len(factors)))


def write_shares(shares: pl.DataFrame, path: str | os.PathLike[str], legend: Legend) -> None:
    """From the frame of `factor_shares`."""
    rows = "".join(
        f'<tr><th>{escape(legend.title(factor))}<td class="number">{steps:,}<td class="number">{share:.1%}'
        f'<td><div class="bar" style="width: {share:.1%}"></div>'
        for factor, steps, share in shares.iter_rows()
    )
    head = '<thead><tr><th>Main reason<th class="number">Choices<th class="number">Share<th><tbody>'
    words = f"<p>How often each factor stood out for what someone chose. {legend.scores}</p>"
    body = f'{words}<table class="shares">{head}{rows}</table>{_glossary(legend, shares["factor"])}'
    write_page(path, "What lies behind people's choices?", body, _style())


def _style(factors: int = 0) -> str:
    return stylesheet("explanation.css").replace("NARROW", f"{WORDS_WIDTH + SCORE_WIDTH * factors:.0f}rem")


def _glossary(legend: Legend, factors: Iterable[str | None]) -> str:
    terms = "".join(f"<dt>{title}<dd>{meaning}" for title, meaning in legend.terms(factors))
    return f"<dl>{terms}</dl><p>{_COLUMNS}</p>"


def _tables(steps: pl.DataFrame, factors: list[str]) -> Iterator[str]:
    """The factors' titles come escaped."""
    head = "".join(f'<th class="score">{factor}' for factor in factors)
    user = steps["user_id"][0]
    user, listed = "a guest" if user is None else escape(str(user)), pl.col("rank").is_not_null()
    for title, number, part in (("Recommended to", "rank", listed), ("History of", "step", ~listed)):
        if (rows := steps.filter(part)).is_empty():
            continue
        yield f'<h2>{title} {user}</h2><table class="steps">'
        yield f'<thead><tr><th class="number">{number.title()}<th class="item">Item<th>Reason{head}<tbody>'
        for row in rows.iter_rows(named=True):
            item, reason = escape(str(row.get("title") or row["item_id"])), escape(row["reason"])
            yield f'<tr><td class="number">{row[number]}<td class="item">{item}<td class="reason">{reason}'
            yield "".join(map(_cell, factors, row["score"], row["dominant"]))
        yield "</table>"


def _cell(factor: str, score: float, dominant: bool) -> str:
    colour = f"rgb(var(--{'up' if score > 0.5 else 'down'}) / {1.5 * abs(score - 0.5):.2f})"
    return f'<td class="score{" dominant" * dominant}" data-label="{factor}" style="background: {colour}">{score:.2f}'
