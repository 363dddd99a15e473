"""A small flow from two files to golden records, and a mock lineage server."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.hub_fixtures import write_files
from support.people import RULES, SINGLE_VALUE_MERGE, write_project

RECORD_VALUES = ("Ann", "Quill", "ann@example.org", "555-0101", "Leeds")
CRM_CSV = "id,given,family,mail,notes\n1,Ann,Quill,ann@example.org,x\n2,Bob,Ray,bob@example.org,y\n"
SHOP_RECORD = {"id": "7", "name": "Ann", "contact": {"email": "ann@example.org", "tel": "555-0101"}, "town": "Leeds"}
MAPPINGS = {
    "crm": {"first": "given", "last": "upper-case(family)", "email": "lower-case(concat(mail, ''))"},
    "shop": {"first": "name", "email": "contact/email", "phone": "contact/tel", "city": "'Unknown'"},
}


def write_mapping(root, source, properties):
    step = {
        "targetEntityType": "Person",
        "sourceQuery": f"cts.collectionQuery('load-{source}')",
        "properties": {name: {"sourcedFrom": expression} for name, expression in properties.items()},
    }
    write_files(root, {f"steps/mapping/map-{source}.step.json": step})


def write_flow(root):
    """Write the flow `people`: load-crm, map-crm, load-shop, map-shop, match, merge."""
    write_project(root, RULES, SINGLE_VALUE_MERGE)
    files = {"data/crm.csv": CRM_CSV, "data/shop.jsonl": json.dumps(SHOP_RECORD) + "\n"}
    step_ids = []
    for source, file in zip(MAPPINGS, list(files), strict=True):
        ingestion_options = {"inputFilePath": file, "sourceFormat": "auto", "source": source, "idColumn": "id"}
        files[f"steps/ingestion/load-{source}.step.json"] = ingestion_options | {"skipLoadedFiles": True}
        write_mapping(root, source, MAPPINGS[source])
        step_ids += [f"load-{source}-ingestion", f"map-{source}-mapping"]
    steps = {
        str(number): {"stepId": name} for number, name in enumerate([*step_ids, "match-matching", "merge-merging"], 1)
    }
    write_files(root, files | {"flows/people.flow.json": {"name": "people", "steps": steps}})


def get_link_endpoints(graph, direction):
    """Return the remote endpoints of the graph's links in `direction`, as `label.column`."""
    labels = {dataset.uri: dataset.label for dataset in graph.datasets}
    endpoints = [
        (link.source, link.source_column) if direction == "upstream" else (link.target, link.target_column)
        for link in graph.links
        if link.direction == direction
    ]
    return {".".join(filter(None, (labels[uri].rpartition("data/")[2], column))) for uri, column in endpoints if uri}


class MockLineageServer(ThreadingHTTPServer):
    """A server for Spline and OpenLineage posts. `get_status(path, body)` returns the HTTP status; None hangs."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.get_status = lambda path, body: 201
        self.head_headers = {}
        self.accepted_posts = []  # (path, headers, body) of each accepted post
        self.release_event = threading.Event()

    def get_bodies(self, path_suffix):
        return [body for path, _, body in self.accepted_posts if path.endswith(path_suffix)]

    @property
    def spline_events(self):
        return [event for [event] in self.get_bodies("execution-events")]

    @property
    def run_events(self):
        return self.get_bodies("api/v1/lineage")


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._send_empty_response(200, self.server.head_headers)

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(gzip.decompress(data) if self.headers["Content-Encoding"] == "gzip" else data)
        if (status := self.server.get_status(self.path, body)) is None:
            self.server.release_event.wait()
            return
        if status < 300:
            self.server.accepted_posts.append((self.path, self.headers, body))
        self._send_empty_response(status, {})

    def _send_empty_response(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def run_mock_lineage_server():
    with MockLineageServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.release_event.set()
            server.shutdown()
