"""The auto matcher on entity types other than people, on very large entities, and with labelled pairs."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import goldhub
from goldhub.api.resolve import evaluate_crosswalk
from goldhub.matching.auto import train_matcher
from goldhub.matching.auto.scoring import to_probability
from goldhub.matching.interface import Records

GENERATORS_DIRECTORY = Path(__file__).parents[2] / "benchmarks" / "generators"


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    frames_by_name = {}
    for name in ("companies", "products"):
        prefix = tmp_path_factory.mktemp(name) / name
        subprocess.run([sys.executable, GENERATORS_DIRECTORY / f"{name}.py", "3000", prefix, "--seed", "5"], check=True)
        frames_by_name[name] = [pd.read_csv(f"{prefix}{suffix}", dtype=str) for suffix in (".csv", ".truth.csv")]
    return frames_by_name


def build_records(frame):
    return Records(pa.Table.from_pandas(frame, preserve_index=False), np.arange(len(frame)))


@pytest.mark.parametrize(("name", "least"), [("companies", 0.91), ("products", 0.86)])
def test_variants_are_not_merged(datasets, name, least):
    frame, truth = datasets[name]
    assert evaluate_crosswalk(goldhub.resolve(frame), truth)["f1"] > least
    deduplicated = frame[~truth["cluster"].duplicated()]
    assert goldhub.resolve(deduplicated)["entity_id"].nunique() > 0.975 * len(deduplicated)


@pytest.mark.parametrize("filled", [1, 0.6])
def test_a_per_record_number_is_not_treated_as_an_entity_identifier(datasets, filled):
    frame, truth = datasets["companies"]
    rng = random.Random(1)
    numbers = [f"K{rng.randrange(10**8)}" if rng.random() < filled else None for _ in range(len(frame))]
    assert evaluate_crosswalk(goldhub.resolve(frame.assign(account=numbers)), truth)["f1"] > 0.9


@pytest.mark.xfail(strict=True, reason="A different year does not outweigh an equal title and author.")
def test_a_series_and_related_papers_do_not_merge_in_a_file_without_duplicates():
    rng = random.Random(2)

    def generate_words(count):
        return " ".join("".join(rng.choices("abcdefghijklmnoprstu", k=7)) for _ in range(count))

    papers = [(generate_words(6), generate_words(4), rng.randrange(1990, 2010)) for _ in range(1500)]
    sequels = [(f"{generate_words(3)} {title[24:]}", authors, year + 2) for title, authors, year in papers[:60]]
    series = [(title, authors, year) for title, authors, _ in papers[-4:] for year in range(1975, 1988)]
    frame = pd.DataFrame(papers + sequels + series, columns=["title", "authors", "year"]).astype(str)
    assert goldhub.resolve(frame)["entity_id"].is_unique


def test_a_model_code_counts_whether_in_its_column_or_in_the_title(datasets):
    listings = pd.DataFrame(
        {
            "title": ["Zorvex Quill Kettle", "Quill kettle by Zorvex, zq 1500 ZQ-4417AB"],
            "model": ["ZQ4417AB", None],
        }
    )
    explanation = train_matcher(build_records(datasets["products"][0].drop(columns="id"))).explain(
        build_records(listings), 0, 1
    )
    assert {item.name: item.finding for item in explanation.evidence}["(model codes)"] == "same"


def test_a_brand_is_matched_against_the_title(datasets):
    listings = pd.DataFrame({"title": ["Quill Steel Kettle", "Zorvex Quill Steel Kettle"], "brand": ["Zorvex", None]})
    matcher = train_matcher(build_records(datasets["products"][0].drop(columns="id")))
    with_brand = matcher.explain(build_records(listings), 0, 1)
    with_other_brand = matcher.explain(build_records(listings.assign(brand=["Malvern", None])), 0, 1)
    assert with_brand.score > max(with_other_brand.score, 0.5)


def test_companies_identified_only_by_name_merge_on_the_name(datasets):
    names = datasets["companies"][0]["name"].dropna().str.split().str[:2].str.join(" ").drop_duplicates()[:300]
    rng = random.Random(1)
    rows = [(f"{name} Ltd", rng.choice(["optics", "tools", "dyes"]), name) for name in names for _ in range(3)]
    frame = pd.DataFrame(rows, columns=["applicant", "field", "firm"])
    entity_ids = goldhub.resolve(frame.drop(columns="firm"))["entity_id"]
    assert (entity_ids.groupby(frame["firm"]).nunique() == 1).all() and entity_ids.nunique() > 0.85 * len(names)


def test_sister_companies_stay_apart_and_their_evidence_sums_to_the_score(datasets):
    frame = datasets["companies"][0].drop(columns="id")
    sister_companies = pd.DataFrame({"name": ["Quillon Holdings LLC", "Quillon Logistics LLC"]}).assign(
        street="12 Orchard Lane", city="Port Amy", postcode="48213", phone="313 555 0142"
    )
    explanation = train_matcher(build_records(frame)).explain(build_records(sister_companies), 0, 1)
    assert explanation.action != "merge"
    assert to_probability(sum(item.weight for item in explanation.evidence)) == pytest.approx(
        explanation.score, abs=0.02
    )


def test_a_few_entities_with_hundreds_of_noisy_records():
    rng = random.Random(3)
    people = [
        ("Margaret", "Thornton", "m.t@example.org", "14 Orchard Lane"),
        ("Peter", "Okafor", "pok@example.com", "3 Mill Road"),
        ("Li", "Wenzel", "liw77@mail.example", "88 Station Street"),
    ]

    def add_noise(text):
        index, random_value = rng.randrange(len(text)), rng.random()
        return (
            text
            if random_value < 0.7
            else None
            if random_value < 0.8
            else text[:index] + rng.choice("abc") + text[index + 1 :]
        )

    rows = [[add_noise(value) for value in people[row % 3]] for row in range(1200)]
    records = build_records(pd.DataFrame(rows, columns=list("abcd")).dropna(thresh=2))
    assert len(set(train_matcher(records).resolve(records).cluster)) == 3
