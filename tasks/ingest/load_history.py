"""The files that a step has loaded, tracked so that an old file never overwrites newer data."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from functools import cached_property

from goldhub.common.errors import AmbiguousInputError, InputError
from goldhub.io.file_discovery import InputFile
from goldhub.jobs.step_run import StepRun
from goldhub.model.fingerprints import compute_digest, hash_modules
from goldhub.store import document_reads
from goldhub.tasks.ingest.document_stamps import build_step_stamp
from goldhub.tasks.ingest.settings import IngestSettings

# Release 0.1.0 hashed these even when unset. A different hash would reload the last files after an upgrade.
_ORIGINAL_READ_OPTIONS = ("encoding", "separator", "sheet", "table", "query")


class LoadHistory:
    """Stored in the step's notes as hashes, because even a file name can be personal data."""

    def __init__(self, context: StepRun, settings: IngestSettings, input_files: Sequence[InputFile]) -> None:
        self._context, self._settings, self._input_files = context, settings, input_files
        self._notes = context.checkpoint.notes
        self._content_hashes: dict[str, str] = {}  # "" for a file that cannot be read
        self._modification_times: dict[str, float] = {}
        for file, input_file in {input_file.file: input_file for input_file in input_files}.items():
            try:
                self._modification_times[file] = input_file.get_modification_time()
                self._content_hashes[file] = input_file.compute_content_hash()
            except InputError:  # the reader reports it as a failed item
                self._content_hashes[file], self._modification_times[file] = "", 0
        step = context.step
        document_config = (
            build_step_stamp(context, settings).compute_signature(),
            asdict(settings.id_scheme),
            dict.fromkeys(_ORIGINAL_READ_OPTIONS) | settings.read_options.get_specified(),
        )
        code_config = (step.module_path, step.interceptors, step.hook, hash_modules(context.project))
        self._config_hash = compute_digest(
            document_config, settings.uri_prefix, settings.uri_replacements, step.runs_user_code and code_config
        )

    def select_files_to_load(self) -> list[InputFile]:
        """With `reload`, return all files unless the hub already holds exactly their data.

        Otherwise return the new files, newest first.
        """
        if self._settings.reload:
            selected_files = [] if self._is_already_loaded() else list(self._input_files)
        else:
            selected_files = sorted(
                filter(self._needs_loading, self._input_files[::-1]),
                key=lambda input_file: -self._modification_times[input_file.file],
            )
        self._require_id_or_mode(selected_files)
        return selected_files

    def _is_already_loaded(self) -> bool:
        notes, step = self._notes, self._context.step
        is_unchanged = (
            notes.get("last") == self._get_file_hashes(self._input_files) and notes["how"] == self._config_hash
        )
        if not (is_unchanged and notes["clean"] and step.collections) or self._context.job.full or step.runs_user_code:
            return False
        with self._context.store.open_snapshot() as tx:
            since = datetime.fromisoformat(notes["at"])
            if document_reads.has_changes_since(tx, step.target_database, since, [], step.collections[:1]):
                return False
        self._context.report.summary["unchangedRows"] = notes["rows"]
        return True

    @cached_property
    def _has_all_last_files(self) -> bool:
        return self._notes["last"].keys() <= self._get_file_hashes(self._input_files).keys()

    def has_loaded(self, input_file: InputFile) -> bool:
        """Return whether the step has loaded `input_file` with its current content."""
        loaded_hash = self._notes.get("files", {}).get(compute_digest(input_file.file))
        return loaded_hash == self._content_hashes[input_file.file]

    def _needs_loading(self, input_file: InputFile) -> bool:
        notes, path_hash = self._notes, compute_digest(input_file.file)
        if not self._content_hashes[input_file.file]:
            return True
        if self.has_loaded(input_file):
            if path_hash not in notes["last"]:
                return False
            if self._context.job.full or notes["how"] != self._config_hash:
                return True
            if notes["clean"]:
                return False
            # Rows of the last load failed. Retry all its files together, so that the newest still wins.
            if self._has_all_last_files:
                return True
        if self._modification_times[input_file.file] < notes.get("newest", 0):
            self._context.report.messages.append(
                f"{input_file.name} is older than what this source has loaded, so it is left out. "
                "To load it all the same, name it to `goldhub master`."
            )
            return False
        return True

    def _require_id_or_mode(self, selected_files: Sequence[InputFile]) -> None:
        settings, last_hashes = self._settings, self._notes.get("last")
        has_changed = last_hashes and not set(self._get_file_hashes(selected_files).values()) <= {
            "",
            *last_hashes.values(),
        }
        if has_changed and not (settings.id_scheme.id_column or settings.mode):
            raise make_missing_mode_error(settings)

    def _get_file_hashes(self, input_files: Sequence[InputFile]) -> dict[str, str]:
        labels = self._settings.labels
        return {
            compute_digest(labels.get(input_file.file, input_file.file)): self._content_hashes[input_file.file]
            for input_file in input_files
        }

    def record_load(self, loaded_files: Sequence[InputFile]) -> None:
        context, notes = self._context, self._notes
        if not (loaded_files := [item for item in loaded_files if self._content_hashes[item.file]]):
            return
        context.writer.flush()
        with context.store.open_snapshot() as tx:
            notes["at"] = tx.get_latest_revision_time().isoformat()
        notes["last"] = self._get_file_hashes(loaded_files)
        notes["files"] = notes.get("files", {}) | notes["last"]
        # Cap at the current time, so that a future modification time does not exclude every later file.
        newest = min(
            max(self._modification_times[input_file.file] for input_file in loaded_files), datetime.now().timestamp()
        )
        notes["newest"] = max(notes.get("newest", 0), newest)
        notes |= {
            "how": self._config_hash,
            "rows": context.report.totals.item_count,
            "clean": not context.report.totals.failed_count,
        }


def make_missing_mode_error(settings: IngestSettings) -> AmbiguousInputError:
    return AmbiguousInputError(
        f'The rows of "{settings.id_scheme.source}" have no id, so an edit looks like a new row. '
        "Add `snapshot=True` if this is the whole source, or `append=True` if it adds to it. "
        'In a step file, set "mode".'
    )
