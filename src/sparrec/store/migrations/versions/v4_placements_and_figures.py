"""Lists' placements, the daily figures, and indexes for attribution and retention. A server fills the figures later."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Text, text, true

revision = "4"
down_revision = "3"


def upgrade() -> None:
    def create(name: str, keys: dict[str, type], values: dict[str, type]) -> None:
        columns: list[Column] = [
            Column(column, kind, primary_key=column in keys, nullable=False) for column, kind in (keys | values).items()
        ]
        op.create_table(name, *columns, sqlite_with_rowid=False)

    op.add_column("sparrec_events", Column("unknown_item", Boolean))
    op.add_column("sparrec_lists", Column("placement", Text))
    op.add_column("sparrec_lists", Column("kind", Text, nullable=False, server_default="recommend"))
    op.add_column("sparrec_lists", Column("in_test", Boolean, nullable=False, server_default=true()))
    op.add_column("sparrec_lists", Column("fallback", Boolean))
    op.add_column("sparrec_lists", Column("milliseconds", Double))

    quoting = text("list_id IS NOT NULL")
    op.create_index(
        "sparrec_events_from_lists",
        "sparrec_events",
        ["user_id", "item_id", "timestamp"],
        sqlite_where=quoting,
        postgresql_where=quoting,
    )
    for table in ("sparrec_events", "sparrec_lists"):
        op.create_index(f"{table}_by_age", table, [text('("timestamp" / 1000000)')])

    daily = {"day": BigInteger, "placement": Text, "model": Text}
    outcomes = {"clicks": BigInteger, "purchases": BigInteger, "revenue": Double, "unpriced": BigInteger}
    create("sparrec_daily_lists", daily | {"latency": Double}, dict.fromkeys(["lists", "fallbacks"], BigInteger))
    create("sparrec_daily_events", daily, outcomes | dict.fromkeys(["events", "checked", "unknown"], BigInteger))
    create("sparrec_shown_items", {"model": Text, "item_id": Text}, {"day": BigInteger})
    create("sparrec_test_users", {"test": BigInteger, "user_id": Text}, {"model": Text, "since": BigInteger} | outcomes)
    sums = {"users": BigInteger, "total": Double, "squares": Double, "active": BigInteger}
    create("sparrec_test_sums", {"test": BigInteger, "model": Text, "measure": Text}, sums)
    create("sparrec_event_stages", {"event": Text}, {"stage": Text})
    create("sparrec_marks", {"name": Text}, {"value": BigInteger})
