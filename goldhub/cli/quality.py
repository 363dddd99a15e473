"""`goldhub quality`."""

from typing import Any

import click

from goldhub.cli.common import json_option, open_hub, print_json, print_table, project_option, show_progress_bars
from goldhub.cli.entities import format_value, print_heading

_SHOWN_LOAD_COUNT = 10


@click.command()
@click.option("--entity", metavar="TYPE", help="Only this entity type.")
@json_option
@project_option
def quality(entity: str | None, as_json: bool) -> None:
    """Show completeness, validity and duplicate rate, by source and property."""
    with show_progress_bars() as progress:
        reports = open_hub().quality(entity, progress=progress)
    if as_json:
        print_json(reports)
    for report in () if as_json else reports:
        _print_report(report)


def _format_rates(row: dict[str, Any], *names: str) -> list[str]:
    return ["" if row[name] is None else f"{row[name]:.1%}" for name in names]


def _print_report(report: dict[str, Any]) -> None:
    rate_names, rate_titles = ("completeness", "validity", "duplicate_rate"), ("complete", "valid", "duplicates")
    print_heading(report["type"])
    print_table(
        ("source", "records", "entities", "duplicates"),
        [
            (row["source"], row["record_count"], row["entity_count"], *_format_rates(row, "duplicate_rate"))
            for row in (*report["sources"], report | {"source": "(all)"})
        ],
    )
    print_heading("Properties")
    print_table(
        ("source", "property", *rate_titles),
        [(row["source"], row["property"], *_format_rates(row, *rate_names)) for row in report["properties"]],
    )
    if examples := [
        (example["record"], row["property"], example["rule"], format_value(example["value"]))
        for row in report["properties"]
        for example in row["examples"]
    ]:
        print_heading("Examples of invalid values")
        print_table(("record", "property", "rule", "value"), examples)
    if report["trend"]:
        print_heading("Latest loads")
        print_table(
            ("time", "job", "records", *rate_titles),
            [
                (format_value(load["time"]), load["job_id"], load["loaded_count"], *_format_rates(load, *rate_names))
                for load in report["trend"][-_SHOWN_LOAD_COUNT:]
            ],
        )


COMMANDS = [quality]
