"""The overhead of lineage in a run, the delay from an unresponsive endpoint, and query times over a long history."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any
from unittest.mock import patch

from harness import Report, create_argument_parser, get_people_csv, measure_seconds
from hub_helpers import create_temporary_project

from goldhub import Hub
from goldhub.jobs import lineage_reporting
from goldhub.lineage import delivery, runs
from goldhub.lineage.plan import Column, ColumnReference, Dataset, LineagePlan, PlanInput
from goldhub.tasks.ingest import lineage

EVENT_COUNT, LAYER_COUNT, TABLES_PER_LAYER, COLUMN_COUNT = 100_000, 8, 25, 20
# Every function through which a job calls lineage.
LINEAGE_ENTRY_POINTS = (
    (lineage_reporting.StepLineageReporter, "_build_plans"),
    (lineage.InputTracker, "record_columns"),
    *((runs, name) for name in ("start_job", "start_step", "end_step")),
    *((delivery, name) for name in ("start_delivery", "wait_for_delivery")),
)


def measure_lineage_seconds(operation: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds spent in lineage and in total.

    Timed in-process, because the variance between runs exceeds the overhead.
    """
    durations = []

    def wrap_with_timer(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call_timed(*args: Any, **options: Any) -> Any:
            start = time.perf_counter()
            try:
                return function(*args, **options)
            finally:
                durations.append(time.perf_counter() - start)

        return call_timed

    with ExitStack() as stack:
        for owner, name in LINEAGE_ENTRY_POINTS:
            stack.enter_context(patch.object(owner, name, wrap_with_timer(getattr(owner, name))))
        total_seconds = measure_seconds(operation)
    return sum(durations), total_seconds


def measure_unresponsive_endpoint_delay(hub: Hub) -> float:
    """Return the delay in seconds, including the import of the OpenLineage client."""
    with socket.create_server(("127.0.0.1", 0)) as listener:  # accepts connections and never responds
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = {"GOLDHUB_SPLINE_URL": f"{url}/producer", "OPENLINEAGE_URL": url}
        with patch.dict(os.environ, settings):
            return measure_lineage_seconds(lambda: hub.export(hub.project.root / "one.csv", limit=1))[0]


def write_history(hub: Hub) -> None:
    """Insert layers of jobs that each join two tables of the previous layer.

    Half of them append, so old events stay relevant.
    """

    def build_dataset(layer: int, number: int) -> Dataset:
        return Dataset("s3://lake", f"layer{layer}/table{number % TABLES_PER_LAYER}")

    with hub.store.begin_transaction() as tx:
        for layer in range(1, LAYER_COUNT + 1):
            for number in range(TABLES_PER_LAYER):
                sources = build_dataset(layer - 1, number), build_dataset(layer - 1, 3 * number + 1)
                columns = tuple(
                    Column(f"c{n}", None, ColumnReference(sources[n % 2], f"c{n}")) for n in range(COLUMN_COUNT)
                )
                reads, target = tuple(map(PlanInput, sources)), build_dataset(layer, number)
                plan = LineagePlan(f"job{layer}.{number}", "Join", reads, target, columns, append=number % 2 == 0)
                tx.execute(
                    """insert into lineage_event (plan, timestamp, failed, replaces)
                    select %(plan)s, round * 1000 + %(layer)s, false, false
                    from generate_series(1, %(rounds)s) round""",
                    plan=runs.save_plan(tx, plan)["number"],
                    layer=layer,
                    rounds=EVENT_COUNT // (LAYER_COUNT * TABLES_PER_LAYER),
                )


def main() -> None:
    row_count, report = create_argument_parser(__doc__, row_count=1_000_000).parse_args().rows, Report()
    for name in [name for name in os.environ if name.startswith(("OPENLINEAGE_", "GOLDHUB_SPLINE"))]:
        del os.environ[name]
    csv_path = get_people_csv(row_count)
    with create_temporary_project() as root, Hub(root) as hub:
        lineage_seconds, total_seconds = measure_lineage_seconds(lambda: hub.master(csv_path, id="id"))
        report.add_result("lineage in `master`", lineage_seconds * 1000, "ms")
        report.add_result("its share of the run", 100 * lineage_seconds / total_seconds, "%", at_most=2)
        report.add_result("delay from silent endpoints", measure_unresponsive_endpoint_delay(hub), "s", at_most=2)
    with create_temporary_project() as root, Hub(root) as hub:
        write_history(hub)
        queries: dict[str, dict[str, Any]] = {
            "a dataset's upstream": {"name": f"layer{LAYER_COUNT}/table0"},
            "a dataset's downstream": {"name": "layer0/table0"},
            "a column, both ways": {"name": "layer4/table0.c1"},
            "a job, both ways": {"job": "job4.0"},
            "the whole graph": {},
        }
        for name, query in queries.items():
            durations = sorted(measure_seconds(hub.lineage, **query) for _ in range(5))
            report.add_result(f"{name}, over {EVENT_COUNT:,} events", durations[2] * 1000, "ms", at_most=300)
    report.print_and_exit()


if __name__ == "__main__":
    main()
