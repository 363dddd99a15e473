"""View models of the lineage screen."""

from goldhub.api.service import HubService
from goldhub.lineage.graph.result import DatasetNode as DatasetNode
from goldhub.lineage.graph.result import LineageGraph as LineageGraph
from goldhub.lineage.graph.result import StepNode as StepNode


class LineageViews(HubService):
    def get_lineage_overview(self) -> LineageGraph:
        """Return the whole graph, with the columns of every dataset."""
        from goldhub.lineage.graph.queries import build_overview

        with self.session.snapshot() as tx:
            return build_overview(tx, include_columns=True)
