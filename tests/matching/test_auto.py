"""The auto matcher's guarantees, tested on generated people."""

import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from faker import Faker

import goldhub
from goldhub.api.resolve import evaluate_crosswalk
from goldhub.common import kernels
from goldhub.common.errors import InputError, ProjectError
from goldhub.matching.auto import (
    AutoMatcher,
    agglomerative_clustering,
    candidate_pairs,
    oversized_blocks,
    train_matcher,
)
from goldhub.matching.auto.encoded_records import hash_values
from goldhub.matching.auto.scoring import to_probability
from goldhub.matching.auto.term_frequencies import extract_terms
from goldhub.matching.auto.value_encoding import CODE, DATE, NUMBER, PHONE, TEXT
from goldhub.matching.interface import SOURCE_COLUMN, Constraints, Records
from goldhub.model.auto_settings import AutoSettings
from goldhub.model.identifiers import hash_uris

GENERATOR_SCRIPT = Path(__file__).parents[2] / "benchmarks" / "make_people.py"


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("people") / "people"
    subprocess.run([sys.executable, GENERATOR_SCRIPT, "3000", prefix, "--seed", "7"], check=True)
    return [pd.read_csv(f"{prefix}{suffix}", dtype=str) for suffix in (".csv", ".truth.csv")]


@pytest.fixture(scope="module")
def records(people):
    frame = people[0]
    return Records(pa.Table.from_pandas(frame.drop(columns="id")), hash_uris(list(frame["id"])))


@pytest.fixture(scope="module")
def matcher(records):
    return train_matcher(records)


def take_records(records, rows):
    return Records(records.table.take(rows), records.ids[rows])


def build_records(**columns):
    table = pa.table(columns)
    return Records(table, np.arange(len(table)))


def train_and_cluster(records, constraints=None, **settings):
    return train_matcher(records, AutoSettings(**settings)).resolve(records, constraints).cluster.tolist()


def test_people_are_found_with_or_without_headers(people):
    frame, truth = people
    renamed = frame.set_axis([f"c{n}" for n in range(frame.shape[1])], axis=1)
    assert evaluate_crosswalk(goldhub.resolve(frame), truth)["f1"] > 0.955
    assert evaluate_crosswalk(goldhub.resolve(renamed, id="c0"), truth)["f1"] > 0.955


def test_a_free_text_column_is_not_treated_as_the_entity_name(people):
    frame, truth = people
    words = frame["surname"].dropna().to_numpy()
    notes = [" ".join(row) for row in np.random.default_rng(1).choice(words, (len(frame), 5))]
    assert evaluate_crosswalk(goldhub.resolve(frame.assign(remark=notes)), truth)["f1"] > 0.955


def test_relatives_at_one_address_are_not_merged(people, matcher):
    base_record = people[0].drop(columns="id").dropna().iloc[0].to_dict()
    relatives = [
        base_record | {"first_name": "Ottilie", "dob": "1951-03-09"},
        base_record | {"first_name": "Bram", "dob": "1988-11-27"},
    ]
    assert matcher.explain(Records(pa.Table.from_pylist(relatives), np.arange(2)), 0, 1).action != "merge"


def test_a_duration_is_parsed_as_seconds():
    assert len(set(hash_values(["3:09", "189", "0:03:09"], NUMBER))) == 1


def test_columns_derived_from_the_postcode_do_not_merge_neighbours(people):
    frame, truth = people
    area, rng = frame["postcode"].str.upper().str.extract(r"^(\w\w)")[0], np.random.default_rng(1)
    census = {
        f"census{n}": area.map({item: str(rng.integers(100, 130)) for item in area.dropna().unique()})
        for n in range(40)
    }
    assert evaluate_crosswalk(goldhub.resolve(frame.assign(area=area, **census)), truth)["f1"] > 0.955


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("1995-01-01", "2025-01-01").astype(str),
        pd.date_range("1995-01-01", "2025-01-01", freq="1001min").astype(str),
        ["John Smith", "Mary Jones", "Peter Brown", "Susan Hall", "David King", "Kate Wood"],
        [str(year) for year in range(2010, 2025)],
        ["-1"] * 2_000 + [str(number) for number in range(3_000)],
    ],
    ids=["order date", "time", "manager", "year", "number"],
)
def test_a_record_metadata_column_does_not_prevent_matches(people, values):
    frame, truth = people
    extra = np.random.default_rng(1).choice(values, len(frame))
    assert evaluate_crosswalk(goldhub.resolve(frame.assign(extra=extra)), truth)["f1"] > 0.97


