"""Trains the column model and its blocking rules on a sample of the records.

Term frequencies count entities, and finding entities needs a model, so the two are estimated alternately.
"""

import re

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching import clustering
from goldhub.matching.auto import column_dependencies, sampling
from goldhub.matching.auto.agglomerative_clustering import Links, cluster_links
from goldhub.matching.auto.blocking import (
    VALUE,
    BlockingRules,
    compute_row_keys,
    get_first_value_hashes,
    get_part_hashes_and_idf,
)
from goldhub.matching.auto.blocking_rule_selection import select_blocking_rules
from goldhub.matching.auto.candidate_pairs import Blocks, list_block_pairs, select_top_links
from goldhub.matching.auto.column_estimation import ColumnEstimator, ColumnFacts, ComparisonVectors
from goldhub.matching.auto.comparison_levels import DIFFERENT, MISSING, OVERLAP, is_close_level, is_mostly_agreeing
from goldhub.matching.auto.competition import apply_one_to_one_constraint
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.pair_scorer import PairScorer
from goldhub.matching.auto.priors import PERSON_ROLES, Role
from goldhub.matching.auto.record_comparison import ComparisonConfig, compare_pairs
from goldhub.matching.auto.scoring import NEVER_LOG_ODDS, ColumnModel, to_probability
from goldhub.matching.auto.term_frequencies import build_hash_table, sort_unique
from goldhub.matching.auto.training_sample import TrainingSample
from goldhub.matching.auto.value_encoding import TEXT
from goldhub.matching.interface import Constraints, create_empty_pairs

_MAX_STEP_COUNT = 10  # in each round
_TOLERANCE = 0.02  # the mean change of the candidates' probabilities, per match, at which a round ends
_SEED_AGREEMENT_COUNT = 4  # columns; a majority suffices if there are few
_MAX_ENTITY_WEIGHT = 12  # a larger entity counts as several of this size
_LARGE_ENTITY_SIZE = 30
_MIN_LINK_LOG_ODDS, _MIN_BLOCKED_LOG_ODDS, _MIN_COMPETING_LOG_ODDS = -3.0, -2.0, -8.0
_SOURCE_PRIOR_MATCHES = 5
_MIN_SOURCE_OFFSET = -4.0  # a source without duplicates may still get some
_MIN_UNMATCHED_SHARE = 0.2
_EMAIL_SAMPLE_SIZE, _MIN_EMAIL_COMPONENT_RATE = 300, 0.3
_UTILITY_SAMPLE_SIZE = 5_000


def train_column_model(sample: TrainingSample) -> tuple[ColumnModel, BlockingRules]:
    """Return the model and its blocking rules. Update the frequencies, aliases and swap columns of `sample`."""
    session = _TrainingSession(sample)
    model = session.estimate_model(None)
    session.update_entities(model)
    if session.facts.has_unique_sources:  # competition is only right if the candidates are complete
        session.add_candidates(session.select_rules(model))
    model = session.estimate_model(model)
    return model, session.select_rules(model)


