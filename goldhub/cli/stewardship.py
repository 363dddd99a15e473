"""Commands that change entities manually, remove records or undo changes."""

import shlex
import sys
from typing import TYPE_CHECKING

import click

from goldhub.cli.accuracy import print_record_pair
from goldhub.cli.common import (
    entity_option,
    json_option,
    open_hub,
    print_json,
    print_line,
    print_message,
    print_table,
    project_option,
    show_progress_bars,
)
from goldhub.cli.entities import format_value, print_golden_record
from goldhub.cli.jobs import exit_unless_finished, print_job_report

if TYPE_CHECKING:
    from goldhub.api.stewardship import ActionResult

_MAX_SHOWN_RECORDS = 20
_yes_option = click.option("--yes", is_flag=True, help="Do not ask.")


def print_change(change: ActionResult) -> None:
    for entity_id in change.entities:
        click.echo(entity_id)
    for note in change.notes:
        print_message(note)
    entity_count = len(change.entities)
    undo_hint = f" To take it back: goldhub undo {change.decision}" if change.decision else ""
    print_message(f"Done: {entity_count} {'entity' if entity_count == 1 else 'entities'}.{undo_hint}")


def _confirm_irreversible(prompt: str, skip_prompt: bool) -> None:
    """Ask for confirmation on a terminal only: a person may have mistyped, whereas a script is explicit."""
    if not skip_prompt and sys.stdin.isatty():
        click.confirm(f"{prompt} It cannot be undone.", abort=True, err=True)


@click.command()
@click.argument("names", metavar="ENTITY ENTITY...", nargs=-1, required=True)
@click.option("--preview", is_flag=True, help="Show the result, and change nothing.")
@project_option
def merge(names: tuple[str, ...], preview: bool) -> None:
    """Make one entity of several. Name each by its id or by one of its records."""
    if preview:
        merge_preview = open_hub().preview_merge(*names)
        click.echo(f"The merge would give {merge_preview['id']}.")
        print_golden_record(merge_preview)
    else:
        print_change(open_hub().merge(*names))


@click.command()
@click.argument("name", metavar="ENTITY")
@click.argument("records", metavar="[RECORD]...", nargs=-1)
@click.option("--all", "each", is_flag=True, help="Part all its records.")
@click.option("--block/--no-block", default=True, help="With --no-block, the next flow may merge them again.")
@project_option
def unmerge(name: str, records: tuple[str, ...], each: bool, block: bool) -> None:
    """Undo an entity's latest merge, or take out chosen records."""
    print_change(open_hub().unmerge(name, *records, each=each, block=block))


@click.command("not-same")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--lift", is_flag=True, help="Let the matcher decide again.")
@project_option
def mark_not_same(first: str, second: str, lift: bool) -> None:
    """Keep two entities or records apart."""
    hub = open_hub()
    print_change(hub.allow(first, second) if lift else hub.not_same(first, second))


@click.command()
@click.argument("name", metavar="ENTITY")
@click.argument("path", metavar="PROPERTY")
@click.argument("values", metavar="[VALUE]...", nargs=-1)
@click.option("--lift", is_flag=True, help="Let the merge rules choose again.")
@project_option
def pin(name: str, path: str, values: tuple[str, ...], lift: bool) -> None:
    """Fix a value of a golden record. An empty VALUE blanks it."""
    if bool(values) == lift:
        raise click.UsageError("Give either a VALUE or --lift.")
    value = list(values) if values[1:] else "".join(values) or None
    print_change(open_hub().unpin(name, path) if lift else open_hub().pin(name, path, value))


@click.command()
@click.argument("decision", type=click.IntRange(1, 2**62))
@project_option
def undo(decision: int) -> None:
    """Take back a decision."""
    print_change(open_hub().undo(decision))


@click.command()
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@project_option
def decisions(limit: int) -> None:
    """List what people decided, newest first."""
    columns = ("id", "time", "user", "action", "kind", "records", "path", "state")
    print_table(
        columns, ([format_value(decision[name]) for name in columns] for decision in open_hub().decisions(limit))
    )


@click.group(invoke_without_command=True)
@entity_option
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@json_option
@project_option
@click.pass_context
def review(ctx: click.Context, entity: str | None, limit: int, as_json: bool) -> None:
    """List the pairs that may be one thing, and settle them."""
    if ctx.invoked_subcommand:
        return
    pairs = open_hub().review(entity, limit)
    if as_json:
        print_json(pairs)
    elif pairs:
        for pair in pairs:
            print_line(f"{pair['id']}  {pair['label']}, score {pair['score']:.3g}, {pair['status']}")
            print_record_pair(
                *({"name": pair[f"{side}_record"], "values": pair[f"{side}_values"]} for side in ("left", "right"))
            )
            click.echo()
        print_message("Compare with `goldhub explain A B`; settle with `goldhub review accept ID` or `reject ID`.")
    else:
        print_message("There is nothing to review.")


@review.command()
@click.argument("notification")
@project_option
def accept(notification: str) -> None:
    """They are the same: merge them."""
    print_change(open_hub().accept(notification))


@review.command()
@click.argument("notification")
@project_option
def reject(notification: str) -> None:
    """They differ: keep them apart."""
    print_change(open_hub().reject(notification))


@click.command()
@click.argument("names", metavar="RECORD...", nargs=-1, required=True)
@project_option
def delete(names: tuple[str, ...]) -> None:
    """Retire records, or all of an entity's. History keeps them."""
    print_message(f"Retired {open_hub().delete(*names):,} documents. Loading a record again brings it back.")


@click.command()
@click.argument("names", metavar="RECORD...", nargs=-1, required=True)
@_yes_option
@project_option
def erase(names: tuple[str, ...], yes: bool) -> None:
    """Remove records, or all of an entity's, from every table and for good.

    To erase a person, give the entity's id. SOURCE/ID erases only that record.
    """
    hub = open_hub()
    sibling_records = hub.find_sibling_records(*names)  # before the erasure, which may split their entity
    _confirm_irreversible("Erase, with all history?", yes)
    print_message(f"Erased {hub.erase(*names):,} documents. Your own files, exports and backups still hold them.")
    if sibling_records:
        omitted_count = len(sibling_records) - _MAX_SHOWN_RECORDS
        print_message(
            f"Other records of the same entity remain: {len(sibling_records):,}. To erase them too:\n"
            f"  goldhub erase {shlex.join(sibling_records[:_MAX_SHOWN_RECORDS])}"
            + (f"\nand {omitted_count:,} more." if omitted_count > 0 else "")
        )


@click.command()
@click.option("--before", required=True, metavar="TIME", help="Such as 2027-01-31.")
@_yes_option
@project_option
def prune(before: str, yes: bool) -> None:
    """Drop history older than a time."""
    hub = open_hub()
    _confirm_irreversible(f"Drop history before {before}?", yes)
    counts = hub.prune(before)
    print_message(
        f"Dropped {counts['documentVersions']:,} document versions, {counts['entityVersions']:,} entity "
        f"versions and {counts['failedItems']:,} failed items."
    )


@click.command()
@click.argument("job_id", metavar="JOB")
@project_option
def rollback(job_id: str) -> None:
    """Undo what a job loaded, as a new job."""
    with show_progress_bars() as progress:
        job = open_hub().rollback(job_id, progress=progress)
    print_job_report(job)
    exit_unless_finished(job)
    counts = job["stepResponses"]["1"]["summary"]
    print_message(f"Restored {counts['restored']:,} documents and removed {counts['removed']:,}.")


COMMANDS = [merge, unmerge, mark_not_same, pin, undo, decisions, review, delete, erase, prune, rollback]
