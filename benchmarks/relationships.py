"""The cost of references and households on a first load, a merge under 100,000 invoices, and household accuracy."""

from pathlib import Path

import numpy as np
import pandas as pd
from harness import (
    BENCHMARKS_DIRECTORY,
    Report,
    build_goldhub_command,
    create_argument_parser,
    get_generated_csv,
    get_people_csv,
    get_truth_path,
    measure_seconds,
    run_command,
)
from hub_helpers import create_temporary_project

from goldhub import Hub

INVOICE_COUNT = 100_000
RECORDS_PER_ACCOUNT = 20
MAX_HOUSEHOLD_ROW_COUNT = 100_000  # its generator is slow


def run_master(project_directory: Path, *arguments: str | Path) -> float:
    return run_command(build_goldhub_command("master", *arguments), project_directory).wall_seconds


def master_accounts(project_directory: Path, account_count: int) -> None:
    path = project_directory / "erp.csv"
    pd.DataFrame({"id": [f"A{number}" for number in range(account_count)], "name": "Account"}).to_csv(path, index=False)
    run_master(project_directory, path, "--entity", "Account", "--no-match")


def measure_first_loads(row_count: int, report: Report) -> None:
    people = pd.read_csv(get_people_csv(row_count), dtype=str, keep_default_na=False)
    account_count = max(row_count // RECORDS_PER_ACCOUNT, 1)
    people["account"] = np.char.add("A", np.random.default_rng(1).integers(account_count, size=row_count).astype(str))
    seconds = {}
    for option in ("", "--reference=account=erp", "--households"):
        with create_temporary_project() as project_directory:
            master_accounts(project_directory, account_count)
            people.to_csv(path := project_directory / "people.csv", index=False)
            seconds[option] = run_master(project_directory, path, "--entity", "Person", *filter(None, [option]))
    report.add_result(f"First load of {row_count:,} people", plain_seconds := seconds.pop(""), "s")
    for (option, option_seconds), max_ratio in zip(seconds.items(), (1.1, 1.25), strict=True):
        report.add_result(f"With {option}", option_seconds, "s", at_most=max_ratio * plain_seconds)


def measure_merge(report: Report) -> None:
    with create_temporary_project() as project_directory, Hub(project_directory) as hub:
        master_accounts(project_directory, 4)
        invoices = pd.DataFrame({"id": range(INVOICE_COUNT), "account": ["A0", "A1"] * (INVOICE_COUNT // 2)})
        hub.master(invoices, source="invoices", entity="Invoice", no_match=True, reference="account=erp")
        hub.related(hub.merge("erp/A2", "erp/A3").entities[0])  # imports modules, as a running server has
        seconds = measure_seconds(lambda: hub.related(hub.merge("erp/A0", "erp/A1").entities[0]))
        assert hub.related("erp/A0")["incoming"][0]["total"] == INVOICE_COUNT
    report.add_result(f"Merge two accounts with {INVOICE_COUNT:,} invoices, and list them", seconds, "s", at_most=1)


def measure_household_accuracy(row_count: int, report: Report) -> None:
    """Score pairs of golden people. A golden person's true household is that of its first record."""
    path = get_generated_csv(BENCHMARKS_DIRECTORY / "generators/households.py", "households", row_count)
    with create_temporary_project() as project_directory, Hub(project_directory) as hub:
        hub.master(path, households=True)
        records = hub.crosswalk().merge(pd.read_csv(get_truth_path(path)), on="id").sort_values("id")
        people = records.drop_duplicates("entity_id").merge(hub.golden(), on="entity_id")
    predicted_count, true_count, correct_count = (
        (sizes := people.groupby(columns).size()).dot(sizes - 1) / 2
        for columns in (["household_id"], ["cluster"], ["household_id", "cluster"])
    )
    report.add_result("Households: pairwise precision", correct_count / predicted_count)
    report.add_result("Households: pairwise recall", correct_count / true_count)
    report.add_result("Households: pairwise F1", 2 * correct_count / (predicted_count + true_count), at_least=0.9)


def main() -> None:
    row_count, report = create_argument_parser(__doc__, row_count=1_000_000).parse_args().rows, Report()
    measure_first_loads(row_count, report)
    measure_merge(report)
    measure_household_accuracy(min(row_count, MAX_HOUSEHOLD_ROW_COUNT), report)
    report.print_and_exit()


if __name__ == "__main__":
    main()
