"""The base model and the field types of project file options.

Data Hub's files are loosely typed: numbers and flags may be text, an object may be JSON text, and a blank is unset.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, ClassVar, Self

import orjson
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails, PydanticUseDefault

from goldhub.common.errors import ProjectError


class RequestAccess(Enum):
    """Field metadata: which users may set the option in an HTTP request."""

    ANY_USER = auto()
    FULL_READ = auto()
    """The option changes what is read, how it is compared, or who may read the result."""
    FULL_READ_FOR_FILES = auto()
    """With another value, the PII in a project's files would appear under names that are not redacted."""
    NEVER = auto()
    MODULE = auto()
    """Like NEVER. The value is the path of a project module, which may read options that no model declares."""


ANY_USER, FULL_READ, FULL_READ_FOR_FILES, NEVER, MODULE = RequestAccess


@dataclass(frozen=True)
class Nested:
    """Field metadata: the model of the objects in a field that keeps them as JSON, to be parsed one at a time."""

    get_model: Callable[[], type[Options]]
    item_label: str = ""
    """Errors call the objects of a list "<item_label> 1", "<item_label> 2" and so on."""
    is_keyed_by_name: bool = False
    applies_to: Callable[[dict[str, Any]], bool] = bool
    """Whether the model applies, given the object that holds the field."""


class Options(BaseModel):
    """A JSON object in a project file. A field `max_values` is the key `maxValues`.

    `parse` validates values only, since the hub stores the options of earlier releases. `option_keys` checks keys.
    """

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, validate_by_name=True, defer_build=True)

    ignored_keys: ClassVar[set[str]] = {"description", "$comment", "lang"}
    """Keys that have no effect, in addition to those of the base classes. docs/migration.md lists them all."""
    default_request_access: ClassVar[RequestAccess] = NEVER
    key_label: ClassVar[str] = "option"
    key_separator: ClassVar[str] = ": "

    @classmethod
    def parse(cls, raw: Any, location: str = "") -> Self:
        """Validate `raw`. Raise one ProjectError with a line for each invalid value, prefixed with `location`."""
        try:
            return cls.model_validate(raw, by_name=False)
        except ValidationError as error:
            raise _to_project_error(error.errors(), location, cls.key_separator) from None

    @model_validator(mode="before")
    @classmethod
    def _drop_unset_values(cls, raw: Any) -> dict[str, Any]:
        return {key: value for key, value in _to_object(raw).items() if value is not None and value != ""}


def parse_value(value_type: Any, value: Any, location: str) -> Any:
    """Validate `value` as `value_type`, one of this module's field types."""
    try:
        return _get_adapter(value_type).validate_python(value)
    except ValidationError as error:
        raise _to_project_error(error.errors(), location, ": ") from None


def parse_choice(value: Any, location: str, choices: tuple[str, ...]) -> str:
    """Return the one of `choices` that equals `value`, ignoring case."""
    try:
        return match_choice(value, choices)
    except ValueError as error:
        raise ProjectError(f"{location} {error}") from None


def one_of(*choices: str) -> BeforeValidator:
    """Return field metadata that accepts `choices` in any case. The field must have a default."""

    def validate_choice(value: Any) -> str:
        if not value:
            raise PydanticUseDefault
        return match_choice(value, choices)

    return BeforeValidator(validate_choice)


def expect(description: str) -> WrapValidator:
    """Return field metadata that replaces pydantic's error message with "must be `description`"."""

    def validate_value(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f'must be {description}, not "{value}".') from None

    return WrapValidator(validate_value)


@cache
def _get_adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)


def _to_project_error(errors: Iterable[ErrorDetails], location: str, separator: str) -> ProjectError:
    lines = []
    for error in errors:
        if error["type"] != "default_factory_not_called":  # a consequence of another error
            path = separator.join(part for part in (location, *error["loc"]) if part and isinstance(part, str))
            lines.append(f"{path} {error.get('ctx', {}).get('error', error['msg'])}".lstrip())
    return ProjectError("\n".join(dict.fromkeys(lines)))


def _to_text(value: Any) -> str:
    if isinstance(value, dict | list) and value:
        raise ValueError("must be text.")
    return str(value) if value else ""


def _to_number_text(value: Any) -> str:
    return _to_text(value).strip() or "0"


def _to_object(value: Any) -> dict[str, Any]:
    if isinstance(value, str) and value.strip():
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError:
            raise ValueError("must be a JSON object.") from None
    if value and not isinstance(value, dict):
        raise ValueError("must be a JSON object.")
    return value or {}


def _to_strings(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else _to_text(value).split(",")
    return tuple(dict.fromkeys(filter(None, (_to_text(item).strip() for item in items))))


def _to_list(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if item]


def match_choice(value: Any, choices: tuple[str, ...]) -> str:
    """Like `parse_choice`, but for use in a validator: raises ValueError."""
    text = _to_text(value).strip()
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise ValueError(f'must be one of {", ".join(choices)}, not "{text}".')


ONE_OR_MANY = BeforeValidator(_to_list)
"""Metadata of a sequence field: a single item counts as a list, and blank items are dropped."""
JSON_TEXT = BeforeValidator(_to_object)
"""Metadata of a dict field: the object may be JSON text."""

Text = Annotated[str, BeforeValidator(_to_text)]
Bool = Annotated[bool, expect("one of true, false, 1, 0")]
Number = Annotated[FiniteFloat, BeforeValidator(_to_number_text), expect("a number")]
PositiveInt = Annotated[
    Annotated[int, Field(ge=0)] | None,
    BeforeValidator(_to_number_text),
    AfterValidator(lambda number: number or None),
    expect("a whole number of at least 1"),
]
"""None if the value is zero or unset."""
Strings = Annotated[tuple[str, ...], BeforeValidator(_to_strings)]
"""A list or a comma-separated string, without blanks and duplicates."""
Object = Annotated[dict[str, Any], JSON_TEXT]
Objects = Annotated[list[Object], ONE_OR_MANY]
