"""Job search with the filters of Data Hub's REST resources."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from goldhub.store.database import Transaction
from goldhub.store.predicates import QueryParameters, build_nul_safe_json

TimeRange = tuple[datetime | None, datetime | None]  # both bounds inclusive


@dataclass(frozen=True)
class JobFilter:
    """A job must match every field that is set; a list field matches on any of its items."""

    ids: Sequence[str] | None = None
    statuses: Sequence[str] | None = None
    users: Sequence[str] | None = None
    flows: Sequence[str] | None = None
    step_names: Sequence[str] | None = None
    step_types: Sequence[str] | None = None
    step_started: TimeRange = (None, None)
    step_ended: TimeRange = (None, None)
    status: str | None = None  # `running` is any job that has not ended
    status_words: str | None = None
    flow_in_any_case: str | None = None

    def _build_where_clause(self, parameters: QueryParameters) -> str:
        bind = parameters.bind
        filters = {"id": self.ids, '"user"': self.users, "flow": self.flows}
        conditions = [
            f"{column} = any({bind(list(allowed_values))})"
            for column, allowed_values in filters.items()
            if allowed_values
        ]
        if self.statuses:
            is_running = "ended is null" if "running" in self.statuses else "false"
            conditions.append(f"(status = any({bind(list(self.statuses))}) or {is_running})")
        if self.status:
            conditions.append("ended is null" if self.status == "running" else f"status = {bind(self.status)}")
        if self.status_words:
            words = " ".join(re.findall(r"[^\W_]+", self.status_words.lower()))
            words_condition = f"strpos(' ' || translate(status, '_-', '  ') || ' ', {bind(f' {words} ')}) > 0"
            conditions.append(f"({words_condition} or ended is null)" if words == "running" else words_condition)
        if self.flow_in_any_case:
            conditions.append(f"lower(flow) = lower({bind(self.flow_in_any_case)})")
        filters = {"stepName": self.step_names, "stepDefinitionType": self.step_types}
        step_conditions = [
            f"s.value ->> '{key}' = any({bind(list(allowed_values))})"
            for key, allowed_values in filters.items()
            if allowed_values
        ]
        for key, time_range in (("stepStartTime", self.step_started), ("stepEndTime", self.step_ended)):
            bounds = zip((">=", "<="), time_range, strict=True)
            step_conditions += [
                f"(s.value ->> '{key}')::timestamptz {operator} {bind(time)}" for operator, time in bounds if time
            ]
        if step_conditions:
            steps = f"json_each({build_nul_safe_json('step_responses')}) s"
            conditions.append(f"exists (select from {steps} where {' and '.join(step_conditions)})")
        return " and ".join(["not hidden", *conditions])

    def count_jobs(self, tx: Transaction) -> int:
        parameters = QueryParameters()
        return tx.fetch_value(f"select count(*) from job where {self._build_where_clause(parameters)}", **parameters)

    def find_job_ids(self, tx: Transaction, offset: int = 0, limit: int | None = None) -> list[str]:
        """Return the ids of the matching jobs, newest first."""
        parameters = QueryParameters(offset=offset, limit=limit)
        order_clause = "order by started desc, id offset %(offset)s limit %(limit)s"
        return [
            job_id
            for (job_id,) in tx.execute(
                f"select id from job where {self._build_where_clause(parameters)} {order_clause}", **parameters
            )
        ]
