"""The mapping from a project to its hub database.

The project stores the database name in a git-ignored file, and the database comment stores the project path. Comparing
the two distinguishes a moved project from a copy.
"""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from goldhub.common.errors import Conflict, NotFound, UsageError, format_suggestion
from goldhub.store.local.server import LocalServer

_HUB_NAME_FILE = Path(".goldhub/hub")
_HUB_NAME_PATTERN = re.compile(r"hub_[a-z0-9_]{1,59}")
_SELECT_COMMENT = "SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = %s"
_LIST_HUBS = """
SELECT datname, shobj_description(oid, 'pg_database'), pg_database_size(oid)
FROM pg_database WHERE starts_with(datname, 'hub_') ORDER BY datname
"""


@dataclass(frozen=True)
class LocalHub:
    name: str
    project: Path | None
    """Where its project was last used."""
    size: int

    @property
    def orphaned(self) -> bool:
        return self.project is None or read_hub_name(self.project) != self.name


def get_external_url() -> str | None:
    return os.environ.get("GOLDHUB_DATABASE_URL") or None


def describe_database_url(url: str) -> str:
    """Return the host, port, database and user of `url`, without the password."""
    try:
        parts = conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # the message would contain the URL
        raise UsageError("GOLDHUB_DATABASE_URL must look like postgresql://user:password@host/database") from None
    return " ".join(f"{key}={parts[key]}" for key in ("host", "port", "dbname", "user") if key in parts)


def get_hub_url(project_root: Path | None) -> str:
    """Return the libpq URL of a project's hub, starting the server and creating the database if necessary."""
    if url := get_external_url():
        describe_database_url(url)  # raises for a malformed URL
        return url
    if project_root is None:
        raise UsageError(
            "There is no project here. Make one with `goldhub master FILE` or `goldhub init`, "
            "name one with `project=`, or set GOLDHUB_DATABASE_URL."
        )
    root, server = project_root.resolve(), LocalServer()
    with server.open_admin_connection() as admin_connection:
        name = read_hub_name(root) or _assign_hub_name(root)
        comment = admin_connection.execute(_SELECT_COMMENT, [name]).fetchone()
        owner_root = _parse_project_path(comment[0]) if comment else None
        if owner_root != root:
            # this project is a copy
            if owner_root and read_hub_name(owner_root) == name and not owner_root.samefile(root):
                name = _assign_hub_name(root)
            ensure_database(admin_connection, name)
            admin_connection.execute(t"COMMENT ON DATABASE {name:i} IS {json.dumps(str(root)):l}")
    return server.get_url(name)


def ensure_database(admin_connection: psycopg.Connection[Any], name: str) -> None:
    if not admin_connection.execute(_SELECT_COMMENT, [name]).fetchone():
        admin_connection.execute(t"CREATE DATABASE {name:i}")


@contextmanager
def create_temporary_hub() -> Iterator[str]:
    """Yield the URL of an empty database, which is dropped on exit. `goldhub hubs list` shows one that is left over."""
    name, server = f"hub_temporary_{secrets.token_hex(4)}", LocalServer()
    with server.open_admin_connection() as admin_connection:
        ensure_database(admin_connection, name)
    try:
        yield server.get_url(name)
    finally:
        drop_hub(name, force=True)


def list_hubs() -> list[LocalHub]:
    server = LocalServer()
    if not server.data_directory.exists():
        return []
    with server.open_admin_connection() as admin_connection:
        return [
            LocalHub(name, _parse_project_path(comment), size or 0)
            for name, comment, size in admin_connection.execute(_LIST_HUBS)
        ]


def find_hub(name: str) -> LocalHub:
    hubs = {hub.name: hub for hub in list_hubs()}
    if name not in hubs:
        raise NotFound(f'There is no hub "{name}": see `goldhub hubs list`.{format_suggestion(name, hubs)}')
    return hubs[name]


def drop_hub(name: str, *, force: bool = False) -> None:
    """Permanently delete the hub `name`. With `force`, terminate its open connections."""
    find_hub(name)
    drop_statement = t"DROP DATABASE IF EXISTS {name:i}" + (t" (FORCE)" if force else t"")
    with LocalServer().open_admin_connection() as admin_connection:
        try:
            admin_connection.execute(drop_statement)
        except psycopg.errors.ObjectInUse as error:
            raise Conflict(f'The hub "{name}" is in use. End what uses it, or add `force=True`.') from error


def read_hub_name(root: Path) -> str | None:
    try:
        name = (root / _HUB_NAME_FILE).read_text(errors="replace").strip()
    except OSError:
        return None
    return name if _HUB_NAME_PATTERN.fullmatch(name) else None


def _parse_project_path(comment: str | None) -> Path | None:
    return Path(json.loads(comment)) if comment else None


def _assign_hub_name(root: Path) -> str:
    label = root.parent.name if root.name == "hub" else root.name
    name = f"hub_{re.sub('[^a-z0-9]+', '_', label.lower())[:30]}_{secrets.token_hex(4)}"
    name_file = root / _HUB_NAME_FILE
    name_file.parent.mkdir(exist_ok=True)
    (name_file.parent / ".gitignore").write_text("*\n")
    name_file.unlink(missing_ok=True)  # a copy made of hard links shares the file with its original
    name_file.write_text(f"{name}\n")
    return name