class _TrainingSession:
    def __init__(self, sample: TrainingSample) -> None:
        self.sample, self.encoded, self.rows = sample, sample.encoded, sample.encoded.rows
        hashes, column_types = get_first_value_hashes(self.encoded), sample.config.column_types
        sample.config = sample.config._replace(swap_columns=column_dependencies.find_swap_columns(hashes, column_types))
        is_redundant = column_dependencies.find_redundant_columns(self.encoded)
        has_unique_sources = bool((sample.sources.unique_code >= 0).any())
        self.facts = ColumnFacts(
            sample.roles, column_types, is_redundant, _find_email_components(sample), has_unique_sources
        )
        pairs = sampling.sample_multi_column_pairs(hashes)
        seeds = self._find_seed_matches(pairs)
        self._count_entities(clustering.find_connected_components(self.rows, seeds[:, 0], seeds[:, 1]))
        self.candidates = sampling.sample_candidate_pairs(self.encoded, column_types, pairs)

    def _compare_pairs(self, pairs: IntArray) -> ComparisonVectors:
        return ComparisonVectors(*compare_pairs(self.encoded, self.sample.config, pairs))

    def _find_seed_matches(self, pairs: IntArray) -> IntArray:
        """Return the pairs that agree in most columns and differ in no name."""
        levels = self._compare_pairs(pairs).levels
        is_close = is_close_level(levels)
        is_name = np.isin(self.facts.roles, (*PERSON_ROLES, Role.TEXT)) | self.facts.is_stable
        has_enough = is_close.sum(1) >= min(_SEED_AGREEMENT_COUNT, levels.shape[1] // 2 + 1)
        has_conflict = ((levels != MISSING) & ~is_close)[:, is_name].any(1)
        return pairs[is_mostly_agreeing(is_close, levels) & has_enough & ~has_conflict]

    def _count_entities(self, cluster: IntArray) -> None:
        self.cluster = _attach_outliers_to_large_clusters(self.encoded, self.sample.config, cluster)
        self.sample.count_terms(self.cluster)

    def estimate_model(self, model: ColumnModel | None) -> ColumnModel:
        """Return the model after one round, starting from `model` or the priors, and set `log_odds`."""
        pairs, cluster, sample = self.candidates.rows, self.cluster, self.sample
        random_pairs = sampling.sample_random_pairs(len(self.rows), self.encoded.column_count)
        random_vectors = self._compare_pairs(random_pairs[cluster[random_pairs[:, 0]] != cluster[random_pairs[:, 1]]])
        self.vectors = self._compare_pairs(pairs)
        estimator = ColumnEstimator(
            self.facts,
            len(self.rows),
            sample.total_row_count,
            self.vectors,
            self.candidates.indexes_by_column,
            random_vectors,
        )
        sizes = np.bincount(cluster)[cluster]
        self.pair_weights = np.minimum(1, _MAX_ENTITY_WEIGHT / np.minimum(*sizes[pairs.T]))
        # Candidates omit most pairs of large entities. Before the first round, small clusters are only seeds.
        is_trusted = sizes > (1 if model else _MAX_ENTITY_WEIGHT)
        min_match_count = (sizes.clip(max=_MAX_ENTITY_WEIGHT) - 1)[is_trusted].sum() / 2
        if model is None:
            zeros = np.zeros((len(sample.source_names) + 1,) * 2)
            model = estimator.create_prior_model()._replace(source_offsets=zeros, unmatched_offsets=zeros)
        previous = np.zeros(len(pairs))
        for step in range(_MAX_STEP_COUNT + 1):
            pair_log_odds = estimator.score_candidates(model)
            self.log_odds = self._adjust_log_odds(model, pair_log_odds)
            matches = to_probability(self.log_odds)
            if step == _MAX_STEP_COUNT or (step and np.abs(matches - previous).sum() <= _TOLERANCE * matches.sum()):
                break
            model = estimator.update_model(model, self.log_odds - pair_log_odds, self.pair_weights, min_match_count)
            model, previous = self._estimate_source_offsets(model), matches
        return model

    def _adjust_log_odds(self, model: ColumnModel, log_odds: FloatArray) -> FloatArray:
        """Return the candidates' `log_odds` given their sources and their competing candidates."""
        pairs, sources = self.candidates.rows, self.sample.sources
        if not self.sample.source_names and not self.facts.has_unique_sources:
            return log_odds
        log_odds = log_odds + model.source_offsets[*sources.model_index[pairs.T]]
        log_odds[~sources.is_allowed(pairs)] = NEVER_LOG_ODDS
        rows = np.flatnonzero(log_odds > _MIN_COMPETING_LOG_ODDS)
        log_odds[rows] = apply_one_to_one_constraint(pairs[rows], log_odds[rows], sources, model.unmatched_offsets)
        return log_odds

    def _estimate_source_offsets(self, model: ColumnModel) -> ColumnModel:
        """Return `model` with the log ratio of observed to expected matches for each pair of sources."""
        sources, count = self.sample.sources, len(self.sample.source_names) + 1
        if count == 1:
            return model
        left, right = sources.model_index[self.candidates.rows.T]
        match_counts = np.bincount(left * count + right, to_probability(self.log_odds), count**2).reshape(count, count)
        match_counts = match_counts + match_counts.T  # ordered pairs
        sizes = np.bincount(sources.model_index, minlength=count)
        expected_counts = np.outer(sizes, sizes) * match_counts.sum() / len(self.rows) ** 2
        offsets = np.log2((match_counts + _SOURCE_PRIOR_MATCHES) / (expected_counts + _SOURCE_PRIOR_MATCHES))
        # The share of the row source's records that have no match in the column source.
        unmatched_shares = (1 - match_counts / (sizes[:, None] + _SOURCE_PRIOR_MATCHES)).clip(_MIN_UNMATCHED_SHARE)
        return model._replace(
            source_offsets=offsets.clip(_MIN_SOURCE_OFFSET), unmatched_offsets=-np.log2(unmatched_shares)
        )

    def update_entities(self, model: ColumnModel) -> None:
        """Cluster the sample with `model`, and learn the placeholders and aliases that its entities reveal."""
        sample, pairs, is_link = self.sample, self.candidates.rows, self.log_odds > _MIN_LINK_LOG_ODDS
        links = select_top_links(iter([Links(pairs[is_link], self.log_odds[is_link])]), self.rows)
        scorer = PairScorer(self.encoded, sample.config, sample.merge_rules, sample.sources, model, None)
        offsets = np.zeros(len(links.pairs))
        cluster = cluster_links(scorer, links, offsets, self.rows, self.rows, Constraints(), 0.0)[0]
        is_match = cluster[pairs[:, 0]] == cluster[pairs[:, 1]]
        placeholders, aliases = column_dependencies.learn_placeholders_and_aliases(
            self.encoded, sample.config.column_types, pairs[is_match], self.vectors.levels[is_match], cluster
        )
        sample.placeholders = sort_unique(np.append(sample.placeholders, placeholders))
        sample.config = sample.config._replace(aliases=build_hash_table(np.append(sample.config.aliases, aliases)))
        self._count_entities(cluster)

    def add_candidates(self, rules: BlockingRules) -> None:
        """Add the pairs that share a key under `rules`."""
        pairs = list_block_pairs(Blocks.from_keys(compute_row_keys(self.encoded, rules, self.rows, False), None))
        pairs = np.concatenate([self.candidates.rows, pairs[self.sample.sources.is_allowed(pairs)]])
        self.candidates = sampling.sample_candidate_pairs(self.encoded, self.facts.column_types, pairs)

    def select_rules(self, model: ColumnModel) -> BlockingRules:
        pairs, rows = self.candidates.rows, self.rows[:_UTILITY_SAMPLE_SIZE]
        is_sampled = self.pair_weights * 256 > np.arange(len(pairs)) % 256
        matches = pairs[(self.log_odds > _MIN_BLOCKED_LOG_ODDS) & is_sampled] if len(pairs) else create_empty_pairs()
        columns = range(self.encoded.column_count)
        mean_idf = np.array([get_part_hashes_and_idf(self.encoded, index, VALUE, rows)[1].mean() for index in columns])
        utility = mean_idf * (model.disagreement_weight != 0) * (1 - np.exp2(model.log2_m[:, DIFFERENT]))
        entities = np.flatnonzero(self.cluster == self.rows)
        return select_blocking_rules(
            self.encoded, self.facts.column_types, utility, matches, entities, self.sample.total_row_count
        )


def _find_email_components(sample: TrainingSample) -> BoolArray:
    """Return the columns whose words often occur in the record's email address."""
    table, is_component = sample.table.slice(0, _EMAIL_SAMPLE_SIZE), np.zeros(len(sample.names), bool)

    def get_texts(column: int) -> list[str]:
        name = sample.names[column]
        return [str(value or "").lower() for value in table[name].to_pylist()] if name in table.column_names else []

    for emails in map(get_texts, np.flatnonzero(sample.roles == Role.EMAIL).tolist()):
        for column in np.flatnonzero(sample.config.column_types <= TEXT).tolist():
            filled = [pair for pair in zip(get_texts(column), emails, strict=False) if all(pair)]
            count = sum(any(word in email for word in re.findall(r"\w{3,}", text)) for text, email in filled)
            is_component[column] |= count > _MIN_EMAIL_COMPONENT_RATE * len(filled) + 1
    return is_component


def _attach_outliers_to_large_clusters(
    encoded: EncodedRecords, config: ComparisonConfig, cluster: IntArray
) -> IntArray:
    """Count the noisy records of a large entity with it. As separate entities they would make its values common."""
    sizes = np.bincount(cluster)[cluster]
    members, outliers = np.flatnonzero(sizes > _LARGE_ENTITY_SIZE), np.flatnonzero(sizes <= _LARGE_ENTITY_SIZE)
    if not len(members):
        return cluster
    members, target = members[np.argsort(-sizes[members], kind="stable")], np.arange(len(cluster))
    for hashes in get_first_value_hashes(encoded):
        member_hashes, first_indexes = np.unique(hashes[members], return_index=True)
        rows = outliers[np.isin(hashes[outliers], member_hashes[member_hashes != 0])]
        pairs = np.stack([rows, members[first_indexes[np.searchsorted(member_hashes, hashes[rows])]]], 1)
        levels = compare_pairs(encoded, config, pairs)[0]
        pairs = pairs[is_mostly_agreeing((levels != MISSING) & (levels < OVERLAP + 2), levels)]
        target[cluster[pairs[:, 0]]] = cluster[pairs[:, 1]]
    return target[cluster]
