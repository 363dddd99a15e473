# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "recordlinkage==0.16", "pandas==2.3.3", "numpy==2.4.6", "scikit-learn==1.9.1",
#     "scipy==1.17.1", "jellyfish==1.3.0",
# ]
# ///
"""recordlinkage: CSV in, clusters out. The model is chosen by the CSV's columns.

Blocking, binary comparisons, its unsupervised ECM classifier, then connected components
(or best links first, where no source holds duplicates of its own).
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import recordlinkage as rl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

THRESHOLD = 0.5
SWEEP_THRESHOLDS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95, 0.99, 0.999, 0.9999, 0.99999, 0.999999, 0.99999999)
PLACEHOLDERS = [
    "unknown",
    "test",
    "customer",
    "na",
    "19000101",
    "19700101",
    "99991231",
    "zz999zz",
    "noemailexamplecom",
    "noneexamplecom",
    "00000000000",
    "01234567890",
    "99999999999",
]


@dataclass
class Model:
    blocking: list[str]  # "a b" blocks on both columns
    exact: list[str]
    fuzzy: list[tuple[str, str, float]]  # column, method, minimum similarity
    one_per_source: bool = False
    require: str = ""  # a condition on the comparisons that every link must also meet


def clean_text(column: pd.Series, separator: str = " ") -> pd.Series:
    text = column.astype(object).str.normalize("NFKD").str.lower()
    text = text.str.replace("[\u0300-\u036f]", "", regex=True)
    text = text.str.replace("[^a-z0-9]+", separator, regex=True).str.strip()
    return text.mask(text == "")


def compare_names(*columns: str) -> list[tuple[str, str, float]]:
    return [(column, "jarowinkler", 0.88) for column in columns]


def compare_edits(min_similarity: float, *columns: str) -> list[tuple[str, str, float]]:
    return [(column, "levenshtein", min_similarity) for column in columns]


def build_historical_model(df: pd.DataFrame) -> Model:
    df["f3"], df["s4"] = df.first_name.str[:3], df.surname.str[:4]
    return Model(
        ["f3 s4", "surname dob", "first_name dob", "postcode_fake", "dob birth_place",
         "surname birth_place", "surname occupation"],
        ["birth_place", "occupation"],
        compare_names("first_name", "surname") + compare_edits(0.9, "dob") + compare_edits(0.8, "postcode_fake"),
        require="first_name_88 + surname_88 + dob_90 + 2 * postcode_fake_80"
        " + birth_place + occupation >= 4",
    )  # fmt: skip


def build_febrl_model(df: pd.DataFrame) -> Model:
    return Model(
        ["given_name", "surname", "date_of_birth", "soc_sec_id", "postcode"],
        ["street_number", "postcode", "state", "date_of_birth"],
        compare_names("given_name", "surname") + compare_edits(0.7, "soc_sec_id", "address_1", "address_2", "suburb"),
    )


def build_fake_model(df: pd.DataFrame) -> Model:
    df["year"], df["e3"] = df.dob.str[:4], df.email.str[:3]
    return Model(
        ["first_name", "surname", "year", "e3", "city"],
        [],
        compare_names("first_name", "surname", "city") + compare_edits(0.8, "dob", "email"),
    )


def build_chicago_model(df: pd.DataFrame) -> Model:
    df["site_name"], df["phone"] = clean_text(df.site_name), clean_text(df.phone, "").str[-7:]
    df["number"] = df.address.str.extract(r"(\d+)")
    df["street"] = clean_text(df.address).str.extract(r"^[\d ]*?\d+ (?:(?:n|s|e|w|north|south|east|west) )?(\w+)")
    return Model(
        ["number", "phone", "site_name", "street zip"],
        ["number", "phone"],
        [*compare_names("street"), ("site_name", "cosine", 0.6)],
    )


def build_papers_model(df: pd.DataFrame) -> Model:
    df["title"], df["authors"] = clean_text(df.title), clean_text(df.authors)
    df["head"], df["tail"] = df.title.str[:12], df.title.str[-12:]
    df["t4"], df["a5"] = df.title.str[:4], df.authors.str[:5]
    return Model(
        ["head", "tail", "year a5", "year t4"],
        ["year"],
        [("title", "cosine", 0.75), ("title", "cosine", 0.9), ("authors", "cosine", 0.6)],
        one_per_source=True,
    )


def build_people_model(df: pd.DataFrame) -> Model:
    df["street"] = clean_text(df.street).str.replace(" [a-z]+$", "", regex=True)
    for name in ("first_name", "surname", "dob", "city", "postcode", "street", "email", "phone"):
        text = clean_text(df[name], "")
        df[name] = text.mask(text.isin(PLACEHOLDERS))
    df["phone"] = df.phone.str[-10:]
    return Model(
        ["email", "phone", "postcode street", "postcode surname", "postcode first_name",
         "first_name surname", "dob surname", "dob first_name"],
        ["phone", "street"],
        compare_names("first_name", "surname") + compare_edits(0.85, "dob") + compare_edits(0.92, "email"),
        require="first_name_88 + dob_85 >= 1 and dob_85 + email_92 + phone + street >= 1"
        " and first_name_88 + surname_88 + dob_85 + email_92 + phone + street >= 3",
    )  # fmt: skip


# A column that identifies the dataset -> a function that adds derived columns and returns the model
Models = dict[str, Callable[[pd.DataFrame], Model]]
MODELS: Models = {
    "postcode_fake": build_historical_model,
    "soc_sec_id": build_febrl_model,
    "site_name": build_chicago_model,
    "authors": build_papers_model,
    "updated_at": build_people_model,
    "email": build_fake_model,
}


def main(models: Models = MODELS) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("out")
    parser.add_argument("--threshold", type=float, default=THRESHOLD)
    parser.add_argument("--sweep", metavar="TRUTH", help="also score each threshold; not for timing")
    args = parser.parse_args()

    df = pd.read_csv(args.dataset, dtype=str, keep_default_na=False, na_values=[""])
    build = next((build for key, build in models.items() if key in df.columns), None)
    if build is None:
        sys.exit("no model for these columns")
    model = build(df)

    indexer = rl.Index()
    for rule in model.blocking:
        indexer.block(rule.split())
    pairs = indexer.index(df)
    if model.one_per_source:
        source = df.source.to_numpy()
        pairs = pairs[source[pairs.get_level_values(0)] != source[pairs.get_level_values(1)]]

    compare = rl.Compare()
    for column in model.exact:
        compare.exact(column, column, label=column)
    for column, method, min_similarity in model.fuzzy:
        label = f"{column}_{round(min_similarity * 100)}"
        compare.string(column, column, method=method, threshold=min_similarity, label=label)
    features = compare.compute(pairs, df)

    classifier = rl.ECMClassifier()
    classifier.fit(features)
    probability = classifier.prob(features)
    if model.require:
        probability = probability[features.eval(model.require)]

    def cluster_at_threshold(threshold: float) -> np.ndarray:
        links = probability[probability >= threshold].sort_values(ascending=False, kind="stable")
        left, right = (links.index.get_level_values(side).to_numpy() for side in (0, 1))
        if not model.one_per_source:
            graph = coo_array((np.ones(len(links)), (left, right)), shape=(len(df), len(df)))
            return connected_components(graph, directed=False)[1]
        labels = np.arange(len(df))
        members = {row: [row] for row in range(len(df))}
        for a, b in zip(left, right, strict=True):
            a, b = labels[a], labels[b]
            if set(source[members[a]]).isdisjoint(source[members[b]]):
                labels[members[b]] = a
                members[a] += members.pop(b)
        return labels

    pd.DataFrame({"id": df["id"], "cluster": cluster_at_threshold(args.threshold)}).to_csv(args.out, index=False)
    report: dict[str, object] = {"candidate_pairs": len(pairs)}
    if args.sweep:
        sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
        from score import read_labels, score_clustering

        truth = read_labels(args.sweep)
        report["f1_at"] = {
            t: score_clustering(dict(zip(df["id"], map(str, cluster_at_threshold(t)), strict=True)), truth)["f1"]
            for t in SWEEP_THRESHOLDS
        }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
