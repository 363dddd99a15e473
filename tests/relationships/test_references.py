"""References resolve to the current entity, in every way of reading them."""

import random
import shutil
from datetime import UTC, datetime

import pandas as pd
import pytest
from support import accounts
from support.accounts import TEXT, load_records, write_type
from support.hub_fixtures import run_flow, write_files


@pytest.fixture
def hub(hub):
    accounts.write_project(hub)
    return hub


def load_suppliers(hub):
    load_records(hub, "Account", {"a": {"name": "A"}, "b": {"name": "B"}})
    return load_records(hub, "Invoice", {f"to-{name}": {"supplier": name} for name in "abc"})


def read_links(hub, as_of=None):
    """Return the supplier's entity id by the value of `supplier`, after checking that all readers agree."""

    def to_links(frame, id_column="entity_id", link_column="supplier_entity_id"):
        return {row[id_column]: row[link_column] for row in frame.dropna(subset=link_column).to_dict("records")}

    golden = hub.golden("Invoice", as_of)
    links = to_links(golden)
    assert to_links(hub.relationships("Invoice", as_of), "from_entity_id", "to_entity_id") == links
    for entity_id in golden["entity_id"]:
        assert hub.show(entity_id, as_of, why=False)["golden"].get("supplier_entity_id") == links.get(entity_id)
    if not as_of:
        assert to_links(hub.sql("select * from golden_invoice")) == links
        assert to_links(hub.sql("select * from relationship"), "from_entity_id", "to_entity_id") == links
        assert to_links(hub.export_frame(entities=["Invoice"]), "entityId") == links
    return to_links(golden, "supplier")


def export_changes(hub, tmp_path):
    path = tmp_path / "changes.csv"
    path.unlink(missing_ok=True)
    hub.export(path, entities=["Invoice"], remember="warehouse")
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    return dict(zip(rows["supplier"], rows["supplier_entity_id"], strict=True))


def test_links_and_change_exports_follow_every_change_of_the_target(hub, tmp_path):
    job = load_suppliers(hub)
    assert job["stepResponses"]["2"]["summary"]["danglingReferences"] == 1
    original = {name: hub.entity_of(f"erp/{name}") for name in "ab"}
    assert read_links(hub) == original
    assert export_changes(hub, tmp_path) == original | {"c": ""}
    [problem] = hub.references("Invoice")[0]["problems"]
    assert (problem["problem"], problem["record"], problem["value"]) == ("dangling", "erp/to-c", "c")
    before_merge, invoice_history = datetime.now(UTC), hub.history("erp/to-a")

    [merged] = hub.merge("erp/a", "erp/b").entities
    [moved] = (name for name in "ab" if original[name] != merged)
    assert read_links(hub) == {"a": merged, "b": merged}
    assert read_links(hub, before_merge) == original
    assert export_changes(hub, tmp_path) == {moved: merged}
    assert hub.history("erp/to-a") == invoice_history  # a merge writes no invoice

    hub.unmerge(merged)
    assert export_changes(hub, tmp_path) == {moved: original[moved]}
    load_records(hub, "Account", {"a": {"name": "renamed"}})
    assert export_changes(hub, tmp_path) == {}

    load_records(hub, "Account", {"c": {"name": "C"}}, job_id="late")
    assert export_changes(hub, tmp_path) == {"c": hub.entity_of("erp/c")}
    assert hub.references("Invoice")[0]["dangling"] == 0
    hub.rollback("late")
    assert export_changes(hub, tmp_path) == {"c": ""}
    hub.delete("erp/a")
    assert export_changes(hub, tmp_path) == {"a": ""}
    hub.erase("erp/b")
    assert export_changes(hub, tmp_path) == {"b": ""}
    assert read_links(hub) == {}
    assert read_links(hub, before_merge) == {"a": original["a"]}


