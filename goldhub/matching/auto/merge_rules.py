"""The user's `neverMergeWhenDifferent` and `alwaysMergeWhenSame` rules, which overrule the model."""

from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.auto.comparison_levels import DIFFERENT, MISSING, REORDERED, SAME
from goldhub.matching.auto.encoded_records import FloatArray
from goldhub.matching.auto.scoring import ALWAYS_LOG_ODDS, NEVER_LOG_ODDS
from goldhub.matching.auto.value_encoding import CODE, ByteArray
from goldhub.model.auto_settings import AutoSettings


class MergeRules(NamedTuple):
    max_levels: IntArray  # [column]: a pair with a greater level never merges
    equal_columns: BoolArray  # [rule, column]: a pair with equal values in all of a rule's columns always merges

    @property
    def has_never_rule(self) -> bool:
        return bool((self.max_levels < DIFFERENT).any())

    def override_scores(self, levels: ByteArray, log_odds: FloatArray) -> FloatArray:
        """Overwrite the `log_odds` of the pairs that a rule decides, and return them."""
        for columns in self.equal_columns:
            log_odds[(levels[:, columns] == SAME).all(1)] = ALWAYS_LOG_ODDS
        if self.has_never_rule:
            log_odds[((levels != MISSING) & (levels > self.max_levels)).any(1)] = NEVER_LOG_ODDS
        return log_odds


def build_merge_rules(names: list[str], column_types: IntArray, settings: AutoSettings) -> MergeRules:
    equal_levels = np.where(column_types == CODE, REORDERED, SAME)  # a code equals itself without its country prefix
    is_exclusive = np.array([name in settings.never_merge_when_different for name in names], bool)
    equal_columns = [[name in rule for name in names] for rule in settings.always_merge_when_same]
    return MergeRules(
        np.where(is_exclusive, equal_levels, DIFFERENT),
        np.array(equal_columns, bool).reshape(len(equal_columns), len(names)),
    )
