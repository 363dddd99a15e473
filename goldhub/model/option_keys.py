"""Traversal of the keys in a project file. A key is declared by a model, listed as ignored, or unknown."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, get_args

from pydantic.fields import FieldInfo

from goldhub.common.errors import ProjectError, format_suggestion
from goldhub.model.option_types import MODULE, Nested, Objects, Options, RequestAccess, parse_value


@dataclass(frozen=True)
class OptionKey:
    name: str
    value: Any
    model: type[Options]  # of the object that contains the key
    location: str  # of that object

    @property
    def field(self) -> FieldInfo | None:
        return get_fields_by_key(self.model).get(self.name)

    @property
    def request_access(self) -> RequestAccess | None:
        """None if no field declares the key."""
        if self.field is None:
            return None
        declared_access = (item for item in self.field.metadata if isinstance(item, RequestAccess))
        return next(declared_access, self.model.default_request_access)

    @property
    def names_module(self) -> bool:
        return bool(self.value) and self.request_access is MODULE

    @property
    def is_unknown(self) -> bool:
        is_blank = self.value in (None, "", [], {})
        return not (self.field or is_blank or self.name in get_ignored_keys(self.model))

    @property
    def is_probable_typo(self) -> bool:
        return bool(get_close_matches(self.name, get_fields_by_key(self.model), cutoff=0.85))

    def format_error(self) -> str:
        suggestion = format_suggestion(self.name, get_fields_by_key(self.model))
        return f'{self.location} has no {self.model.key_label} "{self.name}".{suggestion}'


@cache
def get_fields_by_key(model: type[Options]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


@cache
def get_ignored_keys(model: type[Options]) -> frozenset[str]:
    return frozenset(key for base in model.__mro__ for key in vars(base).get("ignored_keys", ()))


def iter_option_keys(model: type[Options], raw: Any, location: str) -> Iterator[OptionKey]:
    """Yield the keys of `raw` and of every object below it that has a model, breadth first.

    A value of the wrong type is skipped, since `Options.parse` reports it.
    """
    pending = deque((model, item, location) for item in _get_objects(raw))
    while pending:
        object_model, raw_object, object_location = pending.popleft()
        for name, value in raw_object.items():
            yield (key := OptionKey(name, value, object_model, object_location))
            if key.field and (nested := _get_nested(key.field)) and nested.applies_to(raw_object):
                pending += ((nested.get_model(), *child) for child in _iter_children(key, nested))


def find_key_errors(model: type[Options], raw: Any, location: str) -> list[str]:
    """Return an error message for each unknown key in `raw`, at any depth."""
    return [key.format_error() for key in iter_option_keys(model, raw, location) if key.is_unknown]


def parse_strictly[Model: Options](model: type[Model], raw: Any, location: str) -> Model:
    """Return `model.parse(raw, location)`, but report unknown keys as well as invalid values."""
    errors = find_key_errors(model, raw, location)
    try:
        options = model.parse(raw, location)
    except ProjectError as error:
        errors.append(str(error))
    if errors:
        raise ProjectError("\n".join(errors))
    return options


def _get_nested(field: FieldInfo) -> Nested | None:
    for item in field.metadata:
        if isinstance(item, Nested):
            return item
    for annotation in (field.annotation, *get_args(field.annotation)):
        if isinstance(annotation, type) and issubclass(annotation, Options):
            return Nested(lambda: annotation)  # noqa: B023
    return None


def _iter_children(key: OptionKey, nested: Nested) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield (object, location) for each object in the value of `key`."""
    for number, child in enumerate(_get_objects(key.value), 1):
        label = f"{nested.item_label} {number}" if nested.item_label else key.name
        if nested.is_keyed_by_name:
            for name, entry in child.items():
                yield from ((item, f"{key.location}: {name}") for item in _get_objects(entry))
        else:
            yield child, f"{key.location}: {label}"


def _get_objects(value: Any) -> list[dict[str, Any]]:
    try:
        return parse_value(Objects, value, "")
    except ProjectError:
        return []
