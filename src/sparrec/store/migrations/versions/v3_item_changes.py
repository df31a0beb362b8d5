"""The live values of items' columns."""

from alembic import op
from sqlalchemy import Column, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("sparrec_items", Column("changes", Text))