@pytest.mark.parametrize("header", ["Account Owner", "emergency_contact"])
def test_a_third_party_name_column_does_not_prevent_matches(people, header):
    (frame, truth), fake = people, Faker()
    fake.seed_instance(1)
    others = {header: [fake.name() for _ in range(len(frame))]}
    assert evaluate_crosswalk(goldhub.resolve(frame.assign(**others)), truth)["f1"] > 0.97


def test_colleagues_merge_only_if_a_tax_id_shows_that_the_rows_are_companies():
    fake = Faker()
    fake.seed_instance(1)
    companies = [(fake.unique.company(), fake.street_address(), f"US{fake.unique.ean8()}") for _ in range(200)]
    rows = [(*company, fake.unique.name()) for company in companies + companies[:60]]
    frame = pd.DataFrame(rows, columns=["Company", "Street", "VAT", "Contact"])
    assert goldhub.resolve(frame)["entity_id"].nunique() == 200
    assert goldhub.resolve(frame.drop(columns="VAT"))["entity_id"].nunique() == 260


def test_a_city_code_does_not_prevent_matches_after_an_address_change(people):
    frame, truth = people
    codes = pd.factorize(frame["city"].str[:1].str.lower())[0] + 100
    assert evaluate_crosswalk(goldhub.resolve(frame.assign(region=codes)), truth)["f1"] > 0.97


def test_companies_with_one_tax_id_merge_despite_a_name_suffix():
    fake = Faker()
    fake.seed_instance(1)
    companies = [(f"{fake.unique.last_name()} Ltd", f"US{fake.unique.ean8()}", fake.domain_name()) for _ in range(200)]
    companies += [(f"{name} Inc.", *rest) for name, *rest in companies[:60]]
    actual = goldhub.resolve(pd.DataFrame(companies, columns=["Company", "VAT", "Website"]))["entity_id"]
    assert actual.nunique() == 200 and list(actual[200:]) == list(actual[:60])


@pytest.mark.parametrize("spelling", ["{last}, {first}", "{first[0]}. {last}"])
def test_equal_emails_merge_two_spellings_and_similar_emails_do_not_merge(spelling):
    fake = Faker()
    fake.seed_instance(1)
    rows = []
    for _ in range(2_000):
        first, last = fake.first_name(), fake.last_name()
        email = f"{first}.{last}{fake.unique.random_int(0, 9_999)}@example.org".lower()
        rows.append((f"{first} {last}", email, fake.phone_number(), spelling.format(first=first, last=last)))
    duplicates = [(other, email, phone) for _, email, phone, other in rows[:100]]
    frame = pd.DataFrame([row[:3] for row in rows] + duplicates, columns=["name", "email", "phone"])
    actual = goldhub.resolve(frame)["entity_id"]
    assert actual.nunique() == 2_000 and list(actual[2_000:]) == list(actual[:100])


def test_housemates_do_not_merge_in_a_file_without_duplicates(people):
    frame, truth = people
    deduplicated = frame[~truth["cluster"].duplicated()].dropna(subset=["first_name", "dob"])
    assert deduplicated["street"].dropna().duplicated().sum() > 100
    assert goldhub.resolve(deduplicated)["entity_id"].is_unique


@pytest.mark.parametrize(
    ("name", "least"),
    [("fake_1000", 0.96), ("febrl3", 0.999), ("chicago_sites", 0.92), ("dblp_acm", 0.987)],
)
def test_f1_on_public_datasets(shared_data_directory, name, least):
    source_options = {"source_column": "source", "unique_sources": True} if name == "dblp_acm" else {}
    path, truth = (shared_data_directory / "datasets" / f"{name}{suffix}" for suffix in (".csv", ".truth.csv"))
    actual = evaluate_crosswalk(goldhub.resolve(path, id="id", **source_options), truth)["f1"]
    frame = pd.read_csv(path, dtype=str)
    frame.columns = [n if n in ("id", *source_options.values()) else f"c{index}" for index, n in enumerate(frame, 1)]
    assert actual >= least
    assert evaluate_crosswalk(goldhub.resolve(frame, id="id", **source_options), truth)["f1"] >= actual - 0.05


def test_few_papers_merge_in_a_file_without_duplicates_under_any_header(shared_data_directory):
    frame, truth = (
        pd.read_csv(shared_data_directory / "datasets" / f"dblp_acm{suffix}", dtype=str)
        for suffix in (".csv", ".truth.csv")
    )
    deduplicated = frame[frame["id"].isin(truth.drop_duplicates("cluster")["id"])]
    actual = [goldhub.resolve(item, id="id") for item in (deduplicated, deduplicated.rename(columns={"year": "py"}))]
    assert min(item["entity_id"].nunique() for item in actual) > 0.94 * len(deduplicated)


