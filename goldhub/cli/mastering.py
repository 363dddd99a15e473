"""`goldhub master`, `init` and `demo`."""

import shlex
from collections.abc import Sequence
from os.path import relpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goldhub.cli.accuracy import print_column_roles
from goldhub.cli.common import (
    FILE_PATH,
    get_project_directory,
    open_hub,
    print_message,
    print_table,
    project_option,
    raw_option,
    show_progress_bars,
)
from goldhub.cli.entity_changes import dry_run_option, format_counts, print_examples
from goldhub.cli.inputs import combine_unique_sources, input_options, print_input_notes
from goldhub.cli.jobs import exit_unless_finished, print_job_failures, print_job_status

if TYPE_CHECKING:
    from goldhub.api.hub import Hub
    from goldhub.api.mastering import MasterResult, ProjectUpdate

_DEMO_DIRECTORY = Path("goldhub-demo")
_DEMO_COLUMNS = ("first_name", "surname", "dob", "postcode", "email", "phone")


@click.command()
@input_options
@click.option("--entity", metavar="NAME", help="What the records are, such as Customer.")
@click.option("--snapshot", is_flag=True, help="The file is its whole source: retire the records it lacks.")
@click.option("--append", is_flag=True, help="The file adds to a source that has no ids.")
@click.option(
    "--reference",
    metavar="COLUMN=SOURCE",
    multiple=True,
    help="The column holds record ids of that source. Golden records gain <property>_entity_id.",
)
@click.option("--no-match", is_flag=True, help="Each row is its own entity, as invoices are.")
@click.option("--households", is_flag=True, help="Group people by address. Golden records gain household_id.")
@click.option("--yes", "confirmed", is_flag=True, help="Allow a snapshot to retire most of a source.")
@click.option("-o", "--output", type=FILE_PATH, help="Write the golden records: .csv, .xlsx, .parquet, .jsonl...")
@click.option("--crosswalk", type=FILE_PATH, help="Write each record's source, id and entity_id.")
@dry_run_option
@raw_option
@project_option
def master(
    files: Sequence[str],
    output: Path | None,
    crosswalk: Path | None,
    raw: bool,
    **options: Any,
) -> None:
    """Load files, find the records of each entity, and merge them.

    A FILE is CSV, xlsx, JSON, XML or Parquet, packed or not; a folder or a glob; or a postgresql:// URL.
    A later call adds and updates.
    """
    from goldhub.api.mastering import check_output_paths

    check_output_paths([path for path in (output, crosswalk) if path], [*files, *filter(None, [options["labels"]])])
    if options["dry_run"] and (output or crosswalk):
        raise click.UsageError("--dry-run writes no file: omit --output and --crosswalk.")
    hub = open_hub()
    result = _master_files(hub, files, **combine_unique_sources(options))
    outputs = ((output, hub.write_golden, "golden records"), (crosswalk, hub.write_crosswalk, "rows"))
    output_messages = []
    try:  # write the files before printing, since a closed pipe would abort the command
        for path, write_output, row_description in outputs:
            if path and result.complete:
                output_messages.append(
                    f"Wrote {write_output(path, result.entity, raw=raw):,} {row_description} to {path}."
                )
            elif path:
                output_messages.append(f"{path} is not written, because a step did not complete.")
    finally:
        _print_summary(result)
        for line in output_messages:
            print_message(line, err=False)
    print_examples(result.job)
    if result.complete and not options["dry_run"]:
        _print_next_steps(hub, result, get_project_directory(), is_exported=bool(output))
    exit_unless_finished(result.job)


def _master_files(hub: Hub, files: Sequence[str], **options: Any) -> MasterResult:
    def print_project_notes(written_project: ProjectUpdate) -> None:
        print_input_notes(written_project.plan.notes, written_project.plan.mapping_table)
        if written_project.changed_files and not options.get("dry_run"):
            project_directory = relpath(written_project.project.root)
            location = "this folder" if project_directory == "." else f"{project_directory}/"
            print_message(f'The flow "{written_project.flow}" is in {location}. Its files are yours to edit.')

    with show_progress_bars() as progress:
        return hub.master(*files, progress=progress, on_project_written=print_project_notes, **options)


