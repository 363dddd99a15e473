"""Accuracy and speed of `goldhub resolve`, beside hand-written Splink and recordlinkage models."""

import argparse
import csv
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import (
    BENCHMARKS_DIRECTORY,
    CommandResult,
    Report,
    build_goldhub_command,
    create_argument_parser,
    get_generated_csv,
    get_people_csv,
    get_truth_path,
    prepare_peer_command,
    run_command,
)
from score import read_labels, score_clustering

F1_TARGETS = {
    "fake_1000": 0.96,
    "febrl3": 0.999,
    "historical_50k": 0.94,
    "chicago_sites": 0.955,
    "dblp_acm": 0.987,
    "people_100k": 0.955,
    "people_1m": 0.945,
}
EXTRA_ARGUMENTS = {"dblp_acm": ("--source-column", "source", "--unique-sources")}  # the peers get the same information
OTHER_ENTITY_TYPES = ("companies", "products", "music", "restaurants")
PEERS = ("splink", "recordlinkage")


@dataclass(frozen=True)
class Result:
    f1: float
    command_result: CommandResult


def run_goldhub(csv_path: Path, output_path: Path, truth_path: Path | None = None) -> Result:
    command_result = run_command(
        build_goldhub_command(
            "resolve", csv_path, "--id", "id", *EXTRA_ARGUMENTS.get(csv_path.stem, ()), "-o", output_path
        )
    )
    evaluation = run_command(build_goldhub_command("evaluate", output_path, truth_path or get_truth_path(csv_path)))
    return Result(json.loads(evaluation.stdout)["f1"], command_result)


def run_peer(name: str, csv_path: Path, output_path: Path) -> Result:
    command_result = run_command(prepare_peer_command(f"{name}_peer.py", csv_path, output_path))
    return Result(
        score_clustering(read_labels(str(output_path)), read_labels(str(get_truth_path(csv_path))))["f1"],
        command_result,
    )


def copy_with_generic_headers(csv_path: Path, output_directory: Path) -> Path:
    """Return a copy with headers c1, c2..., except for the columns named on the command line."""
    preserved_headers = ("id", *EXTRA_ARGUMENTS.get(csv_path.stem, ()))
    header, _, rows = csv_path.read_bytes().partition(b"\n")
    names = next(csv.reader([header.decode()]))
    copy = output_directory / csv_path.name
    copy.write_bytes(
        ",".join(n if n in preserved_headers else f"c{index}" for index, n in enumerate(names, 1)).encode()
        + b"\n"
        + rows
    )
    return copy


def compare_with_peers(
    csv_path: Path, output_directory: Path, options: argparse.Namespace, report: Report
) -> dict[str, Result]:
    name, output_path = csv_path.stem, output_directory / "out.csv"
    is_large = name == "people_1m"
    results = {"goldhub": run_goldhub(csv_path, output_path)}
    peers = () if options.no_peers else PEERS[:1] if is_large else PEERS  # recordlinkage needs minutes there
    results |= {peer_name: run_peer(peer_name, csv_path, output_path) for peer_name in peers}
    goldhub_result, best_peer_f1 = results["goldhub"], max((results[peer_name].f1 for peer_name in peers), default=None)
    report.add_result(f"{name}: F1", goldhub_result.f1, peer=best_peer_f1, at_least=F1_TARGETS.get(name))
    generic_header_result = run_goldhub(
        copy_with_generic_headers(csv_path, output_directory), output_path, get_truth_path(csv_path)
    )
    report.add_result(f"{name}: F1, headers renamed", generic_header_result.f1, at_least=goldhub_result.f1 - 0.02)
    splink = results["splink"].command_result if peers else None
    limit = splink and splink.wall_seconds / (2 if is_large else 1)
    report.add_result(
        f"{name}: time",
        goldhub_result.command_result.wall_seconds,
        "s",
        peer=splink and splink.wall_seconds,
        at_most=limit,
    )
    if is_large:
        report.add_result(
            f"{name}: memory",
            goldhub_result.command_result.peak_mib,
            "MiB",
            peer=splink and splink.peak_mib,
            at_most=1536,
        )
    return results


def main() -> None:
    parser = create_argument_parser(__doc__, row_count=1_000_000)
    parser.add_argument("--datasets", type=Path, help="a folder of NAME.csv and NAME.truth.csv: the public sets")
    parser.add_argument("--ten-times", action="store_true", help="also run on ten times --rows")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    public_paths = [options.datasets / f"{name}.csv" for name in F1_TARGETS] if options.datasets else []
    dataset_paths = [csv_path for csv_path in public_paths if csv_path.exists()]
    dataset_paths += [get_people_csv(row_count) for row_count in sorted({min(100_000, options.rows), options.rows})]

    report = Report()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory)
        output_path = output_directory / "out.csv"
        small_command = build_goldhub_command("resolve", get_people_csv(1000), "-o", output_path)
        run_command(small_command)
        cold_result = run_command(small_command, env={"NUMBA_CACHE_DIR": str(output_directory / "kernels")})
        report.add_result(
            "first run: compiling", cold_result.wall_seconds - run_command(small_command).wall_seconds, "s"
        )
        results = {
            csv_path.stem: compare_with_peers(csv_path, output_directory, options, report) for csv_path in dataset_paths
        }
        for name in OTHER_ENTITY_TYPES:
            csv_path = get_generated_csv(
                BENCHMARKS_DIRECTORY / "generators" / f"{name}.py", name, min(20_000, options.rows)
            )
            report.add_result(f"{csv_path.stem}: F1", run_goldhub(csv_path, output_path).f1)
        if options.ten_times:
            csv_path, baseline = (
                get_people_csv(10 * options.rows),
                results[dataset_paths[-1].stem]["goldhub"].command_result,
            )
            large_result = run_goldhub(csv_path, output_path)
            report.add_result(f"{csv_path.stem}: F1", large_result.f1)
            report.add_result(
                f"{csv_path.stem}: time",
                large_result.command_result.wall_seconds,
                "s",
                at_most=15 * baseline.wall_seconds,
            )
            report.add_result(f"{csv_path.stem}: memory", large_result.command_result.peak_mib, "MiB", at_most=10_240)
    report.print_and_exit()


if __name__ == "__main__":
    main()
