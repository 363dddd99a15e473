"""Unicode folding. Search indexes and blocking keys store hashes of these results, so a change needs a migration."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

_STROKED_LETTERS = str.maketrans("øđłħı", "odlhi")  # they have no decomposition


def fold_text(text: str) -> str:
    """Return `text` without case, accents or compatibility forms: "Straße ﬁ Ø" becomes "strasse fi o"."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text.casefold()).casefold().translate(_STROKED_LETTERS)
    return "".join(character for character in decomposed if not unicodedata.combining(character))


def fold_to_alphanumeric(text: str) -> str:
    """Return the letters and digits of `fold_text(text)`."""
    return re.sub(r"[\W_]", "", fold_text(text))


def fold_letter(character: str) -> str:
    """Return `character` in lowercase without diacritics, as exactly one character, for a lookup table."""
    base, *marks = list(unicodedata.normalize("NFD", character.lower().replace("ς", "σ")))
    return base if all("\u0300" <= mark <= "\u036f" for mark in marks) else character


def fold_non_ascii_case(texts: pa.Array) -> pa.Array:
    """Return `texts` with each non-ASCII value decomposed and in lowercase. Accents and ASCII values are unchanged."""
    is_non_ascii = pc.invert(pc.string_is_ascii(texts))
    if not is_non_ascii.true_count:
        return texts
    normalized = pc.utf8_lower(pc.utf8_normalize(texts.filter(is_non_ascii), "NFKD"))
    for variant, letter in (("’", "'"), ("ς", "σ")):
        normalized = pc.replace_substring(normalized, variant, letter)
    return pc.replace_with_mask(texts, is_non_ascii, normalized)
