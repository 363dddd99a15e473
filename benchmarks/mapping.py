"""Mapping speed: the columnar path, and ten expressions on the per-document path over JSON and over XML."""

import json
from pathlib import Path

import duckdb
from harness import Report, build_goldhub_command, create_argument_parser, get_people_csv, run_command
from hub_helpers import create_temporary_project, get_step_seconds

from goldhub import Hub

# `@` precedes each column name. For XML it is replaced by the root element's name.
COLUMN_EXPRESSIONS = {
    **{name: f"@{name}" for name in ("id", "first_name", "surname", "city", "postcode", "street", "email", "phone")},
    "born": "@dob",
    "updated": "@updated_at",
}
FUNCTION_EXPRESSIONS = COLUMN_EXPRESSIONS | {
    "first_name": "concat(@first_name, ' ', @surname)",
    "surname": "upper-case(@surname)",
    "postcode": "substring(@postcode, 1, 4)",
    "street": "normalize-space(@street)",
    "email": "lower-case(@email)",
    "phone": "replace(@phone, '[^0-9]', '')",
    "born": "parseDate(@dob, 'YYYY-MM-DD')",
}
# None of these can use the columnar path.
GENERAL_XPATH_EXPRESSIONS = {
    "id": "@id[string-length(.) > 2]",
    "first_name": "string-join(for $name in (@first_name, @surname) return upper-case($name), ' ')",
    "surname": "if (string-length(@surname) > 3) then @surname else concat(@surname, '.')",
    "city": "(@city | @street)[last()]",
    "postcode": "tokenize(@postcode, ' ')[1]",
    "street": "substring(@street, string-length(@id) - 7)",
    "email": "//email[contains(., '.')]",
    "phone": "count(@*[. != '']) * 2",
    "born": "@dob[. castable as xs:date]",
    "updated": "format-dateTime(@updated_at, '[Y0001]-[M01]-[D01]')",
}


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value))


def copy_with_valid_dates(input_path: Path, output_path: Path) -> None:
    """Copy the CSV with invalid dates set to null. The generator mistypes some dates, which would fail the job."""
    table = duckdb.read_csv(str(input_path), all_varchar=True)
    table.select("* replace (try_strptime(dob, '%Y-%m-%d')::date as dob)").write_csv(str(output_path))


def measure_records_per_second(row_count: int, expressions: dict[str, str], output_format: str = "json") -> float:
    def build_step(step_type: str, definition: str, **options: object) -> dict[str, object]:
        step_header = {"name": step_type, "stepDefinitionType": step_type, "stepDefinitionName": definition}
        return step_header | {"options": {"collections": [step_type], "outputFormat": output_format, **options}}

    path_prefix = "root/" if output_format == "xml" else ""
    properties = {name: {"sourcedFrom": text.replace("@", path_prefix)} for name, text in expressions.items()}
    model = {"properties": {name: {"datatype": "date" if name == "born" else "string"} for name in expressions}}
    ingestion_step = build_step(
        "ingestion", "default-ingestion", inputFilePath="people.csv", sourceFormat="csv", idColumn="id"
    )
    mapping_step = build_step(
        "mapping",
        "entity-services-mapping",
        sourceQuery="cts.collectionQuery('ingestion')",
        targetEntityType="Person",
        properties=properties,
    )
    with create_temporary_project() as root, Hub(root) as hub:
        copy_with_valid_dates(get_people_csv(row_count), root / "people.csv")
        write_json(
            root / "entities/Person.entity.json",
            {"info": {"title": "Person"}, "definitions": {"Person": model}},
        )
        write_json(root / "flows/people.flow.json", {"steps": {"1": ingestion_step, "2": mapping_step}})
        run_command(build_goldhub_command("run", "people"), root)
        return row_count / get_step_seconds(hub)["mapping"]


def main() -> None:
    row_count = create_argument_parser(__doc__, row_count=1_000_000).parse_args().rows
    report, unit = Report(), "records/s"
    report.add_result("names", measure_records_per_second(row_count, COLUMN_EXPRESSIONS), unit, at_least=200_000)
    report.add_result(
        "string and date functions", measure_records_per_second(row_count, FUNCTION_EXPRESSIONS), unit, at_least=200_000
    )
    report.add_result(
        "any other XPath", measure_records_per_second(row_count // 10, GENERAL_XPATH_EXPRESSIONS), unit, at_least=5_000
    )
    report.add_result(
        "XML, with functions",
        measure_records_per_second(row_count // 10, FUNCTION_EXPRESSIONS, "xml"),
        unit,
        at_least=5_000,
    )
    report.add_result(
        "XML, any other XPath",
        measure_records_per_second(row_count // 10, GENERAL_XPATH_EXPRESSIONS, "xml"),
        unit,
        at_least=5_000,
    )
    report.print_and_exit()


if __name__ == "__main__":
    main()
