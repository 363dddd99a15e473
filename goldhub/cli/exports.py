"""`goldhub export`."""

import json
from typing import Any

import click

from goldhub.cli.common import (
    FILE_PATH,
    job_json_option,
    open_hub,
    print_json,
    print_message,
    project_option,
    raw_option,
    show_progress_bars,
)
from goldhub.cli.jobs import exit_unless_finished, print_job_failures


def _parse_expressions(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[Any]:
    from goldhub.api.exports import parse_predicate

    try:
        return [json.loads(text) if text.lstrip().startswith("{") else parse_predicate(text) for text in texts]
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None


def _parse_name_list(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    type=FILE_PATH,
    help="A .csv, .tsv, .psv, .jsonl, .json, .parquet or .xlsx file. .gz, .zip, .tar or .tgz may follow. "
    "Or a database URL.",
)
@click.option("--table", metavar="NAME", help="With a database URL: the table to keep equal to the export.")
@click.option(
    "--type",
    type=click.Choice(["entity", "record"], case_sensitive=False),
    default="entity",
    show_default=True,
)
@click.option("--since", metavar="TIME", help="Only what changed after this time, in ISO 8601.")
@click.option("--include-deletes", is_flag=True, help="Add what was deleted, and the column isActive.")
@click.option("--joins", is_flag=True, help="Add merges and splits: mergedInto and splitFrom.")
@click.option("--remember", metavar="NAME", help="Export the changes since the last export of this name.")
@click.option("--restart", is_flag=True, help="With --remember: export everything, and follow changes from here.")
@click.option("--entity", "entities", multiple=True, help="Only this entity type.")
@click.option("--source", "sources", multiple=True, help="Only what this source has.")
@click.option("--where", multiple=True, callback=_parse_expressions, help="A test, as 'city equal Leeds', or JSON.")
@click.option("--attributes", multiple=True, callback=_parse_name_list, help="Only these: a,b.c")
@click.option("--exclude-attributes", multiple=True, callback=_parse_name_list, help="All but these.")
@click.option("--limit", type=click.IntRange(0), help="At most this many rows.")
@raw_option
@job_json_option
@project_option
def export(output: str, as_json: bool, **options: Any) -> None:
    """Write golden records or source records to a file or table, and print the time to ask from next."""
    with show_progress_bars() as progress:
        job = open_hub().export(output, progress=progress, **options)
    if as_json:
        print_json(job)
    print_job_failures(job)
    exit_unless_finished(job)
    response = job["stepResponses"]["1"]
    summary = response["summary"]
    for message in response["messages"]:
        print_message(message)
    deleted_suffix = f" ({summary['deleted']:,} deleted)" if summary["deleted"] else ""
    if options["table"]:
        changes = ", ".join(f"{summary[name]:,} {name}" for name in ("inserted", "updated", "deleted"))
        print_message(f"Rows in {summary['file']}: {summary['rows']:,} ({changes})")
    else:
        print_message(f"Rows written to {summary['file']}: {summary['rows']:,}{deleted_suffix}")
    if "nextSince" in summary and not as_json:
        instruction = "run this again, or give" if options["remember"] else "give"
        print_message(f"For the changes from here on, {instruction} this time to --since:")
        click.echo(summary["nextSince"])


COMMANDS = [export]
