"""What an order's status means for its lines."""

import polars as pl

_REFUNDED = ["refunded", "fullyrefunded", "returned", "refund", "chargeback"]
_CANCELLED = [
    "cancelled", "canceled", "voided", "void", "failed", "expired", "declined", "rejected", "unavailable", "fraud",
    "trash", "draft", "autodraft", "checkoutdraft",
]  # fmt: skip
_STANDING = [
    "paid", "partiallypaid", "partiallyrefunded", "authorized", "pending", "pendingpayment", "processing", "onhold",
    "complete", "completed", "shipped", "delivered", "fulfilled", "invoiced", "approved", "closed", "success",
]  # fmt: skip


def is_refunded(statuses: pl.Series) -> pl.Series:
    return _words(statuses).is_in(_REFUNDED).fill_null(False)


def is_cancelled(statuses: pl.Series) -> pl.Series:
    return _words(statuses).is_in(_CANCELLED).fill_null(False)


def undone_count(cells: pl.Series) -> int | None:
    """How many are refunded or cancelled. None unless most of them are an order's status."""
    words = _words(cells.drop_nulls())
    if 2 * words.is_in(_REFUNDED + _CANCELLED + _STANDING).sum() <= len(words):
        return None
    return int(words.is_in(_REFUNDED + _CANCELLED).sum())


def _words(statuses: pl.Series) -> pl.Series:
    return statuses.str.to_lowercase().str.replace_all(r"^wc-|[\s_-]", "")  # WooCommerce's tables say `wc-refunded`
