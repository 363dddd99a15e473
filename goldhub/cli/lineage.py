"""`goldhub lineage`."""

from typing import Any

import click

from goldhub.cli.common import escape_control_characters, open_hub, print_json, print_message, project_option


class _DefaultShowGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["--project"]:  # move the option after the subcommand, which owns it
            args = [*args[2:], *args[:2]]
        if not args or args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["show", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_DefaultShowGroup)
def lineage() -> None:
    """Show where data came from and what it feeds.

    \b
    goldhub lineage                                the whole graph
    goldhub lineage Customer.email --upstream      the file columns that feed it
    goldhub lineage crm.csv.mail --downstream      what a change to it affects

    `goldhub lineage show --help` lists the options.
    """


@lineage.command()
@click.argument("name", required=False)
@click.option("--column", help="A column of the dataset NAME.")
@click.option("--job", help="A job's id, a flow, or FLOW.STEP.")
@click.option("--upstream", is_flag=True, help="Only what feeds it.")
@click.option("--downstream", is_flag=True, help="Only what it feeds.")
@click.option("--depth", type=int, default=10, show_default=True, help="How many steps to follow.")
@click.option(
    "--indirect/--direct",
    default=None,
    help="Whether to follow columns that only decide rows, such as match keys. Default: downstream only.",
)
@click.option("--format", "form", type=click.Choice(["tree", "json", "mermaid"]), default="tree")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@project_option
def show(name: str | None, upstream: bool, downstream: bool, form: str, as_json: bool, **query_options: Any) -> None:
    """Show a dataset, DATASET.COLUMN or job. The word `show` may be left out."""
    from goldhub.api.lineage_graphs import render_mermaid, render_tree

    direction = "both" if upstream == downstream else "upstream" if upstream else "downstream"
    graph = open_hub().lineage(name, direction=direction, **query_options)
    if as_json or form == "json":
        print_json(graph.to_json())
    elif form == "mermaid":
        click.echo(render_mermaid(graph))
    elif graph.datasets:
        click.echo("\n".join(map(escape_control_characters, render_tree(graph))))
    else:
        print_message("There is no lineage yet. Run `goldhub master FILE`, or a flow.")


@lineage.command()
@click.argument("job_id")
@click.option("--spline", is_flag=True, help="Its Spline plans and events instead.")
@project_option
def events(job_id: str, spline: bool) -> None:
    """Print a job's OpenLineage events."""
    print_json(open_hub().lineage_events(job_id, spline))


@lineage.command()
@click.option("--refused", is_flag=True, help="Also offer the refused events once more.")
@click.option("--again", is_flag=True, help="Send the hub's whole history, as to a new server.")
@project_option
def flush(refused: bool, again: bool) -> None:
    """Send the backlog to Spline and OpenLineage."""
    results = open_hub().flush_lineage(refused=refused, again=again)
    for backlog, sent_count in results.items():
        click.echo(escape_control_characters(f"{backlog.endpoint}: {sent_count:,} sent, {backlog}"))
    if any(backlog.waiting or (refused and backlog.refused) for backlog in results):
        raise SystemExit(1)


COMMANDS = [lineage]
