"""The kernel cache, and kernels that run as Python."""

import os
import subprocess
import sys
from pathlib import Path

KERNEL_SOURCE = """
from goldhub.common.kernels import njit_no_alloc
from example import levels
from example.thresholds import CLOSE

@njit_no_alloc
def add_levels():
    return levels.EXACT + CLOSE
"""


def run_python(*arguments, **environment):
    process = subprocess.run(
        [sys.executable, "-B", "-P", *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()


def test_a_changed_constant_in_another_module_invalidates_the_cache(tmp_path):
    (package := tmp_path / "example").mkdir()
    (package / "compiled.py").write_text(KERNEL_SOURCE)
    script = "from example.compiled import add_levels as f; print(f(), sum(f.stats.cache_hits.values()))"
    outputs = []
    for exact, close in [(1, 10), (1, 10), (2, 10), (2, 20)]:
        (package / "levels.py").write_text(f"EXACT = {exact}")
        (package / "thresholds.py").write_text(f"CLOSE = {close}")
        outputs.append(run_python("-c", script, PYTHONPATH=str(tmp_path)))
    assert outputs == ["11 0", "11 1", "12 0", "22 0"]


def test_kernels_pass_their_tests_without_compilation():
    paths = [Path(__file__).with_name("test_json_spans.py")]
    assert "passed" in run_python("-m", "pytest", "-q", "-n0", *paths, NUMBA_DISABLE_JIT="1")
