"""Values that users and systems enter in place of a missing value."""

from goldhub.common.unicode_folding import fold_to_alphanumeric

PLACEHOLDERS = (
    *("", "n/a", "nan", "null", "none", "nil", "unknown", "unk", "undefined", "unspecified", "missing"),
    *("not known", "not available", "not applicable", "not given", "not provided", "not specified"),
    *("tbd", "tba", "tbc", "test", "dummy", "no data", "no name", "no email", "no mail", "no reply", "no phone"),
    *("unbekannt", "keine", "keine Angabe", "k. A.", "inconnu", "inconnue", "aucun", "non renseigné"),
    *("desconocido", "sin datos", "ninguno", "desconhecido", "não informado", "sconosciuto", "onbekend"),
    *("n.v.t.", "okänd", "ukendt", "ukjent", "tuntematon", "nieznany", "brak danych", "neznámý", "bilinmiyor"),
    *("неизвестно", "нет данных", "н/д", "невідомо", "άγνωστο", "غير معروف", "不明", "未知", "不详", "미상"),
    *("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01", "9999-12-31"),
    *("01/01/1900", "123456789", "1234567890", "0123456789", "01234567890"),
    *("x" * count for count in range(3, 13)),
    *("0" * count for count in range(5, 17)),
    *("9" * count for count in range(9, 17)),
)
# Marks a value as retired, wherever it occurs in it: "Acme Ltd - DO NOT USE".
DO_NOT_USE_PATTERN = r"(?i)do[-_. ]*n[o'’]?t[-_. ]*use|nicht (mehr )?(verwenden|benutzen)|ne (pas|plus) utiliser"
_FOLDED_PLACEHOLDERS = frozenset(map(fold_to_alphanumeric, PLACEHOLDERS))


def is_placeholder(text: str) -> bool:
    """Return whether the letters and digits of `text` are those of a placeholder, or `text` has none."""
    return fold_to_alphanumeric(text) in _FOLDED_PLACEHOLDERS
