"""Events, served lists, A/B shares, erasures and items."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    def create(name: str, required: dict[str, type], optional: dict[str, type]) -> None:
        columns: list[Column] = [Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)]
        columns += [Column(column, kind, nullable=column in optional) for column, kind in (required | optional).items()]
        op.create_table(name, *columns, sqlite_autoincrement=True)

    create(
        "sparrec_events",
        {"user_id": Text, "item_id": Text, "timestamp": BigInteger, "received": BigInteger},
        dict.fromkeys(["event", "session_id", "order_id", "list_id", "event_id"], Text)
        | {"rating": Double, "quantity": Double, "price": Double, "position": Integer},
    )
    create(
        "sparrec_lists",
        {"list_id": Text, "model": Text, "timestamp": BigInteger, "items": Text, "propensities": Text},
        {"user_id": Text},
    )
    create("sparrec_shares", {"since": BigInteger, "shares": Text}, {})
    create("sparrec_erasures", {"fingerprint": Text, "timestamp": BigInteger}, {})
    op.create_table(
        "sparrec_items",
        Column("item_id", Text, primary_key=True),
        Column("attributes", Text),
        Column("available", Boolean, nullable=False),
        Column("revision", BigInteger, nullable=False),
    )
    op.create_index("sparrec_events_by_user", "sparrec_events", ["user_id", "timestamp"])
    op.create_index("sparrec_events_once", "sparrec_events", ["event_id"], unique=True)
    op.create_index("sparrec_lists_by_user", "sparrec_lists", ["user_id"])
    op.create_index("sparrec_lists_once", "sparrec_lists", ["list_id"], unique=True)
    op.create_index("sparrec_items_by_revision", "sparrec_items", ["revision"])
