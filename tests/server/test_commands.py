"""CLI output, compared with REST responses."""

import json

import pytest
from click.testing import CliRunner

from goldhub.cli import main


@pytest.fixture
def run_cli(hub):
    return lambda *args: CliRunner().invoke(main, ["--project", str(hub.project.root), *map(str, args)])


def test_a_command_prints_the_same_json_as_rest(clinic, run_cli):
    admin = clinic.get_client("admin")
    assert json.loads(run_cli("show", "open/a1", "--json").stdout) == admin.get("/api/v1/entities/open/a1/why").json()
    events = admin.get("/api/v1/entities/open/a1/history").json()["events"]
    assert json.loads(run_cli("history", "open/a1", "--json").stdout) == events


def test_an_argument_that_is_not_utf8_is_explained(run_cli):
    result = run_cli("docs", "get", "caf\udce9")
    assert result.exit_code == 1 and result.stderr.startswith("Error: Some text is not in the expected encoding")


def test_two_outputs_cannot_share_a_file(clinic, run_cli, tmp_path):
    result = run_cli("golden", "-o", tmp_path / "out.csv", "--crosswalk", tmp_path / "out.csv")
    assert result.exit_code == 2 and not (tmp_path / "out.csv").exists()


def test_json_lines_lose_no_column(run_cli):
    assert run_cli("sql", "--format", "jsonl", "select 1 a, 2 b").stdout == '{"a":1,"b":2}\n'
    result = run_cli("sql", "--format", "jsonl", "select 1 a, 2 a")
    assert (result.exit_code, result.stdout) == (2, "")
