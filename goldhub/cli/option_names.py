"""Translates the keywords in a message to command-line flags.

Code below the CLI names an option by its Python keyword in backticks: `source=`, `source="crm"` or `confirmed=True`.
That form is stored in jobs and reaches Python and REST callers unchanged.
"""

import re
from collections.abc import Iterator

import click

from goldhub.common.errors import KEYWORD_PATTERN


def _iter_commands(command: click.Command) -> Iterator[click.Command]:
    yield command
    for subcommand in getattr(command, "commands", {}).values():
        yield from _iter_commands(subcommand)


def translate_keywords(message: str) -> str:
    """Return `message` with each keyword replaced by its flag. A keyword that no command has is unchanged."""
    context = click.get_current_context(silent=True)
    if not (context and KEYWORD_PATTERN.search(message)):
        return message
    # A stored message can belong to another command, so all are searched. The current command takes precedence.
    flags_by_keyword = {
        keyword: max(option.opts, key=len)
        for command in (*_iter_commands(context.find_root().command), context.command)
        for option in command.params
        if isinstance(option, click.Option)
        for keyword in (option.name, max(option.opts, key=len).lstrip("-").replace("-", "_"))
    }

    def format_flag(match: re.Match[str]) -> str:
        keyword, value = match.groups()
        if keyword not in flags_by_keyword:
            return match[0]
        if value == "False":
            return f"--no-{flags_by_keyword[keyword].removeprefix('--')}"
        return flags_by_keyword[keyword] if value in ("", "True") else f"{flags_by_keyword[keyword]} {value}"

    return KEYWORD_PATTERN.sub(format_flag, message)
