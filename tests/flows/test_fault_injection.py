"""Fault injection on real processes: kills and a full disk lose no data and duplicate none."""

import os
import shutil
import subprocess
import sys

import pytest
from support.hub_fixtures import run_flow

from goldhub import Hub
from goldhub.common.errors import ServiceError
from goldhub.flows.local_prefect import LocalPrefect
from goldhub.model.document import Document
from goldhub.store.local import get_hub_url

VERSION_COUNT_QUERY = "select count(*) as n from document where database = 2 and uri ~ '^/[0-9]+.json'"


@pytest.mark.slow
def test_seeded_kills(repository_root, tmp_path):
    command = [sys.executable, repository_root / "benchmarks/faults.py", "--kills=2", "--rows=600", "--seed=2"]
    environment = os.environ | {"GOLDHUB_BENCH_DATA": str(tmp_path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "each of 2 kills" in process.stdout


@pytest.fixture
def local_hub(isolated_server, tmp_path):
    for directory_name in ("flows", "entities"):
        (tmp_path / "hub" / directory_name).mkdir(parents=True)
    with Hub(tmp_path / "hub") as hub:
        yield hub


def test_a_job_survives_postgresql_and_prefect_crashes(isolated_server, local_hub, create_paused_flow, cli):
    gate = create_paused_flow(local_hub)
    with cli.start_process("run", "gated", "--job-id", "j") as process:
        gate.wait_until_paused()
        LocalPrefect().daemon.find_process().kill()
        postgres_process = isolated_server.daemon.find_process()
        for item in (postgres_process, *postgres_process.children()):
            item.kill()
        get_hub_url(local_hub.project.root)
        assert local_hub.job("j")["jobStatus"] == "running step 1"
        gate.release_steps()
        stderr = process.communicate()[1]
    assert (process.returncode, "error" in stderr.lower()) == (0, False), stderr
    job = local_hub.job("j")
    assert [item["successfulEvents"] for item in job["stepResponses"].values()] == [2, 2]
    assert len(local_hub.batches("j")) == 2
    # kept until the final state is reported to Prefect
    assert list(local_hub.sql("select job_id from runner")["job_id"]) == ["j"]


@pytest.fixture
def small_volume(isolated_server):
    isolated_server.directory.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m,mode=700", "tmpfs", isolated_server.directory]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small volume needs root")
    yield isolated_server.directory
    isolated_server.stop()
    subprocess.run(["umount", isolated_server.directory], check=True)


def test_a_full_disk_fails_the_job_and_loses_nothing(small_volume, local_hub, create_paused_flow, monkeypatch):
    create_paused_flow(local_hub).release_steps()
    random_values = [b'{"noise":"%s"}' % os.urandom(3000).hex().encode() for _ in range(400)]
    local_hub.put([Document(f"/{index}.json", value, collections=["in"]) for index, value in enumerate(random_values)])
    filler_file = small_volume / "ballast"
    filler_file.write_bytes(bytes(shutil.disk_usage(small_volume).free - 2**20))
    monkeypatch.setattr("goldhub.store.database._RETRY_DELAYS_SECONDS", (0.1, 0.2))
    try:
        error_output = run_flow(local_hub, "gated", ["1"], job_id="j", status="failed")["stepResponses"]["1"][
            "stepOutput"
        ]
    except ServiceError as error:  # PostgreSQL stops if its write-ahead log cannot grow
        error_output = error
    assert "space" in str(error_output) or "goldhub status" in str(error_output)
    filler_file.unlink()
    get_hub_url(local_hub.project.root)
    run_flow(local_hub, "gated", ["1"])
    assert local_hub.job("j")["jobStatus"] == "failed"
    assert local_hub.sql(VERSION_COUNT_QUERY)["n"][0] == 400
    assert local_hub.document("/7.json").value == random_values[7]
