"""Optimistic locking: detect that an entity changed between a user's read and their action."""

from collections.abc import Sequence

import numpy as np

from goldhub.common.errors import Conflict, UsageError
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.model.identifiers import format_public_id, parse_public_id
from goldhub.store import decisions, entity_versions
from goldhub.store.database import Transaction
from goldhub.store.decisions import DecisionRecord
from goldhub.store.entity_versions import EntityVersion


def _get_decisions(tx: Transaction, version: EntityVersion) -> list[DecisionRecord]:
    return decisions.find_decisions(tx, version.type, np.array(version.keys, np.int64))


def get_state_token(tx: Transaction, version: EntityVersion) -> str:
    """Return a token of the entity id, revision and latest decision id. A decision need not create a new version."""
    latest_decision_id = max((decision.id for decision in _get_decisions(tx, version)), default=0)
    return f"{format_public_id('e', version.id)}.{version.revision}.{latest_decision_id}"


def check_unchanged(tx: Transaction, state_tokens: Sequence[str]) -> None:
    """Raise Conflict if any of `state_tokens` is stale. Locks the entity type until the transaction ends."""
    for state_token in state_tokens:
        entity_id = parse_public_id("e", state_token.partition(".")[0])
        if entity_id is None or not (current_versions := entity_versions.get_versions_as_of(tx, [entity_id])):
            raise UsageError("That is not the state of an entity. Look at the entity again.")
        EntityTypeSession.open_for_update(tx, current_versions[entity_id].type)
        version = entity_versions.get_versions_as_of(tx, [entity_id])[entity_id]
        if get_state_token(tx, version) != state_token:
            decision_events = [(decision.at or version.at, decision.user) for decision in _get_decisions(tx, version)]
            _, user = max([(version.at, version.user), *decision_events])
            raise Conflict(f"This has changed since you opened it (last by {user}), so your decision was not saved.")
