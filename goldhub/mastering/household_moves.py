"""A steward's moves of people between households."""

import numpy as np

from goldhub.common.errors import NotFound, UsageError
from goldhub.mastering import name_resolution
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.households import MOVE_DECISION, list_side_keys, update_households
from goldhub.mastering.stewardship import ActionResult
from goldhub.model.identifiers import format_public_id
from goldhub.store import decisions
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import EntityVersion


def move_person(tx: Transaction, name: str, other_name: str | None) -> ActionResult:
    session = _open_session(tx, name)
    person, other = _resolve_person(session, name), other_name and _resolve_person(session, other_name)
    if other and other.id == person.id:
        raise UsageError(f"{name} and {other_name} are one entity. Name another member of the household to join.")
    _lift_moves(session, person)
    other_keys = other.keys if other else []
    sides = [0] * len(person.keys) + [1] * len(other_keys)
    decision_id = decisions.add_decision(tx, person.type, MOVE_DECISION, [*person.keys, *other_keys], parts=sides)
    return _regroup_person(session, person, decision_id)


def reset_person(tx: Transaction, name: str) -> ActionResult:
    session = _open_session(tx, name)
    person = _resolve_person(session, name)
    if not _lift_moves(session, person):
        raise NotFound(f"{name} has not been moved to a household.")
    return _regroup_person(session, person, decisions.add_decision(tx, person.type, "reset household", person.keys))


def _open_session(tx: Transaction, name: str) -> EntityTypeSession:
    session = EntityTypeSession.open_for_update(tx, name_resolution.resolve_entity(tx, name).type)
    if not session.merge_config.settings.households:
        raise UsageError(f"{session.type} has no households. Add them with `goldhub master --households`.")
    return session


def _resolve_person(session: EntityTypeSession, name: str) -> EntityVersion:
    version = name_resolution.resolve_entity(session.tx, name)
    if not version.keys or version.type != session.type:
        raise UsageError(f"{name} is not a current entity of type {session.type}.")
    return version


def _lift_moves(session: EntityTypeSession, person: EntityVersion) -> bool:
    """Lift the moves of `person`, and return whether there were any."""
    person_decisions = decisions.find_decisions(session.tx, session.type, np.array(person.keys))
    moves = [move for move in person_decisions if move.kind == MOVE_DECISION and move.lifted_in is None]
    move_ids = [move.id for move in moves if set(list_side_keys(move, 0)) & set(person.keys)]
    decisions.lift_decisions(session.tx, move_ids)
    return bool(move_ids)


def _regroup_person(session: EntityTypeSession, person: EntityVersion, decision_id: int) -> ActionResult:
    update_households(session, np.array([person.id]))
    return ActionResult([format_public_id("e", person.id)], decision_id)
