"""Background delivery of lineage, with one thread for each endpoint, so that no job waits for a failing endpoint."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from goldhub.common.errors import UsageError
from goldhub.lineage import outbox
from goldhub.lineage.endpoint import Endpoint
from goldhub.lineage.outbox import Backlog
from goldhub.lineage.runs import RunMessage
from goldhub.store import lineage_outbox as stored
from goldhub.store.database import Store
from goldhub.store.outbox_worker import OutboxWorker, SendResult, get_worker

log = logging.getLogger(__name__)


def start_delivery(store: Store) -> None:
    """Start sending in the background and return immediately. Call it after the commit."""
    for worker in _get_workers(store):
        worker.start_sending(store)


def wait_for_delivery(store: Store) -> None:
    """Block until every endpoint has received all messages, has failed or has timed out."""
    workers = _get_workers(store)
    for worker in workers:
        worker.start_sending(store, ignore_retry_delay=True)
    for worker in workers:
        worker.wait_until_idle()


def flush_outbox(store: Store, *, retry_refused: bool = False, resend_all: bool = False) -> dict[Backlog, int]:
    """Send the backlog with no timeout.

    Return the number of events sent to each endpoint, keyed by its remaining backlog.
    """
    if not (endpoints := get_configured_endpoints()):
        raise UsageError("No lineage endpoint is set. Set GOLDHUB_SPLINE_URL or OPENLINEAGE_URL.")
    sent_counts = {}
    for endpoint in endpoints:
        if resend_all:
            outbox.reset_cursor(store, endpoint.name)
        sent_count = outbox.retry_refused_messages(store, endpoint) if retry_refused else 0
        while (event_count := outbox.send_next_message(store, endpoint)) is not None:
            sent_count += event_count
        with store.begin_transaction() as transaction:
            sent_counts[outbox.get_backlog(transaction, endpoint.name)] = sent_count
    return sent_counts


def list_backlogs(store: Store) -> list[Backlog]:
    """Return the backlog of each endpoint that is configured now or that this hub has sent to."""
    names = [endpoint.name for endpoint in get_configured_endpoints()]
    with store.begin_transaction() as transaction:
        configured_backlogs = [outbox.get_backlog(transaction, name) for name in names]
        unconfigured_names = [name for name in stored.list_endpoint_names(transaction) if name not in names]
        return configured_backlogs + [
            replace(outbox.get_backlog(transaction, name), error="not set here") for name in unconfigured_names
        ]


def get_configured_endpoints() -> tuple[Endpoint, ...]:
    """Return the endpoints that the environment configures. With none, no client library is imported."""
    getenv = os.environ.get
    has_variables = any(getenv(f"OPENLINEAGE_{name}") for name in ("URL", "CONFIG", "_TRANSPORT", "_TRANSPORT__TYPE"))
    files = ("openlineage.yml", os.path.expanduser("~/.openlineage/openlineage.yml"))  # noqa: PTH111
    openlineage_settings = None
    if getenv("OPENLINEAGE_DISABLED", "").strip().lower() != "true":
        config_paths = [str(Path(file).absolute()) for file in files if os.access(file, os.R_OK)]
        # The client copies OPENLINEAGE_URL into variables of its own, which are not a change of settings.
        settings = [
            variable
            for variable in os.environ.items()
            if variable[0].startswith("OPENLINEAGE_") and _CLIENT_ALIAS_MARKER not in variable[0]
        ]
        openlineage_settings = repr((config_paths, settings)) if has_variables or config_paths else None
    return _create_endpoints(getenv("GOLDHUB_SPLINE_URL"), openlineage_settings)


_CLIENT_ALIAS_MARKER = "__TRANSPORTS__DEFAULT_HTTP__"


@lru_cache(maxsize=1)
def _create_endpoints(spline_url: str | None, openlineage_settings: str | None) -> tuple[Endpoint, ...]:
    endpoints: list[Endpoint] = []
    if spline_url:
        from goldhub.lineage.spline.sender import SplineSender

        endpoints += _try_create_endpoints("spline", lambda: [SplineSender(spline_url)])
    if openlineage_settings:
        from goldhub.lineage.openlineage.sender import create_senders

        endpoints += _try_create_endpoints("openlineage", lambda: list(create_senders()))
    return tuple(endpoints)


def _try_create_endpoints(name: str, factory: Callable[[], list[Endpoint]]) -> list[Endpoint]:
    try:
        return factory()
    except Exception as error:  # like an outage, invalid settings delay lineage and fail no job
        log.warning("The %s settings cannot be used (%s). Lineage is kept.", name, outbox.describe_error(error))
        return [_MisconfiguredEndpoint(name)]


class EndpointSettingsError(UsageError):
    """An endpoint's settings cannot be used."""


class _MisconfiguredEndpoint:
    def __init__(self, name: str) -> None:
        self.name = name

    def send_message(self, message: RunMessage) -> int:
        raise EndpointSettingsError(self.name)


def _send_next_message(store: Store, endpoint: Endpoint) -> SendResult:
    if outbox.send_next_message(store, endpoint) is not None:
        return SendResult.SENT
    with store.begin_transaction() as transaction:
        is_failing = stored.is_endpoint_failing(transaction, endpoint.name)
    return SendResult.FAILED if is_failing else SendResult.NOTHING_PENDING


def _get_workers(store: Store) -> list[OutboxWorker]:
    if store.is_dry_run:
        return []
    return [
        get_worker(store, endpoint, partial(_send_next_message, endpoint=endpoint))
        for endpoint in get_configured_endpoints()
    ]
