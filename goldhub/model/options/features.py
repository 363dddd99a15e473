"""The `features` of a step or of an entity definition."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated

from pydantic import AfterValidator

from goldhub.model.option_types import Bool, Object, Options, Text


class DocPermission(Options):
    enabled: Bool = False
    permissions: Text = ""


def _reject_if_enabled(feature: Object) -> Object:
    if DocPermission.parse({"enabled": feature.get("enabled")}).enabled:
        raise ValueError('is not supported by Goldhub. Remove it, or set "enabled": false.')
    return feature


class Features(Options):
    # Data Hub always enables these, whatever the file says.
    ignored_keys = {"mapping", "provenance", "schemaValidation"}

    doc_permission: DocPermission = DocPermission.model_construct()
    temporal: Annotated[Object, AfterValidator(_reject_if_enabled)] = {}
    protected_collections: Annotated[Object, AfterValidator(_reject_if_enabled)] = {}
