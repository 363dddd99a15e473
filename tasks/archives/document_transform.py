"""A project's document transforms: `transform(context, params, content)`, as in MarkLogic."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from goldhub.common.errors import InputError, ProjectError, UsageError, format_suggestion
from goldhub.jobs.content import decode_value, encode_value
from goldhub.model.document import Document
from goldhub.model.envelope import check_uri
from goldhub.model.metadata_xml import parse_permission_pairs, parse_quality
from goldhub.model.module_loader import describe_user_error, find_function, load_module
from goldhub.model.project import Project

TRANSFORMS_DIRECTORY = "src/main/ml-modules/transforms"

_MEDIA_TYPES = {"json": "application/json", "xml": "application/xml", "text": "text/plain"}


class DocumentTransform:
    def __init__(self, project: Project | None, name: str, params: Mapping[str, str]) -> None:
        if project is None:
            raise UsageError("`transform=` needs the project that holds it. Name one with `project=`.")
        directory = project.root / TRANSFORMS_DIRECTORY
        files = {file.stem: file for file in directory.glob("*.py")}
        if name not in files:
            raise ProjectError(
                f"There is no such transform. Write {TRANSFORMS_DIRECTORY}/{name}.py.{format_suggestion(name, files)}"
            )
        if not (function := find_function(load_module(directory, files[name]), "transform")):
            raise ProjectError(f"{TRANSFORMS_DIRECTORY}/{name}.py must define transform(context, params, content).")
        self.name, self._function, self._params = name, function, params

    def __call__(self, document: Document) -> Document:
        """Return the transformed `document`, whose format follows from the type of the result.

        Raise InputError if the transform fails.
        """
        context: dict[str, Any] = {
            "uri": document.uri,
            "inputType": _MEDIA_TYPES.get(document.format, "application/octet-stream"),
            "collections": list(document.collections),
            "permissions": deepcopy(document.permissions),
            "metadata": dict(document.metadata),
            "quality": document.quality,
        }
        try:
            if (content := self._function(context, dict(self._params), decode_value(document))) is None:
                raise InputError("it must return the content.")
            value, document_format = encode_value(content)
            check_uri(uri := str(context["uri"]))
            grants = [
                (str(role), capability)
                for role, capabilities in context["permissions"].items()
                for capability in capabilities
            ]
            return replace(
                document,
                uri=uri,
                value=value,
                format=document_format,
                collections=list(map(str, context["collections"])),
                permissions=parse_permission_pairs(grants),
                metadata={str(key): str(text) for key, text in context["metadata"].items()},
                quality=parse_quality(str(context["quality"])),
            )
        except (Exception, SystemExit) as error:
            raise InputError(f"The transform {self.name} failed: {describe_user_error(error)}") from None
