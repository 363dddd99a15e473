"""Steward decisions. A row is updated only to mark it as lifted or undone, or to say which records left its pin."""

from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest
from typing import Any

import numpy as np

from goldhub.model.identifiers import Int64Array
from goldhub.store.database import Transaction
from goldhub.store.tables.mastering import Decision

_SELECT = """
select d.id, d.type, d.kind, d.keys, d.parts, d.path, d.value, d.lasting, d.revision,
       d.lifted_in, d.undone_in, r.at, r."user", r.step
from decision d join revision r on r.id = d.revision where {where} order by d.id desc
"""


@dataclass(frozen=True)
class DecisionRecord:
    """A Decision row with the time, user and action of its revision."""

    id: int
    type: str
    kind: str
    keys: list[int]
    parts: list[int]
    path: str | None
    value: str | None
    lasting: bool
    revision: int
    lifted_in: int | None
    undone_in: int | None
    at: datetime | None
    user: str
    action: str

    @property
    def is_active(self) -> bool:
        return self.lifted_in is None and self.undone_in is None

    @property
    def followed_keys(self) -> list[int]:
        """The records that a pin follows: `keys`, without those that a split has taken away."""
        return [key for key, has_left in zip_longest(self.keys, self.parts) if not has_left]

    def constrains_pair(self, left_key: int, right_key: int) -> bool:
        """Return whether the decision links or separates the two records.

        Records on the same side of a split are unconstrained.
        """
        if left_key not in self.keys or right_key not in self.keys:
            return False
        if self.kind == "apart":
            return self.parts[self.keys.index(left_key)] != self.parts[self.keys.index(right_key)]
        return self.kind == "together"


def _select_decisions(
    tx: Transaction, where: str, use_prepared: bool = False, **parameters: object
) -> list[DecisionRecord]:
    return [
        DecisionRecord(*row)
        for row in (tx.fetch_prepared if use_prepared else tx.execute)(_SELECT.format(where=where), **parameters)
    ]


def find_decisions(
    tx: Transaction, entity_type: str, keys: Int64Array | None, *, include_undone: bool = False
) -> list[DecisionRecord]:
    """Return the decisions that reference any of `keys`, or all of `entity_type` if `keys` is None, newest first."""
    where = "d.type = %(type)s" + ("" if include_undone else " and d.undone_in is null")
    if keys is not None:
        # The index suits a few keys; for many, a single hashed scan is faster.
        overlap_condition = "exists (select from unnest(d.keys) k where k = any(%(keys)s))"
        where += " and " + ("d.keys && (select %(keys)s)::bigint[]" if len(keys) < 200 else overlap_condition)
    return _select_decisions(tx, where, keys is not None and len(keys) == 1, type=entity_type, keys=keys)


def list_active_decisions(tx: Transaction, entity_type: str, decision_type: str) -> list[DecisionRecord]:
    """Return the decisions of `decision_type` that are neither lifted nor undone, newest first."""
    where = "d.type = %(type)s and d.kind = %(kind)s and d.lifted_in is null and d.undone_in is null"
    return _select_decisions(tx, where, type=entity_type, kind=decision_type)


def list_temporary_decisions(tx: Transaction, entity_type: str) -> list[DecisionRecord]:
    """Return the decisions that apply only until the next flow run."""
    return _select_decisions(tx, "d.type = %(type)s and not d.lasting and d.lifted_in is null", type=entity_type)


def list_decisions_after(tx: Transaction, entity_type: str, decision_id: int) -> list[DecisionRecord]:
    """Return the decisions newer than `decision_id` that have not been undone."""
    where = "d.type = %(type)s and d.id > %(id)s and d.undone_in is null"
    return _select_decisions(tx, where, type=entity_type, id=decision_id)


def list_decisions_in_same_revision(tx: Transaction, decision_id: int) -> list[DecisionRecord]:
    """Return all decisions made by the same action as `decision_id`."""
    return _select_decisions(tx, "d.revision = (select revision from decision where id = %(id)s)", id=decision_id)


def list_latest_decisions(tx: Transaction, limit: int) -> list[DecisionRecord]:
    return _select_decisions(tx, "d.id in (select id from decision order by id desc limit %(limit)s)", limit=limit)


def add_decision(tx: Transaction, entity_type: str, decision_type: str, keys: list[int], **fields: Any) -> int:
    decision = Decision(type=entity_type, kind=decision_type, keys=keys, revision=tx.revision, **fields)
    tx.session.add(decision)
    tx.session.flush()
    assert decision.id
    return decision.id


def save_pin_parts(tx: Transaction, pin: DecisionRecord) -> None:
    tx.execute("update decision set parts = %(parts)s::bigint[] where id = %(id)s", parts=pin.parts, id=pin.id)


def lift_decisions(tx: Transaction, decision_ids: list[int]) -> None:
    if decision_ids:
        query = "update decision set lifted_in = %(revision)s where id = any(%(ids)s) and lifted_in is null"
        tx.execute(query, revision=tx.revision, ids=np.array(decision_ids))


def undo_decisions(tx: Transaction, decision_ids: list[int], revision: int) -> None:
    """Mark `decision_ids` as undone, and reinstate the decisions that their `revision` lifted or undid."""
    parameters = {"now": tx.revision, "ids": np.array(decision_ids), "then": revision}
    # What has since replaced an undone pin would otherwise have replaced its predecessor.
    tx.execute(
        """update decision set lifted_in = (
            select max(lifted_in) from decision where id = any(%(ids)s) and kind = 'pin')
        where lifted_in = %(then)s""",
        **parameters,
    )
    tx.execute("update decision set undone_in = null where undone_in = %(then)s", **parameters)
    tx.execute("update decision set undone_in = %(now)s where id = any(%(ids)s)", **parameters)
