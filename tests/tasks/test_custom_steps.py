"""Custom steps, hooks, interceptors, user-made definitions and Data Hub 4 flows."""

import json
import pickle

import pytest
from support.hub_fixtures import run_flow, write_files
from support.people import load_and_master, write_project
from support.project_builders import (
    build_entity_model,
    build_property_mappings,
    read_instance,
    read_json_content,
    stage_documents,
    write_flow,
    write_modules,
)

from goldhub.jobs.step_run import StepRun
from goldhub.model.document import Document
from goldhub.model.metadata_xml import build_properties_xml
from goldhub.tasks.custom.step_code import StepCode

PET_MODEL_FILES = {"entities/Pet.entity.json": build_entity_model("Pet", {"name": "string", "age": "integer"})}
MAP_OPTIONS = {"targetEntityType": "Pet", "properties": build_property_mappings({"name": "name", "age": "age"})}
CSV_OPTIONS = {"inputFilePath": "pets.csv", "sourceFormat": "csv", "outputURIPrefix": "/pet/", "collections": ["in"]}


@pytest.fixture
def run_custom_step(hub):
    """Return a function that runs a module as the flow's only step and returns the step response."""

    def run(code, status="finished", **settings):
        write_modules(hub.project.root, step=code)
        write_flow(hub.project.root, ("custom", "own", {"modulePath": "/step.sjs"} | settings))
        return run_flow(hub, "f", status=status)["stepResponses"]["1"]

    return run


def get_event_counts(step):
    return step["totalEvents"], step["successfulEvents"], step["failedEvents"]


def get_error_messages(step):
    return [json.loads(text)["message"] for text in step["stepOutput"]]


def list_output_uris(hub):
    return list(hub.uris(query="cts.notQuery(cts.directoryQuery(['/flows/', '/steps/', '/entities/'], 'infinity'))"))


def test_an_item_produces_any_number_of_documents_or_fails_independently(hub, run_custom_step):
    stage_documents(hub, {f"/{n}.json": {"n": n} for n in range(5)})
    step = run_custom_step(
        """
def main(content, options, context):
    n = content["value"]["n"]
    context.write(f"/seen/{n}.json", {}, ["seen"])
    if n == 1:
        content["context"]["collections"].append(options["extra"])
        content["context"]["metadata"]["by"] = context.user
        return content
    if n == 2:
        return [{"uri": u, "value": v} for u, v in {"/a.xml": "<a/>", "/b.txt": "b", "/c": b"c"}.items()]
    if n == 3:
        return [content, {"uri": "/bad.xml", "value": "<a>"}]
    return 1 / n and {"uri": "/set.json", "value": {n}}
""",
        "finished_with_errors",
        extra="more",
    )
    assert get_event_counts(step) == (5, 2, 3)
    assert get_error_messages(step)[0] == "ZeroDivisionError: division by zero (root/step.py, line 13)"
    assert "not well-formed" in get_error_messages(step)[1] and "it holds a set" in get_error_messages(step)[2]
    assert list_output_uris(hub) == ["/1.json", "/a.xml", "/b.txt", "/c", "/seen/1.json", "/seen/2.json"]
    assert [hub.document(uri).format for uri in ("/a.xml", "/b.txt", "/c")] == ["xml", "text", "binary"]
    document = hub.document("/1.json")
    assert (document.collections, hub.document("/seen/1.json").collections) == (["own", "more"], ["seen"])
    assert (document.metadata["by"], document.metadata["datahubCreatedByStep"]) == ("ann", "own")


def test_a_step_sees_every_item_unless_it_is_incremental(hub, run_custom_step):
    stage_documents(hub, {"/a.json": 1, "/b.json": 2})
    code = "def main(content): return content if content['value'] == 1 else None"
    assert [get_event_counts(run_custom_step(code)), get_event_counts(run_custom_step(code))] == [(2, 1, 0)] * 2
    assert run_custom_step(code)["summary"]["documents"]["unchanged"] == 1
    assert [run_custom_step(code, incremental=True)["totalEvents"] for _ in range(2)] == [2, 0]
    stage_documents(hub, {"/a.json": 3})
    assert run_custom_step(code, incremental=True)["totalEvents"] == 1
    assert list_output_uris(hub) == []


