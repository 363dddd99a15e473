"""The public surface of `Hub`, and its binding to one project."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import click
import pytest

import goldhub
from goldhub import GoldhubError, Hub
from goldhub.cli import main
from goldhub.cli.option_names import translate_keywords
from goldhub.scaffold.project_directory import create_project

REFERENCE_PATH = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_reference_lists_exactly_the_public_members():
    member_cells = re.findall(r"^\| (`.*?) \|", REFERENCE_PATH.read_text(), re.MULTILINE)
    documented = dict(re.findall(r"`(\w+)(?:\((.*?)\))?`", " ".join(member_cells)))
    assert sorted(documented) == [name for name in dir(Hub) if not name.startswith("_")]
    for name, parameters in documented.items():
        if inspect.isfunction(method := getattr(Hub, name)):
            # `signature` evaluates annotations. A module with TYPE_CHECKING imports needs the `annotations` future.
            assert set(re.findall(r"\w+", parameters)) <= set(inspect.signature(method).parameters), name
    assert "inputs" in inspect.signature(goldhub.resolve).parameters


@pytest.mark.parametrize("exists_on_open", [True, False])
def test_an_open_hub_keeps_its_project_after_chdir(tmp_path, monkeypatch, exists_on_open):
    first_directory, second_directory = tmp_path / "first", tmp_path / "second"
    first_directory.mkdir()
    create_project(second_directory)
    if exists_on_open:
        create_project(first_directory / "hub")
    monkeypatch.chdir(first_directory)
    with Hub() as hub:
        monkeypatch.chdir(second_directory)
        if not exists_on_open:
            with pytest.raises(GoldhubError, match="no project"):
                hub.check()
            create_project(first_directory / "hub")
        assert hub.with_user("ann").project.root == first_directory / "hub"
        create_project(first_directory)
        assert hub.project.root == first_directory / "hub"


def test_the_command_line_prints_keywords_as_flags():
    message = 'Add `confirmed=True`, `source="a b"` or `source_column=`, and not `unknown=1`.'
    with click.Context(main):
        assert translate_keywords(message) == 'Add --yes, --source "a b" or --source-column, and not `unknown=1`.'


def test_no_message_below_the_command_line_names_a_flag():
    sentence_with_flag = re.compile(r"\w --[a-z]{2}|^--[a-z-]+:? [a-z]")
    violations = []
    for package in pkgutil.iter_modules(goldhub.__path__):
        if package.ispkg and package.name not in ("cli", "server"):
            for path in Path(package.module_finder.path, package.name).rglob("*.py"):
                nodes = list(ast.walk(ast.parse(path.read_text())))
                docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
                texts = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
                violations += [
                    (path.name, text)
                    for text in texts
                    if isinstance(text, str) and sentence_with_flag.search(re.sub(r"`\w+ [^`]*", "", text))
                ]
    assert violations == []
