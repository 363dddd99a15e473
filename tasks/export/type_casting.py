"""Casting of text columns to their properties' datatypes, for Parquet and frames.

The types depend only on the entity model, so that all exports of a model have the same schema.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import pyarrow as pa

from goldhub.io.row_batches import evaluate_sql, make_constant_array
from goldhub.model.sql_types import SQL_TYPES, SqlType

if TYPE_CHECKING:
    import pandas as pd

UNTYPED_COLUMN = "untypedValues"

_DECIMAL_TYPE = "decimal(38, 18)"  # Spark's choice for a decimal of unknown size
_LOSSY_DECIMAL_PATTERN = r"\.\d{18}\d*[1-9]|[eE]-"
# A merge rule can keep several values of a single-valued property. The column then holds the first.
_FIRST_VALUE_SQL = r"""trim(regexp_extract({}, '^\[("[^"]*"|[^",\]]*)', 1), '"')"""


def cast_columns(table: pa.Table, datatypes: Mapping[str, str]) -> pa.Table:
    """Cast the columns of `table` to `datatypes`.

    Values that cannot be cast are kept as text in a JSON object in UNTYPED_COLUMN.
    """
    column_types = {name: SQL_TYPES[datatype] for name, datatype in datatypes.items() if datatype in SQL_TYPES}
    if not column_types:
        return table
    cast_expressions, uncastable_expressions = [], []
    for index, (name, column_type) in enumerate(column_types.items()):
        text_sql, key_sql = f"c{index}", f"c{len(column_types) + index}"
        if pa.types.is_list(table[name].type):
            cast_expressions.append(f"list_transform({text_sql}, lambda v: {_build_cast_sql('v', column_type)})")
            is_lossy_sql = f"list_count({cast_expressions[-1]}) < list_count({text_sql})"
        else:
            first_value_sql = _build_cast_sql(_FIRST_VALUE_SQL.format(text_sql), column_type)
            cast_expressions.append(
                f"if({text_sql} ^@ '[', {first_value_sql}, {_build_cast_sql(text_sql, column_type)})"
            )
            is_lossy_sql = f"{text_sql} is not null and {_build_cast_sql(text_sql, column_type)} is null"
        uncastable_expressions.append(f"if({is_lossy_sql}, to_json({key_sql}) || ':' || to_json({text_sql}), null)")
    # Pass the column names as data, so that they are never parsed as SQL.
    input_columns = [
        *(table[name] for name in column_types),
        *(make_constant_array(name, len(table)) for name in column_types),
    ]
    untyped_sql = f"'{{' || nullif(concat_ws(',', {', '.join(uncastable_expressions)}), '') || '}}'"
    *columns, untyped_column = evaluate_sql(
        pa.table(input_columns, [*column_types, *column_types]), *cast_expressions, untyped_sql
    ).columns
    for name, column in zip(column_types, columns, strict=True):
        table = table.set_column(table.column_names.index(name), name, column)
    return table.append_column(UNTYPED_COLUMN, untyped_column)


def to_data_frame(tables: Iterable[pa.Table]) -> pd.DataFrame:
    """Return `tables` as a frame with nullable dtypes.

    The pandas default would round long integers in a column with nulls.
    """
    import pandas as pd

    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return pa.concat_tables(tables).to_pandas(types_mapper=nullable.get, integer_object_nulls=True)


def _build_cast_sql(text_sql: str, column_type: SqlType) -> str:
    is_valid_sql, sql_type = f"regexp_full_match({text_sql}, '{column_type.pattern}')", column_type.sql
    if sql_type == "numeric":
        is_valid_sql, sql_type = (
            f"{is_valid_sql} and not regexp_matches({text_sql}, '{_LOSSY_DECIMAL_PATTERN}')",
            _DECIMAL_TYPE,
        )
    return (
        f"if({is_valid_sql}, try_cast({f'left({text_sql}, 10)' if sql_type == 'date' else text_sql} as "
        f"{sql_type}), null)"
    )
