"""The tables as they are today. A change here needs a new file in migrations/versions."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    literal_column,
    text,
    true,
)

VERSION_TABLE = "sparrec_version"
metadata = MetaData()


def _numbered(name: str, *parts: Column | Index) -> Table:
    """A table whose rows are numbered in the order of writing. No number is used twice."""
    number = Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    return Table(name, metadata, number, *parts, sqlite_autoincrement=True)


def _keyed(name: str, keys: dict[str, type], values: dict[str, type]) -> Table:
    columns: list[Column] = [
        Column(column, kind, primary_key=column in keys, nullable=False) for column, kind in (keys | values).items()
    ]
    return Table(name, metadata, *columns, sqlite_with_rowid=False)


def second_of(table: Table) -> ColumnElement[int]:
    """Retention's index is on this. PostgreSQL might search one on the time itself for a user's latest events."""
    return table.c.timestamp // literal_column("1000000", Integer)


_QUOTING = text("list_id IS NOT NULL")
_DAILY: dict[str, type] = {"day": BigInteger, "placement": Text, "model": Text}  # days count from 1970; "" is for none
OUTCOMES: dict[str, type] = {"clicks": BigInteger, "purchases": BigInteger, "revenue": Double, "unpriced": BigInteger}

events = _numbered(
    "sparrec_events",
    Column("user_id", Text, nullable=False),
    Column("item_id", Text, nullable=False),
    Column("event", Text),
    Column("timestamp", BigInteger, nullable=False),
    Column("rating", Double),
    Column("session_id", Text),
    Column("order_id", Text),
    Column("quantity", Double),
    Column("price", Double),
    Column("list_id", Text),
    Column("position", Integer),
    Column("event_id", Text),
    Column("received", BigInteger, nullable=False),
    Column("context", Text),  # a JSON object of texts
    Column("unknown_item", Boolean),  # to the server that took it; null if none did
    Index(
        "sparrec_events_from_lists", "user_id", "item_id", "timestamp", sqlite_where=_QUOTING, postgresql_where=_QUOTING
    ),
    Index("sparrec_events_by_user", "user_id", "timestamp"),
    Index("sparrec_events_once", "event_id", unique=True),
)
lists = _numbered(
    "sparrec_lists",
    Column("list_id", Text, nullable=False),
    Column("user_id", Text),
    Column("model", Text, nullable=False),
    Column("timestamp", BigInteger, nullable=False),
    Column("items", Text, nullable=False),  # a JSON array, as is the next
    Column("propensities", Text, nullable=False),
    Column("placement", Text),
    Column("kind", Text, nullable=False, server_default="recommend"),
    Column("in_test", Boolean, nullable=False, server_default=true()),
    Column("fallback", Boolean),
    Column("milliseconds", Double),
    Index("sparrec_lists_by_user", "user_id"),
    Index("sparrec_lists_once", "list_id", unique=True),
)
Index("sparrec_events_by_age", second_of(events))
Index("sparrec_lists_by_age", second_of(lists))
shares = _numbered(
    "sparrec_shares", Column("since", BigInteger, nullable=False), Column("shares", Text, nullable=False)
)
erasures = _numbered(
    "sparrec_erasures", Column("fingerprint", Text, nullable=False), Column("timestamp", BigInteger, nullable=False)
)
users = Table(
    "sparrec_users",
    metadata,
    Column("user_id", Text, primary_key=True),
    Column("attributes", Text, nullable=False),  # a JSON object
)
items = Table(
    "sparrec_items",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("attributes", Text),  # a JSON object
    Column("available", Boolean, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("changes", Text),  # a JSON object
    Index("sparrec_items_by_revision", "revision"),
)

# What `counting` sums up from the lists and events, and what outlives them.
daily_lists = _keyed(  # a row for each bound in milliseconds that some lists kept to
    "sparrec_daily_lists", _DAILY | {"latency": Double}, dict.fromkeys(["lists", "fallbacks"], BigInteger)
)
daily_events = _keyed(  # `unknown` of the `checked` events were on an unknown item
    "sparrec_daily_events", _DAILY, OUTCOMES | dict.fromkeys(["events", "checked", "unknown"], BigInteger)
)
shown_items = _keyed("sparrec_shown_items", {"model": Text, "item_id": Text}, {"day": BigInteger})  # the last one
test_users = _keyed(
    "sparrec_test_users", {"test": BigInteger, "user_id": Text}, {"model": Text, "since": BigInteger} | OUTCOMES
)
test_sums = _keyed(  # over the users, of each outcome
    "sparrec_test_sums",
    {"test": BigInteger, "model": Text, "measure": Text},
    {"users": BigInteger, "total": Double, "squares": Double, "active": BigInteger},
)
event_stages = _keyed("sparrec_event_stages", {"event": Text}, {"stage": Text})
marks = _keyed("sparrec_marks", {"name": Text}, {"value": BigInteger})
