"""`goldhub sql`, `backup`, `restore` and `deploy`."""

import shlex
import sys

import click

from goldhub.cli.common import (
    FILE_PATH,
    open_hub,
    print_message,
    print_table,
    project_option,
    raw_option,
    show_progress_bars,
    to_json_text,
)


@click.command()
@click.argument("query", required=False)
@click.option("--format", "kind", type=click.Choice(["table", "csv", "jsonl"]), default="table", show_default=True)
@click.option("--write", is_flag=True, help="Allow changes, such as a view or a grant of your own.")
@raw_option
@project_option
def sql(query: str | None, kind: str, write: bool, raw: bool) -> None:
    """Run a read-only query, or with - one from standard input. With none, list the views."""
    from goldhub.api.sql_console import SqlConsole, format_cell, write_csv

    statement = sys.stdin.read() if query == "-" else query
    chunks = SqlConsole(open_hub()).execute_statement(statement, write=write)
    if kind == "csv":
        return write_csv(sys.stdout.buffer, chunks, raw=raw)
    for column_names, rows in chunks:
        if kind == "table":
            print_table(column_names, ([format_cell(cell) for cell in row] for row in rows))
        elif len(set(column_names)) < len(column_names):
            raise click.UsageError("JSON needs a different name for each column. Give them with AS.")
        else:
            sys.stdout.writelines(f"{to_json_text(dict(zip(column_names, row, strict=True)))}\n" for row in rows)
    return None


@click.command()
@click.argument("file", type=FILE_PATH)
@project_option
def backup(file: str) -> None:
    """Write the whole hub to one file, while it stays in use."""
    with show_progress_bars() as progress:
        row_count = open_hub().backup(file, progress=progress)
    print_message(f"Wrote {row_count:,} rows to {file}. The project's files are not in it.")


@click.command()
@click.argument("file", type=FILE_PATH)
@click.option("--replace", is_flag=True, help="Discard what the hub holds now.")
@project_option
def restore(file: str, replace: bool) -> None:
    """Load a backup into this project's hub, or into GOLDHUB_DATABASE_URL."""
    with show_progress_bars() as progress:
        row_count = open_hub().restore(file, replace=replace, progress=progress)
    print_message(f"Restored {row_count:,} rows from {file}.")


@click.command()
@click.option("--pool", default="goldhub", show_default=True, help="The work pool. A missing one is made.")
@project_option
def deploy(pool: str) -> None:
    """Make the project's flows and schedules Prefect deployments."""
    from goldhub.api.local_services import is_prefect_external

    with show_progress_bars() as progress:
        deployments = open_hub().deploy(pool, progress=progress)
    print_table(
        ("deployment", "schedule", "page"),
        [(deployment["name"], deployment["schedule"], deployment["url"]) for deployment in deployments],
    )
    environment_prefix = "" if is_prefect_external() else 'eval "$(goldhub status --prefect)" && '
    print_message(f"A worker runs them: {environment_prefix}prefect worker start --pool {shlex.quote(pool)}")


COMMANDS = [sql, backup, restore, deploy]
