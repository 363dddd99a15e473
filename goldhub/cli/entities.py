"""Commands that read entities: `show`, `history`, `explain`, `model` and `golden`."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from goldhub.cli.common import (
    FILE_PATH,
    entity_option,
    escape_control_characters,
    json_option,
    open_hub,
    print_json,
    print_line,
    print_message,
    print_table,
    project_option,
    raw_option,
)
from goldhub.common.timestamps import format_timestamp

as_of_option = click.option("--as-of", metavar="TIME", help="As it was then, such as 2027-01-31T09:30:00Z.")
_MAX_SHOWN_MEMBERS = 50


def format_value(value: Any) -> str:
    if isinstance(value, datetime):
        return format_timestamp(value)
    return "; ".join(map(format_value, value)) if isinstance(value, list) else "" if value is None else str(value)


def print_heading(title: str) -> None:
    click.secho(f"\n{escape_control_characters(title)}", bold=True)


def print_golden_record(entity: dict[str, Any]) -> None:
    """Print each golden value with its rule and source record, then the member records."""
    members = {member["uri"]: member for member in entity["members"]}

    def format_origin(uris: list[str]) -> str:
        if not uris:
            return ""
        first_member = members[uris[0]]
        file_location = (
            f" ({Path(first_member['file']).name}, line {first_member['line']})"
            if first_member["file"] and first_member["line"]
            else ""
        )
        return first_member["name"] + file_location + (f" and {len(uris) - 1} more" if uris[1:] else "")

    print_heading("Golden record")
    rows = [
        (origin["path"], format_value(origin["value"]), origin["rule"], format_origin(origin["uris"]))
        for origin in entity["origins"]
    ]
    print_table(("property", "value", "chosen as", "from"), rows)
    print_heading(f"Records ({len(members):,})")
    shown_members = entity["members"][:_MAX_SHOWN_MEMBERS]
    paths = list(
        dict.fromkeys(
            path
            for property_values in (entity["golden"], *(member["values"] for member in shown_members))
            for path in property_values
        )
    )
    print_table(
        ("record", *paths),
        [(member["name"], *(format_value(member["values"].get(path)) for path in paths)) for member in shown_members],
    )
    if len(members) > len(shown_members):
        click.echo(f"and {len(members) - len(shown_members):,} more: add --json for all")


def _format_match_result(explanation: dict[str, Any]) -> str:
    return f"{explanation['label'] or 'No match'} (score {explanation['score']:.4g})"


@click.command()
@click.argument("name", metavar="ENTITY")
@as_of_option
@json_option
@project_option
def show(name: str, as_of: str | None, as_json: bool) -> None:
    """A golden record, its records, and why.

    ENTITY is an entity's id, old or new, or one of its records: SOURCE/ID, an id or a URI.
    """
    entity = open_hub().show(name, as_of)
    if as_json:
        return print_json(entity)
    print_line(f"{entity['type']} {entity['id']}, last changed {format_value(entity['updated'])}")
    if entity["redirected_from"]:
        click.echo(f"{entity['redirected_from']} was merged into it.")
    if not entity["active"]:
        return click.echo(f"All its records were deleted. See `goldhub history {entity['id']}`.")
    print_golden_record(entity)
    names = {member["uri"]: member["name"] for member in entity["members"]}
    if entity["links"] or entity["decisions"]:
        print_heading("Why")
    for link in entity["links"]:
        evidence = [item for item in link["explanation"]["evidence"] if round(item["weight"], 1)]
        evidence_text = ", ".join(f"{item['name']} {item['finding']} {item['weight']:+.1f}" for item in evidence)
        pair = f"{names[link['left']]} and {names[link['right']]}"
        print_line(f"{pair}: {_format_match_result(link['explanation'])}: {evidence_text}")
    _print_decisions(entity["decisions"])
    for notification in entity["notifications"]:
        click.echo(f"To review: {notification}")
    return None


def _print_decisions(decisions: list[dict[str, Any]]) -> None:
    for decision in decisions:
        action_text = f"{decision['action']} {decision['path'] or ''}".strip()
        print_line(
            f"Decision {decision['id']}: {action_text} by {decision['user']} at {format_value(decision['time'])}"
        )


@click.command()
@click.argument("name", metavar="ENTITY")
@click.option("--property", "path", metavar="PATH", help="Only this property's changes.")
@json_option
@project_option
def history(name: str, path: str | None, as_json: bool) -> None:
    """An entity's changes, oldest first."""
    events = open_hub().history(name, path)
    if as_json:
        return print_json(events)
    for event in events:
        job_suffix = f", job {event['job_id']}" if event["job_id"] else ""
        print_heading(
            f"{format_value(event['time'])}  {event['what']} by {event['user']} ({event['action']}{job_suffix})"
        )
        lines = [
            f"{key}: {format_value(event[key])}"
            for key in ("joined", "left", "edited", "others")
            if event[key] and not path
        ]
        lines += [
            f"{changed_path}: {format_value(old_value) or '(none)'} -> {format_value(new_value) or '(none)'}"
            for changed_path, (old_value, new_value) in event["changes"].items()
        ]
        for line in lines:
            print_line(f"  {line}")
    return None


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@json_option
@project_option
def explain(first: str, second: str, as_json: bool) -> None:
    """Why two records match, or do not. Name each as SOURCE/ID, by its id, or by its URI."""
    explanation = open_hub().explain(first, second)
    if as_json:
        return print_json(explanation)
    rows = [
        (evidence["name"], evidence["left"], evidence["right"], evidence["finding"], f"{evidence['weight']:+z.1f}")
        for evidence in explanation["evidence"]
    ]
    print_table(("", first, second, "finding", "weight"), rows)
    left_entity, right_entity = explanation["entities"]
    membership_text = (
        f"one entity, {left_entity}"
        if left_entity and left_entity == right_entity
        else f"in different entities, {left_entity} and {right_entity}"
    )
    click.echo(
        "\n"
        + escape_control_characters(
            f"{_format_match_result(explanation)}. "
            + (f"They are {membership_text}." if left_entity and right_entity else "")
        )
    )
    if (
        explanation["action"] == "merge"
        and left_entity
        and right_entity
        and left_entity != right_entity
        and not explanation["decisions"]
    ):
        click.echo("Alone, these two would merge. Whole entities are compared too, with all their decisions.")
    return _print_decisions(explanation["decisions"])


@click.command()
@click.option("-o", "--output", type=FILE_PATH, help="Write the golden records.")
@click.option("--crosswalk", type=FILE_PATH, help="Write each record's entity.")
@raw_option
@entity_option
@as_of_option
@project_option
def golden(output: Path | None, crosswalk: Path | None, raw: bool, entity: str | None, as_of: str | None) -> None:
    """Write the golden records or the crosswalk, as they are or were."""
    from goldhub.api.mastering import check_output_paths

    if not (output or crosswalk):
        raise click.UsageError("Name a file with -o or --crosswalk.")
    check_output_paths([path for path in (output, crosswalk) if path], ())
    hub = open_hub()
    if output:
        print_message(f"{hub.write_golden(output, entity, as_of, raw=raw):,} golden records are in {output}.")
    if crosswalk:
        row_count = hub.write_crosswalk(crosswalk, entity, as_of, raw=raw)
        print_message(f"{row_count:,} records are in {crosswalk}.")


COMMANDS = [show, history, explain, golden]
