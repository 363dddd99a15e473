"""Opening one entity for reading, and the summaries that `Hub` and the view models share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from goldhub.api.session import HubSession
from goldhub.common.timestamps import parse_timestamp
from goldhub.mastering import name_resolution, optimistic_locking
from goldhub.store.decisions import DecisionRecord

if TYPE_CHECKING:
    from goldhub.mastering.entity_view import EntityView


PointInTime = str | datetime | None


@contextmanager
def open_entity_view(session: HubSession, name: str, as_of: PointInTime = None) -> Iterator[EntityView]:
    from goldhub.mastering.entity_view import EntityView

    with session.snapshot() as tx:
        yield EntityView(tx, name_resolution.resolve_entity(tx, name, parse_timestamp(as_of) if as_of else None))


def build_outline(view: EntityView) -> dict[str, Any]:
    version, model, pii = view.version, view.merge_config.entity, view.tx.access.pii
    paths = [leaf.path for leaf in model.get_leaves()] if model else []
    visible_paths = [path for path in paths if not pii.is_property_hidden(version.type, path)]
    return {
        "id": view.id,
        "type": version.type,
        "state": optimistic_locking.get_state_token(view.tx, version),
        "updated": version.at,
        "size": len(version.keys),
        "golden": view.golden,
        "paths": list(dict.fromkeys([*visible_paths, *view.golden])),
        "lists": [leaf.path for leaf in model.get_leaves() if leaf.many] if model else [],
        "hidden": len(paths) - len(visible_paths),
        "probability": bool(view.session.state.definition and view.session.rules.settings.auto),
    }


def describe_decision(decision: DecisionRecord, is_overridden: bool = False) -> dict[str, Any]:
    active_state = "overridden" if is_overridden else "in force"
    state = "undone" if decision.undone_in else "lifted" if decision.lifted_in else active_state
    return {
        "id": decision.id,
        "time": decision.at,
        "user": decision.user,
        "action": decision.action,
        "kind": decision.kind,
        "records": len(decision.keys),
        "path": decision.path,
        "state": state,
    }
