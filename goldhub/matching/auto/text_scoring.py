"""The text model, for entities that are known by a name or title: its parameters, features and scores."""

from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_internal, njit_no_alloc
from goldhub.matching.auto.combiner import FeatureArray, Network
from goldhub.matching.auto.encoded_records import EncodedRecords, FloatArray
from goldhub.matching.auto.priors import Role
from goldhub.matching.auto.sources import RowSources
from goldhub.matching.auto.text_features import TEXT_FEATURES, TextScratch, create_text_scratch, fill_text_features
from goldhub.matching.auto.tokens import TokenVectors, Vocabulary
from goldhub.matching.auto.value_encoding import ByteArray

# The weights of the columns in each group are summed into one agreement and one disagreement feature.
COLUMN_GROUPS = {
    "identifier": (Role.IDENTIFIER,),
    "code": (Role.CODE,),
    "contact": (Role.EMAIL, Role.PHONE),
    "address": (Role.ADDRESS,),
    "locality": (Role.LOCALITY,),
    "year": (Role.YEAR, Role.BIRTH_DATE),
    "context": (Role.QUANTITY, Role.DATE, Role.CATEGORY, Role.GENERATION),
    "text": (Role.TEXT, Role.GIVEN_NAME, Role.FAMILY_NAME),
}
IDENTIFIER_GROUP = list(COLUMN_GROUPS).index("identifier")
COLUMN_FEATURES = {f"{group}_{outcome}": 1 for group in COLUMN_GROUPS for outcome in ("agreement", "disagreement")}
SOURCE_FEATURES = {"different_sources": 0, "same_source": 0, "unique_sources": 0, "match_rate": 1}
PAIR_FEATURES = TEXT_FEATURES | COLUMN_FEATURES | SOURCE_FEATURES
FIRST_COLUMN_FEATURE, FIRST_SOURCE_FEATURE = len(TEXT_FEATURES), len(TEXT_FEATURES | COLUMN_FEATURES)
_WEIGHT_SCALE = 7.0  # bits


class TextModel(NamedTuple):
    vocabulary: Vocabulary
    column_groups: IntArray  # [column]: an index into COLUMN_GROUPS, or -1
    level_weights: FloatArray  # [column, level]: log2(m / u) among pairs with similar names
    source_features: FloatArray  # [source, source, feature]
    pair_network: Network
    competition_network: Network


class TextInput(NamedTuple):
    """A text model and the records to score with it."""

    model: TextModel
    vectors: TokenVectors
    source_index: IntArray


def get_column_groups(roles: IntArray) -> IntArray:
    groups = {role: index for index, members in enumerate(COLUMN_GROUPS.values()) for role in members}
    return np.array([groups.get(role, -1) for role in roles.tolist()], np.int64)


def build_source_features(sources: RowSources, source_count: int) -> FloatArray:
    """Return the `SOURCE_FEATURES` of each pair of sources, with a match rate of 0. The last source is any other."""
    features, is_unique = (
        np.zeros((source_count + 1, source_count + 1, len(SOURCE_FEATURES))),
        np.zeros(source_count + 1),
    )
    is_unique[sources.model_index] = sources.unique_code >= 0
    features[:-1, :-1, 0], features[:-1, :-1, 1] = 1 - np.eye(source_count), np.eye(source_count)
    features[..., 2] = (is_unique[:, None] + is_unique) / 2
    return features


@njit_internal
def _fill_model_features(text: TextInput, left: int, right: int, levels: ByteArray, features: FeatureArray) -> None:
    model = text.model
    features[FIRST_COLUMN_FEATURE:FIRST_SOURCE_FEATURE] = 0
    for column in range(len(levels)):
        if model.column_groups[column] >= 0:
            weight = model.level_weights[column, levels[column]]
            features[FIRST_COLUMN_FEATURE + 2 * model.column_groups[column] + (weight < 0)] += weight
    for index in range(FIRST_COLUMN_FEATURE, FIRST_SOURCE_FEATURE):
        if features[index]:
            features[index] = np.tanh(features[index] / _WEIGHT_SCALE)
    for index in range(model.source_features.shape[2]):
        value = model.source_features[text.source_index[left], text.source_index[right], index]
        features[FIRST_SOURCE_FEATURE + index] = value


@njit_internal
def fill_pair_features(
    encoded: EncodedRecords,
    text: TextInput,
    left: int,
    right: int,
    levels: ByteArray,
    scratch: TextScratch,
    features: FeatureArray,
) -> None:
    """Write the `PAIR_FEATURES` of rows `left` and `right`, whose comparison levels are `levels`."""
    fill_text_features(encoded, text.model.vocabulary, text.vectors, left, right, scratch, features)
    _fill_model_features(text, left, right, levels, features)


@njit_no_alloc
def _fill_rows(
    encoded: EncodedRecords,
    text: TextInput,
    pairs: IntArray,
    levels: ByteArray,
    scratch: TextScratch,
    features: FeatureArray,
    has_text_features: bool,
) -> None:
    for pair in range(len(pairs)):
        if has_text_features:
            _fill_model_features(text, pairs[pair, 0], pairs[pair, 1], levels[pair], features[pair])
        else:
            fill_pair_features(encoded, text, pairs[pair, 0], pairs[pair, 1], levels[pair], scratch, features[pair])


def compute_pair_features(
    encoded: EncodedRecords, text: TextInput, pairs: IntArray, levels: ByteArray, previous: FeatureArray | None = None
) -> FeatureArray:
    """Return the `PAIR_FEATURES` of `pairs`. Their text features are copied from `previous` if it is given."""
    features = np.empty((len(pairs), len(PAIR_FEATURES)), np.float32) if previous is None else previous.copy()
    _fill_rows(encoded, text, pairs, levels, create_text_scratch(), features, previous is not None)
    return features
