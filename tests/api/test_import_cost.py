"""The import cost that every command incurs at startup."""

import subprocess
import sys


def test_opening_a_hub_imports_no_heavy_library():
    code = "import sys, goldhub.api.hub; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True)
    assert not {"numba", "prefect", "fastapi", "pandas", "elementpath", "duckdb"} & set(process.stdout.split())
