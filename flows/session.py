"""Connecting to Prefect: the server at PREFECT_API_URL, or else the private server."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from goldhub.common.errors import ServiceError
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.flows.local_prefect import NO_TELEMETRY_SETTINGS, LocalPrefect, PrefectAddress, get_external_api_url

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient

_FAIL_FAST_TIMEOUT_SECONDS = 4

# The private server needs no version or CSRF round trip, and few retries: it is either up or down.
_LOCAL_CLIENT_SETTINGS = {
    "PREFECT_API_KEY": "",
    "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
    "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
    "PREFECT_CLIENT_MAX_RETRIES": "1",
}
_console_logs_muted = ContextVar("quiet", default=False)


def is_in_flow_run() -> bool:
    context = sys.modules.get("prefect.context")
    return bool(context and context.FlowRunContext.get())


@contextmanager
def open_prefect_session(progress: ProgressCallback = discard_progress) -> Iterator[None]:
    """Import and configure Prefect for the duration of the context. Inside a caller's flow run, its settings apply."""
    if is_in_flow_run():
        yield
        return
    server = None if get_external_api_url() else LocalPrefect()
    is_starting = server is not None and not server.get_address()
    if server and is_starting:
        progress("Starting Prefect", 0, None)
        server.launch_server()  # the server starts while Prefect is imported
    import_prefect()
    address = server.ensure_ready() if server else None
    if is_starting:
        progress("Starting Prefect", 1, 1)
    if not server:
        with open_fail_fast_client(None) as client:
            if error := client.api_healthcheck():
                raise build_unreachable_error(error)
    with _apply_client_settings(address):
        yield


@contextmanager
def open_fail_fast_client(address: PrefectAddress | None) -> Iterator[SyncPrefectClient]:
    """Yield a client that does not retry, for the private server at `address` or else for PREFECT_API_URL.

    Prefect's own retries take more than a minute to report that a server is down.
    """
    import_prefect()
    from httpx import InvalidURL
    from prefect import get_client

    with _apply_client_settings(address, PREFECT_CLIENT_MAX_RETRIES="0"):
        try:
            client = get_client(httpx_settings={"timeout": _FAIL_FAST_TIMEOUT_SECONDS}, sync_client=True)
        except (InvalidURL, OSError, ValueError) as error:  # an invalid URL or TLS setting
            raise build_unreachable_error(error) from None
        with client:
            yield client


@contextmanager
def _apply_client_settings(address: PrefectAddress | None, **extra_settings: str) -> Iterator[None]:
    from prefect import settings

    if address:
        overrides = _LOCAL_CLIENT_SETTINGS | address.get_client_settings() | {"PREFECT_UI_URL": address.ui_url}
        _bypass_proxies()
    else:
        overrides = {"PREFECT_API_URL": os.environ["PREFECT_API_URL"]}
    overrides |= NO_TELEMETRY_SETTINGS | extra_settings
    with (
        settings.temporary_settings({getattr(settings, name): value for name, value in overrides.items()}),
        _console_logs_muted.set(True),
    ):
        yield


def build_unreachable_error(error: Exception) -> ServiceError:
    server_description = (
        "that PREFECT_API_URL names" if get_external_api_url() else "of this machine (see `goldhub status`)"
    )
    cause = str(error).partition("\n")[0] or type(error).__name__
    return ServiceError(f"The Prefect server {server_description} cannot be used: {cause}")


def _bypass_proxies() -> None:
    """Add 127.0.0.1 to `no_proxy`, since Prefect has no such setting.

    A proxy cannot reach the private server, and must not see its password.
    """
    from urllib.request import getproxies_environment

    proxies = getproxies_environment()
    no_proxy_hosts = [host for host in proxies.pop("no", "").split(",") if host]
    if proxies and not {"*", "127.0.0.1"} & set(no_proxy_hosts):
        os.environ["no_proxy"] = ",".join([*no_proxy_hosts, "127.0.0.1"])


def import_prefect() -> None:
    os.environ.setdefault("DO_NOT_TRACK", "1")
    was_gc_enabled = gc.isenabled()
    gc.disable()  # a quarter of the import's time would go to collections that free nothing
    try:
        import prefect.main  # noqa: F401
        from prefect.logging.handlers import PrefectConsoleHandler
    finally:
        if was_gc_enabled:
            gc.enable()
    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):
            handler.addFilter(_should_log)


def _should_log(_: logging.LogRecord) -> bool:
    return not _console_logs_muted.get()
