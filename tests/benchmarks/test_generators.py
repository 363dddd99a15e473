"""The generators of benchmark data."""

import csv
import runpy
from pathlib import Path

import pytest

GENERATOR_DIRECTORY = Path(__file__).parents[2] / "benchmarks/generators"


@pytest.mark.parametrize("name", ["companies", "products", "music", "restaurants"])
def test_seed_gives_reproducible_records_and_ground_truth(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(GENERATOR_DIRECTORY)
    for prefix in "ab":
        monkeypatch.setattr("sys.argv", [name, "200", str(tmp_path / prefix), "--seed", "3"])
        runpy.run_path(str(GENERATOR_DIRECTORY / f"{name}.py"), run_name="__main__")
    text, repeated_text, ground_truth = (
        (tmp_path / f"{file}.csv").read_text("utf-8") for file in ("a", "b", "a.truth")
    )
    assert text == repeated_text
    clusters = {row["id"]: row["cluster"] for row in csv.DictReader(ground_truth.splitlines())}
    assert [row["id"] for row in csv.DictReader(text.splitlines())] == list(clusters)
    assert len(clusters) == 200
    assert 60 < len(set(clusters.values())) < 160
