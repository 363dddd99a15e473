import pytest
from support.http_server import run_server
from support.patient_project import run_patient_flows

from goldhub import Hub


@pytest.fixture
def clinic(api_server):
    run_patient_flows(api_server.hub)
    return api_server


@pytest.fixture(scope="module")
def shared_clinic(databases, tmp_path_factory):
    """A served clinic hub, shared by tests that modify nothing that other tests read."""
    root = tmp_path_factory.mktemp("clinic")
    for directory in ("flows", "entities"):
        (root / directory).mkdir()
    with databases.create_temporary_database() as url, Hub(root, user="ann", url=url) as hub, run_server(hub) as server:
        run_patient_flows(hub)
        yield server
