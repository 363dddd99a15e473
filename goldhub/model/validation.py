"""The validation rules of a property, and their evaluation on a column of values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray
from goldhub.common.errors import ProjectError
from goldhub.model import value_formats
from goldhub.model.options.artifacts import ValidationOptions

_PHONE_SYNTAX = r"(?i)\(?\+?(?:[-. ()/]*\d){7,17}\)?(?:,? *(?:x|ext\.?|#) *\d{1,6})?"
_NUMBER_SYNTAX = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_MONTH_AND_DAY = r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_MULTIPLE_OF_4 = r"(?:0[48]|[2468][048]|[13579][26])"
_LEAP_DAY = rf"(?:\d\d{_MULTIPLE_OF_4}|{_MULTIPLE_OF_4}00)-02-29"
_DATE_SYNTAX = rf"(?:\d{{4}}-(?:{_MONTH_AND_DAY})|{_LEAP_DAY})(?:[T ]\d\d:\d\d.*|Z|[-+]\d\d:\d\d)?"

_CHECKS: dict[str, Callable[[str, str], object]] = {
    "email": value_formats.parse_email,
    "phone": value_formats.is_assigned_phone,
    "country": value_formats.parse_country,
    "state": value_formats.parse_state,
    "postcode": value_formats.parse_postcode,
    "domain": value_formats.parse_domain,
    "vat": value_formats.parse_vat,
    "id": value_formats.parse_identifier,
}
_FORMATS_WITH_COUNTRY = ("phone", "state", "postcode", "vat")


@dataclass(frozen=True)
class ValidationRule:
    """Conditions that every value of a property must meet. The fields are those of `ValidationOptions`."""

    required: bool = False
    pattern: str = ""
    minimum: float | str | None = None
    maximum: float | str | None = None
    allowed_values: tuple[str, ...] = ()
    format: str | None = None
    scheme: str = ""
    country: str = ""
    country_property: str = ""
    on_failure: str = "flag"

    @classmethod
    def from_options(cls, options: ValidationOptions, location: str) -> ValidationRule:
        rule = cls(**options.model_dump())
        try:
            rule._check_settings()
        except ProjectError as error:
            raise ProjectError(f"{location}: {error}") from None
        return rule

    def _check_settings(self) -> None:
        has_country = bool(self.country or self.country_property)
        if self.format in ("state", "postcode") and not has_country:
            raise ProjectError(f"format {self.format!r} needs country or countryProperty.")
        if has_country and self.format not in _FORMATS_WITH_COUNTRY:
            raise ProjectError(f"country and countryProperty need a format of {', '.join(_FORMATS_WITH_COUNTRY)}.")
        if self.country and not value_formats.parse_country(self.country):
            raise ProjectError(f"invalid country {self.country!r}; expected an ISO 3166 code such as 'GB'.")
        if bool(self.scheme) != (self.format == "id"):
            raise ProjectError("format 'id' and scheme, such as 'iban', must be set together.")
        if self.scheme:
            value_formats.load_identifier_scheme(self.scheme)
        for bound in (self.minimum, self.maximum):
            if isinstance(bound, str) and _parse_dates(pa.array([bound])).null_count:
                raise ProjectError(f"invalid minimum or maximum {bound!r}; expected a number or an ISO 8601 date.")
        try:
            _match_fully(pa.array([""]), self.pattern)
        except pa.ArrowInvalid as error:
            raise ProjectError(f"invalid pattern {self.pattern!r}; expected RE2 syntax. {error}") from None

    def find_violations(self, values: pa.Array, countries: pa.Array | None = None) -> dict[str, BoolArray]:
        """Return, by the name of each condition, the mask of `values` that fail it.

        `values` are trimmed and not blank. `countries` has the `country_property` of each value's record.
        """
        is_valid: dict[str, pa.Array] = {}
        if self.pattern:
            is_valid["pattern"] = _match_fully(values, self.pattern)
        if self.allowed_values:
            is_valid["allowedValues"] = pc.is_in(values, pa.array(self.allowed_values))
        for name, bound, compare in (
            ("minimum", self.minimum, pc.greater_equal),
            ("maximum", self.maximum, pc.less_equal),
        ):
            if isinstance(bound, str):
                is_valid[name] = compare(_parse_dates(values), _parse_dates(pa.array([bound]))[0])
            elif bound is not None:
                numbers = pc.if_else(_match_fully(values, _NUMBER_SYNTAX), values, None).cast(pa.float64())
                is_valid[name] = compare(numbers, bound)
        if self.format:
            is_valid[self.format] = self._check_format(values, countries)
        return {name: ~mask.fill_null(False).to_numpy(zero_copy_only=False) for name, mask in is_valid.items()}

    def _check_format(self, values: pa.Array, countries: pa.Array | None) -> pa.Array:
        if self.format == "date":
            return _match_fully(values, _DATE_SYNTAX)
        arguments = pa.repeat(self.scheme or self.country, len(values))
        arguments = arguments if countries is None else pc.coalesce(countries, arguments)
        is_valid, needs_check = pa.repeat(True, len(values)), np.ones(len(values), bool)
        if self.format == "email":
            is_short = pc.less_equal(pc.binary_length(values), value_formats.MAX_PLAIN_EMAIL_LENGTH)
            is_plain = pc.and_(is_short, _match_fully(values, value_formats.PLAIN_EMAIL_PATTERN))
            needs_check = ~is_plain.to_numpy(zero_copy_only=False)
        elif self.format in ("phone", "state"):
            # Without a country there is no numbering plan or list of states to check against.
            needs_check = pc.not_equal(arguments, "").to_numpy(zero_copy_only=False)
            is_valid = _match_fully(values, _PHONE_SYNTAX) if self.format == "phone" else is_valid
        check = _CHECKS[self.format or ""]
        results = value_formats.map_distinct_values(
            lambda text, argument: bool(check(text, argument)),
            values.filter(needs_check),
            arguments.filter(needs_check),
            pa.bool_(),
        )
        return pc.replace_with_mask(is_valid, needs_check, results)


def _match_fully(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def _parse_dates(values: pa.Array) -> pa.Array:
    """Return the date of each ISO 8601 date or time in `values` as text, which sorts as dates do, or null."""
    return pc.if_else(_match_fully(values, _DATE_SYNTAX), pc.utf8_slice_codeunits(values, 0, 10), None)
