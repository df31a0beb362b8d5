"""Events' context, and users' attributes."""

from alembic import op
from sqlalchemy import Column, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("sparrec_events", Column("context", Text))
    op.create_table(
        "sparrec_users", Column("user_id", Text, primary_key=True), Column("attributes", Text, nullable=False)
    )
