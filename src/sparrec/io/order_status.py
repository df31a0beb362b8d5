"""Which lines of orders were refunded or cancelled, and which columns say so."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from sparrec.io.columns import is_quantity_name, words_of
from sparrec.io.ids import key_column
from sparrec.io.numbers import present_text, try_numbers
from sparrec.io.table import Table

# By role. A status may be a phrase, such as `Cancelled by customer` or WooCommerce's `wc-refunded`.
_UNDONE = {
    "returned": r"refund|return|chargeback|erstattet|retourniert",
    "cancelled": r"cancel|void|fail|expired|declined|denied|rejected|unavailable|fraud|trash|draft|storn",
}
_NOT_YET = (
    r"partial|partly|teil|request|pending|eligible|(refund|return|cancell?)able|\b(no|non|not|un)[ _-]?(re|cancel)"
)
_SALES = r"refund|paid|payment|shipped|delivered|fulfil|invoiced|bezahlt"
_STEPS = r"authori[sz]ed|pending|processing|hold|complete|confirmed|approved|closed|success|cancel|void|storn"
_STATUS_NAMES = re.compile(
    r"(display|current)?(order|bestell|payment|financial|fulfill?ment|transaction|invoice|purchase|sale|line|item|"
    r"shipment|shipping|delivery|refund|return)?(status|state)"
)
_MARK_NAMES = {
    role: re.compile(rf"(is|was|order|qty|quantity|date)?({stem})(at|on|date|time|flag|qty|quantity)?")
    for role, stem in (("returned", "refund(ed)?|return(ed)?"), ("cancelled", "cancel(l?ed|lation)?|voided"))
}
_YES = r"^(true|yes|ja|[tyjx])$"
_OTHER_RECORDS = re.compile("product|customer|user|subscription|review|address|billing|refund|return")


def undone(table: Table, role: str, header: str, quantity: str | None = None) -> np.ndarray:
    """Marks the rows that a column calls "returned" or "cancelled": by a status, a flag, a time or a quantity."""
    if quantity and is_quantity_name(header):  # of a line that is partly undone, the rest was bought
        own, ordered = (np.abs(try_numbers(table, column)[0]) for column in (header, quantity))
        return (own > 0) & (own >= ordered)
    text = present_text(table, header, "^000[01]-").str.to_lowercase()
    is_mark = text.str.contains(_YES) | (text.str.contains("[1-9]") & ~text.str.contains(r"\pL{4}"))
    return (is_mark | has_status(text, role)).fill_null(False).to_numpy()


def has_status(statuses: pl.Series, role: str) -> pl.Series:
    words = statuses.drop_nulls().unique()
    lower = words.str.to_lowercase()
    is_refund = lower.str.contains(_UNDONE["returned"])
    is_failure = lower.str.contains(_UNDONE["cancelled"])
    # `Return rejected` is neither.
    meant = (is_refund & ~is_failure if role == "returned" else is_failure & ~is_refund) & ~lower.str.contains(_NOT_YET)
    return statuses.is_in(words.filter(meant).implode()).fill_null(False)


def status_columns(sample: Table, unused: Sequence[str], has_orders: bool) -> list[str]:
    """Those with an order's status, the payment's first. Without orders, `completed` may be said of a film."""
    found = {}
    for header in (header for header in unused if _is_named(sample, header, _STATUS_NAMES)):
        cells = key_column(sample, header).str.to_lowercase()
        if cells.str.contains(f"{_SALES}|{_STEPS}" if has_orders else _SALES).any():
            count = sum(has_status(cells, role).sum() for role in _UNDONE)
            found[header] = bool(re.search("payment|financial", header.lower())), count
    return sorted(found, key=found.__getitem__, reverse=True)


def mark_column(sample: Table, unused: Sequence[str], role: str, quantity: str | None) -> str | None:
    """Such as `cancelled_at` or `is_returned`, or a second status. One that marks nearly all is something else."""
    named = [header for header in unused if _is_named(sample, header, _MARK_NAMES[role])]
    for header in named + status_columns(sample, unused, has_orders=True):
        marks = undone(sample, role, header, quantity)
        if 0 < marks.sum() < 0.8 * len(marks):
            return header
    return None


def _is_named(sample: Table, header: str, names: re.Pattern[str]) -> bool:
    *records, own = words_of(header).replace(" ", "").split(".")
    is_plain = not sample.frame[header].dtype.is_nested() and sample.frame[header].dtype != pl.Binary
    return is_plain and bool(names.fullmatch(own)) and not any(map(_OTHER_RECORDS.search, records))
