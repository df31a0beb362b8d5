"""The tables as they are today. A change here needs a new file in migrations/versions."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

VERSION_TABLE = "sparrec_version"
metadata = MetaData()


def _numbered(name: str, *parts: Column | Index) -> Table:
    """A table whose rows are numbered in the order of writing. No number is used twice."""
    number = Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    return Table(name, metadata, number, *parts, sqlite_autoincrement=True)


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
    Index("sparrec_lists_by_user", "user_id"),
    Index("sparrec_lists_once", "list_id", unique=True),
)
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
