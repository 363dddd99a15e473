"""The interface of an endpoint that lineage is delivered to."""

from collections.abc import Hashable
from typing import Protocol

from goldhub.common.errors import ServiceError
from goldhub.lineage.runs import RunMessage

# These statuses reject the message itself. Others, such as 401, 404 and 429, concern the sender or are transient.
_PERMANENT_FAILURE_STATUSES = (400, 409, 413, 422)


class EndpointStatusError(ServiceError):
    """The endpoint answered with an HTTP status other than success."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status
        self.is_permanent = status in _PERMANENT_FAILURE_STATUSES

    def __str__(self) -> str:
        return f"HTTP {self.status}"


class Endpoint(Hashable, Protocol):
    name: str
    """Its place in the outbox is kept under this, so a change of address loses and repeats nothing."""

    def send_message(self, message: RunMessage) -> int:
        """Send `message` and return the number of events accepted. Raises unless all were accepted."""
        ...
