"""The mapping step on a hub."""

import json

import pytest
from support.hub_fixtures import run_flow, write_files
from support.project_builders import (
    build_entity_model,
    build_property_mappings,
    read_instance,
    read_json_content,
    stage_documents,
    write_flow,
    write_mapping,
    write_modules,
)

from goldhub.model.database import Database
from goldhub.model.document import Chunk, Stamp
from goldhub.model.xml import ENVELOPE_NAMESPACE, parse_xml
from goldhub.store import documents
from goldhub.store.database import Author
from goldhub.tasks.map import step as map_step

PET_MODEL = build_entity_model(
    "Pet", {"id": "integer", "tags": ["string"], "home": "Place"}, {"Place": {"city": "string"}}
)
RULES = {"id": "No", "tags": "(Colour, Breed)", "home": ("Addr", {"city": "upper-case(Town)"})}


def ingest_records(hub, **records):
    """Store `records` as an ingestion step does, so that they take the columnar path."""
    headers = {"sources": [{"name": "vet"}], "createdOn": "currentDateTime", "createdUsingFile": ""}
    stamp = Stamp(Database.STAGING, "ingested", collections=["in"], headers=headers, source="vet", file="/v.csv")
    uris, contents = [f"/{name}.json" for name in records], [json.dumps(r) for r in records.values()]
    chunk = Chunk.from_columns(stamp, uri=uris, content=contents, record_id=list(records))
    hub.store.run_transaction(Author("bob"), lambda tx: documents.write_documents(tx, chunk))


def test_a_failed_cast_fails_that_item_alone(hub):
    write_mapping(hub.project.root, PET_MODEL, RULES)
    rex = {"No": "7", "Colour": "tan", "Breed": "pug", "Addr": {"Town": "Oslo"}}
    ingest_records(hub, a=rex, b={"No": "abc"}, c={"No": 1e3, "Colour": [["red"]]}, d={})
    step = run_flow(hub, "f", status="finished_with_errors")["stepResponses"]["1"]
    assert (step["successfulEvents"], step["failedEvents"]) == (3, 1)
    assert json.loads(step["stepOutput"][0])["message"] == (
        'Data type mismatch. Cause: Returned type value ("abc") from a mapping expression '
        "does not match expected property type (integer)."
    )
    assert read_instance(hub, "/a.json") == {"id": 7, "tags": ["tan", "pug"], "home": {"Place": {"city": "OSLO"}}}
    assert [read_instance(hub, "/c.json"), read_instance(hub, "/d.json")] == [{"id": 1000, "tags": ["red"]}, {}]
    envelope = read_json_content(hub, "/a.json")["envelope"]
    assert envelope["attachments"] == read_json_content(hub, "/a.json", "staging")
    assert envelope["headers"]["createdUsingFile"] == "/v.csv"
    assert envelope["headers"]["createdOn"] > envelope["attachments"]["envelope"]["headers"]["createdOn"]
    assert hub.document("/a.json").collections == ["map", "Pet"]


def test_a_changed_dictionary_maps_everything_again(hub):
    write_mapping(hub.project.root, PET_MODEL, {"id": "documentLookup(No, '/d.json')"})
    ingest_records(hub, a={"No": "X"})
    assert (
        "Dictionary not found at '/d.json'"
        in run_flow(hub, "f", status="failed")["stepResponses"]["1"]["stepOutput"][0]
    )
    for number in (1, 2):
        stage_documents(hub, {"/d.json": {"x": number}}, "lookups")
        run_flow(hub, "f")
        assert read_instance(hub, "/a.json") == {"id": number}
    assert run_flow(hub, "f")["stepResponses"]["1"]["totalEvents"] == 0


