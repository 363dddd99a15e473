"""`goldhub label`, `report` and `model`, and the readable forms of a model and an accuracy estimate."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from goldhub.cli.common import (
    FILE_PATH,
    entity_option,
    json_option,
    open_hub,
    print_json,
    print_line,
    print_message,
    print_table,
    project_option,
)

if TYPE_CHECKING:
    from goldhub.api.hub import Hub

_MAX_VALUE_WIDTH = 60
_PROMPT = "Same entity? y = yes, n = no, s = skip, u = undo, q = quit"


@click.command()
@click.option("--audit", is_flag=True, help="Label a random sample, which measures the model instead of teaching it.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Stop after N labels.")
@entity_option
@project_option
def label(audit: bool, limit: int | None, entity: str | None) -> None:
    """Label pairs of records, to teach the model or to measure it."""
    hub = open_hub()
    label_count = _prompt_for_labels(hub, entity, audit, limit)
    evaluation = hub.evaluate(entity)
    print_message(f"\nLabelled pairs: {label_count:,}.")
    _print_estimate(evaluation)
    if evaluation["new_labels"]:
        flow = hub.model(entity)["training"]["flow"]
        print_message(f"""To retrain now: goldhub run {flow} --options '{{"retrain": true}}'. --dry-run previews it.""")


def _prompt_for_labels(hub: Hub, entity: str | None, audit: bool, limit: int | None) -> int:
    decision_ids: list[int] = []
    skipped_records: list[str] = []
    while len(decision_ids) != limit:
        if not (pairs := hub.label_queue(entity, 1, audit=audit, skip=skipped_records)):
            print_message("No unlabelled pair is left.")
            break
        left, right = pairs[0]["left"], pairs[0]["right"]
        click.echo()
        print_record_pair(left, right)
        try:
            answer = click.prompt(_PROMPT, type=click.Choice(list("ynsuq"), False), show_choices=False, err=True)
        except click.Abort:  # the end of the input, or Ctrl-C; each label is already stored
            answer = "q"
        if answer == "q":
            break
        if answer == "s":
            skipped_records.append(left["id"])
        elif answer != "u":
            decision_ids.append(hub.label(left["id"], right["id"], answer == "y", audit=audit).decision or 0)
        elif decision_ids:
            hub.undo(decision_ids.pop())
    return len(decision_ids)


def print_record_pair(left: dict[str, Any], right: dict[str, Any]) -> None:
    """Print two records side by side, marking the properties whose values differ."""
    rows = []
    for path in left["values"] | right["values"]:
        values = [record["values"].get(path, "") for record in (left, right)]
        mark = "≠" if all(values) and values[0] != values[1] else ""
        rows.append(
            (
                path,
                mark,
                *(value if len(value) <= _MAX_VALUE_WIDTH else value[:_MAX_VALUE_WIDTH] + "…" for value in values),
            )
        )
    print_table(("", "", left["name"], right["name"]), rows)


def _print_estimate(evaluation: dict[str, Any]) -> None:
    for name in ("precision", "recall"):
        interval = evaluation[name]
        print_line(
            f"{name.capitalize():<10}{interval['estimate']:>7.1%}   "
            f"{evaluation['confidence']:.0%} interval: {interval['low']:.1%} to {interval['high']:.1%}"
        )
    print_line(f"These estimates rest on {evaluation['basis']}.")


def print_evaluation(evaluation: dict[str, Any], as_json: bool) -> None:
    if as_json or not sys.stdout.isatty():
        return print_json(evaluation)
    _print_estimate(evaluation)
    if not evaluation["audit_labels"]:
        print_line("To measure them: goldhub label --audit")
    if evaluation["suspects"]:
        click.echo(f"\nThe entities most likely to be wrong{', in a sample' * evaluation['sampled']}:")
    for suspect in evaluation["suspects"]:
        print_line(f"{suspect['entity']}  {suspect['records']:,} records, such as {suspect['record']}")
        print_line(f"{'':19}{'; '.join(suspect['reasons'])}")
    return None


def print_column_roles(columns: Sequence[dict[str, Any]]) -> None:
    """Print which of `columns` count as what, and which are ignored and why."""
    if used := [f"{column['name']} ({column['role']})" for column in columns if column["role"]]:
        print_message(f"Matching on: {', '.join(used)}.")
    names_by_reason: dict[str, list[str]] = {}
    for column in columns:
        if not column["role"]:
            names_by_reason.setdefault(column["ignored_reason"], []).append(column["name"])
    for reason, names in names_by_reason.items():
        print_message(f"Ignored: {', '.join(names)} ({reason}).")


@click.command()
@json_option
@entity_option
@project_option
def model(as_json: bool, entity: str | None) -> None:
    """Show the trained match model: a summary on a terminal, and otherwise JSON."""
    description = open_hub().model(entity)
    if as_json or not sys.stdout.isatty():
        return print_json(description)
    training, settings = description["training"], description["settings"]
    print_line(f"Trained on {training['records']:,} records and {training['labels']:,} labels, at {training['time']},")
    print_line(f"because {training['reason']}.")
    print_line(
        f"Pairs merge from {settings['mergeThreshold']:g}, and go to review from {settings['reviewThreshold']:g}."
    )
    used = [column for column in description["columns"] if column["used"]]
    used.sort(key=lambda column: -column["findings"][0]["typicalWeight"])
    click.echo("\nWeights for a typical value. Each +1 doubles the odds of a match.")
    print_table(
        ("column", "counts as", "equal", "different"),
        [
            (column["name"], column["role"], *(f"{column['findings'][end]['typicalWeight']:+.1f}" for end in (0, -1)))
            for column in used
        ],
    )
    if ignored := [(column["name"], column["reason"]) for column in description["columns"] if not column["used"]]:
        click.echo()
        print_table(("ignored column", "reason"), ignored)
    click.echo("\nTwo records are compared if they share:")
    for rule in description["candidates"]:
        print_line(f"  {rule}")
    return None


@click.command()
@click.option("-o", "--output", required=True, type=FILE_PATH, help="The HTML file to write.")
@entity_option
@project_option
def report(output: str, entity: str | None) -> None:
    """Write a report on the model and its results, with charts."""
    open_hub().report(output, entity)
    print_message(f"The report is in {output}.")


COMMANDS = [label, model, report]
