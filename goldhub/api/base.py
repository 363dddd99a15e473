"""The members that all `Hub` mixins share."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from goldhub.api.session import HubBinding, HubSession
from goldhub.common.host import get_user_name
from goldhub.model.access import Access
from goldhub.model.project import Project
from goldhub.store.database import Store


class HubBase:
    def __init__(self, project: str | Path | None = None, *, user: str | None = None, url: str | None = None) -> None:
        """Open the project in the directory `project` (default: the current directory, or ./hub).

        `url` has the same meaning as GOLDHUB_DATABASE_URL. A later `os.chdir` changes neither project nor database.
        """
        self.session = HubSession(HubBinding(project, url), user or get_user_name())

    @property
    def project(self) -> Project:
        """The project. `project.root` is its directory."""
        return self.session.project

    @property
    def store(self) -> Store:
        """The database. `store.url` is its PostgreSQL URL."""
        return self.session.store

    @property
    def user(self) -> str:
        """The name under which actions are recorded."""
        return self.session.user

    def with_user(self, user: str, roles: Iterable[str] | None = None) -> Self:
        """Return a copy that shares this hub's connections and acts as `user`, restricted to `roles` if given."""
        granted_access = self.session.granted_access if roles is None else Access.from_role_names(roles)
        return self._copy_with_session(user=user, granted_access=granted_access)

    def expecting(self, *states: str) -> Self:
        """Return a copy whose actions raise Conflict if any of these entity `states` is outdated."""
        return self._copy_with_session(expected_states=states)

    def _copy_with_session(self, **changes: Any) -> Self:
        hub_copy = copy(self)
        hub_copy.session = replace(self.session, **changes)
        return hub_copy

    def close(self) -> None:
        """Close the database connections. Leaving a `with` block does the same."""
        self.session.binding.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
