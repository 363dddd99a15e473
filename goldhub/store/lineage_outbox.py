"""The hub's own lineage runs, the outbox of their start and end messages, and each endpoint's delivery cursor."""

from typing import Any
from uuid import UUID

from psycopg.types.json import Json

from goldhub.store.database import Transaction
from goldhub.store.lineage import Row

# Spline links a write only to strictly later reads, and drops a second event in one millisecond.
_NEXT_TIMESTAMP = """
select greatest((extract(epoch from clock_timestamp()) * 1000)::bigint, max(ended) + 1) from lineage_run
"""

_START = """
with run as (
    insert into lineage_run (id, parent, job_id, name, kind, started, expected)
    values (%(id)s, %(parent)s, %(job_id)s, %(name)s, %(kind)s, %(started)s, %(expected)s)
)
insert into lineage_message (run_id, is_end) values (%(id)s, false)
"""

_END = """
with run as (
    update lineage_run set ended = greatest(%(ended)s, started), outcome = %(outcome)s, expected = null
    where id = %(id)s and ended is null returning id, ended
), message as (
    insert into lineage_message (run_id, is_end) select id, true from run
)
select ended from run
"""

_MESSAGES = """
select position, is_end, run.*, parent.name as parent_name,
       coalesce(run.expected, array(
           select model from lineage_event join lineage_plan on number = plan
           where run_id = run.id order by number
       )) as plans
from lineage_message
join lineage_run run on run.id = run_id
left join lineage_run parent on parent.id = run.parent
"""

_BACKLOG = """
select error,
       (select case when %(by_plan)s then count(plan) else count(distinct m.position) end
        from lineage_message m left join lineage_event event on is_end and event.run_id = m.run_id
        where m.position > coalesce(endpoint.position, 0)) as waiting,
       (select count(*) from lineage_refusal where endpoint = %(name)s) as refused
from (select) one left join lineage_endpoint endpoint on name = %(name)s
"""


def reserve_timestamp(transaction: Transaction) -> int:
    """Lock the outbox until `transaction` commits and return the next message timestamp, so that no message is inserted
    before an endpoint's delivery cursor.
    """
    transaction.acquire_lock("lineage outbox")
    return transaction.fetch_value(_NEXT_TIMESTAMP)


def start_run(transaction: Transaction, **columns: Any) -> None:
    transaction.execute(_START, **columns)


def end_run(transaction: Transaction, run_id: UUID, outcome: Row) -> int | None:
    """End the run and return its end timestamp, or None if it had already ended."""
    return transaction.fetch_value(_END, id=run_id, ended=reserve_timestamp(transaction), outcome=Json(outcome))


def list_open_runs(transaction: Transaction, job_id: str) -> list[Row]:
    """Return the unfinished runs of `job_id`, steps before their flow."""
    return transaction.fetch_rows(
        """select id, kind, expected from lineage_run where job_id = %(job_id)s and ended is null
        order by kind = 'FLOW', started""",
        job_id=job_id,
    )


def is_internal_run(transaction: Transaction, run_id: UUID) -> bool:
    return transaction.fetch_value("select exists (select from lineage_run where id = %(id)s)", id=run_id)


def list_messages_after(transaction: Transaction, position: int, limit: int) -> list[Row]:
    query = _MESSAGES + "where position > %(position)s order by position limit %(limit)s"
    return transaction.fetch_rows(query, position=position, limit=limit)


def list_job_messages(transaction: Transaction, job_id: str) -> list[Row]:
    return transaction.fetch_rows(_MESSAGES + "where run.job_id = %(job_id)s order by position", job_id=job_id)


def claim_endpoint(transaction: Transaction, endpoint_name: str) -> Row:
    """Lock the endpoint until the transaction ends, and return its delivery cursor and how long it has been failing."""
    transaction.execute("set local synchronous_commit = off")  # a lost cursor update only redelivers a message
    transaction.acquire_lock(f"lineage endpoint {endpoint_name}")
    transaction.execute("insert into lineage_endpoint values (%(name)s, 0) on conflict do nothing", name=endpoint_name)
    return transaction.fetch_rows(
        """select position, coalesce(now() - failing_since, '0') as failing_for
        from lineage_endpoint where name = %(name)s""",
        name=endpoint_name,
    )[0]


def advance_endpoint_cursor(transaction: Transaction, endpoint_name: str, position: int) -> None:
    transaction.execute(
        """update lineage_endpoint set position = %(position)s, error = null, failing_since = null
        where name = %(name)s""",
        name=endpoint_name,
        position=position,
    )


def record_delivery_failure(transaction: Transaction, endpoint_name: str, error: str) -> None:
    transaction.execute(
        """update lineage_endpoint
        set error = %(error)s, failing_since = case when error = %(error)s then failing_since else now() end
        where name = %(name)s""",
        name=endpoint_name,
        error=error,
    )


def add_rejection(transaction: Transaction, endpoint_name: str, position: int, error: str) -> None:
    transaction.execute(
        """insert into lineage_refusal values (%(name)s, %(position)s, %(error)s)
        on conflict (endpoint, position) do update set error = excluded.error""",
        name=endpoint_name,
        position=position,
        error=error,
    )


def delete_rejection(transaction: Transaction, endpoint_name: str, position: int) -> None:
    query = "delete from lineage_refusal where (endpoint, position) = (%(name)s, %(position)s)"
    transaction.execute(query, name=endpoint_name, position=position)


def list_rejected_positions(transaction: Transaction, endpoint_name: str) -> list[int]:
    query = "select position from lineage_refusal where endpoint = %(name)s order by position"
    return [row[0] for row in transaction.execute(query, name=endpoint_name)]


def get_backlog(transaction: Transaction, endpoint_name: str, by_plan: bool) -> Row:
    """Return the endpoint's last error and its pending and rejected message counts.

    With `by_plan`, pending messages are counted as Spline counts events: one for each plan of an ended run.
    """
    return transaction.fetch_rows(_BACKLOG, name=endpoint_name, by_plan=by_plan)[0]


def list_endpoint_names(transaction: Transaction) -> list[str]:
    return [row[0] for row in transaction.execute("select name from lineage_endpoint order by name")]


def is_endpoint_failing(transaction: Transaction, endpoint_name: str) -> bool:
    return bool(transaction.fetch_value("select error from lineage_endpoint where name = %(name)s", name=endpoint_name))
