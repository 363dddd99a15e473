"""Records that are posted over REST or Python go through staging, and survive reruns of older inputs."""

import os

import pytest
from support.hub_fixtures import run_flow, write_files

from goldhub.common.errors import Conflict, NotFound, UsageError

HEADER = "id,Given Name,surname,email,zip,updated_at\n"
ANN = "1,Ann,de Wit,ann@example.org,01234,2020-01-01\n"
OTHERS = "2,Bob,Smith,bob@example.org,00501,2020-01-01\n3,Cy,Young,cy@example.org,10001,2020-01-01\n"


@pytest.fixture
def crm_hub(hub, tmp_path, no_prefect):
    write_files(tmp_path, {"crm.csv": HEADER + ANN + OTHERS})
    hub.master(tmp_path / "crm.csv", entity="Person")
    return hub


def get_record_values(hub, name):
    return next(member["values"] for member in hub.show(name)["members"] if member["name"] == name)


def test_posted_values_survive_reruns_until_a_newer_file_replaces_them(crm_hub, tmp_path):
    expected = get_record_values(crm_hub, "crm/1") | {"email": "new@example.org"}
    del expected["zip"]
    crm_hub.update_record("crm", "1", {"email": "new@example.org"})
    crm_hub.update_record("crm", "1", {"zip": None})
    crm_hub.add_record("crm", "9", {"surname": "Ross", "email": "di@example.org"})
    assert list(crm_hub.uris("posted-records", "staging")) == ["/Person/crm/1.json", "/Person/crm/9.json"]
    os.utime(tmp_path / "crm.csv")
    for is_full in (False, True):
        run_flow(crm_hub, "person", options={"mode": "snapshot"}, full=is_full)
        assert get_record_values(crm_hub, "crm/1") == expected
        assert get_record_values(crm_hub, "crm/9") == {"surname": "Ross", "email": "di@example.org"}

    crm_hub.add_record("crm", "10", {"surname": "Unmapped"})
    write_files(tmp_path, {"crm.csv": HEADER + ANN.replace("ann@", "later@") + OTHERS})
    run_flow(crm_hub, "person", options={"mode": "snapshot"})
    assert get_record_values(crm_hub, "crm/1")["email"] == "later@example.org"
    assert sorted(crm_hub.crosswalk()["id"]) == ["1", "2", "3"]


def test_first_snapshot_of_a_source_retires_its_posted_records(crm_hub, tmp_path):
    crm_hub.add_record("web", "7", {"email": "web@example.org"})
    write_files(tmp_path, {"web.csv": "id,email\n11,a@example.org\n12,b@example.org\n"})
    crm_hub.master(tmp_path / "web.csv", snapshot=True, confirmed=True)
    assert sorted(crm_hub.crosswalk()["id"]) == ["1", "11", "12", "2", "3"]


def test_posted_record_is_the_newest_in_survivorship(crm_hub):
    crm_hub.add_record("web", "7", {"email": "ann@example.org", "zip": "99999"})
    crm_hub.merge("crm/1", "web/7")
    assert crm_hub.show("crm/1")["golden"]["zip"] == "99999"
    crm_hub.update_record("web", "7", {"updated_at": "2019-01-01"})
    assert crm_hub.show("crm/1")["golden"]["zip"] == "01234"


def test_writes_that_would_lose_values_are_rejected(crm_hub):
    before = get_record_values(crm_hub, "crm/1")
    with pytest.raises(Conflict, match="use PATCH"):
        crm_hub.add_record("crm", "1", {"email": "new@example.org"})
    for values in ({}, {"email": ""}, {"email": None}):
        with pytest.raises(UsageError, match='"values"'):
            crm_hub.add_record("web", "7", values)
    with pytest.raises(NotFound):
        crm_hub.update_record("web", "7", {"email": "a@example.org"})
    assert get_record_values(crm_hub, "crm/1") == before


def test_rest_patch_reserved_ids_and_misspelt_properties(clinic):
    admin = clinic.get_client("admin")
    for record_id in ("history", "why", "why/history"):
        record = {"source": "web", "id": record_id, "values": {"email": f"{len(record_id)}@example.org"}}
        entity_id = admin.post("/api/v1/records", json=record).json()["entity"]
        assert admin.patch("/api/v1/records", json=record | {"values": {"city": "Pisa"}}).json()["entity"] == entity_id
        entity = admin.get(f"/api/v1/entities/web/{record_id.replace('/', '%2F')}").json()
        assert (entity["id"], entity["golden"]) == (entity_id, record["values"] | {"city": "Pisa"})
    assert admin.get("/api/v1/entities/web/history/history").json()["events"]
    assert admin.get("/api/v1/entities/web/nobody/why").status_code == 404

    url = "/v1/resources/mlSmMatch?rs:flowName=master"
    response = admin.post(url, json={"document": {"emial": "cy@example.org", "city": "Rome"}})
    assert response.status_code == 400 and 'Did you mean \\"email' in response.text
    response = admin.post(url, json={"document": {"email": "cy@example.org", "note": "extra"}})
    assert response.json()["results"]["total"] == "1"
