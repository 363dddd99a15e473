"""The evidence for a pair as a waterfall: a running total of weights, from the prior to the final score."""

from collections.abc import Iterable
from dataclasses import dataclass

from goldhub.matching.interface import Evidence

_PRIOR_NAME = "(prior)"


@dataclass(frozen=True)
class WaterfallStep:
    evidence: Evidence
    start: float  # the total before this step

    @property
    def end(self) -> float:
        return self.start + self.evidence.weight

    @property
    def is_column(self) -> bool:
        """Whether the step compares a column or applies a ruleset, rather than being a remark of the matcher."""
        return not self.evidence.name.startswith("(")

    @property
    def title(self) -> str:
        name = self.evidence.name
        return name if self.is_column else "Starting odds" if name == _PRIOR_NAME else name.strip("()").capitalize()


def build_waterfall(evidence: Iterable[Evidence]) -> list[WaterfallStep]:
    """Return the prior, the columns by descending weight, then the remarks. A column with no values is left out."""
    shown = [item for item in evidence if item.weight or item.left or item.right or item.name.startswith("(")]
    shown.sort(key=lambda item: (item.name != _PRIOR_NAME, item.name.startswith("("), -item.weight))
    steps: list[WaterfallStep] = []
    for item in shown:
        steps.append(WaterfallStep(item, steps[-1].end if steps else 0.0))
    return steps
