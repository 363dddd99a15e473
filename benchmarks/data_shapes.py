"""Transformations of the generated people into data shapes that the product was not tuned on."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

FIELDS = ("first_name", "surname", "dob", "city", "postcode", "street", "email", "phone")
_SPARSE_COLUMNS_SQL = ", ".join(
    f"if(hash(dob, surname, {n}) % 10 < 3, 'v' || hash(dob, {n}) % {2 + n * n}, null) as extra{n}" for n in range(89)
)
_CYRILLIC_TRANSLATION_SQL = "'abcdefghijklmnopqrstuvwxyz', 'абцдефгхийклмнопярстувшжыз'"
_NESTED_COLUMNS_SQL = """id, {'given': first_name, 'family': surname} as name, dob,
    [{'city': city, 'postcode': postcode, 'street': street}] as homes,
    {'emails': [email], 'phone': phone} as contact"""
_XML_ELEMENTS_SQL = " || ".join(
    f"'<{name}>' || replace(coalesce({name}, ''), '&', '&amp;') || '</{name}>'" for name in ("id", *FIELDS)
)
_ONE_PERSON = [
    "Ingrid",
    "Vasquez",
    "1970-02-03",
    "Leeds",
    "LS1-4AB",
    "9-Mill-Lane",
    "ingrid.vasquez@example.org",
    "07700900123",
]
_LARGE_ENTITY_SQL = ", ".join(
    f"if(n < least(5000, total / 2) and hash(n, '{name}') % 5 > 0, "
    f"'{value}' || if(hash(n, 1, '{name}') % 9 = 0, (n % 7)::varchar, ''), "
    f"if(n < least(5000, total / 2), null, {name})) as {name}"
    for name, value in zip(FIELDS, _ONE_PERSON, strict=True)
)


@dataclass(frozen=True)
class Shape:
    query: str = "from people"
    suffix: str = ".csv"
    source_column: str | None = None
    supports_splink: bool = False  # its hand-written model reads Latin text from the plain file's columns
    increment_count: int = 0  # run after the first load, before anything else is timed

    def write_file(self, people_path: Path, path: Path, source_query: str = "from file") -> Path:
        """Write the people to `path` in this shape. `source_query` first selects or edits the rows."""
        connection, path = duckdb.connect(), path.with_suffix(self.suffix)
        connection.read_csv(str(people_path), all_varchar=True).create_view("file")
        connection.execute(f"create view people as {source_query}")
        copy_options = {".jsonl": "format json", ".xml": "format csv, header false, quote '', delimiter '\x01'"}
        connection.execute(f"copy ({self.query}) to '{path}' ({copy_options.get(self.suffix, 'format csv')})")
        return path


SHAPES = {
    "plain": Shape(supports_splink=True),
    "wide": Shape(f"select *, {_SPARSE_COLUMNS_SQL} from people", supports_splink=True),  # 100 columns
    "nested": Shape(f"select {_NESTED_COLUMNS_SQL} from people", ".jsonl"),
    "xml": Shape(
        f"select '<people>' union all select '<person>' || {_XML_ELEMENTS_SQL} || '</person>' "
        "from people union all select '</people>'",
        ".xml",
    ),
    "cyrillic": Shape(
        f"select id, translate(lower(columns('name$|city|street')), {_CYRILLIC_TRANSLATION_SQL}), dob, phone "
        f"from people"
    ),
    "crowd": Shape(  # one entity of 5,000 records
        f"select id, {_LARGE_ENTITY_SQL} "
        "from (select *, row_number() over () - 1 as n, count(*) over () as total from people)"
    ),
    "sources": Shape(
        "select * replace ('s' || hash(id) % 20 as source) from people",
        source_column="source",
        supports_splink=True,
    ),
    "increments": Shape(increment_count=200),
}
