"""`goldhub check`, `provenance` and `staging`."""

from dataclasses import asdict
from typing import Any

import click

from goldhub.cli.common import (
    database_option,
    json_option,
    open_hub,
    print_json,
    print_line,
    print_message,
    print_table,
    project_option,
    to_json_text,
)
from goldhub.cli.option_names import translate_keywords


def _print_section(title: str, lines: list[str]) -> None:
    if lines:
        click.echo(f"\n{title}")
        for line in lines:
            print_line(f"  {translate_keywords(line)}")


@click.command()
@json_option
@project_option
def check(as_json: bool) -> None:
    """Find every fault in the project's files.

    Says which flows will run, and which modules need a Python version.
    """
    report = open_hub().check()
    if as_json:
        print_json(asdict(report))
    else:
        for name, errors in report.flows.items():
            print_line(f"{name}: {'will not run' if errors else 'will run'}")
            for error in errors:
                print_line(f"  {error}")
        _print_section("Other faults:", report.files)
        _print_section("Modules to port:", [f"{path} -> {file}" for path, file in report.to_port.items()])
        _print_section("Notes:", report.notes)
        print_message(f"{sum(not errors for errors in report.flows.values())} of {len(report.flows)} flows will run.")
    if not report.ok:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("uri")
@database_option
@click.option("--level", type=click.Choice(["coarse", "fine"]), help="Default: each step's own.")
@json_option
@project_option
def provenance(uri: str, database: str, level: str | None, as_json: bool) -> None:
    """Show how a document or an entity was made, step by step.

    URI may also be an entity's id, or a record's SOURCE/ID.
    """
    records = open_hub().provenance(uri, database, level)
    if as_json:
        print_json(records)
        return
    for record in records:
        print_line(f"{record['location']} in {record['database']}")
        for line in _format_provenance_record(record):
            print_line(f"  {translate_keywords(line)}")


def _format_provenance_record(record: dict[str, Any]) -> list[str]:
    if record["level"] == "off":
        return [f"Provenance is off for the step {record['influencedBy']}. --level shows it all the same."]
    job_suffix = f" in job {record['generatedBy']}" if record["generatedBy"] else ""
    lines = [f"{record['influencedBy']}{job_suffix}, by {record['attributedTo']} at {record['time']}"]
    source_details = [f"{key} {record[key]}" for key in ("source", "file", "line") if key in record]
    if origins := record["derivedFrom"] or source_details:
        lines.append("from " + ", ".join(origins))
    for property_record in record.get("properties", ()):
        lines.append(
            f"{property_record['property']} = {to_json_text(property_record['value'])}"
            + (f"  by {property_record['rule']}" * bool(property_record["rule"]))
        )
        for source in property_record["sources"]:
            values = ", ".join(map(to_json_text, source["values"]))
            lines.append(f"  <- {source['uri']} {source['path']}" + (values and f" = {values}"))
    return lines


@click.command()
@click.option("--collection", help="Only this collection's documents.")
@click.option("--documents", is_flag=True, help="One line for each document, not for each load.")
@click.option("--pending", is_flag=True, help="Only the documents that are not harmonized yet.")
@json_option
@project_option
def staging(collection: str | None, documents: bool, pending: bool, as_json: bool) -> None:
    """Show what was loaded, when and by whom, and what is harmonized."""
    hub = open_hub()
    rows = list(hub.staged(collection, pending=pending)) if documents or pending else hub.loads(collection)
    rows = [row | {"loaded": row["loaded"].isoformat(timespec="seconds")} for row in rows]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))
    else:
        print_message(
            "Nothing in staging waits to be harmonized." if pending else "There are no such documents in staging."
        )


COMMANDS = [check, provenance, staging]
