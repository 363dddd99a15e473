"""Mastering files or frames into golden records without configuration."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from goldhub.api import listings
from goldhub.api.entities import Entities
from goldhub.api.entity_access import PointInTime
from goldhub.api.job_control import JobControl
from goldhub.common.job_status import has_completed_all_steps
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.flows.run import run_as_flow
from goldhub.io.object_storage import FilePath, parse_path
from goldhub.io.table_writer import check_output_paths as check_output_paths
from goldhub.io.table_writer import get_output_format, write_file
from goldhub.jobs.run_request import RunRequest
from goldhub.lineage.plan import Dataset
from goldhub.model.project import Project
from goldhub.tasks.export import read_lineage

if TYPE_CHECKING:
    from goldhub.scaffold.project_writer import ProjectUpdate as ProjectUpdate


@dataclass(frozen=True)
class MasterResult:
    """The result of one `master` call, and the hub's totals after it."""

    entity: str
    job: dict[str, Any]
    notes: list[str]  # what was inferred about the inputs
    column_mapping: list[list[str]]  # input columns mapped to properties; the first row is the header
    loaded: dict[str, int]  # this call's record counts: new, changed, unchanged, deleted, and rejected as erased
    failed: int
    records: int  # this and the following totals cover all sources of the entity type
    entities: int
    review: int
    suggestions: Sequence[str] = ()  # columns that hold the record ids of a known source

    @property
    def entity_changes(self) -> dict[str, int]:
        """The number of entities that were created, merged, split, changed and deleted."""
        return self._get_summary_item("entityChanges") or {}

    @property
    def columns(self) -> list[dict[str, Any]]:
        """Each column's `role` in the trained model, or its `ignored_reason`."""
        return self._get_summary_item("columns") or []

    @property
    def examples(self) -> list[dict[str, Any]]:
        """In a dry run, a few entity changes, each with the records of the entities `before` and `after` it."""
        return self._get_summary_item("examples") or []

    def _get_summary_item(self, name: str) -> Any:
        summaries = (response.get("summary", {}) for response in self.job["stepResponses"].values())
        return next((summary[name] for summary in summaries if name in summary), None)

    @property
    def complete(self) -> bool:
        """Whether every step completed, even if some items failed."""
        return has_completed_all_steps(self.job["jobStatus"], self.job["stepResponses"])


