"""The parameters and the text renderings of a lineage graph."""

from goldhub.lineage.graph.queries import DEFAULT_DEPTH, MAX_DEPTH, Direction
from goldhub.lineage.graph.rendering import render_mermaid, render_tree

__all__ = ["DEFAULT_DEPTH", "MAX_DEPTH", "Direction", "render_mermaid", "render_tree"]