def test_related_entities_have_their_own_uris_and_collections(hub):
    write_files(
        hub.project.root, {"entities/Visit.entity.json": build_entity_model("Visit", {"no": "int", "pet": "int"})}
    )
    visits = {
        "targetEntityType": "http://x/Visit-1.0/Visit",
        "expressionContext": "/Visits",
        "collections": ["V"],
    }
    visits |= {"permissions": "vet,read", "properties": build_property_mappings({"no": "No", "pet": "/No"})}
    write_mapping(hub.project.root, PET_MODEL, RULES, relatedEntityMappings=[visits], uriExpression="concat('/p/', No)")
    ingest_records(hub, a={"No": 7, "Visits": [{"No": 1}, {"No": 2}]}, b={"No": 8, "Visits": {"No": "x"}})
    assert run_flow(hub, "f", status="finished_with_errors")["stepResponses"]["1"]["totalEvents"] == 2
    assert list(hub.uris("map")) == ["/p/7.json"]
    uris = list(hub.uris("V"))
    assert sorted(read_instance(hub, uri)["no"] for uri in uris) == [1, 2]
    assert hub.document(uris[0]).permissions == {"vet": ["read"]}
    ingest_records(hub, a={"No": 7, "Visits": [{"No": 1}]}, b={"No": 8})
    run_flow(hub, "f")
    (remaining_uri,) = hub.uris("V")
    assert remaining_uri in uris and read_instance(hub, remaining_uri) == {"no": 1, "pet": 7}


def test_a_record_is_kept_while_any_source_produces_it(hub):
    write_mapping(hub.project.root, PET_MODEL, {"id": "."}, expressionContext="Pets", uriExpression="concat('/', .)")
    stage_documents(hub, {"/a.json": {"Pets": [1]}, "/b.json": {"Pets": [1, 2]}})
    run_flow(hub, "f")
    stage_documents(hub, {"/b.json": {"Pets": []}})
    assert run_flow(hub, "f")["stepResponses"]["1"]["totalEvents"] == 1
    assert list(hub.uris("Pet")) == ["/1.json"]


def test_xml_in_and_out(hub):
    model = json.loads(json.dumps(PET_MODEL))
    model["definitions"]["Pet"] |= {"namespace": "urn:pet", "namespacePrefix": "p"}
    rules = {"id": "v:pet/@no", "tags": "v:pet/v:tag", "home": ("v:pet", {"city": "'A & B'"})}
    write_mapping(hub.project.root, model, rules, targetFormat="xml", namespaces={"v": "urn:vet"})
    source = '<pet xmlns="urn:vet" no="07"><tag>old</tag></pet>'
    headers = '<headers><from xmlns="">vet</from></headers>'
    envelope_content = f"{headers}<instance>{source}</instance>"
    stage_documents(
        hub,
        {"/a.xml": f'<envelope xmlns="{ENVELOPE_NAMESPACE}">{envelope_content}</envelope>'},
    )
    run_flow(hub, "f")
    text = hub.document("/a.xml").value.decode()
    assert headers in text and source in text.partition("<attachments>")[2]
    assert (
        '<p:Pet xmlns="" xmlns:p="urn:pet"><p:id>7</p:id><p:tags datatype="array">old</p:tags>'
        '<p:home><Place xmlns=""><city>A &amp; B</city></Place></p:home></p:Pet></instance>'
    ) in text
    run_flow(hub, "f", options={"targetFormat": "json", "attachSourceDocument": False})
    assert read_instance(hub, "/a.json") == {"id": 7, "tags": ["old"], "home": {"Place": {"city": "A & B"}}}
    assert list(hub.uris("map")) == ["/a.json"] and "attachments" not in read_json_content(hub, "/a.json")["envelope"]


def test_an_attachment_is_converted_to_the_records_format(hub):
    write_mapping(hub.project.root, PET_MODEL, {})
    stage_documents(
        hub,
        {"/a.xml": '<pet no="1"><tag>old</tag></pet>', "/b.json": {"tag": ["x", 2]}, "/c.json": {"a": "<\1"}},
    )
    run_flow(hub, "f")
    assert read_json_content(hub, "/a.json")["envelope"]["attachments"] == {"pet": {"@no": "1", "tag": "old"}}
    run_flow(hub, "f", options={"targetFormat": "xml"})
    assert b'<attachments><tag xmlns="">x</tag><tag xmlns="">2</tag></attachments>' in hub.document("/b.xml").value
    assert json.loads(parse_xml(hub.document("/c.xml").value).findtext("{*}attachments")) == {"a": "<\1"}


