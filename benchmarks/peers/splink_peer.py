# /// script
# requires-python = ">=3.11"
# dependencies = ["splink==5.0.0", "duckdb==2.0.1", "sqlglot==30.41.0", "pyarrow==27.0.0"]
# ///
"""Splink on DuckDB: CSV in, clusters out. The model is chosen by the CSV's columns.

Training is unsupervised (u by sampling, m by EM). Prints stage times as one JSON line.
"""

from __future__ import annotations

import argparse
import json
import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb
import splink.comparison_level_library as cll
import splink.comparison_library as cl
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

THRESHOLD = 0.95
SWEEP_THRESHOLDS = (0.001, 0.01, 0.05, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999, 0.999999)
MACROS = r"""
create macro clean(s) as
    nullif(trim(regexp_replace(lower(strip_accents(s)), '[^a-z0-9]+', ' ', 'g')), '');
create macro squash(s) as nullif(regexp_replace(lower(strip_accents(s)), '[^a-z0-9]', '', 'g'), '');
create macro words(s) as list_distinct(string_split(clean(s), ' '));
create macro overlap(a, b) as len(list_intersect(a, b)) / least(len(a), len(b));
create macro dice(a, b) as 2 * len(list_intersect(a, b)) / (len(a) + len(b));
create macro unless(s, junk) as case when not list_contains(junk, s) then s end;
"""


@dataclass
class Model:
    select: str  # SQL over the table `raw`
    comparisons: list[Any]
    blocking: list[Any]
    deterministic_rules: list[Any]  # with their assumed recall, these give the prior
    recall: float
    em_rules: list[Any]
    u_pairs: float = 1e6
    one_per_source: bool = False  # no source holds duplicates of its own


def build_blocking_rules(*rules: str) -> list[Any]:
    return [block_on(*rule.split(" & ")) for rule in rules]


def build_exact_comparison(column: str) -> Any:
    return cl.ExactMatch(column).configure(term_frequency_adjustments=True)


def build_comparison(column: str, *conditions: Any, tf: bool = True) -> Any:
    """Null, exact, each condition in turn, else. {l} and {r} stand for the column."""
    sides = {"l": f"{column}_l", "r": f"{column}_r"}
    middle = [cll.CustomLevel(c.format(**sides)) if isinstance(c, str) else c for c in conditions]
    same = cll.ExactMatchLevel(column, term_frequency_adjustments=tf)
    return cl.CustomComparison([cll.NullLevel(column), same, *middle, cll.ElseLevel()], column)


def build_jaro_winkler_levels(*thresholds: float) -> list[str]:
    return [f"jaro_winkler_similarity({{l}}, {{r}}) >= {threshold}" for threshold in thresholds]


def build_levenshtein_levels(*thresholds: int) -> list[str]:
    return [f"levenshtein({{l}}, {{r}}) <= {threshold}" for threshold in thresholds]


def build_threshold_levels(function: str, column: str, *thresholds: float) -> list[str]:
    return [f"{function}({column}_l, {column}_r) >= {threshold}" for threshold in thresholds]


def build_name_comparisons(first: str, last: str) -> list[Any]:
    swapped = f"({first}_l = {last}_r or {last}_l = {first}_r)"
    return [
        build_comparison(first, *build_jaro_winkler_levels(0.92, 0.8), swapped, "left({l}, 1) = left({r}, 1)"),
        build_comparison(last, *build_jaro_winkler_levels(0.92, 0.8), swapped),
    ]


def build_historical_example_model() -> Model:
    return Model(
        "select *, first_name || ' ' || surname as both_names from raw",
        [
            cl.ForenameSurnameComparison("first_name", "surname", forename_surname_concat_col_name="both_names"),
            cl.DateOfBirthComparison("dob", input_is_string=True),
            cl.PostcodeComparison("postcode_fake"),
            build_exact_comparison("birth_place"),
            build_exact_comparison("occupation"),
        ],
        build_blocking_rules(
            "substr(first_name,1,3) & substr(surname,1,4)",
            "surname & dob",
            "first_name & dob",
            "postcode_fake & first_name",
            "postcode_fake & surname",
            "dob & birth_place",
            "substr(postcode_fake,1,3) & dob",
            "substr(postcode_fake,1,3) & first_name",
            "substr(postcode_fake,1,3) & surname",
            "substr(first_name,1,2) & substr(surname,1,2) & substr(dob,1,4)",
        ),
        build_blocking_rules(
            "first_name & surname & dob",
            "substr(first_name,1,2) & surname & substr(postcode_fake,1,2)",
            "dob & postcode_fake",
        ),
        0.6,
        build_blocking_rules("first_name & surname", "dob"),
        1e7,
    )


