"""How often golden records contain the true values, on generated people whose records are correctly matched.

The true values are those at the time of a person's last record. Only people with several records are scored.
"""

import json
import time
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa
from harness import create_argument_parser, print_table
from make_people import HEADER, STREET_TYPES, PeopleGenerator, fold_to_ascii, format_iso_date

from goldhub.model.merge_settings import MergeSettings
from goldhub.model.project import Project
from goldhub.profiling.column_profile import ColumnProfile
from goldhub.profiling.input_profiling import SAMPLE_ROWS
from goldhub.scaffold import default_merge_rules
from goldhub.survivorship.golden_records import build_golden_records

COLUMNS = HEADER.split(",")[1:]
ADDRESS_COLUMNS = ("street", "city", "postcode")
SCORED_COLUMNS = ("first_name", "surname", "dob", *ADDRESS_COLUMNS, "email")
PER_PROPERTY_STRATEGY = {"default": True, "maxValues": 1, "cleanValues": True, "priorityOrder": {"frequencyWeight": 1}}

Row = dict[str, str]


def normalize_text(text: str | None) -> str:
    return "".join(STREET_TYPES.get(word, word) for word in fold_to_ascii(text or "").title().split()).lower()


def generate_people(row_count: int, seed: int) -> list[tuple[list[Row], list[Row]]]:
    """Return each person's records, and the true values at the time of each record."""
    generator, population = PeopleGenerator(row_count, seed), []
    while row_count > 0:
        for person in generator.generate_household():
            records, truths = [], []
            for line in generator.iter_person_lines(person):
                address = person.address
                true_values = person.first_name, person.surname, format_iso_date(person.birth_ordinal)
                true_values += (
                    f"{address.number} {address.street} {address.street_type}",
                    address.city,
                    address.postcode,
                    person.email,
                )
                records.append(dict(zip(COLUMNS, line.split(","), strict=True)))
                truths.append(dict(zip(SCORED_COLUMNS, map(normalize_text, true_values), strict=True)))
            shuffled_records = generator.rng.sample(records, len(records))  # so that URIs are independent of time order
            population += [(shuffled_records, truths)] * (len(records) > 1)
            row_count -= len(records)
    return population


def measure_accuracy(
    population: list[tuple[list[Row], list[Row]]], header_by_column: dict[str, str], grouped: bool
) -> list[str]:
    """Return the formatted metrics. `header_by_column` maps each included column to its header in the file."""
    rows = [
        {header_by_column[column]: record[column] for column in header_by_column}
        for records, _ in population
        for record in records
    ]
    options: dict[str, Any] = {"mergeStrategies": [PER_PROPERTY_STRATEGY]}
    if grouped:
        sample, options = pa.Table.from_pylist(rows[:SAMPLE_ROWS]), default_merge_rules.build_default_merge_options()
        columns = {name: ColumnProfile.from_sample(name, sample[name]) for name in sample.column_names}
        default_merge_rules.add_merge_rules(options, columns, list(columns), [sample])
    elif header_by_column.get("updated_at") == "updated_at":
        options["lastUpdatedLocation"] = {"entityPropertyPath": "updated_at"}
    members = {
        "entity": [number for number, (records, _) in enumerate(population) for _ in records],
        "uri": [f"/{number}" for number in range(len(rows))],
        "source": pa.nulls(len(rows), pa.string()),
        "time": pa.repeat(pa.scalar(0, pa.timestamp("us", "UTC")), len(rows)),
        "content": [json.dumps(row, ensure_ascii=False) for row in rows],
    }
    table, rules = pa.table(members), (None, MergeSettings.from_options(options), [], Project(Path.cwd()))
    build_golden_records(table[:2000], *rules)  # loads the kernels
    start = time.process_time()
    texts = build_golden_records(table, *rules)["golden"]
    seconds, counts = time.process_time() - start, Counter[str]()
    for text, (_, truths) in zip(texts.to_pylist(), population, strict=True):
        values = json.loads(text)
        golden = {column: normalize_text(values.get(header_by_column[column])) for column in SCORED_COLUMNS}
        counts.update(column for column in SCORED_COLUMNS if golden[column] == truths[-1][column])
        counts["address"] += all(golden[column] == truths[-1][column] for column in ADDRESS_COLUMNS)
        matching_versions = [
            {index for index, true_values in enumerate(truths) if true_values[column] == golden[column]}
            for column in ADDRESS_COLUMNS
        ]
        counts["mixed"] += any(matching_versions) and not set.intersection(*filter(None, matching_versions))
        counts["initial"] += len(golden["first_name"]) == 1
        counts["twice"] += golden["first_name"] == golden["surname"] != truths[-1]["first_name"]
    percentages = (
        f"{100 * counts[column] / len(population):.2f}"
        for column in (*SCORED_COLUMNS, "address", "mixed", "initial", "twice")
    )
    return [*percentages, f"{seconds * 10**6 / len(rows):.1f}"]


def main() -> None:
    parser = create_argument_parser(__doc__, row_count=100_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    population = generate_people(options.rows, options.seed)
    header_variants = {
        "dated": {name: name for name in COLUMNS},
        "dated, headers c1...": {name: f"c{index}" for index, name in enumerate(COLUMNS, 1)},
        "undated": {name: name for name in COLUMNS if name != "updated_at"},
    }
    table = [
        [file, "master's" if grouped else "each alone", *measure_accuracy(population, header_by_column, grouped)]
        for file, header_by_column in header_variants.items()
        for grouped in (False, True)
    ]
    extra_headers = ("mixed address %", "initial %", "name twice %", "CPU µs a record")
    print_table(("file", "rules", *(f"{name} %" for name in (*SCORED_COLUMNS, "address")), *extra_headers), table)


if __name__ == "__main__":
    main()