def test_few_tracks_merge_in_a_file_without_duplicates_under_any_headers(tmp_path):
    subprocess.run(
        [sys.executable, GENERATOR_SCRIPT.parent / "generators" / "music.py", "5000", tmp_path / "m"], check=True
    )
    frame, truth = (pd.read_csv(tmp_path / f"m{suffix}", dtype=str) for suffix in (".csv", ".truth.csv"))
    deduplicated = frame[frame["id"].isin(truth.drop_duplicates("cluster")["id"])].drop(columns="id")
    deduplicated.columns = [f"c{index}" for index in range(deduplicated.shape[1])]
    assert goldhub.resolve(deduplicated)["entity_id"].nunique() > 0.97 * len(deduplicated)


def test_result_is_independent_of_row_order_core_count_and_batch_size(records, matcher, monkeypatch):
    expected = records.ids[matcher.resolve(records).cluster]
    monkeypatch.setattr(kernels, "get_core_count", lambda: 5)
    monkeypatch.setattr(candidate_pairs, "_BATCH_CELLS", 3_000)
    monkeypatch.setattr(agglomerative_clustering, "_LINK_BATCH_SIZE", 100)
    order = np.random.default_rng(1).permutation(len(records.ids))
    shuffled = take_records(records, order)
    retrained_matcher = train_matcher(shuffled)
    assert retrained_matcher.to_bytes() == matcher.to_bytes()
    assert (shuffled.ids[retrained_matcher.resolve(shuffled).cluster] == expected[order]).all()


def test_links_are_those_of_an_all_pairs_oracle(people, records, matcher):
    subset = take_records(records, np.argsort(people[1]["cluster"].to_numpy())[:400])
    pairs, scorer = np.array(list(combinations(range(400), 2))), matcher._create_scorer(subset.table)
    log_odds, reversed_log_odds = scorer.score_pairs(pairs), scorer.score_pairs(pairs[:, ::-1].copy())
    assert (log_odds == reversed_log_odds).all()

    keys = matcher.compute_stored_keys(subset)
    keys_by_row = [set(keys.hashes[keys.rows == row]) for row in range(400)]
    probable_pairs = {(a, b): p for (a, b), p in zip(pairs.tolist(), to_probability(log_odds), strict=True) if p >= 0.2}
    expected = {(a, b): p for (a, b), p in probable_pairs.items() if keys_by_row[a] & keys_by_row[b]}
    links = matcher.find_links(subset, np.ones(400, bool)).to_pylist()
    assert len(links) == len(expected) > 0.99 * len(probable_pairs) > 200
    assert {(link["left"], link["right"]): link["score"] for link in links} == pytest.approx(expected)
    for link in links[:20]:
        explanation = matcher.explain(subset, link["left"], link["right"])
        assert (explanation.score, explanation.action) == (pytest.approx(link["score"]), link["action"])
        assert to_probability(sum(item.weight for item in explanation.evidence)) == pytest.approx(
            explanation.score, abs=0.02
        )

    probe_links = matcher.find_links(subset, np.arange(400) % 7 == 0).to_pylist()
    assert {link["left"] % 7 for link in probe_links} == {0}
    assert len(probe_links) == sum(a % 7 == 0 or b % 7 == 0 for a, b in expected)


def test_resolving_whole_components_equals_the_full_run(records, matcher):
    full_resolution, loaded_matcher = matcher.resolve(records), AutoMatcher.from_bytes(matcher.to_bytes())
    for part in range(5):
        rows = np.flatnonzero(full_resolution.component % 5 == part)[::-1]
        assert (
            rows[loaded_matcher.resolve(take_records(records, rows)).cluster] == full_resolution.cluster[rows]
        ).all()
    left, right = (full_resolution.pairs[side].to_numpy() for side in ("left", "right"))
    assert len(left) and (full_resolution.cluster[left] != full_resolution.cluster[right]).all()


