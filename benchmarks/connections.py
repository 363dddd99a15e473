"""Loads from S3, SQLite and MariaDB, and exports to their tables, beside dlt. Needs `weed` and `mariadbd`."""

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from harness import (
    BENCHMARKS_DIRECTORY,
    CommandResult,
    Report,
    build_goldhub_command,
    create_argument_parser,
    get_people_csv,
    prepare_peer_command,
    run_command,
)
from hub_helpers import create_temporary_project, get_peer_database_url
from ingest import RECORD_INGESTION_OPTIONS, create_ingestion_project, run_ingestion

from goldhub.io.database_connection import open_connection
from goldhub.io.database_writer import sync_table
from goldhub.io.object_storage import parse_path
from goldhub.io.table_writer import write_file

sys.path.append(str(BENCHMARKS_DIRECTORY.parent / "tests"))
from support.external_servers import build_s3_environment, run_mariadb_server, run_s3_server


def run_dlt(source_url: str, table: str, destination_url: str) -> CommandResult:
    return run_command(prepare_peer_command("dlt_connections_peer.py", source_url, table, destination_url))


def add_comparison(report: Report, name: str, result: CommandResult, peer: CommandResult) -> None:
    report.add_result(name, result.wall_seconds, "s", peer=peer.wall_seconds, at_most=peer.wall_seconds)
    report.add_result("  CPU, without the servers", result.cpu_seconds, "s", peer=peer.cpu_seconds)
    report.add_result("  memory", result.peak_mib, "MiB", peer=peer.peak_mib)


def main() -> None:
    csv_path, report = get_people_csv(create_argument_parser(__doc__, row_count=1_000_000).parse_args().rows), Report()
    column_types = dict.fromkeys(pyarrow.csv.open_csv(csv_path).schema.names, pa.string())
    people = pyarrow.csv.read_csv(csv_path, convert_options=pyarrow.csv.ConvertOptions(column_types=column_types))
    with ExitStack() as stack:
        s3_directory, mariadb_directory, sqlite_directory = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(3)
        )
        os.environ.update(build_s3_environment(stack.enter_context(run_s3_server(s3_directory)).endpoint_url))
        server_url = stack.enter_context(run_mariadb_server(mariadb_directory))
        with open_connection(server_url, "MariaDB", read_only=False) as connection:
            connection.exec_driver_sql("create database crm character set utf8mb4")
        databases = {"SQLite": f"sqlite:///{sqlite_directory}/crm.db", "MariaDB": f"{server_url}/crm"}
        write_file(parse_path(s3_url := "s3://bucket/people.parquet"), [people])
        for url in databases.values():
            sync_table(url, "people", "benchmark", [people])

        root = stack.enter_context(create_temporary_project())
        run_command(build_goldhub_command("master", csv_path, "--no-match"), root)  # this also starts the services
        for name, url in {"S3": s3_url, **databases}.items():
            options = RECORD_INGESTION_OPTIONS | ({"table": "people"} if name in databases else {})
            with create_ingestion_project(url, options) as load_root:
                result = run_ingestion(load_root)[0]
                add_comparison(
                    report, f"load from {name}", result, run_dlt(url, "people", get_peer_database_url(load_root))
                )

        run_dlt(databases["SQLite"], "people", get_peer_database_url(root))  # the table that dlt exports
        for name, url in databases.items():
            command = build_goldhub_command("export", "-o", url, "--table", "golden")
            result = run_command(command, root)
            add_comparison(
                report, f"export to {name}", result, run_dlt(get_peer_database_url(root), "peer.people", url)
            )
            report.add_result("  again, with no change", run_command(command, root).wall_seconds, "s")
    report.print_and_exit()


if __name__ == "__main__":
    main()
