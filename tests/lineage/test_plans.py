"""The lineage that each step type reports."""

import json

import pytest
from support.hub_fixtures import run_flow, run_job, write_files
from support.lineage_fixtures import CRM_CSV, MAPPINGS, RECORD_VALUES, get_link_endpoints, write_mapping
from support.project_builders import stage_documents

from goldhub import Hub
from goldhub.api.datahub.documents import DocumentService
from goldhub.api.exports import build_export_request
from goldhub.common.errors import NotFound
from goldhub.tasks.archives import archive_export, archive_import
from goldhub.tasks.archives.options import ExportOptions, ImportOptions
from goldhub.tasks.export.step import FileExport, build_export_step


def get_spline_plans(hub, job):
    return [entry["plan"] for entry in hub.lineage_events(job["jobId"], spline=True)]


def get_upstream_files(hub, column):
    return {
        node_label
        for node_label in get_link_endpoints(hub.lineage(column), "upstream")
        if ".csv" in node_label or ".jsonl" in node_label
    }


def dump_lineage_tables(hub):
    with hub.store.open_snapshot() as tx:
        tables = tx.execute("select tablename from pg_tables where tablename like 'lineage%'").fetchall()
        return str([tx.execute(f"select * from {table}").fetchall() for [table] in tables])


def test_a_golden_column_is_traced_to_file_columns_and_back(hub_with_flow):
    run_flow(hub_with_flow, "people")
    assert get_upstream_files(hub_with_flow, "Person.email") == {"crm.csv.mail", "shop.jsonl.contact.email"}
    assert get_upstream_files(hub_with_flow, "Person.city") == set()
    affected = get_link_endpoints(hub_with_flow.lineage("crm.csv.family", indirect=False), "downstream")
    assert affected == {"staging/load-crm.family", "final/map-crm.last", "final/Person.last", "Person.last"}
    assert get_link_endpoints(hub_with_flow.lineage("crm.csv.notes"), "downstream") == {"staging/load-crm.notes"}
    # A match key determines the clusters, so it affects every golden column.
    assert {"matches/Person", "Person"} <= get_link_endpoints(hub_with_flow.lineage("crm.csv.mail"), "downstream")
    assert "crm.csv.mail" in get_link_endpoints(hub_with_flow.lineage("Person.city", indirect=True), "upstream")
    with pytest.raises(NotFound, match='Did you mean "email"'):
        hub_with_flow.lineage("Person.emial")


def test_a_plan_contains_the_functions_and_constants_of_the_mapping(hub_with_flow):
    plan = next(
        plan
        for plan in get_spline_plans(hub_with_flow, run_flow(hub_with_flow, "people"))
        if plan["name"] == "people.map-crm"
    )
    nodes = [*plan["attributes"], *plan["expressions"]["functions"], *plan["expressions"]["constants"]]
    by_id = {node["id"]: node for node in nodes}

    def format_node(node):
        arguments = [format_node(by_id[next(iter(ref.values()))]) for ref in node.get("childRefs", ())]
        return repr(node["value"]) if "value" in node else node["name"] + f"({', '.join(arguments)})" * bool(arguments)

    outputs = [format_node(by_id[name]) for name in plan["operations"]["other"][0]["output"]]
    assert outputs == ["first(given)", "last(upper-case(family))", "email(lower-case(concat(mail, '')))"]


@pytest.mark.parametrize(
    ("expression", "columns"),
    [
        ("phones[type = 'home']/number", {"phones.number", "phones.type"}),
        ("if (a) then b else /c/d", {"a", "b", "c.d"}),
        ("contact/concat(x, ../y)", {"contact.x", "y"}),
        ("node('Post code')", {"Post code"}),
        ("//zip/text()", {"zip"}),
        ("$URI", set()),
        (" || ".join(["a"] * 60), {"a"}),
    ],
)
def test_an_expression_names_the_columns_that_it_reads(hub_with_flow, expression, columns):
    write_mapping(hub_with_flow.project.root, "crm", {"city": expression})
    run_flow(hub_with_flow, "people", ["2"])
    upstream = get_link_endpoints(hub_with_flow.lineage("final/map-crm.city"), "upstream")
    assert upstream == {f"staging/load-crm.{column}" for column in columns}


def test_an_unchanged_step_keeps_its_plan_and_a_changed_one_replaces_it(hub_with_flow):
    first, second = (get_spline_plans(hub_with_flow, run_flow(hub_with_flow, "people")) for _ in range(2))
    write_files(hub_with_flow.project.root, {"data/crm.csv": CRM_CSV + "3,Cy,Day,cy@example.org,z\n"})
    assert first == second == get_spline_plans(hub_with_flow, run_flow(hub_with_flow, "people"))

    write_mapping(hub_with_flow.project.root, "crm", MAPPINGS["crm"] | {"email": "notes"})
    changed = [plan for plan in get_spline_plans(hub_with_flow, run_flow(hub_with_flow, "people")) if plan not in first]
    assert {plan["name"] for plan in changed} == {"people.map-crm"}
    assert get_upstream_files(hub_with_flow, "Person.email") == {"crm.csv.notes", "shop.jsonl.contact.email"}
    assert "Person.email" not in get_link_endpoints(hub_with_flow.lineage("crm.csv.mail"), "downstream")


