"""A small monotone network that combines features into log odds, and the weights that ship with Goldhub.

`benchmarks/fit_combiner.py` fits the weights. Each feature may move the score in one stated direction only.
"""

import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from goldhub.common.kernels import njit_internal, njit_no_alloc
from goldhub.matching.auto.encoded_records import FloatArray

FeatureArray = NDArray[np.float32]
WEIGHTS_FILE_NAME = "combiner_weights.json"


class Network(NamedTuple):
    """log odds in bits = bias + linear_weights . x + output_weights . softsign(hidden_weights x + hidden_biases)"""

    hidden_weights: FloatArray  # [unit, feature]
    hidden_biases: FloatArray
    output_weights: FloatArray
    linear_weights: FloatArray
    bias: float


class Combiners(NamedTuple):
    name: Network  # scores a pair from its names alone, to start training
    pair: Network
    competition: Network  # rescores a link given the other links of its records


@cache
def load_combiners() -> Combiners:
    networks = json.loads(files(__package__).joinpath(WEIGHTS_FILE_NAME).read_bytes())
    parts = ([np.array(networks[name][part], float) for part in Network._fields] for name in Combiners._fields)
    return Combiners(*(Network._make([*arrays, float(bias)]) for *arrays, bias in parts))


@njit_internal
def evaluate_network(network: Network, features: FeatureArray) -> float:
    total = network.bias
    for index in range(len(network.linear_weights)):
        total += network.linear_weights[index] * features[index]
    for unit in range(len(network.hidden_biases)):
        even, odd = network.hidden_biases[unit], 0.0  # two sums halve the latency of the additions
        for index in range(0, len(network.linear_weights) - 1, 2):
            even += network.hidden_weights[unit, index] * features[index]
            odd += network.hidden_weights[unit, index + 1] * features[index + 1]
        if len(network.linear_weights) % 2:
            even += network.hidden_weights[unit, -1] * features[len(network.linear_weights) - 1]
        total += network.output_weights[unit] * (even + odd) / (1 + abs(even + odd))
    return total


@njit_no_alloc
def _evaluate_rows(network: Network, features: FeatureArray, log_odds: FloatArray) -> None:
    for row in range(len(features)):
        log_odds[row] = evaluate_network(network, features[row])


def score_features(network: Network, features: FeatureArray | FloatArray) -> FloatArray:
    """Return the log odds of each row of `features`."""
    log_odds = np.empty(len(features))
    _evaluate_rows(network, np.ascontiguousarray(features, np.float32), log_odds)
    return log_odds


def attribute_score(network: Network, features: FeatureArray, baseline: FeatureArray) -> tuple[float, FloatArray]:
    """Return the score of `baseline`, and contributions of `features` that sum to the rest of their score.

    The contributions are integrated gradients (Sundararajan et al., 2017), which are exact for one hidden layer.
    """
    start, end = (network.hidden_weights @ point + network.hidden_biases for point in (baseline, features))
    change = end / (1 + abs(end)) - start / (1 + abs(start))
    slopes = np.divide(change, end - start, out=np.zeros_like(change), where=end != start)
    gradients = network.linear_weights + (network.output_weights * slopes) @ network.hidden_weights
    return float(score_features(network, baseline[None])[0]), gradients * (features - baseline)
