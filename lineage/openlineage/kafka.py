"""Delivery confirmation for OpenLineage's Kafka transport, which only logs a failed delivery."""

from http import HTTPStatus
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from goldhub.lineage.endpoint import EndpointStatusError

_DELIVERY_TIMEOUT_MS = "10000"  # the outbox retries, so the producer need not try for its default five minutes


class ConfirmingProducer:
    """A producer whose `produce` returns only once the broker has acknowledged the message, and raises otherwise."""

    def __init__(self, config: dict[str, Any]) -> None:
        has_timeout = config.keys() & {"message.timeout.ms", "delivery.timeout.ms"}
        self._producer = Producer(config if has_timeout else config | {"message.timeout.ms": _DELIVERY_TIMEOUT_MS})
        self.flush = self._producer.flush

    def produce(self, **message: Any) -> None:
        errors: list[KafkaError | None] = []
        message["on_delivery"] = lambda error, _: errors.append(error)
        try:
            self._producer.produce(**message)
            while not errors:
                self._producer.flush(1)
            if errors[0]:
                raise KafkaException(errors[0])
        except KafkaException as error:
            if error.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE:  # no retry can succeed
                raise EndpointStatusError(HTTPStatus.CONTENT_TOO_LARGE) from None
            raise
