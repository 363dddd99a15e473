"""`goldhub status`, `stop` and `hubs`."""

import shlex
import sys
from typing import TYPE_CHECKING

import click

from goldhub.cli.common import open_hub, print_message, print_table, project_option
from goldhub.cli.webhooks import format_backlog
from goldhub.common.errors import UsageError

if TYPE_CHECKING:
    from goldhub.api.hub import Hub


@click.command()
@click.option("--url", is_flag=True, help="Print only the hub's PostgreSQL URL, for other programs.")
@click.option("--prefect", is_flag=True, help="Print the shell lines that point `prefect` at the server.")
@project_option
def status(url: bool, prefect: bool) -> None:
    """Show the services and the hub. Only the options start what is stopped."""
    from goldhub.api.local_services import get_prefect_settings, get_service_status

    if url:
        return click.echo(open_hub().store.url)
    if prefect:
        settings = get_prefect_settings()
        return click.echo("\n".join(f"export {name}={shlex.quote(value)}" for name, value in settings.items()))
    services = get_service_status()
    _print_status_lines(
        {"Home": str(services.home_directory), "PostgreSQL": services.postgresql, "Prefect": services.prefect}
    )
    if services.is_database_available:
        _print_status_lines(_describe_hub(open_hub()))
    return None


def _describe_hub(hub: Hub) -> dict[str, str]:
    from goldhub.api.monitoring import MonitoringService

    project, monitoring = hub.session.optional_project, MonitoringService(hub)
    try:
        metric_rows = monitoring.get_metric_rows()
    except UsageError:
        return {"Project": "none here"}
    lines = {"Project": str(project.root)} if project else {}
    lines["Hub"] = _format_size(metric_rows["database_bytes"][0]["value"])
    for name in ("records", "entities", "pairs_to_review"):
        if counts := [f"{row['value']:,} {row['entity_type']}" for row in metric_rows[name]]:
            lines[name.replace("_", " ").capitalize()] = ", ".join(counts)
    lines["Jobs running"] = str(metric_rows["jobs_running"][0]["value"])
    for job in hub.jobs(limit=1):
        lines["Latest job"] = f"{job['jobId']} ({job['flow']}): {job['jobStatus']}"
    lines |= {f"Webhook {webhook['id']}": format_backlog(webhook) for webhook in hub.webhooks()}
    return lines | {f"Lineage to {backlog.endpoint}": str(backlog) for backlog in monitoring.get_lineage_backlogs()}


def _print_status_lines(lines: dict[str, str]) -> None:
    for label, text in lines.items():
        print_message(f"{label:<16} {text}", err=False)


def _format_size(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.0f} MiB"


@click.command()
def stop() -> None:
    """Stop the local services. The next command that needs them starts them."""
    from goldhub.api.local_services import stop_services

    stopped_services = stop_services()
    print_message(f"Stopped {' and '.join(stopped_services)}." if stopped_services else "Nothing was running.")


@click.group(invoke_without_command=True)
@click.pass_context
def hubs(ctx: click.Context) -> None:
    """List and drop the projects' databases on the local PostgreSQL."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_local_hubs)


@hubs.command("list")
def list_local_hubs() -> None:
    """Each hub, its size and its project."""
    from goldhub.api.local_services import list_hubs

    rows = [
        (hub.name, _format_size(hub.size), f"{hub.project or ''}{' (gone)' if hub.orphaned else ''}")
        for hub in list_hubs()
    ]
    print_table(("hub", "size", "project"), rows)


@hubs.command()
@click.argument("names", metavar="[HUB]...", nargs=-1)
@click.option("--orphaned", is_flag=True, help="Drop those whose project is gone from where it was last used.")
@click.option("--force", is_flag=True, help="Disconnect whoever is using it.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def drop(names: tuple[str, ...], orphaned: bool, force: bool, yes: bool) -> None:
    """Delete hubs for good. Their projects' files stay."""
    from goldhub.api.local_services import drop_hub, find_hub, list_hubs

    if not (names or orphaned):
        raise click.UsageError("Name a hub from `goldhub hubs list`, or add --orphaned.")
    selected_hubs = [*map(find_hub, names), *(hub for hub in list_hubs() if orphaned and hub.orphaned)]
    for name in dict.fromkeys(hub.name for hub in selected_hubs):
        if not (yes or sys.stdin.isatty()):
            raise UsageError(f"This deletes all the data in {name} for good. Add --yes to do it.")
        if yes or click.confirm(f"Delete all the data in {name} for good?", err=True):
            drop_hub(name, force=force)
            print_message(f"Dropped {name}.")


COMMANDS = [status, stop, hubs]