def _print_summary(result: MasterResult) -> None:
    print_column_roles(result.columns)
    for response in result.job["stepResponses"].values():
        for message in response.get("messages", ()):
            print_message(f"{response['stepName']}: {message}")
    for suggestion in result.suggestions:
        print_message(suggestion)
    print_job_failures(result.job)
    count_labels = {"deleted": "retired", "erased": "left out as erased"}
    changes = ", ".join(f"{count:,} {count_labels.get(name, name)}" for name, count in result.loaded.items() if count)
    read_count = sum(count for name, count in result.loaded.items() if name != "deleted")
    rows = [
        ("Records in", read_count, changes),
        ("Entities out", result.entities, f"{result.entity}, from {result.records:,} records in the hub"),
        ("Entity changes", sum(result.entity_changes.values()), format_counts(result.entity_changes)),
        ("Pairs to review", result.review, ""),
        ("Failures", result.failed, "" if result.complete else "a step did not complete"),
    ]
    print_message("", err=False)
    for label, count, detail in rows:
        print_message(f"{label:<16}{count:>10,}   {detail}".rstrip(), err=False)
    print_job_status(result.job)


def _print_next_steps(hub: Hub, result: MasterResult, project_directory: Path | None, is_exported: bool) -> None:
    project_flag = f" --project {shlex.quote(str(project_directory))}" if project_directory else ""
    entity_flag = f" --entity {result.entity}" if len(hub.project.entities) > 1 else ""
    suggestions = {
        f"review{entity_flag}": result.review and "see the pairs that need a decision",
        f"export{entity_flag} -o golden.csv": not is_exported and "take the golden records away",
        "serve": "open the page in a browser",
    }
    print_message("\nNext:")
    width = max(len(command) for command, description in suggestions.items() if description) + len(project_flag)
    for command, description in suggestions.items():
        if description:
            print_message(f"  goldhub {command + project_flag:<{width}}   {description}")


@click.command()
@project_option
def init() -> None:
    """Make this folder a project."""
    from goldhub.api.project_creation import create_project

    root = create_project(get_project_directory() or Path.cwd()).root
    print_message(f"{root} is a project. Next: goldhub master FILE")


@click.command()
@project_option
def demo() -> None:
    """Master a generated sample in ./goldhub-demo, and show the result."""
    from goldhub.api.hub import Hub
    from goldhub.api.project_creation import SAMPLE_ENTITY_TYPE, copy_sample_files

    project_directory = get_project_directory() or _DEMO_DIRECTORY
    files = copy_sample_files(project_directory / "data")
    print_message("Three systems hold the same fictitious people, each in its own way.")
    print_message(f"$ goldhub master {shlex.join(files)}\n")
    with Hub(project_directory) as hub:
        result = _master_files(hub, files, entity=SAMPLE_ENTITY_TYPE)
        if result.complete:
            _print_example_entity(hub, result.entity)
    _print_summary(result)
    _print_next_steps(hub, result, project_directory, is_exported=False)
    exit_unless_finished(result.job)


def _print_example_entity(hub: Hub, entity_type: str) -> None:
    import pyarrow as pa

    from goldhub.api.listings import iter_crosswalk_tables

    crosswalk = pa.concat_tables(iter_crosswalk_tables(hub.session, entity_type)).to_pandas()
    source_counts = crosswalk.groupby("entity_id")["source"].agg(["nunique", "size"])
    example_entity = hub.show(
        source_counts.sort_values(["nunique", "size"], ascending=[False, True], kind="stable").index[0]
    )
    rows = [(member["name"], member["values"]) for member in example_entity["members"]] + [
        ("golden record", example_entity["golden"])
    ]
    print_message(f"\nOne entity, of which `goldhub show {example_entity['id']}` tells more:", err=False)
    print_table(("", *_DEMO_COLUMNS), [(name, *map(values.get, _DEMO_COLUMNS)) for name, values in rows])


COMMANDS = [master, init, demo]
