"""Estimates the Fellegi-Sunter model from unlabelled pairs.

Each step estimates u and the column dependencies from the current non-matches, then holds them fixed as offsets while
MAP-EM fits m, the level distributions of related entities, and the class priors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.kernels import njit_no_alloc
from goldhub.matching.auto.comparison_levels import (
    DIFFERENT,
    DISSIMILAR_LEVELS,
    LEVEL_COUNT,
    MISSING,
    OVERLAP,
    REPLACED,
    SAME,
    SIMILAR,
    TYPOS,
    is_close_level,
    is_mostly_agreeing,
)
from goldhub.matching.auto.encoded_records import FloatArray
from goldhub.matching.auto.expectation_maximization import fit_mixture, normalize_levels
from goldhub.matching.auto.priors import (
    CONTEXT_ROLES,
    LOCATION_ROLES,
    PERSON_ROLES,
    STABLE_ROLES,
    Role,
    build_prior_m,
    get_role_priors,
)
from goldhub.matching.auto.scoring import (
    ALWAYS_LOG_ODDS,
    BITS_PER_NAT,
    DEGREE_BY_LEVEL,
    DEGREE_COUNT,
    ColumnModel,
    score_levels,
    to_probability,
)
from goldhub.matching.auto.value_encoding import TEXT, ByteArray

_MAX_EM_ITERATIONS = 3  # per step
_MIN_EM_LOG_ODDS = -14.0  # pairs below this cannot change m
_MIN_PAIR_WEIGHT = 1e-3
_MIN_PROBABILITY = 1e-9
_NO_FLOOR = -99.0

# Pseudo-counts, in pairs.
_PRIOR_PAIRS = 10
_STABLE_PRIOR_PAIRS = 50
_RANDOM_PRIOR_PAIRS = 20
_UNSEEN_LEVEL_PAIRS = 0.05
_PRIOR_MATCH_RATE = 5e-5  # per record
_UNNAMED_STRENGTH = 0.3  # the least prior strength if no column names the entity

_RELATED_RATIO, _HOUSEHOLD_RELATED_RATIO = 0.005, 0.1  # the prior number of related pairs per match
_RELATED_STRENGTH, _STABLE_RELATED_STRENGTH = 0.3, 100.0
_MIN_NOISE_RATE = 0.001
_IMPOSSIBLE_RATE = 1e-12  # no agreement in other columns outweighs a level with this m
_MAX_NOISE_RATIO = 2.0
_MIN_NOISE_PAIRS = 30

_MIN_TOTAL_VARIATION = 0.12  # between m and u, for a column to be used
_MAX_DISAGREEMENT_WEIGHT = -0.01
_CHANCE_MARGIN = 1.5  # agreement counts as a dependency beyond this multiple of chance
_MIN_DEPENDENCY = 0.1
_MIN_STABLE_WEIGHT = 3.5  # of an equal stable value, whatever else agrees
_MAX_REDUNDANT_WEIGHT = 0.5
_MISSED_MATCH_RATES = 0.26, 0.06  # of matches scored as non-matches: with all records sampled, and with few
_JOINT_CHANGE_PAIRS, _JOINT_MOVE_PAIRS, _CHANGE_PAIRS = 0.1, 2, 3
_MAX_DEPENDENCY_CELLS = 1_000_000


@dataclass(frozen=True)
class ComparisonVectors:
    levels: ByteArray  # [pair, column]
    idf: FloatArray

    def count_levels(self, pair_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the total weight and the mean IDF of the pairs at each [column, level]."""
        sums = np.zeros((self.levels.shape[1], LEVEL_COUNT, 2))
        _sum_levels(self.levels, self.idf, pair_weights, sums)
        return sums[..., 0].copy(), sums[..., 1] / sums[..., 0].clip(_MIN_PROBABILITY)


