"""What Alembic runs for an upgrade."""

from alembic import context

from sparrec.store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
