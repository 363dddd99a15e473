"""Emits events through the transports configured in OpenLineage's own settings."""

import attr
from openlineage.client import OpenLineageClient
from openlineage.client.transport import Transport
from openlineage.client.transport.async_http import AsyncHttpTransport
from openlineage.client.transport.composite import CompositeTransport
from openlineage.client.transport.http import HttpConfig, HttpTransport
from openlineage.client.transport.kafka import KafkaTransport
from openlineage.client.transport.transform import TransformTransport
from requests import HTTPError, Response

from goldhub.lineage.endpoint import EndpointStatusError
from goldhub.lineage.openlineage.render import render_event
from goldhub.lineage.runs import RunMessage


class OpenLineageSender:
    def __init__(self, name: str, transport: Transport) -> None:
        self.name = name
        self._client = OpenLineageClient(transport=transport)

    def send_message(self, message: RunMessage) -> int:
        try:
            self._client.emit(render_event(message))
        except HTTPError as error:
            if error.response is None:
                raise
            raise EndpointStatusError(error.response.status_code) from None
        return 1


def create_senders() -> list[OpenLineageSender]:
    client = OpenLineageClient()
    if client.transport.kind == "console" and not (client.config.transport or {}).get("type"):
        return []  # the client's fallback, when a settings file names no transport
    return _create_transport_senders("openlineage", client.transport)


def _create_transport_senders(name: str, transport: Transport) -> list[OpenLineageSender]:
    """Return a sender for each destination of `transport`, so that each has its own outbox cursor."""
    if isinstance(transport, CompositeTransport) and transport.config.continue_on_success:
        children = enumerate(transport.transports, start=1)
        return [
            sender
            for number, child in children
            for sender in _create_transport_senders(f"{name}:{child.name or number}", child)
        ]
    return [OpenLineageSender(name, _make_synchronous(transport))]


def _make_synchronous(transport: Transport) -> Transport:
    """Return a transport whose `emit` raises unless the event was delivered. The outbox does the retrying."""
    if isinstance(transport, CompositeTransport):
        transport.transports = [_make_synchronous(child) for child in transport.transports]
    if isinstance(transport, TransformTransport):
        transport.transport = _make_synchronous(transport.transport)
    if isinstance(transport, KafkaTransport):
        from goldhub.lineage.openlineage.kafka import ConfirmingProducer  # confluent-kafka is optional

        transport.producer = ConfirmingProducer(transport.kafka_config.config)  # type: ignore[assignment]
    if isinstance(transport, AsyncHttpTransport):
        transport.close(0)
        settings = attr.asdict(transport.config, recurse=False)
        transport = HttpTransport(
            HttpConfig(**{key: settings[key] for key in settings.keys() & attr.fields_dict(HttpConfig)})
        )
    if isinstance(transport, HttpTransport):
        transport.config.retry = {"total": 0}
        transport.session.hooks["response"].append(_reject_lossy_redirect)
    return transport


def _reject_lossy_redirect(response: Response, **_: object) -> None:
    """Reject 301, 302 and 303. They are followed by a GET with no body, whose success (a login page, for example) would
    lose the event.
    """
    if response.status_code in (301, 302, 303):
        response.close()
        raise EndpointStatusError(response.status_code)
