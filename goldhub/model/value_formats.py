"""Parsers of phone numbers, email addresses, countries and other formatted values.

Each parser returns the standard form of `text`, or None if `text` is not of its format. Its second parameter is a
country, in any spelling that `parse_country` accepts, or the scheme of an identifier; it is empty if there is none.
Libraries are imported on first use, because most mappings need none of them.
"""

import gettext
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

from goldhub.common.errors import ProjectError
from goldhub.common.unicode_folding import fold_to_alphanumeric

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

Parser = Callable[[str, str], str | None]

# A subset of the valid addresses, which spares most values the 50 microseconds of email-validator.
PLAIN_EMAIL_PATTERN = (
    r"[A-Za-z0-9_+'-]+(?:\.[A-Za-z0-9_+'-]+)*@(?:[A-Za-z0-9]+(?:-[A-Za-z0-9]+)*\.)+(?:[A-Za-z]{2,3}|info|example)"
)
MAX_PLAIN_EMAIL_LENGTH = 63  # within every limit on the length of a part

_HOST_PATTERN = re.compile(r"(?:[^\W_](?:[\w-]*[^\W_])?\.)+[^\W\d_][\w-]*[^\W_]")
_COUNTRY_NAME_LANGUAGES = (
    *("de", "fr", "es", "it", "pt", "pt_BR", "nl", "sv", "da", "nb_NO", "fi", "pl", "cs", "sk", "hu", "ro", "hr"),
    *("el", "tr", "ru", "uk", "ar", "he", "ja", "ko", "zh_CN", "zh_TW", "th", "vi", "id"),
)
# Common names that ISO 3166 lacks.
_COUNTRY_ALIASES = {
    "GB": ("UK", "Great Britain", "Britain", "England", "Scotland", "Wales", "Northern Ireland", "Großbritannien"),
    "NL": ("Holland", "The Netherlands"),
    "IE": ("Republic of Ireland",),
    "RU": ("Russia", "Россия", "Russland"),
    "TR": ("Turkey",),
    "KR": ("Republic of Korea",),
    "CI": ("Ivory Coast",),
    "AE": ("UAE",),
}


def parse_country(text: str, _: str = "") -> str | None:
    """Return the ISO 3166-1 alpha-2 code for a country's code or name."""
    name = fold_to_alphanumeric(text)
    return (_load_country_codes().get(name) or _load_translated_country_codes().get(name)) if name else None


@cache
def _load_country_codes() -> dict[str, str]:
    import pycountry

    names = [(name, country.alpha_2) for country in pycountry.countries for key, name in country if key != "flag"]
    names += [(name, code) for code, aliases in _COUNTRY_ALIASES.items() for name in aliases]
    return {fold_to_alphanumeric(name): code for name, code in names}


@cache
def _load_translated_country_codes() -> dict[str, str]:
    import pycountry

    codes: dict[str, str] = {}
    for language in _COUNTRY_NAME_LANGUAGES:
        translation = gettext.translation("iso3166-1", pycountry.LOCALES_DIR, [language], fallback=True)
        for country in pycountry.countries:
            for name in (value for key, value in country if key.endswith("name")):
                codes.setdefault(fold_to_alphanumeric(translation.gettext(name)), country.alpha_2)
    return codes


def parse_state(text: str, country: str) -> str | None:
    """Return the ISO 3166-2 code of a subdivision of `country`, without the country prefix: "OH" for "Ohio"."""
    return _load_state_codes(country).get(fold_to_alphanumeric(text))


@lru_cache(1024)
def _load_state_codes(country: str) -> dict[str, str]:
    import pycountry

    subdivisions = pycountry.subdivisions.get(country_code=parse_country(country) or "") or ()
    # A top-level subdivision overrides a lower one of the same name.
    ordered = sorted(subdivisions, key=lambda subdivision: (subdivision.parent_code is None, subdivision.code))
    return {
        fold_to_alphanumeric(name): subdivision.code[3:]
        for subdivision in ordered
        for name in (subdivision.code, subdivision.code[3:], subdivision.name.partition(" [")[0])
    }


def parse_postcode(text: str, country: str) -> str | None:
    """Return the postcode in upper case, with the separators of `country`. Without its rules, only the case changes."""
    patterns, templates = _load_postcode_rules(country)
    text = " ".join(text.upper().split())
    if not patterns:
        return text or None
    compact = re.sub(r"[ -]", "", text)
    for candidate in (templates.get(len(compact), "").format(*compact), text):
        if candidate and all(pattern.fullmatch(candidate) for pattern in patterns):
            return candidate
    return None


