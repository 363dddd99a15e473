"""The statuses of jobs and steps. Their values are Data Hub's words for them."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, Self


class StepStatus(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    COMPLETED_WITH_ERRORS = "completed with errors"
    FAILED = "failed"
    CANCELED = "canceled"

    @property
    def is_completed(self) -> bool:
        """Whether the step reached the end of its input, even if some items failed."""
        return self in (StepStatus.COMPLETED, StepStatus.COMPLETED_WITH_ERRORS)

    def format_for_step(self, step_number: str) -> str:
        """Return the `status` field of a Data Hub step response, such as "completed step 2"."""
        return f"{self} step {step_number}"

    @classmethod
    def from_response(cls, response: Mapping[str, Any]) -> Self:
        """Decode the status of a stored step response: the inverse of `format_for_step`."""
        return cls(response["status"].partition(" step ")[0])


class JobStatus(StrEnum):
    """While a job runs a step, its job document shows that step's status instead."""

    STARTED = "started"
    FINISHED = "finished"
    FINISHED_WITH_ERRORS = "finished_with_errors"
    FAILED = "failed"
    CANCELED = "canceled"
    STOPPED_ON_ERROR = "stop-on-error"

    @classmethod
    def from_step_statuses(cls, step_statuses: Iterable[StepStatus]) -> JobStatus:
        """Return the final status of a job that was not stopped."""
        distinct_statuses = set(step_statuses)
        if distinct_statuses <= {StepStatus.COMPLETED}:
            return cls.FINISHED
        return cls.FAILED if distinct_statuses == {StepStatus.FAILED} else cls.FINISHED_WITH_ERRORS


def get_step_statuses(step_responses: Mapping[str, Mapping[str, Any]]) -> dict[str, StepStatus]:
    """Return the status of each attempted step, by step number."""
    return {step_number: StepStatus.from_response(response) for step_number, response in step_responses.items()}


def has_completed_all_steps(job_status: str, step_responses: Mapping[str, Mapping[str, Any]]) -> bool:
    """Return whether a job ran every step to its end, even if some items failed."""
    return job_status in (JobStatus.FINISHED, JobStatus.FINISHED_WITH_ERRORS) and all(
        status.is_completed for status in get_step_statuses(step_responses).values()
    )
