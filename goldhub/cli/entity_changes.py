"""How a job changed the entities, or in a dry run would change them."""

from typing import Any

import click

from goldhub.cli.common import print_line

_MAX_SHOWN_ENTITIES = _MAX_SHOWN_RECORDS = 4

dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would change, and store nothing.")


def format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none changed"


def describe_changes(response: dict[str, Any]) -> list[str]:
    """Return a line on the documents that a step `response` changed, and one on its entities, where it has any."""
    summary, lines = response.get("summary", {}), []
    if any(summary.get("documents", {}).values()):
        lines.append(f"Records: {format_counts(summary['documents'])}.")
    if "entityChanges" in summary:
        lines.append(f"Entities: {format_counts(summary['entityChanges'])}.")
    return lines


def print_examples(job: dict[str, Any]) -> None:
    """Print the examples of entity changes in the job document of a dry run."""
    for response in job["stepResponses"].values():
        for example in response.get("summary", {}).get("examples", ()):
            click.echo(f"\nExample: {example['change']}")
            for side in ("before", "after"):
                _print_entities(side, example[side])


def _print_entities(side: str, entities: list[list[str]]) -> None:
    for number, records in enumerate(entities[:_MAX_SHOWN_ENTITIES], 1):
        lines = records[:_MAX_SHOWN_RECORDS]
        lines += [f"and {len(records) - len(lines):,} more records"] * (len(records) > len(lines))
        for index, line in enumerate(lines):
            print_line(f"  {'' if index else f'{side}, entity {number}':<18}{line}")
    if len(entities) > _MAX_SHOWN_ENTITIES:
        print_line(f"  {side}: {len(entities) - _MAX_SHOWN_ENTITIES:,} more entities")
