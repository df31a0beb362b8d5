"""The rows of an events table that can be used, with their columns parsed."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from sparrec.data import EventLog, ReadOptions
from sparrec.data.context import ContextColumn
from sparrec.io.columns import listing
from sparrec.io.event_names import PURCHASE_WORDS, event_type, word_of
from sparrec.io.event_types import Names, complete_names, written_names
from sparrec.io.ids import encode, group_column, key_column
from sparrec.io.numbers import present_text, read_numbers
from sparrec.io.order_status import has_status, undone
from sparrec.io.placeholders import as_guests
from sparrec.io.plan import Plan
from sparrec.io.table import Table, blank_out
from sparrec.io.times import read_times
from sparrec.spelling import option

ANONYMOUS = "anonymous"
GROUP_ROLES = ("session_id", "order_id", "list_id")
NUMBER_ROLES = ("rating", "quantity", "price", "position", "propensity", "sequence", "line_total")
_USUAL_TOP_RATING = 5.0


@dataclass(eq=False)
class Rows:
    """Columns of one length, which `leave_out` keeps in step."""

    table: Table
    roles: dict[str, str]
    users: pl.Series
    items: pl.Series
    names: Names
    no_groups: dict[str, str]
    numbers: dict[str, np.ndarray] = field(default_factory=dict)  # by role; ids of groups are numbered, -1 for none
    times: pl.Series | None = None
    time_format: str | None = None
    top_rating: float | None = None
    context_columns: tuple[ContextColumn, ...] = ()  # those of `numbers["context"]`
    left_out: dict[str, int] = field(default_factory=dict)
    time_notes: list[str] = field(default_factory=list)
    rating_notes: list[str] = field(default_factory=list)
    unmatched_items: list[str] = field(default_factory=list)  # of those that are to be ignored, as are the next
    unmatched_events: list[str] = field(default_factory=list)
    unmatched_users: list[str] = field(default_factory=list)
    unmatched_guests: list[str] = field(default_factory=list)
    lost_purchases: int = 0  # those without an item

    @property
    def notes(self) -> list[str]:
        items, events, users = self.unmatched_items, self.unmatched_events, self.unmatched_users
        guests, lost = self.unmatched_guests, self.lost_purchases
        return [
            *self.table.notes,
            *([f"Purchases left out, as {self.roles.get('item_id')!r} is empty in them: {lost:,}."] if lost else []),
            *([f"No event is by {listing(guests)}, which {option('guests')} names."] if guests else []),
            *([f"No event is on {listing(items)}, which {option('ignore_items')} names."] if items else []),
            *([f"No event is by {listing(users)}, which {option('ignore_users')} names."] if users else []),
            *self.time_notes,
            *self.rating_notes,
            *([f"No event is called {listing(events)}, which {option('ignore_events')} names."] if events else []),
        ]

    def groups(self, role: str) -> pl.Series:
        """Each row's session, order or list."""
        keys = group_column(self.table, self.roles[role])
        return blank_out(keys, keys == self.no_groups[role]) if role in self.no_groups else keys

    def leave_out(self, reason: str, marked: pl.Series | np.ndarray) -> None:
        keep = ~np.asarray(marked)
        if keep.all():
            return
        self.left_out[reason] = self.left_out.get(reason, 0) + int(len(keep) - keep.sum())
        self.table = self.table.select(keep)
        self.users, self.items = self.users.filter(keep), self.items.filter(keep)
        self.names.codes = self.names.codes[keep]
        self.numbers = {role: column[keep] for role, column in self.numbers.items()}
        self.times = None if self.times is None else self.times.filter(keep)

    def without_rows(self) -> "Rows":
        none, times = pl.Series(dtype=pl.String), None if self.times is None else pl.Series(dtype=pl.Int64)
        return replace(self, table=self.table.without_rows(), users=none, items=none, numbers={}, times=times)

    def add_notes_of(self, later: "Rows") -> None:
        """Adds what is to be said of a later chunk of the same log."""
        for reason, count in later.left_out.items():
            self.left_out[reason] = self.left_out.get(reason, 0) + count
        self.unmatched_items = [key for key in self.unmatched_items if key in later.unmatched_items]
        self.unmatched_events = [name for name in self.unmatched_events if name in later.unmatched_events]
        self.unmatched_users = [key for key in self.unmatched_users if key in later.unmatched_users]
        self.unmatched_guests = [key for key in self.unmatched_guests if key in later.unmatched_guests]
        self.lost_purchases += later.lost_purchases
        if later.time_format and (not self.time_format or (self.time_notes and not later.time_notes)):
            self.time_format, self.time_notes = later.time_format, later.time_notes


