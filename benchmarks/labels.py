"""The time to get the next pair to label, and to write the report, on a large hub in a running process."""

import statistics

from harness import Report, build_goldhub_command, create_argument_parser, get_people_csv, measure_seconds, run_command
from hub_helpers import create_temporary_project

from goldhub import Hub

LABEL_COUNT = 50


def main() -> None:
    row_count, report = create_argument_parser(__doc__, 1_000_000).parse_args().rows, Report()
    with create_temporary_project() as root, Hub(root) as hub:
        run_command(build_goldhub_command("master", get_people_csv(row_count)), root)
        hub.model()
        report.add_result("first pair, which samples and scores", measure_seconds(hub.label_queue, size=1), "s")
        seconds = []
        for _ in range(LABEL_COUNT):
            [pair] = hub.label_queue(size=1)
            hub.label(pair["left"]["id"], pair["right"]["id"], pair["probability"] > 0.5)
            seconds.append(measure_seconds(hub.label_queue, size=1))
        report.add_result("next pair (median)", 1000 * statistics.median(seconds), "ms", at_most=200)
        report.add_result("evaluate", measure_seconds(hub.evaluate), "s")
        hub.store.cache.clear()
        report.add_result("report, with nothing cached", measure_seconds(hub.report, root / "r.html"), "s", at_most=10)
    report.print_and_exit()


if __name__ == "__main__":
    main()
