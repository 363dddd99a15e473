"""Sends pending outbox messages to an endpoint, in order and at least once."""

from dataclasses import dataclass
from datetime import timedelta

from goldhub.lineage.endpoint import Endpoint, EndpointStatusError
from goldhub.lineage.runs import RunMessage, load_message
from goldhub.store import lineage_outbox as stored
from goldhub.store.database import Store, Transaction

# Spline always returns 500 for some messages. Trying later messages distinguishes such a message from an outage.
_POISON_MESSAGE_TIMEOUT = timedelta(minutes=10)
_LOOKAHEAD_MESSAGE_COUNT = 20


@dataclass(frozen=True)
class Backlog:
    endpoint: str
    waiting: int
    refused: int
    error: str | None = None

    def __str__(self) -> str:
        parts = [f"{self.waiting:,} waiting" if self.waiting else "up to date"]
        parts += [f"{self.refused:,} refused"] if self.refused else []
        return ", ".join(parts) + (f" ({self.error})" if self.error and self.waiting else "")


def get_backlog(transaction: Transaction, endpoint_name: str) -> Backlog:
    return Backlog(endpoint_name, **stored.get_backlog(transaction, endpoint_name, by_plan=endpoint_name == "spline"))


def send_next_message(store: Store, endpoint: Endpoint) -> int | None:
    """Send the next message and return its event count.

    Return None if there is none, or if it must be retried later.
    """
    with store.begin_transaction() as transaction:
        cursor = stored.claim_endpoint(transaction, endpoint.name)
        message_limit = _LOOKAHEAD_MESSAGE_COUNT if cursor["failing_for"] > _POISON_MESSAGE_TIMEOUT else 1
        errors_by_position: dict[int, str] = {}
        for row in stored.list_messages_after(transaction, cursor["position"], message_limit):
            result = _try_send(endpoint, load_message(transaction, row))
            if isinstance(result, EndpointStatusError) and result.is_permanent:
                errors_by_position[row["position"]], result = str(result), 0
            elif isinstance(result, Exception):
                stored.record_delivery_failure(transaction, endpoint.name, describe_error(result))
                if not (isinstance(result, EndpointStatusError) and result.status == 500):
                    break
                errors_by_position[row["position"]] = str(result)
                continue
            elif errors_by_position and not result:
                continue  # no request was made, so the endpoint may still be down
            for position, error in errors_by_position.items():
                stored.add_rejection(transaction, endpoint.name, position, error)
            stored.advance_endpoint_cursor(transaction, endpoint.name, row["position"])
            return result
    return None


def retry_refused_messages(store: Store, endpoint: Endpoint) -> int:
    """Retry each refused message once, and return the number of events sent."""
    sent_count = 0
    with store.begin_transaction() as transaction:
        stored.claim_endpoint(transaction, endpoint.name)
        for position in stored.list_rejected_positions(transaction, endpoint.name):
            [row] = stored.list_messages_after(transaction, position - 1, 1)
            result = _try_send(endpoint, load_message(transaction, row))
            if isinstance(result, int):
                stored.delete_rejection(transaction, endpoint.name, position)
                sent_count += result
            elif not isinstance(result, EndpointStatusError):
                break
    return sent_count


def reset_cursor(store: Store, endpoint_name: str) -> None:
    with store.begin_transaction() as transaction:
        stored.claim_endpoint(transaction, endpoint_name)
        stored.advance_endpoint_cursor(transaction, endpoint_name, 0)
        for position in stored.list_rejected_positions(transaction, endpoint_name):
            stored.delete_rejection(transaction, endpoint_name, position)


def describe_error(error: Exception) -> str:
    """Return the HTTP status or class name of `error`. Its message may contain the URL and its password."""
    return str(error) if isinstance(error, EndpointStatusError) else type(error).__name__


def _try_send(endpoint: Endpoint, message: RunMessage) -> int | Exception:
    try:
        return endpoint.send_message(message)
    except Exception as error:  # a third-party transport may raise any exception
        return error
