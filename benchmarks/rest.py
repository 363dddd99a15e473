"""The REST server on a mastered hub: matches, reads, bulk writes and word searches."""

import asyncio
import csv
import json
import random
import time
from collections.abc import Sequence
from itertools import islice
from urllib.parse import urlencode

import httpx
import numpy as np
from harness import Report, build_goldhub_command, create_argument_parser, get_people_csv, measure_seconds, run_command
from hub_helpers import create_temporary_project, start_server

from goldhub import Hub
from goldhub.api import listings
from goldhub.api.maintenance import MaintenanceService

CLIENT_COUNT = 8
BATCH_SIZE = 1000


class RawHttpClient:
    """A minimal HTTP client, because a full one would take much of the CPU that the server is measured on."""

    def __init__(self, httpx_client: httpx.Client) -> None:
        self._port, self._authorization = httpx_client.base_url.port, httpx_client.headers["Authorization"]

    def build_request(
        self, method: str, path: str, params: dict[str, str], body: bytes = b"", content_type: str = ""
    ) -> bytes:
        lines = [f"{method} {path}?{urlencode(params)} HTTP/1.1", "Host: localhost"]
        lines += [f"Authorization: {self._authorization}", f"Content-Length: {len(body)}"]
        lines += [f"Content-Type: {content_type or 'application/json'}", "", ""]
        return "\r\n".join(lines).encode() + body

    def send_requests(self, requests: Sequence[bytes], client_count: int = 1) -> tuple[np.ndarray, float]:
        """Return each request's latency in milliseconds, and the requests per second.

        Exit on any status other than 200.
        """
        pending, durations = iter(requests), []

        async def run_client() -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            for request in pending:
                start_time = time.perf_counter()
                writer.write(request)
                headers = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
                durations.append(time.perf_counter() - start_time)
                if headers.split()[1] != b"200":
                    raise SystemExit(body.decode())
            writer.close()

        async def run_clients() -> None:
            await asyncio.gather(*(run_client() for _ in range(client_count)))

        start_time = time.perf_counter()
        asyncio.run(run_clients())
        return np.array(durations) * 1000, len(requests) / (time.perf_counter() - start_time)


def build_bulk_write_request(client: RawHttpClient, rows: Sequence[dict[str, str]], first_index: int) -> bytes:
    head = '--B\r\nContent-Disposition: attachment; filename="/posted/{}.json"\r\n\r\n'
    parts = (f"{head.format(number)}{json.dumps(row)}\r\n" for number, row in enumerate(rows, first_index))
    params = {"transform": "mlRunIngest", "trans:job-id": "posted", "collection": "posted"}
    body = f"{''.join(parts)}--B--".encode()
    return client.build_request("POST", "/v1/documents", params, body, "multipart/mixed; boundary=B")


def measure_endpoints(report: Report, hub: Hub, client: RawHttpClient, rows: list[dict[str, str]]) -> None:
    [entity_type] = listings.get_entity_type_counts(hub.session)
    uris = [f"/{entity_type}/{row['source']}/{row['id']}.json" for row in random.Random(1).choices(rows, k=2000)]
    steps = ((flow, step) for flow in hub.project.flow_names for step in hub.project.load_steps(flow))
    step_params = next({"rs:flowName": flow, "rs:step": step.number} for flow, step in steps if step.type == "matching")

    matches = [client.build_request("POST", "/v1/resources/mlSmMatch", step_params | {"rs:uri": uri}) for uri in uris]
    client.send_requests(matches[:400], CLIENT_COUNT)  # until every worker has loaded the model
    report.add_result("mlSmMatch, p99", np.percentile(client.send_requests(matches[400:1000])[0], 99), "ms", at_most=25)
    report.add_result(
        f"mlSmMatch, {CLIENT_COUNT} clients", client.send_requests(matches[1000:], CLIENT_COUNT)[1], "/s", at_least=300
    )

    reads = [client.build_request("GET", "/v1/documents", {"uri": uri, "database": "final"}) for uri in uris]
    report.add_result("Document read, p99", np.percentile(client.send_requests(reads)[0], 99), "ms", at_most=10)

    words = [row[name] for row in rows[:25] for name in ("surname", "first_name", "email", "city") if row[name]]
    for label, path, params in (
        ("Word", "/v1/search", {"database": "final"}),
        ("Entity", "/api/v1/entities", {}),
    ):
        searches = [client.build_request("GET", path, params | {"q": word}) for word in [*words, "example"]]
        client.send_requests(searches[:CLIENT_COUNT], CLIENT_COUNT)
        report.add_result(f"{label} search, slowest", client.send_requests(searches)[0].max(), "ms", at_most=200)

    writes = [
        build_bulk_write_request(client, rows[first_index : first_index + BATCH_SIZE], first_index)
        for first_index in range(0, len(rows), BATCH_SIZE)
    ]
    rate = client.send_requests(writes)[1] * len(rows) / len(writes)
    report.add_result(f"mlRunIngest, {BATCH_SIZE} documents a call", rate, "/s", at_least=10_000)


def main() -> None:
    csv_path, report = get_people_csv(create_argument_parser(__doc__, 1_000_000).parse_args().rows), Report()
    with csv_path.open(encoding="utf-8") as file:
        rows = list(islice(csv.DictReader(file), 50_000))
    with create_temporary_project() as root, Hub(root) as hub:
        run_command(build_goldhub_command("master", csv_path, "--id", "id", "--source-column", "source"), root)
        report.add_result(
            "Indexing the words of staging, final and entities",
            measure_seconds(MaintenanceService(hub).update_word_index),
            "s",
        )
        with start_server(hub, "--no-schedules") as client:
            measure_endpoints(report, hub, RawHttpClient(client), rows)
    report.print_and_exit()


if __name__ == "__main__":
    main()