def test_the_surviving_or_pinned_value_decides_the_link_and_erasure_removes_past_links(hub):
    load_suppliers(hub)
    load_records(hub, "Invoice", {"again": {"supplier": "b"}})
    [invoice] = hub.merge("erp/to-a", "erp/again").entities
    account_a, account_b = hub.entity_of("erp/a"), hub.entity_of("erp/b")

    def get_link(as_of=None):
        return hub.show(invoice, as_of)["golden"].get("supplier_entity_id")

    assert get_link() == account_b  # the newest value
    assert hub.references("Invoice")[0]["conflict"] == 1
    assert hub.related(account_a)["incoming"] == []
    for value, expected in (("a", account_a), (None, None), ("erp/a", account_a)):
        hub.pin(invoice, "supplier", value)
        assert (get_link(), hub.references("Invoice")[0]["conflict"]) == (expected, 0)
    hub.unpin(invoice, "supplier")
    before_erasure = datetime.now(UTC)
    hub.erase("erp/again")
    assert get_link() == get_link(before_erasure) == account_a


def test_related_entities_are_paged(hub):
    load_records(hub, "Invoice", {f"i{number}": {"supplier": " a "} for number in range(5)})
    load_records(hub, "Account", {"a": {"name": "A"}})
    pages = [hub.related("erp/a", offset=offset, limit=2)["incoming"][0] for offset in (0, 2, 4)]
    assert [(page["total"], len(page["entities"])) for page in pages] == [(5, 2), (5, 2), (5, 1)]
    assert {item["id"] for page in pages for item in page["entities"]} == set(hub.golden("Invoice")["entity_id"])
    [outgoing] = hub.related("erp/i0")["outgoing"]
    assert (outgoing["name"], outgoing["entities"][0]["golden"]) == ("supplier", {"name": "A"})


def test_a_link_reveals_no_unreadable_entity_and_no_pii(hub):
    load_records(hub, "Account", {"a": {"name": "A"}})
    load_records(hub, "Account", {"b": {"name": "B"}}, reader="finance")
    load_records(hub, "Invoice", {"to-a": {"supplier": "a"}, "to-b": {"supplier": "b"}})
    load_records(hub, "Invoice", {"secret": {"supplier": "a"}}, reader="finance")
    reader = hub.with_user("bob", ["reader"])
    assert list(reader.relationships()["to_entity_id"]) == [hub.entity_of("erp/a")]
    assert list(reader.export_frame(entities=["Invoice"])["supplier_entity_id"].dropna()) == [hub.entity_of("erp/a")]
    assert reader.related("erp/a")["incoming"][0]["total"] == 1
    assert reader.related("erp/to-b")["outgoing"] == []
    assert [problem["to_entity_id"] for problem in reader.references("Invoice")[0]["problems"]] == [None]

    accounts.write_project(hub, pii=["supplier"])
    assert reader.relationships().empty and reader.references("Invoice") == []
    assert reader.related("erp/a")["incoming"] == []
    assert "supplier_entity_id" not in {*reader.golden("Invoice"), *reader.show("erp/to-a")["golden"]}


def test_declaring_and_removing_a_reference_updates_stored_entities(hub):
    write_type(hub, "Invoice", {"supplier": TEXT, "amount": TEXT})
    load_suppliers(hub)
    for is_declared in (True, False):
        write_type(hub, "Invoice", {"supplier": accounts.ACCOUNT_REFERENCE if is_declared else TEXT, "amount": TEXT})
        run_flow(hub, "Invoice")
        assert len(hub.sql("select * from relationship")) == 2 * is_declared
        assert ("supplier_entity_id" in hub.sql("select * from golden_invoice")) == is_declared


def test_lineage_leads_from_a_link_to_the_referenced_entities(hub):
    load_suppliers(hub)
    assert "Account" in repr(hub.lineage("Invoice.supplier_entity_id", direction="upstream"))


def test_hierarchies_equal_those_found_by_walking_the_parents(hub):
    generator = random.Random(5)
    parents = {str(number): str(generator.randrange(44)) for number in range(40)}
    parents |= {"0": "1", "1": "2", "2": "0", "3": "3", "4": "0"}
    load_records(hub, "Account", {name: {"name": name, "parent": parent} for name, parent in parents.items()})
    names = dict(hub.crosswalk("Account")[["entity_id", "id"]].to_numpy())

    def walk_parents(name):
        path = [name]
        while (parent := parents[path[-1]]) in parents and parent != path[-1]:
            if parent in path:
                return path, parent
            path.append(parent)
        return path, None

    rows = hub.sql("select entity_id, ultimate_parent_entity_id, coalesce(depth, -1) from hierarchy").to_numpy()
    assert {names[entity_id]: (names.get(root), depth) for entity_id, root, depth in rows} == {
        name: (None, -1) if repeated else (path[-1], len(path) - 1)
        for name, (path, repeated) in zip(parents, map(walk_parents, parents), strict=True)
    }
    [report] = hub.references("Account")
    cycle_members = {names[problem["entity_id"]] for problem in report["problems"] if problem["problem"] == "cycle"}
    assert cycle_members == {name for name in parents if walk_parents(name)[1] == name} >= {"0", "1", "2"}
    [hierarchy] = hub.related("erp/4")["hierarchies"]
    assert ([names[item["id"]] for item in hierarchy["ancestors"]], hierarchy["cycle"]) == (["0", "1", "2"], True)


