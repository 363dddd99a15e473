"""Validates all sent payloads against the published schemas."""

import json

import pytest
from jsonschema import Draft4Validator, Draft202012Validator, FormatChecker
from referencing import Registry, Resource
from support.hub_fixtures import run_flow, write_files
from support.lineage_fixtures import CRM_CSV

from goldhub.lineage import delivery

FACET_TYPE_BY_KEY = {
    "run": "RunFacet",
    "job": "JobFacet",
    "inputFacets": "InputDatasetFacet",
    "outputFacets": "OutputDatasetFacet",
}


@pytest.fixture
def sent(hub_with_flow, lineage_server, request):
    lineage_server.head_headers = {"ABSA-Spline-API-Version": request.param}
    write_files(hub_with_flow.project.root, {"data/crm.csv": CRM_CSV + "too,many,values,in,this,row\n"})
    run_flow(hub_with_flow, "people", status="finished_with_errors")
    run_flow(hub_with_flow, "people", ["1"], {"inputFilePath": "no such file.csv"}, status="failed")
    hub_with_flow.pin("crm:1", "city", "York")
    delivery.wait_for_delivery(hub_with_flow.store)
    return lineage_server


def relax_schema(schema):
    """Allow any value where `schema` requires a free-form object.

    Spline's schemas otherwise reject Spline's own samples.
    """
    if schema == {"type": "object"}:
        return {}
    return {key: relax_schema(value) for key, value in schema.items()} if isinstance(schema, dict) else schema


def iter_facets(event):
    yield from ((FACET_TYPE_BY_KEY[key], facet) for key in ("run", "job") for facet in event[key]["facets"].values())
    for dataset in (*event["inputs"], *event["outputs"]):
        for slot in ("facets", "inputFacets", "outputFacets"):
            yield from (
                (FACET_TYPE_BY_KEY.get(slot, "DatasetFacet"), facet) for facet in dataset.get(slot, {}).values()
            )


@pytest.mark.parametrize("sent", ["1.1", "1.2"], indirect=True)
def test_spline_plans_and_events_are_valid(shared_data_directory, sent):
    version = sent.head_headers["ABSA-Spline-API-Version"]
    for payload_type, bodies in (("plan", sent.get_bodies("execution-plans")), ("event", sent.spline_events)):
        schema = json.loads(
            (shared_data_directory / f"lineage/spline/schemas/execution-{payload_type}-{version}.json").read_text()
        )
        assert len(bodies) == 10
        for body in bodies:
            Draft4Validator(relax_schema(schema), format_checker=FormatChecker()).validate(body)
            assert body.keys() <= schema["properties"].keys()


@pytest.mark.parametrize("sent", ["1.2"], indirect=True)
def test_openlineage_events_and_each_facet_are_valid_and_in_their_slot(shared_data_directory, sent):
    schemas = {
        file.name: json.loads(file.read_text())
        for file in (shared_data_directory / "lineage/openlineage").rglob("*.json")
    }
    registry = Registry().with_resources((s["$id"], Resource.from_contents(s)) for s in schemas.values())

    def validate_payload(value, url):
        file, _, fragment = url.rpartition("openlineage.io/")[2].partition("#")
        schema = schemas[file.rpartition("/")[2]]  # the client may cite a newer version than our copy
        reference = {"$ref": f"{schema['$id']}#{fragment}"}
        Draft202012Validator(reference, registry=registry, format_checker=FormatChecker()).validate(value)
        return json.dumps(schema["$defs"][fragment.rpartition("/")[2]])

    facet_names = set()
    for event in sent.run_events:
        validate_payload(event, event["schemaURL"])
        for slot, facet in iter_facets(event):
            assert f'#/$defs/{slot}"' in validate_payload(facet, facet["_schemaURL"])
            facet_names.add(facet["_schemaURL"].rpartition("/")[2])
    assert {"uri", "uuid", "date-time"} <= FormatChecker().checkers.keys()
    expected_names = "ParentRun ErrorMessageRun SchemaDataset ColumnLineageDataset DataQualityAssertionsDataset"
    assert {f"{name}Facet" for name in f"{expected_names} OutputStatisticsOutputDataset".split()} <= facet_names