def test_a_mapping_of_mapped_records_is_traced_to_the_source_file(hub_with_flow):
    run_flow(hub_with_flow, "people", ["1", "2"])
    write_mapping(hub_with_flow.project.root, "shop", {"city": "Person/last"})
    run_flow(
        hub_with_flow, "people", ["4"], {"sourceDatabase": "final", "sourceQuery": "cts.collectionQuery('map-crm')"}
    )
    assert get_upstream_files(hub_with_flow, "final/map-shop.city") == {"crm.csv.family"}


def test_a_run_over_other_inputs_does_not_hide_the_usual_ones(hub_with_flow):
    run_flow(hub_with_flow, "people")
    run_flow(hub_with_flow, "people", ["2"], {"sourceQuery": "cts.documentQuery('/none.json')"})
    assert get_upstream_files(hub_with_flow, "final/Person.last") == {"crm.csv.family"}


@pytest.mark.parametrize(("mode", "files"), [("append", {"crm", "later"}), ("snapshot", {"later"})])
def test_a_snapshot_replaces_earlier_files(hub_with_flow, mode, files):
    run_flow(hub_with_flow, "people")
    write_files(hub_with_flow.project.root, {"data/later.csv": CRM_CSV.replace("Ray", "Roy")})
    options = {"stepOptions": {"1": {"inputFilePath": "data/later.csv", "mode": mode}}}
    run_flow(hub_with_flow, "people", options=options)
    assert get_upstream_files(hub_with_flow, "Person.last") == {f"{name}.csv.family" for name in files}


@pytest.mark.parametrize(
    ("declared", "found", "kind"),
    [
        (None, {"final/Person"}, "UNKNOWN"),
        (
            {"columns": {"name": ["first", "last"]}},
            {"final/Person.first", "final/Person.last"},
            "TRANSFORMATION",
        ),
    ],
)
def test_a_custom_step_has_only_the_columns_that_it_declares(hub_with_flow, declared, found, kind):
    step = {"modulePath": "/own.py", "sourceQuery": "cts.collectionQuery('Person')", "lineage": declared}
    custom_flow = {"name": "own", "steps": {"1": {"stepId": "greet-custom"}}}
    files = {"steps/custom/greet.step.json": step | {"sourceDatabase": "final"}, "flows/own.flow.json": custom_flow}
    write_files(hub_with_flow.project.root, files)
    earlier_options = {"lineage": {"columns": {"name": ["email"]}}}  # which the step's next whole run replaces
    run_flow(hub_with_flow, "own", options=earlier_options, step_function=lambda run: None)
    [plan] = get_spline_plans(hub_with_flow, run_flow(hub_with_flow, "own", step_function=lambda run: None))
    assert bool(plan["attributes"]) == bool(declared)
    graph = hub_with_flow.lineage("final/greet.name")
    assert (get_link_endpoints(graph, "upstream"), {link.kind for link in graph.links}) == (found, {kind})


def test_failed_and_canceled_steps_are_reported_without_their_messages(hub_with_flow):
    def fail_step(run):
        raise ValueError(RECORD_VALUES[2])

    def cancel_step(run):
        run.job.canceled.set()
        run.report_progress("", 0, None)

    for work, status, state, error in [
        (fail_step, "failed", "FAIL", "ValueError"),
        (cancel_step, "canceled", "ABORT", "Canceled"),
    ]:
        job = run_flow(hub_with_flow, "people", ["2"], step_function=work, status=status)
        events = hub_with_flow.lineage_events(job["jobId"])
        assert [event["eventType"] for event in events] == ["START", "START", state, state]
        assert events[2]["run"]["facets"]["errorMessage"]["message"] == error
        assert {entry["event"]["error"] for entry in hub_with_flow.lineage_events(job["jobId"], spline=True)} == {error}
    assert not hub_with_flow.lineage("final/Person", direction="upstream").links
    assert RECORD_VALUES[2] not in dump_lineage_tables(hub_with_flow)


def test_stewards_actions_are_reported_and_no_value_is(hub_with_flow):
    query = (
        f"cts.andQuery([cts.collectionQuery('load-crm'), cts.jsonPropertyValueQuery('given', '{RECORD_VALUES[0]}')])"
    )
    run_flow(hub_with_flow, "people")
    run_flow(hub_with_flow, "people", ["2"], {"sourceQuery": query})
    write_files(hub_with_flow.project.root, {f"data/people/{RECORD_VALUES[1]}.json": {"by": {RECORD_VALUES[2]: 1}}})
    run_flow(hub_with_flow, "people", ["3"], {"inputFilePath": "data/people", "sourceFormat": "json"}, status=None)
    hub_with_flow.pin("crm:1", "city", RECORD_VALUES[4])
    hub_with_flow.merge("crm:1", "crm:2")
    with pytest.raises(NotFound):
        hub_with_flow.unmerge(RECORD_VALUES[2])
    assert "goldhub://hub/decisions.value" in get_link_endpoints(hub_with_flow.lineage("Person.city"), "upstream")
    assert {"stewardship.pin", "stewardship.merge"} <= {step.name for step in hub_with_flow.lineage("Person").steps}
    lineage_dump = dump_lineage_tables(hub_with_flow)
    assert "stewardship.unmerge" in lineage_dump
    assert [value for value in RECORD_VALUES if value in lineage_dump] == []


