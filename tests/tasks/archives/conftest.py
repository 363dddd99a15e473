import zipfile
from types import SimpleNamespace

import pytest
from support.hub_fixtures import run_job

from goldhub.store import job_documents
from goldhub.tasks.archives.archive_export import ArchiveExport
from goldhub.tasks.archives.archive_import import ArchiveImport
from goldhub.tasks.archives.options import ExportOptions, ImportOptions


def _run_archive_job(hub, options, step_class):
    job = run_job(hub.session.create_job_context(), options.step.name, [options.step], step_class(options, hub.project))
    with hub.store.open_snapshot() as tx:
        errors = [item.message for item in job_documents.list_failed_items(tx, job["jobId"])]
    return SimpleNamespace(id=job["jobId"], state=job["jobStatus"], errors=errors, **job["stepResponses"]["1"])


@pytest.fixture
def import_archives(hub):
    """Return a function that runs an import without Prefect."""
    return lambda *paths, **flags: _run_archive_job(hub, ImportOptions(paths=paths, **flags), ArchiveImport)


@pytest.fixture
def export_archives(hub):
    """Return a function that runs an export without Prefect."""
    return lambda path, **flags: _run_archive_job(hub, ExportOptions(path=path, **flags), ArchiveExport)


@pytest.fixture
def write_archive(tmp_path):
    """Return a function that writes `entries`, in order, to a ZIP file and returns its path."""

    def write_zip(entries, name="a.zip"):
        path = tmp_path / "in" / name
        path.parent.mkdir(exist_ok=True, parents=True)
        with zipfile.ZipFile(path, "w") as file:
            for entry, data in entries.items():
                file.writestr(zipfile.ZipInfo(entry), data, zipfile.ZIP_DEFLATED)
        return path

    return write_zip