def users_of(table: Table, plan: Plan, rows_before: int = 0) -> pl.Series:
    """Without a user column, each list is a user of its own."""
    roles, options = plan.roles, plan.options
    if "user_id" in roles:
        guests = [key for key in options.guests or () if key not in options.ignore_users]
        return as_guests(table, roles, group_column(table, roles["user_id"]), guests)
    alone = f"{ANONYMOUS}-" + pl.int_range(rows_before + 1, rows_before + len(table) + 1, eager=True).cast(pl.String)
    return group_column(table, roles["list_id"]).fill_null(alone) if "list_id" in roles else alone


def parse_rows(table: Table, plan: Plan, users: pl.Series, like: EventLog | None) -> Rows:
    """Rows are left out as early as can be, so that nothing in a row that is not wanted can stop the reading."""
    roles, options = dict(plan.roles), plan.options
    items = key_column(table, roles["item_id"]) if "item_id" in roles else users.clear(len(users))
    rows = Rows(table, roles, users, items, written_names(table, roles), plan.no_groups)
    ignored = {word_of(name) for name in options.ignore_events}
    rows.leave_out("ignored event", rows.names.among(ignored))
    rows.leave_out("no user", rows.users.is_null())
    if rows.items.has_nulls():
        rows.lost_purchases = int(np.sum(rows.names.among(PURCHASE_WORDS) & rows.items.is_null().to_numpy()))
    rows.leave_out("no item", rows.items.is_null())
    if options.ignore_items:
        rows.leave_out("ignored item", rows.items.is_in(options.ignore_items))
        if like is None:
            rows.unmatched_items = [key for key in options.ignore_items if key not in items]
    if options.ignore_users:
        rows.leave_out("ignored user", rows.users.is_in(options.ignore_users))
        if like is None:
            rows.unmatched_users = [key for key in options.ignore_users if key not in users]
    if plan.given_guests and "user_id" in roles:
        written = key_column(table, roles["user_id"])
        rows.unmatched_guests = [key for key in plan.given_guests if key not in written]
    rows.leave_out("a cancelled order", _undone(rows, "cancelled", options))
    if "parent_line" in roles:
        parents = present_text(rows.table, roles["parent_line"], r"^0(\.0)?$")
        rows.leave_out("being part of another line", parents.is_not_null())
    if "timestamp" in roles:
        _parse_times(rows, plan, like)
    _parse_numbers(rows, options)
    _find_top_rating(rows, options, like)

    ordered = rows.numbers.get("order_id", np.full(len(rows.table), -1)) >= 0
    if "status" in roles and "order_id" not in roles:
        ordered = key_column(rows.table, roles["status"]).is_not_null().to_numpy()
    complete_names(rows.names, rows.numbers, ordered, options.liked, rows.top_rating)
    if (returned := _undone(rows, "returned", options)).any():
        rows.names.rename(returned, "return")
    if (totals := rows.numbers.pop("line_total", None)) is not None:
        rows.names.rename(totals < 0, "return")
        with np.errstate(divide="ignore", invalid="ignore"):
            prices = np.abs(totals / rows.numbers.get("quantity", 1))
        rows.numbers.setdefault("price", np.where(np.isfinite(prices), prices, np.nan))
    rows.leave_out("ignored event", rows.names.among(ignored))
    words = {word_of(name) for name in rows.names.names}
    if like is None:
        rows.unmatched_events = [name for name in options.ignore_events if word_of(name) not in words]
    return rows


