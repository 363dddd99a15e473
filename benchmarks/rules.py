"""Weighted-rule matching and survivorship on generated people, in memory."""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import Report, create_argument_parser, get_people_csv, get_truth_path

from goldhub.common.duckdb_engine import connect_duckdb
from goldhub.matching.interface import Records
from goldhub.matching.rules import RuleMatcher
from goldhub.model.match_settings import MatchSettings
from goldhub.model.merge_settings import MergeSettings
from goldhub.model.project import Project
from goldhub.survivorship.golden_records import build_golden_records

EMPTY_PROJECT = Project(Path.cwd())
MOST_FREQUENT_STRATEGY = {"default": True, "maxValues": 1, "cleanValues": True, "priorityOrder": {"frequencyWeight": 1}}
WEIGHTS = {"email": 20, "phone": 10, "first_name surname": 10, "dob": 8, "street postcode": 8}


def build_matcher(weights: dict[str, int]) -> RuleMatcher:
    rulesets = [
        {"weight": weight, "matchRules": [{"entityPropertyPath": path} for path in paths.split()]}
        for paths, weight in weights.items()
    ]
    thresholds = [{"action": "merge", "score": 20}, {"action": "notify", "score": 18}]
    settings = MatchSettings.from_options({"matchRulesets": rulesets, "thresholds": thresholds})
    return RuleMatcher(settings, None, EMPTY_PROJECT, lambda uri: None)


def build_records(table: pa.Table) -> Records:
    return Records(table, np.arange(len(table)))


def measure_cpu_seconds(operation: Callable[[], object], repeat_count: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeat_count):
        operation()
    return (time.process_time() - start) / repeat_count


def main() -> None:
    row_count = create_argument_parser(__doc__, row_count=1_000_000).parse_args().rows
    csv_path, report, rule_matcher = get_people_csv(row_count), Report(), build_matcher(WEIGHTS)
    connection = connect_duckdb()
    table = connection.read_csv(str(csv_path), all_varchar=True).to_arrow_table()

    match_small_table = partial(rule_matcher.resolve, build_records(table[:10]))
    match_small_table()  # loads the kernels
    report.add_result("match 10 records", 1000 * measure_cpu_seconds(match_small_table, 20), "CPU ms", at_most=10)
    report.add_result(
        f"match {row_count:,} records",
        measure_cpu_seconds(partial(rule_matcher.resolve, build_records(table))),
        "CPU s",
    )
    same_key_records = build_records(pa.table({"key": ["same"] * 5000}))
    for action, weight in (("merge", 20), ("review", 18)):
        seconds = measure_cpu_seconds(partial(build_matcher({"key": weight}).resolve, same_key_records))
        report.add_result(f"5,000 records with one key, to {action}", seconds, "CPU s")
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    report.add_result("peak memory of matching", peak_mib, "MiB")

    connection.register("person", table)
    connection.register("truth", connection.read_csv(str(get_truth_path(csv_path))).to_arrow_table())
    members = connection.sql("""
        select (hash(cluster) >> 1)::bigint as entity, '/Person/' || id as uri, source,
               updated_at::timestamptz as time, to_json(person)::varchar as content
        from person join truth using (id)""").to_arrow_table()
    merge = partial(
        build_golden_records,
        entity=None,
        settings=MergeSettings.from_options({"mergeStrategies": [MOST_FREQUENT_STRATEGY]}),
        pins=[],
        project=EMPTY_PROJECT,
    )
    largest_entity = pc.mode(members["entity"])[0]["mode"]
    merge_one_entity = partial(merge, members.filter(pc.equal(members["entity"], largest_entity)))
    merge_one_entity()
    report.add_result("merge one entity", 1000 * measure_cpu_seconds(merge_one_entity, 20), "CPU ms", at_most=3)
    report.add_result(
        f"merge {row_count:,} records",
        measure_cpu_seconds(partial(merge, members)),
        "CPU s",
        at_most=2 * row_count / 10**6,
    )
    report.print_and_exit()


if __name__ == "__main__":
    main()
