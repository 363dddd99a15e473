"""Describes a trained model and its comparison levels in words."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from goldhub.matching.auto import blocking
from goldhub.matching.auto.combiner import attribute_score
from goldhub.matching.auto.comparison_levels import (
    DIFFERENT,
    DISTANCE_LIMITS,
    LEVEL_COUNT,
    OVERLAP,
    REORDERED,
    SAME,
    SHORTENED,
    SIMILAR,
)
from goldhub.matching.auto.encoded_records import FloatArray
from goldhub.matching.auto.model import Model
from goldhub.matching.auto.priors import Role
from goldhub.matching.auto.text_scoring import PAIR_FEATURES
from goldhub.matching.auto.value_encoding import CODE, COORDINATE, DATE, NUMBER, YEAR
from goldhub.model.auto_settings import AUTO_COLUMN_TYPES

_OVERLAP_DESCRIPTIONS = ("nearly all", "most", "many", "some", "a few")
_LEVEL_DESCRIPTIONS = (
    *("missing", "same", "same words", "one typo", "another name for it", "found in another column"),
    *("two typos", "shortened", "same initial", "alike"),
    *("one adds a little", "one adds some words", "one adds much"),
    *(f"{grade} words shared" for grade in _OVERLAP_DESCRIPTIONS),
    *(f"{grade} words shared, but one is replaced by another" for grade in _OVERLAP_DESCRIPTIONS[:3]),
    *(f"{grade} words shared, but a number or letter differs" for grade in _OVERLAP_DESCRIPTIONS),
    "different",
)
_LEVEL_DESCRIPTIONS_BY_TYPE = {
    DATE: {
        REORDERED: "day and month swapped",
        SHORTENED: "same year, and one has no day",
        SIMILAR: "same day and month",
        OVERLAP: "within about a month",
        OVERLAP + 2: "within about a year",
    },
    NUMBER: {OVERLAP + grade: f"within {100 * limit:g}%" for grade, limit in enumerate(DISTANCE_LIMITS[0])},
    YEAR: {OVERLAP + grade: f"at most {limit:g} apart" for grade, limit in enumerate(DISTANCE_LIMITS[1])},
    COORDINATE: {OVERLAP + grade: f"within {limit:g} degrees" for grade, limit in enumerate(DISTANCE_LIMITS[2])},
    CODE: {REORDERED: "same but for a prefix", OVERLAP + 2: "same beginning"},
}
_TEXT_CANDIDATES = ["a rare word, code, phone or email", "two words of the name", "similar trigrams in the name"]
_MIN_DESCRIBED_SHARE = 0.01
_MAX_REDUNDANT_WEIGHT = 1.5
# The pair that text evidence is measured against: unrelated names of average length.
BASELINE_FEATURES = np.array(
    [0.8 * ("unmatched" in name and "word" in name) + 0.5 * ("name_length" in name) for name in PAIR_FEATURES],
    np.float32,
)


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    role: str | None  # None if the column is ignored
    ignored_reason: str | None
    match_weight: float  # in bits, for equal values of average frequency
    mismatch_weight: float  # in bits, for wholly different values


def describe_level(model: Model, column: int, level: int) -> str:
    descriptions = _LEVEL_DESCRIPTIONS_BY_TYPE.get(int(model.config.column_types[column]), {})
    return descriptions.get(level, _LEVEL_DESCRIPTIONS[level])


def _get_typical_weights(model: Model) -> FloatArray:
    """Return the weight of each [column, level]. Under the text model, a name has those of SAME and DIFFERENT only."""
    if model.column_model:
        return model.column_model.get_typical_weights()
    assert model.text_model
    is_similarity = [
        direction > 0 and ("name" in name or "record" in name) for name, direction in PAIR_FEATURES.items()
    ]
    equal_names = np.where(["length" in name for name in PAIR_FEATURES], BASELINE_FEATURES, is_similarity)
    gain = attribute_score(model.text_model.pair_network, equal_names, BASELINE_FEATURES)[1].sum()
    weights = model.text_model.level_weights.copy()
    weights[model.roles == Role.NAME, SAME], weights[model.roles == Role.NAME, DIFFERENT] = gain / 2, -gain / 2
    return weights


def summarize_columns(model: Model) -> list[ColumnSummary]:
    """Return the role and weights of every input column, or the reason that it is ignored, in order of name."""
    summaries = {name: ColumnSummary(name, None, reason, 0.0, 0.0) for name, reason in model.ignored_reasons.items()}
    for name, role, weights in zip(model.names, model.roles.tolist(), _get_typical_weights(model), strict=True):
        if weights.any():
            summaries[name] = ColumnSummary(name, Role(role).label, None, *weights[[SAME, DIFFERENT]].round(1).tolist())
        elif name not in summaries:
            summaries[name] = ColumnSummary(name, None, "matches agree in it no more than other pairs do", 0.0, 0.0)
    return [summaries[name] for name in sorted(summaries)]


def describe_model(model: Model) -> dict[str, Any]:
    """Return the model as JSON for people to read."""
    candidates = [
        " + ".join(blocking.PART_DESCRIPTIONS[part] + model.names[column] for column, part in rule if column >= 0)
        + (f", if at most 1 in {2**min_idf:,.0f} entities has it" if min_idf >= 1 else "")
        for rule, min_idf in zip(model.blocking_rules.parts.tolist(), model.blocking_rules.min_idf, strict=True)
    ]
    weights = _get_typical_weights(model)
    description = {
        "trainedOn": model.training_row_count,
        "settings": json.loads(json.dumps(model.settings.to_options())),
        "model": "text" if model.text_model else "columns",
        "columns": [_describe_column(model, summary, weights) for summary in summarize_columns(model)],
        "candidates": [*(_TEXT_CANDIDATES if model.text_model else candidates), "all columns together"],
    }
    return description | ({"priorWeight": round(float(model.column_model.prior), 1)} if model.column_model else {})


def _describe_column(model: Model, summary: ColumnSummary, weights: FloatArray) -> dict[str, Any]:
    description: dict[str, Any] = {"name": summary.name}
    if summary.name in model.names:
        column = model.names.index(summary.name)
        description["kind"] = AUTO_COLUMN_TYPES[model.config.column_types[column]]
    if summary.ignored_reason:
        return description | {"used": False, "reason": summary.ignored_reason}
    shares = np.exp2(model.column_model.log2_m[column]) if model.column_model else np.zeros(LEVEL_COUNT)
    findings = [
        {"finding": describe_level(model, column, level), "typicalWeight": round(float(weights[column, level]), 1)}
        | ({"shareOfMatches": round(float(shares[level]), 3)} if model.column_model else {})
        for level in range(SAME, LEVEL_COUNT)
        if shares[level] >= _MIN_DESCRIBED_SHARE or level in (SAME, DIFFERENT)
    ]
    description |= {"used": True, "role": summary.role, "findings": findings}
    if model.column_model:
        caps = model.column_model.conditional_weight_cap[:, 0, column, SAME]
        swap_column = model.config.swap_columns[column]
        stronger_columns = np.flatnonzero(caps < _MAX_REDUNDANT_WEIGHT)
        description["addsLittleAfter"] = [model.names[other] for other in stronger_columns if other != column]
        description["maySwapWith"] = model.names[swap_column] if swap_column >= 0 else None
    return description
