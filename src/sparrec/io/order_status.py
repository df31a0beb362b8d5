"""Which lines of orders were refunded or cancelled, and which columns say so."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from sparrec.io.columns import is_quantity_name, words_of
from sparrec.io.ids import key_column
from sparrec.io.numbers import present_text, try_numbers
from sparrec.io.table import Table

# A status may be a phrase, such as `Cancelled by customer` or WooCommerce's `wc-refunded`.
_REFUNDED = r"refund|return|chargeback|erstattet|retourniert"
_CANCELLED = r"cancel|void|fail|expired|declined|denied|rejected|unavailable|fraud|trash|draft|storn"
_UNDOING = r"(refund|return|cancell?(ation)?)"
_NOT_UNDONE = (
    rf"partial|partly|teil|\b(no|non|not|un|free|pending|awaiting)[ _-]?{_UNDOING}|"
    rf"{_UNDOING}[ _-]?(able|eligible|request|pending|reject|denied|declin|fail)"
)
_STATUSES = (
    r"refund|return|cancel|void|fail|declined|storn|paid|payment|bezahlt|authori[sz]ed|pending|processing|hold|"
    r"complete|confirmed|approved|closed|success|shipped|delivered|fulfil|invoiced"
)
_STATUS_NAMES = re.compile(
    r"(display|current)?(order|bestell|payment|financial|fulfill?ment|transaction|invoice|purchase|sale|line|item|"
    r"refund|return)?(status|state)"
)
_MARK_NAMES = {
    role: re.compile(rf"(is|was|order|qty|quantity|date)?({stem})(at|on|date|time|flag|qty|quantity)?{other}")
    for role, stem, other in (
        ("returned", "refund(ed)?|return(ed)?", "|(transaction|order|line|sale|document)type"),
        ("cancelled", "cancel(l?ed|lation)?|voided", ""),
    )
}
_RECORDS = re.compile("(order|payment|transaction|purchase|invoice|line|item|node)s?$")
_LOANS = re.compile(r"\b(borrow|loan|rental|rented|issue date)")
_YES = r"^(true|yes|ja|[tyjx])$"
_ZERO_DATES = r"\b(000[01]|1753|1899|1900|1969|1970|9999)\b"


def undone(table: Table, role: str, header: str, quantity: str | None = None) -> np.ndarray:
    """Marks the rows that a column calls "returned" or "cancelled": by a status, a flag, a time or a quantity."""
    if quantity and is_quantity_name(header):  # of a line that is partly undone, the rest was bought
        own, ordered = (np.abs(try_numbers(table, column)[0]) for column in (header, quantity))
        return (own > 0) & (own >= ordered)
    text = present_text(table, header, _ZERO_DATES).str.to_lowercase()
    is_mark = text.str.contains(_YES) | (text.str.contains("[1-9]") & ~text.str.contains(r"\pL{4}"))
    return (is_mark | has_status(text, role)).fill_null(False).to_numpy()


def has_status(statuses: pl.Series, role: str) -> pl.Series:
    words = statuses.drop_nulls().unique()
    lower = words.str.to_lowercase()
    is_refund = lower.str.contains(_REFUNDED)
    meant = is_refund if role == "returned" else lower.str.contains(_CANCELLED) & ~is_refund
    return statuses.is_in(words.filter(meant & ~lower.str.contains(_NOT_UNDONE)).implode()).fill_null(False)


def status_columns(sample: Table, unused: Sequence[str], has_orders: bool) -> list[str]:
    """Those with an order's status, the payment's first. Without orders, even `paid` may be said of a user."""
    words, found = _STATUSES if has_orders and not _are_loans(sample) else "refund", {}
    for header in (header for header in unused if _is_named(sample, header, _STATUS_NAMES)):
        if (cells := key_column(sample, header).str.to_lowercase()).str.contains(words).any():
            count = sum(has_status(cells, role).sum() for role in _MARK_NAMES)
            found[header] = bool(re.search("payment|financial", header.lower())), count
    return sorted(found, key=found.__getitem__, reverse=True)


def mark_column(sample: Table, unused: Sequence[str], role: str, quantity: str | None) -> str | None:
    """Such as `cancelled_at` or `is_returned`, or a second status. One that marks nearly all is something else."""
    if role == "returned" and _are_loans(sample):
        return None
    named = [h for h in unused if _is_named(sample, h, _MARK_NAMES[role]) and not _is_money(sample, h)]
    for header in named + status_columns(sample, unused, has_orders=True):
        marks = undone(sample, role, header, quantity)
        if 0 < marks.sum() < 0.8 * len(marks):
            return header
    return None


def _is_named(sample: Table, header: str, names: re.Pattern[str]) -> bool:
    *records, own = words_of(header).replace(" ", "").split(".")
    is_plain = not sample.frame[header].dtype.is_nested() and sample.frame[header].dtype != pl.Binary
    return is_plain and bool(names.fullmatch(own)) and all(map(_RECORDS.search, records[-1:]))


def _is_money(sample: Table, header: str) -> bool:
    """A refund of some amount may be a small part of the line."""
    amounts = sample.text(header).str.extract(r"^\D{0,2}(\d{1,6})([.,]\d+)?\D{0,2}$").cast(pl.Int64, strict=False)
    return not is_quantity_name(header) and bool((amounts > 1).any())


def _are_loans(sample: Table) -> bool:
    """What was borrowed is meant to come back."""
    return any(_LOANS.search(words_of(header)) for header in sample.frame.columns)
