"""Running a job in a separate process, which outlives the caller and does not use its memory."""

import gc
import json
import os
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

from goldhub.common import errors
from goldhub.flows.run import run_as_flow
from goldhub.flows.session import import_prefect
from goldhub.jobs.context import JobContext
from goldhub.jobs.run_request import RunRequest, build_resume_plan
from goldhub.model.project import Project
from goldhub.store.database import Store
from goldhub.tasks import registry

_PRELOAD_ARGUMENT = "--preload"
_CHILD_PROGRAM = (
    f"from goldhub.common.process_tuning import configure_process; configure_process(); "
    f"from {__name__} import main; main()"
)


class JobProcesses:
    """Starts the processes that run jobs. Each runs one job, so that no job sees another's modules or memory."""

    def __init__(self) -> None:
        # If true, a job's end starts a standby process, which imports the libraries for the next job.
        self.keeps_standby = False
        self._standby: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def take_process(self) -> subprocess.Popen[bytes]:
        """Return a process that waits for its job's arguments on standard input, and exits if that closes."""
        with self._lock:
            standby, self._standby = self._standby, None
        process = standby if standby and standby.poll() is None else _spawn_process()
        threading.Thread(target=self._replace_after_exit, args=[process], daemon=True).start()
        return process

    def _replace_after_exit(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        with self._lock:
            if self.keeps_standby and not self._standby:
                self._standby = _spawn_process(_PRELOAD_ARGUMENT)


job_processes = JobProcesses()


def _spawn_process(*arguments: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-c", _CHILD_PROGRAM, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


def start_background_job(context: JobContext) -> None:
    """Run `context.request` in a child process or, if `context.resume`, resume the job. Return once it is running."""
    if not context.project:
        raise errors.UsageError("Running a flow needs its project. Name one with `project=`.")
    job_arguments: list[object] = [context.store.url, str(context.project.root), context.id, context.user]
    job_arguments += [None if context.resume else context.request, context.confirmed]
    # Pass the arguments through a pipe: other users can read a command line, and the URL may hold a password.
    process = job_processes.take_process()
    assert process.stdin and process.stdout
    with process.stdin, process.stdout:
        process.stdin.write(json.dumps(job_arguments).encode() + b"\n")
        process.stdin.flush()
        reply_line = process.stdout.readline()
    if startup_error := json.loads(reply_line) if reply_line else ["ServiceError", "The job's process did not start."]:
        raise getattr(errors, startup_error[0])(startup_error[1])


def _preload_libraries() -> None:
    import_prefect()
    for module_name in ("pandas", "duckdb", "goldhub.flows.job", "goldhub.matching.auto"):
        import_module(module_name)
    registry.import_all_steps()
    gc.freeze()


def main() -> None:
    parent_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # project code may print to standard output
    if _PRELOAD_ARGUMENT in sys.argv:
        _preload_libraries()
    if not (arguments_line := sys.stdin.readline()):
        return
    url, project_root, job_id, user, request, confirmed = json.loads(arguments_line)

    def send_reply(startup_error: list[str] | None = None) -> None:
        if not parent_pipe.closed:
            with parent_pipe:
                print(json.dumps(startup_error), file=parent_pipe)

    try:
        project = Project(Path(project_root))
        context = JobContext(Store(url, project), project, job_id, user, confirmed=confirmed)
        plan = RunRequest(**request).build_plan(context) if request else build_resume_plan(context)
        run_as_flow(*plan, on_started=send_reply)
    except errors.GoldhubError as error:  # once the job exists, the job document records the error
        send_reply([type(error).__name__, str(error)])
