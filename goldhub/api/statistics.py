"""Aggregate statistics of an entity type."""

from typing import TYPE_CHECKING, Any

from goldhub.api.base import HubBase
from goldhub.mastering.entity_type_session import EntityTypeSession

if TYPE_CHECKING:
    pass


class Statistics(HubBase):
    def overview(self, entity: str | None = None) -> dict[str, Any]:
        """Return totals, sources, entity sizes and completeness. Only completeness can be an estimate."""
        from goldhub.mastering.entity_statistics import compute_statistics

        with self.session.snapshot() as tx:
            return compute_statistics(EntityTypeSession.open_for_read(tx, entity))

    def score_distribution(self, entity: str | None = None) -> dict[str, Any] | None:
        """Return the score histograms of merged records and review pairs, or None before any match step."""
        from goldhub.mastering.entity_statistics import compute_score_histogram

        with self.session.snapshot() as tx:
            return compute_score_histogram(EntityTypeSession.open_for_read(tx, entity))
