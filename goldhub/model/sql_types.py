"""The SQL type of each XSD datatype, for the golden views and for exports that have typed columns."""

from typing import NamedTuple

from goldhub.model.xsd import INTEGER_RANGES

_DATE_PATTERN = r"([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])-\d\d-\d\d"  # PostgreSQL and Python have no year 0
_TIMEZONE_PATTERN = r"(Z|[-+](0\d|1[0-4]):[0-5]\d)?"
_NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"


class SqlType(NamedTuple):
    sql: str
    pattern: str  # regex that a value must match, since a cast alone would round 1.5 or accept "yes"


SQL_TYPES = {
    **dict.fromkeys(INTEGER_RANGES, SqlType("bigint", r"[-+]?\d{1,19}")),
    "decimal": SqlType("numeric", _NUMBER_PATTERN),
    **dict.fromkeys(("float", "double"), SqlType("float8", _NUMBER_PATTERN)),
    "boolean": SqlType("boolean", "true|false|0|1"),
    "date": SqlType("date", _DATE_PATTERN + _TIMEZONE_PATTERN),
    "dateTime": SqlType(
        "timestamptz", _DATE_PATTERN + r"[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?" + _TIMEZONE_PATTERN
    ),
}