def test_archives_join_the_graph(hub_with_flow, tmp_path):
    run_flow(hub_with_flow, "people", ["1"])
    export_options = ExportOptions(path=tmp_path / "data/out", database="staging", collections="load-crm")
    run_job(
        hub_with_flow.session.create_job_context(),
        export_options.step.name,
        [export_options.step],
        archive_export.ArchiveExport(export_options, None),
    )
    import_options = ImportOptions(paths=[export_options.path])
    job = run_job(
        hub_with_flow.session.create_job_context(),
        import_options.step.name,
        [import_options.step],
        archive_import.ArchiveImport(import_options, None),
    )
    assert get_link_endpoints(hub_with_flow.lineage("final/load-crm.mail"), "upstream") == {
        "out.mail",
        "staging/load-crm.mail",
        "crm.csv.mail",
    }
    assert '"rowCount": 2' in json.dumps(hub_with_flow.lineage_events(job["jobId"])[2]["outputs"])


@pytest.mark.parametrize("kind", ["entity", "record"])
def test_an_export_is_downstream_of_the_columns_that_it_holds(hub_with_flow, tmp_path, kind):
    run_flow(hub_with_flow, "people")
    request = build_export_request(kind, attributes=["last"], where=[{"property": "last", "value": RECORD_VALUES[1]}])
    work = FileExport(request, tmp_path / "hub/data/out.csv")
    job = run_job(hub_with_flow.session.create_job_context(), "export", [build_export_step(request)], work)
    assert "out.csv.last" in get_link_endpoints(hub_with_flow.lineage("crm.csv.family"), "downstream")
    assert "out.csv.email" not in get_link_endpoints(hub_with_flow.lineage("crm.csv.mail"), "downstream")
    [output] = hub_with_flow.lineage_events(job["jobId"])[2]["outputs"]
    assert output["facets"]["lifecycleStateChange"]["lifecycleStateChange"] == "OVERWRITE"
    assert RECORD_VALUES[1] not in dump_lineage_tables(hub_with_flow)


def test_golden_and_crosswalk_files_are_reported(hub_with_flow):
    run_flow(hub_with_flow, "people")
    hub_with_flow.write_golden(hub_with_flow.project.root / "data/golden.csv")
    hub_with_flow.write_crosswalk(hub_with_flow.project.root / "data/crosswalk.csv")
    assert "crm.csv.family" in get_link_endpoints(hub_with_flow.lineage("golden.csv.last"), "upstream")
    assert "crosswalk.csv" in get_link_endpoints(hub_with_flow.lineage("crm.csv.mail"), "downstream")


def test_frames_are_reported(hub_with_flow):
    run_flow(hub_with_flow, "people")
    hub_with_flow.golden(), hub_with_flow.crosswalk(), hub_with_flow.export_frame("record", attributes=["last"])
    assert get_link_endpoints(hub_with_flow.lineage("crm.csv.family"), "downstream") >= {
        f"goldhub://python/{name}.last" for name in ("golden", "export_frame")
    }
    assert "goldhub://python/crosswalk" in get_link_endpoints(hub_with_flow.lineage("crm.csv.mail"), "downstream")


def test_puts_and_deletes_are_reported_without_their_uris(hub):
    stage_documents(hub, {"/secret.json": {"a": 1}}, "notes")
    stage_documents(hub, {"/secret.json": {"a": 1}}, "notes")
    assert (
        DocumentService(hub).remove_documents(["/secret.json"]),
        DocumentService(hub).remove_documents(["/secret.json"]),
    ) == (1, 0)
    steps = hub.lineage("staging/notes", direction="upstream").steps
    assert [(step.name, step.runs) for step in steps] == [("documents.put", 1), ("documents.delete", 1)]
    assert "secret" not in dump_lineage_tables(hub)


def test_a_hub_restored_to_another_database_keeps_one_graph(hub_with_flow, databases, tmp_path):
    before = get_spline_plans(hub_with_flow, run_flow(hub_with_flow, "people"))
    hub_with_flow.backup(tmp_path / "hub.zip")
    with databases.create_temporary_database() as url, Hub(hub_with_flow.project.root, url=url) as restored_hub:
        restored_hub.restore(tmp_path / "hub.zip")
        assert (
            get_upstream_files(restored_hub, "Person.last") == get_upstream_files(hub_with_flow, "Person.last") != set()
        )
        run_flow(restored_hub, "people")
        with restored_hub.session.snapshot() as tx:
            assert tx.fetch_value("select count(*) from lineage_plan") == len(before)
