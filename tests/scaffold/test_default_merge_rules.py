"""The merge rules that `goldhub master` writes, and the golden records that they give."""

import json
import random
from itertools import permutations

import pyarrow as pa
import pytest
from support.survivorship_builders import EMPTY_PROJECT, PET_ENTITY, build_member_table

from goldhub.model.merge_settings import MergeSettings
from goldhub.profiling.column_profile import ColumnProfile
from goldhub.scaffold import default_merge_rules
from goldhub.survivorship.golden_records import build_golden_records, compute_value_origins

PEOPLE_HEADER = "first,last,street,city,zip,updated"
ANN_ROW = "Ann,Lee,1 High St,Leeds,LS1 4AB,2020-01-01"


def parse_rows(header, *lines):
    return [dict(zip(header.split(","), line.split(","), strict=True)) for line in lines]


def build_merge_options(rows, step=None, added_columns=None):
    step, sample = step or default_merge_rules.build_default_merge_options(), pa.Table.from_pylist(rows)
    columns = {name: ColumnProfile.from_sample(name, sample[name]) for name in sample.column_names}
    default_merge_rules.add_merge_rules(step, columns, added_columns or list(columns), [sample])
    return step


def get_group_paths(step):
    return sorted(",".join(group["entityPropertyPaths"]) for group in step["mergeGroups"])


def compute_golden_row(header, *lines, **options):
    """Return the golden record of `lines` as a CSV line, checking that it is independent of load order."""
    rows, golden_texts = parse_rows(header, *lines), set()
    settings = MergeSettings.from_options(build_merge_options(rows) | options)
    for days in list(permutations(range(len(rows))))[:: 2 * len(rows) - 3]:
        golden_texts.add(
            build_golden_records(build_member_table(*rows, days=days), None, settings, [], EMPTY_PROJECT)["golden"][
                0
            ].as_py()
        )
    [text] = golden_texts
    return ",".join(json.loads(text).get(name, "") for name in header.split(","))


@pytest.mark.parametrize(
    ("values", "best"),
    [
        ("T|T|Thomas", "Thomas"),
        ("T.|T|Thomas|Tim|Tim", "Tim"),
        ("И.|И|Иван", "Иван"),
        ("Bill|Bill|William", "William"),
        ("Wolfeschleg|Wolfeschleg|Wolfeschlegel", "Wolfeschlegel"),
        ("1 Mill Rd|1 MILL RD.|1 Mill Road", "1 Mill Road"),
        ("Hauptstr. 5|Hauptstr. 5|Hauptstraße 5", "Hauptstraße 5"),
        ("J Smith|J Smith|John A Smith", "John A Smith"),
        ("NY|NY|New York", "New York"),
        ("Smithh|Smith", "Smith"),
        ("Smth|Smith", "Smith"),
        ("unbekannt|unbekannt|Köln", "Köln"),
        ("noemail@x.example|noemail@x.example|ann@x.example", "ann@x.example"),
        ("Mr|Mr|Mrs", "Mr"),
        ("Paul|Paul|Paula", "Paul"),
        ("York|York|New York", "York"),
        ("London|London|London|London Road", "London"),
        ("12|12|1234", "12"),
        ("1000|1000|1000.50", "1000"),
        ("Flat 1|Flat 1|Flat 123", "Flat 1"),
    ],
)
def test_abbreviations_typos_and_placeholders_lose_but_distinct_values_do_not(values, best):
    assert compute_golden_row("value", *values.split("|")) == best


@pytest.mark.parametrize(
    ("others", "address"),
    [
        (["9 Mill Ln,York,YO1 7HH"], "9 Mill Ln,York,YO1 7HH"),
        (["9 Mill Ln,,"], "1 High St,Leeds,LS1 4AB"),
        (["9 Mill Ln,Leeds,"], "9 Mill Ln,Leeds,"),
        (["9 Mill Lane,,YO1 7HH", "9 Mill Ln,York,"], "9 Mill Lane,York,YO1 7HH"),
        ([",Leeds,LS1 4AB", "9 Mill Ln,Leeds,"], "9 Mill Ln,Leeds,"),
        (["1 Hihg St,Leeds,"], "1 High St,Leeds,LS1 4AB"),
        (["Unknown,N/A,"], "1 High St,Leeds,LS1 4AB"),
    ],
)
def test_an_address_is_the_newest_and_never_a_mix_of_two(others, address):
    later_rows = [f"Ann,Lee,{other},{2021 + index}-01-01" for index, other in enumerate(others)]
    assert compute_golden_row(PEOPLE_HEADER, ANN_ROW, ANN_ROW, *later_rows).split(",")[2:5] == address.split(",")


