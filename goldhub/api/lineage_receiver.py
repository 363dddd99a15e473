"""Lineage that other systems send to the hub, in Spline's and OpenLineage's formats."""

from typing import Any
from uuid import UUID

from goldhub.api.service import HubService
from goldhub.lineage.openlineage.receiver import receive_event, receive_event_batch
from goldhub.lineage.spline import receiver as spline


class LineageReceiver(HubService):
    def save_openlineage_event(self, body: bytes) -> None:
        self.session.store.run_transaction(None, lambda tx: receive_event(tx, body))

    def save_openlineage_events(self, body: bytes) -> None:
        self.session.store.run_transaction(None, lambda tx: receive_event_batch(tx, body))

    def save_spline_plan(self, body: bytes) -> Any:
        """Store the execution plan in `body` and return its id."""
        return self.session.store.run_transaction(None, lambda tx: spline.receive_plan(tx, body))

    def save_spline_events(self, body: bytes) -> None:
        self.session.store.run_transaction(None, lambda tx: spline.receive_events(tx, body))

    def list_spline_plan_ids(self, offset: int, limit: int | None) -> Any:
        with self.session.snapshot() as tx:
            return spline.list_plan_ids(tx, offset, limit)

    def get_spline_plan(self, plan_id: UUID) -> Any:
        with self.session.snapshot() as tx:
            return spline.get_plan(tx, plan_id)

    def list_spline_events(self, plan_id: UUID, offset: int, limit: int | None) -> Any:
        with self.session.snapshot() as tx:
            return spline.get_events(tx, plan_id, offset, limit)
