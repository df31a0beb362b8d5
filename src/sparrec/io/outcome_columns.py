"""Columns that say what came of a row, found by their values: event names, an order's status, signed amounts."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from sparrec.data import ReadOptions
from sparrec.errors import InputError
from sparrec.io.columns import ambiguous, is_id_name, words_of
from sparrec.io.event_names import event_type, is_known_event, word_of
from sparrec.io.ids import key_column
from sparrec.io.numbers import try_numbers
from sparrec.io.order_status import undone_count
from sparrec.io.table import Table
from sparrec.spelling import option

_MOST_NAMES = 50
_EVENT_WORDS = re.compile(r"\b(event|action|behaviou?r|feedback|interaction|activity|reaction|verb|aktion|ereignis)")
_KIND_WORDS = re.compile(r"\b(type|kind|name|typ)$")
_OTHER_KINDS = re.compile(r"\b(page|screen|status|state|source|channel|medium|device|category|shelf|product|item)")
_QUANTITIES = re.compile(r"qty|quantit|menge|anzahl|cantidad|aantal|\bunits\b")
_OTHER_QUANTITIES = re.compile(r"refund|return|cancel|ship|invoic|stock|inventory|backorder|avail|min|max|total|per\b")
_TOTALS = re.compile(r"amount|total|revenue|sales|value|betrag|umsatz|importe")
_OTHER_SIGNS = re.compile(
    r"disc|coupon|profit|margin|tax|balance|offset|zone|\b(lat|lon|lng|tz)|temp|delay|days|age|stock|categor|parent"
)


def event_column(sample: Table, unused: Sequence[str], roles: Mapping[str, str], options: ReadOptions) -> str | None:
    """The one that plainly holds event names. A name in it that is not known is asked about later."""
    given = {word_of(name) for name in (*options.values, *options.ignore_events)}
    found = {}
    for header in unused:
        words, column = words_of(header), sample.frame[header]
        if column.dtype.is_nested() or column.dtype == pl.Binary or not 0 < column.n_unique() <= _MOST_NAMES:
            continue
        names = key_column(sample, header).drop_nulls().str.to_lowercase().unique()
        known = [name for name in names if is_known_event(name) or word_of(name) in given]
        values = {kind.value for name in known if (kind := event_type(name, options.values))}
        is_mostly_known = bool(known) and 2 * len(known) >= len(names)
        if _EVENT_WORDS.search(words):
            holds_events = is_mostly_known or (len(names) > 0 and bool(_KIND_WORDS.search(words)))
        else:  # then it must make a difference, and not be the kind of a page, say
            holds_events = is_mostly_known and (len(values) > 1 or bool(_KIND_WORDS.search(words)))
            holds_events &= "rating" not in roles and not _OTHER_KINDS.search(words.rpartition(" . ")[2])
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


def status_column(sample: Table, unused: Sequence[str]) -> str | None:
    """The one that says of an order whether it was paid, refunded or cancelled."""
    named = [h for h in unused if re.search("status|state$", words_of(h)) and not sample.frame[h].dtype.is_nested()]
    undone = {header: count for header in named if (count := undone_count(key_column(sample, header))) is not None}
    return max(undone, key=undone.__getitem__, default=None)


def quantity_column(sample: Table, unused: Sequence[str]) -> str | None:
    named = [h for h in unused if _QUANTITIES.search(words_of(h)) and not _OTHER_QUANTITIES.search(words_of(h))]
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
        numbers = _numbers(sample, header)
        if not ((negative := numbers < 0).any() and (numbers > 0).any()):
            continue
        are_whole, are_votes = not np.nan_to_num(numbers % 1).any(), np.nanmax(np.abs(numbers)) == 1
        if are_whole and are_votes and "order_id" not in roles and "rating" not in roles:
            first = f"If it is a dislike, use {option('columns', {'rating': header})}. If it is a return,"
        elif (are_whole or is_total) and (negative.sum() <= (numbers > 0).sum()) and _may_undo(sample, roles, numbers):
            first = "If it is a return,"
        else:
            continue
        role = "line_total" if "quantity" in roles or not are_whole else "quantity"
        use, do_without = option("columns", {role: header}), option("columns", {role: ""})
        raise sample.error(header, negative, f"is negative. {first} use {use}. Otherwise use {do_without}.")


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
