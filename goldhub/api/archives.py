"""Flux and MLCP archives. The options are Flux's flags, with underscores for hyphens."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from goldhub.api.base import HubBase
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.model.document import Document
from goldhub.tasks.archives import archive_export, archive_import
from goldhub.tasks.archives.options import ExportOptions, ImportOptions


class Archives(HubBase):
    def import_archives(
        self, *paths: str | Path, progress: ProgressCallback = discard_progress, **flags: Any
    ) -> dict[str, Any]:
        """Import Flux archives, or MLCP archives with `mlcp=True`, and return the job document."""
        from goldhub.flows.run import run_as_flow

        options = ImportOptions(paths=paths, **flags)
        step_function = archive_import.ArchiveImport(options, self.session.optional_project)
        return run_as_flow(
            self.session.create_job_context(progress=progress), options.step.name, [options.step], step_function
        )

    def export_archives(
        self, path: str | Path, *, progress: ProgressCallback = discard_progress, **flags: Any
    ) -> dict[str, Any]:
        """Write Flux archives to the directory `path` and return the job document."""
        from goldhub.flows.run import run_as_flow

        options = ExportOptions(path=path, **flags)
        step_function = archive_export.ArchiveExport(options, self.session.optional_project, self.session.access)
        return run_as_flow(
            self.session.create_job_context(progress=progress), options.step.name, [options.step], step_function
        )

    def preview_import_archives(self, *paths: str | Path, **flags: Any) -> Iterator[Document]:
        """Yield the documents that `import_archives` would read. Large documents have no value."""
        return archive_import.preview_import(ImportOptions(paths=paths, **flags))

    def preview_export_archives(self, path: str | Path, **flags: Any) -> Iterator[Document]:
        """Yield the documents that `export_archives` would read. Large documents have no value."""
        options = ExportOptions(path=path, **flags)
        with self.session.snapshot() as tx:
            yield from (document for document, _ in archive_export.iter_selected_documents(tx, options))
