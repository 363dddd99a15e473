"""Each feature through each interface, on each shape of data, with time and peak memory.

Every run of the flow finds 100 new or changed rows, as a scheduled one would. Memory is that of the
command, of the Python process, or of all the server's processes together.
"""

import argparse
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import httpx
import psutil
from data_shapes import SHAPES, Shape
from harness import (
    PEERS_HELP,
    CommandResult,
    build_goldhub_command,
    get_people_csv,
    measure_seconds,
    prepare_peer_command,
    run_command,
)
from hub_helpers import (
    create_temporary_project,
    measure_get_seconds,
    run_dlt_load,
    run_psql,
    start_server,
    sum_over_children,
    wait_until_idle,
)

from goldhub import Hub
from goldhub.api import listings
from goldhub.api.maintenance import MaintenanceService
from goldhub.cli.common import print_table
from goldhub.flows.deployment_specs import get_project_name
from goldhub.flows.local_prefect import LocalPrefect
from goldhub.tasks.registry import create_job_run

INTERFACES = ("command", "python", "rest", "page", "deployment")
Measurements = Iterator[tuple[str, str]]  # the operation, and its formatted time and memory


def format_result(result: CommandResult) -> str:
    return format_measurement(result.wall_seconds, result.peak_mib)


def format_measurement(duration: float, mib: float) -> str:
    return f"{f'{duration:.1f} s' if duration >= 1 else f'{1000 * duration:.0f} ms'}, {mib:,.0f} MiB"


def get_process_rss_bytes() -> float:
    return psutil.Process().memory_info().rss


def get_server_rss_bytes() -> float:
    return sum_over_children(lambda child: child.memory_info().rss)


def measure_time_and_memory(
    get_memory_bytes: Callable[[], float], measure_duration: Callable[[], float], repeat_count: int = 1
) -> str:
    """Return the median duration and the peak memory, sampled ten times per second, as text."""
    done, memory_samples = threading.Event(), [get_memory_bytes()]

    def sample_memory() -> None:
        while not done.wait(0.1):
            memory_samples.append(get_memory_bytes())

    threading.Thread(target=sample_memory, daemon=True).start()
    duration = statistics.median(measure_duration() for _ in range(repeat_count))
    done.set()
    return format_measurement(duration, max(*memory_samples, get_memory_bytes()) / 2**20)