def build_historical_model() -> Model:
    base = build_historical_example_model()
    return replace(
        base,
        comparisons=[
            *build_name_comparisons("first_name", "surname"),
            build_comparison("dob", *build_levenshtein_levels(1, 2)),
            build_comparison(
                "postcode_fake", *build_levenshtein_levels(1, 2), "split_part({l},' ',1) = split_part({r},' ',1)"
            ),
            build_exact_comparison("birth_place"),
            build_exact_comparison("occupation"),
            build_exact_comparison("gender"),
        ],
        blocking=[
            *base.blocking,
            *build_blocking_rules("postcode_fake", "surname & birth_place", "surname & occupation"),
        ],
        em_rules=build_blocking_rules("first_name & surname", "postcode_fake"),
    )


def build_febrl_example_model() -> Model:
    return Model(
        "select * from raw",
        [
            cl.NameComparison("given_name"),
            cl.NameComparison("surname"),
            cl.DateOfBirthComparison("date_of_birth", input_is_string=True, datetime_format="%Y%m%d"),
            cl.DamerauLevenshteinAtThresholds("soc_sec_id", [2]),
            build_exact_comparison("street_number"),
            build_exact_comparison("postcode"),
        ],
        build_blocking_rules("soc_sec_id", "given_name", "surname", "date_of_birth", "postcode"),
        [
            *build_blocking_rules("soc_sec_id", "given_name & surname & date_of_birth"),
            "l.given_name = r.surname and l.surname = r.given_name and l.date_of_birth = r.date_of_birth",
        ],
        0.9,
        build_blocking_rules("date_of_birth", "postcode"),
    )


def build_febrl_model() -> Model:
    base = build_febrl_example_model()
    return replace(
        base,
        comparisons=[
            *build_name_comparisons("given_name", "surname"),
            build_comparison("date_of_birth", *build_levenshtein_levels(1, 2)),
            build_comparison("soc_sec_id", *build_levenshtein_levels(2), tf=False),
            build_exact_comparison("street_number"),
            build_comparison("address_1", *build_levenshtein_levels(2)),
            build_comparison("address_2", *build_levenshtein_levels(2)),
            build_comparison("suburb", *build_levenshtein_levels(2)),
            build_comparison("postcode", *build_levenshtein_levels(1)),
            build_exact_comparison("state"),
        ],
        blocking=[*base.blocking, *build_blocking_rules("address_1", "suburb")],
        em_rules=build_blocking_rules("date_of_birth", "soc_sec_id"),
    )


def build_fake_example_model() -> Model:
    return Model(
        "select * replace (try_cast(dob as date) as dob) from raw",
        [
            cl.ForenameSurnameComparison("first_name", "surname"),
            cl.DateOfBirthComparison("dob", input_is_string=False),
            build_exact_comparison("city"),
            cl.EmailComparison("email"),
        ],
        build_blocking_rules("first_name", "surname", "dob", "email"),
        [
            "l.first_name = r.first_name and levenshtein(r.dob::varchar, l.dob::varchar) <= 1",
            "l.surname = r.surname and levenshtein(r.dob::varchar, l.dob::varchar) <= 1",
            "l.first_name = r.first_name and levenshtein(r.surname, l.surname) <= 2",
            "l.email = r.email",
        ],
        0.7,
        build_blocking_rules("dob", "email", "first_name & surname"),
    )


def build_fake_model() -> Model:
    base = build_fake_example_model()
    return replace(
        base,
        comparisons=[
            *build_name_comparisons("first_name", "surname"),
            base.comparisons[1],
            build_comparison("city", *build_levenshtein_levels(2)),
            build_comparison("email", *build_levenshtein_levels(3), *build_jaro_winkler_levels(0.88)),
        ],
        blocking=[*base.blocking, *build_blocking_rules("city", "year(dob)", "left(email, 3)", "right(email, 8)")],
    )


def build_chicago_model() -> Model:
    return Model(
        r"""select id, zip, right(squash(phone), 7) as phone, clean(site_name) as name,
            words(site_name) as name_words, nullif(regexp_extract(address, '\d+'), '') as number,
            nullif(regexp_extract(clean(address),
                '^[\d ]*?\d+ (?:(?:n|s|e|w|north|south|east|west) )?(\w+)', 1), '') as street,
            number || ' ' || street as address from raw""",
        [
            build_comparison("name", *build_threshold_levels("overlap", "name_words", 0.99, 0.7, 0.4), tf=False),
            build_comparison(
                "address",
                "number_l = number_r and " + build_jaro_winkler_levels(0.8)[0],
                "street_l = street_r",
                tf=False,
            ),
            build_comparison("phone", *build_levenshtein_levels(1)),
            build_exact_comparison("zip"),
        ],
        build_blocking_rules("number", "phone", "name", "street & zip"),
        build_blocking_rules("address & phone", "address & name"),
        0.8,
        build_blocking_rules("phone", "address"),
    )


