"""A hub's database: connections, transactions and revisions."""

import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import sqlalchemy
from psycopg.rows import dict_row
from sqlmodel import Session

from goldhub.common.errors import InputError, ServiceError, TransientError
from goldhub.common.timestamps import EPOCH
from goldhub.model.access import FULL_ACCESS, Access
from goldhub.model.project import Project
from goldhub.store import binary_copy, schema
from goldhub.store.cache import VersionedCache
from goldhub.store.pooler_check import check_dedicated_session

MIN_REVISION_TIME = EPOCH  # earlier than any revision

ERASURE_LOCK = "erasure"  # held exclusively by an erasure, and shared by every writer of record values

_RETRY_DELAYS_SECONDS = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8)
_TRANSIENT_ERRORS = (
    psycopg.errors.DeadlockDetected,
    psycopg.errors.SerializationFailure,
    psycopg.errors.AdminShutdown,
    psycopg.errors.CrashShutdown,
    psycopg.errors.CannotConnectNow,
    psycopg.errors.TooManyConnections,
    psycopg.errors.ConnectionException,
    psycopg.errors.ConnectionFailure,
)

# libpq gives no SQLSTATE for a failed connection, so only the message shows that a retry cannot succeed.
_LOGIN_REJECTION_PATTERN = re.compile(
    r"[^:\n]*(authentication failed|no password supplied|pg_hba\.conf|does not exist|permission denied for database"
    r"|not permitted to log in|no such (user|database))[^\n]*"
)

# Server defaults must not change results. psycopg parses timestamps only in these styles, and a transaction that
# acquires a lock must see what the previous holder committed.
_SESSION_SETTINGS = """
set timezone = 'UTC'; set datestyle = 'ISO, MDY'; set intervalstyle = postgres; set extra_float_digits = 1;
set standard_conforming_strings = on; set default_transaction_isolation = 'read committed';
set jit = off; set random_page_cost = 1.1; set work_mem = '64MB'
"""

# Revision times are assigned under a lock that is held until commit, so they are in commit order: a reader that sees a
# revision sees every earlier one.
_SET_REVISION_TIME = """
update revision
set at = greatest(clock_timestamp(), (select max(at) from revision) + interval '1 microsecond')
where id = %(id)s
"""


@dataclass(frozen=True)
class Author:
    """The user, job and step that are recorded on a revision."""

    user: str
    job_id: str | None = None
    flow: str | None = None
    step: str | None = None  # a step's name, or a steward's action
    step_id: str | None = None