def test_batches_can_be_sent_to_another_process(hub, run_custom_step):
    def map_with_pickling(function, items):
        payload = pickle.dumps(function)
        return (pickle.loads(pickle.dumps(pickle.loads(payload)(item))) for item in items)

    code = "def main(content, options, context): return content | {'value': context.document('/k.json')}"
    stage_documents(hub, {"/a.json": 0})
    stage_documents(hub, {"/k.json": 0}, "lookups")
    run_custom_step(code, incremental=True)
    for number in (1, 2):
        stage_documents(hub, {"/k.json": number}, "lookups")
        run_flow(hub, "f", map=map_with_pickling)
        assert read_json_content(hub, "/a.json") == number


def test_a_moved_document_outlives_its_deleted_input(hub, run_custom_step):
    stage_documents(hub, {"/old.json": {"a": 1}})
    code = """
def main(content):
    return [{"uri": "/new.json", "value": content["value"]}, {"uri": content["uri"], "$delete": True}]
"""
    for _ in range(2):
        run_custom_step(code, targetDatabase="data-hub-STAGING")
        assert (list(hub.uris("own", "staging")), list(hub.uris("in", "staging"))) == (["/new.json"], [])


def test_an_object_without_a_value_changes_only_metadata(hub, run_custom_step):
    stage_documents(hub, {"/a.json": {"a": 1}})
    code = "def main(c): return {'uri': c['uri'], 'context': {'permissions': 'hr,read'}}"
    run_custom_step(code, targetDatabase="data-hub-STAGING", targetCollectionsAdditivity=True)
    document = hub.document("/a.json", "staging")
    assert (document.value, document.collections, document.permissions) == (
        b'{"a": 1}',
        ["own", "in"],
        {"hr": ["read"]},
    )
    assert "no such document" in get_error_messages(run_custom_step(code, "failed"))[0]


def test_long_numbers_survive(hub, run_custom_step):
    text = b'{"id":123456789012345678901234567890,"amount":1234567890.123456789012,"x":0.1}'
    hub.put([Document("/a.json", text, collections=["in"])])
    run_custom_step("def main(content): return content")
    assert hub.document("/a.json").value == text


def test_an_error_under_accepts_batch_fails_that_batch(hub, run_custom_step):
    stage_documents(hub, {f"/{n}.json": n for n in range(5)})
    code = "def main(contents):\n    assert 2 not in [c['value'] for c in contents]\n    return iter(contents)"
    step = run_custom_step(code, "finished_with_errors", acceptsBatch=True, batchSize=2)
    assert (get_event_counts(step), step["failedBatches"]) == ((5, 3, 2), 1)
    assert list_output_uris(hub) == ["/0.json", "/1.json", "/4.json"]


def test_a_frame_has_a_row_for_each_record(hub, run_custom_step):
    write_files(hub.project.root, PET_MODEL_FILES)
    stage_documents(hub, {"/a.json": {"name": "rex", "age": 2}, "/b.json": {"name": "tom"}, "/c.json": {"name": "x"}})
    code = """
def main(frame):
    frame = frame[frame["name"] != "x"]
    return frame.assign(name=frame["name"].str.title(), age=frame["age"] + 1)
"""
    assert get_event_counts(run_custom_step(code, acceptsFrame=True, targetEntityType="Pet")) == (3, 2, 0)
    assert [read_instance(hub, uri) for uri in list_output_uris(hub)] == [{"name": "Rex", "age": 3}, {"name": "Tom"}]


def test_a_step_can_query_the_hub_and_collect_ids(hub, run_custom_step, capsys):
    stage_documents(hub, {"/a.json": {"kind": "cat"}, "/b.json": {"kind": "dog"}, "/c.json": {"kind": "cat"}})
    code = """
def collect(options, context):
    return sorted({found["value"]["kind"] for found in context.search("cts.collectionQuery('in')")})

def main(content, options, context):
    print("at", content["uri"])
    uris = context.uris(f"cts.jsonPropertyValueQuery('kind', '{content['uri']}')")
    return {"uri": f"/{content['uri']}.json", "value": [uris, context.document(uris[0])]}
"""
    assert get_event_counts(run_custom_step(code, sourceQueryIsScript=True, sourceQuery="cts.values(x)")) == (2, 2, 0)
    assert read_json_content(hub, "/cat.json") == [["/a.json", "/c.json"], {"kind": "cat"}]
    assert capsys.readouterr() == ("", "at cat\nat dog\n")


