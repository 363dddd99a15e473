"""Match 360 conditions as a DuckDB filter over the rows of one entity type. Text comparison ignores case."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from goldhub.common.duckdb_engine import build_timestamp_sql, connect_duckdb
from goldhub.common.errors import UsageError
from goldhub.common.timestamps import ZONED_DATE_PATTERN
from goldhub.model.entity import LeafProperty
from goldhub.model.export_request import Expression, normalize_type_name, parse_export_time
from goldhub.model.xsd import DECIMAL_PATTERN, NUMBER_TYPES
from goldhub.store.export_scans import LINK_EXPRESSIONS
from goldhub.tasks.export.attribute_selection import find_leaves

_COMPARISON_OPERATORS = {
    "equal": "=",
    "greater_than": ">",
    "greater_than_equal": ">=",
    "less_than": "<",
    "less_than_equal": "<=",
}
_NEGATED_CONDITIONS = {"not_equal": "equal", "not_contains": "contains", "has_no_value": "has_value"}
# DuckDB's cast alone would also take 1_000 and NaN for numbers.
_NUMBER = rf"\s*({DECIMAL_PATTERN.pattern}([eE][-+]?[0-9]+)?|-?INF)\s*"
_TOKENIZE_SQL = r"regexp_extract_all(lower({}), '[\pL\pN\pM]+')"


class RowFilter:
    """A multivalued attribute matches if any value does; for `not_equal` and `not_contains`, if all values do."""

    def __init__(
        self, export_type: str, entity_type: str, leaves: Sequence[LeafProperty], where: Sequence[Expression]
    ) -> None:
        self._export_type, self._entity_type, self._leaves = export_type, entity_type, leaves
        self._parameters: dict[str, Any] = {}
        self.tested_leaves: list[LeafProperty] = []
        self.links: list[str] = []
        self._condition = " and ".join(map(self._compile_expression, where))

    def filter_rows(self, rows: pa.Table, bypass_sql: str = "false") -> pa.Table:
        if not self._condition or not len(rows):
            return rows
        table = rows.drop_columns([name for name in rows.column_names if name == "content"])
        if self.tested_leaves:
            from goldhub.model import instance_columns

            leaf_columns = instance_columns.extract_columns(
                rows["content"], [replace(leaf, many=True) for leaf in self.tested_leaves]
            )
            for index, column in enumerate(leaf_columns.columns):
                table = table.append_column(f"c{index}", column)
        with connect_duckdb() as connection:
            connection.register("found", table)
            mask = connection.sql(f"select {bypass_sql} or ({self._condition}) from found", params=self._parameters)
            return rows.filter(mask.to_arrow_table().column(0))

    def _bind_parameter(self, value: Any) -> str:
        self._parameters[name := f"v{len(self._parameters)}"] = value
        return f"${name}"

    def _compile_expression(self, expression: Expression) -> str:
        if any(
            name and normalize_type_name(name) != normalize_type_name(self._entity_type)
            for name in (expression.record_type, expression.entity_type)
        ):
            return "false"
        if expression.expressions:
            return "(" + f" {expression.operation} ".join(map(self._compile_expression, expression.expressions)) + ")"
        condition = _NEGATED_CONDITIONS.get(expression.condition, expression.condition)
        predicate_sql = f"coalesce({self._compile_condition(expression, condition)}, false)"
        return f"(not {predicate_sql})" if expression.condition in _NEGATED_CONDITIONS else predicate_sql

    def _compile_condition(self, expression: Expression, condition: str) -> str:
        name, is_wildcard = expression.property.lower(), expression.property in ("*", "")
        if is_wildcard and condition == "equal" and expression.value in ("*", None):
            return "true"
        if name == f"{self._export_type}_last_updated":
            if condition == "has_value":
                return "true"
            if condition not in _COMPARISON_OPERATORS:
                raise UsageError(f"{name} is a time, which {expression.condition} cannot test.")
            return (
                f"time {_COMPARISON_OPERATORS[condition]} "
                f"{self._bind_parameter(parse_export_time(expression.get_value_text()).isoformat())}::timestamptz"
            )
        if name in LINK_EXPRESSIONS[self._export_type]:
            self.links = list(dict.fromkeys([*self.links, name]))
            return self._compile_any_value(f"""from_json({name}, '["varchar"]')""", "string", condition, expression)
        leaves = self._leaves if is_wildcard else find_leaves(expression.property, self._leaves)
        if not leaves:
            return "false"
        self.tested_leaves = list(dict.fromkeys([*self.tested_leaves, *leaves]))
        values_sql = f"flatten([{', '.join(f'c{self.tested_leaves.index(leaf)}' for leaf in leaves)}])"
        if is_wildcard and condition == "equal":
            value_tokens_sql = _TOKENIZE_SQL.format(f"array_to_string({values_sql}, ' ')")
            query_tokens_sql = _TOKENIZE_SQL.format(self._bind_parameter(expression.get_value_text()))
            return f"(len({query_tokens_sql}) > 0 and list_has_all({value_tokens_sql}, {query_tokens_sql}))"
        return self._compile_any_value(
            values_sql, leaves[0].datatype if len(leaves) == 1 and not is_wildcard else "string", condition, expression
        )

    def _compile_any_value(self, values_sql: str, datatype: str, condition: str, expression: Expression) -> str:
        return (
            f"len(list_filter({values_sql}, lambda v: "
            f"{self._compile_value_predicate(datatype, condition, expression)})) > 0"
        )

    def _compile_value_predicate(self, datatype: str, condition: str, expression: Expression) -> str:
        """Return the SQL predicate for one value `v`."""
        if condition == "has_value":
            return r"regexp_matches(v, '[^\s\pZ]')"
        text = expression.get_value_text()
        if condition in _COMPARISON_OPERATORS:
            return self._compile_comparison(datatype, _COMPARISON_OPERATORS[condition], expression)
        operand_sql = f"lower({self._bind_parameter(text)})"
        if condition != "fuzzy":
            return f"{condition}(lower(v), {operand_sql})"
        # As in search engines: 0 edits up to 2 characters, 1 up to 5, else 2, against the value or any of its words.
        max_edits = 0 if len(text) < 3 else 1 if len(text) < 6 else 2
        operand_sql, word_sql = f"strip_accents({operand_sql})", "strip_accents(w)"
        distance_sql = f"damerau_levenshtein({word_sql}, {operand_sql}) <= {max_edits}"
        fuzzy_match_sql = f"if(abs(len({word_sql}) - len({operand_sql})) > {max_edits}, false, {distance_sql})"
        return f"len(list_filter(list_append({_TOKENIZE_SQL.format('v')}, lower(v)), lambda w: {fuzzy_match_sql})) > 0"

    def _compile_comparison(self, datatype: str, operator: str, expression: Expression) -> str:
        text = expression.get_value_text()
        if datatype in ("date", "dateTime"):
            time = parse_export_time(re.sub(ZONED_DATE_PATTERN, r"\1", text) if datatype == "date" else text)
            return f"{build_timestamp_sql('v')} {operator} {self._bind_parameter(time.isoformat())}::timestamptz"
        is_numeric, number_match = datatype in NUMBER_TYPES, re.fullmatch(_NUMBER, text, re.ASCII)
        if is_numeric and not number_match:
            raise UsageError(f'{expression.property} is a number, and "{text}" is not one.')
        operand_sql = self._bind_parameter(text)
        text_sql = f"lower(v) {operator} lower({operand_sql})"
        if not is_numeric and (operator == "=" or not number_match):  # so the postcodes 01234 and 1234 differ
            return text_sql
        # Doubles cannot distinguish long ids, nor decimals tiny numbers, so compare as decimals when the doubles are
        # equal.
        left_sql, right_sql = (f"try_cast({side} as double)" for side in ("v", operand_sql))
        decimal_sql = f"try_cast(v as decimal(38, 18)) {operator} try_cast({operand_sql} as decimal(38, 18))"
        numeric_sql = f"coalesce(if({left_sql} = {right_sql}, {decimal_sql}, null), {left_sql} {operator} {right_sql})"
        return f"if(regexp_full_match(v, '{_NUMBER}'), {numeric_sql}, {'false' if is_numeric else text_sql})"
