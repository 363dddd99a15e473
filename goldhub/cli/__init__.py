"""The `goldhub` command. Each module lists its `COMMANDS` and defers slow imports to the command bodies."""

import pkgutil
from importlib import import_module

import click

from goldhub.cli.common import ErrorHandlingGroup, project_option

COMMANDS_BY_TOPIC = {
    "Mastering": "demo master match resolve label evaluate model report",
    "Reading": "show related references quality explain history golden export sql docs staging provenance lineage",
    "Stewardship": "review merge unmerge not-same pin household undo decisions delete erase rollback prune",
    "Projects and jobs": "init check run jobs deploy",
    "Archives": "import-archive-files import-mlcp-archive-files export-archive-files",
    "Services": "serve users webhooks status stop hubs backup restore",
}


class TopicGroup(ErrorHandlingGroup):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for topic, names in COMMANDS_BY_TOPIC.items():
            with formatter.section(topic):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(200)) for name in names.split()])


@click.group(cls=TopicGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="goldhub")
@project_option
@click.option(
    "--logs",
    type=click.Choice(["text", "json"]),
    envvar="GOLDHUB_LOGS",
    show_envvar=True,
    help="Show Prefect's and the server's logs on standard error.",
)
def main(logs: str | None) -> None:
    """Messy records in, golden records out. Start with `goldhub demo`."""
    if logs:
        from goldhub.api.logs import configure_logging

        configure_logging(logs)


for _module in pkgutil.iter_modules(__path__):
    for _command in getattr(import_module(f"{__name__}.{_module.name}"), "COMMANDS", ()):
        main.add_command(_command)
