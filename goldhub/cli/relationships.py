"""`goldhub references`, `related` and `household`."""

from itertools import islice
from typing import Any

import click

from goldhub.cli.common import json_option, open_hub, print_json, print_line, print_message, print_table, project_option
from goldhub.cli.entities import as_of_option, format_value
from goldhub.cli.stewardship import print_change

_SHOWN_VALUE_COUNT = 3  # of each related golden record


@click.command()
@click.option("--entity", metavar="TYPE", help="Only the references of this entity type.")
@click.option(
    "--limit", type=click.IntRange(0), default=20, show_default=True, help="Entities to list for each kind of problem."
)
@click.option("--all", "lists_all", is_flag=True, help="List every problem.")
@json_option
@project_option
def references(entity: str | None, limit: int, lists_all: bool, as_json: bool) -> None:
    """Count the links of each reference, and list dangling values, conflicts and cycles."""
    reports = open_hub().references(entity, None if lists_all else limit)
    if as_json:
        print_json(reports)
        return
    if not reports:
        print_message("No mastered entity type has a reference. Declare one with `goldhub master --reference`.")
        return
    count_names = ("linked", "dangling", "conflict", "cycle", "self_references")
    print_table(
        ("reference", "to", "linked", "dangling", "conflicts", "in cycles", "to itself"),
        [(f"{item['type']}.{item['name']}", item["target_type"], *map(item.get, count_names)) for item in reports],
    )
    field_names = ("problem", "entity_id", "record", "value", "to_entity_id")
    for item in reports:
        if item["problems"]:
            print_line(f"\n{item['type']}.{item['name']}".strip())
            print_table(field_names, [[format_value(row[name]) for name in field_names] for row in item["problems"]])


@click.command()
@click.argument("name", metavar="ENTITY")
@click.option("--offset", type=click.IntRange(0), default=0, help="Entities to skip in each list.")
@click.option("--limit", type=click.IntRange(0), default=20, show_default=True, help="Entities to show in each list.")
@as_of_option
@json_option
@project_option
def related(name: str, offset: int, limit: int, as_of: str | None, as_json: bool) -> None:
    """Show what an entity refers to, what refers to it, its ancestors and its household."""
    description = open_hub().related(name, as_of, offset=offset, limit=limit)
    if as_json:
        print_json(description)
        return
    sections = [(f"{item['name']} refers to {item['type']}", item) for item in description["outgoing"]]
    sections += [(f"Referred to by {item['type']}.{item['name']}", item) for item in description["incoming"]]
    for item in description["hierarchies"]:
        title = f"Ancestors by {item['name']}{', ending in a cycle' * item['cycle']}"
        sections += [(title, {"total": len(item["ancestors"]), "entities": item["ancestors"]})] * bool(
            item["ancestors"]
        )
    if household := description["household"]:
        sections.append((f"Household {household['id']}", household))
    for title, listing in sections:
        print_line(f"{title} ({listing['total']:,})")
        print_table(
            ("entity", "values"), [(item["id"], _summarize_golden(item["golden"])) for item in listing["entities"]]
        )
        click.echo()
    if not sections:
        print_message(f"{description['id']} has no relationships.")


def _summarize_golden(golden: dict[str, Any]) -> str:
    return ", ".join(map(format_value, islice(golden.values(), _SHOWN_VALUE_COUNT)))


@click.command()
@click.argument("name", metavar="PERSON")
@click.option("--join", "other", metavar="OTHER", help="Move PERSON to the household of this person.")
@click.option("--alone", is_flag=True, help="Move PERSON to a household of its own.")
@click.option("--reset", is_flag=True, help="Let the address decide again.")
@project_option
def household(name: str, other: str | None, alone: bool, reset: bool) -> None:
    """Move a person to another household."""
    if bool(other) + alone + reset != 1:
        raise click.UsageError("Give one of --join, --alone and --reset.")
    print_change(open_hub().reset_household(name) if reset else open_hub().move_to_household(name, other))


COMMANDS = [references, related, household]
