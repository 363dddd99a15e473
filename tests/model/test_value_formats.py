"""Standardization functions and validation rules."""

import calendar

import pyarrow as pa
import pytest
from email_validator import validate_email
from hypothesis import given, settings, strategies
from support.hub_fixtures import run_flow
from support.project_builders import build_entity_model, read_instance, stage_documents, write_mapping

from goldhub.common.errors import ProjectError
from goldhub.model import value_formats
from goldhub.model.entity import Entity
from goldhub.model.standardization import FORMAT_STANDARDIZERS

# With bounded repetition, so that every example is within MAX_PLAIN_EMAIL_LENGTH.
SHORT_PLAIN_EMAIL_PATTERN = (
    value_formats.PLAIN_EMAIL_PATTERN.replace("]+", "]{1,4}").replace(")*", ")?").replace(")+", "){1,2}")
)
STANDARD_FORMS = [
    ("standardPhone", "020 7946 0018", "United Kingdom", "+442079460018"),
    ("standardPhone", "+49(0)6507 52917", "US", "+49650752917"),
    ("standardPhone", "020 7946 0018", "", "020 7946 0018"),
    ("standardPhone", "555-1234", "US", "555-1234"),
    ("standardEmail", " Ann <Ann@Example.COM> ", "", "ann@example.com"),
    ("standardEmail", "mailto:JÖRG@bücher.de", "", "jörg@bücher.de"),
    ("standardEmail", "ann at home", "", "ann at home"),
    ("standardCountry", "Deutschland", "", "DE"),
    ("standardCountry", "U.S.A.", "", "US"),
    ("standardCountry", "uk", "", "GB"),
    ("standardCountry", "Atlantis", "", "Atlantis"),
    ("standardState", "ohio", "USA", "OH"),
    ("standardState", "Québec", "CA", "QC"),
    ("standardState", "Ohio", "FR", "Ohio"),
    ("standardPostcode", "sw1a1aa", "GB", "SW1A 1AA"),
    ("standardPostcode", "m25bq", "GB", "M2 5BQ"),
    ("standardPostcode", "432100241", "US", "43210-0241"),
    ("standardPostcode", "1234ab", "Netherlands", "1234 AB"),
    ("standardPostcode", "12x", "DE", "12x"),
    ("standardDomain", "https://WWW.shop.Acme.co.uk:8080/a?b", "", "acme.co.uk"),
    ("standardDomain", "ann@mail.acme.com", "", "acme.com"),
    ("standardDomain", "http://[", "", "http://["),
    ("standardVat", "de 136 695 976", "", "DE136695976"),
    ("standardVat", "136695976", "Germany", "DE136695976"),
    ("standardVat", "de 136695977", "", "de 136695977"),
    ("standardId", "gb82 west 1234 5698 7654 32", "iban", "GB82WEST12345698765432"),
    ("nameCase", "MCDONALD, RONALD O'BRIEN", "", "McDonald, Ronald O'Brien"),
    ("nameCase", "jan van der berg", "", "Jan van der Berg"),
    ("nameCase", "Ann deVito", "", "Ann deVito"),
]


def test_functions_give_the_same_standard_forms_by_column_and_by_document(hub):
    properties = {
        name: f"{name}({name}{', argument' * (max_arguments == 2)})"
        for name, (_, _, max_arguments) in FORMAT_STANDARDIZERS.items()
    }
    documents = {f"/{index}.json": {row[0]: row[1], "argument": row[2]} for index, row in enumerate(STANDARD_FORMS)}
    stage_documents(hub, documents)
    for options in ({}, {"expressionContext": "/self::node()"}):  # the second disables the columnar path
        write_mapping(
            hub.project.root, build_entity_model("T", dict.fromkeys(properties, "string")), properties, **options
        )
        run_flow(hub, "f")
        assert [read_instance(hub, uri) for uri in documents] == [{row[0]: row[3]} for row in STANDARD_FORMS]


