"""`master` with references, `no_match` and households, and the commands of docs/relationships.md."""

import csv
import gzip
import re
import runpy
import shlex
import shutil
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from goldhub.cli import main
from goldhub.common.errors import AmbiguousInputError, NeedsConfirmation, UsageError

REPOSITORY_ROOT = Path(__file__).parents[2]


def run_command(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_documented_commands_give_linked_contacts_a_hierarchy_and_spend(hub, monkeypatch):
    root = hub.project.root
    shutil.copytree(REPOSITORY_ROOT / "examples/suppliers", root, dirs_exist_ok=True)
    monkeypatch.chdir(root)
    script = "".join(re.findall(r"```sh\n(.*?)```", (REPOSITORY_ROOT / "docs/relationships.md").read_text(), re.DOTALL))
    commands = [shlex.split(text) for text in re.split(r"(?m)^goldhub ", script.replace("\\\n", ""))[1:]]
    assert len(commands) == 5
    *_, spend_output, hierarchy_output = (
        run_command(*command, *["--format", "csv"] * (command[0] == "sql")) for command in commands
    )

    account_of = {(source, name): entity_id for source, name, entity_id in hub.crosswalk("Account").to_numpy()}
    contact_of = {(source, name): entity_id for source, name, entity_id in hub.crosswalk("Contact").to_numpy()}
    links = {row["entity_id"]: row["AccountId_entity_id"] for row in read_rows(root / "contacts.csv")}
    expected_links = {}
    for source, id_column, account_column in (("crm", "Id", "AccountId"), ("erp", "PARNR", "LIFNR")):
        for row in read_rows(root / f"{source}_contacts.csv.gz"):
            contact = contact_of[f"{source}_contacts", row[id_column]]
            expected_links.setdefault(contact, set()).add(account_of[source, row[account_column]])
    assert all(links[contact] in account_ids for contact, account_ids in expected_links.items())

    expected_spend = {}
    for row in read_rows(root / "invoices.csv.gz"):
        key = account_of["erp", row["LIFNR"]], row["currency"]
        expected_spend[key] = expected_spend.get(key, 0) + Decimal(row["amount"])
    spend_rows = csv.DictReader(spend_output.splitlines())
    assert {(row["entity_id"], row["currency"]): Decimal(row["spend"]) for row in spend_rows} == expected_spend

    accounts = read_rows(root / "accounts.csv")
    assert not any(row["ParentId_entity_id"] == row["entity_id"] for row in accounts)
    assert hub.references("Account")[0]["self_references"] == 0
    assert int(next(csv.DictReader(hierarchy_output.splitlines()))["companies"]) > 1
    child = next(row["entity_id"] for row in accounts if row["ParentId_entity_id"])
    assert "Ancestors by ParentId" in run_command("related", child)
    assert "Invoice.LIFNR" in run_command("references")
    assert "crm_contacts" in run_command("quality", "--entity", "Contact")
    assert hub.project.load_entity("Contact").properties["Email"].validation[0].format == "email"


def test_references_are_suggested_and_may_precede_their_target(hub):
    accounts = pd.DataFrame({"id": ["1", "2", "3"], "name": ["A", "B", "C"]})
    orders = pd.DataFrame({"id": ["x", "y", "z"], "account_id": ["1", "2", "2"], "quantity": ["1", "3", "3"]})
    options = {"source": "shop", "entity": "Order", "no_match": True}
    with pytest.raises(UsageError, match="TYPE/erp"):
        hub.master(orders, reference="account_id=erp", **options)
    with pytest.raises(UsageError, match='Did you mean "account_id"'):
        hub.master(orders, reference="acount_id=Account/erp", **options)
    assert hub.master(orders, reference="account_id=Account/erp", **options).entities == 3
    assert hub.references()[0]["dangling"] == 3
    hub.master(accounts, source="erp", entity="Account", no_match=True)
    assert hub.references()[0]["linked"] == 3

    [suggestion] = hub.master(orders, source="erp", entity="Refund", no_match=True).suggestions
    assert '`reference="account_id=Account/erp"`' in suggestion
    with pytest.raises(AmbiguousInputError, match="Several entity types"):
        hub.master(orders, source="erp", entity="Refund", reference="account_id=erp")
    hub.master(orders, source="erp", entity="Refund", reference="account_id=Account/erp")
    assert hub.golden("Refund")["account_id_entity_id"].nunique() == 2


def test_households_of_generated_people_have_high_precision_and_recall(hub, tmp_path, monkeypatch):
    generators = REPOSITORY_ROOT / "benchmarks/generators"
    monkeypatch.syspath_prepend(generators)
    monkeypatch.setattr("sys.argv", ["households", "2000", str(tmp_path / "people"), "--seed", "7"])
    runpy.run_path(str(generators / "households.py"), run_name="__main__")
    hub.master(tmp_path / "people.csv")
    hub.master(tmp_path / "people.csv", households=True)
    records = hub.crosswalk().merge(pd.read_csv(tmp_path / "people.truth.csv"), on="id").sort_values("id")
    people = records.drop_duplicates("entity_id").merge(hub.golden(), on="entity_id")
    predicted_count, true_count, correct_count = (
        (sizes := people.groupby(columns).size()).dot(sizes - 1)
        for columns in (["household_id"], ["cluster"], ["household_id", "cluster"])
    )
    assert correct_count / predicted_count >= 0.98 and correct_count / true_count >= 0.78

    with pytest.raises(NeedsConfirmation, match="every source of Person"):
        hub.master(pd.DataFrame({"surname": ["Lee"]}), source="other", entity="Person", no_match=True)
    with pytest.raises(UsageError, match="found no street address"):
        hub.master(pd.DataFrame({"surname": ["Lee"]}), source="other", entity="Lead", households=True)
