"""Fit the text model's combiner weights, or validate the fit by leaving labelled sets out.

    python benchmarks/fit_combiner.py --datasets DIRECTORY
    python benchmarks/fit_combiner.py --datasets DIRECTORY --leave-one-out

Training data is the public sets whose entities are not people, the generated sets, and variants of each with fewer
columns, fewer duplicates or other sources. Only the weights are written; they contain no record.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from harness import BENCHMARKS_DIRECTORY, get_generated_csv
from labelled_sets import PUBLIC_SETS, LabelledSet, measure_accuracy, read_labelled_set

from goldhub.matching.auto import combiner
from goldhub.matching.auto.combiner import Combiners, Network, score_features
from goldhub.matching.auto.competition import COMPETITION_FEATURES, MIN_TEXT_LOG_ODDS
from goldhub.matching.auto.pair_scorer import build_competition_input
from goldhub.matching.auto.priors import Role
from goldhub.matching.auto.row_hashes import hash_table_rows
from goldhub.matching.auto.sampling import sample_rows
from goldhub.matching.auto.scoring import BITS_PER_NAT
from goldhub.matching.auto.text_features import COSINE_COUNT
from goldhub.matching.auto.text_scoring import FIRST_SOURCE_FEATURE, PAIR_FEATURES, SOURCE_FEATURES
from goldhub.matching.auto.text_training import TextCandidates, correct_with_identifiers, estimate_text_parameters
from goldhub.matching.auto.training_sample import TrainingSample
from goldhub.matching.interface import SOURCE_COLUMN

GENERATED_SETS = "companies", "products", "music", "restaurants"
GENERATED_ROW_COUNT, GENERATOR_SEED = 8_000, 7  # benchmarks/matching.py measures on another seed
GENERATED_WEIGHT = 0.8  # relative to a public set
FULL_SET_WEIGHT = 4  # relative to a variant
FULL_PSEUDO_MATCHES, VARIANT_PSEUDO_MATCHES = 100, 400  # these limit the weight of an example with few matches
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 256, 0.02, 2e-5
ENSEMBLE_SIZE, UNIT_COUNT, STEP_COUNT = 3, 8, 4_000
UNITS = "mm", "cm", "m", "kg", "g", "ml", "l", "GB", "W", "V", "in", "pack"


@dataclass
class Example:
    """The candidate pairs of one variant of a labelled set."""

    candidates: TextCandidates
    labels: np.ndarray
    weights: np.ndarray


def iter_variants(data: LabelledSet, name_column: str) -> Iterator[LabelledSet]:
    """Yield smaller copies of `data` that differ in columns, share of duplicates and sources."""
    rng = np.random.default_rng(1)
    source_columns = [SOURCE_COLUMN] if SOURCE_COLUMN in data.frame else []
    other_columns = [name for name in data.frame if name not in (name_column, SOURCE_COLUMN)]

    def sample_entities(row_count: int) -> LabelledSet:
        """Keep entities with adjacent names, so that similar non-matches stay together."""
        names = data.frame[name_column].fillna("").str.lower().str[:3].groupby(data.truth).transform("min")
        groups = pd.factorize(names)[0]
        return data.take(rng.random(groups.max() + 1)[groups] < row_count / len(groups))

    def rank_in_entity(part: LabelledSet) -> np.ndarray:
        return pd.Series(part.truth).groupby(part.truth).cumcount().to_numpy()

    def edit_frame(part: LabelledSet, edit: Callable[[pd.DataFrame], pd.DataFrame]) -> LabelledSet:
        return replace(part, frame=edit(part.frame))

    yield sample_entities(600)
    for duplicate_rate in (0.25, 0.02):
        part = sample_entities(6_000)
        yield part.take((rng.random(data.truth.max() + 1)[part.truth] < duplicate_rate) | (rank_in_entity(part) == 0))

    part = sample_entities(3_000)
    if source_columns:
        merged = replace(part, unique_sources=False, frame=part.frame.drop(columns=source_columns))
        yield merged
        yield merged.take((rng.random(data.truth.max() + 1)[part.truth] < 0.1) | (rank_in_entity(part) == 0))
        yield replace(part, unique_sources=not part.unique_sources).take(
            ~part.frame.assign(entity=part.truth).duplicated(["entity", SOURCE_COLUMN]).to_numpy()
        )
        linked = part
    else:
        yield edit_frame(
            part, lambda frame: frame.assign(**{SOURCE_COLUMN: rng.integers(0, 3, len(frame)).astype(str)})
        )
        sources = (rank_in_entity(part) + rng.integers(0, 2, data.truth.max() + 1)[part.truth]) % 2
        linked = edit_frame(part, lambda frame: frame.assign(**{SOURCE_COLUMN: sources.astype(str)}))
        linked = replace(linked, unique_sources=True).take(rank_in_entity(part) < 2)
        yield linked
    if not other_columns:
        return
    yield edit_frame(sample_entities(3_000), lambda frame: frame[[name_column, *source_columns]])
    for _ in range(2):
        dropped = [name for name in other_columns if rng.random() < 0.5]
        yield edit_frame(sample_entities(2_500), lambda frame, dropped=dropped: frame.drop(columns=dropped))

    # One source has its other columns under different names.
    frame, is_first = linked.frame.copy(), linked.frame[SOURCE_COLUMN] == linked.frame[SOURCE_COLUMN].iloc[0]
    for index, name in enumerate(other_columns[:6]):
        frame[f"attribute_{index}"], frame[name] = frame[name].where(is_first), frame[name].where(~is_first)
    yield replace(linked, frame=frame.drop(columns=other_columns[6:]))

    # Each entity has many rows, as in a table of payments, with columns that only tend to agree.
    part = sample_entities(400)
    part = part.take(rank_in_entity(part) == 0)
    rows = np.repeat(np.arange(len(part.truth)), rng.zipf(1.8, len(part.truth)).clip(max=60))
    frame = part.frame.iloc[rows][[name_column, *other_columns[: rng.integers(3)]]].reset_index(drop=True)
    for index, count in enumerate((6, 25)):
        usual = rng.integers(0, count, len(part.truth))[rows]
        choices = np.where(rng.random(len(rows)) < 0.5, usual, rng.integers(0, count, len(rows)))
        frame[f"kind_{index}"] = np.array(["".join(rng.choice(list("aeiklmnorst"), 7)) for _ in range(count)])[choices]
    yield LabelledSet(frame, part.truth[rows], False)

    # Each record is a single string.
    part = sample_entities(2_500)
    short_columns = [name for name in other_columns if 3 < part.frame[name].str.len().mean() < 50][:3]
    texts = part.frame[[name_column, *short_columns]].fillna("").agg(" ".join, axis=1)
    yield edit_frame(part, lambda frame: frame[source_columns].assign(title=texts))


def create_numbered_variant(data: LabelledSet, name_column: str) -> LabelledSet:
    """Return copies of distinct names, each with a quantity. Names that differ in the quantity are other entities."""
    rng, rows = np.random.default_rng(2), []
    for name in data.frame[name_column].groupby(data.truth).first().dropna().drop_duplicates()[:800]:
        unit = rng.choice(UNITS)
        for number in rng.choice(np.arange(1, 60) / 2, rng.choice([1, 1, 1, 1, 2, 3]), replace=False):
            title = f"{name} {number:g}{rng.choice(['', ' '])}{unit}"
            rows += [(title, len(rows))] * rng.integers(1, 3)
    titles, truth = zip(*rows, strict=True)
    return LabelledSet(pd.DataFrame({"title": titles}), np.array(truth), False)


def create_example(data: LabelledSet, weight: float, pseudo_matches: int = VARIANT_PSEUDO_MATCHES) -> Example | None:
    """Return the candidates of `data` as training sees them, or None if it does not get the text model."""
    table = data.to_table()
    sample = TrainingSample.from_table(table, data.settings)
    if not sample.needs_text_model:
        return None
    candidates = TextCandidates.from_sample(sample, Combiners(*[create_zero_network()] * 3))
    truth = data.truth[sample_rows(hash_table_rows(table))]
    labels = np.equal(*truth[candidates.pairs.T])
    weights = 1 / np.sqrt(np.maximum(1, np.bincount(truth)[truth][candidates.pairs].min(1) - 1))
    return Example(candidates, labels, weights * weight / (weights @ labels + pseudo_matches))


def create_examples(data: LabelledSet, weight: float, add_quantities: bool) -> list[Example]:
    sample = TrainingSample.from_table(data.to_table(), data.settings)
    if not sample.needs_text_model:
        return []
    name_column = sample.names[sample.roles.tolist().index(Role.NAME)]
    variants = list(iter_variants(data, name_column))
    weight /= FULL_SET_WEIGHT + len(variants)
    examples = [
        create_example(data, FULL_SET_WEIGHT * weight, FULL_PSEUDO_MATCHES),
        *(create_example(part, weight) for part in variants),
    ]
    if add_quantities:
        examples.append(create_example(create_numbered_variant(data, name_column), FULL_SET_WEIGHT * weight))
    return [example for example in examples if example]


def create_zero_network() -> Network:
    return Network(np.zeros((0, 1)), np.zeros(0), np.zeros(0), np.zeros(1), 0.0)


def fit_network(
    parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]], directions: list[int], unit_count: int, step_count: int
) -> Network:
    """Minimise the weighted log loss over `parts` (features, labels, weights) with Adam, and average several fits.

    After each step the weights are projected so that the score is monotone in each feature with a direction.
    """
    weights = np.concatenate([part[2] for part in parts])
    offsets, signs = np.cumsum([0, *(len(part[2]) for part in parts)]), np.array(directions, np.float32)[:, None]
    members = []
    for seed in range(ENSEMBLE_SIZE):
        rng = np.random.default_rng(seed)
        drawn = np.searchsorted(np.cumsum(weights) / weights.sum(), np.sort(rng.random(step_count * BATCH_SIZE)))
        rows = np.split(drawn.clip(max=len(weights) - 1), np.searchsorted(drawn, offsets[1:-1]))
        order = rng.permutation(len(drawn))
        features, labels = (
            np.concatenate([part[index][own - start] for part, own, start in zip(parts, rows, offsets, strict=False)])
            .astype(np.float32)[order]
            for index in (0, 1)
        )  # fmt: skip
        means = features.mean(0)
        features -= means
        hidden = rng.normal(0, 0.2, (len(signs), unit_count))
        parameters = [np.where(signs, signs * abs(hidden), hidden), rng.normal(0, 0.5, unit_count), np.ones(unit_count)]
        parameters = [array.astype(np.float32) for array in (*parameters, np.zeros(1))]
        moments, squares = [0 * array for array in parameters], [0 * array for array in parameters]
        for step in range(step_count):
            batch = slice(step * BATCH_SIZE, (step + 1) * BATCH_SIZE)
            hidden, biases, output, bias = parameters
            inputs = features[batch] @ hidden + biases
            scale = 1 / (1 + abs(inputs))
            errors = (1 / (1 + np.exp(-(inputs * scale @ output + bias))) - labels[batch]) / BATCH_SIZE
            input_errors = errors[:, None] * output * scale**2
            gradients = (
                features[batch].T @ input_errors + WEIGHT_DECAY * hidden,
                input_errors.sum(0),
                errors @ (inputs * scale) + WEIGHT_DECAY * output,
                errors.sum(keepdims=True),
            )
            rate = LEARNING_RATE * min(1, 2 * (1 - step / step_count))
            for array, gradient, moment, square in zip(parameters, gradients, moments, squares, strict=True):
                moment += 0.1 * (gradient - moment)
                square += 0.01 * (gradient**2 - square)
                array -= rate * moment / (np.sqrt(square / (1 - 0.99 ** (step + 1))) + 1e-7)
            hidden[hidden * signs < 0], output[output < 0] = 0, 0
        members.append((hidden.T, biases - means @ hidden, output, bias))
    hidden, biases, output, bias = (np.concatenate(arrays).astype(float) for arrays in zip(*members, strict=True))
    scale = BITS_PER_NAT / ENSEMBLE_SIZE
    arrays = (np.ascontiguousarray(hidden), biases, output * scale, np.zeros(len(signs)))
    return Network(*(array.round(4) for array in arrays), round(bias.sum() * scale, 4))


def fit_combiners(examples: list[Example]) -> Combiners:
    directions = list(PAIR_FEATURES.values())
    parts = [(example.candidates.name_features, example.labels, example.weights) for example in examples]
    name = fit_network(parts, directions, 4, 600)

    models = [estimate_text_parameters(example.candidates, name) for example in examples]
    parts = [
        (example.candidates.compute_features(model), example.labels, example.weights)
        for example, model in zip(examples, models, strict=True)
    ]
    pair = fit_network(parts, directions, UNIT_COUNT, STEP_COUNT)

    link_parts = []
    for example, model, (features, labels, weights) in zip(examples, models, parts, strict=True):
        candidates = example.candidates
        log_odds = score_features(correct_with_identifiers(candidates, model._replace(pair_network=pair)), features)
        rows = np.flatnonzero(log_odds >= MIN_TEXT_LOG_ODDS)
        link_features = np.column_stack([features[rows, :COSINE_COUNT], features[rows, FIRST_SOURCE_FEATURE:]])
        inputs = build_competition_input(candidates.pairs[rows], log_odds[rows], link_features, candidates.sources)
        link_parts.append((inputs, labels[rows], weights[rows]))
    competition = fit_network(link_parts, [*COMPETITION_FEATURES.values(), *SOURCE_FEATURES.values()], 6, 1_500)
    return Combiners(name, pair, competition)


def write_combiners(combiners: Combiners) -> None:
    networks = {
        name: {part: np.asarray(array).tolist() for part, array in network._asdict().items()}
        for name, network in combiners._asdict().items()
    }
    text = json.dumps(networks, separators=(",", ":")).replace("],", "],\n")
    Path(combiner.__file__).resolve().with_name(combiner.WEIGHTS_FILE_NAME).write_text(text + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", type=Path, required=True, help="a directory of NAME.csv and NAME.truth.csv")
    parser.add_argument("--leave-one-out", action="store_true", help="score each set with weights fitted without it")
    parser.add_argument("--exclude", nargs="*", default=[], help="sets that are neither fitted on nor scored")
    options = parser.parse_args()
    sets = {
        name: read_labelled_set(options.datasets / f"{name}.csv") for name in PUBLIC_SETS if name not in options.exclude
    }
    examples = {name: create_examples(data, 1, add_quantities=False) for name, data in sets.items()}
    for name in GENERATED_SETS:
        script = BENCHMARKS_DIRECTORY / "generators" / f"{name}.py"
        data = read_labelled_set(get_generated_csv(script, name, GENERATED_ROW_COUNT, GENERATOR_SEED))
        examples[name] = create_examples(data, GENERATED_WEIGHT, add_quantities=True)
    if not options.leave_one_out:
        write_combiners(fit_combiners([example for part in examples.values() for example in part]))
        return
    for name in filter(examples.get, sets):
        combiners = fit_combiners([example for other, part in examples.items() if other != name for example in part])
        print(f"{name:18}{measure_accuracy(sets[name], combiners)}", flush=True)


if __name__ == "__main__":
    main()
