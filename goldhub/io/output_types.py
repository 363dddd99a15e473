"""Conversion of output columns to the datatypes of the entity model, or to flat text."""

from collections.abc import Mapping

import pyarrow as pa

from goldhub.io.arrow_reader import cast_to_text
from goldhub.io.row_batches import evaluate_sql, quote_literal
from goldhub.model.xsd import INTEGER_RANGES

# Patterns of numbers that survive a reader that uses doubles: at most 15 digits, no leading 0.
_INTEGER_PATTERN = r"0|-?[1-9]\d{0,14}"
_FRACTION_PATTERNS = (rf"-?[1-9]\d{{{more}}}\.\d{{1,{14 - more}}}" for more in range(14))
DECIMAL_PATTERN = "|".join([_INTEGER_PATTERN, r"-?0\.\d{1,15}", *_FRACTION_PATTERNS])
_DOUBLE_PATTERN = rf"{_INTEGER_PATTERN}|-?(?:0|[1-9]\d*)\.\d+|-?(?:0|[1-9]\d*)(?:\.\d+)?[eE][-+]?\d\d?"
_LITERAL_PATTERNS = {
    **dict.fromkeys(INTEGER_RANGES, _INTEGER_PATTERN),
    **dict.fromkeys(("float", "double"), _DOUBLE_PATTERN),
    "decimal": DECIMAL_PATTERN,
    "boolean": "true|false",
}


def annotate_datatypes(table: pa.Table, datatypes: Mapping[str, str]) -> pa.Table:
    """Return `table` with the XSD `datatypes` as field metadata, which the JSON and xlsx writers use to type conforming
    values.
    """
    fields = [field.with_metadata({"datatype": datatypes.get(field.name, "")}) for field in table.schema]
    return pa.table(table.columns, schema=pa.schema(fields))


def get_datatype(field: pa.Field) -> str:
    return (field.metadata or {}).get(b"datatype", b"").decode()


def unquote_literals(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a numeric or boolean `column` as JSON, with every value that conforms to its datatype unquoted."""
    if not (literal_pattern := _LITERAL_PATTERNS.get(get_datatype(field))):
        return column
    json_sql, item_pattern = "to_json(c0)::varchar", quote_literal(rf'(^|[\[,]\s*)"({literal_pattern})"')
    # Skip values that contain an object: a key could match the item pattern.
    unquoted_sql = (
        rf"if(contains({json_sql}, '{{'), {json_sql}, regexp_replace({json_sql}, {item_pattern}, '\1\2', 'g'))"
    )
    json_texts = evaluate_sql(pa.table([column], ["c"]), unquoted_sql).column(0).combine_chunks()
    return pa.chunked_array([pa.ExtensionArray.from_storage(pa.json_(), json_texts)])


def to_flat_text(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_nested(column.type):
        column = evaluate_sql(pa.table([column], ["c"]), "to_json(c0)::varchar").column(0)
    elif isinstance(column.type, pa.JsonType):
        column = column.cast(column.type.storage_type)
    return cast_to_text(column).combine_chunks()
