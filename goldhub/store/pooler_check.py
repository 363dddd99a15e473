"""Detection of a connection pooler that shares server connections between clients."""

import psycopg

from goldhub.common.errors import ServiceError

_PROBE_COUNT = 4


def check_dedicated_session(connection: psycopg.Connection, url: str) -> None:
    """Raise ServiceError unless `connection` keeps one server process between transactions. Sets no session state."""
    if _get_server_pid(connection) == connection.info.backend_pid:  # a pooler reports an id of its own
        return
    with psycopg.connect(url) as other_connection:
        pids, other_pids = (
            {_get_server_pid(client) for _ in range(_PROBE_COUNT)} for client in (connection, other_connection)
        )
    # A shared pool either rotates its server connections, or gives both clients the most recently used one.
    if len(pids) > 1 or len(other_pids) > 1 or pids == other_pids:
        raise ServiceError(
            "The database URL names a connection pooler in transaction or statement mode. Goldhub's session settings "
            "and job locks would pass to the pooler's other clients. Connect directly, or use a pool in session mode "
            "(PgBouncer: pool_mode = session)."
        )


def _get_server_pid(connection: psycopg.Connection) -> int:
    connection.autocommit = True
    [(pid,)] = connection.execute("select pg_backend_pid()", prepare=False)
    connection.autocommit = False
    return pid
