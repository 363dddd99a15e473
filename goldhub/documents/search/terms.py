"""The terms under which a value is indexed for ranked search. Stored segments depend on these functions."""

import re

from goldhub.common.unicode_folding import fold_text

NUMBER_MARKER = "#"
MIN_NUMBER_DIGITS = 7
_MAX_NUMBER_DIGITS = 15  # E.164
_MAX_WORD_LENGTH = 64
_MAX_COMPACT_LENGTH = 16
_UNSPACED_SCRIPTS = "\u3040-\u9fff\U00020000-\U0003ffff"  # each character is a word
_WORD_PATTERN = re.compile(rf"[^\W_{_UNSPACED_SCRIPTS}]{{1,{_MAX_WORD_LENGTH}}}|[{_UNSPACED_SCRIPTS}]")
_ASCII_WORD_PATTERN = re.compile(rf"[a-z0-9]{{1,{_MAX_WORD_LENGTH}}}")  # equivalent for ASCII, and faster
_NUMBER_PATTERN = re.compile(r"([\W\d]{7,40})(?:(?:x|ext)\W*\d+)?", re.IGNORECASE)
_DIGIT_PATTERN, _NON_DIGIT_PATTERN = re.compile(r"\d"), re.compile(r"\(0\)|\D")


def split_words(text: str) -> list[str]:
    """Return the words of `text`, without case or accents."""
    return _ASCII_WORD_PATTERN.findall(text.lower()) if text.isascii() else _WORD_PATTERN.findall(fold_text(text))


def build_compact_term(words: list[str]) -> str | None:
    """Return the concatenated `words` of a short code, so that "LS1 4AB" equals "LS14AB". None for other values."""
    compact_term = "".join(words)
    is_code = len(words) > 1 and len(compact_term) <= _MAX_COMPACT_LENGTH and _DIGIT_PATTERN.search(compact_term)
    return compact_term if is_code else None


def build_number_term(text: str) -> str | None:
    """Return the marker and the reversed digits of a long number, or None if `text` is not one.

    Formats of a phone number differ in their leading digits, so one format's term is a prefix of the other's.
    """
    if not (number_match := _NUMBER_PATTERN.fullmatch(text)):
        return None
    digits = _NON_DIGIT_PATTERN.sub("", number_match[1]).lstrip("0")
    return NUMBER_MARKER + digits[::-1] if MIN_NUMBER_DIGITS <= len(digits) <= _MAX_NUMBER_DIGITS else None
