"""Settings of the `auto` matcher: the `auto` object of a match step. Every option is optional."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator
from pydantic.alias_generators import to_snake

from goldhub.common.errors import ProjectError, format_suggestion
from goldhub.model.option_keys import get_fields_by_key, parse_strictly
from goldhub.model.option_types import (
    FULL_READ,
    JSON_TEXT,
    ONE_OR_MANY,
    Bool,
    Options,
    Strings,
    Text,
    expect,
    match_choice,
)

AUTO_COLUMN_TYPES = ("name", "text", "address", "email", "code", "phone", "date", "number", "year", "coordinate")


Probability = Annotated[float, Field(gt=0, lt=1), expect("a probability above 0 and below 1")]
_ColumnType = Annotated[Text, AfterValidator(lambda value: match_choice(value, AUTO_COLUMN_TYPES))]
_ColumnRules = Annotated[tuple[Strings, ...], ONE_OR_MANY, AfterValidator(lambda rules: tuple(filter(None, rules)))]


class AutoOptions(Options):
    """The keys of the `auto` object, one for each field of `AutoSettings`."""

    default_request_access = FULL_READ
    key_separator = "."

    ignore: Strings = ()
    kinds: Annotated[Mapping[str, _ColumnType], JSON_TEXT] = {}
    merge_threshold: Probability = 0.5
    review_threshold: Probability = Field(default_factory=lambda values: min(values["merge_threshold"], 0.2))
    never_merge_when_different: Strings = ()
    always_merge_when_same: _ColumnRules = ()
    unique_sources: Annotated[Bool | Strings, Field(union_mode="left_to_right"), expect("true or a list")] = False

    @field_validator("review_threshold")
    @classmethod
    def _check_threshold_order(cls, review_threshold: float, info: ValidationInfo) -> float:
        if review_threshold > (merge_threshold := info.data.get("merge_threshold", 1)):
            raise ValueError(f"must not be above mergeThreshold, which is {merge_threshold}.")
        return review_threshold


@dataclass(frozen=True)
class AutoSettings:
    ignore: tuple[str, ...] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    merge_threshold: float = 0.5
    review_threshold: float = 0.2
    never_merge_when_different: tuple[str, ...] = ()  # any one of these columns
    always_merge_when_same: tuple[tuple[str, ...], ...] = ()  # all the columns of any one rule
    unique_sources: bool | tuple[str, ...] = False  # the sources that hold no entity twice; True for all

    @classmethod
    def from_options(cls, options: Any, location: str = "auto") -> Self:
        """Parse the step's `auto` object. Raise one ProjectError that lists every invalid option."""
        return cls(**dict(parse_strictly(AutoOptions, options, location)))

    def to_options(self) -> dict[str, Any]:
        """Return the `auto` object that `from_options` parses."""
        return {key: getattr(self, to_snake(key)) for key in get_fields_by_key(AutoOptions)}

    def is_unique_source(self, source: str | None) -> bool:
        return self.unique_sources if isinstance(self.unique_sources, bool) else source in self.unique_sources

    def add_unique_sources(self, sources: bool | str | Collection[str]) -> Self:
        """Return these settings with `sources` unique too."""
        if isinstance(sources, bool) or self.unique_sources is True:
            return replace(self, unique_sources=sources is True or self.unique_sources)
        names = (*(self.unique_sources or ()), *([sources] if isinstance(sources, str) else sources))
        return replace(self, unique_sources=tuple(dict.fromkeys(names)) or False)

    def describe_unknown_sources(self, sources: Collection[str]) -> list[str]:
        """Return a message for each unique source that is not one of `sources`."""
        return [
            f'No record has the unique source "{name}".{format_suggestion(name, sources)}'
            for name in (() if isinstance(self.unique_sources, bool) else self.unique_sources)
            if name not in sources
        ]

    @property
    def constraint_columns(self) -> list[str]:
        must_link_columns = (column for rule in self.always_merge_when_same for column in rule)
        return sorted({*self.never_merge_when_different, *must_link_columns})

    def check_columns(self, columns: Collection[str], location: str = "auto") -> None:
        """Raise ProjectError if an option names a column not in `columns`; a misspelling would silently disable its
        rule.
        """
        unknown_columns = sorted({*self.ignore, *self.kinds, *self.constraint_columns} - set(columns))
        if unknown_columns:
            errors = (
                f'{location}: there is no column "{name}".{format_suggestion(name, columns)}'
                for name in unknown_columns
            )
            raise ProjectError("\n".join(errors))