class Transaction:
    """A database transaction. Queries take named parameters, `%(name)s`; a NumPy array is bound as bigint[]."""

    def __init__(self, store: Store, connection: sqlalchemy.Connection, author: Author | None) -> None:
        self.store = store
        self.connection = connection
        self.driver_connection: psycopg.Connection = connection.connection.driver_connection  # type: ignore[assignment]
        self.author = author
        self.access = FULL_ACCESS  # restricts what document queries return
        self.cache: dict[Any, Any] = {}  # query results that cannot change within the transaction
        self.commit_callbacks: list[Callable[[], None]] = []  # called only after a commit; must not raise
        self.inserted_rows: list[pa.Table] = []  # inserted document rows, for a RowCache

    @cached_property
    def session(self) -> Session:
        """The session for SQLModel tables, flushed on commit."""
        return Session(self.connection, expire_on_commit=False)

    @cached_property
    def revision(self) -> int:
        """This transaction's revision id, inserted on first use so that a transaction with no writes adds no
        revision.
        """
        assert self.author, "a transaction that writes documents needs an author"
        return self.fetch_value(
            """insert into revision ("user", job_id, flow, step, step_id)
            values (%(user)s, %(job_id)s, %(flow)s, %(step)s, %(step_id)s) returning id""",
            **asdict(self.author),
        )

    def execute(self, query: Any, /, **parameters: Any) -> psycopg.Cursor[Any]:
        return self.driver_connection.execute(query, parameters or None)

    def fetch_prepared(self, query: str, /, **parameters: Any) -> list[Any]:
        """Return the rows of `query` as a prepared statement, for lookups of a few keys where planning costs more than
        execution.
        """
        return self.driver_connection.execute(
            _hide_arrays_from_planner(query), parameters, prepare=True, binary=True
        ).fetchall()

    def fetch_value(self, query: Any, /, **parameters: Any) -> Any:
        """Return the first column of the first row, or None."""
        row = self.execute(query, **parameters).fetchone()
        return row[0] if row else None

    def fetch_rows(self, query: Any, /, **parameters: Any) -> list[dict[str, Any]]:
        return self.driver_connection.cursor(row_factory=dict_row).execute(query, parameters or None).fetchall()

    def stream_tables(
        self, query: str, columns: pa.Schema | Mapping[str, Any], /, **parameters: Any
    ) -> Iterator[pa.Table]:
        """Yield the rows of `query` as Arrow tables.

        Each SQL type must match its type in `columns` exactly: int64 is bigint, string is text.
        """
        return binary_copy.copy_out(self.driver_connection, query, parameters, pa.schema(columns))

    def fetch_table(self, query: str, columns: pa.Schema | Mapping[str, Any], /, **parameters: Any) -> pa.Table:
        return pa.concat_tables(
            list(self.stream_tables(query, columns, **parameters)) or [pa.schema(columns).empty_table()]
        )

    def fetch_ints(self, query: str, /, **parameters: Any) -> np.ndarray:
        """Return the single bigint column of `query` as a NumPy array."""
        return self.fetch_table(query, {"n": pa.int64()}, **parameters)["n"].to_numpy()

    def copy_rows(self, table: str, rows: pa.Table) -> None:
        binary_copy.copy_in(self.driver_connection, table, rows)

    def acquire_lock(self, name: str, *, shared: bool = False) -> None:
        """Acquire the advisory lock `name`, exclusive unless `shared`, and hold it until the transaction ends."""
        lock_function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        self.execute(f"select {lock_function}(hashtextextended(%(name)s, 0))", name=name)

    def get_latest_revision_time(self) -> datetime:
        """Return the time of the latest visible revision. No revision can later appear at or before it."""
        return self.fetch_value("select max(at) from revision") or MIN_REVISION_TIME

    @property
    def has_written(self) -> bool:
        return "revision" in vars(self)

    def _prepare_commit(self) -> None:
        if "session" in vars(self):
            self.session.flush()
        if self.has_written:
            self.acquire_lock("revision time")
            self.execute(_SET_REVISION_TIME, id=self.revision)


