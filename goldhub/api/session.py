"""The state behind a `Hub` and its services: the project, the database and the acting user."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from goldhub.api.project_cache import ProjectCache
from goldhub.common.errors import UsageError
from goldhub.documents.document_reader import read_deployed_artifacts
from goldhub.flows.recovery import recover_dead_jobs
from goldhub.io.parsed_input_cache import ParsedInputCache
from goldhub.jobs.context import JobContext
from goldhub.jobs.lineage_reporting import run_action_with_lineage
from goldhub.lineage import delivery
from goldhub.mastering import name_resolution, optimistic_locking
from goldhub.model.access import FULL_ACCESS, Access, Role
from goldhub.model.pii import PiiFilter
from goldhub.model.project import Project
from goldhub.store.database import Author, Store, Transaction
from goldhub.store.local.hubs import get_external_url, get_hub_url, read_hub_name


class HubBinding:
    """A project directory and its database. Each is resolved once, on first use, and shared by all users."""

    def __init__(self, project_directory: str | Path | None, url: str | None, store: Store | None = None) -> None:
        self._has_explicit_directory = bool(project_directory)
        self._directory = Path(project_directory).absolute() if project_directory else Path.cwd()
        self._url = url
        self._project_root: Path | None = None
        self._store = store
        self._store_lock = threading.Lock()
        self.project_cache = ProjectCache()
        self._input_caches: set[ParsedInputCache] = set()

    @property
    def project(self) -> Project:
        if self._project_root is None:
            self._project_root = self._find_project().root
        return Project(self._project_root)

    def _find_project(self) -> Project:
        if not self._has_explicit_directory:
            with suppress(UsageError):
                return Project.find(self._directory)
            with suppress(UsageError):
                return Project.find(self._directory / "hub")
        return Project.find(self._directory)

    @property
    def optional_project(self) -> Project | None:
        try:
            return self.project
        except UsageError:
            if self._has_explicit_directory and not self._url:
                raise
            return None

    @property
    def project_root(self) -> Path:
        """The project's directory, or the directory in which `master` creates it."""
        try:
            return self.project.root
        except UsageError:
            return (self._directory if self._has_explicit_directory else self._directory / "hub").resolve()

    @property
    def store(self) -> Store:
        with self._store_lock:
            if self._store is None:
                project = self.optional_project
                self._store = Store(self._url or get_hub_url(project.root if project else None), project)
                recover_dead_jobs(self._store)
            return self._store

    def find_database_url(self) -> str | None:
        """Return the URL of the hub's database, or None if `store` would have to create it."""
        if url := self._url or get_external_url():
            return url
        return get_hub_url(self.project_root) if read_hub_name(self.project_root) else None

    @contextmanager
    def open_input_cache(self) -> Iterator[ParsedInputCache]:
        """Yield a cache for one `master` call, which is cleared when the call ends or the hub is closed."""
        self._input_caches.add(cache := ParsedInputCache())
        try:
            yield cache
        finally:
            self._input_caches.discard(cache)
            cache.clear()

    def close(self) -> None:
        for cache in list(self._input_caches):
            cache.clear()
        with self._store_lock:
            store, self._store = self._store, None
        if store:
            store.close()


@dataclass(frozen=True)
class HubSession:
    """One user's access to a hub. Not part of the documented API."""

    binding: HubBinding
    user: str
    granted_access: Access = FULL_ACCESS
    expected_states: Sequence[str] = ()  # entity state tokens that each action verifies

    @property
    def project(self) -> Project:
        return self.binding.project

    @property
    def optional_project(self) -> Project | None:
        """The project, or None if the hub is identified only by its database URL."""
        return self.binding.optional_project

    @property
    def store(self) -> Store:
        return self.binding.store

    @property
    def role(self) -> Role:
        return self.granted_access.role

    def require_role(self, role: Role) -> None:
        self.granted_access.require_role(role)

    @property
    def access(self) -> Access:
        """The user's access rights, with the properties that the project currently marks as PII."""
        if self.granted_access.can_read_pii or not self.granted_access.role:
            return self.granted_access
        return replace(self.granted_access, pii=self.get_cached("pii", self._load_pii))

    def _load_pii(self) -> PiiFilter:
        if project := self.optional_project:
            return PiiFilter.from_artifacts(project.read_artifacts())
        with self.store.open_snapshot() as tx:
            return PiiFilter.from_artifacts(read_deployed_artifacts(tx))

    def get_cached[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return the result of `compute`, cached under `key` until one of the project's JSON files changes."""
        return self.binding.project_cache.get_or_compute(lambda: self.optional_project, key, compute)

    def snapshot(self) -> AbstractContextManager[Transaction]:
        """Open a read transaction filtered by the user's access rights, for all data shown to the user.

        Steps need `store.open_snapshot()`, which is unfiltered.
        """
        return self.store.open_snapshot(self.access)

    def create_job_context(self, job_id: str | None = None, **settings: Any) -> JobContext:
        return JobContext(self.store, self.optional_project, job_id or str(uuid4()), self.user, **settings)

    def run_action[Result](
        self, action: str, operation: Callable[[Transaction], Result], path: str | None = None
    ) -> Result:
        """Run `operation` in one transaction as the user, and record its lineage.

        `path` is the property that it sets. Raises Conflict if any of `expected_states` is outdated.
        """

        def run_if_unchanged(tx: Transaction) -> Result:
            optimistic_locking.check_unchanged(tx, self.expected_states)
            return operation(tx)

        return run_action_with_lineage(self.store, Author(self.user, step=action), run_if_unchanged, path)

    def run_edit[Result](self, author: Author, operation: Callable[[Transaction], Result]) -> Result:
        """Run `operation` in a write transaction, then trigger lineage delivery.

        `operation` records its own lineage.
        """
        result = self.store.run_transaction(author, operation)
        delivery.start_delivery(self.store)
        return result

    def check_visible(self, names: Sequence[str], path: str | None = None) -> None:
        """Raise unless the user may read `names` and `path`. Actions run unfiltered, as rematching requires."""
        if not self.access.is_admin:
            with self.snapshot() as tx:
                for name in names:
                    name_resolution.check_visible(tx, name)
                if path and tx.access.pii.is_property_hidden(name_resolution.resolve_entity(tx, names[0]).type, path):
                    tx.access.require_pii(f"{path} is pii.")
