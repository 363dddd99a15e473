import csv
import io
import json
import time
import zipfile

import pytest
from support.people import load_and_master, write_project

from goldhub.api import stored_exports
from goldhub.store import exports
from goldhub.tasks.export import stored_export

ROUTE = "/mdm/v1/data_exports"
FULL_EXPORT_BODY = {"export_type": "entity", "format": "csv", "search_criteria": {}}


@pytest.fixture
def client(api_server, no_prefect):
    write_project(api_server.hub.project.root)
    load_and_master(api_server.hub, a={"email": "x", "city": "Leeds"}, b={"email": "y"})
    load_and_master(api_server.hub, "web", c={"email": "x", "city": "York"})
    return api_server.get_client("reader")


def start_export(client, body, **params):
    response = client.post(ROUTE, json=body, params={"crn": "any", **params})
    assert response.status_code == 202, response.text
    return response.json()["job_id"]


def wait_for_export(client, job_id):
    while (job := client.get(f"{ROUTE}/{job_id}").json())["status"] in ("queued", "running"):
        time.sleep(0.02)
    return job


def download_export(client, body, **params):
    job = wait_for_export(client, start_export(client, body, **params))
    assert job["status"] == "succeeded", job
    return client.get(f"{ROUTE}/{job['job_id']}/download"), job


def download_rows(client, body):
    response, job = download_export(client, body)
    return list(csv.DictReader(response.text.splitlines())), job["additional_info"]


def build_changes_body(export_type, since, *extra_expressions, **overrides):
    condition = {
        "property": f"{export_type}_last_updated",
        "condition": "GREATER_THAN_EQUAL",
        "value": since,
        "expressions": [],
    }
    filters = [
        {
            "type": export_type.upper(),
            "values": ["person_entity" if export_type == "entity" else "person"],
            "data_quality_issues": [],
        }
    ]
    criteria = {"query": {"expressions": [condition, *extra_expressions]}, "filters": filters, "joins": []}
    return {
        "export_type": export_type.upper(),
        "format": "CSV",
        "include_deletes": True,
        "search_criteria": criteria,
    } | overrides


def test_the_three_payloads_of_the_guide(hub, client):
    wildcard_criteria = {"search_type": "entity", "query": {"operation": "and", "expressions": [{"value": "*"}]}}
    assert len(download_rows(client, FULL_EXPORT_BODY | {"search_criteria": wildcard_criteria})[0]) == 2
    rows, info = download_rows(client, build_changes_body("entity", 0))
    assert [row["isActive"] for row in rows] == ["true", "true"]
    assert download_rows(client, build_changes_body("entity", info["next_since"]))[0] == []
    deleted_id = hub.entity_of("crm/b")
    hub.delete("crm/b", "web/c")
    rows, _ = download_rows(client, build_changes_body("entity", info["next_since"]))
    assert [row["entityId"] for row in rows if row["isActive"] == "false"] == [deleted_id]
    [row], _ = download_rows(
        client, build_changes_body("record", info["next_since"], {"property": "record_source", "value": "web"})
    )
    assert [name for name, value in row.items() if value] == [
        "recordId",
        "recordType",
        "recordLastUpdated",
        "isActive",
    ]


def test_a_record_search_exports_entities_and_files_are_compressed(hub, client):
    criteria = {"search_type": "record", "query": {"expressions": [{"property": "city", "value": "york"}]}}
    selected_attributes = {"entity_attributes": [{"entity_type": "person_entity", "attribute_names": ["email"]}]}
    body = FULL_EXPORT_BODY | {
        "format": "json",
        "file_name": "f_1",
        "search_criteria": criteria,
        "include_attributes": selected_attributes,
    }
    response, job = download_export(client, body, compression_type="ZIP")
    assert (response.headers["content-disposition"], job["search_criteria"]) == (
        'attachment; filename="f_1.zip"',
        criteria,
    )
    row = json.loads(zipfile.ZipFile(io.BytesIO(response.content)).read("f_1.json"))
    assert (row["entityId"], list(row)[3:]) == (hub.entity_of("web/c"), ["email"])
    for file_format, magic in (("parquet", b"PAR1"), ("xlsx", b"PK")):
        assert download_export(client, FULL_EXPORT_BODY | {"format": file_format})[0].content.startswith(magic)
    by_source = {"filters": [{"type": "source", "values": ["web", "other"]}]}
    assert len(download_rows(client, FULL_EXPORT_BODY | {"search_criteria": by_source})[0]) == 1


