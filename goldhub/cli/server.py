"""`goldhub serve` and `goldhub users`."""

import os
import sys
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goldhub.cli.common import get_log_format, open_hub, print_message, print_table, project_option

if TYPE_CHECKING:
    from goldhub.api.users import UserService

_PEM_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--data-hub-ports", is_flag=True, help="Also listen on 8010 (staging), 8011 (final) and 8013 (jobs).")
@click.option("--tls-cert", type=_PEM_PATH, help="Serve HTTPS with this PEM certificate.")
@click.option("--tls-key", type=_PEM_PATH, help="Its key, unless the certificate's file holds it.")
@click.option("--workers", type=click.IntRange(1, 64), help="Processes. Default: one for each core, up to 2.")
@click.option("--no-schedules", is_flag=True, help="Do not run the flows' schedules.")
@project_option
def serve(
    host: str,
    port: int,
    data_hub_ports: bool,
    tls_cert: Path | None,
    tls_key: Path | None,
    workers: int | None,
    no_schedules: bool,
) -> None:
    """Serve the REST API and the web page."""
    from goldhub.api.maintenance import MaintenanceService
    from goldhub.api.users import UserService
    from goldhub.server import runner

    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert.")
    if tls_cert:
        runner.check_tls(tls_cert, tls_key)
    databases_by_port = runner.DATA_HUB_PORTS if data_hub_ports else {}
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(runner.create_listener(host, listen_port))
            for listen_port in dict.fromkeys([port, *databases_by_port])
        ]
        hub = open_hub()
        if password := UserService(hub).add_first_admin():
            click.echo(f"Made the user admin, whose password is shown only now: {password}")
        for listener in listeners:
            url_host = f"[{host}]" if ":" in host else host
            click.echo(f"Serving on {'https' if tls_cert else 'http'}://{url_host}:{listener.getsockname()[1]}")
        if not tls_cert and host not in ("127.0.0.1", "::1", "localhost"):
            print_message("Without --tls-cert, others on the network can read passwords and records.")
        if hub.session.optional_project and not no_schedules:
            print_message(stack.enter_context(MaintenanceService(hub).serve_schedules()))
        workers = workers or min(os.cpu_count() or 1, 2)
        runner.run_server(hub, listeners, databases_by_port, workers, (tls_cert, tls_key), get_log_format())


@click.group()
def users() -> None:
    """Who may use the server. The roles are reader, steward, operator and admin, and pii-reader."""


def _open_user_service() -> UserService:
    from goldhub.api.users import UserService

    return UserService(open_hub())


def _add_password_options(command: Any) -> Any:
    stdin_option = click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")
    digest_option = click.option(
        "--digest/--no-digest",
        default=None,
        help="Whether to keep an MD5 hash. Without it, MarkLogic's clients need Basic.",
    )
    return stdin_option(digest_option(project_option(command)))


def _read_password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    if not sys.stdin.isatty():
        raise click.UsageError("There is no terminal to ask for a password on. Add --password-stdin.")
    return click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)


def _split_roles(roles: tuple[str, ...]) -> list[str]:
    return [role.strip() for argument in roles for role in argument.split(",")]


@users.command()
@click.argument("name")
@click.option("--role", "roles", multiple=True, required=True, help="Repeat it for several.")
@click.option("--no-password", is_flag=True, help="For a program that only uses tokens.")
@_add_password_options
def add(name: str, roles: tuple[str, ...], no_password: bool, password_stdin: bool, digest: bool | None) -> None:
    """Add a user."""
    password = None if no_password else _read_password(password_stdin)
    _open_user_service().add_user(name, _split_roles(roles), password, allow_digest=digest is not False)
    print_message(f"Added {name}.")


@users.command("set")
@click.argument("name")
@click.option("--role", "roles", multiple=True, help="The new roles, in place of the old.")
@_add_password_options
def update_user(name: str, roles: tuple[str, ...], password_stdin: bool, digest: bool | None) -> None:
    """Change a user's roles; or without --role, the password."""
    password = _read_password(password_stdin) if password_stdin or digest is not None or not roles else None
    _open_user_service().set_user(name, _split_roles(roles), password, allow_digest=digest)
    print_message(f"Changed {name}.")


@users.command("list")
@project_option
def list_users() -> None:
    """List the users and their roles."""
    print_table(
        ("user", "roles"), ((name, ", ".join(roles)) for name, roles in _open_user_service().list_users().items())
    )


@users.command()
@click.argument("name")
@project_option
def remove(name: str) -> None:
    """Remove a user."""
    _open_user_service().remove_user(name)
    print_message(f"Removed {name}.")


@users.command()
@click.argument("name")
@click.option("--days", type=click.IntRange(1, 36500), default=90, show_default=True, help="How long it lasts.")
@project_option
def token(name: str, days: int) -> None:
    """Print a new bearer token. It is not shown again."""
    click.echo(_open_user_service().issue_token(name, timedelta(days)))


@users.command()
@click.argument("name")
@project_option
def revoke(name: str) -> None:
    """End all of a user's tokens and sessions."""
    print_message(f"Ended {_open_user_service().revoke_tokens(name)} tokens and sessions of {name}.")


COMMANDS = [serve, users]
