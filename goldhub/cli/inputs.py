"""The input options of `master` and `resolve`, and the report of what was inferred about the inputs."""

from collections.abc import Sequence
from typing import Any

import click

from goldhub.cli.common import combine_options, print_message, print_table


def _parse_column_overrides(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("each must be COL=PROPERTY.")
    return {column: property_name for column, _, property_name in (pair.rpartition("=") for pair in pairs)}


def _per_file_option(name: str, metavar: str, description: str, **settings: Any) -> Any:
    help_text = f"{description}: once, or once for each file."
    return click.option(name, multiple=True, metavar=metavar, help=help_text, **settings)


read_options = combine_options(
    _per_file_option("--encoding", "NAME", "Of text that is not UTF-8 and has no byte order mark, such as cp1252"),
    _per_file_option("--separator", "TEXT", "Of CSV, when it is not found correctly"),
    _per_file_option("--sheet", "NAME", "Of a workbook, in place of the largest"),
    _per_file_option("--header-row", "LINE", "The header's line, or 0 for no header", type=click.IntRange(0)),
    click.option("--totals-row/--no-totals-row", default=None, help="Whether the last row holds totals."),
    _per_file_option("--record-path", "PATH", "Where JSON or XML has its records, such as result.items"),
    click.option("--raw-numbers", is_flag=True, default=None, help="Ignore a spreadsheet's number formats."),
    _per_file_option("--table", "NAME", "The table to read when FILE is a database URL"),
    _per_file_option("--query", "SQL", "The query to read when FILE is a database URL"),
    _per_file_option("--cursor-column", "COL", "Of a database, so that later runs read only new and changed rows"),
)

# Except for `files` and `unique_source`, the parameters are named as the keywords of `Hub.master`.
input_options = combine_options(
    click.argument("files", nargs=-1, required=True, metavar="FILE..."),
    click.option("--id", multiple=True, metavar="COL", help="The id column: once, or once for each file."),
    click.option(
        "--source",
        multiple=True,
        metavar="NAME",
        help="The source's name: once, or once for each file.",
    ),
    click.option("--source-column", metavar="COL", help="The column that names each row's source."),
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="COL=PROPERTY",
        callback=_parse_column_overrides,
        help="Line a column up with this property. With COL= it gets a property of its own.",
    ),
    read_options,
    click.option("--unique-source", multiple=True, metavar="NAME", help="This source holds no entity twice."),
    click.option("--unique-sources", is_flag=True, help="No source holds an entity twice."),
    click.option("--labels", metavar="FILE", help="Pairs that are labelled as one entity or not, to learn from."),
)


def combine_unique_sources(options: dict[str, Any]) -> dict[str, Any]:
    """Return the values of `input_options`, with --unique-source and --unique-sources as the one keyword."""
    keywords = {name: value for name, value in options.items() if name != "unique_source"}
    return keywords | {"unique_sources": options["unique_sources"] or options["unique_source"]}


def print_input_notes(notes: Sequence[str], column_mapping: Sequence[Sequence[str]]) -> None:
    """Print `notes`, then `column_mapping` unless every column keeps its name."""
    for note in notes:
        print_message(note)
    if any(len(set(row)) > 1 for row in column_mapping[1:]):
        print_message("\nThe columns line up like this:")
        print_table(column_mapping[0], column_mapping[1:], err=True)
        print_message("")
