"""Planning for `master`: sources, ids, the entity type and column mappings, decided before any write.

Raises AmbiguousInputError where a wrong inference would overwrite or duplicate a source's records.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from goldhub.common.errors import AmbiguousInputError, NeedsConfirmation, UsageError
from goldhub.common.progress import ProgressCallback
from goldhub.common.unicode_folding import fold_to_alphanumeric
from goldhub.io.data_sources import DatabaseSource, DataSource, FrameSource
from goldhub.io.parsed_input_cache import ParsedInputCache
from goldhub.model.identifiers import parse_public_id
from goldhub.model.project import Project
from goldhub.model.step import Step
from goldhub.profiling.column_names import infer_entity_name
from goldhub.profiling.consent_flags import find_flag_type
from goldhub.profiling.input_profiling import InputProfile, mark_shared_ids, profile_input
from goldhub.profiling.record_ids import IdScheme, find_column
from goldhub.profiling.record_loading import InputOptions, resolve_data_sources
from goldhub.profiling.schema_matching import SchemaInput, SchemaMatcher, build_mapping_table
from goldhub.scaffold import date_orders as scaffold_date_orders
from goldhub.scaffold import stored_records
from goldhub.scaffold.default_households import build_household_options, describe_household_options
from goldhub.scaffold.mapping_expressions import find_mapped_properties
from goldhub.scaffold.planned_load import PlannedLoad
from goldhub.scaffold.reference_planning import PlannedReference, assign_properties, parse_references
from goldhub.scaffold.source_registry import KnownSource, get_flow_name, list_known_sources
from goldhub.store.database import Store
from goldhub.store.references import list_record_sources


@dataclass(frozen=True)
class MasterRequest:
    """The arguments of `master`."""

    inputs: Sequence[Any]  # paths, globs, URLs or frames
    input_options: InputOptions
    entity: str | None = None
    snapshot: bool = False
    append: bool = False
    unique_sources: bool | str | Sequence[str] = False
    confirmed: bool = False
    references: Sequence[str] = ()  # each COLUMN=SOURCE
    no_match: bool = False
    households: bool = False
    input_cache: ParsedInputCache = field(default_factory=ParsedInputCache, kw_only=True)

    def __post_init__(self) -> None:
        if self.no_match and self.unique_sources:
            raise UsageError("`unique_sources=` has no effect with `no_match=True`. Omit one of them.")
        if self.snapshot and self.append:
            raise UsageError("Give `snapshot=True` or `append=True`, not both.")
        if self.entity is not None and not (self.entity.isidentifier() and self.entity[0].isalpha()):
            raise UsageError("`entity=` takes a name of letters, digits and _, such as Customer.")

    @property
    def mode(self) -> str:
        return "snapshot" if self.snapshot else "append" if self.append else ""


@dataclass(frozen=True)
class ScaffoldPlan:
    request: MasterRequest
    entity: str
    loads: list[PlannedLoad]
    schema_matcher: SchemaMatcher
    references: Sequence[PlannedReference] = ()
    household_options: dict[str, Any] | None = None  # None: leave the merging step's as they are

    @cached_property
    def samples(self) -> list[pa.Table]:
        """For each load, the sampled values of the properties that it newly maps."""
        return [
            pa.table({name: mapping.apply_to(load.profile.sample) for name, mapping in load.mappings.items()})
            for load in self.loads
        ]

    @property
    def notes(self) -> list[str]:
        notes = [*(note for load in self.loads for note in load.profile.notes), *self.schema_matcher.notes]
        notes += [
            f"{load.profile.data_source.label}: the password is not stored. For later runs, write ${{NAME}} in its "
            "place in the ingestion step, where NAME is an environment variable."
            for load in self.loads
            if isinstance(source := load.profile.data_source, DatabaseSource)
            and not load.source
            and source.url != source.label
        ]
        if flag_names := dict.fromkeys(name for load in self.loads for name in load.mappings if find_flag_type(name)):
            notes.append(
                f"Consent, suppression or deceased flags: {', '.join(flag_names)}. The most restrictive value of an "
                "entity's records survives, unless the merging step has a rule for the property."
            )
        if self.household_options:
            notes.append(f"Households are formed from {describe_household_options(self.household_options)}.")
        return notes

    @property
    def mapping_table(self) -> list[list[str]]:
        loads_with_mappings = [load for load in self.loads if load.mappings]
        return build_mapping_table(
            [load.profile for load in loads_with_mappings], [load.mappings for load in loads_with_mappings]
        )


class ScaffoldPlanner:
    def __init__(
        self, project: Project, store: Callable[[], Store], request: MasterRequest, progress: ProgressCallback
    ) -> None:
        self._project, self._store, self._request, self._progress = project, store, request, progress
        self._entities = {entity.title: entity for entity in project.entities}
        titles = {title.lower(): title for title in self._entities}
        self._requested_entity = request.entity and titles.get(request.entity.lower(), request.entity)
        self._known_sources = [
            source for source in list_known_sources(project) if self._requested_entity in (None, source.entity)
        ]

    def build_plan(self) -> ScaffoldPlan:
        loads = [
            self._plan_load(*item) for item in resolve_data_sources(self._request.inputs, self._request.input_options)
        ]
        for load in loads:
            first_profile = next(item for item in loads if item.group_key == load.group_key).profile
            if fold_to_alphanumeric(first_profile.id_scheme.id_column or "") != fold_to_alphanumeric(
                load.profile.id_scheme.id_column or ""
            ):
                raise AmbiguousInputError(
                    f"{first_profile.data_source.label} and {load.profile.data_source.label} are one source, "
                    f"but their ids are "
                    "in different columns. Give each in a command of its own, with `id=`."
                )
            if first_profile.data_source.options != load.profile.data_source.options:
                raise AmbiguousInputError(
                    f"{first_profile.data_source.label} and {load.profile.data_source.label} are one source, but have "
                    "different read options. Give each in a command of its own."
                )
        for load, profile in zip(loads, mark_shared_ids([load.profile for load in loads]), strict=True):
            load.profile = load.profile if load.source else profile
        entity = self._choose_entity(loads)
        self._check_no_match(entity, loads)
        references = self._parse_references(entity, loads)
        unmapped_loads = list(filter(_find_new_columns, loads))
        needs_households = self._request.households and not any(
            step.options.get("households") for step in self._load_flow_steps(entity)
        )
        needs_profiles = unmapped_loads or references or needs_households
        matcher = self._create_schema_matcher(entity) if needs_profiles else SchemaMatcher()
        matcher.overrides = self._request.input_options.columns
        schema_inputs = [self._build_schema_input(load, entity, references) for load in unmapped_loads]
        for load, mappings in zip(unmapped_loads, matcher.add_inputs(schema_inputs), strict=True):
            load.mappings = mappings
        assign_properties(references, self._entities.get(entity), matcher)
        date_orders: dict[str, dict[str, str]] = {load.group_key: {} for load in loads}
        for load in loads:
            if load.source:
                load.mappings |= scaffold_date_orders.find_new_date_mappings(
                    load.source, load.profile, date_orders[load.group_key]
                )
            for item in load.mappings.values():
                scaffold_date_orders.check_date_order(
                    date_orders[load.group_key], item.columns[0], [item.argument or "YMD"], load.profile
                )
        plan = ScaffoldPlan(self._request, entity, loads, matcher, references)
        if needs_households:
            return replace(plan, household_options=build_household_options(matcher.properties, plan.samples))
        return plan

    def _load_flow_steps(self, entity: str) -> list[Step]:
        flow = get_flow_name(entity)
        return self._project.load_steps(flow) if flow in self._project.flow_names else []

    def _check_no_match(self, entity: str, loads: Sequence[PlannedLoad]) -> None:
        """Require confirmation before `no_match` separates the records of sources that the request does not name."""
        named_steps = {load.source.step.name for load in loads if load.source}
        steps = self._load_flow_steps(entity) if self._request.no_match and not self._request.confirmed else []
        if any(step.type == "ingestion" and step.name not in named_steps for step in steps) and any(
            step.type == "matching" and step.options.get("matcher") != "none" for step in steps
        ):
            raise NeedsConfirmation(
                f"`no_match=True` would stop matching for every source of {entity}. If these records are of another "
                "type, name it with `entity=`; otherwise add `confirmed=True`."
            )

    def _parse_references(self, entity: str, loads: Sequence[PlannedLoad]) -> list[PlannedReference]:
        if not self._request.references:
            return []
        schemes = [(source.entity, source.settings.id_scheme) for source in list_known_sources(self._project)]
        schemes += [(entity, load.profile.id_scheme) for load in loads]
        sources = [(title, scheme.source) for title, scheme in schemes if not scheme.source_column]
        for load in loads:
            if column := load.profile.id_scheme.source_column:
                sources += [(entity, name) for name in load.profile.sample[column].drop_null().unique().to_pylist()]
        if self._entities:  # the sources that a column names are known only to the hub
            with self._store().open_snapshot() as tx:
                sources += list_record_sources(tx)
        return parse_references(self._request.references, loads, sources)

    def _build_schema_input(
        self, load: PlannedLoad, entity: str, references: Sequence[PlannedReference]
    ) -> SchemaInput:
        reference_columns = [reference.column for reference in references if reference.load is load]

        def reject_input(profile: InputProfile) -> None:
            raise _make_ambiguous_entity_error(profile, [entity])

        if not load.source:
            return SchemaInput(
                load.profile, reference_columns, on_unrelated=None if self._requested_entity else reject_input
            )
        present_paths = [load.profile.paths[name] for name in load.source.columns if name in load.profile.paths]
        return SchemaInput(
            load.profile, [*load.source.columns, *reference_columns], find_mapped_properties(load.source, present_paths)
        )

    def _plan_load(self, data_source: DataSource, requested_scheme: IdScheme) -> PlannedLoad:
        source = self._find_known_source(data_source, requested_scheme)
        if source is None:
            profile = profile_input(
                data_source,
                self._request.input_cache.read_and_cache(data_source),
                requested_scheme,
                progress=self._progress,
            )
            if _is_goldhub_output(profile) and not self._request.input_options.sources:
                raise AmbiguousInputError(
                    f"{data_source.label} looks like a file that Goldhub wrote. Leave it out, or, if it is meant "
                    "to be a source, name it with `source=`."
                )
            return PlannedLoad(profile, self._find_source_with_same_columns(profile))
        stored_scheme = source.settings.id_scheme
        data_source = source.apply_read_options(data_source)
        requested_scheme = replace(stored_scheme, id_column=requested_scheme.id_column or stored_scheme.id_column)
        profile = profile_input(
            data_source,
            self._request.input_cache.read_and_cache(data_source),
            requested_scheme,
            detect_id=False,
            progress=self._progress,
        )
        is_id_renamed = stored_scheme.id_column and not find_column(stored_scheme.id_column, profile.paths)
        if (
            fold_to_alphanumeric(requested_scheme.id_column or "")
            != fold_to_alphanumeric(stored_scheme.id_column or "")
            and not is_id_renamed
            and not self._request.snapshot
            and stored_records.has_records(self._store(), source)
        ):
            raise AmbiguousInputError(
                f'The records of "{stored_scheme.source}" are named by {stored_scheme.id_column or "their content"}. '
                "Another id would load each of them a second time. Add `snapshot=True` to replace them."
            )
        is_unnamed_frame = isinstance(data_source, FrameSource) and not (
            self._request.input_options.sources or stored_scheme.source_column
        )
        if is_unnamed_frame and (
            _find_new_columns(PlannedLoad(profile, source))
            or stored_records.has_conflicting_records(self._store(), source, profile)
        ):
            raise AmbiguousInputError(
                "This frame is unlike the one that was mastered before. Name its source with source=."
            )
        return PlannedLoad(profile, source)

    def _find_known_source(self, data_source: DataSource, requested_scheme: IdScheme) -> KnownSource | None:
        path_matches = [source for source in self._known_sources if source.contains_input(data_source)]
        if requested_scheme.source_column:
            column_matches = [
                source
                for source in path_matches
                if _normalize_source_column(source) == fold_to_alphanumeric(requested_scheme.source_column)
            ]
            if path_matches and not column_matches and not self._request.confirmed:
                raise NeedsConfirmation(
                    f'{data_source.label} is loaded already, by the step "{path_matches[0].step.name}". With other '
                    "source names its records would be there twice. If that is meant, add `confirmed=True`."
                )
            return _require_single_source(column_matches, data_source)
        name_matches = [
            candidate
            for candidate in self._known_sources
            if candidate.settings.id_scheme.source == requested_scheme.source
            and not _normalize_source_column(candidate)
        ]
        if self._request.input_options.sources or isinstance(data_source, FrameSource):
            return _require_single_source(name_matches, data_source)
        if name_matches and not path_matches:
            previous_paths = ", ".join(name_matches[0].settings.paths) or "a frame"
            raise AmbiguousInputError(
                f'The source "{requested_scheme.source}" was read from {previous_paths}, '
                f"and this is {data_source.label}. "
                f'Add `source="{requested_scheme.source}"` if it is that source, or else '
                "`source=` with a new name."
            )
        return _require_single_source(
            [source for source in path_matches if source in name_matches] or path_matches, data_source
        )

    def _find_source_with_same_columns(self, profile: InputProfile) -> KnownSource | None:
        """Return a known source that has all columns of `profile` and the same source column, so that its steps can be
        reused.
        """
        for source in self._known_sources:
            id_scheme = profile.id_scheme
            has_same_id = fold_to_alphanumeric(source.settings.id_scheme.id_column or "") == fold_to_alphanumeric(
                id_scheme.id_column or ""
            )
            if not (
                has_same_id
                and set(map(fold_to_alphanumeric, profile.columns)) <= set(map(fold_to_alphanumeric, source.columns))
            ):
                continue
            if id_scheme.source_column:
                if _normalize_source_column(source) == fold_to_alphanumeric(id_scheme.source_column):
                    return source
            elif not self._request.input_options.sources and stored_records.has_overlapping_ids(
                self._store(), source, profile
            ):
                name = source.settings.id_scheme.source
                suggested_option = (
                    f'`source_column="{source.settings.id_scheme.source_column}"`'
                    if _normalize_source_column(source)
                    else f'`source="{name}"`'
                )
                raise AmbiguousInputError(
                    f'{profile.data_source.label} has the columns and ids of "{name}". '
                    f"Add {suggested_option} if it is a newer "
                    f'file of that, or `source="{id_scheme.source}"` if it is a source of its own.'
                )
        return None

    def _choose_entity(self, loads: Sequence[PlannedLoad]) -> str:
        known_entities = sorted({load.source.entity for load in loads if load.source})
        if len(known_entities) > 1:
            raise AmbiguousInputError(
                f"These are sources of {' and '.join(known_entities)}. Master one entity at a time."
            )
        if self._requested_entity or known_entities:
            return self._requested_entity or known_entities[0]
        if not self._entities:
            return infer_entity_name(name for load in loads for name in load.profile.columns)
        if len(self._entities) == 1:
            return next(iter(self._entities))
        match_counts = {
            title: self._create_schema_matcher(title).count_matches(loads[0].profile) for title in self._entities
        }
        best_titles = [
            title for title, match_count in match_counts.items() if match_count == max(match_counts.values())
        ]
        if len(best_titles) > 1:
            raise _make_ambiguous_entity_error(loads[0].profile, best_titles)
        return best_titles[0]

    def _create_schema_matcher(self, title: str) -> SchemaMatcher:
        if title not in self._entities:
            return SchemaMatcher()
        return SchemaMatcher.from_sample(stored_records.sample_stored_values(self._store(), self._entities[title]))


def _find_new_columns(load: PlannedLoad) -> set[str]:
    return set(load.profile.columns) - set(load.source.columns if load.source else ())


def _is_goldhub_output(profile: InputProfile) -> bool:
    columns = [profile.sample[name] for name in ("entity_id", "entityId") if name in profile.sample.column_names]
    return any(len(column) and parse_public_id("e", str(column[0])) is not None for column in columns)


def _normalize_source_column(source: KnownSource) -> str:
    return fold_to_alphanumeric(source.settings.id_scheme.source_column or "")


def _require_single_source(sources: Sequence[KnownSource], data_source: DataSource) -> KnownSource | None:
    if len(sources) > 1:
        names = " or ".join(f'"{source.settings.id_scheme.source}" of {source.entity}' for source in sources)
        raise AmbiguousInputError(f"{data_source.label} could be {names}. Say which, with `source=` and `entity=`.")
    return sources[0] if sources else None


def _make_ambiguous_entity_error(profile: InputProfile, titles: Sequence[str]) -> AmbiguousInputError:
    return AmbiguousInputError(
        f"The columns of {profile.data_source.label} do not show that it holds records of {' or '.join(titles)}. "
        f"Add `entity={titles[0]}` if it does, or master it alone, with `entity=` and a new name."
    )
