"""Kill `goldhub run` at random points of each step, and check that the hub ends as a clean run's does.

Each round loads a file into a new hub and then an edited one. After a kill, the job is resumed or the
flow is run anew, at random.
"""

import csv
import json
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from harness import BENCHMARKS_DIRECTORY, build_goldhub_command, create_argument_parser, get_people_csv
from hub_helpers import create_temporary_project, get_step_seconds

from goldhub import Hub
from goldhub.cli.common import print_table
from goldhub.common.errors import NotFound

FLOW_NAME = "customers"
STATE_QUERIES = {
    "documents": "select database, uri, content from document where retired_in is null",
    "versions": "select database, uri, count(*) from document group by 1, 2",
    "crosswalk": "select * from crosswalk",
    "golden records": "select * from golden_customer",
    "review queue": "select * from review_queue",
}


@contextmanager
def create_example_hub() -> Iterator[Hub]:
    with create_temporary_project() as temporary_directory:
        root = temporary_directory / "example"
        shutil.copytree(
            BENCHMARKS_DIRECTORY.parent / "examples/customers", root, ignore=shutil.ignore_patterns(".goldhub")
        )
        with Hub(root) as hub:
            yield hub


def build_input_versions(csv_path: Path) -> list[list[dict[str, str]]]:
    """Return two inputs: the first 90% of the rows, then the last 90% with every fifth email changed."""
    with csv_path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    tenth = len(rows) // 10
    edited = [row | {"email": rows[n - 1]["email"]} if n % 5 == 0 else row for n, row in enumerate(rows)]
    return [rows[:-tenth], edited[tenth:]]


def write_input_files(hub: Hub, rows: list[dict[str, str]]) -> None:
    """Write the rows of source "web" to shop.jsonl and the others to crm.csv."""
    with (hub.project.root / "data/crm.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row for row in rows if row["source"] != "web")
    with (hub.project.root / "data/shop.jsonl").open("w") as file:
        for row in (row for row in rows if row["source"] == "web"):
            name = {"given": row["first_name"], "family": row["surname"]}
            print(json.dumps({"account": row["id"], "name": name, "login": row["email"]}), file=file)


def read_hub_state(hub: Hub) -> dict[str, set[str]]:
    return {name: set(hub.sql(query).to_csv(index=False).splitlines()) for name, query in STATE_QUERIES.items()}


def run_flow(hub: Hub, job_id: str, resume: bool, kill: tuple[str, float] | None = None) -> dict:
    """Run or resume the job and return it.

    `kill` is a step number and the seconds after its start at which to kill the process.
    """
    previous_responses = hub.job(job_id)["stepResponses"] if resume else {}
    run_arguments = ("--resume", job_id) if resume else (FLOW_NAME, "--job-id", job_id)
    command = [
        str(argument) for argument in build_goldhub_command("run", *run_arguments, "--project", hub.project.root)
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while kill and process.poll() is None:
            with suppress(NotFound):
                if hub.job(job_id)["stepResponses"].get(kill[0]) != previous_responses.get(kill[0]):
                    time.sleep(kill[1])
                    process.kill()
            time.sleep(0.01)
        stderr = process.communicate()[1]
    while (job := hub.job(job_id)).get("timeEnded") is None:  # PostgreSQL is about to drop its lock
        time.sleep(0.05)
    if job["jobStatus"] != "finished" and not (process.returncode < 0 and job["jobStatus"] == "failed"):
        sys.exit(f"Job {job_id} is {job['jobStatus']}:\n{stderr}")
    return job


def run_with_kills(
    hub: Hub, step_durations: dict[str, float], step_numbers: list[str], rng: random.Random
) -> list[str]:
    """Run the flow to completion, with one kill scheduled in each of `step_numbers`.

    Return the types of the interrupted steps.
    """
    killed_step_types, job_id, resume = [], uuid4().hex, False
    for number in [*step_numbers, None]:
        kill = (number, rng.uniform(0, step_durations[number])) if number else None
        job = run_flow(hub, job_id, resume, kill)
        if job["jobStatus"] == "finished":
            break
        killed_step_types.append(job["stepResponses"][job["lastAttemptedStep"]]["stepDefinitionType"])
        resume = rng.random() < 0.5
        job_id = job_id if resume else uuid4().hex
    return killed_step_types


def main() -> None:
    parser = create_argument_parser(__doc__, row_count=5000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng, input_versions = random.Random(options.seed), build_input_versions(get_people_csv(options.rows))
    baselines = []
    with create_example_hub() as hub:
        for rows in input_versions:
            write_input_files(hub, rows)
            run_flow(hub, uuid4().hex, False)
            baselines.append((get_step_seconds(hub, by_number=True), read_hub_state(hub)))
    kill_counts: Counter[str] = Counter()
    while kill_counts.total() < options.kills:
        with create_example_hub() as hub:
            for rows, (step_durations, expected) in zip(input_versions, baselines, strict=True):
                write_input_files(hub, rows)
                count = min(4, -(-options.kills // 2), options.kills - kill_counts.total())
                kill_counts.update(
                    run_with_kills(hub, step_durations, sorted(rng.sample(list(step_durations), count)), rng)
                )
                for name, actual in read_hub_state(hub).items():
                    if differences := sorted(actual ^ expected[name]):
                        sys.exit(f"The {name} differ from a clean run's:\n" + "\n".join(differences[:6]))
        print(f"{kill_counts.total()} kills", file=sys.stderr)
    print_table(("killed in", "times"), sorted(kill_counts.items()))
    print(f"After each of {kill_counts.total()} kills the job was failed, and the hub ended as a clean run's.")


if __name__ == "__main__":
    main()
