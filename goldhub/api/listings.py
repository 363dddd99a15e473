"""Bulk reads of entities: totals, golden records and the crosswalk."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from goldhub.api.entity_access import PointInTime
from goldhub.api.session import HubSession
from goldhub.common.timestamps import parse_timestamp
from goldhub.io.output_types import annotate_datatypes
from goldhub.mastering.entity_type_session import EntityTypeSession, resolve_entity_type
from goldhub.mastering.link_properties import LinkProperties
from goldhub.model.identifiers import format_entity_ids
from goldhub.store import entity_versions, mastering, notifications
from goldhub.tasks.export.type_casting import UNTYPED_COLUMN, cast_columns

if TYPE_CHECKING:
    pass


_GOLDEN_SCHEMA = pa.schema({"id": pa.int64(), "golden": pa.string()})
_CROSSWALK_SCHEMA = pa.schema(dict.fromkeys(("source", "id", "entity_id"), pa.string()))


def get_entity_type_counts(session: HubSession) -> dict[str, dict[str, int]]:
    """Return the counts of records, entities and review pairs for each mastered entity type."""
    with session.snapshot() as tx:
        states = filter(
            None, (mastering.get_state(tx, entity_type) for entity_type in mastering.list_mastered_types(tx))
        )
        return {
            state.type: {
                "records": state.records,
                "entities": state.entities,
                "review": notifications.count_notifications(tx, state.type),
            }
            for state in states
        }


def iter_golden_tables(
    session: HubSession, entity: str | None = None, as_of: PointInTime = None, *, typed: bool = False
) -> Iterator[pa.Table]:
    """Yield at least one table of `entity_id` and a column per property. Columns are text unless `typed`."""
    from goldhub.model import instance_columns

    with session.snapshot() as tx:
        type_session = EntityTypeSession.open_for_read(tx, entity)
        model = type_session.merge_config.entity if type_session.state.merge_rules else type_session.rules.entity
        model_leaves = model.get_leaves() if model else []
        visible_leaves = [
            leaf for leaf in model_leaves if not tx.access.pii.is_property_hidden(type_session.type, leaf.path)
        ]
        time, link_properties = (
            parse_timestamp(as_of) if as_of else None,
            LinkProperties.for_type(tx, type_session.type),
        )
        visible_leaves += link_properties.leaves
        link_values = link_properties.read_values(time)
        column_names = [
            f"source_{leaf.path}" if leaf.path in ("entity_id", UNTYPED_COLUMN) else leaf.path
            for leaf in visible_leaves
        ]
        datatypes = {name: leaf.datatype for name, leaf in zip(column_names, visible_leaves, strict=True)}
        golden_batches = entity_versions.iter_golden_records(tx, type_session.type, time)
        for table in _iter_or_default(_GOLDEN_SCHEMA.empty_table(), golden_batches):
            golden = link_values.add_to_golden(table["id"].to_numpy(), table["golden"])
            columns = instance_columns.extract_columns(golden, visible_leaves).rename_columns(column_names)
            yield (cast_columns if typed else annotate_datatypes)(
                columns.add_column(0, "entity_id", format_entity_ids(table["id"].to_numpy())), datatypes
            )


def iter_crosswalk_tables(
    session: HubSession, entity: str | None = None, as_of: PointInTime = None
) -> Iterator[pa.Table]:
    """Yield at least one table with the `source`, `id` and `entity_id` of each live record."""
    with session.snapshot() as tx:
        crosswalk_batches = entity_versions.iter_crosswalk(
            tx, resolve_entity_type(tx, entity), parse_timestamp(as_of) if as_of else None
        )
        tables_with_ids = (
            table.set_column(2, "entity_id", format_entity_ids(table["entity"].to_numpy()))
            for table in crosswalk_batches
        )
        yield from _iter_or_default(_CROSSWALK_SCHEMA.empty_table(), tables_with_ids)


def _iter_or_default(default_table: pa.Table, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    yield next(tables, default_table)
    yield from tables
