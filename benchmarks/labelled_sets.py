"""The public labelled sets, and the accuracy and calibration of the `auto` matcher on a labelled set."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from goldhub.matching.auto import train_matcher
from goldhub.matching.auto.combiner import Combiners
from goldhub.matching.interface import SOURCE_COLUMN, Records
from goldhub.model.auto_settings import AutoSettings

# What the matcher is told: nothing, the column that names each row's source, or also that the sources are unique.
NO_SOURCES, SOURCES, UNIQUE_SOURCES = range(3)
PUBLIC_SETS = {
    "affiliations": NO_SOURCES,
    "amazon_google": UNIQUE_SOURCES,
    "cddb": NO_SOURCES,
    "chicago_sites": NO_SOURCES,
    "dblp_acm": UNIQUE_SOURCES,
    "dblp_scholar": UNIQUE_SOURCES,
    "fake_1000": NO_SOURCES,
    "febrl3": NO_SOURCES,
    "geo_settlements": UNIQUE_SOURCES,
    "historical_50k": NO_SOURCES,
    "hoovers_iontech": SOURCES,
    "nber_assignees": NO_SOURCES,
    "rldata10000": NO_SOURCES,
    "shiw": UNIQUE_SOURCES,
    "union_army": UNIQUE_SOURCES,
    "walmart_amazon": SOURCES,
    "winkler_census": NO_SOURCES,
}
MIN_CALIBRATED_PROBABILITY, CALIBRATION_BIN_COUNT = 0.05, 10


@dataclass(frozen=True)
class LabelledSet:
    frame: pd.DataFrame
    truth: np.ndarray  # [row]: the entity's number
    unique_sources: bool

    @property
    def settings(self) -> AutoSettings:
        return AutoSettings(unique_sources=self.unique_sources)

    def take(self, is_kept: np.ndarray) -> Self:
        return replace(self, frame=self.frame[is_kept].reset_index(drop=True), truth=self.truth[is_kept])

    def to_table(self) -> pa.Table:
        return pa.table({name: pa.array(column, pa.string(), from_pandas=True) for name, column in self.frame.items()})


class Accuracy(NamedTuple):
    precision: float
    recall: float
    f1: float
    calibration_error: float

    def __str__(self) -> str:
        return "".join(f"{value:11.3f}" for value in self)


def read_labelled_set(path: Path) -> LabelledSet:
    """Read `path` and the `.truth.csv` beside it."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
    clusters = pd.read_csv(path.with_suffix(".truth.csv"), dtype=str).set_index("id")["cluster"]
    truth, hint = pd.factorize(clusters[frame.pop("id")])[0], PUBLIC_SETS.get(path.stem, NO_SOURCES)
    return LabelledSet(
        frame.rename(columns={"source": SOURCE_COLUMN}) if hint else frame, truth, hint == UNIQUE_SOURCES
    )


def count_pairs(labels: np.ndarray) -> int:
    sizes = np.unique(labels, return_counts=True)[1]
    return int(sizes @ (sizes - 1) // 2)


def compute_calibration_error(probabilities: np.ndarray, is_match: np.ndarray) -> float:
    """Return the expected calibration error, over equal-width bins, of the pairs above the minimum probability."""
    is_scored = probabilities > MIN_CALIBRATED_PROBABILITY
    bins = (probabilities[is_scored] * CALIBRATION_BIN_COUNT).astype(int).clip(max=CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, (probabilities - is_match)[is_scored])).sum() / max(is_scored.sum(), 1))


def measure_accuracy(data: LabelledSet, combiners: Combiners | None = None) -> Accuracy:
    """Return pairwise accuracy over the final clusters, and the calibration error of the candidates' scores."""
    records = Records(data.to_table(), np.arange(len(data.truth)))
    matcher = train_matcher(records, data.settings, combiners=combiners)
    cluster, scored = matcher.resolve(records).cluster, matcher.score_candidates(records)
    correct_count = count_pairs(cluster * len(cluster) + data.truth)
    predicted_count, true_count = count_pairs(cluster), count_pairs(data.truth)
    return Accuracy(
        correct_count / max(predicted_count, 1),
        correct_count / max(true_count, 1),
        2 * correct_count / max(predicted_count + true_count, 1),
        compute_calibration_error(1 / (1 + np.exp(-scored.log_odds)), np.equal(*data.truth[scored.pairs.T])),
    )
