"""Writing of a plan as project files. Existing files are only extended, so user edits are preserved."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldhub.common.errors import ProjectError, UsageError
from goldhub.model.auto_settings import AutoSettings
from goldhub.model.flow_definition import get_default_definition_name
from goldhub.model.match_settings import MatchSettings
from goldhub.model.project import Project
from goldhub.scaffold import default_merge_rules
from goldhub.scaffold.default_validation import propose_rules
from goldhub.scaffold.mapping_expressions import build_expression, combine_expressions, find_mapping_step
from goldhub.scaffold.planned_load import PlannedLoad
from goldhub.scaffold.planning import ScaffoldPlan
from goldhub.scaffold.project_directory import edit_json_file
from goldhub.scaffold.source_registry import KnownSource, get_flow_name, get_persisted_path


@dataclass(frozen=True)
class ProjectUpdate:
    project: Project
    plan: ScaffoldPlan
    flow: str
    loads: dict[str, list[PlannedLoad]]  # by the name of their ingestion step
    changed_files: list[str]  # paths of the files that were created or modified


def write_project(project: Project, plan: ScaffoldPlan) -> ProjectUpdate:
    return _ProjectWriter(project, plan).write_files()


class _ProjectWriter:
    def __init__(self, project: Project, plan: ScaffoldPlan) -> None:
        self._project, self._plan, self._entity = project, plan, plan.entity
        self._flow = get_flow_name(plan.entity)
        self._changed_files: list[str] = []

    def write_files(self) -> ProjectUpdate:
        groups: dict[str, list[PlannedLoad]] = {}
        for load in self._plan.loads:
            groups.setdefault(load.group_key, []).append(load)
        added_properties = self._extend_entity()
        loads, new_steps = {}, []
        for group in groups.values():
            if source := group[0].source:
                self._extend_source(source, group)
                loads[source.step.name] = group
            else:
                name = self._add_source(group)
                loads[f"load-{name}"] = group
                new_steps += [f"load-{name}-ingestion", f"map-{name}-mapping"]
        self._extend_flow(new_steps)
        self._extend_mastering_steps(added_properties)
        return ProjectUpdate(self._project, self._plan, self._flow, loads, self._changed_files)

    def _edit_file(
        self, path: str | Path, default: dict[str, Any] | None = None
    ) -> AbstractContextManager[dict[str, Any]]:
        return edit_json_file(self._project, self._project.root / path, default or {}, self._changed_files)

    def _create_step(self, step_type: str, name: str, **options: Any) -> None:
        header = {
            "name": name,
            "stepDefinitionName": get_default_definition_name(step_type),
            "stepDefinitionType": step_type,
        }
        options["batchSize"] = 1000  # at the default of 100, batch documents add noticeably to the load time
        with self._edit_file(
            f"steps/{step_type}/{name}.step.json", header | {"targetEntityType": self._entity} | options
        ):
            pass

    def _extend_entity(self) -> list[str]:
        title = self._entity
        file = next((entity.file for entity in self._project.entities if entity.title == title), None)
        file = file or f"entities/{title}.entity.json"
        if (self._project.root / file).exists():
            self._project.load_entity_file(self._project.root / file)  # raises if the existing model is invalid
        info = {"title": title, "version": "0.0.1", "baseUri": "http://example.org/"}
        with self._edit_file(file, {"info": info, "definitions": {title: {}}}) as model:
            properties = model["definitions"][title].setdefault("properties", {})
            added_properties = [name for name in self._plan.schema_matcher.properties if name not in properties]
            for name in added_properties:  # string datatype: no value is rejected or loses leading zeros or digits
                is_multivalued = self._plan.schema_matcher.properties[name].is_multivalued
                string_type = {"datatype": "string"}
                properties[name] = {"datatype": "array", "items": string_type} if is_multivalued else string_type
            reference_names = {reference.property_name for reference in self._plan.references}
            checked_names = [name for name in added_properties if name not in reference_names]
            for name, rule in propose_rules(
                self._plan.schema_matcher.properties, checked_names, self._plan.samples
            ).items():
                properties[name]["validation"] = rule
            for reference in self._plan.references:
                declaration = properties[reference.property_name]
                declaration = declaration.get("items", declaration)
                declaration.setdefault("relatedEntityType", reference.target_type)
                declaration.setdefault("relatedSources", {})[reference.source_key] = reference.target_source
        return added_properties

    def _add_source(self, loads: Sequence[PlannedLoad]) -> str:
        id_scheme = loads[0].profile.id_scheme
        name = self._find_unused_name(id_scheme.source, "ingestion/load", "mapping/map")
        source_options = (
            {"sourceColumn": id_scheme.source_column} if id_scheme.source_column else {"source": id_scheme.source}
        )
        self._create_step(
            "ingestion",
            f"load-{name}",
            sourceFormat="auto",
            **self._build_input_options(loads),
            **source_options,
            **self._build_id_options(loads),
            skipLoadedFiles=True,
            collections=[f"load-{name}", self._entity],
            **_build_known_column_options(loads),
        )
        self._create_step(
            "mapping",
            f"map-{name}",
            sourceQuery=f"cts.collectionQuery('load-{name}')",
            collections=[f"map-{name}", self._entity],
            attachSourceDocument=False,
            properties=self._add_mappings({}, loads),
        )
        return name

    def _find_unused_name(self, preferred_name: str, *prefixes: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", preferred_name).strip("-")[:60].lower() or "source"
        existing_paths = {str(file).lower() for file in self._project.root.glob("steps/*/*")}
        names = (stem, *(f"{stem}-{number}" for number in range(2, len(existing_paths) + 2)))
        steps_directory = str(self._project.root / "steps").lower()
        return next(
            candidate
            for candidate in names
            if not existing_paths & {f"{steps_directory}/{prefix}-{candidate}.step.json" for prefix in prefixes}
        )

    def _build_input_options(self, loads: Sequence[PlannedLoad]) -> dict[str, Any]:
        data_sources = [load.profile.data_source for load in loads]
        paths = list(
            filter(None, (get_persisted_path(self._project.root, data_source) for data_source in data_sources))
        )
        options = _get_specified_read_options(loads[0])
        return {"inputFilePath": paths[0] if len(paths) == 1 else paths, **options}

    def _build_id_options(self, loads: Sequence[PlannedLoad]) -> dict[str, Any]:
        """Return `idColumn`, or else `mode`, which tells a scheduled run how to load a changed file without ids."""
        id_column, mode = loads[0].profile.id_scheme.id_column, self._plan.request.mode
        return {"idColumn": id_column} if id_column else {"mode": mode} if mode else {}

    def _add_mappings(self, properties: dict[str, Any], loads: Sequence[PlannedLoad]) -> dict[str, Any]:
        multivalued_properties = {
            name for name, column in self._plan.schema_matcher.properties.items() if column.is_multivalued
        }
        for load in loads:
            for name, mapping in load.mappings.items():
                entry = properties.setdefault(name, {})
                new_expression = build_expression(mapping, load.profile.paths)
                entry["sourcedFrom"] = combine_expressions(
                    entry.get("sourcedFrom") or "", new_expression, name in multivalued_properties
                )
        return properties

    def _extend_source(self, source: KnownSource, loads: Sequence[PlannedLoad]) -> None:
        if any(load.mappings for load in loads):
            mapping = find_mapping_step(source)
            if not mapping or not mapping.file.startswith("steps/"):
                raise ProjectError(
                    f"{source.step.format_location()} has new columns, but no step file maps its records."
                )
            with self._edit_file(mapping.file) as step:
                self._add_mappings(step.setdefault("properties", {}), loads)
        with self._edit_file(source.step.file) as step:
            step |= _build_known_column_options(loads, source)
            # A file of corrections must not replace the path that scheduled runs read.
            has_moved = source.is_input_missing and (location := self._build_input_options(loads))["inputFilePath"]
            if has_moved:
                for name in source.settings.read_options.to_step_options():
                    step.pop(name, None)
                step |= location
            if has_moved or all(source.contains_input(load.profile.data_source) for load in loads):
                step |= self._build_id_options(loads)
                step |= _get_specified_read_options(loads[0])

    def _extend_flow(self, step_ids: Sequence[str]) -> None:
        """Insert `step_ids` before the first matching or mastering step."""
        flow_exists = self._flow in self._project.flow_names
        file = self._project.load_flow(self._flow).file if flow_exists else f"flows/{self._flow}.flow.json"
        steps = self._project.load_steps(self._flow) if flow_exists else []
        index = next((index for index, step in enumerate(steps) if step.type in ("matching", "mastering")), len(steps))
        mastering_step_ids = [] if flow_exists else self._add_mastering_steps()
        with self._edit_file(file, {"name": self._flow, "steps": {}}) as flow:
            if step_ids:
                entries = [flow["steps"][step.number] for step in steps]
                entries[index:index] = [{"stepId": step_id} for step_id in (*step_ids, *mastering_step_ids)]
                flow["steps"] = {str(number): entry for number, entry in enumerate(entries, 1)}

    def _add_mastering_steps(self) -> list[str]:
        name = self._find_unused_name(self._flow, "matching/match", "merging/merge")
        self._create_step(
            "matching",
            f"match-{name}",
            sourceQuery=f"cts.collectionQuery('{self._entity}')",
            collections=[f"match-{name}"],
            matcher="auto",
        )
        self._create_step(
            "merging",
            f"merge-{name}",
            sourceQuery=f"cts.collectionQuery('match-{name}')",
            **default_merge_rules.build_default_merge_options(),
        )
        return [f"match-{name}-matching", f"merge-{name}-merging"]

    def _extend_mastering_steps(self, added_properties: Sequence[str]) -> None:
        for flow_step in self._project.load_steps(self._flow):
            if not flow_step.file.startswith("steps/"):
                continue
            if flow_step.type == "matching" and self._plan.request.no_match:
                with self._edit_file(flow_step.file) as step:
                    step["matcher"] = "none"
            elif flow_step.type == "matching" and self._plan.request.unique_sources:
                if not MatchSettings.from_options(flow_step.options).auto:
                    raise UsageError(
                        f'`unique_sources=True` is for the auto matcher, and "{flow_step.name}" has rules.'
                    )
                with self._edit_file(flow_step.file) as step:
                    settings = AutoSettings.from_options(step.get("auto"), flow_step.format_location("auto"))
                    sources = settings.add_unique_sources(self._plan.request.unique_sources).unique_sources
                    step["auto"] = (step.get("auto") or {}) | {"uniqueSources": sources is True or list(sources or ())}
            elif flow_step.type == "merging":
                with self._edit_file(flow_step.file) as step:
                    if added_properties:
                        default_merge_rules.add_merge_rules(
                            step, self._plan.schema_matcher.properties, added_properties, self._plan.samples
                        )
                    if self._plan.household_options:
                        step["households"] = self._plan.household_options


def _get_specified_read_options(load: PlannedLoad) -> dict[str, Any]:
    return {key: value for key, value in load.profile.data_source.options.to_step_options().items() if value != ""}


def _build_known_column_options(
    loads: Sequence[PlannedLoad], source: KnownSource | None = None
) -> dict[str, list[str]]:
    """Return the step options that list the columns already mapped or date-converted, which later runs skip."""
    columns = [name for load in loads for name in load.profile.columns]
    date_columns = [
        mapping.columns[0] for load in loads for mapping in load.mappings.values() if mapping.function == "isoDate"
    ]
    options = {
        "knownColumns": [*(source.columns if source else ()), *columns],
        "knownDates": [*(source.date_columns if source else ()), *date_columns],
    }
    return {key: list(dict.fromkeys(names)) for key, names in options.items() if names}
