"""The SQL view of an entity type's golden records, with a typed column for each property."""

import re
from collections.abc import Collection

import orjson
import psycopg
from psycopg import sql

from goldhub.model.entity import Entity, LeafProperty
from goldhub.model.references import ReferenceProperty, list_reference_properties
from goldhub.model.sql_types import SQL_TYPES
from goldhub.store.database import Transaction
from goldhub.store.predicates import build_nul_safe_json

_MAX_IDENTIFIER_BYTES = 63
_FITS_BIGINT = "{0}::numeric between -9223372036854775808 and 9223372036854775807"
_IS_VALID_DATE = "jsonb_path_exists(to_jsonb(left({0}, 10)), '$.datetime()', jsonb_build_object(), true)"
# Checks that a regular expression cannot express. A value that fails one becomes null, never an error.
_CAST_GUARDS = {
    "bigint": _FITS_BIGINT,
    "numeric": "length({0}) < 16000",
    "float8": "length({0}) < 200",
    "date": _IS_VALID_DATE,
    "timestamptz": f"length({{0}}) < 100 and {_IS_VALID_DATE}",
}
_WITH_UTC_SUFFIX = r"regexp_replace({0}, '[T ][0-9:.]+$', '\&Z')"  # otherwise the reader's session time zone applies

_CREATE = f"""
create or replace view {{}} as select {{}}
from entity, lateral (select {build_nul_safe_json("golden", "jsonb")} as g offset 0) parsed
where type = {{}} and retired_in is null and golden is not null
"""
_HOUSEHOLD_ID = """(select public_id('h', h.household) from household_member h
    where h.entity = entity.id and h.retired_in is null)"""
_COLUMNS = "select attname from pg_attribute where attrelid = to_regclass(%(view)s) and attnum > 0 order by attnum"
# The statements that restore other roles' SELECT privileges on the view.
_GRANTS = """
select concat('grant select on ', oid::regclass, ' to ',
              case when grantee = 0 then 'public' else grantee::regrole::text end,
              case when is_grantable then ' with grant option' end)
from pg_class, aclexplode(relacl)
where oid = to_regclass(%(view)s) and privilege_type = 'SELECT' and grantee <> relowner
"""


def get_view_name(title: str) -> str:
    return _truncate_identifier("golden_" + re.sub(r"\W", "_", title.lower()))


def _truncate_identifier(name: str, max_bytes: int = _MAX_IDENTIFIER_BYTES) -> str:
    return name.encode()[:max_bytes].decode(errors="ignore")


def _build_column_expression(leaf: LeafProperty) -> sql.Composable:
    path = "lax $" + "".join(f".{orjson.dumps(key).decode()}" for key in leaf.keys) + "[*]"
    json_value = "value" if leaf.many else "jsonb_path_query_first(g, {path})"
    text = f"({json_value} #>> array[]::text[])"
    sql_type, pattern = SQL_TYPES.get(leaf.datatype, ("text", ""))
    if pattern:  # nested, since only CASE guarantees evaluation order
        value = _WITH_UTC_SUFFIX.format(text) if sql_type == "timestamptz" else text
        guarded_cast = f"case when {_CAST_GUARDS.get(sql_type, 'true').format(text)} then {value}::{sql_type} end"
        text = f'case when {text} collate "C" ~ {{pattern}} then {guarded_cast} end'  # only ASCII digits
    if leaf.many:
        text = f"array(select {text} from jsonb_path_query(g, {{path}}) value)"
    return sql.SQL(text).format(path=path, pattern=f"^({pattern})$")


def _build_link_expression(prop: ReferenceProperty) -> sql.Composable:
    query = """select public_id('e', r.target_entity) from resolve_relationships(null) r
        where r.entity = entity.id and r.name = {}"""
    return sql.SQL(f"array({query} order by r.ordinal, r.target_entity)" if prop.leaf.many else f"({query})").format(
        prop.name
    )


def create_golden_view(tx: Transaction, entity: Entity, household_leaf: LeafProperty | None = None) -> bool:
    """Create or replace the golden view of `entity`, with a column for `household_leaf` if given.

    Return False and keep the existing view if a user's view depends on columns that would change.
    """
    columns: dict[str, sql.Composable] = {
        "entity_id": sql.SQL("public_id('e', id)"),
        "record_count": sql.SQL("cardinality(keys)"),
    }
    # PostgreSQL allows 1,600 columns.
    expressions = [(leaf, _build_column_expression(leaf)) for leaf in entity.get_leaves()[:1500]]
    expressions += [(prop.link_leaf, _build_link_expression(prop)) for prop in list_reference_properties(entity)[:90]]
    expressions += [(household_leaf, sql.SQL(_HOUSEHOLD_ID))] if household_leaf else []
    for leaf_index, (leaf, expression) in enumerate(expressions):
        name = _truncate_identifier(leaf.path)
        columns[
            f"{_truncate_identifier(name, _MAX_IDENTIFIER_BYTES - 5)}_{leaf_index}" if name in columns else name
        ] = expression
    view = sql.Identifier(get_view_name(entity.title))

    def build_create_statement(column_names: Collection[str]) -> sql.Composed:
        select_items = (sql.SQL("{} as {}").format(columns[name], sql.Identifier(name)) for name in column_names)
        return sql.SQL(_CREATE).format(view, sql.SQL(", ").join(select_items), entity.title)

    existing_columns = [name for (name,) in tx.execute(_COLUMNS, view=view.as_string()) if name in columns]
    grants = [sql.SQL(grant) for (grant,) in tx.execute(_GRANTS, view=view.as_string())]
    recreate_statement = sql.SQL("; ").join(
        [sql.SQL("drop view {}").format(view), build_create_statement(columns), *grants]
    )
    # Replacing keeps grants and dependent views, but can only add columns at the end.
    for statement in (
        build_create_statement(columns),
        recreate_statement,
        build_create_statement(dict.fromkeys([*existing_columns, *columns])),
    ):
        try:
            with tx.driver_connection.transaction():
                tx.execute(statement)
            return True
        except psycopg.errors.InvalidTableDefinition, psycopg.errors.DependentObjectsStillExist:
            continue
    return False
