"""A store's events as a table, with or without the lists that the server recorded."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import polars as pl

from sparrec.data.clock import SECOND
from sparrec.io.columns import matching
from sparrec.io.table import Table

if TYPE_CHECKING:
    from sparrec.store import Store

_TYPES = {str: pl.String, int: pl.Int64, float: pl.Float64}
_OF_EVENTS = ["user_id", "item_id", "event", "timestamp", "rating", "session_id", "order_id", "quantity", "price"]
REREAD = 100_000  # events before the cursor, with their lists, as a model file holds no lists to replay

Cursor = dict[str, list[int]]  # as in `ReadReport`


@dataclass(frozen=True, eq=False)
class StoreTable(Table):
    """The rows that have a propensity are those of recorded lists."""

    added_items: list[dict[str, Any]] = field(default_factory=list)
    users: list[dict[str, Any]] = field(default_factory=list)  # an id and attributes each
    context_names: list[str] = field(default_factory=list)  # all that events have, once any is asked for
    erased: frozenset[str] = frozenset()  # users' fingerprints
    erasures: dict[str, int] = field(default_factory=dict)  # as in `ReadReport`; also those from before the cursor
    cursor: Cursor = field(default_factory=dict)


def read_store(
    url: str, impressions: bool, visit_gap: float, context: Sequence[str] = (), after: Cursor | None = None
) -> StoreTable:
    """With `after`, only the events and erasures that follow it.

    Where the row that it names is gone or another, the store may be another too, and all its rows are read.
    """
    from sparrec.store import Store, schema

    with Store(url, create=False) as store:
        cursor = {name: mark for name, mark in (after or {}).items() if _holds(store, name, mark)}
        # Erasures come first, so that one made meanwhile is left for the next reading.
        erasures, applied = store.erasures_after(), cursor.get("erasures", [0])[0]
        last = max(0, cursor.get("events", [0])[0] - REREAD * impressions)
        columns = ["id", "received", *_OF_EVENTS] + ["list_id", "position"] * impressions + ["context"] * bool(context)
        frame = stored(store, "events", columns, schema.events.c.id > last)
        if len(frame):
            cursor["events"] = list(frame.select("id", "received").row(-1))
        if erasures:
            cursor["erasures"] = [erasures[-1].cursor, erasures[-1].timestamp]
        # A list from before the first of these events would seem to have had no reaction.
        of_late = [schema.lists.c.timestamp >= frame["received"][0]] if last and len(frame) else []
        frame = frame.drop("id", "received")
        frame, names = _with_context(frame, context) if context else (frame, [])
        if impressions:
            of_a_policy = schema.lists.c.kind == "recommend"  # related items and audiences follow none
            columns = ["list_id", "user_id", "timestamp", "items", "propensities"]
            lists = stored(store, "lists", columns, of_a_policy, *of_late)
            frame = _with_lists(frame, lists, visit_gap)
        added = [
            {"item_id": item.item_id} | item.attributes | (item.changes or {})
            for item in store.items_after()
            if item.attributes is not None
        ]
        users = [own | {"user_id": user} for user, own in store.user_attributes().items()]
    if len(frame):
        frame = frame.select(column for column in frame if column.count()).with_columns(
            _numbers_if_all(frame["user_id"]),
            _numbers_if_all(frame["item_id"]),
            pl.col("timestamp").cast(pl.Datetime("us", "UTC")),
        )
    return StoreTable(
        store.name,
        frame,
        added_items=added,
        users=users,
        context_names=names,
        erased=frozenset(erasure.fingerprint for erasure in erasures if erasure.cursor > applied),
        erasures={erasure.fingerprint: erasure.timestamp for erasure in erasures},
        cursor=cursor,
    )


def stored(store: "Store", name: str, columns: Sequence[str], *conditions: Any) -> pl.DataFrame:
    """Those columns of the store's `events` or `lists`, in the order of storing."""
    from sparrec.store import schema

    table = getattr(schema, name)
    types = {column: _TYPES[table.c[column].type.python_type] for column in columns}
    query = table.select().with_only_columns(*(table.c[column] for column in columns)).order_by(table.c.id)
    parts = store.scan(query.where(*conditions))
    chunks = (pl.DataFrame(list(zip(*rows, strict=True)), types, orient="col") for rows in parts)
    return pl.concat([pl.DataFrame(schema=types), *chunks])


def _holds(store: "Store", name: str, mark: list[int]) -> bool:
    """Whether that table has the row of this id, stored at this time."""
    from sparrec.store import schema

    column = {"events": "received", "erasures": "timestamp"}[name]
    return stored(store, name, ["id", column], getattr(schema, name).c.id == mark[0]).rows() == [tuple(mark)]


def _with_context(events: pl.DataFrame, wanted: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
    """With a column for each wanted name in the events' context. Also gives all the names that occur there."""
    texts = events["context"].drop_nulls().unique(maintain_order=True)
    contexts, cells, events = list(map(json.loads, texts)), events["context"], events.drop("context")
    names = sorted(set().union(*contexts))
    for name in (name for name in wanted if name not in events.columns):
        spellings = [other for other in names if matching(name, [other])]
        values = [next((own[key] for key in spellings if key in own), None) for own in contexts]
        events = events.with_columns(
            cells.replace_strict(texts, pl.Series(values, dtype=pl.String), default=None).alias(name)
        )
    return events, names


def _with_lists(events: pl.DataFrame, lists: pl.DataFrame, visit_gap: float) -> pl.DataFrame:
    """An impression for each item of each list, ahead of the events that quote the list."""
    reactions = events.group_by("list_id").agg(reactor=pl.col("user_id").first(), reacted=pl.col("timestamp").min())
    lists = lists.join(reactions, on="list_id", how="left", maintain_order="left").with_columns(
        user_id=pl.coalesce("user_id", "reactor", "anonymous-" + pl.col("list_id")),
        timestamp=pl.min_horizontal("timestamp", "reacted"),  # a visitor's clock may be behind
    )
    # A list is part of the visit around it, or else each list would end one.
    sessions = events.select("user_id", "timestamp", "session_id").sort("timestamp")
    lists = lists.sort("timestamp", maintain_order=True).join_asof(
        sessions,
        on="timestamp",
        by="user_id",
        strategy="nearest",
        tolerance=int(min(visit_gap * 60 * SECOND, 2**62)),
        check_sortedness=False,
    )
    items = pl.col("items").str.json_decode(pl.List(pl.String))
    shown = lists.filter(pl.col("items") != "[]").select(
        "user_id",
        "timestamp",
        "session_id",
        "list_id",
        event=pl.lit("impression"),
        item_id=items,
        position=pl.int_ranges(1, items.list.len() + 1),
        propensity=pl.col("propensities").str.json_decode(pl.List(pl.Float64)),
    )
    # The server knows where it put an item, so a reaction's own word on that is dropped.
    recorded = pl.col("list_id").is_in(lists["list_id"].implode()).fill_null(False)
    events = events.with_columns(position=pl.when(~recorded).then("position"))
    return pl.concat([shown.explode("item_id", "position", "propensity"), events], how="diagonal")


def _numbers_if_all(ids: pl.Series) -> pl.Series:
    """As in a text file, ids are numbers if each of them reads back unchanged."""
    numbers = ids.cast(pl.Int64, strict=False)
    return numbers if numbers.cast(pl.String).equals(ids) else ids
