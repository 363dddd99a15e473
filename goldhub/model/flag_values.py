"""The spellings of yes and no in flag columns."""

# Each spelling of yes, with the no that is written in the same style.
NEGATIONS = {
    **{"y": "n", "yes": "no", "1": "0", "true": "false", "t": "f", "on": "off", "1.0": "0.0", "-1": "0", "x": "n"},
    **{"j": "n", "ja": "nein", "wahr": "falsch", "oui": "non", "o": "n", "vrai": "faux", "s": "n", "si": "no"},
    **{"sí": "no", "sì": "no", "sim": "não", "tak": "nie", "да": "нет", "是": "否", "はい": "いいえ"},
    "checked": "unchecked",
}
TRUE_VALUES = frozenset(NEGATIONS)
FALSE_VALUES = frozenset((*NEGATIONS.values(), "nee", "nej", "nei", "nao"))


def invert_flag(text: str) -> str:
    """Return the opposite of a yes or no, in the same style and case. Any other `text` is returned unchanged."""
    value = text.strip().lower()
    if value in FALSE_VALUES:
        opposite = next((yes for yes, no in NEGATIONS.items() if no == value), "yes")
    elif not (opposite := NEGATIONS.get(value, "")):
        return text
    return opposite.upper() if text.isupper() else opposite.title() if text.istitle() else opposite