@lru_cache(1024)
def _load_postcode_rules(country: str) -> tuple[list[re.Pattern[str]], dict[int, str]]:
    """Return the patterns of a postcode in `country`, and by number of characters a format string with separators."""
    from i18naddress import get_validation_rules

    with suppress(ValueError):  # a country without address data
        if code := parse_country(country):
            rules = get_validation_rules({"country_code": code})
            templates = [re.sub(r"[^ -]", "{}", example) for example in reversed(rules.postal_code_examples)]
            return rules.postal_code_matchers, {template.count("{}"): template for template in templates}
    return [], {}


def _parse_phone_number(text: str, country: str) -> PhoneNumber | None:
    import phonenumbers

    try:
        return phonenumbers.parse(text, parse_country(country))
    except phonenumbers.NumberParseException:
        return None


def parse_phone(text: str, country: str) -> str | None:
    """Return the E.164 form of a number that has a possible length. `country` applies if it has no calling code."""
    import phonenumbers

    number = _parse_phone_number(text, country)
    if not number or phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return None
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)


def is_assigned_phone(text: str, country: str) -> bool:
    """Return whether the number is in a range that the numbering plan of its country assigns."""
    import phonenumbers

    return bool((number := _parse_phone_number(text, country)) and phonenumbers.is_valid_number(number))


def parse_email(text: str, _: str = "") -> str | None:
    """Return the address in lowercase, without a display name or `mailto:`. No DNS query is made."""
    from email_validator import EmailNotValidError, validate_email

    text = re.sub(r"(?i)^mailto:", "", text.strip())
    if len(text) <= MAX_PLAIN_EMAIL_LENGTH and re.fullmatch(PLAIN_EMAIL_PATTERN, text):
        return text.lower()
    try:
        return validate_email(text, check_deliverability=False, allow_display_name=True).normalized.lower()
    except EmailNotValidError:
        return None


def parse_domain(text: str, _: str = "") -> str | None:
    """Return the registrable domain of a URL, host name or email address: "acme.co.uk" for "www.acme.co.uk/shop"."""
    try:
        host = urlsplit(text.strip() if "://" in text else f"//{text.strip()}").hostname or ""
    except ValueError:
        return None
    host = host.removesuffix(".")
    return _load_public_suffixes().privatesuffix(host) if len(host) < 254 and _HOST_PATTERN.fullmatch(host) else None


@cache
def _load_public_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


def parse_vat(text: str, country: str) -> str | None:
    """Return the compact VAT number with its country prefix. `country` applies if `text` has no prefix."""
    prefixed_text = (code := parse_country(country)) and code + text.strip()
    return parse_identifier(text, "vatin") or (parse_identifier(prefixed_text, "vatin") if prefixed_text else None)


def parse_identifier(text: str, scheme: str) -> str | None:
    """Return the compact form of an identifier whose check digits are right."""
    from stdnum.exceptions import ValidationError

    try:
        return load_identifier_scheme(scheme).validate(text)
    except ValidationError:
        return None


@cache
def load_identifier_scheme(scheme: str) -> Any:
    """Return the python-stdnum module named `scheme`, such as "iban" or "us.ssn"."""
    with suppress(ImportError):
        if re.fullmatch(r"[a-z]\w*(\.[a-z]\w*)?", scheme):
            module = import_module(f"stdnum.{scheme}")
            if hasattr(module, "validate"):
                return module
    raise ProjectError(
        f"Unknown identifier scheme {scheme!r}; expected a python-stdnum module such as 'iban', 'lei' or 'us.ssn'."
    )


def convert_name_case(text: str, _: str = "") -> str:
    """Return a person's name in mixed case: "Ronald McDonald". A name already in mixed case is unchanged."""
    import nameparser

    if not (text.isupper() or text.islower()):
        return text
    # Rendering the parsed name would reorder "Smith, John", so the tokens are replaced in place.
    tokens = sorted((token for token in nameparser.parse(text).capitalized().tokens if token.span), key=_get_start)
    for token in reversed(tokens):
        text = text[: token.span.start] + token.text + text[token.span.end :]  # type: ignore[union-attr]
    return text


def _get_start(token: Any) -> int:
    return token.span.start


def map_distinct_values[Result](
    function: Callable[[str, str], Result], values: pa.Array, argument: pa.Array | str, result_type: pa.DataType
) -> pa.Array:
    """Return `function(value, argument)` for each row, with one call per distinct pair. A null value gives null."""
    encoded = values.dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    if isinstance(argument, str):
        return pa.array([function(text, argument) for text in texts], result_type).take(encoded.indices)
    encoded_arguments = argument.fill_null("").dictionary_encode()
    arguments = encoded_arguments.dictionary.to_pylist()
    value_codes = encoded.indices.fill_null(-1).to_numpy().astype(np.int64)
    pair_codes, indices = np.unique(
        value_codes * len(arguments) + encoded_arguments.indices.to_numpy(), return_inverse=True
    )
    results = [
        function(texts[code // len(arguments)], arguments[code % len(arguments)]) if code >= 0 else None
        for code in pair_codes.tolist()
    ]
    return pa.array(results, result_type).take(indices)
