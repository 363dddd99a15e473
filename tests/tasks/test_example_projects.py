"""The documented ingestion and mapping results of Data Hub's example projects."""

import pytest
from lxml import etree
from support.hub_fixtures import run_flow
from support.project_builders import read_instance, read_json_content


def run_and_count_successes(hub, flow, steps=None):
    return [step["successfulEvents"] for step in run_flow(hub, flow, steps)["stepResponses"].values()]


def count_documents(hub, collection):
    return len(list(hub.uris(collection)))


def test_customers_in_json_with_their_zip_points(open_example):
    hub = open_example("reference-entity-model")
    assert run_and_count_successes(hub, "CurateCustomerJSON", ["1", "2"]) == [6, 6]
    assert read_json_content(hub, "/Customer/Cust1.json", "staging")["envelope"]["instance"]["CustomerID"] == 101
    assert read_instance(hub, "/Customer/Cust1.json")["customerId"] == 101
    assert set(hub.document("/Customer/Cust1.json").collections) == {"Customer", "mapCustomersJSON"}
    postal_code = read_instance(hub, "/Customer/Cust1.json")["shipping"][0]["Address"]["zip"]["Zip"]["fiveDigit"]
    (hub.project.root / "input/zipCodes/zipCodes.csv").write_text(f"ZIP,LAT,LNG\n{postal_code},1.5, -2.5\n")
    assert run_and_count_successes(hub, "LoadSupportingModules", ["2"]) == [1]
    assert run_and_count_successes(hub, "CurateCustomerJSON", ["2"]) == [6]
    assert "1.5 -2.5" in str(read_instance(hub, "/Customer/Cust1.json"))


def test_customers_in_xml(open_example):
    hub = open_example("reference-entity-model")
    assert run_and_count_successes(hub, "CurateCustomerXML") == [5, 5, 5]
    assert count_documents(hub, "Customer") == count_documents(hub, "added-collection") == 5
    assert run_and_count_successes(hub, "CurateNamespacedCustomers") == [2, 2]


@pytest.mark.parametrize("form", ["JSON", "XML"])
def test_related_entities(open_example, form):
    hub = open_example("reference-entity-model")
    assert run_and_count_successes(hub, f"CurateCustomerWithRelatedEntities{form}") == [1, 1]
    assert [count_documents(hub, title) for title in ("Customer", "Order", "BabyRegistry", "Product")] == [1, 2, 1, 6]


def test_fourteen_persons(open_example):
    hub = open_example("smart-mastering-complete")
    assert run_and_count_successes(hub, "persons", ["1", "2"]) == [14, 14]
    assert all(read_instance(hub, uri)["LastName"] for uri in hub.uris("map-persons"))


def test_orders(open_example):
    hub = open_example("dh-5-example")
    assert run_and_count_successes(hub, "ingestion_only-flow") == [829, 829, 1261, 1261, 0, 829, 829]
    assert run_and_count_successes(hub, "ingestion_mapping-flow") == [829] * 4


def test_each_mapping_example_gives_one_filled_instance(open_example):
    hub = open_example("mapping-example")
    assert hub.check().ok and len(hub.project.flow_names) == 9
    for flow in hub.project.flow_names:
        assert run_and_count_successes(hub, flow) == [1, 1], flow
        step = hub.project.load_steps(flow)[1]
        (uri,) = hub.uris(step.collections[0])
        if step.target_format == "xml":
            mapped_instance = etree.fromstring(hub.document(uri).value).find("{*}instance")[1]
        else:
            mapped_instance = read_instance(hub, uri)
        assert {getattr(member, "tag", member) for member in mapped_instance} == set(step.options["properties"]), flow
