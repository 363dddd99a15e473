"""Blocking keys derived from the ruleset weights, so that no pair that can reach a threshold is missed.

A pair reaches a score only through a set of satisfied rulesets. Each such set, or a subset of it, is a key: the two
records must share a token of every condition in it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.kernels import kernel
from goldhub.common.union_find import find_root
from goldhub.matching.interface import BlockingKeys
from goldhub.matching.rules.compilation import CompiledRules, CompiledRuleset
from goldhub.matching.rules.conditions import Condition, ConditionEvaluator
from goldhub.matching.rules.tokens import HashArray, mix_hashes

MAX_BLOCKING_RULES = 24  # above this, fewer and shorter keys are cheaper despite the extra candidate pairs
WEIGHT_TOLERANCE = 1e-9  # weights such as 0.1 do not add up exactly
PAIR_BATCH_SIZE = 1 << 18


@dataclass(frozen=True)
class BlockingRule:
    conditions: tuple[Condition, ...]
    salt: int

    def compute_keys(
        self, evaluators: Mapping[Condition, ConditionEvaluator], rows: IntArray, is_probe: bool
    ) -> BlockingKeys:
        """Return the keys of `rows`.

        One record's probe keys meet the other's stored keys, whichever of the two expands.
        """
        if not any(condition.expands_values for condition in self.conditions):
            return self._hash_token_product(evaluators, rows, False, 0)
        sides = [
            self._hash_token_product(evaluators, rows, expanded, expanded != is_probe) for expanded in (False, True)
        ]
        return concatenate_keys(sides)

    def _hash_token_product(
        self, evaluators: Mapping[Condition, ConditionEvaluator], rows: IntArray, expanded: bool, tag: int
    ) -> BlockingKeys:
        hashes = np.full(len(rows), 2 * self.salt + tag, np.uint64)
        for condition in self.conditions:
            row_indexes, tokens = (
                evaluators[condition].probe_tokens if expanded else evaluators[condition].stored_tokens
            ).select_rows(rows)
            rows, hashes = rows[row_indexes], mix_hashes(mix_hashes(hashes[row_indexes]) + tokens)
        return BlockingKeys(rows, hashes)


def concatenate_keys(parts: list[BlockingKeys]) -> BlockingKeys:
    rows = np.concatenate([np.empty(0, np.int64), *(part.rows for part in parts)])
    return BlockingKeys(rows, np.concatenate([np.empty(0, np.uint64), *(part.hashes for part in parts)]))


def plan_blocking_rules(compiled_rules: CompiledRules, min_score: float) -> list[BlockingRule]:
    """Return the most selective blocking rules for `min_score` that stay within `MAX_BLOCKING_RULES`."""
    positive_rulesets = [ruleset for ruleset in compiled_rules.rulesets if ruleset.weight > 0]
    positive_rulesets.sort(
        key=lambda item: (not any(condition.is_selective for condition in item.alternatives[0]), -item.weight)
    )
    condition_sets: list[set[Condition]] = []
    for depth in range(len(positive_rulesets), 0, -1):
        alternatives = (
            alternative
            for selected_rulesets in _iter_sufficient_rulesets(positive_rulesets, min_score, depth)
            for alternative in product(*(selected_ruleset.alternatives for selected_ruleset in selected_rulesets))
        )
        condition_sets = [
            set().union(*alternative)
            for alternative in islice(alternatives, MAX_BLOCKING_RULES + 1 if depth > 1 else None)
        ]
        if len(condition_sets) <= MAX_BLOCKING_RULES:
            break
    keys = list(
        dict.fromkeys(
            _limit_array_conditions([item for item in compiled_rules.conditions if item in key])
            for key in condition_sets
        )
    )
    minimal_keys = [key for key in keys if not any(set(other) < set(key) for other in keys)]
    return [BlockingRule(key, salt) for salt, key in enumerate(minimal_keys, 1)]


def iter_candidate_pairs(
    blocking_rule: BlockingRule, evaluators: Mapping[Condition, ConditionEvaluator], active: BoolArray, forest: IntArray
) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield batches of `(left, right)` rows that share a key of `blocking_rule`, where `left` is `active`.

    Two active rows are yielded in one order only. Rows in the same tree of the union-find `forest` are skipped. The
    caller may join trees between batches.
    """
    stored_keys = _sort_keys(blocking_rule.compute_keys(evaluators, np.arange(len(active)), is_probe=False))
    if any(condition.expands_values for condition in blocking_rule.conditions):
        probe_keys = _sort_keys(blocking_rule.compute_keys(evaluators, np.flatnonzero(active), is_probe=True))
    else:
        probe_keys = BlockingKeys(
            stored_keys.rows[active[stored_keys.rows]], stored_keys.hashes[active[stored_keys.rows]]
        )
    cursor = np.zeros(2, np.int64)
    while cursor[0] < len(probe_keys.rows):
        pairs = _generate_pair_batch(
            probe_keys.rows, probe_keys.hashes, stored_keys.rows, stored_keys.hashes, active, forest, cursor
        )
        yield pairs[0], pairs[1]