def test_validation_accepts_with_a_note_or_rejects(hub):
    write_mapping(hub.project.root, build_entity_model("Pet", {"id": "int"}, required=["id"]), {"id": "No"})
    ingest_records(hub, a={"No": 1}, b={})
    run_flow(hub, "f", options={"validateEntity": "accept"})
    assert "datahub" not in read_json_content(hub, "/a.json")["envelope"]["headers"]
    assert read_json_content(hub, "/b.json")["envelope"]["headers"]["datahub"]["validationErrors"][
        "formattedMessages"
    ] == [{"propertyName": "id", "message": "Required id property not found"}]
    job = run_flow(hub, "f", options={"validateEntity": "reject"}, status="finished_with_errors")
    assert "Required id property not found" in job["stepResponses"]["1"]["stepOutput"][0]


def test_the_projects_functions_and_parameters(hub):
    modules = {
        "custom-modules/mapping-functions/own": "def split_words(s, by=' '): return s and s.split(by)",
        "params": """
def getParameterValues(contents, context):
    return {"IDS": context.document("/ids.json"), "COUNT": len(contents)}
""",
    }
    write_modules(hub.project.root, **modules)
    rules = {
        "id": "lookup(envelope/instance/No, $IDS)",
        "tags": "(split-words(//Words), $COUNT, //sources/name)",
    }
    write_mapping(
        hub.project.root,
        PET_MODEL,
        rules,
        mappingParametersModulePath="/params.sjs",
        sourceRecordScope="entireRecord",
    )
    stage_documents(hub, {"/ids.json": {"x": 5}}, "lookups")
    ingest_records(hub, a={"No": "x", "Words": "p q"}, b={"No": "X"}, c={"Words": 5})
    job = run_flow(hub, "f", status="finished_with_errors")
    assert "own.py, line 1" in job["stepResponses"]["1"]["stepOutput"][0]
    assert read_instance(hub, "/a.json") == {"id": 5, "tags": ["p", "q", "3", "vet"]}
    assert read_instance(hub, "/b.json") == {"tags": ["3", "vet"]}


def test_the_older_mapping_definition(hub):
    model = build_entity_model("Pet", {"id": "integer", "age": "integer", "name": "string"}, primaryKey="id")
    write_mapping(hub.project.root, model, {"id": "No"}, stepDefinitionName="default-mapping", sourceContext="/pet/")
    xml = '<pet xmlns="urn:v"><No>1</No><age>old</age><name>Rex</name><name>King</name></pet>'
    stage_documents(hub, {"/a.xml": xml, "/b.json": {"pet": {"name": "Tom"}}})
    assert run_flow(hub, "f", status="finished_with_errors")["stepResponses"]["1"]["failedEvents"] == 1
    assert read_instance(hub, "/a.json") == {"id": 1, "age": None, "name": "Rex"}


def test_a_record_can_be_mapped_again(hub):
    write_mapping(hub.project.root, PET_MODEL, RULES)
    ingest_records(hub, a={"No": "7"})
    run_flow(hub, "f")
    remap_options = {"sourceDatabase": "final", "sourceQuery": "cts.collectionQuery('map')", "collections": ["2"]}
    rules = {"id": "Pet/id", "tags": "info/title"}
    write_flow(
        hub.project.root,
        ("mapping", "again", remap_options | {"targetEntityType": "Pet", "properties": build_property_mappings(rules)}),
    )
    run_flow(hub, "f")
    assert read_instance(hub, "/a.json") == {"id": 7, "tags": ["Pet"]}