@njit_no_alloc
def _sum_levels(levels: ByteArray, idf: FloatArray, pair_weights: FloatArray, sums: FloatArray) -> None:
    for pair in range(len(levels)):
        for column in range(levels.shape[1] if pair_weights[pair] > _MIN_PAIR_WEIGHT else 0):
            sums[column, levels[pair, column], 0] += pair_weights[pair]
            sums[column, levels[pair, column], 1] += pair_weights[pair] * idf[pair, column]


@njit_no_alloc
def _sum_levels_by_group(groups: IntArray, levels: ByteArray, pair_weights: FloatArray, sums: FloatArray) -> None:
    for pair in range(len(levels)):
        for column in range(levels.shape[1]):
            sums[groups[pair], column, levels[pair, column]] += pair_weights[pair]


@dataclass(frozen=True)
class ColumnFacts:
    roles: IntArray
    column_types: IntArray
    is_redundant: BoolArray  # [column, column]: one repeats words of the other
    is_email_component: BoolArray  # email addresses are built from this column
    has_unique_sources: bool

    @cached_property
    def is_stable(self) -> BoolArray:
        return np.isin(self.roles, STABLE_ROLES)


class ColumnEstimator:
    """`candidates` contain most matches and near misses of a sample of `row_count` of `total_row_count` records.

    `indexes_by_column` lists the candidates that were sampled through each column alone.
    """

    def __init__(
        self,
        facts: ColumnFacts,
        row_count: int,
        total_row_count: int,
        candidates: ComparisonVectors,
        indexes_by_column: list[IntArray],
        random_pairs: ComparisonVectors,
    ) -> None:
        self.facts, self.candidates, self.priors = facts, candidates, get_role_priors(facts.roles)
        self.row_count, self.total_row_count, self.column_count = row_count, total_row_count, len(facts.roles)
        self.has_people = bool(np.isin(facts.roles, PERSON_ROLES).any())
        self.random_counts, self.random_idf = random_pairs.count_levels(np.ones(len(random_pairs.levels)))
        self.random_counts[:, MISSING] = 0
        self.compared_counts = self.random_counts.sum(1, keepdims=True)
        self.pair_count = row_count * (row_count - 1) / 2
        self.filled_pair_counts = self.pair_count * (self.compared_counts + 1) / (len(random_pairs.levels) + 1)
        self.chance_rates = self.random_counts / (self.compared_counts + _RANDOM_PRIOR_PAIRS)
        self.max_m = self._bound_m_probabilities()
        self.prior_m = np.minimum(build_prior_m(self.priors.change_rate), self.max_m)
        self.prior_m[:, SAME] += 1 - self.prior_m.sum(1)
        has_households = np.isin(facts.roles, (Role.ADDRESS, Role.PHONE)).any()
        self.related_ratio = _HOUSEHOLD_RELATED_RATIO if has_households else _RELATED_RATIO

        max_count = _MAX_DEPENDENCY_CELLS // self.column_count**2
        indexes_by_column = [indexes[:: len(indexes) // max_count + 1] for indexes in indexes_by_column]
        indexes = np.concatenate(indexes_by_column)
        columns = np.repeat(np.arange(self.column_count), [len(part) for part in indexes_by_column])
        levels = candidates.levels[indexes, columns]
        is_agreeing = (levels != MISSING) & (levels != DIFFERENT)
        self.conditioned_indexes = indexes[is_agreeing]
        self.conditions = (columns * DEGREE_COUNT + DEGREE_BY_LEVEL[levels])[is_agreeing]
        self.conditioned_levels = candidates.levels[self.conditioned_indexes]

    def create_prior_model(self) -> ColumnModel:
        """Return the model that the priors give. Every candidate counts as half a non-match."""
        count = self.column_count
        joint_counts = np.zeros((count, DEGREE_COUNT, count, LEVEL_COUNT))
        neg_log2_u, mean_idf = self._estimate_u_probabilities(np.full(len(self.candidates.levels), 0.5))
        m = normalize_levels(self.prior_m)
        # Where records can have an address, phone or email, a name alone does not merge them.
        is_name = np.isin(self.facts.roles, (Role.GIVEN_NAME, Role.FAMILY_NAME))
        has_contact = np.isin(self.facts.roles, (Role.ADDRESS, Role.PHONE, Role.EMAIL)).any()
        return ColumnModel(
            prior=-float(np.log2(self.total_row_count + 4)),
            related_prior=-float(np.log2(self.related_ratio)) if self.has_people else ALWAYS_LOG_ODDS,
            log2_m=np.log2(m),
            neg_log2_u=neg_log2_u,
            mean_idf=mean_idf,
            disagreement_weight=self._estimate_disagreement_weights(self.prior_m),
            conditional_weight_cap=self._estimate_weight_caps(self.prior_m, joint_counts, joint_counts[:, :, :1, :1]),
            joint_disagreement_floor=np.full((count, count), _NO_FLOOR),
            related_weights=np.log2(m / self._build_related_prior(m)),
            is_corroborating=(~(is_name & has_contact)).astype(np.int64),
            source_offsets=np.zeros((1, 1)),
            unmatched_offsets=np.zeros((1, 1)),
        )

    def score_candidates(self, model: ColumnModel) -> FloatArray:
        return score_levels(model, self.candidates.levels, self.candidates.idf)[0]

    def update_model(
        self, model: ColumnModel, adjustments: FloatArray, pair_weights: FloatArray, min_match_count: float
    ) -> ColumnModel:
        """Return the model after one step.

        `adjustments` are the bits that sources and competing candidates add to each candidate's score, `pair_weights`
        keep large entities from dominating, and `min_match_count` is a lower bound on the matches in the sample.
        """
        model, matches = self._fit_classes(model, adjustments, pair_weights, min_match_count)
        m = np.exp2(model.log2_m) * (np.arange(LEVEL_COUNT) != MISSING)
        neg_log2_u, mean_idf = self._estimate_u_probabilities(1 - matches)
        joint_counts, missed_counts = self._count_conditioned_levels(matches)
        is_dependent = self._find_dependent_columns(joint_counts)
        caps = self._estimate_weight_caps(m, joint_counts, missed_counts)
        if self.has_people:  # a rare surname says no more about an address than the address says about it
            caps = np.minimum(caps, np.where(is_dependent, caps[:, 0, :, SAME].T, np.inf)[:, None, :, None])
        return model._replace(
            neg_log2_u=neg_log2_u,
            mean_idf=mean_idf,
            disagreement_weight=self._estimate_disagreement_weights(m),
            conditional_weight_cap=caps,
            joint_disagreement_floor=self._estimate_disagreement_floors(model, matches * pair_weights, is_dependent),
        )

    def _fit_classes(
        self, model: ColumnModel, adjustments: FloatArray, pair_weights: FloatArray, min_match_count: float
    ) -> tuple[ColumnModel, FloatArray]:
        """Return the model with m, the related class and the priors refitted, and each candidate's probability."""
        against_unrelated = self.score_candidates(model._replace(related_prior=ALWAYS_LOG_ODDS))
        rows = np.flatnonzero(against_unrelated + adjustments > _MIN_EM_LOG_ODDS)
        levels, weights, columns = self.candidates.levels[rows], pair_weights[rows], np.arange(self.column_count)
        against_related = model.related_prior + model.related_weights[columns, levels].sum(1)
        log_odds = -np.logaddexp2(-against_unrelated[rows], -against_related) + adjustments[rows]
        match_weights = to_probability(log_odds) * weights
        match_count, filled_counts = match_weights.sum(), np.einsum("p,pc->c", match_weights, levels != MISSING)

        # The offset is the likelihood ratio against unrelated pairs, less the m that EM estimates.
        offset = against_unrelated[rows] - model.prior - model.log2_m[columns, levels].sum(1)
        related_offset = offset if self.has_people else np.full_like(offset, -ALWAYS_LOG_ODDS)
        offsets = np.stack([offset + adjustments[rows], related_offset, np.zeros_like(offset)], 1) / BITS_PER_NAT
        m, is_stable = np.exp2(model.log2_m), self.facts.is_stable
        strength = self.priors.strength.clip(0 if self.has_people else _UNNAMED_STRENGTH)
        m_counts = _PRIOR_PAIRS + _STABLE_PRIOR_PAIRS * is_stable + strength * filled_counts
        related_counts = np.where(is_stable, _STABLE_RELATED_STRENGTH, _RELATED_STRENGTH) * (match_count + _PRIOR_PAIRS)
        pseudo_counts = np.stack(
            [self.prior_m * m_counts[:, None], self._build_related_prior(m) * related_counts[:, None]]
        )
        prior_match_count = 0.5 + _PRIOR_MATCH_RATE * self.row_count**2 / self.total_row_count
        class_pseudo_counts = np.array(
            [
                prior_match_count + max(min_match_count - match_count, 0),
                self.related_ratio * (max(match_count, min_match_count) + prior_match_count),
                self.pair_count + 1,
            ]
        )
        related_prior = min(model.related_prior, ALWAYS_LOG_ODDS / 2)
        initial = np.exp2([model.prior, model.prior - related_prior, 0]), np.stack([m, m / 2**model.related_weights])
        bounds = np.stack([self.max_m, np.ones_like(m)])
        mixture = fit_mixture(
            levels, weights, offsets, pseudo_counts, class_pseudo_counts, _MAX_EM_ITERATIONS, initial, bounds
        )
        matches = np.zeros(len(adjustments))
        matches[rows] = mixture.responsibilities[:, 0]
        log2_m, log2_related = np.log2(mixture.level_probabilities.clip(_MIN_PROBABILITY))
        match_prior, related_prior, unrelated_prior = np.log2(mixture.class_weights).tolist()
        model = model._replace(
            prior=min(match_prior - unrelated_prior, -2.0),
            related_prior=match_prior - related_prior if self.has_people else ALWAYS_LOG_ODDS,
            log2_m=log2_m,
            related_weights=log2_m - log2_related,
        )
        return model, matches

    def _build_related_prior(self, m: FloatArray) -> FloatArray:
        """Return the level distributions of related entities: a value is shared, or else drawn independently."""
        independent = self.random_counts + _PRIOR_PAIRS * (np.arange(LEVEL_COUNT) == DIFFERENT)
        independent /= independent.sum(1, keepdims=True)
        is_name = self.facts.is_stable & (self.facts.column_types <= TEXT)
        independent[is_name, OVERLAP:REPLACED] += 1 / (REPLACED - OVERLAP)  # full names with one surname
        # Of several columns that repeat one name, only the last counts.
        is_repeated = (np.triu(self.facts.is_redundant, 1) & is_name).any(1) & is_name
        share = np.where(is_repeated, 1, self.priors.related_share)[:, None]
        return normalize_levels(share * m + (1 - share) * independent)

    def _bound_m_probabilities(self) -> FloatArray:
        """Return the upper bound of m for each [column, level].

        Twins look like one person whose given name was replaced. Errors replace every name and date at similar rates,
        so a stable column may differ among matches only about as often as the least variable other one does.
        Context and one code identify nothing, so in such a table, as of invoices, every column must be equal.
        """
        facts, levels = self.facts, self.candidates.levels
        if not facts.has_unique_sources and np.count_nonzero(~np.isin(facts.roles, CONTEXT_ROLES)) <= (
            Role.CODE in facts.roles
        ):
            return np.tile(np.where(np.arange(LEVEL_COUNT) > SAME, _IMPOSSIBLE_RATE, 1), (self.column_count, 1))
        is_close, rates = is_close_level(levels), np.full(self.column_count, np.inf)
        is_similar = is_mostly_agreeing(is_close, levels) & (is_close.sum(1) >= min(3, self.column_count - 1))
        levels, is_different = levels[is_similar], (~is_close & (levels != MISSING))[is_similar]
        for column in np.flatnonzero(np.isin(facts.roles, PERSON_ROLES)):
            is_other = ~facts.is_redundant[column] & (np.arange(self.column_count) != column)
            is_anchor = ~is_different[:, is_other].any(1) & (levels[:, column] != MISSING)
            if is_anchor.sum() >= _MIN_NOISE_PAIRS:
                rates[column] = np.isin(levels[is_anchor, column], DISSIMILAR_LEVELS).mean()
        bounds = np.ones((self.column_count, LEVEL_COUNT))
        for column in np.flatnonzero(facts.is_stable):
            is_other = ~facts.is_redundant[column] & (np.arange(self.column_count) != column)
            noise_rate = rates[is_other].min(initial=np.inf) if np.isfinite(rates).any() else 0
            first_level = OVERLAP if facts.column_types[column] <= TEXT else DIFFERENT
            bounds[column, first_level:] = min(1, _MIN_NOISE_RATE + _MAX_NOISE_RATIO * noise_rate)
        return bounds

    def _estimate_u_probabilities(self, non_matches: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return -log2(u) and the mean IDF. Random pairs measure the common levels, and candidates the rare ones."""
        counts, idf = self.candidates.count_levels(non_matches)
        u = np.maximum(
            (self.random_counts - 1).clip(0) / (self.compared_counts + _RANDOM_PRIOR_PAIRS),
            (counts + _UNSEEN_LEVEL_PAIRS)
            / (self.filled_pair_counts + _PRIOR_PAIRS * self.row_count + _RANDOM_PRIOR_PAIRS),
        )
        return -np.log2(u), np.where(2 * self.random_counts >= _PRIOR_PAIRS, self.random_idf, idf)

    def _estimate_disagreement_weights(self, m: FloatArray) -> FloatArray:
        """Return each column's weight for DIFFERENT, or 0 if its m hardly differs from its u."""
        u = self.random_counts + _PRIOR_PAIRS / 2 * (np.arange(LEVEL_COUNT) == DIFFERENT)
        u /= u.sum(1, keepdims=True)
        dissimilar_ratio = m[:, DISSIMILAR_LEVELS].sum(1) / u[:, DISSIMILAR_LEVELS].sum(1)
        weights = np.log2(np.minimum(m[:, DIFFERENT] / u[:, DIFFERENT], dissimilar_ratio))
        # Consecutive codes all resemble each other, so their usual disagreement is another level.
        usual_levels = np.arange(self.column_count), u[:, SAME + 1 :].argmax(1) + SAME + 1
        weights = np.minimum(weights, np.log2(m[usual_levels].clip(_MIN_PROBABILITY) / u[usual_levels]))
        is_informative = np.abs(m - u).sum(1) / 2 > _MIN_TOTAL_VARIATION
        return np.where(is_informative, np.minimum(weights, _MAX_DISAGREEMENT_WEIGHT), 0.0)

    def _count_conditioned_levels(self, matches: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the non-matches by [agreeing column, degree, other column, level], and the expected missed matches."""
        count, matches = self.column_count, matches[self.conditioned_indexes]
        joint_counts = np.zeros((count, DEGREE_COUNT, count, LEVEL_COUNT))
        by_condition = joint_counts.reshape(-1, count, LEVEL_COUNT)
        _sum_levels_by_group(self.conditions, self.conditioned_levels, (1 - matches) ** 2, by_condition)
        joint_counts[..., MISSING] = 0
        missed_rate = np.interp(self.row_count / self.total_row_count, (0, 1), _MISSED_MATCH_RATES[::-1])
        missed_counts = missed_rate * np.bincount(self.conditions, matches, count * DEGREE_COUNT)
        return joint_counts, missed_counts.reshape(count, DEGREE_COUNT, 1, 1)

    def _find_dependent_columns(self, joint_counts: FloatArray) -> BoolArray:
        """Return which pairs of columns agree together among non-matches, as the lines of an address do."""
        equal_counts, totals = joint_counts[:, 0, :, SAME], joint_counts[:, 0].sum(2)
        excess = (equal_counts - _CHANCE_MARGIN * self.chance_rates[:, SAME] * totals) / (totals + _PRIOR_PAIRS)
        return (excess > _MIN_DEPENDENCY) | (excess.T > _MIN_DEPENDENCY) | self.facts.is_redundant

    def _estimate_weight_caps(self, m: FloatArray, joint_counts: FloatArray, missed_counts: FloatArray) -> FloatArray:
        """Return log2(m_B / P(level of B given that A agrees, non-match)), shape [A, degree, B, level].

        `missed_counts` smooth `joint_counts`, so that missed matches do not inflate u in the next step.
        """
        totals = joint_counts.sum(3, keepdims=True)
        excess = (joint_counts - _CHANCE_MARGIN * totals * self.chance_rates).clip(0)
        rates, pseudo_counts = np.empty_like(joint_counts), missed_counts + 2
        prior_rates = m * self.priors.context_share[:, None]
        rates[:, 0] = (excess[:, 0] + pseudo_counts[:, 0] * prior_rates) / (totals[:, 0] + pseudo_counts[:, 0])
        pseudo_counts = pseudo_counts[:, 1:] + 3  # weaker degrees are shrunk towards equality
        rates[:, 1:] = (excess[:, 1:] + pseudo_counts * rates[:, :1]) / (totals[:, 1:] + pseudo_counts)
        caps = np.log2(m.clip(_MIN_PROBABILITY) / rates.clip(_MIN_PROBABILITY**2)).clip(0)
        is_stable = self.facts.is_stable & (self.facts.roles != Role.GENERATION)
        caps[:, :, is_stable, SAME] = caps[:, :, is_stable, SAME].clip(_MIN_STABLE_WEIGHT)
        # Email addresses that are built from similar names are similar, whoever owns them.
        for email in np.flatnonzero(self.facts.roles == Role.EMAIL):
            for name in np.flatnonzero(self.facts.is_email_component):
                caps[name, :, email, [TYPOS, SIMILAR]] = 0
                caps[email, 1:, name] = 0
        return np.where(self.facts.is_redundant[:, None, :, None], caps.clip(max=_MAX_REDUNDANT_WEIGHT), caps)

    def _estimate_disagreement_floors(
        self, model: ColumnModel, match_weights: FloatArray, is_dependent: BoolArray
    ) -> FloatArray:
        """Return log2 P(B differs given that A differs, match) for dependent columns, shape [A, B]."""
        rows = np.flatnonzero(match_weights > 10 * _MIN_PAIR_WEIGHT)
        levels = self.candidates.levels[rows]
        weights = (model.log2_m + model.neg_log2_u)[np.arange(self.column_count), levels]
        differs = (levels == DIFFERENT) | ((levels > SAME) & (weights < 0))
        pairs, columns = np.nonzero(differs)
        states = (levels != MISSING).astype(np.uint8) + differs  # missing, agreeing or differing
        counts = np.zeros((self.column_count, self.column_count, 3))
        _sum_levels_by_group(columns.copy(), states[pairs], match_weights[rows[pairs]], counts)
        is_location = np.isin(self.facts.roles, LOCATION_ROLES)
        is_move = np.outer(is_location, is_location) & self.has_people  # people move, even if none in the sample has
        joint_counts = counts[..., 2] + np.where(is_move, _JOINT_MOVE_PAIRS, _JOINT_CHANGE_PAIRS)
        floors = np.log2(joint_counts / (counts[..., 1:].sum(2) + _CHANGE_PAIRS))
        return np.where(is_dependent | is_move, floors, _NO_FLOOR)