def test_a_function_runs_once_per_distinct_value_and_argument():
    calls = []

    def join_texts(text, argument):
        calls.append((text, argument))
        return text + argument

    values, arguments = pa.array(["a", None, "a", "b", "a"]), pa.array(["x", "x", "x", None, "y"])
    results = value_formats.map_distinct_values(join_texts, values, arguments, pa.string())
    assert results.to_pylist() == ["ax", None, "ax", "b", "ay"]
    assert len(calls) == 3


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(strategies.from_regex(SHORT_PLAIN_EMAIL_PATTERN, fullmatch=True))
def test_the_email_fast_path_accepts_only_what_the_library_accepts(address):
    assert validate_email(address, check_deliverability=False).normalized.lower() == address.lower()


def test_the_date_format_accepts_exactly_the_days_of_the_calendar():
    years = (1900, 1996, 2000, 2023, 2024, 2100)
    days = [(year, month, day) for year in years for month in range(14) for day in range(33)]
    violations = parse_rule({"format": "date"}).find_violations(
        pa.array(["{}-{:02}-{:02}".format(*day) for day in days])
    )
    assert list(~violations["date"]) == [
        1 <= month <= 12 and 1 <= day <= calendar.monthrange(year, month)[1] for year, month, day in days
    ]


def parse_rule(options):
    properties = {"value": {"datatype": "string", "validation": options}, "country": {"datatype": "string"}}
    entity = Entity.parse({"info": {"title": "T"}, "definitions": {"T": {"properties": properties}}}, "T.entity.json")
    return entity.properties["value"].validation[0]


@pytest.mark.parametrize(
    ("options", "valid_values", "invalid_values"),
    [
        ({"pattern": r"A\d+|B"}, ["A12", "B"], ["A12x", "xB"]),
        ({"minimum": 0, "maximum": 1.5}, ["0", "+1.5", "1e-3", ".5"], ["-1", "2", "one", "1,2"]),
        ({"minimum": "1900-01-01"}, ["1900-01-01", "2001-02-03T04:05:06Z"], ["1899-12-31", "2001-02-30", "5"]),
        ({"allowedValues": ["a,b", 0, True]}, ["a,b", "0", "true"], ["a", "A,B"]),
        ({"format": "email"}, ["a@b.example", "jörg@bücher.de"], ["a@b", "a..b@c.com", "a b@c.com"]),
        ({"format": "phone"}, ["(01186) 252760", "+1 212-555-0100 x12"], ["12345", "call me"]),
        ({"format": "phone", "country": "GB"}, ["020 7946 0018", "+49 30 901820"], ["0000 000000"]),
        ({"format": "postcode", "country": "DE"}, ["10497"], ["1049", "CO8 7XR"]),
        ({"format": "id", "scheme": "isbn"}, ["978-0-306-40615-7"], ["978-0-306-40615-8"]),
        ({"format": "date"}, ["2024-02-29"], ["2023-02-29", "29/02/2024"]),
    ],
)
def test_a_rule_finds_the_invalid_values(options, valid_values, invalid_values):
    violations = parse_rule(options).find_violations(pa.array(valid_values + invalid_values))
    is_invalid = list(map(any, zip(*violations.values(), strict=True)))
    assert is_invalid == [False] * len(valid_values) + [True] * len(invalid_values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "("}, "invalid pattern"),
        ({"format": "postcode"}, "needs country"),
        ({"format": "id", "scheme": "util"}, "Unknown identifier scheme"),
        ({"format": "phone", "country": "Atlantis"}, "invalid country"),
        ({"format": "vat", "countryProperty": "contry"}, 'Did you mean "country"'),
        ({"minimum": "yesterday"}, "expected a number or an ISO 8601 date"),
        ({"onFailure": "drop"}, "must be one of flag, fail"),
    ],
)
def test_an_invalid_rule_is_rejected_with_its_location(options, message):
    with pytest.raises(ProjectError, match=rf"T\.entity\.json.*value.*{message}"):
        parse_rule(options)
