"""Ingestion beside dlt's upsert and psql's \\copy, its memory, many small files, and a small `master`."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from harness import CommandResult, Report, build_goldhub_command, create_argument_parser, get_people_csv, run_command
from hub_helpers import create_temporary_project, get_step_seconds, run_dlt_load, run_psql

from goldhub import Hub

RECORD_INGESTION_OPTIONS = {
    "sourceFormat": "auto",
    "source": "people",
    "idColumn": "id",
    "skipLoadedFiles": True,
    "reload": True,
}


@contextmanager
def create_ingestion_project(path: Path, settings: dict[str, object]) -> Iterator[Path]:
    """Yield a project with one ingestion step and an initialized, empty hub."""
    with create_temporary_project() as root:
        options = {"inputFilePath": str(path), "collections": ["load"], **settings}
        step = {"name": "load", "stepDefinitionName": "default-ingestion", "stepDefinitionType": "ingestion"}
        (root / "flows/load.flow.json").write_text(json.dumps({"steps": {"1": step | {"options": options}}}))
        run_command(build_goldhub_command("jobs"), root)
        yield root


def run_ingestion(root: Path) -> tuple[CommandResult, float]:
    """Run the flow. Return the command's result and the step's duration in seconds."""
    result = run_command(build_goldhub_command("run", "load"), root)
    with Hub(root) as hub:
        return result, get_step_seconds(hub)["load"]


def run_psql_copy(csv_path: Path, root: Path) -> CommandResult:
    with csv_path.open() as file:
        columns = ", ".join(f"{name} text" for name in file.readline().strip().split(","))
    run_psql(root, f"create table copied ({columns}, primary key (id))")
    return run_psql(root, f"\\copy copied from '{csv_path}' csv header")


def main() -> None:
    row_count = create_argument_parser(__doc__, row_count=1_000_000).parse_args().rows
    csv_path, report = get_people_csv(row_count), Report()
    with tempfile.TemporaryDirectory() as temporary_directory:
        half_csv_path, documents_directory = (
            Path(temporary_directory, "half.csv"),
            Path(temporary_directory, "documents"),
        )
        with csv_path.open() as source, half_csv_path.open("w") as target:
            target.writelines(islice(source, row_count // 2 + 1))
        with create_ingestion_project(half_csv_path, RECORD_INGESTION_OPTIONS) as root:  # this also starts the services
            half_result, _ = run_ingestion(root)
        with create_ingestion_project(csv_path, RECORD_INGESTION_OPTIONS) as root:
            (full_result, step_duration), (_, reload_duration) = run_ingestion(root), run_ingestion(root)
            dlt_result, copy_result = run_dlt_load(csv_path, root), run_psql_copy(csv_path, root)
        report.add_result(
            "the command, beside dlt",
            full_result.wall_seconds,
            "s",
            peer=dlt_result.wall_seconds,
            at_most=dlt_result.wall_seconds,
        )
        report.add_result(
            "the step, beside \\copy",
            step_duration,
            "s",
            peer=copy_result.wall_seconds,
            at_most=copy_result.wall_seconds,
        )
        report.add_result("the step, on the unchanged file", reload_duration, "s")
        report.add_result("memory for half the rows", half_result.peak_mib, "MiB")
        report.add_result(
            "memory", full_result.peak_mib, "MiB", peer=dlt_result.peak_mib, at_most=1.25 * half_result.peak_mib
        )

        documents_directory.mkdir()
        for number in range(row_count // 20):
            (documents_directory / f"{number}.json").write_text(json.dumps({"id": number, "name": f"Person {number}"}))
        with create_ingestion_project(documents_directory, {"sourceFormat": "json"}) as root:
            report.add_result(
                f"{row_count // 20:,} small JSON files", run_ingestion(root)[0].wall_seconds, "s", at_most=15
            )
    with create_temporary_project() as root:
        run_command(build_goldhub_command("jobs"), root)
        report.add_result(
            "master on 1,000 rows",
            run_command(build_goldhub_command("master", get_people_csv(1000)), root).wall_seconds,
            "s",
            at_most=5,
        )
    report.add_result("--help", run_command(build_goldhub_command("--help")).wall_seconds, "s", at_most=0.3)
    report.print_and_exit()


if __name__ == "__main__":
    main()
