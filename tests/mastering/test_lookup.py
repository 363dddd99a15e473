"""Looking records up among the entities, in Python, on the command line and over REST."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner
from support.people import count_revisions, load_and_master
from support.people_files import build_people, master_people

from goldhub.cli import main
from goldhub.common.errors import Forbidden, InputError, UsageError

TOM = {"first_name": "Tom", "surname": "Hardy", "postcode": "DE1 2QQ", "email": "thardy@example.org"}


@pytest.fixture
def people_hub(empty_hub):
    master_people(empty_hub, build_people())
    empty_hub.unmerge("crm/7")  # two equally good entities
    return empty_hub


def test_records_are_found_with_evidence_and_nothing_is_stored(people_hub):
    hub, revision_count = people_hub, count_revisions(people_hub)
    result = hub.match(TOM)
    assert (result["entity_id"], result["golden"]["city"]) == (hub.entity_of("crm/6"), "Derby")
    [candidate] = result["candidates"]
    assert result["probability"] > 0.9 and candidate["record"] == "/Person/crm/6.json"
    assert {item["name"]: item["weight"] > 0 for item in candidate["evidence"]}["email"]

    renamed = {"Full Name": "Peter Novak", "Date of Birth": "30/05/1958", "ZIP": "EX4 4QJ", "Shoe": 9}
    result = hub.match(renamed)
    assert result["entity_id"] == hub.entity_of("crm/9") and result["notes"][-1].endswith("property: Shoe.")

    maria = {name: value for name, value in build_people()[7].items() if name != "id"}
    ambiguous, unknown = hub.match([maria, {"first_name": "Zed", "surname": "Quix"}])
    assert (ambiguous["entity_id"], unknown["entity_id"], unknown["candidates"]) == (None, None, [])
    assert {item["entity_id"] for item in ambiguous["candidates"]} == {hub.entity_of("crm/7"), hub.entity_of("crm/8")}
    assert count_revisions(hub) == revision_count
    with pytest.raises(UsageError, match="at least one value"):
        hub.match({"email": " "})
    with pytest.raises(InputError, match="none of shoe"):
        hub.match({"shoe": "9"})


def test_command_writes_one_row_for_each_input_row(people_hub, tmp_path):
    hub = people_hub
    (tmp_path / "list.csv").write_text(
        "ref,Forename,Last Name,E-mail\n007,Tom,Hardy,thardy@example.org\n"
        "007,Zed,Quix,\n,Maria,Gomez,mgomez@example.org\n"
    )
    arguments = [
        "--project",
        hub.project.root,
        "match",
        tmp_path / "list.csv",
        "--id",
        "ref",
        "-o",
        tmp_path / "out.csv",
    ]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0 and hub.entity_of("crm/8") in result.stderr
    rows = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert list(rows) == ["id", "entity_id", "probability"]
    assert rows[["id", "entity_id"]].to_numpy().tolist() == [["007", hub.entity_of("crm/6")], ["007", ""], ["", ""]]
    frame = hub.match(pd.DataFrame([{"first_name": "Zed"}, TOM]), details=True)
    assert list(frame["id"]) == ["1", "2"] and list(frame["city"].fillna("")) == ["", "Derby"]


def test_rules_match_only_a_single_best_entity(hub):
    load_and_master(hub, a={"email": "a", "first": "Ann", "last": "Lee"}, b={"phone": "1"})
    results = hub.match([{"email": "a"}, {"email": "a", "phone": "1"}, {"first": "Ann", "last": "Lee"}])
    assert [result["entity_id"] for result in results] == [hub.entity_of("a"), None, None]
    assert [len(result["candidates"]) for result in results] == [1, 2, 1] and results[0]["probability"] is None


def test_route_respects_permissions_and_pii(hub, api_server):
    load_and_master(hub, a={"email": "a", "phone": "1"})
    load_and_master(hub, "hr", b={"email": "b"})
    hub.sql("""update stamp set permissions = '{"hr": ["read"]}' where source = 'hr'""", write=True)
    model = json.loads((model_path := hub.project.root / "entities/Person.entity.json").read_text())
    model["definitions"]["Person"]["pii"] = ["phone"]
    model_path.write_text(json.dumps(model))
    client = api_server.get_client("bob", "data-hub-common")

    def post(**body):
        return client.post("/api/v1/match", json=body)

    assert post(values={"email": "a"}).json()["golden"] == {"email": "a"}
    results = post(records=[{"email": "b"}, {"email": "a"}]).json()["results"]
    assert [len(result["candidates"]) for result in results] == [0, 1]
    assert [post(**body).status_code for body in ({"values": {"phone": "1"}}, {}, {"values": {}})] == [403, 400, 400]
    with pytest.raises(Forbidden):
        hub.with_user("bob", ["data-hub-common"]).match(pd.DataFrame({"Telephone": ["1"]}))


def test_partial_list_finds_what_an_exact_join_finds(empty_hub, shared_data_directory):
    directory = shared_data_directory / "cases/files"
    empty_hub.master(directory / "customers.csv.gz")
    customers = pd.read_csv(directory / "customers.csv.gz", dtype=str).merge(empty_hub.crosswalk(), on="id")
    rows, columns = pd.read_csv(directory / "customer_list.csv", dtype=str), ["first_name", "last_name", "postcode"]
    for frame in (customers, rows):
        frame[columns] = frame[columns].map(str.lower, na_action="ignore")
    joined = rows.merge(customers.drop(columns="id"), on=columns)
    expected = joined[["id", "entity_id"]].drop_duplicates().drop_duplicates("id", keep=False)
    found = empty_hub.match(directory / "customer_list.csv").merge(expected, on=["id", "entity_id"])
    assert len(found) == len(expected) >= 175
