"""A linear correction of pair scores. `goldhub.matching.labels` fits it, and the `auto` matcher applies it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from goldhub.common.arrays import IntArray

FloatArray = NDArray[np.float64]


@dataclass(frozen=True)
class ScoredPairs:
    pairs: IntArray  # row indexes, shape [pair, 2]
    log_odds: FloatArray  # natural log, before any correction
    features: NDArray[np.float32]  # shape [pair, feature]; about -1 to 1, and symmetric in the two rows

    def __len__(self) -> int:
        return len(self.pairs)

    def take(self, indexes: NDArray[Any]) -> Self:
        return type(self)(self.pairs[indexes], self.log_odds[indexes], self.features[indexes])


@dataclass(frozen=True)
class Correction:
    weights: NDArray[np.float32]  # one per feature
    intercept: float = 0.0
    slope: float = 1.0

    def apply(self, log_odds: FloatArray, features: NDArray[np.float32]) -> FloatArray:
        """Return the corrected `log_odds` of pairs with these `features`."""
        # Not `@`: the rounding of a BLAS product depends on the row's position, and a score must not.
        return self.slope * log_odds + self.intercept + np.einsum("pf,f->p", features, self.weights, dtype=np.float64)

    def to_dict(self) -> dict[str, Any]:
        return {"weights": self.weights.tolist(), "intercept": self.intercept, "slope": self.slope}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(np.array(fields["weights"], np.float32), fields["intercept"], fields["slope"])