@dataclass(frozen=True)
class Trial:
    """One shape at one size, in a project of its own."""

    shape: Shape
    row_count: int
    root: Path
    options: argparse.Namespace

    def run_master(self, input_path: Path) -> CommandResult:
        column = self.shape.source_column
        source = ("--source-column", column) if column else ("--source", "people")
        return run_command(build_goldhub_command("master", input_path, "--id", "id", *source), self.root)

    def write_increment(self, label: str, row_count: int = 100) -> Path:
        """Write the source's next file, in which half the rows are edits and half are new."""
        replacements = f"id || if(hash(id) % 2 = 0, '', '-{label}') as id, city || ' {label}' as city"
        source_query = f"select * replace ({replacements}) from (from file limit 1000) order by hash(id, '{label}')"
        return self.shape.write_file(
            get_people_csv(self.row_count), self.root / "people", f"{source_query} limit {row_count}"
        )

    def iter_measurements(self) -> Measurements:
        interfaces = set(self.options.interfaces)
        yield from self.measure_first_load("command" in interfaces and not self.shape.increment_count)
        with Hub(self.root) as hub:
            [flow] = hub.project.flow_names
            for number in range(self.shape.increment_count):  # without Prefect, since they are not timed
                self.write_increment(str(number), 10)
                with create_job_run(hub.session.create_job_context(), flow, hub.project.load_steps(flow)) as job_run:
                    job = job_run.run_steps()
                assert job["jobStatus"] == "finished", job
            if "command" in interfaces:
                yield from self.measure_commands(hub, flow)
            if "python" in interfaces:
                # so that its memory is measured separately
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    yield from process.submit(self.measure_python_api, flow).result()
            if interfaces & {"rest", "page", "deployment"}:
                yield from self.measure_server(hub, flow, interfaces)

    def measure_first_load(self, include_comparisons: bool) -> Measurements:
        input_path = self.shape.write_file(get_people_csv(self.row_count), self.root / "people")
        output_path, column = self.root / "out.csv", self.shape.source_column
        peers = include_comparisons and not self.options.no_peers
        if include_comparisons:
            source = ("--source-column", column) if column else ()
            yield (
                "resolve",
                format_result(
                    run_command(build_goldhub_command("resolve", input_path, "--id", "id", *source, "-o", output_path))
                ),
            )
        if peers and self.shape.supports_splink:
            yield (
                "  Splink",
                format_result(run_command(prepare_peer_command("splink_peer.py", input_path, output_path), self.root)),
            )
        yield "master", format_result(self.run_master(input_path))
        if peers and input_path.suffix == ".csv":
            yield "  dlt, loading only", format_result(run_dlt_load(input_path, self.root))

    def measure_commands(self, hub: Hub, flow: str) -> Measurements:
        yield "export", format_result(run_command(build_goldhub_command("export", "-o", "golden.csv"), self.root))
        if not self.options.no_peers:
            view = f"golden_{next(iter(listings.get_entity_type_counts(hub.session))).lower()}"
            yield "  \\copy", format_result(run_psql(self.root, f"\\copy (table {view}) to 'theirs.csv' csv header"))
        yield (
            "show",
            format_result(run_command(build_goldhub_command("show", get_largest_entity_ids(hub)[0]), self.root)),
        )
        self.write_increment("command")
        yield "run", format_result(run_command(build_goldhub_command("run", flow), self.root))

    def measure_python_api(self, flow: str) -> list[tuple[str, str]]:
        with Hub(self.root) as hub:
            first, *others = get_largest_entity_ids(hub)

            def run_increment() -> float:
                self.write_increment(f"python{time.monotonic_ns()}")
                return measure_seconds(hub.run, flow)

            run_increment()  # imports what a running process would have
            operations = {
                "run": (run_increment, 1),
                "show": (lambda: measure_seconds(hub.show, first), 3),
                "merge": (lambda: measure_seconds(hub.merge, first, others.pop()), 3),
            }
            return [
                (f"Python: {name}", measure_time_and_memory(get_process_rss_bytes, *arguments))
                for name, arguments in operations.items()
            ]

    def measure_server(self, hub: Hub, flow: str, interfaces: set[str]) -> Measurements:
        yield "Indexing words", f"{measure_seconds(MaintenanceService(hub).update_word_index):.1f} s"
        first = get_largest_entity_ids(hub)[0]
        word = max(map(str, hub.show(first)["golden"].values()), key=lambda text: (text.isalpha(), len(text)))
        urls = {
            "rest": {"why": f"/api/v1/entities/{first}/why", "search": f"/api/v1/entities?q={word}"},
            "page": {"entity": f"/entities/{first}", "search": f"/search?q={word}", "review": "/review"},
        }
        with start_server(hub, "--workers", "1", *(() if "deployment" in interfaces else ["--no-schedules"])) as client:
            for interface, label in (("rest", "REST"), ("page", "Page")):
                for name, url in urls[interface].items() if interface in interfaces else ():
                    yield (
                        f"{label}: {name}",
                        measure_time_and_memory(get_server_rss_bytes, partial(measure_get_seconds, client, url), 3),
                    )
            runs = {
                "rest": ("REST: run", partial(run_over_rest, client, flow)),
                "deployment": (
                    "Deployment: run",
                    partial(run_deployment, f"{flow}/{get_project_name(hub.project)}"),
                ),
            }
            for interface, (label, action) in runs.items():
                if interface in interfaces:
                    self.write_increment(interface)
                    wait_until_idle()
                    yield label, measure_time_and_memory(get_server_rss_bytes, partial(measure_seconds, action))


def get_largest_entity_ids(hub: Hub) -> list[str]:
    query = "select entity_id from crosswalk group by 1 order by count(*) desc, 1 limit 4"
    return list(hub.sql(query)["entity_id"])


def run_over_rest(client: httpx.Client, flow: str) -> None:
    job = client.post(f"/api/v1/flows/{flow}/runs", json={}).raise_for_status().json()
    while "timeEnded" not in job:
        time.sleep(0.1)
        job = client.get(f"/api/v1/jobs/{job['jobId']}").json()
    assert job["jobStatus"] == "finished", job


def run_deployment(name: str) -> None:
    """Run the deployment `name` through Prefect's API, as its UI does, and wait for completion."""
    address = LocalPrefect().ensure_ready()
    with httpx.Client(base_url=f"{address.ui_url}/api", auth=tuple(address.login.split(":"))) as prefect:
        deployment = prefect.get(f"/deployments/name/{name}").raise_for_status().json()
        flow_run = prefect.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).json()
        while flow_run["state_type"] in ("SCHEDULED", "PENDING", "RUNNING"):
            time.sleep(0.2)
            flow_run = prefect.get(f"/flow_runs/{flow_run['id']}").json()
    assert flow_run["state_type"] == "COMPLETED", flow_run["state"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=PEERS_HELP)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    parser.add_argument("--interfaces", nargs="+", default=INTERFACES, choices=INTERFACES)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    with create_temporary_project() as root:  # starts the services and compiles the kernels
        run_command(build_goldhub_command("master", get_people_csv(1000)), root)
    for row_count in options.rows:
        table: dict[str, dict[str, str]] = {}
        for name in options.shapes:
            with create_temporary_project() as root:
                for feature, measurement in Trial(SHAPES[name], row_count, root, options).iter_measurements():
                    table.setdefault(feature, {})[name] = measurement
                    print(f"{row_count:,} | {name} | {feature.strip()} | {measurement}", file=sys.stderr)
        lines = [
            (feature, *(measurements_by_shape.get(name, "") for name in options.shapes))
            for feature, measurements_by_shape in table.items()
        ]
        print_table((f"{row_count:,} rows", *options.shapes), lines)


if __name__ == "__main__":
    main()
