"""Which retired and added rows of a source without ids count as one record."""

import json

import numpy as np
import pyarrow as pa
import pytest
from faker import Faker

from goldhub.profiling import row_similarity
from goldhub.profiling.row_similarity import CellFrequencies, HashedRows

ANN = {
    "first_name": "Ann",
    "surname": "Lee",
    "dob": "1980-03-04",
    "street": "1 Mill Lane",
    "city": "Leeds",
    "phone": "0113 496 0000",
    "email": "ann@example.org",
    "updated_at": "2027-01-01",
}


def to_json_column(rows):
    return pa.chunked_array([[json.dumps(row) for row in rows]], pa.string())


@pytest.fixture(scope="module")
def people():
    fake = Faker()
    fake.seed_instance(0)
    generators = (fake.first_name, fake.last_name, fake.date, fake.street_address, fake.city, fake.phone_number)
    return [dict(zip(ANN, [*(make() for make in generators), fake.email(), "2027"], strict=True)) for _ in range(600)]


@pytest.mark.parametrize(
    ("changes", "is_paired", "has_signature"),
    [
        ({"updated_at": "2027-02-01"}, True, True),
        ({"email": "new@example.org", "updated_at": "2027-02-01"}, True, True),
        ({"email": "new@example.org", "phone": ""}, True, True),
        ({"surname": "Okafor"}, True, True),
        ({"nickname": "Annie"}, True, True),
        ({"street": "2 High Street", "city": "York", "phone": "01904 496000"}, True, False),
        ({"first_name": "Bob", "dob": "1978-01-02"}, False, False),
        ({"first_name": "Eve", "email": "eve@example.org"}, False, False),
        ({"street": "2 High Street", "city": "York", "phone": "1", "email": "a@b.c", "dob": ""}, False, False),
    ],
)
def test_edited_row_is_recognized_and_relative_or_namesake_is_not(people, changes, is_paired, has_signature):
    frequencies = CellFrequencies.from_sample(to_json_column([ANN, *people[:100]]), 101)
    retired, added = to_json_column([ANN]), to_json_column([ANN | changes])
    assert len(row_similarity.pair_versions(retired, added, frequencies)[0]) == is_paired
    stored = row_similarity.compute_stored_signatures(HashedRows.from_json(retired), frequencies)
    probes = np.concatenate(list(row_similarity.iter_probe_signatures(HashedRows.from_json(added))))
    assert np.isin(probes, stored).any() == has_signature


def test_only_edited_rows_pair_among_many_unrelated_ones(people):
    retired = to_json_column(people[:400])
    added = to_json_column([person | {"phone": f"0{index}"} for index, person in enumerate(people[200:])])
    left, right = row_similarity.pair_versions(retired, added, CellFrequencies.from_sample(retired, 400))
    assert sorted(zip(left.tolist(), right.tolist(), strict=True)) == [(200 + index, index) for index in range(200)]


def test_rows_that_share_only_common_cells_do_not_pair():
    retired = to_json_column([{"name": "Ann", "city": "Leeds", "country": "UK"}])
    added = to_json_column([{"name": "Bob", "city": "Leeds", "country": "UK"}, ["no object"]])
    assert not len(row_similarity.pair_versions(retired, added, CellFrequencies.from_sample(retired, 1))[0])