def _iter_sufficient_rulesets(
    rulesets: list[CompiledRuleset], required_weight: float, depth: int
) -> Iterator[tuple[CompiledRuleset, ...]]:
    """Yield the first `depth` rulesets of every set whose weights sum to at least `required_weight`."""
    if required_weight <= WEIGHT_TOLERANCE or not depth:
        yield ()
        return
    for index, ruleset in enumerate(rulesets):
        if sum(remaining_ruleset.weight for remaining_ruleset in rulesets[index:]) < required_weight - WEIGHT_TOLERANCE:
            return
        for rest in _iter_sufficient_rulesets(rulesets[index + 1 :], required_weight - ruleset.weight, depth - 1):
            yield ruleset, *rest


def _limit_array_conditions(conditions: list[Condition]) -> tuple[Condition, ...]:
    """Keep at most two array conditions, because each one multiplies a record's number of keys."""
    array_conditions = [
        condition for condition in conditions if condition.field.is_multivalued and condition.is_selective
    ]
    return tuple(condition for condition in conditions if condition not in array_conditions[2:])


def _sort_keys(keys: BlockingKeys) -> BlockingKeys:
    order = np.argsort(keys.hashes)
    return BlockingKeys(keys.rows[order], keys.hashes[order])


@kernel
def _generate_pair_batch(
    rows: IntArray,
    hashes: HashArray,
    stored_rows: IntArray,
    stored_hashes: HashArray,
    active: BoolArray,
    forest: IntArray,
    cursor: IntArray,
) -> IntArray:
    pairs, pair_count = np.empty((2, PAIR_BATCH_SIZE + len(stored_hashes)), np.int64), 0
    probe_index, block_start, connected_block_start = cursor[0], cursor[1], -1
    while probe_index < len(rows) and pair_count < PAIR_BATCH_SIZE:
        while block_start < len(stored_hashes) and stored_hashes[block_start] < hashes[probe_index]:
            block_start += 1
        row, stored_index = rows[probe_index], block_start
        root = find_root(forest, row)
        # A block whose rows are all in one tree is not scanned again, so a very large entity takes linear time.
        if block_start != connected_block_start or root != find_root(forest, stored_rows[block_start]):
            is_connected = True
            while stored_index < len(stored_hashes) and stored_hashes[stored_index] == hashes[probe_index]:
                other_row = stored_rows[stored_index]
                stored_index += 1
                if find_root(forest, other_row) != root:
                    is_connected = False
                    if other_row > row or not active[other_row]:
                        pairs[0, pair_count], pairs[1, pair_count] = row, other_row
                        pair_count += 1
            if is_connected and stored_index > block_start:
                connected_block_start = block_start
        probe_index += 1
    cursor[0], cursor[1] = probe_index, block_start
    return pairs[:, :pair_count].copy()
