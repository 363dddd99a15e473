"""A server starts its next background job in a process that has already imported the libraries."""

from support.hub_fixtures import write_files

from goldhub.flows import background


def test_a_standby_process_runs_the_current_project_code_and_exits_with_its_parent(
    hub, paused_flow, wait_until, monkeypatch
):
    processes = background.JobProcesses()
    monkeypatch.setattr(background, "job_processes", processes)
    processes._standby = standby = background._spawn_process(background._PRELOAD_ARGUMENT)
    processes.keeps_standby = True
    code = "import os\ndef main(content): return content | {'value': {'pid': os.getpid()}}"
    write_files(hub.project.root, {"src/main/ml-modules/root/gate.py": code})
    job_id = hub.start_run("gated", [1])
    next_standby = wait_until(lambda: processes._standby)
    processes.keeps_standby = False
    next_standby.communicate(timeout=120)  # closes its standard input, as the parent's exit does
    assert (hub.job(job_id)["jobStatus"], next_standby.returncode) == ("finished", 0)
    assert str(standby.pid).encode() in hub.document("/a.json").value