@pytest.mark.parametrize(
    "batches", [["parent child branch"], ["child", "branch", "parent"], ["parent branch", "child"]]
)
def test_a_parent_and_its_child_merge_only_by_a_stewards_decision(hub, batches):
    records = {
        "parent": {"vat": "1", "parent": "top"},
        "child": {"vat": "1", "parent": "parent"},
        "branch": {"vat": "1"},
    }
    load_records(hub, "Account", {"top": {"name": "Top"}})
    for batch in batches:
        load_records(hub, "Account", {name: records[name] for name in batch.split()})
    assert hub.entity_of("erp/parent") != hub.entity_of("erp/child")
    assert hub.entity_of("erp/branch") in (hub.entity_of("erp/parent"), hub.entity_of("erp/child"))

    [merged] = hub.merge("erp/parent", "erp/child").entities
    run_flow(hub, "Account", full=True)
    assert hub.relationships().to_numpy().tolist() == [[merged, "parent", hub.entity_of("erp/top")]]
    assert hub.references("Account")[0]["self_references"] == 1


def test_data_hubs_join_properties_link_single_values_and_arrays(hub, shared_data_directory):
    root = hub.project.root
    shutil.rmtree(root)
    shutil.copytree(shared_data_directory / "data-hub-projects/reference-entity-model", root)
    titles = ("Order", "BabyRegistry", "Customer", "Product")
    steps = {
        str(number): {
            "name": title,
            "stepDefinitionName": "default-mastering",
            "stepDefinitionType": "mastering",
            "options": {"targetEntityType": title, "sourceQuery": f"cts.collectionQuery('{title}')", "matcher": "none"},
        }
        for number, title in enumerate(titles, 1)
    }
    write_files(root, {"flows/link.flow.json": {"name": "link", "steps": steps}})
    run_flow(hub, "CurateCustomerWithRelatedEntitiesJSON")
    run_flow(hub, "link")
    [customer] = hub.golden("Customer")["entity_id"]
    product_ids = dict(hub.golden("Product")[["entity_id", "productId"]].to_numpy())
    orders = hub.sql('select * from golden_order order by "orderId"')
    assert list(orders["orderedBy_entity_id"]) == [customer] * 2
    assert [list(map(product_ids.get, ids)) for ids in orders["lineItems.includes_entity_id"]] == [[10, 20], [30, 40]]
    [registry] = hub.golden("BabyRegistry").to_dict("records")
    assert list(map(product_ids.get, registry["includes_entity_id"])) == list(registry["includes"])
    assert {item["type"]: item["total"] for item in hub.related(customer)["incoming"]} == {
        "BabyRegistry": 1,
        "Order": 2,
    }


def test_a_join_property_resolves_through_merges_and_in_the_past(hub, tmp_path):
    by_name = TEXT | {"relatedEntityType": "http://example.org/Account-1.0/Account", "joinPropertyName": "name"}
    write_type(hub, "Invoice", {"supplier": by_name})
    load_records(hub, "Invoice", {name: {"supplier": name} for name in "AB"})
    load_records(hub, "Account", {"a": {"name": "A"}, "b": {"name": "B"}})
    original, before_merge = read_links(hub), datetime.now(UTC)
    assert original == {"A": hub.entity_of("erp/a"), "B": hub.entity_of("erp/b")}
    [merged] = hub.merge("erp/a", "erp/b").entities
    assert (export_changes(hub, tmp_path), read_links(hub, before_merge)) == ({"A": merged, "B": merged}, original)
    hub.erase("erp/b")
    assert export_changes(hub, tmp_path) == {"B": ""}

    write_type(hub, "Invoice", {"supplier": by_name | {"joinPropertyName": "nmae"}})
    assert 'Did you mean "name"' in str(hub.check())
