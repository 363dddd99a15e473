"""Posts plans and events to a Spline server."""

import gzip
from typing import Any

import httpx
import orjson

from goldhub.lineage.endpoint import EndpointStatusError
from goldhub.lineage.runs import RunMessage
from goldhub.lineage.spline.render import render_run_end

_TIMEOUT = httpx.Timeout(15, connect=5)
_COMPRESSION_THRESHOLD_BYTES = 2048


class SplineSender:
    name = "spline"

    def __init__(self, url: str) -> None:
        parsed_url = httpx.URL(url)
        # The password is kept out of the URL, which httpx logs.
        credentials = (parsed_url.username, parsed_url.password) if parsed_url.userinfo else None
        self._client = httpx.Client(base_url=parsed_url.copy_with(userinfo=b""), auth=credentials, timeout=_TIMEOUT)
        self._capabilities: httpx.Headers | None = None

    def send_message(self, message: RunMessage) -> int:
        rendered = render_run_end(message)
        for plan, event in rendered:
            self._post_entity("execution-plans", plan)
            # One event for each request: Spline 0.7 loses some events of a longer array.
            self._post_entity("execution-events", event, in_array=True)
        return len(rendered)

    def _post_entity(self, path: str, entity: dict[str, Any], in_array: bool = False) -> None:
        capabilities, self._capabilities = self._capabilities or self._client.head("status").headers, None
        version = "1.2" if "1.2" in capabilities.get_list("ABSA-Spline-API-Version", split_commas=True) else "1.1"
        if version == "1.1":
            del entity["labels"]
        body = orjson.dumps([entity] if in_array else entity)
        headers = {"Content-Type": f"application/vnd.absa.spline.producer.v{version}+json"}
        if len(body) > _COMPRESSION_THRESHOLD_BYTES and "gzip" in capabilities.get(
            "ABSA-Spline-Accept-Request-Encoding", ""
        ):
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        response = self._client.post(path, content=body, headers=headers)
        if not response.is_success:
            raise EndpointStatusError(response.status_code)
        # after a failure the handshake is repeated, since the server may have changed
        self._capabilities = capabilities