def test_a_module_that_is_not_ported_names_the_file_to_write(hub, run_custom_step):
    step = run_custom_step("def main(c): return c", "failed", customHook={"module": "/hooks/audit.xqy"})
    assert "Write src/main/ml-modules/root/hooks/audit.py" in get_error_messages(step)[0]


@pytest.mark.parametrize("before", [True, False])
def test_hooks_and_interceptors_run_in_order_around_a_mapping(hub, before):
    root = hub.project.root
    write_modules(
        root,
        first="def main(content_array, suffix):\n    for c in content_array: c['value']['name'] += suffix",
        last="""
def main(contents, options):
    for c in contents:
        c["value"]["envelope"]["headers"]["in"] = list(c["context"]["collections"])
        c["context"]["collections"].append("late")
""",
        hook="""
def main(uris, content, flowName, context, note):
    context.write("/log.json", [uris, content[0]["context"]["collections"], flowName, note], (), "staging")
""",
    )
    interceptors = [
        {"path": "/last.sjs", "when": "beforeContentPersisted"},
        {"path": "/first.sjs", "when": "beforeMain", "vars": {"suffix": "!"}},
    ]
    hook = {"module": "/hook.sjs", "parameters": {"note": "hi"}, "runBefore": before}
    write_files(root, PET_MODEL_FILES)
    write_flow(root, ("mapping", "map", MAP_OPTIONS | {"interceptors": interceptors, "customHook": hook}))
    stage_documents(hub, {"/a.json": {"name": "Rex"}, "/b.json": {"name": "Tom", "age": "old"}})
    assert get_event_counts(run_flow(hub, "f", status="finished_with_errors")["stepResponses"]["1"]) == (2, 1, 1)
    assert read_instance(hub, "/a.json") == {"name": "Rex!"}
    assert read_json_content(hub, "/a.json")["envelope"]["headers"] == {"in": ["map", "Pet"]}
    expected_collections = [] if before else ["map", "Pet", "late"]
    assert read_json_content(hub, "/log.json", "staging") == [["/a.json", "/b.json"], expected_collections, "f", "hi"]


def test_a_failed_interceptor_fails_its_batch_and_writes_nothing(hub, run_custom_step):
    stage_documents(hub, {"/a.json": 1, "/b.json": 2})
    write_modules(hub.project.root, no="def main(): raise ValueError('no')")
    interceptors = [{"path": "/no.sjs", "when": "beforeContentPersisted"}]
    assert get_event_counts(run_custom_step("def main(c): return c", "failed", interceptors=interceptors)) == (2, 0, 2)
    assert list_output_uris(hub) == []


@pytest.mark.parametrize("how", ["definition", "interceptor"])
def test_ingestion_goes_through_the_projects_code_and_a_reload_changes_nothing(hub, how):
    root = hub.project.root
    write_files(root, {"pets.csv": "name,age\nRex,2\nTom\nBo,1,x\n"})
    write_modules(
        root,
        own="""
def main(content, options, context):
    content["value"] = context.envelope(content["value"] | {"seen": True}, content["context"]["headers"])
    return content
""",
        add="def main(contents):\n    for c in contents: c['value']['seen'] = True",
    )
    definition = {"name": "own", "type": "INGESTION", "modulePath": "/own.sjs"}
    write_files(root, {"step-definitions/ingestion/own/own.step.json": definition})
    definition_options = {"stepDefinitionName": "own"}
    settings = (
        definition_options if how == "definition" else {"interceptors": [{"path": "/add.sjs", "when": "beforeMain"}]}
    )
    write_flow(root, ("ingestion", "load", CSV_OPTIONS | {"idColumn": "name"} | settings))
    first, second = (run_flow(hub, "f", status=None)["stepResponses"]["1"] for _ in range(2))
    assert first["totalEvents"] == 3 and first["failedEvents"] > 0
    assert second["summary"]["documents"]["unchanged"] == first["successfulEvents"]
    envelope = read_json_content(hub, "/pet/Rex.json", "staging")["envelope"]
    assert envelope["instance"] == {"name": "Rex", "age": "2", "seen": True}
    assert envelope["headers"]["createdUsingFile"] == str(root / "pets.csv")
    assert (envelope["headers"]["createdBy"], envelope["headers"]["createdOn"][:2]) == ("ann", "20")


