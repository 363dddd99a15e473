"""Lineage queries across all plans, and delivery to Spline and OpenLineage."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from goldhub.api.base import HubBase
from goldhub.common.errors import NotFound
from goldhub.lineage import delivery
from goldhub.lineage.outbox import Backlog

if TYPE_CHECKING:
    from goldhub.lineage.graph.result import LineageGraph


class Lineage(HubBase):
    def lineage(self, name: str | None = None, **query_options: Any) -> LineageGraph:
        """Return the graph upstream and downstream of a dataset, DATASET.COLUMN or job, or the whole graph.

        `query_options` are `column`, `job`, `direction` (upstream, downstream, both), `depth` and `indirect`.
        """
        from goldhub.lineage.graph.queries import trace_lineage

        with self.session.snapshot() as tx:
            return trace_lineage(tx, name, **query_options)

    def lineage_events(self, job_id: str, spline: bool = False) -> list[dict[str, Any]]:
        """Return a job's OpenLineage events as sent. With `spline`, return each Spline `plan` with its `event`."""
        from goldhub.lineage.runs import get_job_messages

        with self.session.snapshot() as tx:
            messages = get_job_messages(tx, job_id)
        if not messages:
            raise NotFound(f'Lineage has no job "{job_id}". See `goldhub jobs list`.')
        if spline:
            from goldhub.lineage.spline.render import render_run_end

            return [
                {"plan": plan, "event": event}
                for end_message in messages
                for plan, event in render_run_end(end_message)
            ]
        from goldhub.lineage.openlineage.render import render_json

        return [render_json(message) for message in messages]

    def flush_lineage(self, *, refused: bool = False, again: bool = False) -> dict[Backlog, int]:
        """Send pending events. Return each endpoint's remaining backlog mapped to the number of events sent.

        `refused` retries rejected events. `again` resends the hub's whole history.
        """
        return delivery.flush_outbox(self.store, retry_refused=refused, resend_all=again)
