"""Project validation and document provenance."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from goldhub.api.base import HubBase
from goldhub.common.errors import NotFound, UsageError
from goldhub.mastering import name_resolution
from goldhub.model.database import Database
from goldhub.store import provenance

if TYPE_CHECKING:
    from goldhub.scaffold.project_check import CheckReport


class Projects(HubBase):
    def check(self) -> CheckReport:
        """Return every error in the project's files. Imports the project's modules, and needs no database."""
        from goldhub.flows.schedules import validate_schedule
        from goldhub.scaffold.project_check import check_project

        return check_project(self.project, validate_schedule)

    def provenance(self, uri: str, database: str = "final", level: str | None = None) -> list[dict[str, Any]]:
        """Return the provenance records of a document or entity and of all its inputs, newest first.

        `level` overrides each step's `provenanceGranularityLevel`, which sets the detail of its record.
        """
        from goldhub.documents.provenance_records import PROVENANCE_LEVELS, ProvenanceTracer

        if level and level not in PROVENANCE_LEVELS:
            raise UsageError(f"The level must be one of {', '.join(PROVENANCE_LEVELS)}.")
        with self.session.snapshot() as tx:
            trace = ProvenanceTracer(tx, self.session.optional_project, level)
            try:
                return trace.trace_document(uri, Database.from_name(database))
            except NotFound:
                with suppress(NotFound):  # `uri` may be a record's SOURCE/ID
                    return trace.trace_document(
                        name_resolution.resolve_record(tx, uri).uri, Database.from_name(database)
                    )
                raise

    def loads(self, collection: str | None = None) -> list[dict[str, Any]]:
        """Return the staged loads by source and job: time, user, document count and harmonized count."""
        with self.session.snapshot() as tx:
            return provenance.list_loads(tx, collection)

    def staged(self, collection: str | None = None, *, pending: bool = False) -> Iterator[dict[str, Any]]:
        """Yield the load details of each staged document. It is harmonized if a final document derives from it."""
        with self.session.snapshot() as tx:
            yield from provenance.iter_staged_documents(tx, collection, pending)