class Mastering(JobControl, Entities):
    def master(
        self,
        *inputs: Any,
        id: str | Sequence[str] = (),
        source: str | Sequence[str] = (),
        source_column: str | None = None,
        entity: str | None = None,
        snapshot: bool = False,
        append: bool = False,
        unique_sources: bool | str | Sequence[str] = False,
        reference: str | Sequence[str] = (),
        no_match: bool = False,
        households: bool = False,
        labels: Any = None,
        confirmed: bool = False,
        dry_run: bool = False,
        job_id: str | None = None,
        progress: ProgressCallback = discard_progress,
        on_project_written: Callable[[ProjectUpdate], None] | None = None,
        **read_options: Any,
    ) -> MasterResult:
        """Run `goldhub master` on frames, paths, globs and URLs.

        `read_options` are those of docs/files.md, such as `encoding`. Ambiguous input raises `AmbiguousInputError`.
        `on_project_written` is called after the project files are written, before the flow runs.
        Each `reference` is COLUMN=SOURCE. With `no_match`, each record is an entity of its own.
        `labels` is a file or frame of labelled pairs, which become decisions.
        With `dry_run`, the result says what would change, and neither the hub nor the project is written.
        """
        from goldhub.api.dry_run import open_dry_run_session, run_dry_job
        from goldhub.api.inputs import build_input_options, open_secret_session
        from goldhub.api.label_files import read_label_file
        from goldhub.scaffold.planning import MasterRequest, ScaffoldPlanner
        from goldhub.scaffold.project_overlay import open_project_overlay
        from goldhub.scaffold.project_writer import write_project
        from goldhub.scaffold.reference_planning import suggest_references
        from goldhub.scaffold.run_preparation import open_run_options, prepare_project

        flat_inputs = [
            single_input for item in inputs for single_input in (item if isinstance(item, list | tuple) else [item])
        ]
        input_options = build_input_options(id, source, source_column, **read_options)
        label_file = None if labels is None else read_label_file(labels)
        project = Project(self.session.binding.project_root)
        with self.session.binding.open_input_cache() as cache, open_secret_session(flat_inputs), ExitStack() as stack:
            request = MasterRequest(
                flat_inputs,
                input_options,
                entity,
                snapshot,
                append,
                unique_sources,
                confirmed,
                references=[reference] if isinstance(reference, str) else reference,
                no_match=no_match,
                households=households,
                input_cache=cache,
            )
            if dry_run:
                overlay = stack.enter_context(open_project_overlay(project))
                session = stack.enter_context(open_dry_run_session(self.session, overlay))
                plan = ScaffoldPlanner(project, lambda: session.store, request, progress).build_plan()
                written_project = write_project(overlay, plan)
            else:
                session, written_project = self.session, prepare_project(project, lambda: self.store, request, progress)
            if on_project_written:
                on_project_written(written_project)
            steps, options = stack.enter_context(open_run_options(written_project))
            if label_file:
                label_options = {"labelledPairs": label_file.to_keys(written_project.plan.entity).to_dict()}
                for step in written_project.project.load_steps(written_project.flow):
                    if step.type in ("matching", "mastering"):
                        options["stepOptions"][step.number] = label_options
            run_request = RunRequest(written_project.flow, steps, options, confirmed=confirmed)
            job_plan = run_request.build_plan(session.create_job_context(job_id, progress=progress, input_cache=cache))
            job = run_dry_job(session, job_plan) if dry_run else run_as_flow(*job_plan)
            plan, responses = written_project.plan, job["stepResponses"].values()
            suggestions = suggest_references(session.store, plan.entity, plan.loads, plan.references)
            totals = listings.get_entity_type_counts(session).get(plan.entity)
        totals = totals or dict.fromkeys(("records", "entities", "review"), 0)
        failed_count = sum(response.get("failedEvents", 0) for response in responses)
        return MasterResult(
            plan.entity,
            job,
            plan.notes,
            plan.mapping_table,
            _count_loaded_records(job),
            failed_count,
            **totals,
            suggestions=suggestions,
        )

    def write_golden(
        self, path: str | Path, entity: str | None = None, as_of: PointInTime = None, *, raw: bool = False
    ) -> int:
        """Write the golden records in the format given by the extension of `path`. Return the row count."""
        tables = listings.iter_golden_tables(
            self.session, entity, as_of, typed=get_output_format(parse_path(path)) == "parquet"
        )
        return self._write_listing("golden", entity, parse_path(path), tables, raw=raw)

    def write_crosswalk(
        self, path: str | Path, entity: str | None = None, as_of: PointInTime = None, *, raw: bool = False
    ) -> int:
        tables = listings.iter_crosswalk_tables(self.session, entity, as_of)
        return self._write_listing("crosswalk", entity, parse_path(path), tables, id_columns=("source", "id"), raw=raw)

    def _write_listing(
        self,
        listing_type: read_lineage.ListingType,
        entity: str | None,
        path: FilePath,
        tables: Iterator[pa.Table],
        **options: Any,
    ) -> int:
        first_table = next(tables)
        row_count = write_file(path, chain([first_table], tables), **options)
        read_lineage.report_listing(
            self.store, listing_type, entity, Dataset.from_file(str(path)), first_table.column_names, row_count
        )
        return row_count


def _count_loaded_records(job: dict[str, Any]) -> dict[str, int]:
    responses = job["stepResponses"].values()
    ingestion_summaries = [entry["summary"] for entry in responses if entry["stepDefinitionType"] == "ingestion"]
    count_names = ("new", "changed", "unchanged", "deleted", "erased")
    counts = {name: sum(entry["documents"][name] for entry in ingestion_summaries) for name in count_names}
    counts["unchanged"] += sum(entry.get("unchangedRows", 0) for entry in ingestion_summaries)
    return counts
