"""An id column is recognized by its values, and is then no match column."""

import pyarrow as pa
import pytest

from goldhub.profiling.record_loading import InputOptions, load_records

NAMES = [f"Firm {letter}" for letter in "ABCDEFGHIJKL"]


def build_table(name, pattern, step=7):
    return pa.table({name: [pattern.format(1000 + step * row) for row in range(len(NAMES))], "name": NAMES})


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("LIFNR", "{:010}"),
        ("card_no", "4000{}99"),
        ("Provider_Num", "{}"),
        ("Debitor", "D-{}"),
        ("Konto", "{}"),
        ("card_no", "{}.0"),
    ],
)
@pytest.mark.parametrize("is_named", [False, True])
def test_a_surrogate_key_is_the_id_and_no_attribute(name, pattern, is_named):
    table = build_table(name, pattern)
    loaded = load_records([table], InputOptions([name] * is_named))
    assert (loaded.ids.to_pylist(), loaded.table.column_names) == (table[name].to_pylist(), ["name"])


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("zip", "{}"),
        ("Clinic Zip Code", "{}"),
        ("vat_no", "DE{}"),
        ("model_no", "X{}"),
        ("isbn", "978{}"),
        ("since", "{}-01-02"),
        ("x", "{}.5"),
    ],
)
def test_a_unique_attribute_is_not_the_id(name, pattern):
    assert load_records([build_table(name, pattern)], InputOptions()).table.num_columns == 2


def test_a_repeated_code_is_not_the_id():
    assert load_records([build_table("LIFNR", "{}", step=0)], InputOptions()).table.column_names == ["LIFNR", "name"]


@pytest.mark.parametrize("other_name", ["Clinic Name", "name"])
def test_a_qualified_column_name_matches_the_plain_name(other_name):
    states = ["KS", "AR", "MN"] * 4
    tables = [pa.table({"name": NAMES, "State": states}), pa.table({other_name: NAMES, "Clinic State": states})]
    assert load_records(tables, InputOptions()).table.column_names == ["name", "State"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_key_that_two_sources_give_to_the_same_entities_remains_an_attribute(is_shared):
    table = build_table("card_no", "4000{}99")
    other_table = table if is_shared else table.set_column(1, "name", [NAMES[::-1]])
    assert ("card_no" in load_records([table, other_table], InputOptions()).table.column_names) == is_shared
