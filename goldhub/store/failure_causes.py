"""A job's failed items by cause. A cause is a message without the parts that vary between items."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from goldhub.store import jobs, visibility
from goldhub.store.database import Transaction
from goldhub.store.job_documents import can_read_error_details

MAX_CAUSE_COUNT = 50
# A message can quote any value. So a user who may not read every value sees only the causes listed here, each of which
# holds none once its quoted text is masked. The rest of the message is dropped.
_VALUE_FREE_CAUSES = (
    r"the header has \d+ columns, but this row has \d+",
    r"a quote opens here and is not closed at the end of a value",
    r"it is not valid JSON",
    r'the id "…" is repeated',
    r"Data type mismatch",
    r"This snapshot would retire [\d,]+ of the [\d,]+ records",
    r"The job's process died",
)
_MASKED_MESSAGE = r"""regexp_replace(regexp_replace(message, '"[^"]*"', '"…"', 'g'),
    '\m(line|row|column) \d+', '\1 …', 'g')"""
_FAILURES = f"""(
    select *, case when %(is_detailed)s then {_MASKED_MESSAGE}
                   else coalesce(substring({_MASKED_MESSAGE} from %(value_free)s), '') end as cause
    from failed_item where job_id = %(job)s) failure"""


@dataclass(frozen=True)
class FailureQuery:
    """The failed items of one job, as the user of `tx` may see them. A hidden cause is the empty string."""

    tx: Transaction
    job_id: str

    def _get_parameters(self) -> dict[str, Any]:
        return {
            "job": self.job_id,
            "is_detailed": can_read_error_details(self.tx, jobs.get_job(self.tx, self.job_id)),
            "value_free": f"^({'|'.join(_VALUE_FREE_CAUSES)})",
        }

    def count_by_cause(self) -> list[dict[str, Any]]:
        """Return `step`, `kind`, `cause`, `count` and an `id` for `list_items`, for the most frequent causes."""
        query = f"""select min(id) as id, step_number as step, kind, cause, count(*) from {_FAILURES}
            group by 2, 3, 4 order by count desc, id limit {MAX_CAUSE_COUNT}"""
        return self.tx.fetch_rows(query, **self._get_parameters())

    def count_items(self) -> int:
        return self.tx.fetch_value("select count(*) from failed_item where job_id = %(job)s", job=self.job_id)

    def list_items(
        self, limit: int, offset: int = 0, *, cause_id: int | None = None, after_id: int = 0
    ) -> list[dict[str, Any]]:
        """Return a page of `id`, `step`, `item`, `kind`, `message` and `content`, optionally of one cause."""
        parameters = self._get_parameters()
        same_cause = (
            f"(step_number, kind, cause) = (select step_number, kind, cause from {_FAILURES} where id = %(id)s)"
        )
        query = f"""select id, step_number as step, key, item, kind,
                case when %(is_detailed)s then message else cause end as message,
                case when %(is_detailed)s then content end as content
            from {_FAILURES} where id > %(after)s and {same_cause if cause_id else "true"}
            order by id offset %(offset)s limit %(limit)s"""
        rows = self.tx.fetch_rows(query, **parameters, id=cause_id, after=after_id, offset=offset, limit=limit)
        keys = np.array([row["key"] for row in rows if row["key"] is not None], np.int64)
        unreadable_keys = visibility.get_unreadable_keys(self.tx, keys)
        for row in rows:
            row["item"] = None if row.pop("key") in unreadable_keys else row["item"]
        return rows
