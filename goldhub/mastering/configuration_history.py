"""The rules and models that recent jobs replaced, so that a rollback can restore them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.store import mastering

_HISTORY_BLOB = "configuration history"
_MAX_ENTRY_COUNT = 10


@dataclass(frozen=True)
class Configuration:
    """An entity type's rules and model, as they were before the job `job_id` changed them."""

    job_id: str | None  # None for the current configuration
    match_step: dict[str, Any]
    training: dict[str, Any] | None
    merge_rules: str | None

    @classmethod
    def from_session(cls, session: EntityTypeSession, job_id: str | None = None) -> Configuration:
        return cls(job_id, session.state.match_step, session.state.training, session.state.merge_rules)

    def get_match_identity(self) -> object:
        """Return a value that is equal for configurations that link the same records, and None for no rules."""
        rules = {name: self.match_step.get(name) for name in ("options", "entity", "formats")}
        return (rules, self.training and self.training["time"]) if self.match_step else None

    def get_merge_identity(self) -> object:
        return self.merge_rules


@dataclass(frozen=True)
class Restoration:
    """What rolling back a job means for one part of the configuration."""

    target: Configuration | None = None  # None if there is nothing to restore
    blocking_job_id: str | None = None  # a later job that changed that part again


def get_model_blob_name(training: dict[str, Any]) -> str:
    """Return the name under which the model of `training` is stored once another has replaced it."""
    return f"model of {training['time']}"


def read_history(session: EntityTypeSession) -> list[Configuration]:
    """Return the replaced configurations, oldest first."""
    entries = orjson.loads(mastering.read_blob(session.tx, session.type, _HISTORY_BLOB) or b"[]")
    return [Configuration(**entry) for entry in entries]


def write_history(session: EntityTypeSession, history: Sequence[Configuration]) -> None:
    """Store `history`, and delete the replaced models that it does not refer to."""
    mastering.write_blob(session.tx, session.type, _HISTORY_BLOB, orjson.dumps(history))
    model_names = [get_model_blob_name(entry.training) for entry in history if entry.training]
    mastering.delete_other_blobs(session.tx, session.type, ["model", _HISTORY_BLOB, *model_names])


def record_configuration(session: EntityTypeSession) -> None:
    """Add the stored configuration to the history. Call it before the transaction's job changes any part."""
    job_id, history = session.tx.author and session.tx.author.job_id, read_history(session)
    if job_id and not (history and history[-1].job_id == job_id):
        write_history(session, [*history, Configuration.from_session(session, job_id)][-_MAX_ENTRY_COUNT:])


def plan_restoration(
    session: EntityTypeSession,
    job_id: str,
    undone_job_ids: Collection[str],
    get_identity: Callable[[Configuration], object],
) -> Restoration:
    """Return how to undo the change of `job_id` to the part of the configuration that `get_identity` compares."""
    history = [*read_history(session), Configuration.from_session(session)]
    identities = list(map(get_identity, history))
    changes = [index for index in range(len(history) - 1) if identities[index] != identities[index + 1]]
    own_changes = [index for index in changes if history[index].job_id == job_id and identities[index] is not None]
    if not own_changes or identities[own_changes[0]] == identities[-1]:
        return Restoration()
    if identities[own_changes[-1] + 1] != identities[-1]:
        return Restoration(blocking_job_id=history[changes[-1]].job_id)
    target_index = own_changes[0]
    for index in reversed(changes[: changes.index(target_index)]):
        if history[index].job_id not in undone_job_ids or identities[index] is None:
            break
        target_index = index
    return Restoration(history[target_index])
