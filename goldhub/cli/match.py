"""`goldhub match`."""

from typing import Any

import click

from goldhub.cli.common import entity_option, open_hub, print_message, project_option, raw_option, show_progress_bars
from goldhub.cli.inputs import print_input_notes, read_options

_MAX_SHOWN_ROWS = 10


@click.command()
@click.argument("file", metavar="FILE")
@click.option("--id", metavar="COL", help="The id column. Without one, rows are numbered.")
@read_options
@click.option("--details", is_flag=True, help="Add each row's candidates, and the golden values of its match.")
@entity_option
@raw_option
@click.option("-o", "--output", required=True, type=click.Path(), help="The file to write.")
@project_option
def match(file: str, output: str, details: bool, raw: bool, **options: Any) -> None:
    """Look up each row of a file among the hub's entities, and store nothing."""
    from goldhub.api.lookups import look_up_input
    from goldhub.api.mastering import check_output_paths

    check_output_paths([output], [file])
    with show_progress_bars() as progress:
        result = look_up_input(open_hub().session, file, details=details, progress=progress, **options)
    print_input_notes(result.notes, result.column_mapping)
    row_count = result.write(output, details=details, raw=raw)
    print_message(f"{result.matched_count:,} of {row_count:,} rows match an entity. The result is in {output}.")
    if undecided_rows := result.list_undecided_rows():
        print_message(
            f"Rows with doubtful or equally good entities: {len(undecided_rows):,}. --details lists them all."
        )
        for row_id, candidates in undecided_rows[:_MAX_SHOWN_ROWS]:
            print_message(f"  {row_id}: {candidates}")
    if result.failed_rows:
        for row in result.failed_rows[:_MAX_SHOWN_ROWS]:
            print_message(str(row))
        raise click.ClickException(f"{len(result.failed_rows):,} rows could not be read, and are not in the result.")


COMMANDS = [match]
