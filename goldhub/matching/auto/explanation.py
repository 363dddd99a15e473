"""Breaks the score of a pair into evidence whose weights, in bits, sum to its log odds."""

import numpy as np
import pyarrow as pa

from goldhub.common.arrays import IntArray
from goldhub.matching.auto.combiner import attribute_score
from goldhub.matching.auto.comparison_levels import MISSING
from goldhub.matching.auto.description import BASELINE_FEATURES, describe_level
from goldhub.matching.auto.encoded_records import FloatArray
from goldhub.matching.auto.model import Model
from goldhub.matching.auto.pair_scorer import PairScorer
from goldhub.matching.auto.priors import Role
from goldhub.matching.auto.scoring import score_levels
from goldhub.matching.auto.text_scoring import (
    FIRST_COLUMN_FEATURE,
    FIRST_SOURCE_FEATURE,
    PAIR_FEATURES,
    compute_pair_features,
)
from goldhub.matching.auto.value_encoding import ByteArray
from goldhub.matching.interface import Evidence

_MIN_SHOWN_WEIGHT = 0.005
# The text features that are shown apart from the name, by a word of their names.
_TEXT_ROWS = {
    "(numbers)": ("numbers",),
    "(model codes)": ("code",),
    "(all text)": ("record", "other", "rarest"),
}


def create_note(name: str, finding: str, weight: float = 0.0) -> Evidence:
    return Evidence(name, None, None, finding, round(float(weight), 2))


def list_evidence(model: Model, scorer: PairScorer, table: pa.Table, pair: IntArray) -> list[Evidence]:
    """Return the evidence for the rows `pair` of `table`: one row for each column, then the other terms."""
    levels, idf = scorer.compare_pairs(pair[None])
    weights, notes = (_weigh_text if scorer.text else _weigh_columns)(model, scorer, pair[None], levels, idf)
    evidence = []
    for column, (name, level) in enumerate(zip(model.names, levels[0].tolist(), strict=True)):
        left, right = (_format_value(table, name, row) for row in pair.tolist())
        finding = "a placeholder" if left and right and level == MISSING else describe_level(model, column, level)
        if level > scorer.merge_rules.max_levels[column]:
            finding += ", which never merges"
        evidence.append(Evidence(name, left, right, finding, round(float(weights[column]), 2)))
    return evidence + [note for note in notes if note.name == "(prior)" or abs(note.weight) > _MIN_SHOWN_WEIGHT]


def _weigh_columns(
    model: Model, scorer: PairScorer, pairs: IntArray, levels: ByteArray, idf: FloatArray
) -> tuple[FloatArray, list[Evidence]]:
    assert model.column_model
    (log_odds,), weights = score_levels(model.column_model, levels, idf)
    prior = model.column_model.prior
    return weights, [
        create_note("(prior)", "two records are seldom one entity", prior),
        create_note("(sources)", "how often these sources share an entity", np.sum(scorer.get_source_offsets(pairs))),
        create_note(
            "(related entities)", "relatives or namesakes look like this too", log_odds - weights.sum() - prior
        ),
    ]


def _weigh_text(
    model: Model, scorer: PairScorer, pairs: IntArray, levels: ByteArray, _idf: FloatArray
) -> tuple[FloatArray, list[Evidence]]:
    assert model.text_model and scorer.text
    features = compute_pair_features(scorer.encoded, scorer.text, pairs, levels)[0]
    baseline = np.append(BASELINE_FEATURES[:FIRST_SOURCE_FEATURE], features[FIRST_SOURCE_FEATURE:])
    prior, contributions = attribute_score(model.text_model.pair_network, features, baseline)
    notes = [create_note("(prior)", "two unrelated names are seldom one entity", prior)]

    # A group's contribution is divided among its columns in proportion to their weights.
    level_weights = model.text_model.level_weights[np.arange(len(model.names)), levels[0]]
    groups = 2 * model.text_model.column_groups.clip(0) + (level_weights < 0)
    totals = np.bincount(groups, level_weights)[groups]
    weights = contributions[FIRST_COLUMN_FEATURE + groups] * level_weights / np.where(totals, totals, 1)

    remaining = dict(zip(list(PAIR_FEATURES)[:FIRST_COLUMN_FEATURE], contributions.tolist(), strict=False))
    values = dict(zip(PAIR_FEATURES, features.tolist(), strict=True))
    findings = {
        "(numbers)": _describe_tokens(values["shared_numbers"], values["max_unmatched_numbers"]),
        "(model codes)": _describe_tokens(values["max_matched_code"], values["max_unmatched_code"]),
        "(all text)": f"{values['record_word_cosine']:.0%} similar across all columns",
    }
    for row_name, words in _TEXT_ROWS.items():
        weight = sum(remaining.pop(name) for name in list(remaining) if not {*words}.isdisjoint(name.split("_")))
        notes.append(create_note(row_name, findings[row_name], weight))
    name_columns = np.flatnonzero(model.roles == Role.NAME)
    weights[name_columns[np.argmax(levels[0, name_columns] != MISSING)]] = sum(remaining.values())
    return weights, notes


def _describe_tokens(shared: float, unmatched: float) -> str:
    return ("some are shared" if unmatched else "same") if shared else ("different" if unmatched else "none")


def _format_value(table: pa.Table, name: str, row: int) -> str | None:
    value = table[name][row].as_py() if name in table.column_names else None
    return "; ".join(filter(None, value)) or None if isinstance(value, list) else value