def build_papers_model() -> Model:
    return Model(
        """select id, source, year, clean(title) as title, words(title) as title_words,
            clean(authors) as authors,
            list_filter(words(authors), lambda w: len(w) > 1) as author_words from raw""",
        [
            build_comparison("title", *build_threshold_levels("dice", "title_words", 0.8, 0.6),
                   *build_threshold_levels("overlap", "title_words", 0.9), tf=False),
            build_comparison("authors", *build_threshold_levels("dice", "author_words", 0.8, 0.5, 0.2), tf=False),
            cl.ExactMatch("year"),
        ],
        build_blocking_rules("left(title, 12)", "right(title, 12)", "year & left(authors, 5)", "year & left(title, 4)"),
        build_blocking_rules("title & year"),
        0.9,
        build_blocking_rules("title", "authors"),
        one_per_source=True,
    )  # fmt: skip


def set_fixed_weight(level: Any, weight: float) -> Any:
    return level.configure(m_probability=2.0**weight, u_probability=1.0, fix_m_probability=True, fix_u_probability=True)


def build_people_model() -> Model:
    # Relatives agree on surname, address and phone at once, which the independence
    # assumption counts three times over. Hand-set penalties take that back.
    unlike_name = (
        "jaro_winkler_similarity(first_name_l, first_name_r) < 0.75"
        " and first_name_l is distinct from surname_r and surname_l is distinct from first_name_r"
        " and not contains(first_name_l, first_name_r) and not contains(first_name_r, first_name_l)"
    )
    other_name = f"{unlike_name} and left(first_name_l, 1) <> left(first_name_r, 1)"
    other_dob = "left(dob_l, 4) <> left(dob_r, 4) and right(dob_l, 5) <> right(dob_r, 5)"
    relatives = cl.CustomComparison(
        [
            set_fixed_weight(cll.CustomLevel(other_dob), -30),
            set_fixed_weight(cll.CustomLevel(other_name), -25),
            set_fixed_weight(cll.CustomLevel(f"{unlike_name} and (dob_l = dob_r) is not true"), -15),
            set_fixed_weight(cll.ElseLevel(), 0),
        ],
        "relatives",
    )
    day_month = "{l} = left({r}, 5) || right({r}, 2) || substr({r}, 5, 3)"
    swapped = "first_name_l = surname_r and surname_l = first_name_r"
    one_digit = "hamming({l}, {r}) = 1"
    prefix = "starts_with({l}, {r}) or starts_with({r}, {l})"
    return Model(
        """with tidy as (select id,
            unless(squash(first_name), ['unknown', 'test', 'na', 'customer']) as first_name,
            unless(squash(surname), ['unknown', 'test', 'na', 'customer']) as surname,
            unless(dob, ['1900-01-01', '1970-01-01', '9999-12-31']) as dob,
            squash(city) as city,
            unless(squash(postcode), ['zz999zz']) as postcode,
            unless(regexp_replace(clean(street), ' [a-z]+$', ''), ['unknown']) as street,
            unless(lower(email), ['noemail@example.com', 'none@example.com', 'n/a']) as email,
            unless(right(squash(phone), 10), ['0000000000', '1234567890', '9999999999']) as phone
        from raw)
        select *, least(first_name, surname) as name_a, greatest(first_name, surname) as name_b
        from tidy""",
        [
            build_comparison("first_name", swapped, prefix, *build_jaro_winkler_levels(0.88, 0.75),
                             "left({l}, 1) = left({r}, 1)"),
            build_comparison("surname", swapped, *build_jaro_winkler_levels(0.92, 0.85)),
            build_comparison("dob", day_month, one_digit, "left({l}, 4) = left({r}, 4)", tf=False),
            cl.CustomComparison(  # one comparison, because the three columns move together
                [
                    cll.And(cll.NullLevel("street"), cll.NullLevel("city")),
                    cll.CustomLevel("postcode_l = postcode_r and levenshtein(street_l, street_r) <= 1"),
                    cll.CustomLevel("street_l = street_r and city_l = city_r"),
                    cll.CustomLevel("postcode_l = postcode_r"),
                    cll.CustomLevel("street_l = street_r"),
                    cll.ExactMatchLevel("city", term_frequency_adjustments=True),
                    cll.CustomLevel("street_l is null or street_r is null"),
                    cll.ElseLevel(),
                ],
                "address",
            ),
            build_comparison("email", *build_jaro_winkler_levels(0.97)),
            build_comparison("phone", one_digit, tf=False),
            relatives,
        ],
        build_blocking_rules(
            "email", "phone", "postcode & street", "name_a & name_b & city", "dob & surname",
            "dob & first_name", "dob & postcode", "postcode & surname", "postcode & first_name",
            "street & surname", "dob & name_a & name_b",
        ),
        build_blocking_rules("first_name & surname & dob", "first_name & email", "first_name & phone"),
        0.65,
        build_blocking_rules("dob & postcode", "first_name & email"),
    )  # fmt: skip


