"""The overhead of Prefect in a command, the serial fraction of a first load, and backup and restore times."""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cloudpickle
from harness import Report, build_goldhub_command, create_argument_parser, get_people_csv, run_command
from hub_helpers import create_temporary_project, get_step_seconds

from goldhub import Hub
from goldhub.flows.local_prefect import LocalPrefect
from goldhub.tasks.registry import create_job_run


class TimedMapper:
    """An in-process substitute for a compute cluster's `map`. It times the work that would be distributed."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __call__(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            payload = cloudpickle.dumps((function, item))
            start = time.perf_counter()
            loaded_function, argument = pickle.loads(payload)
            result = loaded_function(argument)
            self.seconds += time.perf_counter() - start
            yield result


def main() -> None:
    options, report = create_argument_parser(__doc__, row_count=1_000_000).parse_args(), Report()
    small_csv_path, csv_path = get_people_csv(1000), get_people_csv(options.rows)
    LocalPrefect().ensure_ready()
    report.add_result(
        "--help", min(run_command(build_goldhub_command("--help")).wall_seconds for _ in range(3)), "s", at_most=0.3
    )
    for _ in range(2):  # the first compiles the kernels
        with create_temporary_project() as root, Hub(root) as hub:
            command_seconds = run_command(
                build_goldhub_command("master", small_csv_path, "--id", "id"), root
            ).wall_seconds
            step_duration = sum(get_step_seconds(hub).values())
    report.add_result("master, 1,000 rows", command_seconds, "s", at_most=5)
    report.add_result("  outside the steps", command_seconds - step_duration, "s")

    with (
        create_temporary_project() as root,
        Hub(root) as hub,
        create_temporary_project() as other_root,
        Hub(other_root) as empty_hub,
    ):
        local_seconds = run_command(build_goldhub_command("master", csv_path, "--id", "id"), root).wall_seconds
        report.add_result(f"master, {options.rows:,} rows, on one machine", local_seconds, "s")
        report.add_result(
            "backup", run_command(build_goldhub_command("backup", root / "hub.zip"), root).wall_seconds, "s"
        )
        report.add_result("  its size", (root / "hub.zip").stat().st_size / 2**20, "MiB")
        with create_temporary_project() as target:
            report.add_result(
                "restore", run_command(build_goldhub_command("restore", root / "hub.zip"), target).wall_seconds, "s"
            )

        [flow], timed_mapper = hub.project.flow_names, TimedMapper()
        with Hub(root, url=empty_hub.store.url) as second_hub:
            start = time.perf_counter()
            with create_job_run(
                second_hub.session.create_job_context(map=timed_mapper), flow, second_hub.project.load_steps(flow)
            ) as job_run:
                job = job_run.run_steps()
            total_seconds = time.perf_counter() - start
        assert job["jobStatus"] == "finished", job
    # Commits overlap the distributed work, so with many workers more of them would be serial: this is a lower bound.
    serial_seconds = total_seconds - timed_mapper.seconds
    report.add_result("the same steps, cut up as for a cluster", total_seconds, "s")
    report.add_result("  of which serial", serial_seconds, "s")
    report.add_result("serial fraction", serial_seconds / total_seconds)
    report.add_result("100M records with unlimited workers, estimated", serial_seconds * 1e8 / options.rows / 60, "min")
    report.print_and_exit()


if __name__ == "__main__":
    main()
