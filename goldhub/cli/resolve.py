"""`resolve` and `evaluate`."""

from typing import Any

import click

from goldhub.cli.accuracy import print_column_roles, print_evaluation
from goldhub.cli.common import (
    FILE_PATH,
    entity_option,
    json_option,
    open_hub,
    print_json,
    print_message,
    project_option,
    raw_option,
    show_progress_bars,
)
from goldhub.cli.inputs import combine_unique_sources, input_options, print_input_notes

_MAX_SHOWN_FAILURES = 10


@click.command()
@input_options
@click.option("--auto", metavar="JSON", help='Overrides as in a match step, such as {"ignore": ["notes"]}.')
@click.option("--label-queue", type=FILE_PATH, help="Write the unlabelled pairs that would teach most.")
@click.option(
    "--label-queue-size", type=click.IntRange(1), default=50, show_default=True, metavar="N", help="Its pair count."
)
@click.option("--report", type=FILE_PATH, help="Write an HTML report on the model and its results.")
@raw_option
@click.option("-o", "--output", required=True, type=click.Path(), help="The crosswalk file to write.")
def resolve(
    files: tuple[str, ...],
    auto: str | None,
    labels: str | None,
    label_queue: str | None,
    label_queue_size: int,
    report: str | None,
    raw: bool,
    output: str,
    **options: Any,
) -> None:
    """Find which records are one entity, with no project or database."""
    from goldhub.api.inputs import build_input_options
    from goldhub.api.resolve import check_resolve_outputs, resolve_inputs

    check_resolve_outputs([*files, labels], [output, label_queue], report)
    options = combine_unique_sources(options)
    unique_sources = options.pop("unique_sources")
    with show_progress_bars() as progress:
        result = resolve_inputs(files, build_input_options(**options), unique_sources, auto, labels, progress)
    print_input_notes(result.loaded_records.notes, result.loaded_records.mapping_table)
    print_column_roles(result.columns)
    row_count = result.write_crosswalk(output, raw=raw)
    print_message(f"{row_count:,} records are {result.entity_count:,} entities. The crosswalk is in {output}.")
    if result.review_pair_count:
        print_message(
            f"Doubtful pairs left apart: {result.review_pair_count:,}. `goldhub master` lets you review them."
        )
    for warning in result.warnings:
        print_message(f"Warning: {warning}")
    if label_queue:
        pair_count = result.write_label_queue(label_queue, label_queue_size, raw=raw)
        print_message(
            f"{pair_count:,} pairs to label are in {label_queue}. Fill in is_match, and add them to --labels."
        )
    if report:
        result.write_report(report)
        print_message(f"The report is in {report}.")
    if failed_rows := result.loaded_records.failed:
        for row in failed_rows[:_MAX_SHOWN_FAILURES]:
            print_message(str(row))
        raise click.ClickException(f"{len(failed_rows):,} rows could not be read, and are not in the crosswalk.")


@click.command()
@click.argument("files", nargs=-1, metavar="[[CROSSWALK] TRUTH]")
@click.option("--truth", metavar="FILE", help="Another way to name TRUTH.")
@json_option
@entity_option
@project_option
def evaluate(files: tuple[str, ...], truth: str | None, as_json: bool, entity: str | None) -> None:
    """Estimate the hub's precision and recall, or score against a truth file.

    With TRUTH, the hub's entities are scored, or else those of the file CROSSWALK.
    TRUTH has the columns id and entity_id (or cluster), and source if sources share ids.
    """
    import pyarrow as pa

    from goldhub.api.listings import iter_crosswalk_tables
    from goldhub.api.resolve import evaluate_crosswalk

    paths = [*files, *([truth] if truth else [])]
    if not paths:
        print_evaluation(open_hub().evaluate(entity), as_json)
        return
    if len(paths) > 2:
        raise click.UsageError("Name a truth file, after a crosswalk file if you do not mean the hub's.")
    crosswalk = paths[0] if len(paths) == 2 else pa.concat_tables(iter_crosswalk_tables(open_hub().session, entity))
    scores = evaluate_crosswalk(crosswalk, paths[-1])
    print_json(scores)
    if missing_count := scores["records_not_found"]:
        print_message(
            f"Records of {paths[-1]} that were not found, and count as unmatched: {missing_count:,}. Check the ids."
        )


COMMANDS = [resolve, evaluate]