def test_documents_in_memory_go_from_step_to_step_and_nothing_is_written(hub):
    write_files(hub.project.root, PET_MODEL_FILES)
    write_flow(
        hub.project.root,
        ("ingestion", "load", {"targetFormat": "xml"}),
        ("mapping", "map", MAP_OPTIONS | {"properties": build_property_mappings({"age": "root/age"})}),
    )
    documents = [Document("/a.json", b'{"age": "3"}'), Document("/b.json", b'{"age": "x"}')]
    for step in hub.project.load_steps("f"):
        processed = StepCode(StepRun(hub.session.create_job_context(), step)).process_documents(documents)
        documents = processed.documents
    assert [failure.item for failure in processed.failures] == ["/b.json"]
    envelope = json.loads(documents[0].value)["envelope"]
    assert (envelope["instance"]["Pet"], envelope["headers"]["createdBy"]) == ({"age": 3}, "ann")
    assert list(hub.uris(database="staging")) == []


LEGACY_DIRECTORY = "plugins/entities/Pet"


def test_input_and_harmonize_flows_run_their_plugins(hub):
    write_files(
        hub.project.root,
        {
            "pets.csv": "name,age\nRex,2\nTom,9\n",
            f"{LEGACY_DIRECTORY}/input/Load Pets/Load Pets.properties": "# old\ndataFormat = \\\n  js\\u006fn\n",
            f"{LEGACY_DIRECTORY}/input/Load Pets/headers/headers.sjs": "",
            f"{LEGACY_DIRECTORY}/input/Load Pets/headers/headers.py": """
def createHeaders(id, content, options):
    return {"sources": [{"name": "vet"}], "flow": options["flow"]}
""",
            f"{LEGACY_DIRECTORY}/harmonize/Tidy/Tidy.properties": "mainModule=main.sjs\n",
            f"{LEGACY_DIRECTORY}/harmonize/Tidy/main.py": "",
            f"{LEGACY_DIRECTORY}/harmonize/Tidy/collector.py": "def collect(options): return ['Rex']",
            f"{LEGACY_DIRECTORY}/harmonize/Tidy/content.py": """
def create_content(id, options, context):
    source = context.document(f"/pet/{id}.json")
    options["age"] = int(source["envelope"]["instance"]["age"])
    home = {"$type": "Place", "city": "Oslo"}
    return {"$type": "Pet", "$version": "1", "$attachments": source, "name": id, "homes": [home]}
""",
            f"{LEGACY_DIRECTORY}/harmonize/Tidy/triples.py": "def createTriples(i, c, h, o): return [{'t': o['age']}]",
            f"{LEGACY_DIRECTORY}/harmonize/Tidy/writer.py": """
def write(id, envelope, options, context):
    context.write(f"/{id}.json", envelope, [options["entity"]])
""",
        },
    )
    assert (hub.project.flow_names, hub.check().ok) == (["Load Pets", "Tidy"], True)
    run_flow(
        hub, "Load Pets", options={k: v for k, v in CSV_OPTIONS.items() if k != "collections"} | {"idColumn": "name"}
    )
    assert hub.document("/pet/Rex.json", "staging").collections == ["Pet", "Load Pets", "input"]
    assert [(load["source"], load["user"], load["harmonized"]) for load in hub.loads()] == [("vet", "ann", 0)]
    run_flow(hub, "Tidy")
    envelope = read_json_content(hub, "/Rex.json")["envelope"]
    assert read_instance(hub, "/Rex.json") == {"name": "Rex", "homes": [{"Place": {"city": "Oslo"}}]}
    assert (envelope["triples"], envelope["attachments"]["envelope"]["headers"]["flow"]) == (
        [{"t": 2}],
        "Load Pets",
    )
    assert [entry["uri"] for entry in hub.staged(pending=True)] == ["/pet/Tom.json"]
    write_files(hub.project.root, {f"{LEGACY_DIRECTORY}/harmonize/Tidy/headers.xqy": ""})
    assert hub.check().to_port == {
        "/entities/Pet/harmonize/Tidy/headers.xqy": f"{LEGACY_DIRECTORY}/harmonize/Tidy/headers.py"
    }


def test_a_changed_document_is_not_harmonized_until_the_step_has_seen_it(hub, run_custom_step):
    code = "def main(content): return {'uri': '/same.json', 'value': {}}"
    for value in (1, 2):
        stage_documents(hub, {"/a.json": value})
        assert [entry["harmonized"] for entry in hub.staged("in")] == [False]
        run_custom_step(code)
        assert [entry["harmonized"] for entry in hub.staged("in")] == [True]