def test_without_dates_the_most_frequent_address_is_selected_as_a_unit():
    lines = "1 High St,Leeds,", "1 High St,Leeds,", "9 Mill Ln,York,YO1 7HH"
    assert compute_golden_row("street,city,zip", *lines) == "1 High St,Leeds,"
    assert compute_golden_row("street,city,zip", "1 High St,Leeds,", ",Leeds,LS1 4AB") == "1 High St,Leeds,LS1 4AB"


@pytest.mark.parametrize(
    "lines",
    [("John,Smithson", "Smithson,John"), ("Smithson,Jon", "John,Smithson", "J,Smithson", "Smithson,")],
)
def test_swapped_names_do_not_give_one_name_twice(lines):
    assert compute_golden_row("c1,c2", *lines) == "John,Smithson"


def test_origin_reports_the_group_and_its_excluded_values():
    rows = parse_rows(PEOPLE_HEADER, ANN_ROW, ANN_ROW.replace("Ann", "A"), "Lee,Ann,9 Mill Ln,Leeds,LS9 8ZZ,2024-01-01")
    value_origins = compute_value_origins(
        build_member_table(*rows), None, MergeSettings.from_options(build_merge_options(rows)), [], EMPTY_PROJECT
    )
    assert {
        origin.path: (origin.value, origin.uris, origin.rule, [rejected.value for rejected in origin.lost])
        for origin in value_origins
    } == {
        "first": ("Ann", ["/0"], "name: not swapped", ["A", "Lee"]),
        "last": ("Lee", ["/0", "/1"], "name: not swapped", ["Ann"]),
        "street": ("9 Mill Ln", ["/2"], "address: newest", ["1 High St"]),
        "city": ("Leeds", ["/2"], "only value", []),
        "zip": ("LS9 8ZZ", ["/2"], "address: newest", ["LS1 4AB"]),
        "updated": ("2024-01-01", ["/2"], "newest", ["2020-01-01"]),
    }


@pytest.mark.parametrize(
    ("header", "line", "expected"),
    [
        (
            "etunimi,sukunimi,katu,pnro,kunta",
            "Aino,Aho,Rantatie 4,00100,Espoo",
            "etunimi,sukunimi katu,pnro,kunta",
        ),
        ("a,b,c,d,e", "Иван Ким,Тверь,ул. Мира 4,170100,a@b.example", "b,c,d"),
        (
            "company,bill_street,bill_city,ship_street,ship_city,birth_city,ip_address",
            "Acme,1 High St,Leeds,2 Low St,York,Hull,10.0.0.1",
            "bill_street,bill_city ship_street,ship_city",
        ),
        ("name,home_address,city,zip,status", "Al Li,1 High St,Leeds,LS1 4AB,", "home_address,city,zip"),
        ("title,cost,ccy,y,x", "Galaxy Tab 10,9.99,EUR,53.80076,-1.54908", "cost,ccy y,x"),
    ],
)
def test_groups_are_found_by_values_and_names(header, line, expected):
    assert get_group_paths(build_merge_options(parse_rows(header, line))) == expected.split()


def test_town_column_is_detected_by_its_dependency_on_the_postcode():
    rng, towns = random.Random(1), ["Aby", "Boro", "Cove", "Dale"]
    codes = rng.sample(range(10_000, 50_000), 60)
    lines = [f"{towns[code // 10_000 - 1]},a@b.example,{rng.choice(towns)},b@b.example,{code}" for code in codes]
    assert get_group_paths(build_merge_options(parse_rows("a,b,c,d,e", *lines))) == ["a,e"]


def test_added_column_joins_its_group_and_manual_edits_are_preserved():
    step = build_merge_options(parse_rows(PEOPLE_HEADER, ANN_ROW))
    step["mergeGroups"] = [{"entityPropertyPaths": ["street", "zip"]}]
    assert get_group_paths(
        build_merge_options(parse_rows(f"{PEOPLE_HEADER},country", f"{ANN_ROW},UK"), step, ["country"])
    ) == ["street,zip,country"]


def test_project_can_define_custom_placeholders():
    strategy = {"default": True, "maxValues": 1, "fullValues": True, "placeholders": ["walk-in"]}
    assert compute_golden_row("value", "Walk in", "Walk in", "Ann", mergeStrategies=[strategy]) == "Ann"


def test_invalid_merge_groups_are_reported():
    paths = (["nam", "seen"], ["seen", "home.zip"], ["tags"])
    assert MergeSettings.from_options(
        {"mergeGroups": [{"entityPropertyPaths": group_paths} for group_paths in paths]}
    ).find_errors(PET_ENTITY) == [
        'merge group 1: Pet has no property "nam". Did you mean "name"?',
        'merge group 2: "seen" is in a group already.',
        'merge group 2: "home.zip" is inside a structure, which competes whole already.',
        "merge group 3 needs two or more entityPropertyPaths.",
    ]
