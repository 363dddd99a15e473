"""The report's charts, as inline SVG whose labels stay text."""

import io
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from goldhub.matching.correction import FloatArray
from goldhub.matching.waterfall import WaterfallStep

_FOR_COLOR, _AGAINST_COLOR, _NEUTRAL_COLOR = "#2a7f62", "#c2552f", "#8a94a0"
_WIDTH_INCHES, _ROW_INCHES = 8.0, 0.28
_MAX_LABEL_LENGTH = 48
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "goldhub",
    "text.parse_math": False,  # a name may contain $
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_STYLE_LOCK = threading.Lock()  # Matplotlib's style is global


def _render_as_svg[**Parameters](draw: Callable[Parameters, Axes]) -> Callable[Parameters, Markup]:
    @wraps(draw)
    def render_chart(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Markup:
        text = io.StringIO()
        with _STYLE_LOCK, mpl.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
            figure = draw(*arguments, **keywords).get_figure(root=True)
            assert figure
            figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return Markup(text.getvalue()[text.getvalue().index("<svg") :])  # Matplotlib escapes the labels

    return render_chart


def _create_axes(height_inches: float) -> Axes:
    return Figure((_WIDTH_INCHES, height_inches), layout="constrained").subplots()


def _create_row_axes(labels: Sequence[str]) -> Axes:
    axes = _create_axes(0.7 + _ROW_INCHES * len(labels))
    short_labels = [text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}…" for text in labels]
    axes.set_yticks(range(len(labels)), short_labels)
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.axvline(0, color=_NEUTRAL_COLOR, linewidth=0.8)
    return axes


def _use_logarithmic_counts(axes: Axes, label: str, highest_count: float) -> None:
    axes.set_ylim(0.7, max(3 * highest_count, 10))
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_ylabel(f"{label} (logarithmic scale)")


@_render_as_svg
def draw_column_weights(names: Sequence[str], for_weights: Sequence[float], against_weights: Sequence[float]) -> Axes:
    axes = _create_row_axes(names)
    for weights, color, label in ((for_weights, _FOR_COLOR, "Equal"), (against_weights, _AGAINST_COLOR, "Different")):
        axes.bar_label(axes.barh(range(len(names)), weights, color=color, label=label), fmt="%+.1f", padding=3)
    axes.set_xlabel("Weight for or against a match. Each +1 doubles the odds.")
    axes.legend(loc="lower right")
    return axes


@_render_as_svg
def draw_score_histogram(
    edges: FloatArray, merged_counts: FloatArray, separate_counts: FloatArray, thresholds: Mapping[str, float]
) -> Axes:
    axes, width = _create_axes(3), (edges[1] - edges[0]) / 2
    axes.bar(edges[:-1], separate_counts, width, align="edge", color=_NEUTRAL_COLOR, label="In different entities")
    axes.bar(edges[:-1] + width, merged_counts, width, align="edge", color=_FOR_COLOR, label="In one entity")
    _use_logarithmic_counts(axes, "Pairs", max(merged_counts.max(), separate_counts.max()))
    for name, threshold in thresholds.items():
        axes.axvline(threshold, color="black", linestyle="--", linewidth=0.8)
        axes.text(threshold, 1.01, f"{name} from {threshold:.0%}", transform=axes.get_xaxis_transform(), ha="center")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Probability that two records are the same entity")
    axes.legend(loc="upper center", bbox_to_anchor=(0.72, 1))
    return axes


@_render_as_svg
def draw_entity_sizes(counts: Mapping[str, int]) -> Axes:
    axes = _create_axes(2.6)
    bars = axes.bar(list(counts), list(counts.values()), color=_FOR_COLOR)
    _use_logarithmic_counts(axes, "Entities", max(counts.values()))
    axes.bar_label(bars, [f"{count:,}" if count else "" for count in counts.values()])
    axes.set_xlabel("Records in the entity")
    return axes


@_render_as_svg
def draw_waterfall(steps: Sequence[WaterfallStep]) -> Axes:
    axes = _create_row_axes([*(step.title for step in steps), "Total"])
    weights = np.array([*(step.evidence.weight for step in steps), steps[-1].end])
    colors = [*(_FOR_COLOR if weight > 0 else _AGAINST_COLOR for weight in weights[:-1]), _NEUTRAL_COLOR]
    bars = axes.barh(range(len(weights)), weights, left=[*(step.start for step in steps), 0], color=colors)
    axes.bar_label(bars, [f"{weight:+.1f}" if weight else "" for weight in weights], padding=3)
    axes.set_xlabel("Running total of the weights. Above 0, a match is more likely than not.")
    return axes
