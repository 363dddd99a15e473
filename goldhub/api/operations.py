"""Hub administration: SQL, metrics, backups and deployments."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldhub.api.base import HubBase
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.flows.deployment_specs import build_deployment_specs
from goldhub.flows.session import open_prefect_session
from goldhub.lineage.relocation import relocate_hub_datasets
from goldhub.store import backup, erasure, mastering, sql_console, users, views
from goldhub.store.database import Author
from goldhub.store.hub_identity import ensure_hub_id

if TYPE_CHECKING:
    import pandas as pd


class Operations(HubBase):
    def sql(self, query: str = sql_console.LIST_VIEWS_QUERY, *, write: bool = False) -> pd.DataFrame:
        """Run one statement, read-only unless `write`, and return its result. The default lists the views."""
        import pandas as pd

        chunks = list(sql_console.execute_statement(self.store, query, write=write))
        return pd.DataFrame([row for _, rows in chunks for row in rows], columns=chunks[0][0])

    def backup(self, path: str | Path, *, progress: ProgressCallback = discard_progress) -> int:
        """Write a consistent snapshot of the hub to `path` while it stays in use. Return the row count."""
        from goldhub.io.object_storage import parse_path
        from goldhub.io.table_writer import check_writable, open_atomic

        check_writable(output_path := parse_path(path))
        with open_atomic(output_path, private=True) as stream, self.store.open_snapshot() as tx:
            row_count = backup.write_backup(tx, stream, progress)
            stream.flush()
            if stream.seekable():
                os.fsync(stream)
        return row_count

    def restore(self, path: str | Path, *, replace: bool = False, progress: ProgressCallback = discard_progress) -> int:
        """Atomically replace the hub's contents with the backup at `path`. Return the row count.

        Records that this hub erased after making the backup stay erased.
        """
        from goldhub.io.file_discovery import make_raw_input
        from goldhub.io.object_storage import parse_path
        from goldhub.mastering.deletion import reapply_erasures
        from goldhub.mastering.entity_type_session import get_merge_config

        file, author = make_raw_input(parse_path(path)), Author(self.user, step=backup.RESTORE_ACTION)
        with file.open() as stream, self.store.begin_transaction(author) as tx:
            erasure.acquire_erasure_lock(tx)
            secret, tombstones = users.get_hub_secret(tx), erasure.get_tombstone_hashes(tx)
            row_count = backup.restore_backup(tx, file.name, progress, replace=replace, stream=stream)
            if users.get_hub_secret(tx) == secret:
                reapply_erasures(tx, tombstones)
            relocate_hub_datasets(tx)
            for entity_type in mastering.list_mastered_types(tx):
                state = mastering.get_state(tx, entity_type)
                if state and state.merge_rules and (entity := get_merge_config(tx, state.merge_rules).entity):
                    views.create_golden_view(tx, entity)
        return row_count

    def deploy(self, pool: str = "goldhub", *, progress: ProgressCallback = discard_progress) -> list[dict[str, Any]]:
        """Create Prefect deployments on `pool` for the project's flows and schedules, and return their descriptions."""
        project = self.project
        deployment_specs = build_deployment_specs(project)
        hub_id = self.store.run_transaction(None, ensure_hub_id) if self.session.binding.find_database_url() else None
        with open_prefect_session(progress):
            from goldhub.flows.deployment_sync import deploy_project

            return deploy_project(project, deployment_specs, pool, hub_id)
