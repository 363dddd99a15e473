"""Connections to an external database, by its SQLAlchemy URL."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from goldhub.common.errors import GoldhubError, InputError, UsageError
from goldhub.common.urls import get_scheme, redact_url

LIBPQ_SCHEMES = ("postgresql", "postgres")
MYSQL_DIALECTS = ("mysql", "mariadb")

_EXTRAS_BY_MODULE = {"pymysql": "mysql"}
_MYSQL_READ_ONLY_STATEMENTS = (
    "set session net_write_timeout = 3600",  # the server would drop a reader that pauses for 60 s
    "start transaction read only",
)
_READ_ONLY_STATEMENTS = {
    **dict.fromkeys(MYSQL_DIALECTS, _MYSQL_READ_ONLY_STATEMENTS),
    "postgresql": ("set transaction read only",),
    "sqlite": ("pragma query_only = true",),
}


@contextmanager
def open_connection(
    url: str, label: str, *, read_only: bool, error_type: type[GoldhubError] = InputError
) -> Iterator[sa.Connection]:
    """Yield a connection whose transaction is rolled back unless the caller commits it.

    A database error is raised as `error_type`, with `label` as its subject.
    """
    engine = _create_engine(url, read_only)
    try:
        with engine.connect() as connection:
            for statement in _READ_ONLY_STATEMENTS.get(engine.dialect.name, ()) if read_only else ():
                connection.exec_driver_sql(statement)
            yield connection
    except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        # SQLAlchemy's own message adds the statement and its parameters.
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        raise error_type(f"{label} cannot be {'read' if read_only else 'written'}: {cause}") from None
    finally:
        engine.dispose()


def parse_database_url(url: str) -> sa.URL:
    try:
        parsed_url = sa.make_url(url)
        if "@" not in (parsed_url.host or ""):
            return parsed_url
    except sa.exc.ArgumentError, ValueError:  # the message can contain the password
        pass
    raise UsageError("A database URL must look like mysql://user:password@host/database, with an @ written as %40.")


def _create_engine(url: str, read_only: bool) -> sa.Engine:
    if get_scheme(url) in LIBPQ_SCHEMES:
        from goldhub.store.external_database import connect_external_database

        return sa.create_engine("postgresql+psycopg://", creator=partial(connect_external_database, url))
    parsed_url, connect_arguments = parse_database_url(url), dict[str, Any]()
    if parsed_url.drivername in MYSQL_DIALECTS:
        parsed_url = parsed_url.set(drivername="mysql+pymysql")  # this dialect also serves MariaDB
    elif parsed_url.drivername == "sqlite":
        if read_only and not (parsed_url.query.get("uri") or Path(parsed_url.database or "").is_file()):
            raise InputError(f"There is no file {parsed_url.database}.")  # connecting would create it
        connect_arguments = {"autocommit": False}  # so that a transaction includes its DDL
    try:
        return sa.create_engine(parsed_url, connect_args=connect_arguments)
    except sa.exc.NoSuchModuleError:
        raise UsageError(
            f'{redact_url(url)}: "{parsed_url.drivername}" is neither a file system of fsspec nor an installed '
            "SQLAlchemy dialect."
        ) from None
    except ImportError as error:
        extra = _EXTRAS_BY_MODULE.get(error.name or "")
        advice = f"Install goldhub[{extra}]." if extra else f"Install the package that provides {error.name}."
        raise UsageError(f"{redact_url(url)} needs a driver that is not installed. {advice}") from None