@pytest.mark.parametrize("crowd", [2, 4])
def test_oversized_blocks_preserve_components_and_their_independence(records, matcher, monkeypatch, crowd):
    focused = replace(records, focus=np.arange(len(records.ids)) % 5 > 0)
    exhaustive_resolutions = [matcher.resolve(item) for item in (records, focused)]
    monkeypatch.setattr(oversized_blocks, "MAX_BLOCK_SIZE", crowd)
    monkeypatch.setattr(oversized_blocks, "_NEIGHBOUR_COUNT", 1)
    full_resolution = matcher.resolve(records)
    assert (full_resolution.component == exhaustive_resolutions[0].component).all()
    assert (matcher.resolve(focused).component == exhaustive_resolutions[1].component).all()
    assert (full_resolution.cluster == exhaustive_resolutions[0].cluster).mean() > 0.99
    for part in range(3):
        rows = np.flatnonzero(full_resolution.component % 3 == part)[::-1]
        assert (rows[matcher.resolve(take_records(records, rows)).cluster] == full_resolution.cluster[rows]).all()


def test_an_entity_of_thousands_scores_few_of_its_pairs(people, matcher, monkeypatch):
    frame = people[0].dropna().drop(columns="id")
    duplicates = build_records(**{name: [frame[name].iloc[0]] * 3_000 for name in frame})
    batch_sizes, original_score = [], candidate_pairs.Linker._score_batch
    monkeypatch.setattr(
        candidate_pairs.Linker,
        "_score_batch",
        lambda self, pairs: batch_sizes.append(len(pairs)) or original_score(self, pairs),
    )
    assert len(set(matcher.resolve(duplicates).cluster)) == 1
    assert sum(batch_sizes) < 3_000 * 200


def test_the_model_stores_no_values_and_can_remove_records(records, matcher):
    surname = records.table["surname"].to_pandas().mode()[0].lower()
    assert surname not in json.dumps(matcher.describe()).lower()
    assert surname.encode() not in matcher.to_bytes().lower()


@pytest.mark.parametrize("name", ["Zebulon Quill", "Quillon Trading Ltd"])
def test_the_model_keeps_no_hash_that_only_erased_records_had(name):
    others = [name.replace("Quill", f"Vell{letter * 3}").replace("Zebulon", "Peter") for letter in "abcdef"]
    records = build_records(name=[name] * 4 + others, phone=["020 7946 0958"] * 4 + [None] * 6, city=["Leeds"] * 10)
    matcher = train_matcher(records).remove_term_counts(take_records(records, [0, 1, 2, 3]))
    scorer = matcher._create_scorer(records.table.slice(0, 1))
    assert np.isin(extract_terms(scorer.encoded)[0], matcher.model.frequencies.table >> 20).sum() <= 4  # shared words
    if scorer.text:
        assert np.count_nonzero(scorer.text.vectors.tokens["count"]) == 3  # trading, ltd, leeds
    assert matcher.remove_term_counts(take_records(records, [4])) is matcher


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"a": pa.array([], pa.string())}, []),
        ({"a": pa.array([None, None], pa.string())}, [0, 1]),
        ({"a": ["n/a", "N/A"], "b": ["unknown", "Unknown"]}, [0, 1]),
        ({"name": ["Ann Lee", "Anne Lee"], "email": ["ann@x.org"] * 2}, [0, 0]),
        ({"name": ["Ann Lee", "Bob Ray"], "city": ["Leeds"] * 2}, [0, 1]),
        ({"a": ["Acme Corp", "ACME Corporation", "Globex Inc"], "b": ["Leeds", "Leeds", "York"]}, [0, 0, 2]),
        ({"a": ["Иван Петров", "Ivan Petrov", "Olga Orlova"], "b": ["Омск", "Omsk", "Tver"]}, [0, 0, 2]),
        (
            {"a": ["Ann Lee", "Ann Lee", "Bob Ray"], "b": [["a@x.org", "lee@y.org"], ["lee@y.org"], None]},
            [0, 0, 2],
        ),
        ({"a": [f"Customer {n}" for n in range(300)], "b": ["Leeds"] * 300}, list(range(300))),
    ],
)
def test_small_and_degenerate_tables(columns, expected):
    assert train_and_cluster(build_records(**columns)) == expected


@pytest.mark.parametrize(
    ("kind", "alike", "other"),
    [
        (
            DATE,
            ["2001-05-23", "23 May 2001", "May 23, 2001", "5/23/2001", "23.05.01", "20010523"],
            "2001-05-24",
        ),
        (PHONE, ["+44 7700 900123", "07700900123", "(07700) 900-123 ext. 4"], "07700900124"),
        (NUMBER, ["1,234.50", "1.234,5", "$1234.5", "1 234,50 €"], "-1234.5"),
        (CODE, ["00123-AB", "123 ab"], "123ac"),
        (TEXT, ["Søren O'Neil-Müller", "SOREN ONEIL MULLER", "Søren O’Neil Mu\u0308ller"], "Soren Muller"),
    ],
)
def test_equivalent_formats_have_the_same_hash(kind, alike, other):
    *same, different = hash_values([*alike, other], kind)
    assert len(set(same)) == 1 and different not in same


