"""Helpers shared by all commands: the project option, error display, progress bars and output."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goldhub.api.json_output import to_json_text as to_json_text
from goldhub.cli.option_names import translate_keywords
from goldhub.common.errors import GoldhubError, UsageError
from goldhub.common.progress import ProgressCallback, compilation_listeners, discard_progress

if TYPE_CHECKING:
    from goldhub.api.hub import Hub

FILE_PATH = click.Path(dir_okay=False)  # text, since a Path would turn the // of a URL into /
_ALLOWED_NONPRINTABLE = "\u00a0\u3000\u200c\u200d"  # spaces and joiners that occur in names but fail `str.isprintable`


class ErrorHandlingGroup(click.Group):
    """A group that prints Goldhub errors as one message, with exit code 2 for usage errors and 1 otherwise."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently
        except UnicodeError as error:  # for example, an argument or a pipe that is not in the locale's encoding
            raise click.ClickException(f"Some text is not in the expected encoding: {error}.") from error
        except (GoldhubError, OSError) as error:
            click_error = click.ClickException(_format_message(str(error)))
            click_error.exit_code = 2 if isinstance(error, UsageError) else 1  # type: ignore[misc]
            raise click_error from error


def _store_project_option(ctx: click.Context, _: click.Parameter, project_directory: Path | None) -> None:
    if project_directory is not None:
        ctx.meta["project"] = project_directory


project_option = click.option(
    "--project",
    type=click.Path(file_okay=False, path_type=Path),
    callback=_store_project_option,
    expose_value=False,
    help="The project's folder. Default: this folder, or ./hub.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
job_json_option = click.option("--json", "as_json", is_flag=True, help="Print the job document.")
database_option = click.option("--database", default="final", show_default=True, help="staging or final.")
entity_option = click.option("--entity", metavar="TYPE", help="The entity type, if the hub has several.")
raw_option = click.option("--raw", is_flag=True, help="Write all text as it is, even what a spreadsheet would run.")


def combine_options(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Combine several click options into one decorator."""

    def apply_options(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def get_project_directory() -> Path | None:
    """Return the value of `--project`, whether it came before or after the command name."""
    return click.get_current_context().meta.get("project")


def get_log_format() -> str | None:
    return click.get_current_context().find_root().params.get("logs")


def open_hub() -> Hub:
    from goldhub.api.hub import Hub

    return click.get_current_context().with_resource(Hub(get_project_directory()))


@contextmanager
def show_progress_bars() -> Iterator[ProgressCallback]:
    """Yield a progress callback that shows one bar per active label, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield discard_progress
        return
    from rich import console, markup, progress

    columns = (*progress.Progress.get_default_columns()[:2], progress.MofNCompleteColumn())
    with progress.Progress(
        *columns, progress.TimeElapsedColumn(), console=console.Console(stderr=True), transient=True
    ) as bars:
        task_ids: dict[str, progress.TaskID] = {}

        def report_progress(label: str, done: int, total: int | None) -> None:
            if label not in task_ids:
                task_ids[label] = bars.add_task(markup.escape(label), total=total, completed=done)
            if done == total:  # a new bar if the label returns, since Rich cannot make a total unknown again
                bars.remove_task(task_ids.pop(label))
            else:
                bars.update(task_ids[label], completed=done, total=total)

        compilation_listeners.append(report_progress)
        try:
            yield report_progress
        finally:
            compilation_listeners.remove(report_progress)


def escape_control_characters(text: str, allowed_characters: str = "") -> str:
    """Escape the control characters in `text`, so that user data cannot inject terminal sequences."""
    return "".join(
        character
        if character.isprintable() or character in allowed_characters + _ALLOWED_NONPRINTABLE
        else ascii(character)[1:-1]
        for character in text
    )


def _format_message(message: str) -> str:
    return escape_control_characters(translate_keywords(message), allowed_characters="\n")


def print_message(message: str, err: bool = True) -> None:
    """Print an escaped status message, by default to standard error."""
    click.echo(_format_message(message), err=err)


def print_json(value: Any) -> None:
    click.echo(to_json_text(value, indented=True))


def print_line(text: str) -> None:
    click.echo(escape_control_characters(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], err: bool = False) -> None:
    from rich.cells import cell_len, set_cell_size

    lines = [[escape_control_characters("" if cell is None else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(set_cell_size, line, widths, strict=False)).rstrip(), err=err)