def test_worker_processes_produce_the_same_result_and_report_lookups(hub, monkeypatch):
    monkeypatch.setattr(map_step, "MIN_DOCUMENTS_FOR_PROCESSES", 1)
    write_mapping(hub.project.root, PET_MODEL, {"id": "No * documentLookup('k', '/d.json')"})
    ingest_records(hub, a={"No": "7"}, b={"No": "x"})
    stage_documents(hub, {"/d.json": {"k": 2}}, "lookups")
    assert run_flow(hub, "f", status="finished_with_errors")["stepResponses"]["1"]["failedEvents"] == 1
    assert read_instance(hub, "/a.json") == {"id": 14}
    monkeypatch.setattr(map_step, "MIN_DOCUMENTS_FOR_PROCESSES", 100)
    stage_documents(hub, {"/d.json": {"k": 3}}, "lookups")
    run_flow(hub, "f", status=None)
    assert read_instance(hub, "/a.json") == {"id": 21}


def test_a_run_warns_that_a_misspelled_property_is_skipped(hub):
    write_mapping(hub.project.root, build_entity_model("Pet", {"name": "string"}), {"nmae": "Name"})
    stage_documents(hub, {"/a.json": {"Name": "Rex"}})
    [message] = run_flow(hub, "f")["stepResponses"]["1"]["messages"]
    assert message == 'Pet has no property "nmae", so it is skipped. Did you mean "name"?'


@pytest.mark.parametrize(
    ("query", "collection"),
    [
        ("cts.jsonPropertyValueQuery('State', 'active')", "in"),
        ("cts.andNotQuery(cts.collectionQuery('in'), cts.wordQuery('closed'))", "in"),
        ("cts.collectionQuery('in')", "out"),
    ],
)
def test_a_record_is_deleted_when_its_source_stops_matching_the_query(hub, query, collection):
    write_mapping(hub.project.root, PET_MODEL, {"id": "No"}, sourceQuery=query, uriExpression="concat('/p/', No)")
    sources = {f"/{no}.json": {"No": no, "State": "active"} for no in (1, 2)}
    stage_documents(hub, sources)
    run_flow(hub, "f")
    stage_documents(hub, {"/1.json": {"No": 1, "State": "closed"}}, collection)
    assert run_flow(hub, "f")["stepResponses"]["1"]["summary"]["documents"]["deleted"] == 1
    assert list(hub.uris("Pet")) == ["/p/2.json"]
    stage_documents(hub, sources)
    run_flow(hub, "f")
    assert list(hub.uris("Pet")) == ["/p/1.json", "/p/2.json"]


def test_an_intercepted_mapping_follows_edits_too(hub):
    write_modules(hub.project.root, i="def main(contents, options): pass")
    interceptors = [{"path": "/i.sjs", "when": "beforeContentPersisted"}]
    write_mapping(hub.project.root, PET_MODEL, {"id": "No"}, interceptors=interceptors)
    stage_documents(hub, {"/1.json": {"No": 1}, "/2.json": {"No": 2}})
    run_flow(hub, "f")
    stage_documents(hub, {"/1.json": {"No": 1}}, "out")
    run_flow(hub, "f")
    assert list(hub.uris("Pet")) == ["/2.json"]


def test_a_run_under_another_query_neither_retires_records_nor_hides_an_edit(hub):
    write_mapping(hub.project.root, PET_MODEL, {"id": "No"})
    stage_documents(hub, {f"/{no}.json": {"No": no} for no in (1, 2, 3)})
    run_flow(hub, "f")
    stage_documents(hub, {"/1.json": {"No": 11}})
    stage_documents(hub, {"/2.json": {"No": 22}}, "out")
    run_flow(hub, "f", options={"sourceQuery": "cts.documentQuery('/3.json')"})
    assert len(list(hub.uris("Pet"))) == 3
    run_flow(hub, "f")
    assert list(hub.uris("Pet")) == ["/1.json", "/3.json"]


def test_a_record_that_replaced_its_source_stays(hub):
    write_mapping(hub.project.root, PET_MODEL, {"id": "No"}, targetDatabase="staging")
    stage_documents(hub, {"/a.json": {"No": 1}})
    for full in (False, False, True):
        run_flow(hub, "f", full=full)
        assert list(hub.uris("Pet", "staging")) == ["/a.json"]
