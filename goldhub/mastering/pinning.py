"""Pin values of a golden record. A pin changes no entity membership, so no matching is run."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import NotFound, UsageError
from goldhub.mastering import households, record_inputs
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.merge_operation import write_versions
from goldhub.mastering.pin_assignment import read_pin_assignment
from goldhub.model import instance_columns
from goldhub.model.entity import Property
from goldhub.model.identifiers import format_public_id
from goldhub.model.rule_target import RuleTarget, find_property
from goldhub.model.xsd import CastError, cast_text, format_xpath_value, to_json
from goldhub.profiling.column_types import infer_value_type, is_date
from goldhub.store import decisions, document_reads, entities, sampling
from goldhub.store.decisions import DecisionRecord
from goldhub.store.entity_versions import EntityVersion

_DATE_SHAPE_PATTERN = re.compile(r"\s*\d+[-./ ]\w+[-./ ]\d+")
_DATE_SAMPLE_SIZE = 300


def pin_value(session: EntityTypeSession, version: EntityVersion, path: str, value: Any) -> int:
    """Pin `value` at `path` in the golden record of `version`, and return the decision id."""
    entity = session.merge_config.entity
    if errors := RuleTarget(path).find_errors(entity, "pin"):
        raise UsageError(errors[0].removeprefix("pin: "))
    _reject_invalid_dates(session, path, value)
    text = to_json(cast_property_value(find_property(entity, path), value)).decode()
    return _record_pin_decision(session, version, "pin", path, text)


def _reject_invalid_dates(session: EntityTypeSession, path: str, value: Any) -> None:
    """Raise UsageError if `value` is shaped like a date but is none, and the property holds dates, even as text."""
    texts = map(str, value if isinstance(value, list) else [value])
    invalid_text = next((text for text in texts if _DATE_SHAPE_PATTERN.match(text) and not is_date(text)), None)
    model = session.merge_config.entity
    leaves = [leaf for leaf in model.get_leaves() if leaf.path == path] if model else []
    if not (invalid_text and leaves):
        return
    entity_ids = sampling.sample_records(session.tx, session.type, _DATE_SAMPLE_SIZE)["entity"].to_numpy()
    column = instance_columns.extract_columns(sampling.read_golden_records(session.tx, entity_ids), leaves).column(0)
    samples = (pc.list_flatten(column) if leaves[0].many else column).drop_null().to_pylist()
    if infer_value_type(list(filter(None, samples))) == "date":
        raise UsageError(f'{path} holds dates, and "{invalid_text}" is not a valid date. Write it as YYYY-MM-DD.')


def unpin_value(session: EntityTypeSession, version: EntityVersion, path: str) -> int:
    if not any(pin.path == path for pin in _get_active_pins(session, version)):
        raise NotFound(f'{format_public_id("e", version.id)} has no pin on "{path}".')
    return _record_pin_decision(session, version, "unpin", path, None)


def _get_active_pins(session: EntityTypeSession, version: EntityVersion) -> list[DecisionRecord]:
    return read_pin_assignment(session.tx, session.type, version.keys).list_active_pins(version.id)


def _record_pin_decision(
    session: EntityTypeSession, version: EntityVersion, decision_type: str, path: str, value: str | None
) -> int:
    tx, replaced_pins = session.tx, [pin for pin in _get_active_pins(session, version) if pin.path == path]
    decisions.lift_decisions(tx, [pin.id for pin in replaced_pins])
    decision_id = decisions.add_decision(tx, version.type, decision_type, version.keys, path=path, value=value)
    _refresh_golden_record(session, version)
    session.state.version += 1  # invalidates decisions that a match step may have cached
    return decision_id


def _refresh_golden_record(session: EntityTypeSession, version: EntityVersion) -> None:
    """Recompute the golden record of the current `version` with the active pins."""
    tx, keys, stamps = session.tx, np.array(version.keys, np.int64), np.array(version.stamps, np.int64)
    members = entities.read_members(tx, session.type, keys)
    member = members.filter(members["entity"].to_numpy() == version.id)[:1]
    pins = read_pin_assignment(tx, session.type, keys).serialize_pins()
    rows = document_reads.read_versions(tx, keys, stamps)
    computed = record_inputs.compute_golden_record(tx, session.merge_config, version.id, rows, pins)
    columns = {"id": [version.id], "keys": [keys], "stamps": [stamps]} | {
        name: computed[name] for name in computed.column_names
    }
    columns |= {name: member[name] for name in ("born", "component")}
    write_versions(session, pa.table(columns), changed=np.array([False]))
    households.update_households(session, np.array([version.id]))


def cast_property_value(prop: Property | None, value: Any) -> Any:
    """Cast a user-supplied `value` to the datatype of `prop`, for `to_json`."""
    if value is None or prop is None:
        return value
    items = value if isinstance(value, list) else [value]
    if len(items) > 1 and not prop.many:
        raise UsageError(f"{prop.name} holds one value.")
    if any(isinstance(item, dict) != bool(prop.structure) or isinstance(item, list) for item in items):
        raise UsageError(f"{prop.name} holds {prop.structure or prop.datatype} values. Pin a part by its dotted path.")
    try:
        items = items if prop.structure else [cast_text(format_xpath_value(item), prop.datatype) for item in items]
    except CastError:
        raise UsageError(f'{prop.name} holds {prop.datatype} values, which "{value}" is not.') from None
    return [item for item in items if item is not None] if prop.many else next(iter(items), None)