def _undone(rows: Rows, role: str, options: ReadOptions) -> np.ndarray:
    """Marks the rows that are "returned" or "cancelled". A view that led to such an order stays a view."""
    roles, marks = rows.roles, np.zeros(len(rows.table), dtype=bool)
    for other in roles.keys() & {"status", "returned", "cancelled"} - {role}:  # a second status may say either
        marks |= has_status(key_column(rows.table, roles[other]), role).to_numpy()
    if role in roles:
        marks |= undone(rows.table, role, roles[role], roles.get("quantity"))
    if not marks.any():
        return marks
    kinds = {name: event_type(name, options.values) for name in rows.names.names}
    return marks & ~rows.names.among({word_of(n) for n, kind in kinds.items() if kind and kind.stage != "purchase"})


def _parse_times(rows: Rows, plan: Plan, like: EventLog | None) -> None:
    earlier = None if like is None else like.options.time_format or like.report.time_format
    earlier = rows.table.hints.time_format or earlier
    times = read_times(rows.table, rows.roles["timestamp"], plan.options.time_format, earlier, plan.by_values)
    if not times.values.count() and not rows.table.hints.has_times:
        return
    rows.times, rows.time_format, rows.time_notes = times.values, times.format, times.notes
    if like is not None and rows.times.has_nulls():  # a history may be told partly with times, and all of it counts
        frame = pl.DataFrame({"user": rows.users, "time": rows.times})
        rows.times = frame.select(pl.col("time").forward_fill().backward_fill().over("user").fill_null(0)).to_series()
    rows.leave_out("no time", rows.times.is_null())


def _parse_numbers(rows: Rows, options: ReadOptions) -> None:
    for role, header in rows.roles.items():
        if role in GROUP_ROLES:
            rows.numbers[role] = encode(rows.groups(role)).codes
        elif role in NUMBER_ROLES:
            numbers = rows.numbers[role] = read_numbers(rows.table, header, role)
            wrong, expected = np.abs(numbers) > np.finfo(np.float32).max, f"a possible {role}"
            if role == "position":
                wrong, expected = (numbers < -1) | (numbers % 1 > 0) | (numbers >= 2**31), "a place in a list"
            elif role == "propensity":
                wrong, expected = (numbers < 0) | (numbers > 1), "a probability"
            if wrong.any():
                remedy = f"Correct it, or do without the column: {option('columns', {role: ''})}"
                raise rows.table.error(header, wrong, f"is not {expected}. {remedy}")
    if options.unrated and "rating" in rows.numbers:
        ratings = rows.numbers["rating"]
        rows.numbers["rating"] = np.where(np.isin(ratings, options.unrated), np.nan, ratings)


def top_rating_like(like: EventLog, options: ReadOptions) -> float:
    """For later events. It never comes from those themselves, or one user's ratings would change another's."""
    return max(_USUAL_TOP_RATING, options.liked) if like.report.top_rating is None else like.report.top_rating


def _find_top_rating(rows: Rows, options: ReadOptions, like: EventLog | None) -> None:
    if like is not None:
        rows.top_rating = top_rating_like(like, options)
        return
    top = rows.table.hints.top_rating
    if top is None and "rating" in rows.numbers and not np.isnan(rows.numbers["rating"]).all():
        top = float(np.nanmax(rows.numbers["rating"]))
    rows.top_rating = top
    if top is not None and not options.liked <= top <= 1.5 * options.liked:
        rows.rating_notes = [
            f"The top rating is {top:g}, and ratings count as liked from {min(top, options.liked):g}; "
            f"{option('liked')} changes that."
        ]
