"""A hub against dlt followed by Splink: the first load, an increment, a reload and steward actions."""

import csv
import random
import statistics
import tempfile
from itertools import islice
from pathlib import Path

from harness import (
    Report,
    build_goldhub_command,
    create_argument_parser,
    get_people_csv,
    measure_seconds,
    prepare_peer_command,
    run_command,
)
from hub_helpers import create_temporary_project, get_step_seconds, run_dlt_load

from goldhub import Hub


def write_increment(csv_path: Path, path: Path, size: int = 1000) -> None:
    """Write `size` rows to `path`: half are edits of records in `csv_path`, and half are new near-duplicates."""
    rng = random.Random(1)
    with csv_path.open(newline="") as source, path.open("w", newline="") as target:
        header, *rows = islice(csv.reader(source), 20 * size)
        changed = rng.sample(rows, min(size, len(rows)))
        for number, row in enumerate(changed):
            column = rng.choice([index for index in range(1, len(row)) if row[index]])
            row[column] += "x"
            row[0] += "-new" * (number % 2)
        csv.writer(target).writerows([header, *changed])


def count_documents(hub: Hub) -> int:
    with hub.store.open_snapshot() as tx:
        return tx.fetch_value("select sum(size)::bigint from stamp")


def main() -> None:
    parser = create_argument_parser(__doc__, row_count=1_000_000)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    csv_path, report = get_people_csv(options.rows), Report()
    with tempfile.TemporaryDirectory() as temporary_directory:
        increment, output_path = Path(temporary_directory, "increment.csv"), Path(temporary_directory, "out.csv")
        write_increment(csv_path, increment)
        with create_temporary_project() as root:  # starts the services and compiles the kernels
            run_command(build_goldhub_command("master", increment, "--id", "id"), root)
            small_result = run_command(
                build_goldhub_command("master", increment, "--id", "id", "--project", root / "again"), root
            )
            splink_seconds = combined_peer_seconds = None
            if not options.no_peers:
                splink_seconds = run_command(prepare_peer_command("splink_peer.py", csv_path, output_path)).wall_seconds
                combined_peer_seconds = run_dlt_load(csv_path, root).wall_seconds + splink_seconds
        report.add_result("master, 1,000 rows", small_result.wall_seconds, "s", at_most=5)
        with create_temporary_project() as root, Hub(root) as hub:
            master_command = build_goldhub_command("master", "--id", "id", "--source", "people")
            first_result = run_command([*master_command, csv_path], root)
            report.add_result(
                "first master",
                first_result.wall_seconds,
                "s",
                peer=combined_peer_seconds,
                at_most=combined_peer_seconds,
            )
            report.add_result("  peak memory", first_result.peak_mib, "MiB", at_most=3072 * max(1, options.rows / 1e6))
            for name, step_duration in get_step_seconds(hub).items():
                report.add_result(f"  {name}", step_duration, "s")
            with hub.store.open_snapshot() as tx:
                report.add_result(
                    "hub on disk", tx.fetch_value("select pg_database_size(current_database())") / 2**20, "MiB"
                )
            document_count = count_documents(hub)
            report.add_result("unchanged reload", run_command([*master_command, csv_path], root).wall_seconds, "s")
            report.add_result("  documents written", count_documents(hub) - document_count, "documents", at_most=0)
            report.add_result(
                "1,000 changes",
                run_command([*master_command, increment], root).wall_seconds,
                "s",
                peer=splink_seconds,
                at_most=splink_seconds and splink_seconds / 3,
            )
            report.add_result("  inside the steps", sum(get_step_seconds(hub).values()), "s", at_most=1.5)

            with hub.store.open_snapshot() as tx:
                ids = [row["entity_id"] for row in tx.fetch_rows("select entity_id from golden_person limit 42")]
            pairs = list(zip(ids[::2], ids[1::2], strict=True))
            for name, durations in (
                ("merge", [measure_seconds(hub.merge, *pair) for pair in pairs]),
                ("unmerge", [measure_seconds(hub.unmerge, pair[0]) for pair in pairs]),
            ):  # the first loads the model
                report.add_result(
                    f"a steward's {name}, median", 1000 * statistics.median(durations[1:]), "ms", at_most=200
                )
                report.add_result("  slowest of 20", 1000 * max(durations[1:]), "ms")
    report.print_and_exit()


if __name__ == "__main__":
    main()
