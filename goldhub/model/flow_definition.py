"""Flow definitions, and the merging of step options from the step definition, flow, step file and run."""

from dataclasses import dataclass
from typing import Any

from goldhub.common.errors import ProjectError
from goldhub.model.entity import get_type_title
from goldhub.model.option_keys import find_key_errors
from goldhub.model.option_types import Object, Strings, Text, parse_value
from goldhub.model.options.artifacts import FlowFile, OptionContainer
from goldhub.model.options.features import DocPermission
from goldhub.model.options.steps import StepOptions

BUILTIN_MODULE_PREFIX = "/data-hub/5/builtins/steps/"
# name: (step type, module path below BUILTIN_MODULE_PREFIX)
_BUILTINS = {
    "default-ingestion": ("ingestion", "ingestion/default"),
    "entity-services-mapping": ("mapping", "mapping/entity-services"),
    "default-mapping": ("mapping", "mapping/default"),
    "default-mastering": ("mastering", "mastering/default/main"),
    "default-matching": ("matching", "mastering/default/matching"),
    "default-merging": ("merging", "mastering/default/merging"),
}
OPTION_ALIASES = {"targetFormat": "outputFormat", "sourceFormat": "inputFileType", "processors": "interceptors"}
_STEP_METADATA_KEYS = ("name", "description", "stepId", "stepDefinitionName", "stepDefinitionType")
_TOP_LEVEL_OPTION_KEYS = ("batchSize", "threadCount", "customHook", "interceptors", "processors", "features")


@dataclass(frozen=True)
class Flow:
    name: str
    file: str
    options: dict[str, Any]
    schedule: Any
    entries: dict[str, dict[str, Any]]
    """By step number, in order: a reference to a step file, or an inline step."""
    key_errors: list[str]
    """For the unknown keys of the flow file, outside its steps and `options`."""

    @classmethod
    def parse(cls, raw: dict[str, Any], name: str, file: str) -> Flow:
        flow_file = FlowFile.parse(raw, file)
        entries = flow_file.steps
        if not all(number.isdecimal() for number in entries):
            raise ProjectError(f'{file}: the keys of "steps" must be step numbers, such as "1".')
        options = parse_inline_options(raw, file)
        shared_options = StepOptions.parse({"stopOnError": options.get("stopOnError")}, file)
        options["stopOnError"] = flow_file.stop_on_error or shared_options.stop_on_error
        ordered_entries = {n: parse_value(Object, entries[n], f"{file}: step {n}") for n in sorted(entries, key=int)}
        return cls(
            name, file, options, flow_file.schedule or None, ordered_entries, find_key_errors(FlowFile, raw, file)
        )


def get_default_definition_name(step_type: str) -> str | None:
    return next((name for name, (builtin_type, _) in _BUILTINS.items() if builtin_type == step_type), None)


def get_builtin_definition(name: str) -> dict[str, Any] | None:
    if name not in _BUILTINS:
        return None
    step_type, module = _BUILTINS[name]
    collections = {"matching": ["mastering-summary"], "merging": []}.get(step_type, [f"default-{step_type}"])
    return {"type": step_type, "modulePath": BUILTIN_MODULE_PREFIX + module, "options": {"collections": collections}}


def get_builtin_step_type(name: str) -> str:
    return _BUILTINS[name][0]


def find_builtin_by_module(module_path: str) -> str | None:
    """Return the name of the built-in definition implemented by `module_path`, or None."""
    paths = {name: BUILTIN_MODULE_PREFIX + module for name, (_, module) in _BUILTINS.items()}
    return next((name for name, path in paths.items() if module_path.startswith(path)), None)


def parse_inline_options(raw: dict[str, Any], location: str) -> dict[str, Any]:
    """Return the options of an inline step, a flow or a definition, including the settings outside its `options`
    key.
    """
    top_level_options = {key: raw[key] for key in (*_TOP_LEVEL_OPTION_KEYS, "fileLocations") if raw.get(key)}
    return normalize_options(OptionContainer.parse(raw, location).options | top_level_options, location)


def parse_step_file_options(raw: dict[str, Any], name: str, step_type: str, location: str) -> dict[str, Any]:
    """Return the options of a step file, with the defaults that Data Hub adds on deployment."""
    options = normalize_options({k: v for k, v in raw.items() if k not in _STEP_METADATA_KEYS}, location)
    if raw.get("collections") is None and step_type not in ("matching", "merging"):
        entity = parse_value(Text, raw.get("targetEntityType"), location) if step_type == "mapping" else ""
        options["collections"] = list(parse_value(Strings, [name, get_type_title(entity)], location))
    if step_type == "ingestion":
        headers = {"sources": [{"name": name}], "createdOn": "currentDateTime", "createdBy": "currentUser"}
        options.setdefault("headers", headers)
        if options.get("outputURIPrefix"):
            options.pop("outputURIReplacement", None)
    return options


def normalize_options(raw: dict[str, Any], location: str) -> dict[str, Any]:
    """Return `raw` with canonical option names and without unset options."""
    file_locations = parse_value(Object, raw.get("fileLocations"), f"{location}: fileLocations")
    options = {OPTION_ALIASES.get(key, key): value for key, value in raw.items() if value is not None}
    options |= {key: value for key, value in file_locations.items() if value}
    for key in ("batchSize", "threadCount", "sourceQuery", "sourceDatabase", "targetDatabase", "permissions"):
        if options.get(key) in (0, "0", ""):
            del options[key]
    return options


def add_entity_features(options: dict[str, Any], model: dict[str, Any], location: str) -> dict[str, Any]:
    """Return a step's `options` with the features of the entity `model`, except those that the step enables itself."""
    definitions = model.get("definitions")
    definition = definitions.get(model["info"]["title"]) if isinstance(definitions, dict) else None
    if not (isinstance(definition, dict) and definition.get("features")):
        return options
    entity_features, step_features = (
        parse_value(Object, raw.get("features"), f"{location}: features") for raw in (definition, options)
    )
    enabled_step_features = {
        name: feature
        for name, feature in step_features.items()
        if name not in entity_features or DocPermission.parse(feature, f"{location}: features: {name}").enabled
    }
    return options | {"features": entity_features | enabled_step_features}


def split_runtime_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the runtime `options` for every step, and those under `stepOptions` by step number."""
    options_by_step = parse_value(Object, options.get("stepOptions"), "The option stepOptions")
    return (
        {key: value for key, value in options.items() if key != "stepOptions"},
        {number: parse_value(Object, value, f"stepOptions.{number}") for number, value in options_by_step.items()},
    )


def merge_step_options(
    definition: dict[str, Any], flow: dict[str, Any], step: dict[str, Any], run: dict[str, Any], location: str
) -> dict[str, Any]:
    """Merge the four option layers. Later ones override earlier ones, except that collections accumulate."""
    base_options = step if "collections" in step else definition
    collection_lists = (run.get("collections"), base_options.get("collections"), step.get("additionalCollections"))
    names = [
        n
        for collection_list in (*collection_lists, flow.get("collections"))
        for n in parse_value(Strings, collection_list, f"{location}: collections")
    ]
    return definition | flow | step | run | {"collections": list(dict.fromkeys(names))}