def test_a_merge_step_hook_can_read_and_write_but_not_edit(hub):
    from support import people

    hook = {"customHook": {"module": "/hook.sjs"}}
    people.write_project(hub.project.root, merge=people.SINGLE_VALUE_MERGE | hook)
    write_modules(hub.project.root, hook="def main(uris, context): context.write('/log.json', uris)")
    people.load_and_master(hub, a={"email": "x@y.z"}, b={"email": "x@y.z"}, c={"email": "other"})
    assert read_json_content(hub, "/log.json") == list(hub.uris("sm-Person-merged"))
    write_modules(hub.project.root, hook="def main(content): content[0]['value'] = {}")
    people.write_records(hub, {"d": {"email": "x@y.z"}})
    assert "cannot keep" in get_error_messages(run_flow(hub, "people", status=None)["stepResponses"]["2"])[0]


def test_writing_in_place_stores_no_copy_of_a_merged_document(hub, run_custom_step):
    write_project(hub.project.root)
    load_and_master(hub, a={"email": "x"}, b={"email": "x"}, c={"email": "y"})
    step = run_custom_step(
        "def main(content): return content",
        sourceQuery="cts.collectionQuery('sm-Person-mastered')",
        sourceDatabase="data-hub-FINAL",
        collections=["seen"],
    )
    assert get_event_counts(step) == (2, 2, 0) and "Merged documents were left" in str(step)
    assert list(hub.uris("seen")) == ["/Person/crm/c.json"]
    assert hub.sql("select uri from document where uri like '%smart-mastering%'").empty


def test_a_json_string_document_round_trips(hub, run_custom_step):
    values = {"/word.json": "plain", "/digits.json": "123"}
    stage_documents(hub, values)
    run_custom_step("def main(content): return content")
    assert {uri: read_json_content(hub, uri) for uri in values} == values


LONG_NUMBERS_JSON = '{"id":123456789012345678901234567890,"amount":1234567890.123456789012,"x":0.1}'


@pytest.mark.parametrize("accepts_frame", [False, True])
def test_long_numbers_survive_inside_an_envelope(hub, run_custom_step, accepts_frame):
    text = '{"envelope":{"instance":' + LONG_NUMBERS_JSON + "}}"
    hub.put([Document("/a.json", text.encode(), collections=["in"])], database="staging")
    code = "def main(c, context): return c | {'value': context.envelope(context.record(c['value']))}"
    run_custom_step("def main(frame): return frame" if accepts_frame else code, acceptsFrame=accepts_frame)
    assert LONG_NUMBERS_JSON in hub.document("/a.json").value.decode()


def test_long_numbers_survive_an_ingestion_with_a_hook(hub):
    write_files(hub.project.root, {"in/a.json": LONG_NUMBERS_JSON})
    write_modules(hub.project.root, hook="def main(): pass")
    settings = {"inputFilePath": "in", "outputURIPrefix": "/", "customHook": {"module": "/hook.py"}}
    write_flow(hub.project.root, ("ingestion", "load", settings))
    run_flow(hub, "f")
    assert LONG_NUMBERS_JSON in hub.document("/a.json", "staging").value.decode()


def test_unmodified_content_is_stored_byte_for_byte(hub, run_custom_step):
    documents = [
        Document("/a.txt", "café".encode("latin-1"), "text", ["in"]),
        Document("/b.xml", b'<?xml-stylesheet href="s.xsl"?><!--1--><b/><!--2-->', "xml", ["in"]),
    ]
    hub.put(documents, database="staging")
    run_custom_step("def main(content): return content")
    assert [hub.document(entry.uri).value for entry in documents] == [entry.value for entry in documents]


def test_an_object_without_a_value_keeps_properties_and_quality(hub, run_custom_step):
    properties = build_properties_xml({"owner": "ann"})
    hub.put([Document("/a.json", b"1", "json", ["in"], properties=properties, quality=3)], database="staging")
    run_custom_step("def main(c): return {'uri': c['uri']}", targetDatabase="data-hub-STAGING")
    document = hub.document("/a.json", "staging")
    assert (document.collections, document.properties, document.quality) == (["own"], properties, 3)


