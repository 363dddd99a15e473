"""A Dask scheduler with two workers produces the same entities as a local run, even if a worker is killed."""

import csv
import os
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import LocalCluster
from support.hub_fixtures import run_flow, write_files

from goldhub import Hub
from goldhub.common.progress import discard_progress
from goldhub.matching import partitions
from goldhub.matching.auto import train_matcher
from goldhub.matching.interface import Constraints, Records
from goldhub.model.auto_settings import AutoSettings
from goldhub.sample import copy_sample_files

STATE_QUERIES = [f"select * from {view} order by 1, 2" for view in ("crosswalk", "golden_customer", "review_queue")]

# This step records its process id, and kills the first worker that runs it.
WORKER_KILLING_STEP_SOURCE = """
import os, pathlib, signal
from . import tidy

def main(frame, options):
    folder = pathlib.Path(options["folder"])
    first = not any(folder.iterdir())
    (folder / str(os.getpid())).touch()
    if first and os.getpid() != options["runner"]:
        os.kill(os.getpid(), signal.SIGKILL)
    return tidy.main(frame)
"""


def test_dask_workers_produce_the_same_entities_as_a_local_run(example_hub, databases, tmp_path, monkeypatch):
    root = example_hub.project.root
    with (root / "data/crm.csv").open("a", newline="") as crm_file:
        rows = (
            (f"x{index}", "Ann", f"N{index % 70}", "1990-01-01", "", "A1", f"{index % 90}@example.com", "", "")
            for index in range(300)
        )
        csv.writer(crm_file, lineterminator="\n").writerows(row for row in rows if int(row[0][1:]) % 3)
    with (
        databases.create_temporary_database() as url,
        Hub(shutil.copytree(root, tmp_path / "local"), url=url) as local_hub,
    ):
        run_flow(local_hub, "customers")
        expected = [local_hub.sql(query) for query in STATE_QUERIES]

    write_files(root, {"src/main/ml-modules/root/fatal.py": WORKER_KILLING_STEP_SOURCE})
    step_path = root / "steps/custom/tidy-crm.step.json"
    step_path.write_text(step_path.read_text().replace("/tidy.py", "/fatal.py"))
    monkeypatch.setattr("goldhub.matching.partitions.PARTITION_ROW_COUNT", 60)
    (pid_directory := tmp_path / "pids").mkdir()
    options = {"stepOptions": {"3": {"folder": str(pid_directory), "runner": os.getpid()}}}
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster:
        monkeypatch.setenv("GOLDHUB_DASK_ADDRESS", cluster.scheduler_address)
        job = example_hub.run("customers", options=options)
    assert job["jobStatus"] == "finished", job
    pids = {int(file.name) for file in pid_directory.iterdir()}
    assert len(pids) >= 2
    assert os.getpid() not in pids
    for query, rows in zip(STATE_QUERIES, expected, strict=True):
        assert len(rows)
        assert example_hub.sql(query).equals(rows)


def test_partitioned_auto_matching_equals_unpartitioned(monkeypatch, tmp_path):
    crm_path = next(path for path in copy_sample_files(tmp_path) if path.endswith("crm.csv"))
    table = pa.Table.from_pandas(pd.read_csv(crm_path, dtype=str).iloc[:, 1:]).replace_schema_metadata()
    records = Records(table, np.random.default_rng(1).permutation(len(table)), np.arange(len(table)) % 7 > 0)
    matcher = train_matcher(records, AutoSettings.from_options({}, ""))
    constraints = Constraints(np.array([[0, 100]]), np.array([[1, 101]]))
    monkeypatch.setattr(partitions, "PARTITION_ROW_COUNT", 50)
    indexed_keys = []

    def record_keys(get_keys):
        indexed_keys.append((get_keys().rows.tolist(), get_keys().hashes.tolist()))

    expected = matcher.resolve(records, constraints, store_keys=record_keys)
    partitioned = partitions.PartitionedMatch(lambda: matcher, map, records, discard_progress).resolve(
        constraints, record_keys
    )
    assert indexed_keys[0] == indexed_keys[1]
    assert 1 < len(set(expected.cluster)) < len(table) - 1
    assert (partitioned.cluster.tolist(), partitioned.component.tolist()) == (
        expected.cluster.tolist(),
        expected.component.tolist(),
    )
    assert sorted(map(str, partitioned.pairs.to_pylist())) == sorted(map(str, expected.pairs.to_pylist()))
