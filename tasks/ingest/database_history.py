"""What a step has loaded from its databases, so that a later run reads only the rows that have changed."""

import datetime as dt
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.common.duckdb_engine import build_md5_sql
from goldhub.common.errors import AmbiguousInputError, InputError
from goldhub.io.data_sources import DatabaseSource
from goldhub.io.row_batches import evaluate_sql
from goldhub.jobs.step_run import StepRun
from goldhub.model.fingerprints import compute_digest, hash_modules
from goldhub.tasks.ingest.document_stamps import build_step_stamp
from goldhub.tasks.ingest.load_history import make_missing_mode_error
from goldhub.tasks.ingest.settings import IngestSettings

# A cursor is stored as its type's name and its text, and passed back to the driver with that type.
_CURSOR_PARSERS: dict[str, Callable[[str], Any]] = {
    **{"int": int, "float": float, "Decimal": Decimal, "str": str, "bytes": bytes.fromhex},
    **{"datetime": dt.datetime.fromisoformat, "date": dt.date.fromisoformat},
}


class DatabaseHistory:
    def __init__(self, context: StepRun, settings: IngestSettings) -> None:
        self._context, self._settings, self._notes = context, settings, context.checkpoint.notes
        self._pending_notes: dict[str, Any] = {}

    def select_rows_to_load(self, sources: Sequence[DatabaseSource]) -> list[DatabaseSource]:
        """Return `sources`, each with the cursor value from which to read it."""
        settings = self._settings
        if sources and not (settings.id_scheme.id_column or settings.mode):
            if settings.read_options.cursor_column:
                raise AmbiguousInputError(
                    f'The rows of "{settings.id_scheme.source}" have no id, so a cursor would load an edited row as a '
                    'new one. Add `id=`, or `append=True` if rows never change. In a step file, set "idColumn".'
                )
            if settings.skip_loaded:
                self._require_unchanged_rows(sources)
        if not settings.read_options.cursor_column:
            return list(sources)
        return [replace(source, cursor_start=self._advance_cursor(source)) for source in sources]

    def record_load(self) -> None:
        """Store the new cursors, unless a row failed: the next run must then read that row again."""
        if not self._context.report.totals.failed_count:
            self._notes |= self._pending_notes

    def _advance_cursor(self, source: DatabaseSource) -> Any:
        """Return the previous maximum of the cursor column, or None to read all rows."""
        from goldhub.io.database_reader import read_cursor_maximum

        context, settings, step = self._context, self._settings, self._context.step
        # The maximum is read before the rows, so a row that is written in between is read again in the next run.
        maximum = read_cursor_maximum(source.resolved_url, source.options)
        if maximum is None:
            return None
        if (type_name := type(maximum).__name__) not in _CURSOR_PARSERS:
            raise InputError(f'The cursor column "{source.options.cursor_column}" must hold numbers, times or text.')
        config_hash = compute_digest(
            build_step_stamp(context, settings).compute_signature(),
            asdict(settings.id_scheme),
            asdict(source.options),
            step.runs_user_code and (step.module_path, step.interceptors, step.hook, hash_modules(context.project)),
            type_name,
        )
        key = f"cursor/{compute_digest(source.label)}"
        self._pending_notes[key] = [config_hash, maximum.hex() if isinstance(maximum, bytes) else str(maximum)]
        stored_hash, text = self._notes.get(key, ("", ""))
        if stored_hash != config_hash or settings.reload or settings.mode == "snapshot" or context.job.full:
            return None
        with suppress(TypeError):  # times with and without a zone
            # A maximum that has fallen means that the table was rebuilt, or that its newest rows were deleted.
            return previous if (previous := _CURSOR_PARSERS[type_name](text)) <= maximum else None
        return None

    def _require_unchanged_rows(self, sources: Sequence[DatabaseSource]) -> None:
        """Raise AmbiguousInputError if the rows, in any order, differ from those of the last load."""
        row_hashes = (
            evaluate_sql(pa.table([batch.to_json()], ["row"]), build_md5_sql("c0")).column(0).to_numpy()
            for source in sources
            for batch in source.read_batches()
        )
        checksum = str(sum(int(np.sum(hashes)) for hashes in row_hashes) % 2**64)
        if self._notes.get("rowsChecksum", checksum) != checksum:
            raise make_missing_mode_error(self._settings)
        self._notes["rowsChecksum"] = checksum