def test_an_entity_of_thousands_takes_no_quadratic_memory():
    duplicates = build_records(name=["Margaret Thornton"] * 3000, email=["m.thornton@example.org"] * 3000)
    trained_matcher = train_matcher(duplicates)
    tracemalloc.start()
    actual = trained_matcher.resolve(duplicates)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not actual.cluster.any()
    assert peak < 100e6  # the 4.5M links alone would exceed this


SIMILAR_RECORDS = build_records(
    name=["Ann Lee"] * 3 + ["Bob Ray"], email=["ann@x.org"] * 3 + [None], tax=["11", None, "22", "22"]
)


def test_rules_and_cannot_link_constraints_hold_transitively():
    actual = train_and_cluster(SIMILAR_RECORDS, never_merge_when_different=("tax",))
    assert actual[0] != actual[2] and actual[1] in (actual[0], actual[2])
    actual = train_and_cluster(SIMILAR_RECORDS, Constraints(np.array([[1, 3]]), np.array([[0, 2]])), ignore=("tax",))
    assert actual[0] != actual[2] and actual[1] == actual[3]


def test_overrides():
    assert train_and_cluster(SIMILAR_RECORDS, ignore=("tax",)) == [0, 0, 0, 3]
    assert train_and_cluster(SIMILAR_RECORDS, ignore=("name", "email", "tax"), always_merge_when_same=(("tax",),)) == [
        0,
        1,
        2,
        2,
    ]
    strict = train_matcher(SIMILAR_RECORDS, AutoSettings(ignore=("tax",), merge_threshold=1 - 1e-9)).resolve(
        SIMILAR_RECORDS
    )
    assert strict.cluster.tolist() == [0, 1, 2, 3] and strict.pairs["action"].to_pylist() == ["notify"] * 3
    assert (
        train_matcher(SIMILAR_RECORDS, AutoSettings(kinds={"tax": "phone"})).describe()["columns"][2]["kind"] == "phone"
    )
    records_with_source = replace(
        SIMILAR_RECORDS, table=SIMILAR_RECORDS.table.append_column(SOURCE_COLUMN, pa.array(["a", "b", "a", "b"]))
    )
    actual = train_and_cluster(records_with_source, ignore=("tax",), unique_sources=True)
    assert actual[0] != actual[2] and actual[1] in (actual[0], actual[2])


def test_every_settings_error_is_reported():
    with pytest.raises(ProjectError) as raised:
        AutoSettings.from_options({"ignor": ["a"], "kinds": {"a": "colour"}, "mergeThreshold": 5})
    assert len(str(raised.value).splitlines()) == 3 and 'Did you mean "ignore"?' in str(raised.value)
    with pytest.raises(ProjectError, match='no column "emial"'):
        goldhub.resolve(SIMILAR_RECORDS.table, auto={"neverMergeWhenDifferent": ["emial"]})


def test_evaluate_counts_pairs_and_records():
    truth = pd.DataFrame({"id": list("abcde"), "cluster": list("11122")})
    actual = evaluate_crosswalk(pd.DataFrame({"id": list("abcdz"), "entity_id": list("xxyyy")}), truth)
    assert (actual["precision"], actual["recall"], actual["bcubed_precision"]) == (0.5, 0.25, 0.8)
    assert (actual["records_not_found"], actual["records_not_scored"], actual["entities"]) == (1, 1, 3)
    with pytest.raises(InputError, match='"a" is there more than once'):
        evaluate_crosswalk(pd.DataFrame({"id": ["a", "a"], "entity_id": ["x", "y"]}), truth)


def test_the_commands_need_no_hub(cli, tmp_path):
    (tmp_path / "a.csv").write_text("id,name,email\n1,Ann Lee,ann@x.org\n2,Anne Lee,ann@x.org\n3,Bob Ray,b@y.org\n")
    (tmp_path / "truth.csv").write_text("id,cluster\n1,a\n2,a\n3,b\n")
    assert "3 records are 2 entities" in cli("resolve", "a.csv", "-o", "out.csv").stderr
    assert (tmp_path / "out.csv").read_text().startswith("source,id,entity_id\na,1,e")
    assert json.loads(cli("evaluate", "out.csv", "truth.csv").stdout)["f1"] == 1
    assert not (tmp_path / "hub").exists()
