import pytest
from support import people


@pytest.fixture
def hub(hub):
    people.write_project(hub.project.root)
    return hub


@pytest.fixture
def empty_hub(hub, no_prefect):
    """A hub without project files, for `master` to write them."""
    for file in hub.project.root.rglob("*.json"):
        file.unlink()
    return hub
