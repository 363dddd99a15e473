"""Migration of a database to this release's schema."""

from pathlib import Path

import sqlalchemy

from goldhub import migrations
from goldhub.common.errors import ServiceError

_MIGRATIONS_DIRECTORY = Path(migrations.__file__).parent
_MIN_SERVER_VERSION = 15
# schema_privilege: current_schema() is null if the role may use no schema on its search path.
_SCHEMA_PRIVILEGE = """select quote_ident(coalesce(current_schema(), 'public')), quote_ident(current_user),
    has_schema_privilege(current_schema(), 'create')"""


def list_revisions() -> list[str]:
    """Return the schema revisions in order. They are numbered, so the version check need not import Alembic."""
    return sorted(path.name[:4] for path in (_MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py"))


def _is_current(connection: sqlalchemy.Connection) -> bool:
    execute = connection.exec_driver_sql
    if not execute("select to_regclass('goldhub_version')").scalar():
        return False
    stored_revision = execute("select version_num from goldhub_version").scalar()
    if stored_revision not in list_revisions():
        raise ServiceError(
            f"This hub was written by a newer Goldhub (store format {stored_revision}). Upgrade Goldhub to open it."
        )
    return stored_revision == list_revisions()[-1]


def _check_server(connection: sqlalchemy.Connection) -> None:
    version = connection.dialect.server_version_info or (0,)
    if version < (_MIN_SERVER_VERSION,):
        raise ServiceError(f"PostgreSQL {version[0]} is too old: Goldhub needs {_MIN_SERVER_VERSION} or later.")
    if connection.exec_driver_sql("show server_encoding").scalar() != "UTF8":
        raise ServiceError("The hub's database must be UTF-8: create it with ENCODING 'UTF8'.")
    _check_schema_privilege(connection)


def _check_schema_privilege(connection: sqlalchemy.Connection) -> None:
    schema_name, role_name, can_create = connection.exec_driver_sql(_SCHEMA_PRIVILEGE).one()
    if not can_create:
        raise ServiceError(
            f"The role {role_name} may not create tables in the schema {schema_name}. As the schema's owner, run "
            f"this in the hub's database: GRANT USAGE, CREATE ON SCHEMA {schema_name} TO {role_name};"
        )


def migrate_database(engine: sqlalchemy.Engine) -> None:
    with engine.begin() as connection:
        if _is_current(connection):
            return
    with engine.begin() as connection:
        _check_server(connection)
        connection.exec_driver_sql("select pg_advisory_xact_lock(hashtextextended('migration', 0))")
        if not _is_current(connection):  # another process may have migrated while we waited for the lock
            upgrade_schema(connection)


def upgrade_schema(connection: sqlalchemy.Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS_DIRECTORY).replace("%", "%%"))
    command.upgrade(config, revision)
