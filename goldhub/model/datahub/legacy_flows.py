"""Data Hub 4's input and harmonize flows, each read as a flow of one step."""

import json
from pathlib import Path
from typing import Any

from goldhub.model.datahub.gradle_properties import read_gradle_properties, read_properties, substitute_tokens

FLOW_DIRECTORY_PATTERNS = ("plugins/entities/*/input/*/", "plugins/entities/*/harmonize/*/")
LEGACY_DEFINITION_NAMES = {"input": "legacy-input", "harmonize": "legacy-harmonize"}

_PLUGINS = {
    "main": "main",
    "content": "createContent",
    "headers": "createHeaders",
    "triples": "createTriples",
}
_HARMONIZE_PLUGINS = _PLUGINS | {"collector": "collect", "writer": "write"}
_CODE_SUFFIXES = (".py", ".sjs", ".mjs", ".xqy")


def find_flow_directories(root: Path) -> dict[str, Path]:
    """Return the legacy flow directories by flow name, or by `Entity.type.name` where two flows share a name."""
    directories = [
        directory
        for pattern in FLOW_DIRECTORY_PATTERNS
        for directory in sorted(root.glob(pattern))
        if directory.is_dir()
    ]
    directories = [
        directory for directory in directories if directory.name != "REST" and not directory.name.startswith((".", "_"))
    ]
    names = [directory.name for directory in directories]
    return {f.name if names.count(f.name) == 1 else ".".join(f.parts[-3:]): f for f in directories}


def read_legacy_flow(directory: Path, root: Path) -> dict[str, Any]:
    """Return the flow in `directory` in the format of a flow file.

    Further keys of its properties file become options.
    """
    entity, flow_type, name = directory.parts[-3:]
    file = directory / f"{name}.properties"
    gradle_properties, location = read_gradle_properties(root), file.relative_to(root).as_posix()
    settings = {
        key: substitute_tokens(text, gradle_properties, location)
        for key, text in read_properties(file, root).items()
        if text
    }
    plugins = _PLUGINS if flow_type == "input" else _HARMONIZE_PLUGINS
    options = {
        "entity": entity,
        "flow": name,
        "flowType": flow_type,
        "dataFormat": "json",
        "outputFormat": settings.get("dataFormat", "json"),
        "collections": [entity, name, flow_type] if flow_type == "input" else [entity],
        "sourceQuery": f"cts.collectionQuery({json.dumps(entity)})",
        "plugins": {
            function: _find_plugin_module(directory, stem, settings.get(f"{stem}Module"), root)
            for stem, function in plugins.items()
        },
    }
    step = {
        "name": name,
        "stepDefinitionName": LEGACY_DEFINITION_NAMES[flow_type],
        "stepDefinitionType": "ingestion" if flow_type == "input" else "custom",
        "modulePath": "/" + directory.relative_to(root / "plugins").as_posix(),
        "options": options | settings,
    }
    return {"steps": {"1": step}}


def _find_plugin_module(directory: Path, stem: str, configured_path: str | None, root: Path) -> str | None:
    """Return the module path of the plugin `stem` in any supported language, or None."""
    if configured_path:
        return (
            configured_path
            if configured_path.startswith("/")
            else f"/{(directory / configured_path).relative_to(root / 'plugins').as_posix()}"
        )
    for suffix in _CODE_SUFFIXES:
        for file in (directory / f"{stem}{suffix}", directory / stem / f"{stem}{suffix}"):
            if file.is_file():
                return "/" + file.relative_to(root / "plugins").as_posix()
    return None
