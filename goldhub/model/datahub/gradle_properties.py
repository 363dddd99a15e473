"""Gradle's project properties, and the `%%token%%` references to them in project files."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from goldhub.common.errors import ProjectError, format_suggestion

_TOKEN_PATTERN = re.compile(r"%%([A-Za-z][\w.-]*)%%", re.ASCII)
# Data Hub defines these even if no file does.
_DEFAULT_PROPERTIES = {
    "mlStagingDbName": "data-hub-STAGING",
    "mlFinalDbName": "data-hub-FINAL",
    "mlJobDbName": "data-hub-JOBS",
    "mlFlowOperatorRole": "flow-operator-role",
    "mlFlowDeveloperRole": "flow-developer-role",
}


def get_property_files(root: Path) -> list[Path]:
    """Return gradle.properties and the file of the current environment, which overrides it. They need not exist."""
    environment = os.environ.get("GOLDHUB_ENVIRONMENT") or "local"
    return [root / "gradle.properties", root / f"gradle-{environment}.properties"]


def read_gradle_properties(root: Path) -> dict[str, str]:
    base_properties, environment_properties = (read_properties(file, root) for file in get_property_files(root))
    return _DEFAULT_PROPERTIES | base_properties | environment_properties


def read_properties(file: Path, root: Path) -> dict[str, str]:
    """Return the entries of the Java properties `file`, or none if it does not exist. `root` is the project's."""
    if not file.is_file():
        return {}
    import javaproperties

    try:
        return {key: value.strip() for key, value in javaproperties.loads(file.read_text("utf-8-sig")).items()}
    except ValueError as error:
        location = file.relative_to(root).as_posix()
        raise ProjectError(f"{location}: this is not a Java properties file in UTF-8: {error}.") from None


def substitute_tokens(text: str, properties: Mapping[str, str], location: str, *, is_json: bool = False) -> str:
    """Return `text` with each `%%name%%` replaced by `properties[name]`. Raises ProjectError for unknown names."""
    errors = [
        f"{location}: gradle.properties does not define the token %%{name}%%.{format_suggestion(name, properties)}"
        for name in dict.fromkeys(_TOKEN_PATTERN.findall(text))
        if name not in properties
    ]
    if errors:
        raise ProjectError("\n".join(errors))
    return _TOKEN_PATTERN.sub(
        lambda token: json.dumps(properties[token[1]])[1:-1] if is_json else properties[token[1]], text
    )
