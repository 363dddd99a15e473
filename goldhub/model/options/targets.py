"""The keys with which match and merge options name a property or a function."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated

from pydantic import Field

from goldhub.model.option_types import FULL_READ, MODULE, ONE_OR_MANY, Object, Options, Text


class TargetOptions(Options):
    default_request_access = FULL_READ

    entity_property_path: Text = ""
    localname: Text = ""
    document_xpath: Text = Field("", alias="documentXPath")
    namespaces: Object = {}


class FunctionOptions(Options):
    ignored_keys = {"namespace"}

    path: Annotated[Text, MODULE] = ""
    function: Text = ""


Functions = Annotated[tuple[FunctionOptions, ...], ONE_OR_MANY]