def test_a_nul_in_a_collection_fails_only_its_item(hub, run_custom_step):
    stage_documents(hub, {"/a.json": "a\0", "/b.json": "b"})
    step = run_custom_step("def main(c): return c | {'context': {'collections': c['value']}}", "finished_with_errors")
    assert (get_event_counts(step), list_output_uris(hub)) == ((2, 1, 1), ["/b.json"]) and "NUL" in get_error_messages(
        step
    )[0]


@pytest.mark.parametrize(
    "code",
    [
        "def main(options, content): return content | {'value': options['n']}",
        "class Main: pass\ndef main(content, options): return content | {'value': options['n']}",
        "def own(content, options, context): return content | {'value': options['n']}\n"
        "def main(*args, **kwargs): return own(*args, **kwargs)",
    ],
)
def test_main_is_found_and_given_the_arguments_that_it_names(hub, run_custom_step, code):
    stage_documents(hub, {"/a.json": 0})
    run_custom_step(code, n=7)
    assert read_json_content(hub, "/a.json") == 7


def test_a_plugin_may_leave_out_an_argument_before_its_options(hub):
    code = "def createHeaders(id, options): return {'flow': options['flow']}"
    write_files(hub.project.root, {f"{LEGACY_DIRECTORY}/harmonize/Tidy/headers.py": code})
    stage_documents(hub, {"/a.json": {"name": "Rex"}}, "Pet")
    run_flow(hub, "Tidy")
    assert read_json_content(hub, "/a.json")["envelope"]["headers"] == {"flow": "Tidy"}


def test_long_numbers_in_headers_keep_every_digit(hub):
    numbers = {"id": "9" * 25, "rate": "0.12345678901234567890123"}
    code = f"""from decimal import Decimal
def main(content, context):
    headers = {{"id": {numbers["id"]}, "rate": Decimal("{numbers["rate"]}")}}
    return content | {{"value": context.envelope({{"name": "Rex"}}, headers)}}"""
    write_modules(hub.project.root, step=code)
    write_files(hub.project.root, PET_MODEL_FILES)
    stage_documents(hub, {"/a.json": {}})
    custom_options = {"modulePath": "/step.py", "targetDatabase": "data-hub-STAGING", "collections": ["numbered"]}
    map_options = MAP_OPTIONS | {"sourceQuery": "cts.collectionQuery('numbered')", "attachSourceDocument": False}
    write_flow(hub.project.root, ("custom", "own", custom_options), ("mapping", "map", map_options))
    run_flow(hub, "f")
    for database in ("staging", "final"):
        envelope = json.loads(hub.document("/a.json", database).value, parse_int=str, parse_float=str)["envelope"]
        assert {name: envelope["headers"][name] for name in numbers} == numbers


def test_source_module_collects_items_and_doc_permission_adds_permissions(hub):
    model = PET_MODEL_FILES["entities/Pet.entity.json"]
    features = {"features": {"docPermission": {"enabled": True, "permissions": "vet,read"}}}
    write_files(
        hub.project.root,
        {"entities/Pet.entity.json": model | {"definitions": {"Pet": model["definitions"]["Pet"] | features}}},
    )
    write_modules(
        hub.project.root,
        collector="def collect_pets(options): return options['ids']",
        step="def main(content): return {'uri': f'/{content[\"uri\"]}.json', 'value': {}}",
    )
    stage_documents(hub, {"/a.json": {"name": "Rex"}, "/b.json": {"name": "Tom"}})
    source = {
        "sourceQuery": None,
        "sourceQueryIsModule": True,
        "sourceModule": {"modulePath": "/collector.sjs", "functionName": "collectPets"},
        "permissions": "owner,update",
    }
    step_features = {"features": {"docPermission": {"enabled": True, "permissions": "groomer,read"}}}
    custom_options = {"modulePath": "/step.sjs", "options": {"ids": [7]}, "targetEntityType": "Pet"} | step_features
    map_options = MAP_OPTIONS | {"options": {"ids": ["/b.json", "/absent.json"]}}
    write_flow(hub.project.root, ("mapping", "map", source | map_options), ("custom", "own", source | custom_options))
    assert hub.check().ok
    run_flow(hub, "f")
    assert {uri: hub.document(uri).permissions for uri in list_output_uris(hub)} == {
        "/7.json": {"owner": ["update"], "groomer": ["read"]},
        "/b.json": {"owner": ["update"], "vet": ["read"]},
    }
