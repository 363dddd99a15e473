"""Generate docs/cli.md from the commands' help: `uv run python tests/manual/cli_reference.py`."""

from pathlib import Path

import click

from goldhub.cli import COMMANDS_BY_TOPIC, main

PAGE = Path(__file__).resolve().parents[2] / "docs/cli.md"
INTRODUCTION = """# Commands

Commands act on the project in the current folder, in `./hub`, or at `--project DIR`. Results go to standard
output, and progress to standard error. The exit code is 0 for full success, 1 for a failure (even of one
item), and 2 for bad usage.
"""


def iter_help_sections(command, parent):
    context = click.Context(command, parent, command.name, terminal_width=110, max_content_width=110)
    common_options = ("--project DIRECTORY", "-h, --help", "--help")
    lines = [line for line in command.get_help(context).splitlines() if not line.strip().startswith(common_options)]
    yield (f"### {context.command_path}\n\n```text\n" + "\n".join(lines).removesuffix("Options:").strip() + "\n```\n")
    for subcommand in getattr(command, "commands", {}).values():
        yield from iter_help_sections(subcommand, context)


def render_page():
    root_context, sections = click.Context(main, info_name="goldhub"), [INTRODUCTION]
    for topic, names in COMMANDS_BY_TOPIC.items():
        sections += [
            f"## {topic}\n",
            *(text for name in names.split() for text in iter_help_sections(main.commands[name], root_context)),
        ]
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render_page())