def test_invalid_requests_are_rejected(client):
    nested_query = {"value": "x"}
    for _ in range(60):
        nested_query = {"operation": "or", "expressions": [nested_query, {"value": "y"}]}
    for body in (
        FULL_EXPORT_BODY | {"export_type": "relationship"},
        FULL_EXPORT_BODY | {"file_name": "../x"},
        FULL_EXPORT_BODY | {"includes_deletes": True},
        FULL_EXPORT_BODY | {"include_deletes": True},
        FULL_EXPORT_BODY | {"include_deletes": True, "search_criteria": {"include_deletes": False}},
        FULL_EXPORT_BODY | {"search_criteria": {"filters": [{"type": "entity", "values": ["dog"]}]}},
        FULL_EXPORT_BODY | {"search_criteria": {"query": {"expressions": [{"property": "city"}]}}},
        FULL_EXPORT_BODY | {"search_criteria": {"query": nested_query}},
        build_changes_body("entity", "soon"),
        build_changes_body("entity", 0, {"property": "city", "value": "x"}),
    ):
        response = client.post(ROUTE, json=body)
        assert (response.status_code, response.json()["status_code"]) == (400, 400), body
    assert client.get(ROUTE).json()["total_count"] == 0


def test_listing_stopping_and_cleaning_up(client, api_server):
    finished_job = download_export(client, FULL_EXPORT_BODY, max_count=1)[1]
    assert finished_job["additional_info"] == {"row_count": "1", "deleted_count": "0"}
    with stored_exports._EXPORT_SEMAPHORE, stored_exports._EXPORT_SEMAPHORE:
        queued_job_id = start_export(client, FULL_EXPORT_BODY)
        assert client.get(f"{ROUTE}/{queued_job_id}/download").status_code == 409
        assert client.post(f"/mdm/v1/data_jobs/{queued_job_id}/clean_up").status_code == 409
        assert client.post(f"/mdm/v1/data_jobs/{queued_job_id}/stop").json()["status"] == "canceled"
    page = client.get(ROUTE, params={"limit": 1}).json()
    assert [job["job_id"] for job in client.get(page["next"]["href"]).json()["exports"]] == [finished_job["job_id"]]
    assert api_server.get_client("steward").get(f"{ROUTE}/{finished_job['job_id']}/download").status_code == 404
    assert client.post(f"/mdm/v1/data_jobs/{finished_job['job_id']}/clean_up").status_code == 204
    assert client.get(f"{ROUTE}/{finished_job['job_id']}/download").status_code == 404
    assert [
        client.get(ROUTE, params={"include_expired": include_expired}).json()["total_count"]
        for include_expired in (False, True)
    ] == [1, 2]


def test_erasure_reaches_stored_and_running_exports(hub, client, monkeypatch):
    query = {"query": {"expressions": [{"property": "city", "value": "York"}]}}
    stored_job_id = download_export(client, FULL_EXPORT_BODY | {"export_type": "record", "search_criteria": query})[1][
        "job_id"
    ]

    def export_then_erase(*arguments, export=stored_export.run_export):
        rows = export(*arguments)
        hub.erase("web/c")
        return rows

    monkeypatch.setattr(stored_export, "run_export", export_then_erase)
    running_job_id = start_export(client, FULL_EXPORT_BODY)
    assert "erased" in wait_for_export(client, running_job_id)["additional_info"]["error"]
    for job_id in (stored_job_id, running_job_id):
        assert client.get(f"{ROUTE}/{job_id}/download").status_code == 404
        assert "York" not in client.get(f"{ROUTE}/{job_id}").text
        with hub.store.open_snapshot() as tx:
            assert exports.read_part(tx, job_id, 0) is None
