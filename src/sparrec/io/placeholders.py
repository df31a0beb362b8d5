"""Values that stand for none: the customer 0 who is every guest, and the rating 0 of what was not rated."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from sparrec.data import EventLog
from sparrec.data.ragged import tally
from sparrec.io.columns import plain
from sparrec.io.ids import group_column
from sparrec.io.numbers import try_numbers
from sparrec.io.table import Table
from sparrec.spelling import option

_ZEROS = ["0", "0.0"]
_NOBODY = [*_ZEROS, "-1", "-1.0", "guest", "anonymous", "unknown", "undefined", "none"]
_TOP_RATINGS = (3, 10)  # of scales in stars or points, which begin above 0
_MANY_MOMENTS = 25  # more than the lines of one order were written at
_LARGE_SHARE, _FEW_EVENTS = 0.1, 5


def guest_ids(sample: Table, roles: Mapping[str, str]) -> list[str]:
    """An id such as 0 that has far more orders than any customer."""
    if not {"user_id", "order_id"} <= set(roles):
        return []
    orders = pl.DataFrame({role: group_column(sample, roles[role]) for role in ("user_id", "order_id")})
    counts = orders.drop_nulls().unique()["user_id"].value_counts()
    is_nobody = counts["user_id"].str.to_lowercase().is_in(_NOBODY)
    if "cust" not in plain(roles["user_id"]) and "1" in counts["user_id"]:  # such ids may be counted from 0
        is_nobody &= ~counts["user_id"].is_in(_ZEROS)
    most = counts.filter(~is_nobody)["count"].to_numpy().max(initial=1)
    return counts.filter(is_nobody & (counts["count"] >= 3 * most))["user_id"].sort().to_list()


def as_guests(table: Table, roles: Mapping[str, str], users: pl.Series, guests: Sequence[str]) -> pl.Series:
    """Each order of these ids, or else each session, is a user of its own. A row with neither has no user."""
    if not guests or not (is_guest := users.is_in(guests).fill_null(False)).any():
        return users
    own = users.clear(len(users))
    for role in (role for role in ("order_id", "session_id") if role in roles):
        own = own.fill_null("guest-" + group_column(table, roles[role]))
    return own.zip_with(is_guest, users)


def guest_note(guest: str) -> str:
    return (
        f"The user {guest!r} is taken for guests, so each of its orders is a user of its own. "
        f"{option('ignore_users', [guest])} drops them, and {option('guests', 'none')} reads them as one user."
    )


def no_groups(sample: Table, roles: Mapping[str, str]) -> dict[str, str]:
    """An order or session such as 0 that, unlike the real ones, is spread over many users or, an order, over times."""
    found = {}
    for role, others in (("order_id", ("user_id", "timestamp")), ("session_id", ("user_id",))):
        if role not in roles or not (keys := group_column(sample, roles[role])).is_in(_NOBODY).any():
            continue
        columns = {role: keys} | {other: sample.frame[roles[other]] for other in others if other in roles}
        rows = pl.DataFrame(columns).drop_nulls().unique()
        counts = rows[role].value_counts(sort=True)
        if not len(counts) or (key := counts[role][0]) not in _NOBODY:
            continue
        real = rows.filter(pl.col(role) != key)
        least = 2 * counts["count"][1:].to_numpy().max(initial=1)
        if key in _ZEROS and (not len(real) or real[role].is_in(["1", "2"]).any()):  # they may be counted from 0
            are_each_users = "user_id" in real and real.n_unique([role, "user_id"]) > real[role].n_unique()
            least = np.inf if are_each_users else max(least, _MANY_MOMENTS)
        if counts["count"][0] >= least:
            found[role] = key
    return found


def no_group_note(role: str, key: str) -> str:
    return f"The {role} {key!r} is taken to mean none, as rows that do not belong together have it."


def unrated_values(sample: Table, header: str) -> list[float]:
    """0 or -1 below a scale of stars or points. Beside 1 alone, or other negative ratings, it is a dislike."""
    numbers = try_numbers(sample, header)[0]
    ratings = np.unique(numbers[np.isfinite(numbers)])
    if len(ratings) < 2 or ratings[0] not in (0, -1) or not _TOP_RATINGS[0] <= ratings[-1] <= _TOP_RATINGS[1]:
        return []
    return [] if (ratings * 2 % 1).any() or ratings[1] < 0 else [float(ratings[0])]


def unrated_note(rating: float) -> str:
    return (
        f"A rating of {rating:g} is taken to mean unrated, so such a row counts as one without a rating. "
        f"If it is the lowest rating, use {option('unrated', 'none')}."
    )


def large_share_notes(log: EventLog) -> list[str]:
    """For an id that may be all guests, a till or a robot."""
    lengths = log.lengths
    if len(lengths) < 2 or lengths.max() < _FEW_EVENTS:
        return []
    *_, second, first = np.argpartition(lengths, (-2, -1))
    key, share = log.users.keys[first], lengths[first] / len(log)
    is_large = share >= _LARGE_SHARE and lengths[first] >= 4 * np.median(np.delete(lengths, first))
    if not is_large and not (key.lower() in _NOBODY and lengths[first] >= 3 * lengths[second]):
        return []
    return [
        f"The user {key!r} has {lengths[first]:,} of the {len(log):,} events. If that id stands for all guests, or is "
        f"no person, drop it with {option('ignore_users', [key])}."
    ]


def no_item_notes(log: EventLog) -> list[str]:
    """For an id that may stand for no item, as on a page that shows none. 0 may also be the first of them."""
    ids, counts = log.catalog.ids, tally(log.items, len(log.catalog))
    words = [*_NOBODY, "None", "(none)", "nan", "NaN", "-"]
    found = {key: counts[row] for key, row in zip(words, ids.find(words), strict=True) if row >= 0 and counts[row]}
    is_first = ids.find(["1"])[0] >= 0
    return [
        f"The item {key!r} has {count:,} of the {len(log):,} events. If that id stands for no item, drop it with "
        f"{option('ignore_items', [key])}."
        for key, count in found.items()
        if key not in _ZEROS or (not is_first and count >= _FEW_EVENTS and count == counts.max())
    ]
