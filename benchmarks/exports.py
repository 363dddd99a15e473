"""A full export beside psql's \\copy, and a change export on a large hub and on a small one."""

import time
from pathlib import Path

from harness import Report, build_goldhub_command, create_argument_parser, get_people_csv, run_command
from hub_helpers import create_temporary_project, run_psql

from goldhub import Hub

CHANGED_ROW_COUNT = 1_000
SMALL_HUB_ROW_COUNT = 10_000

# The rows and columns of a record export, in plain SQL.
EQUIVALENT_EXPORT_SQL = """select public_id('r', d.key), s.entity_type, r.at, s.source, d.record_id, v.*
from document d join stamp s on s.id = d.stamp join revision r on r.id = s.revision,
json_to_record(d.content::json) v ({columns})
where s.entity_type is not null and d.database = 2 and d.retired_in is null"""


def run_master(project_directory: Path, csv_path: Path, source: str) -> None:
    run_command(build_goldhub_command("master", csv_path, "--source", source, "--entity", "Person"), project_directory)


def measure_full_export(project_directory: Path, row_count: int, report: Report) -> None:
    goldhub_result = run_command(
        build_goldhub_command("export", "--type", "record", "-o", "ours.csv"), project_directory
    )
    with Hub(project_directory) as hub:
        columns = ", ".join(f'"{name}" text' for name in hub.project.load_entity("Person").properties)
        copy_command = (
            f"\\copy ({' '.join(EQUIVALENT_EXPORT_SQL.format(columns=columns).split())}) to 'theirs.csv' csv header"
        )
        psql_result = run_psql(project_directory, copy_command)
    report.add_result(
        f"{row_count:,} records to CSV",
        goldhub_result.wall_seconds,
        "s",
        peer=psql_result.wall_seconds,
        at_most=2 * psql_result.wall_seconds,
    )
    report.add_result("its peak memory", goldhub_result.peak_mib, "MiB")


def measure_change_export(project_directory: Path) -> float:
    """Return the fastest of five change exports in milliseconds.

    Runs in-process, because startup time would hide any difference.
    """
    with Hub(project_directory) as hub:
        since = hub.export_frame(since="9999-01-01").attrs["nextSince"]
        run_master(project_directory, get_people_csv(CHANGED_ROW_COUNT, seed=2), "later")
        durations = []
        for _ in range(5):
            start = time.perf_counter()
            assert len(hub.export_frame("record", since=since, include_deletes=True)) == CHANGED_ROW_COUNT
            hub.export_frame("entity", since=since, include_deletes=True)
            durations.append(time.perf_counter() - start)
    return 1000 * min(durations)


def main() -> None:
    row_count, report = create_argument_parser(__doc__, row_count=1_000_000).parse_args().rows, Report()
    with create_temporary_project() as large_project, create_temporary_project() as small_project:
        run_master(large_project, get_people_csv(row_count), "first")
        run_master(small_project, get_people_csv(min(row_count, SMALL_HUB_ROW_COUNT)), "first")
        measure_full_export(large_project, row_count, report)
        baseline_ms = measure_change_export(small_project)
        name = (
            f"{CHANGED_ROW_COUNT:,} changes among {row_count:,} (peer: among {min(row_count, SMALL_HUB_ROW_COUNT):,})"
        )
        report.add_result(name, measure_change_export(large_project), "ms", peer=baseline_ms, at_most=1.5 * baseline_ms)
    report.print_and_exit()


if __name__ == "__main__":
    main()
