"""Columns of different sources are matched by name and by content."""

import random

import pyarrow as pa
import pytest

from goldhub.model.standardization import extract_family_name, extract_given_names, standardize_dates
from goldhub.profiling.record_loading import InputOptions, load_records

CRM = {
    "first_name": ["Ann", "Bob", "Cy", "Di"],
    "surname": ["de Wit", "Smith", "Young", "Ross"],
    "dob": ["1980-02-03", "1990-01-02", "1975-12-11", "1961-05-06"],
    "phone": ["020 7946 0001", "020 7946 0002", "020 7946 0003", "020 7946 0004"],
    "city": ["Leeds", "York", "Bath", "Hull"],
}


def load_tables(*tables):
    return load_records([pa.table(table) for table in tables], InputOptions())


def test_other_names_and_spellings_give_the_same_values():
    billing = {
        "Account Holder": ["de Wit, Ann", "Dr Bob Smith", "Cy  Young", "Di Ross"],
        "Date of Birth": ["03/02/1980", "2/1/1990", "11/12/1975", "06/05/1961"],
        "Tel.": CRM["phone"],
        "x17": CRM["city"],
    }
    for tables in ((CRM, billing), (billing, CRM)):
        assert load_tables(*tables).table.to_pydict() == {name: values * 2 for name, values in CRM.items()}


def test_columns_with_unrelated_names_match_by_content():
    other = {"c1": CRM["surname"], "c2": ["+44 20 7946 0001", "+44 20 7946 0002", "+44 20 7946 0009", ""]}
    assert {row[0]: row[2] for row in load_tables(CRM, other).mapping_table[1:] if row[2] != "-"} == {
        "surname": "c1",
        "phone": "c2",
    }


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"phone": CRM["phone"]}, {"fax": CRM["phone"]}),
        ({"city": CRM["city"]}, {"birth_place": CRM["city"]}),
        ({"active": ["yes", "no", "yes"]}, {"smoker": ["no", "yes", "no"]}),
        ({"name": ["Ann Lee"]}, {"CustomerCode": ["x", "x"]}),
        ({"age": ["31", "32", "33"]}, {"orders": ["33", "32", "31"]}),
        ({"dob": CRM["dob"]}, {"signed_up": ["2024-01-02", "2024-01-03", "2023-05-05"]}),
    ],
)
def test_superficially_similar_columns_do_not_match(one, other):
    assert load_tables(one, other).table.column_names == [*one, *other]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"dob": ["1980-02-13"]}, {"BRTH_DT": ["19900102"]}),
        ({"street": ["1 High St"]}, {"ADDR_LN1": ["2 Mill Rd"]}),
        ({"phone": ["020 7946 0001"]}, {"Phone (mobile)": ["+44 7700 900000"]}),
        ({"full_name": ["Ann Lee"]}, {"Bill To Name": ["Bob Smith"]}),
        ({"mailing_state": ["CA"]}, {"ST": ["NY"]}),
        ({"company_name": ["Acme"]}, {"name": ["Initech"]}),
        ({"name": ["Blue mug"]}, {"Product Name": ["Red hat"]}),
    ],
)
def test_column_names_match_despite_abbreviations_and_qualifiers(one, other):
    assert load_tables(one, other).table.column_names == list(one)


def test_columns_without_shared_records_match_by_value_distribution():
    rng = random.Random(1)

    def generate_people(*names):
        streets = [f"{rng.randrange(999)} {rng.choice(CRM['city'])} Road" for _ in range(200)]
        birth_dates = [f"{rng.randrange(1940, 2000)}-0{rng.randrange(1, 9)}-{rng.randrange(10, 29)}" for _ in streets]
        return dict(zip(names, (streets, birth_dates), strict=True))

    assert load_tables(generate_people("street", "dob"), generate_people("x", "y")).mapping_table[1:] == [
        ["street", "street", "x"],
        ["dob", "dob", "y"],
    ]


def test_an_ambiguous_date_order_is_not_inferred():
    loaded = load_tables({"born": ["01/02/1980", "03/04/1990"]})
    assert loaded.table["born"].to_pylist() == ["01/02/1980", "03/04/1990"]
    assert "day or the month first" in loaded.notes[-1]


@pytest.mark.parametrize(
    "written",
    [
        "13/02/1980",
        "2/13/1980",
        "13.2.1980",
        "1980/2/13",
        "13 Feb 1980",
        "February 13th, 1980",
        "1980-02-13 00:00:00",
        "29264",
    ],
)
def test_dates_become_iso(written):
    assert load_tables({"dob": [written, written, "unknown"]}).table["dob"].to_pylist() == ["1980-02-13"] * 2 + [
        "unknown"
    ]


def test_standardization_rejects_no_value():
    assert standardize_dates(pa.array(["31/02/1980", "", None]), "DMY").to_pylist() == ["31/02/1980", "", None]
    names = pa.array(["Cher", "Mary Ann van der Berg", "Martin King, Jr.", "Al Gore", "Van Morrison", None])
    assert extract_given_names(names).to_pylist() == ["", "Mary Ann", "Martin", "Al", "Van", None]
    assert extract_family_name(names).to_pylist() == ["Cher", "van der Berg", "King, Jr.", "Gore", "Morrison", None]


@pytest.mark.parametrize("name", ["Donor #", "MRN"])
def test_an_id_is_found_by_its_name(name):
    assert load_tables(CRM | {name: ["07", "3", "12", "9"]}).ids.to_pylist() == ["07", "3", "12", "9"]
