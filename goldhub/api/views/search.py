"""View models of the search screen."""

from collections.abc import Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from goldhub.api.search import EntitySearch
from goldhub.api.service import HubService
from goldhub.common.errors import NotFound, UsageError
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.model.export_request import ExportRequest
from goldhub.model.identifiers import parse_public_id
from goldhub.model.xsd import to_json
from goldhub.store import mastering, sampling
from goldhub.tasks.export import read_lineage, step
from goldhub.tasks.export.output_format import OutputFormat
from goldhub.tasks.export.table_export import TableExport

if TYPE_CHECKING:
    pass


class SearchViews(HubService):
    def list_merged_types(self) -> list[str]:
        """Return the entity types that have golden records."""
        with self.session.snapshot() as tx:
            states = (mastering.get_state(tx, entity_type) for entity_type in mastering.list_mastered_types(tx))
            return [state.type for state in states if state and state.merge_rules]

    def list_sources(self, entity: str | None = None) -> list[str]:
        """Return the sources that have records which the user may read."""
        with self.session.snapshot() as tx:
            return sampling.list_readable_sources(tx, entity)

    def find_entity_by_reference(self, search_text: str) -> str | None:
        """Return the id of the entity that `search_text` references by entity id or as SOURCE/ID, or None."""
        reference = search_text.strip()
        if parse_public_id("e", reference) is not None or reference.startswith(
            tuple(f"{source}/" for source in self.list_sources())
        ):
            with suppress(NotFound, UsageError):
                return self.hub.entity_of(reference)
        return None

    def flatten_search_results(self, search_results: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return rows of `search_entities` with each golden record keyed by dotted path, in model order."""
        from goldhub.mastering.entity_view import InstanceFlattener

        with self.session.snapshot() as tx:
            entity_types = {row["type"] for row in search_results}
            flatteners = {
                entity_type: InstanceFlattener(tx, EntityTypeSession.open_for_read(tx, entity_type).merge_config.entity)
                for entity_type in entity_types
            }
        return [row | {"golden": flatteners[row["type"]](to_json(row["golden"]).decode())} for row in search_results]

    def export_results(self, stream: IO[bytes], file_format: str, search_text: str, **filters: Any) -> None:
        """Write the entities that a search finds to `stream` in `file_format`, without a job."""
        entity_type = filters.get("type")
        is_filtered = search_text.strip() or any(value for name, value in filters.items() if name != "type")
        entity_numbers = EntitySearch(self.hub).find_entity_numbers(search_text, **filters) if is_filtered else None
        request = ExportRequest(types=[[entity_type]] if entity_type else [], ids=entity_numbers)
        with self.session.snapshot() as tx:
            rows = TableExport(tx, request, file_format)
            step.write_export(rows, stream, OutputFormat(file_format))
        read_lineage.report_export(self.session.store, rows, read_lineage.WEB_DOWNLOAD_DATASET)
