"""Which column of the events plays which role, where neither the user nor a known layout says."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from sparrec.data import ReadOptions
from sparrec.io import id_columns, order_status, outcome_columns
from sparrec.io.columns import (
    EVENT_ROLES,
    assign_roles,
    first_of,
    matching,
    named_for,
    plain,
)
from sparrec.io.known_layouts import KnownLayout
from sparrec.io.nested import leaf_names
from sparrec.io.options import Reading
from sparrec.io.shape import Shape
from sparrec.io.table import Table
from sparrec.io.time_column import sequence_column, time_columns
from sparrec.io.times import join_date_and_time
from sparrec.spelling import option

MOST_JUDGED = 200  # unused columns
_ITEM_ROLES = ("quantity", "price", "title")  # the fields that count in the record of a single item
LINE_ROLES = (*_ITEM_ROLES, "event", "rating", "session_id", "order_id")


def roles_by_name(table: Table, chosen: Mapping[str, str], hidden: Sequence[str] = ()) -> dict[str, str]:
    roles = assign_roles(table.name, table.frame.columns, EVENT_ROLES, chosen, hidden)
    if "event" in roles and "click" in roles:
        del roles["event" if chosen.get("click") and not chosen.get("event") else "click"]
    return roles


def layout_columns(layout: KnownLayout, headers: Sequence[str]) -> dict[str, str]:
    found = {role: first_of(names, headers) if names else "" for role, names in layout.columns.items()}
    return {role: header for role, header in found.items() if header is not None}


class RoleFinder:
    def __init__(self, sample: Table, written: Table, reading: Reading, shape: Shape) -> None:
        self.sample, self.reading, headers = sample, reading, sample.frame.columns
        given = reading.columns_for(written, headers)
        taken = {found for role, header in given.items() if role != "user_id" for found in matching(header, headers)}
        self.chosen = {role: h for role, h in layout_columns(shape.layout, headers).items() if h not in taken} | given
        self.is_user_chosen = "user_id" in self.chosen
        self.lists = [header for lists in shape.lists for header in lists]
        # Fields of records take no role by their names where a column could, so they make no name ambiguous.
        self.nested = [h for h in headers if "." in h and h not in written.frame.columns]
        self.date_and_time: tuple[str, str] | None = None
        self.notes: list[str] = []

    def roles(self, *without: str) -> dict[str, str]:
        return roles_by_name(self.sample, dict.fromkeys(without, "") | self.chosen, self.nested)

    def by_values(self) -> None:
        self._ids()
        item = first_of(self.chosen.get("item_id", ""), self.sample.frame.columns)
        if item and self.sample.frame[item].count():  # rows without one are no events, and say nothing of them
            self.sample = self.sample.select(self.sample.frame[item].is_not_null().to_numpy())
        self._fields_beside_the_item()
        self._order()
        self._time()
        roles = self.roles()
        if "item_id" not in roles:
            return
        if "click" not in roles and self._lacks_events(roles):
            self._fill("event", lambda free: outcome_columns.event_column(self.sample, free, roles, self._options))
        if "quantity" not in roles:
            self._fill("quantity", lambda free: outcome_columns.quantity_column(self.sample, free))
        self._status(self.roles())
        self._fill("sequence", lambda free: sequence_column(self.sample, free, roles))
        if self.reading.like is None:  # only the reader of a first log can answer
            self._ask(self.roles())

    def _order(self) -> None:
        if "order_id" not in self.chosen and len(named := self._named("order_id", ())) > 1:
            self.chosen["order_id"] = id_columns.order_column(self.sample, named)
        elif "order_id" not in self.roles("timestamp"):
            self._fill("order_id", lambda free: id_columns.other_order_column(self.sample, free, self.lists))

    def _status(self, roles: Mapping[str, str]) -> None:
        has_orders, quantity = bool({"order_id", "quantity"} & {*roles}), roles.get("quantity")
        self._fill("status", lambda free: next(iter(order_status.status_columns(self.sample, free, has_orders)), None))
        for role in ("returned", "cancelled") if has_orders and self.chosen.get("status") != "" else ():
            self._fill(role, partial(order_status.mark_column, self.sample, role=role, quantity=quantity))

    def _ask(self, roles: Mapping[str, str]) -> None:
        """About what a row is, only where nothing else says so."""
        if "user_id" in roles and not self.is_user_chosen:
            self.notes += id_columns.user_doubts(self.sample, self._unused(roles), roles)
        is_told = {"event", "click", "line_total"} & set(roles) or "" in map(
            self.chosen.get, ("quantity", "line_total")
        )
        if not is_told:
            outcome_columns.check_signs(self.sample, self._unused(roles), roles)
            self.notes += outcome_columns.doubts(self.sample, self._unused(roles), roles)

    @property
    def _options(self) -> ReadOptions:
        return self.reading.options

    def _lacks_events(self, roles: Mapping[str, str]) -> bool:
        if "event" not in roles or named_for("event", [roles["event"]], vague=False):
            return "event" not in roles
        return outcome_columns.holds_no_events(self.sample, roles["event"], self._options)

    def _fill(self, role: str, find: Callable[[Sequence[str]], str | None]) -> None:
        if role not in self.chosen and (header := find(self._unused(self.roles("timestamp")))):
            self._take(role, header)

    def _take(self, role: str, header: str) -> None:
        self.chosen[role] = header
        self.notes.append(
            f"The column {header!r} takes the role {role}, by its values; "
            f"{option('columns', {role: ''})} does without it."
        )

    def _unused(self, roles: Mapping[str, str]) -> list[str]:
        earlier = self.reading.like.report.unused if self.reading.like else []
        spoken_for = {*map(plain, (*roles.values(), *self._options.context, *earlier))}
        return [header for header in self.sample.frame.columns if plain(header) not in spoken_for][:MOST_JUDGED]

    def _named(self, role: str, fields: Sequence[str]) -> list[str]:
        """The free columns with one of the role's names or, failing that, these fields."""
        headers = self.sample.frame.columns
        taken = {found for header in self.chosen.values() for found in matching(header, headers)}
        free = [header for header in headers if header not in taken and header not in self.nested]
        return named_for(role, free) or named_for(role, [h for h in fields if h not in taken], leaf_names)

    def _ids(self) -> None:
        fields = [header for header in self.sample.frame.columns if "." in header or header in self.lists]
        if "user_id" not in self.chosen and (named := self._named("user_id", fields)):
            self.chosen["user_id"] = id_columns.user_column(self.sample, named) if named[1:] else named[0]
        if "item_id" in self.chosen:
            return
        named = self._named("item_id", fields)
        others = [header for header in self._unused(self.chosen) if header not in named and not self.reading.like]
        if named:
            self.chosen["item_id"] = id_columns.item_column(self.sample, named, others)
        elif header := id_columns.sole_item_column(self.sample, others):
            self.chosen["item_id"] = header

    def _fields_beside_the_item(self) -> None:
        item = first_of(self.chosen.get("item_id", ""), self.sample.frame.columns) or ""
        record = item.rpartition(".")[0]
        if self.lists and not item.startswith(self.lists[0]):  # the list is of users
            record = self.lists[-1]
        beside = [
            h for h in self.sample.frame.columns if h.rpartition(".")[0] == record and (record or h in self.lists)
        ]
        of_item = named_for("item_id", [record.rpartition(".")[2]]) and record not in self.lists
        for role in _ITEM_ROLES if of_item else LINE_ROLES:
            if role not in self.chosen and not self._named(role, ()):
                named = named_for(role, beside, leaf_names, vague=role == "title")
                if named := [header for header in named if header not in self.chosen.values()]:
                    self.chosen[role] = named[0]

    def _time(self) -> None:
        if "timestamp" in self.chosen:
            return
        roles = self.roles("timestamp")
        named = self._named("timestamp", [h for h in self.lists if h in self.sample.frame.columns])
        unused = [header for header in self._unused(roles) if header not in named]
        found = time_columns(self.sample, named, unused, roles, self._options.time_format)
        if len(found) == 2:
            self.date_and_time = found[0], found[1]
            self.sample = join_date_and_time(self.sample, *found)
        if any(header not in named for header in found):
            self._take("timestamp", " ".join(found))
        elif found:
            self.chosen["timestamp"] = " ".join(found)
