"""Run every benchmark, producing the tables of docs/performance.md. Run it on an idle machine."""

import subprocess
import sys

from harness import BENCHMARKS_DIRECTORY, create_argument_parser

BENCHMARK_NAMES = ("matching", "hub", "ingest", "mapping", "rules", "exports", "archives", "rest", "lookup")
BENCHMARK_NAMES += ("web", "labels", "lineage", "operations", "shapes", "relationships", "connections")


def main() -> None:
    parser = create_argument_parser(__doc__, row_count=1_000_000)
    parser.add_argument("--datasets", help="the directory of the public sets, for matching.py")
    options, failed_benchmarks = parser.parse_args(), []
    arguments_by_benchmark = {
        "matching": ["--rows", options.rows, *(["--datasets", options.datasets] if options.datasets else [])],
        "archives": ["--rows", options.rows // 10],
        "shapes": ["--rows", *sorted({1000, options.rows // 10, options.rows})],
    }
    for benchmark in BENCHMARK_NAMES:
        print(f"\n{benchmark}.py", flush=True)
        script_arguments = map(str, arguments_by_benchmark.get(benchmark, ["--rows", options.rows]))
        if subprocess.run([sys.executable, BENCHMARKS_DIRECTORY / f"{benchmark}.py", *script_arguments]).returncode:
            failed_benchmarks.append(benchmark)
    sys.exit(f"\nA target was missed, or a run failed, in: {', '.join(failed_benchmarks)}" if failed_benchmarks else 0)


if __name__ == "__main__":
    main()
