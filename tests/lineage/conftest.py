import os

import pytest
from support.lineage_fixtures import run_mock_lineage_server, write_flow

from goldhub.store import outbox_worker


@pytest.fixture(autouse=True)
def isolated_lineage_settings(monkeypatch):
    """Remove the variables that OpenLineage's client sets.

    The long timeout keeps a busy machine from looking like an outage.
    """
    monkeypatch.setattr(outbox_worker, "MESSAGE_TIMEOUT_SECONDS", 30)
    yield
    for name in [name for name in os.environ if name.startswith("OPENLINEAGE__TRANSPORT__TRANSPORTS")]:
        del os.environ[name]


@pytest.fixture
def hub_with_flow(hub):
    write_flow(hub.project.root)
    return hub


@pytest.fixture
def lineage_server(monkeypatch):
    """A fake server, configured as both the Spline and the OpenLineage endpoint."""
    with run_mock_lineage_server() as server:
        monkeypatch.setenv("GOLDHUB_SPLINE_URL", f"{server.url}/producer")
        monkeypatch.setenv("OPENLINEAGE_URL", server.url)
        yield server