# A column that identifies the dataset -> (the most accurate model here, the model of Splink's own example)
Models = dict[str, tuple[Callable[[], Model], Callable[[], Model] | None]]
MODELS: Models = {
    "postcode_fake": (build_historical_model, build_historical_example_model),
    "soc_sec_id": (build_febrl_model, build_febrl_example_model),
    "site_name": (build_chicago_model, None),
    "authors": (build_papers_model, None),
    "updated_at": (build_people_model, None),
    "email": (build_fake_model, build_fake_example_model),
}


def main(models: Models = MODELS) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("out")
    parser.add_argument("--authors", action="store_true", help="the model of Splink's own example")
    parser.add_argument("--threshold", type=float, default=THRESHOLD)
    parser.add_argument("--u-pairs", type=float, help="pairs to sample for u (default: the model's)")
    parser.add_argument("--sweep", metavar="TRUTH", help="also score each threshold; not for timing")
    args = parser.parse_args()

    report: dict[str, Any] = {}
    timestamps = [time.perf_counter()]

    def record_stage_time(stage: str) -> None:
        timestamps.append(time.perf_counter())
        report[f"{stage}_s"] = round(timestamps[-1] - timestamps[-2], 2)

    con = duckdb.connect()
    con.execute("set enable_progress_bar = false;" + MACROS)
    raw = con.read_csv(args.dataset, header=True, all_varchar=True, sep=",", quotechar='"', escapechar='"')
    raw.create_view("raw")
    build = next((pair[args.authors] for key, pair in models.items() if key in raw.columns), None)
    if build is None:
        sys.exit("no such model for these columns")
    model = build()
    con.execute(f"create table records as {model.select}")
    db = DuckDBAPI(connection=con)
    if model.one_per_source:
        sources = [s for (s,) in con.sql("select distinct source from records order by 1").fetchall()]
        frames = [
            db.register(
                con.sql("from records where source = ?", params=[s]).to_arrow_table(),
                dataset_display_name=s,
            )
            for s in sources
        ]
    else:
        frames = [db.register("records")]
    settings = SettingsCreator(
        link_type="link_only" if model.one_per_source else "dedupe_only",
        unique_id_column_name="id",
        comparisons=model.comparisons,
        blocking_rules_to_generate_predictions=model.blocking,
        retain_matching_columns=False,
    )
    linker = Linker(frames, settings)
    logging.getLogger("splink").setLevel(logging.WARNING)
    record_stage_time("load")

    linker.training.estimate_probability_two_random_records_match(model.deterministic_rules, model.recall)
    linker.training.estimate_u_using_random_sampling(max_pairs=args.u_pairs or model.u_pairs, seed=1)
    for rule in model.em_rules:
        linker.training.estimate_parameters_using_expectation_maximisation(rule, estimate_without_term_frequencies=True)
    record_stage_time("train")

    scored = linker.inference.predict(threshold_match_probability=None if args.sweep else args.threshold)
    record_stage_time("predict")

    def cluster_at_threshold(threshold: float) -> duckdb.DuckDBPyRelation:
        if model.one_per_source:
            clusters = linker.clustering.cluster_using_single_best_links(scored, sources, threshold)
        else:
            clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(scored, threshold)
        return clusters.as_duckdbpyrelation().project("id, cluster_id::varchar as cluster")

    cluster_at_threshold(args.threshold).write_csv(args.out, header=True)
    record_stage_time("cluster")

    if args.sweep:
        sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
        from score import read_labels, score_clustering

        truth = read_labels(args.sweep)
        report["candidate_pairs"] = len(scored.as_duckdbpyrelation())
        report["f1_at"] = {
            t: score_clustering(dict(cluster_at_threshold(t).fetchall()), truth)["f1"] for t in SWEEP_THRESHOLDS
        }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
