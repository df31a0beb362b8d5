"""Columns that say what came of a row, found by their values: event names, quantities, signed amounts."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from sparrec.data import ReadOptions
from sparrec.data.event_types import STAGE_VALUES
from sparrec.errors import InputError
from sparrec.io.columns import ambiguous, is_id_name, is_quantity_name, plain, words_of
from sparrec.io.event_names import event_type, is_known_event, word_of
from sparrec.io.event_types import NO, YES
from sparrec.io.ids import key_column
from sparrec.io.numbers import try_numbers
from sparrec.io.table import Table
from sparrec.spelling import option

_MOST_NAMES = 50
_EVENT_WORDS = re.compile(
    r"\b(event|action|behaviou?r|feedback|interaction|activity|reaction|verb|(vote|thumb)s?\b|aktion|ereignis)"
)
_OTHER_EVENTS = re.compile(r"\b(promo|utm|campaign|attribution|first|last|previous|next)")
_KIND_WORDS = re.compile(r"\b(type|kind|name|typ)$")
_OTHER_KINDS = re.compile(r"\b(page|screen|status|state|source|channel|medium|device|category|shelf|product|item)")
_OTHER_QUANTITIES = re.compile(
    r"refund|return|cancel|ship|invoic|stock|inventory|backorder|avail|min|max|total|per\b|pack"
)
_SCORES = re.compile("vote|score|useful|helpful|karma|points")
_OPINIONS = re.compile(r"(is )?(liked?|recommend(ed)?|voted up|thumbs? up|upvoted?)")
_TOTALS = re.compile(r"amount|total|revenue|sales|value|betrag|umsatz|importe")
_OTHER_SIGNS = re.compile(
    r"disc|coupon|profit|margin|tax|balance|offset|zone|\b(lat|lon|lng|tz)|temp|delay|days|age|stock|categor|parent"
)


def event_column(sample: Table, unused: Sequence[str], roles: Mapping[str, str], options: ReadOptions) -> str | None:
    """The one that plainly holds event names. A name in it that is not known is asked about later."""
    given = {word_of(name) for name in (*options.values, *options.ignore_events)}
    found, are_orders = {}, "order_id" in roles and not sample.frame[roles["order_id"]].has_nulls()
    for header in unused:
        words, column = words_of(header), sample.frame[header]
        if column.dtype.is_nested() or column.dtype == pl.Binary or not 0 < column.n_unique() <= _MOST_NAMES:
            continue
        if _OTHER_EVENTS.search(words):
            continue
        names = key_column(sample, header).drop_nulls().str.to_lowercase().unique()
        known = [name for name in names if is_known_event(name) or word_of(name) in given]
        values = {kind.value for name in known if (kind := event_type(name, options.values))}
        is_mostly_known = bool(known) and 2 * len(known) >= len(names)
        if _EVENT_WORDS.search(words):
            is_asked = len(names) > 0 and "rating" not in roles and bool(_KIND_WORDS.search(words))
            holds_events = is_mostly_known or is_asked
        else:  # then it must make a difference, and not be the kind of a page, say
            holds_events = is_mostly_known and len(known) >= min(2, len(names)) and not {"up", "down"} & {*known}
            holds_events &= len(values) > 1 or bool(_KIND_WORDS.search(words))
            holds_events &= "rating" not in roles and not _OTHER_KINDS.search(" ".join(words.split(" . ")[-2:]))
            holds_events &= not are_orders or STAGE_VALUES["purchase"] in values
        if holds_events:
            found[header] = len(known)
    best = [header for header in found if found[header] == max(found.values())]
    if len(best) > 1 and not all(_same_names(sample, best[0], header) for header in best):
        raise ambiguous(sample.name, "event", best, optional=True)
    return next(iter(best), None)


def holds_no_events(sample: Table, header: str, options: ReadOptions) -> bool:
    """Whether a column such as `type` is about something else."""
    if sample.frame[header].dtype.is_nested():
        return True
    names = key_column(sample, header).drop_nulls().unique().head(_MOST_NAMES)
    return not any(event_type(name.strip().lower(), options.values) for name in names)


def quantity_column(sample: Table, unused: Sequence[str]) -> str | None:
    named = [h for h in unused if is_quantity_name(h) and not _OTHER_QUANTITIES.search(words_of(h))]
    counted = [header for header in named if len(_numbers(sample, header))]
    return counted[0] if len(counted) == 1 else None


def check_signs(sample: Table, unused: Sequence[str], roles: Mapping[str, str]) -> None:
    """Asks about a column whose negative numbers may be returns or dislikes, which would count as the opposite."""
    if "quantity" in roles and (_numbers(sample, roles["quantity"]) < 0).any():
        return
    for header in unused:
        words = words_of(header)
        is_total = bool(_TOTALS.search(words))
        if is_id_name(header) or _OTHER_SIGNS.search(words) or ("quantity" in roles and not is_total):
            continue
        if "rating" in roles and "order_id" not in roles:  # ratings say what each row is
            return
        numbers = _numbers(sample, header)
        if not ((negative := numbers < 0).any() and (numbers > 0).any()):
            continue
        are_whole, are_votes = not np.nan_to_num(numbers % 1).any(), np.nanmax(np.abs(numbers)) == 1
        if are_whole and are_votes and "order_id" not in roles and "rating" not in roles:
            first = f"If it is a dislike, use {option('columns', {'rating': header})}. If it is a return,"
        elif _SCORES.search(words):
            continue
        elif (are_whole or is_total) and (negative.sum() <= (numbers > 0).sum()) and _may_undo(sample, roles, numbers):
            first = "If it is a return,"
        else:
            continue
        is_money = not are_whole or (is_total and sample.text(header).str.contains(r"\p{Sc}|[.,]00").any())
        role = "line_total" if "quantity" in roles or is_money else "quantity"
        use, do_without = option("columns", {role: header}), option("columns", {role: ""})
        raise sample.error(header, negative, f"is negative. {first} use {use}. Otherwise use {do_without}.")


def doubts(sample: Table, unused: Sequence[str], roles: Mapping[str, str]) -> list[str]:
    """Notes on columns that may turn a row's meaning round, but as often do not."""
    notes = []
    has_returns = "quantity" in roles and (_numbers(sample, roles["quantity"]) < 0).any()
    if "price" in roles and not has_returns and (_numbers(sample, roles["price"]) < 0).any():
        both = option("columns", dict.fromkeys(("price", "line_total"), roles["price"]))
        notes.append(f"Some prices in {roles['price']!r} are negative. If those rows are returns, use {both}.")
    for header in () if {"rating", "order_id"} & {*roles} else unused:
        if _OPINIONS.fullmatch(words_of(header).rpartition(" . ")[2]) and not sample.frame[header].dtype.is_nested():
            flags = sample.text(header).drop_nulls().str.to_lowercase().unique()
            if len(flags) == 2 and flags.is_in(YES + NO).all():
                remedy = option("columns", {"click": header})
                notes.append(f"The column {header!r} is unused. If a no in it is a dislike, use {remedy}.")
        elif re.fullmatch("(my|user|review)?score", plain(header)):
            scores = _numbers(sample, header)
            if len(scores) and np.isin(scores[~np.isnan(scores)], np.arange(-1, 11)).all():
                remedy = option("columns", {"rating": header})
                notes.append(f"The column {header!r} is unused. If it holds ratings, use {remedy}.")
    return notes


def _may_undo(sample: Table, roles: Mapping[str, str], numbers: np.ndarray) -> bool:
    """Whether these are orders, or most negative rows have a positive one of the same user and item."""
    if "order_id" in roles:
        return True
    pairs = pl.DataFrame({role: sample.frame[roles[role]] for role in ("user_id", "item_id") if role in roles})
    undoing = pairs.filter(numbers < 0)
    return 2 * len(undoing.join(pairs.filter(numbers > 0), on=pairs.columns, how="semi")) >= len(undoing)


def _numbers(sample: Table, header: str) -> np.ndarray:
    """None for a column that holds anything else."""
    column = sample.frame[header]
    is_text = column.dtype == pl.String and not column.drop_nulls().head(3).str.contains(r"\pL{4}").any()
    try:
        if column.count() and (is_text or column.dtype.is_numeric()):
            numbers, wrong = try_numbers(sample, header)
            return np.zeros(0) if wrong.any() else numbers
    except InputError:  # it is unclear what a comma in them means
        pass
    return np.zeros(0)


def _same_names(sample: Table, one: str, other: str) -> bool:
    first, second = (
        key_column(sample, header).str.to_lowercase().str.replace_all(r"[\s_]", "") for header in (one, other)
    )
    return first.equals(second)
