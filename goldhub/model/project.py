"""A project directory in Data Hub's layout. Files are read on each call, so edits take effect immediately."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import orjson

from goldhub.common.errors import NotFound, ProjectError, UsageError, format_suggestion
from goldhub.model import flow_definition as flows
from goldhub.model.datahub import legacy_flows
from goldhub.model.datahub.gradle_properties import get_property_files, read_gradle_properties, substitute_tokens
from goldhub.model.entity import Entity, get_type_title
from goldhub.model.flow_definition import Flow
from goldhub.model.module_loader import find_function, load_module
from goldhub.model.option_keys import find_key_errors, parse_strictly
from goldhub.model.option_types import PositiveInt, parse_choice, parse_value
from goldhub.model.options.artifacts import (
    EntityFile,
    ExclusionListFile,
    MappingFile,
    StepDefinitionFile,
    StepHeader,
    StepReference,
)
from goldhub.model.options.mapping import MappingReference
from goldhub.model.step import STEP_TYPES, Step
from goldhub.model.step_keys import LoadedStep, check_step_keys

MODULES_DIRECTORY = "src/main/ml-modules/root"
DATA_DIRECTORY = "src/main/ml-data"
_FLOW_GLOB = "flows/*.flow.json"
_STEP_GLOB = "steps/*/*.step.json"
_DEFINITION_GLOB = "step-definitions/**/*.step.json"
_ENTITY_GLOBS = ("entities/*.entity.json", "plugins/entities/*/*.entity.json")
_MAPPING_GLOB = "mappings/**/*.mapping.json"
_EXCLUSION_LIST_GLOB = "exclusionLists/*.exclusionList.json"
_ARTIFACT_GLOBS = (_FLOW_GLOB, _STEP_GLOB, _DEFINITION_GLOB, _ENTITY_GLOBS[0], _MAPPING_GLOB, _EXCLUSION_LIST_GLOB)
_ARTIFACT_DIRECTORIES = ("plugins/entities", *(pattern.partition("/")[0] for pattern in _ARTIFACT_GLOBS))
_MAPPING_FILE_OPTIONS = ("targetEntityType", "namespaces", "properties", "sourceContext", "relatedEntityMappings")
_PROJECT_MARKER_GLOBS = (*_ARTIFACT_GLOBS, "plugins/entities", ".goldhub*", "src/main/hub-internal-config")


@dataclass(frozen=True)
class Project:
    """A project directory. A caller-supplied name is only compared with existing files, never converted to a path."""

    root: Path

    @classmethod
    def find(cls, directory: Path | None = None) -> Project:
        """Return the project in `directory`, by default in the working directory or ./hub."""
        for root in [Path(directory)] if directory else [Path.cwd(), Path.cwd() / "hub"]:
            is_empty_project = all((root / name).is_dir() for name in ("flows", "entities"))
            if is_empty_project or any(any(root.glob(pattern)) for pattern in _PROJECT_MARKER_GLOBS):
                return cls(root.resolve())
        raise UsageError(
            f"There is no project in {directory or 'this folder or in ./hub'}. "
            "Name one with `project=`, or make one with `goldhub master FILE` or `goldhub init`."
        )

    @property
    def flow_names(self) -> list[str]:
        return sorted({*self._index_files_by_name(_FLOW_GLOB), *legacy_flows.find_flow_directories(self.root)})

    def load_flow(self, name: str) -> Flow:
        files = self._index_files_by_name(_FLOW_GLOB)
        if name not in files and (directory := legacy_flows.find_flow_directories(self.root).get(name)):
            return Flow.parse(
                legacy_flows.read_legacy_flow(directory, self.root), name, self.get_relative_path(directory)
            )
        if name not in files:
            names = self.flow_names
            hint = format_suggestion(name, names) or f" The project has: {', '.join(names) or 'none'}."
            raise NotFound(f'There is no flow "{name}".{hint}')
        return Flow.parse(self.read_json(files[name]), name, self.get_relative_path(files[name]))

    def find_input_flow_name(self, entity: str, name: str) -> str | None:
        """Return the flow name of Data Hub 4's input flow `name` of `entity`, or None."""
        directories = legacy_flows.find_flow_directories(self.root)
        return next((key for key, path in directories.items() if path.parts[-3:] == (entity, "input", name)), None)

    def load_steps(
        self, flow_name: str, numbers: Sequence[str] | None = None, options: dict[str, Any] | None = None
    ) -> list[Step]:
        """Return the flow's steps, or those selected by `numbers`, with the runtime `options` applied.

        Raises ProjectError for an unknown key in the files that define these steps, or in `options`.
        """
        loaded_steps = self.inspect_steps(flow_name, numbers, options)
        if errors := [error for loaded_step in loaded_steps for error in loaded_step.key_errors]:
            raise ProjectError("\n".join(dict.fromkeys(errors)))
        return [loaded_step.step for loaded_step in loaded_steps]

    def inspect_steps(
        self, flow_name: str, numbers: Sequence[str] | None = None, options: dict[str, Any] | None = None
    ) -> list[LoadedStep]:
        """Like `load_steps`, but return the errors for unknown keys with each step."""
        flow = self.load_flow(flow_name)
        selected_numbers = [str(number).strip() for number in numbers] if numbers else list(flow.entries)
        for number in selected_numbers:
            if number not in flow.entries:
                raise UsageError(f'Flow "{flow.name}" has no step {number}. It has: {", ".join(flow.entries)}.')
        shared_options, options_by_step = flows.split_runtime_options(options or {})

        def build_step(number: str) -> tuple[Step, set[str], list[str]]:
            return self._build_step(flow, number, shared_options | options_by_step.get(number, {}))

        def iter_flow_steps() -> Iterator[Step]:
            for number in flow.entries:
                with suppress(ProjectError):
                    yield build_step(number)[0]

        return [check_step_keys(*build_step(number), iter_flow_steps) for number in dict.fromkeys(selected_numbers)]

    @property
    def artifact_files(self) -> list[Path]:
        return self._find_files(*_ARTIFACT_GLOBS)

    @property
    def entity_files(self) -> list[Path]:
        return self._find_files(*_ENTITY_GLOBS)

    @property
    def entities(self) -> list[Entity]:
        """The valid entity models. `load_entity` and `goldhub check` report the invalid ones."""
        external_definitions = self._load_entity_definitions()
        entities = []
        for file in self.entity_files:
            with suppress(ProjectError):
                entities.append(Entity.parse(self.read_json(file), self.get_relative_path(file), external_definitions))
        return entities

    def load_entity(self, title_or_iri: str) -> Entity:
        title, entities = get_type_title(title_or_iri), self.entities
        for entity in sorted(entities, key=lambda entity: entity.iri != title_or_iri):
            if entity.title == title:
                return entity
        for file in self.entity_files:
            if _get_artifact_name(file) == title:
                return self.load_entity_file(file)
        hint = format_suggestion(title, [entity.title for entity in entities])
        raise ProjectError(f'No entity model in entities/ is titled "{title}".{hint}')

    def load_entity_file(self, file: Path) -> Entity:
        return Entity.parse(self.read_json(file), self.get_relative_path(file), self._load_entity_definitions())

    def get_module_file(self, path: str) -> Path:
        """Return the Python file for the Data Hub module `path`. It need not exist."""
        parts = PurePosixPath(path.replace("\\", "/").lstrip("/")).parts
        if not parts or ".." in parts:
            raise ProjectError(f'The module path "{path}" must name a file below {MODULES_DIRECTORY}.')
        # A dot would split the module's name.
        *directories, name = parts
        names = [part.replace(".", "_") for part in (*directories, PurePosixPath(name).stem)]
        return self._get_modules_directory(path).joinpath(*names).with_suffix(".py")

    def load_module(self, path: str) -> ModuleType:
        file = self.get_module_file(path)
        if not file.is_file():
            raise ProjectError(f"The module {path} has no Python version. Write {self.get_relative_path(file)}.")
        return load_module(self._get_modules_directory(path), file)

    def load_function(self, path: str, name: str) -> Callable[..., Any]:
        """Return the function `name` of the module at `path`.

        `customMatch` and `custom-match` also match `custom_match`.
        """
        if function := find_function(self.load_module(path), name):
            return function
        raise ProjectError(f'{self.get_relative_path(self.get_module_file(path))} must define the function "{name}".')

    def load_exclusion_list(self, name: str) -> list[str]:
        files = self._index_files_by_name(_EXCLUSION_LIST_GLOB)
        if name not in files:
            raise ProjectError(f'exclusionLists/ has no list "{name}".{format_suggestion(name, files)}')
        raw = self.read_json(files[name])
        values = parse_strictly(ExclusionListFile, raw, self.get_relative_path(files[name])).values or []
        if not isinstance(values, list):
            raise ProjectError(f'{self.get_relative_path(files[name])}: "values" must be a list.')
        return [str(value) for value in values]

    def read_artifacts(self) -> list[dict[str, Any]]:
        """Return every readable JSON artifact. An invalid entity model raises, because it may declare PII."""
        models = [self.read_json(file) for file in self.entity_files]
        return models + [raw for _, raw in self._iter_readable_files(_FLOW_GLOB, _STEP_GLOB, _MAPPING_GLOB)]

    def compute_version(self) -> tuple[Any, ...]:
        """Return a value that changes when an artifact is added, changed or removed.

        Fast enough to call on every request.
        """
        file_versions = []
        pending = [f"{self.root}/{name}" for name in _ARTIFACT_DIRECTORIES]
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if entry.is_dir():
                        pending.append(entry.path)
                    elif entry.name.endswith(".json"):
                        status = entry.stat()
                        file_versions.append((entry.path, status.st_ctime_ns, status.st_size))
        for file in get_property_files(self.root):
            with suppress(OSError):
                status = file.stat()
                file_versions.append((str(file), status.st_ctime_ns, status.st_size))
        return tuple(file_versions)

    def read_json(self, file: Path, *, keep_tokens: bool = False) -> dict[str, Any]:
        """Return the object in `file`, with Gradle's `%%token%%` references substituted unless `keep_tokens`."""
        content = file.read_bytes().removeprefix(BOM_UTF8)
        if b"%%" in content and not keep_tokens:
            text, location = content.decode(errors="surrogateescape"), self.get_relative_path(file)
            text = substitute_tokens(text, read_gradle_properties(self.root), location, is_json=True)
            content = text.encode(errors="surrogateescape")
        try:
            value = orjson.loads(content)
        except orjson.JSONDecodeError as error:
            raise ProjectError(f"{self.get_relative_path(file)}: this is not valid UTF-8 JSON: {error}.") from None
        if not isinstance(value, dict):
            raise ProjectError(f"{self.get_relative_path(file)}: the file must hold a JSON object.")
        return value

    def get_relative_path(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()

    def _build_step(self, flow: Flow, number: str, runtime_options: dict[str, Any]) -> tuple[Step, set[str], list[str]]:
        """Return the step, the option keys that only the flow or the run sets, and errors for keys outside options."""
        raw, file = flow.entries[number], flow.file
        location = f"{file}: step {number}"
        step_id = StepReference.parse(raw, location).step_id
        is_inline = not step_id or "stepDefinitionName" in raw
        key_errors = flow.key_errors + find_key_errors(StepHeader if is_inline else StepReference, raw, location)
        if not is_inline:
            path = self._find_step_file(step_id, location)
            file = location = self.get_relative_path(path)
            raw = {"name": _get_artifact_name(path), "stepDefinitionType": path.parent.name} | self.read_json(path)
        header = StepHeader.parse(raw | {"options": None}, location)
        step_type = parse_choice(header.step_definition_type, f"{location}: stepDefinitionType", STEP_TYPES)
        name = header.name or f"step-{number}"
        definition_name = header.step_definition_name or flows.get_default_definition_name(step_type) or name
        definition = self._load_step_definition(definition_name, step_type, raw, location)
        key_errors += find_key_errors(StepDefinitionFile, definition, f'The step definition "{definition_name}"')
        module = header.module_path or StepDefinitionFile.parse(definition, location).module_path
        builtin = flows.find_builtin_by_module(module)
        if not module:
            raise ProjectError(f'{location}: the step definition "{definition_name}" has no modulePath.')
        definition_options = flows.parse_inline_options(definition, location)
        step_options = (
            flows.parse_inline_options(raw, location)
            if is_inline
            else flows.parse_step_file_options(raw, name, step_type, location)
        )
        runtime_options = flows.normalize_options(runtime_options, "The runtime options")
        options = flows.merge_step_options(definition_options, flow.options, step_options, runtime_options, location)
        inherited_keys = options.keys() - definition_options.keys() - step_options.keys()
        if step_type == "mapping" and builtin and options.get("mapping") and "properties" not in options:
            mapping_file, mapping = self._find_mapping_file(options["mapping"], location)
            key_errors += find_key_errors(MappingFile, mapping, mapping_file)
            options = {key: value for key, value in mapping.items() if key in _MAPPING_FILE_OPTIONS} | options
        for model_file, model in self._find_entity_models(
            options.get("targetEntityType") or options.get("targetEntity")
        ):
            key_errors += find_key_errors(EntityFile, model, model_file)
            options = flows.add_entity_features(options, model, location)
        if builtin:
            step_type = flows.get_builtin_step_type(builtin)
        step_id = step_id or f"{name}-{step_type}"
        user_module = None if builtin else module
        step = Step(flow.name, number, name, step_type, definition_name, options, step_id, file, user_module, builtin)
        return step, inherited_keys, key_errors

    def _find_entity_models(self, entity_type: Any) -> list[tuple[str, dict[str, Any]]]:
        """Return the relative path and the JSON of each model whose title is that of `entity_type`."""
        return [
            (self.get_relative_path(file), raw)
            for file, raw in (self._iter_readable_files(*_ENTITY_GLOBS) if entity_type else ())
            if isinstance(info := raw.get("info"), dict) and info.get("title") == get_type_title(str(entity_type))
        ]

    def _find_step_file(self, step_id: str, location: str) -> Path:
        files = {f"{_get_artifact_name(file)}-{file.parent.name}": file for file in self._find_files(_STEP_GLOB)}
        if step_id.lower() not in map(str.lower, files):
            for file, raw in self._iter_readable_files(_STEP_GLOB):
                files[str(raw.get("stepId") or f"{raw.get('name')}-{file.parent.name}")] = file
        if step_file := {name.lower(): file for name, file in files.items()}.get(step_id.lower()):
            return step_file
        raise ProjectError(f'{location}: steps/ has no step "{step_id}".{format_suggestion(step_id, files)}')

    def _load_step_definition(self, name: str, step_type: str, step: dict[str, Any], location: str) -> dict[str, Any]:
        files = self._index_files_by_name(_DEFINITION_GLOB) | self._index_files_by_name(
            f"step-definitions/{step_type}/**/*.step.json"
        )
        if name in files:
            return self.read_json(files[name])
        if (builtin := flows.get_builtin_definition(name)) or step.get("modulePath"):
            return builtin or {}
        raise ProjectError(f'{location}: step-definitions/ has no "{name}".{format_suggestion(name, files)}')

    def _find_mapping_file(self, raw_reference: Any, location: str) -> tuple[str, dict[str, Any]]:
        """Return the relative path and the JSON of the file under mappings/ that an inline step's `mapping` names."""
        reference = MappingReference.parse(raw_reference, f"{location}: mapping")
        versions = {
            MappingFile.parse(raw, self.get_relative_path(file)).version or 0: (self.get_relative_path(file), raw)
            for file, raw in self._iter_readable_files(_MAPPING_GLOB)
            if raw.get("name") == reference.name
        }
        if reference.version is None:
            number = max(versions, default=0)
        else:
            number = parse_value(PositiveInt, reference.version, location) or 0
        if number not in versions:
            raise ProjectError(f'{location}: mappings/ has no valid file for "{reference.name}", version {number}.')
        return versions[number]

    def _load_entity_definitions(self) -> dict[str, Any]:
        models = [raw.get("definitions") for _, raw in self._iter_readable_files(*_ENTITY_GLOBS)]
        return {name: raw for model in models if isinstance(model, dict) for name, raw in model.items()}

    def _get_modules_directory(self, path: str) -> Path:
        plugin = path.startswith("/entities/") and (self.root / "plugins/entities").is_dir()
        return self.root / ("plugins" if plugin else MODULES_DIRECTORY)

    def _find_files(self, *patterns: str) -> list[Path]:
        paths = (file for pattern in patterns for file in sorted(self.root.glob(pattern)))
        return [file for file in paths if file.is_file() and not file.name.startswith(".")]

    def _iter_readable_files(self, *patterns: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield (file, JSON) and skip invalid files, which must not block the flows that do not use them."""
        for file in self._find_files(*patterns):
            with suppress(ProjectError):
                yield file, self.read_json(file)

    def _index_files_by_name(self, pattern: str) -> dict[str, Path]:
        """Return the files matching `pattern`, keyed by their `name` field or else by file name."""
        declared_names = {file: str(raw.get("name") or "") for file, raw in self._iter_readable_files(pattern)}
        files_by_name = {
            declared_names.get(file) or _get_artifact_name(file): file for file in self._find_files(pattern)
        }
        # A copied file that still declares the old name must not shadow the original.
        return files_by_name | {
            _get_artifact_name(file): file for file, name in declared_names.items() if name == _get_artifact_name(file)
        }


def _get_artifact_name(file: Path) -> str:
    return file.name.rsplit(".", 2)[0]
