"""The private PostgreSQL and Prefect servers, and the hubs that the PostgreSQL server holds."""

from dataclasses import dataclass
from pathlib import Path

from goldhub.flows.local_prefect import LocalPrefect, get_external_api_url
from goldhub.store.local.hubs import describe_database_url, drop_hub, find_hub, get_external_url, list_hubs
from goldhub.store.local.server import LocalServer

__all__ = [
    "ServiceStatus",
    "drop_hub",
    "find_hub",
    "get_prefect_settings",
    "get_service_status",
    "is_prefect_external",
    "list_hubs",
    "stop_services",
]


@dataclass(frozen=True)
class ServiceStatus:
    home_directory: Path
    postgresql: str  # "running", "stopped", or an external server's URL without its password
    prefect: str
    is_database_available: bool


def get_service_status() -> ServiceStatus:
    """Return the state of both servers, without starting either."""
    local_prefect, database_url = LocalPrefect(), get_external_url()
    is_running = local_prefect.postgres.daemon.find_process() is not None
    address = local_prefect.get_address()
    return ServiceStatus(
        local_prefect.home,
        describe_database_url(database_url) if database_url else "running" if is_running else "stopped",
        get_external_api_url() or (f"running, {address.sign_in_hint}" if address else "stopped"),
        is_running or bool(database_url),
    )


def is_prefect_external() -> bool:
    return bool(get_external_api_url())


def get_prefect_settings() -> dict[str, str]:
    """Return the environment variables that connect `prefect` to the server. Starts the private server if needed."""
    if api_url := get_external_api_url():
        return {"PREFECT_API_URL": api_url}
    return LocalPrefect().ensure_ready().get_client_settings()


def stop_services() -> list[str]:
    """Stop the private servers and return the names of those that were running."""
    return LocalServer().stop()
