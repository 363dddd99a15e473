"""Data quality."""

from typing import Any

from goldhub.api.base import HubBase
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.store import mastering


class Quality(HubBase):
    def quality(
        self, entity: str | None = None, *, progress: ProgressCallback = discard_progress
    ) -> list[dict[str, Any]]:
        """Return a report for the type `entity`, or for each type: completeness, validity and duplicate rate."""
        from goldhub.mastering.quality_report import build_quality_report

        with self.session.snapshot() as tx:
            entity_types: list[Any] = [entity] if entity else mastering.list_mastered_types(tx) or [None]
            return [build_quality_report(EntityTypeSession.open_for_read(tx, name), progress) for name in entity_types]