class Store:
    """A thread-safe connection pool. The constructor migrates the database to this release's schema."""

    is_dry_run = False  # if true, no other connection ever sees its writes

    def __init__(self, url: str, project: Project | None = None) -> None:
        self.url = url
        self.project = project  # provides the modules that stored match and merge rules reference
        self.cache = VersionedCache()
        self._unavailable_since: float | None = None  # when the server began to refuse connections
        self._has_checked_pooler = False
        self.engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=self.connect,
            pool_pre_ping=True,
            pool_size=10,
            max_overflow=30,
            pool_timeout=None,
            pool_use_lifo=True,
            hide_parameters=True,
            use_native_hstore=False,
        )
        with translate_errors():
            schema.migrate_database(self.engine)

    def connect(self) -> psycopg.Connection:
        """Open a connection outside the pool, for a lock that outlasts a transaction."""
        # Only `fetch_prepared` prepares statements: other plans depend on array sizes, which vary a million-fold.
        try:
            connection = psycopg.connect(self.url, client_encoding="utf8", prepare_threshold=1 << 62)
        except psycopg.OperationalError as error:
            if rejection := _LOGIN_REJECTION_PATTERN.search(str(error)):
                raise ServiceError(
                    f"PostgreSQL rejected the login: {rejection[0].strip()}. "
                    "Check the user, password and database name in the database URL (GOLDHUB_DATABASE_URL)."
                ) from None
            self._unavailable_since = self._unavailable_since or time.monotonic()
            raise
        self._unavailable_since = None
        if not self._has_checked_pooler:
            try:
                check_dedicated_session(connection, self.url)
            except BaseException:
                connection.close()
                raise
            self._has_checked_pooler = True
        connection.adapters.register_dumper(np.ndarray, binary_copy.IntsDumper)
        connection.execute(_SESSION_SETTINGS)
        connection.commit()
        return connection

    @contextmanager
    def begin_transaction(self, author: Author | None = None) -> Iterator[Transaction]:
        with translate_errors(), self.engine.begin() as connection:
            transaction = Transaction(self, connection, author)
            yield transaction
            transaction._prepare_commit()
        for callback in transaction.commit_callbacks:
            callback()

    @contextmanager
    def open_snapshot(self, access: Access = FULL_ACCESS) -> Iterator[Transaction]:
        """Open a read-only, repeatable-read transaction restricted by `access`."""
        with self.begin_transaction() as transaction:
            transaction.execute("set transaction isolation level repeatable read, read only")
            transaction.access = access
            yield transaction

    @contextmanager
    def begin_dry_run(self, author: Author) -> Iterator[Transaction]:
        """Begin a transaction that is always rolled back, for a preview."""
        with translate_errors(), self.engine.connect() as connection, connection.begin() as outer_transaction:
            yield Transaction(self, connection, author)
            outer_transaction.rollback()

    def run_transaction[Result](self, author: Author | None, operation: Callable[[Transaction], Result]) -> Result:
        """Run `operation` in a transaction, retrying after a write conflict or a brief outage."""

        def run_attempt() -> Result:
            with self.begin_transaction(author) as transaction:
                return operation(transaction)

        return self.call_with_retry(run_attempt)

    def call_with_retry[Result](self, operation: Callable[[], Result]) -> Result:
        """Call `operation`, retrying on TransientError with backoff.

        Once an outage has outlasted the total backoff, later callers fail without waiting again.
        """
        for delay_seconds in _RETRY_DELAYS_SECONDS:
            try:
                return operation()
            except TransientError:
                if (unavailable_since := self._unavailable_since) and time.monotonic() - unavailable_since > sum(
                    _RETRY_DELAYS_SECONDS
                ):
                    raise
                time.sleep(delay_seconds * random.uniform(0.5, 1.5))
        return operation()

    def close(self) -> None:
        self.cache.clear()
        self.engine.dispose()

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_cached_store, (self.url, self.project)


@lru_cache
def _hide_arrays_from_planner(query: str) -> str:
    """Wrap the array parameters of `query` in subqueries; otherwise PostgreSQL replans it for each array size."""
    return re.sub(r"any\((%\(\w+\)s)\)", r"any((select \1)::bigint[])", query)


@lru_cache(maxsize=4)
def _get_cached_store(url: str, project: Project | None) -> Store:
    """Return one Store per process and URL, so that a worker's chunks share a connection pool."""
    return Store(url, project)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Translate driver errors to Goldhub errors. Only the first line is kept, since the details can quote a row."""
    try:
        yield
    except UnicodeEncodeError as original_error:
        if original_error.encoding != "utf-8":
            raise
        raise InputError("Some text is not in the expected encoding: it is not valid Unicode.") from None
    except (psycopg.Error, sqlalchemy.exc.DBAPIError) as original_error:
        error: Any = getattr(original_error, "orig", original_error)
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        if isinstance(error, psycopg.errors.UniqueViolation):
            raise TransientError(f"Another writer got there first ({cause}). Try again.") from None
        if isinstance(error, psycopg.DataError | psycopg.errors.ProgramLimitExceeded):
            raise InputError(f"PostgreSQL cannot take a value: {cause}.") from None
        is_connection_lost = isinstance(error, psycopg.OperationalError) and error.sqlstate is None
        if is_connection_lost or isinstance(error, _TRANSIENT_ERRORS):
            raise TransientError(f"PostgreSQL: {cause}. Check `goldhub status`, then try again.") from None
        raise ServiceError(f"PostgreSQL: {cause}") from None
