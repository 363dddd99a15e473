"""The auto matcher on relatives, tables of events, and sources with different columns."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from faker import Faker

import goldhub
from goldhub.matching.auto import AutoMatcher, train_matcher
from goldhub.matching.auto.scoring import to_probability
from goldhub.matching.interface import SOURCE_COLUMN, Records
from goldhub.model.auto_settings import AutoSettings


@pytest.fixture
def fake():
    fake = Faker()
    fake.seed_instance(1)
    return fake


def build_records(frame):
    return Records(pa.Table.from_pandas(frame, preserve_index=False), np.arange(len(frame)))


def generate_people(fake, count):
    rows = [(fake.first_name(), fake.last_name(), fake.date(), fake.street_address()) for _ in range(count)]
    return pd.DataFrame(rows, columns=["first_name", "last_name", "dob", "street"])


def generate_catalogues(fake):
    """Return two sources of 300 films, in the same order, that share only a title."""
    films = pd.DataFrame([(fake.unique.catch_phrase(), fake.name()) for _ in range(300)], columns=["title", "director"])
    others = pd.DataFrame({"title": films["title"].str.upper(), "credits": films["director"]})
    return pd.concat([films.assign(**{SOURCE_COLUMN: "a"}), others.assign(**{SOURCE_COLUMN: "b"})], ignore_index=True)


def test_twins_stay_apart_while_duplicates_merge(fake):
    people = generate_people(fake, 500)
    twins = people[:20].assign(first_name=["Xiomara", "Quillon"] * 10)
    entity_ids = goldhub.resolve(pd.concat([people, twins, people[300:]]))["entity_id"]
    assert entity_ids[:520].is_unique and list(entity_ids[520:]) == list(entity_ids[300:500])


def test_a_name_alone_goes_to_review(fake):
    people = generate_people(fake, 300)
    records = build_records(pd.concat([people, people[:100], people[["first_name", "last_name"]][-1:]]))
    assert train_matcher(records).explain(records, 299, 400).action == "notify"


def test_payments_are_matched_on_the_payee(fake):
    rng = random.Random(1)
    payees = [(f"{fake.unique.last_name()} Trading Ltd", fake.unique.ean8()) for _ in range(150)]
    rows = [
        (*payee, fake.date(), f"{rng.uniform(1, 900):.2f}", rng.choice(["yes", "no"]))
        for index, payee in enumerate(payees)
        for _ in range(1 + 40 // (index + 1))
    ]
    frame = pd.DataFrame(rows, columns=["payee_name", "account", "paid", "amount", "approved"])
    matcher = train_matcher(records := build_records(frame))
    assert (pd.factorize(matcher.resolve(records).cluster)[0] == pd.factorize(frame["account"])[0]).all()
    ignored = {summary.name for summary in matcher.summarize_columns() if summary.ignored_reason}
    assert ignored == {"paid", "amount", "approved"}


@pytest.mark.parametrize("seed", range(8))
def test_invoices_do_not_merge(seed):
    rng, days = random.Random(seed), list(pd.date_range("2024-01-01", "2024-12-31").strftime("%Y-%m-%d"))
    rows = {(f"V{rng.randrange(1000, 1200)}", rng.choice(days), rng.choice(["99.50", "1200.00"])) for _ in range(800)}
    frame = pd.DataFrame(sorted(rows), columns=["account", "due", "amount"])
    assert goldhub.resolve(frame)["entity_id"].is_unique


def test_hundreds_of_random_columns_are_ignored(fake):
    people = generate_people(fake, 200)
    frame = pd.concat([people, people[:60]], ignore_index=True)
    noise = pd.DataFrame(np.random.default_rng(1).integers(0, 50, (len(frame), 300))).add_prefix("x").astype(str)
    matcher = train_matcher(records := build_records(frame.join(noise)))
    assert matcher.columns == sorted(people) and len(set(matcher.resolve(records).cluster)) == 200


def test_sources_that_share_only_a_title_are_linked_whatever_their_names(fake):
    frame = generate_catalogues(fake)
    for names in ({"a": "a", "b": "b"}, {"a": "z", "b": "c"}):
        records = build_records(frame.replace({SOURCE_COLUMN: names}))
        cluster = train_matcher(records, AutoSettings(unique_sources=True)).resolve(records).cluster
        assert (cluster == np.arange(600) % 300).all()


def test_only_the_named_source_is_unique(fake):
    frame = generate_catalogues(fake)
    records = build_records(pd.concat([frame, frame[:1], frame[301:302]]))
    cluster = train_matcher(records, AutoSettings(unique_sources=("a",))).resolve(records).cluster
    assert cluster[0] != cluster[600] and cluster[1] == cluster[301] == cluster[601]


def test_the_text_model_resolves_components_as_in_the_full_run_and_explains_competition(fake):
    frame = generate_catalogues(fake)
    frame.loc[300:400, "title"] = frame.loc[300:400, "title"].str.rsplit(n=1).str[0]
    matcher = train_matcher(records := build_records(frame), AutoSettings(unique_sources=True))
    resolution, loaded = matcher.resolve(records), AutoMatcher.from_bytes(matcher.to_bytes())
    for part in range(3):
        rows = np.flatnonzero(resolution.component % 3 == part)[::-1]
        subset = replace(records, table=records.table.take(rows), ids=records.ids[rows])
        assert (rows[loaded.resolve(subset).cluster] == resolution.cluster[rows]).all()
    explanation = matcher.explain_in_component(records, 0, 300)
    assert "(competition)" in [item.name for item in explanation.evidence]
    assert to_probability(sum(item.weight for item in explanation.evidence)) == pytest.approx(
        explanation.score, abs=0.02
    )
