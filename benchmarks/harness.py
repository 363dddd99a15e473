"""Shared benchmark helpers: timed commands, generated data, peer commands and the results table.

A benchmark parses `create_argument_parser`, gets data from `get_people_csv`, times commands with `run_command`, records
each measurement with `Report.add_result` and ends with `Report.print_and_exit`.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from goldhub.cli.common import print_table

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
DATA_DIRECTORY = Path(os.environ.get("GOLDHUB_BENCH_DATA") or BENCHMARKS_DIRECTORY / "data")
PEERS_HELP = """Peers run through `uv run`, or with the interpreter that GOLDHUB_BENCH_PYTHON names.
Generated data is kept in benchmarks/data, or in GOLDHUB_BENCH_DATA."""

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every timed command would compile its modules

# A child's peak memory starts at its parent's, so the parent must be a small process.
_LAUNCHER_SCRIPT = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(file=sys.stderr)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""

Command = Sequence[str | int | Path]


@dataclass(frozen=True)
class CommandResult:
    wall_seconds: float
    cpu_seconds: float  # of the command and the children it waited for, so not of a server
    peak_mib: float
    stdout: str


def create_argument_parser(description: str | None, row_count: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, epilog=PEERS_HELP)
    parser.add_argument("--rows", type=int, default=row_count, help="size of the generated data (%(default)s)")
    return parser


def run_command(command: Command, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> CommandResult:
    """Run `command` to completion and return its time and memory. Exit the benchmark if it fails."""
    argv = [str(argument) for argument in command]
    launcher = [sys.executable, "-I", "-S", "-c", _LAUNCHER_SCRIPT, *argv]
    completed_process = subprocess.run(
        launcher, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, text=True
    )
    if completed_process.returncode:
        sys.exit(f"{shlex.join(argv)} ended with {completed_process.returncode}:\n{completed_process.stderr}")
    wall_seconds, cpu_seconds, peak_rss = map(float, completed_process.stderr.splitlines()[-1].split())
    return CommandResult(
        wall_seconds, cpu_seconds, peak_rss / (2**20 if sys.platform == "darwin" else 2**10), completed_process.stdout
    )


def measure_seconds(function: Callable[..., object], *args: object, **options: object) -> float:
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def build_goldhub_command(*args: str | int | Path) -> Command:
    return [sys.executable, "-P", "-m", "goldhub", *args]


def prepare_peer_command(script: str, *args: str | int | Path) -> Command:
    """Return the command for a script in benchmarks/peers. Each script declares its own dependencies."""
    python = os.environ.get("GOLDHUB_BENCH_PYTHON")
    if python:
        return [python, BENCHMARKS_DIRECTORY / "peers" / script, *args]
    # before it is timed
    run_command(["uv", "sync", "--compile-bytecode", "--script", BENCHMARKS_DIRECTORY / "peers" / script])
    return ["uv", "run", "--quiet", BENCHMARKS_DIRECTORY / "peers" / script, *args]


def get_generated_csv(script: Path, name: str, row_count: int, seed: int = 1) -> Path:
    """Return the path of the CSV that `script ROWS PREFIX --seed SEED` writes, generating it on first use."""
    size = (
        f"{row_count // 10**6}m"
        if row_count % 10**6 == 0
        else f"{row_count // 1000}k"
        if row_count % 1000 == 0
        else row_count
    )
    stem = f"{name}_{size}" if seed == 1 else f"{name}_{size}_seed{seed}"
    csv_path = DATA_DIRECTORY / f"{stem}.csv"
    if not csv_path.exists():
        DATA_DIRECTORY.mkdir(parents=True, exist_ok=True)
        # an interrupted run leaves no partial file
        with tempfile.TemporaryDirectory(dir=DATA_DIRECTORY) as temporary_directory:
            run_command([sys.executable, script, row_count, Path(temporary_directory, stem), "--seed", seed])
            get_truth_path(Path(temporary_directory, csv_path.name)).replace(get_truth_path(csv_path))
            Path(temporary_directory, csv_path.name).replace(csv_path)
    return csv_path


def get_people_csv(row_count: int, seed: int = 1) -> Path:
    return get_generated_csv(BENCHMARKS_DIRECTORY / "make_people.py", "people", row_count, seed)


def get_truth_path(csv_path: Path) -> Path:
    return csv_path.with_suffix(".truth.csv")


@dataclass
class Report:
    rows: list[tuple[str, ...]] = field(default_factory=list)
    has_missed_target: bool = False

    def add_result(
        self,
        name: str,
        measurement: float,
        unit: str = "",
        *,
        peer: float | None = None,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        def format_value(value: float | None) -> str:
            if value is None:
                return ""
            return f"{value:,.{0 if value >= 100 else 2 if unit else 4}f} {unit}".strip()

        limits = {"at most": at_most, "at least": at_least}
        target = ", ".join(f"{label} {format_value(limit)}" for label, limit in limits.items() if limit is not None)
        is_target_met = (at_most is None or measurement <= at_most) and (at_least is None or measurement >= at_least)
        self.has_missed_target |= not is_target_met
        self.rows.append(
            (
                name,
                format_value(measurement),
                format_value(peer),
                target,
                target and ("met" if is_target_met else "MISSED"),
            )
        )
        print(f"{name}: {format_value(measurement)}", file=sys.stderr)

    def print_and_exit(self) -> None:
        """Print the table, and exit with 1 if a target was missed."""
        print_table(("", "goldhub", "peer", "target", ""), self.rows)
        sys.exit(self.has_missed_target)
