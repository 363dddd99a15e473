"""Run by Alembic, on the connection that `store.schema.upgrade` was given."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="goldhub_version")
with context.begin_transaction():
    context.run_migrations()
