"""The manual is consistent with the code."""

import csv
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import people

from goldhub.cli import COMMANDS_BY_TOPIC, main

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    REPOSITORY_ROOT / "README.md",
    *sorted((REPOSITORY_ROOT / "docs").glob("*.md")),
    *sorted(REPOSITORY_ROOT.glob("examples/*/README.md")),
]
SOURCE_DIRECTORIES = ("goldhub", "flows", "tasks", "lineage")


def test_the_command_reference_is_current():
    assert sorted(" ".join(COMMANDS_BY_TOPIC.values()).split()) == sorted(main.commands)
    reference = runpy.run_path(str(Path(__file__).with_name("cli_reference.py")))
    assert reference["PAGE"].read_text() == reference["render_page"](), reference["__doc__"]


def test_the_settings_page_lists_exactly_our_settings():
    code = "".join(
        file.read_text() for directory in SOURCE_DIRECTORIES for file in (REPOSITORY_ROOT / directory).rglob("*.py")
    )
    documented = re.findall(r"^\| `(GOLDHUB_\w+)`", (REPOSITORY_ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert set(documented) == set(re.findall(r'"(GOLDHUB_\w+)"', code))


def test_the_sql_page_lists_each_views_columns(hub):
    people.write_project(
        hub.project.root, people.RULES | {"matchRulesets": [people.build_exact_ruleset(20, "email")]}, columns=["email"]
    )
    people.load_and_master(hub, a={"email": "e"})
    documented = set()
    for view, text in re.findall(
        r"^## `(.+?)`\n(.*?)(?=^## |\Z)", (REPOSITORY_ROOT / "docs/sql.md").read_text(), re.M | re.S
    ):
        documented |= {
            (view.replace("<type>", "person"), *row) for row in re.findall(r"^\| `(\w+)` \| (.+?) \|", text, re.M)
        }
    query = """select table_name, column_name, data_type from information_schema.columns
        join information_schema.views using (table_schema, table_name) where table_schema = 'public'"""
    with hub.store.open_snapshot() as tx:
        assert documented | {("golden_person", "email", "text")} == set(tx.execute(query))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY_ROOT)))
def test_links_resolve_and_commands_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    assert set(re.findall(r"(?:^|`)goldhub ([a-z][a-z-]+)", text, re.MULTILINE)) <= set(main.commands)


def test_the_readme_lists_every_page():
    linked_pages = set(re.findall(r"\(docs/([\w-]+\.md)", (REPOSITORY_ROOT / "README.md").read_text()))
    assert linked_pages == {page.name for page in (REPOSITORY_ROOT / "docs").glob("*.md")}


def test_the_tutorial_runs(tmp_path, drop_hubs):
    script = "".join(re.findall(r"```sh\n(.*?)```", (REPOSITORY_ROOT / "docs/tutorial.md").read_text(), re.DOTALL))
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert process.returncode == 0, process.stderr
    assert "They are one entity" in process.stdout and " split by " not in process.stdout

    def read_rows(name):
        with (tmp_path / "goldhub-demo" / name).open(encoding="utf-8-sig") as file:
            return {row["entityId"]: row for row in csv.DictReader(file)}

    initial_rows, changes = read_rows("all.csv"), read_rows("changes.csv").values()
    active_rows = {row["surname"]: row for row in changes if row["isActive"] == "true"}
    assert sorted(active_rows) == ["Harvey", "Prince"]  # one rolled back, one with a changed address
    restored = active_rows["Harvey"]
    assert all(restored[key] == text for key, text in initial_rows[restored["entityId"]].items() if key.islower())
    assert {row["surname"] for row in changes if row["isActive"] == "false"} == {""}
