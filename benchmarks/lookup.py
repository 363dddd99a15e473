"""Looking records up in a mastered hub: a list with `goldhub match`, and single records over REST."""

import csv
import json
import random

import numpy as np
from harness import Report, build_goldhub_command, create_argument_parser, get_people_csv, measure_seconds, run_command
from hub_helpers import create_temporary_project, start_server
from rest import CLIENT_COUNT, RawHttpClient

from goldhub import Hub

PARTIAL_COLUMNS = ("first_name", "surname", "dob", "city")


def main() -> None:
    row_count = create_argument_parser(__doc__, 1_000_000).parse_args().rows
    csv_path, report = get_people_csv(row_count), Report()
    with csv_path.open(encoding="utf-8") as file:
        rows = random.Random(1).sample(list(csv.DictReader(file)), row_count // 10)
    all_columns = [name for name in rows[0] if name not in ("id", "source")]
    with create_temporary_project() as root, Hub(root) as hub:
        run_command(build_goldhub_command("master", csv_path, "--id", "id", "--source-column", "source"), root)
        for label, columns in (("whole", all_columns), ("partial", PARTIAL_COLUMNS)):
            with (root / "list.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, columns, extrasaction="ignore")
                writer.writeheader()
                writer.writerows(rows)
            seconds = measure_seconds(run_command, build_goldhub_command("match", "list.csv", "-o", "out.csv"), root)
            report.add_result(f"A list of {len(rows):,} {label} records", seconds, "s", at_most=10)
        with start_server(hub, "--no-schedules") as httpx_client:
            client = RawHttpClient(httpx_client)
            for label, columns in (("whole", all_columns), ("partial", PARTIAL_COLUMNS)):
                bodies = (
                    json.dumps({"values": {name: row[name] for name in columns}})
                    for row in rows[:1000]
                    if row["surname"]
                )
                requests = [client.build_request("POST", "/api/v1/match", {}, body.encode()) for body in bodies]
                client.send_requests(requests[:200], CLIENT_COUNT)  # until every worker has built its index
                latencies = client.send_requests(requests[200:])[0]
                report.add_result(f"One {label} record, p99", np.percentile(latencies, 99), "ms", at_most=15)
    report.print_and_exit()


if __name__ == "__main__":
    main()
