"""`goldhub webhooks`."""

from typing import Any

import click

from goldhub.cli.common import json_option, open_hub, print_json, print_message, print_table, project_option


def format_backlog(webhook: dict[str, Any]) -> str:
    if not webhook["pending"]:
        return "up to date"
    return f"{webhook['pending']:,} waiting" + (f" ({webhook['error']})" if webhook["error"] else "")


def _print_webhooks(items: list[dict[str, Any]]) -> None:
    if items:
        print_table(("id", "url", "events"), [(item["id"], item["url"], format_backlog(item)) for item in items])
    else:
        print_message("There are no webhooks. Add one with `goldhub webhooks add URL`.")


@click.group()
def webhooks() -> None:
    """Post entity events to other systems."""


@webhooks.command("add")
@click.argument("url")
@project_option
def add_webhook(url: str) -> None:
    """Post all later events to URL, and print the signing secret."""
    webhook = open_hub().add_webhook(url)
    print_message(f"Added webhook {webhook['id']}. Its signing secret is shown only once:")
    click.echo(webhook["secret"])


@webhooks.command("list")
@json_option
@project_option
def list_webhooks(as_json: bool) -> None:
    """List the webhooks and their backlogs."""
    (print_json if as_json else _print_webhooks)(open_hub().webhooks())


@webhooks.command("remove")
@click.argument("webhook_id", metavar="ID", type=int)
@project_option
def remove_webhook(webhook_id: int) -> None:
    """Remove a webhook and its backlog."""
    open_hub().remove_webhook(webhook_id)
    print_message(f"Removed webhook {webhook_id}.")


@webhooks.command("send")
@project_option
def flush_webhooks() -> None:
    """Send the pending events now. The exit status is 1 if a receiver fails."""
    _print_webhooks(items := open_hub().flush_webhooks())
    if any(item["pending"] and item["error"] for item in items):
        raise click.exceptions.Exit(1)


COMMANDS = [webhooks]
