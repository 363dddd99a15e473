"""A rollback restores the entities, or says why it cannot."""

import pytest
from support import people
from support.hub_fixtures import run_flow
from support.people import get_entity_groups, load_and_master
from support.people_files import build_people, master_people

pytestmark = pytest.mark.usefixtures("no_prefect")


def get_state(hub):
    return [sorted(map(repr, table.to_numpy().tolist())) for table in (hub.crosswalk(), hub.golden())]


def roll_back(hub, job_id):
    job = hub.rollback(job_id)
    response = job["stepResponses"]["1"]
    return job["jobId"], " ".join([*response["messages"], *(response["stepOutput"] or ())])


def test_job_that_changed_only_the_merge_threshold_is_rolled_back(empty_hub):
    hub = empty_hub
    master_people(hub, build_people())
    before = get_state(hub), hub.model()
    job_id = hub.run("person", options={"auto": {"mergeThreshold": 0.999999999}})["jobId"]
    after = get_state(hub), hub.model()
    assert after[0] != before[0]
    rollback_id, messages = roll_back(hub, job_id)
    assert (get_state(hub), hub.model()) == before and "Project files are not rolled back" in messages
    roll_back(hub, rollback_id)
    assert (get_state(hub), hub.model()) == after


def test_rule_changes_are_rolled_back_unless_a_later_job_changed_them_again(hub):
    def run_with_ruleset(*columns):
        people.write_project(
            hub.project.root, people.RULES | {"matchRulesets": [people.build_exact_ruleset(20, *columns)]}
        )
        return run_flow(hub, "people")["jobId"]

    load_and_master(
        hub, a={"email": "e", "city": "Oslo"}, b={"email": "e", "city": "Bournemouth"}, c={"city": "Bournemouth"}
    )
    before = get_state(hub)
    first_id, second_id = run_with_ruleset("city"), run_with_ruleset("phone")
    assert f"job {second_id} changed them again" in roll_back(hub, first_id)[1]
    roll_back(hub, second_id)
    assert get_entity_groups(hub) == ["a", "b c"]
    roll_back(hub, first_id)
    assert get_state(hub) == before

    longest = {"strategyName": "longest", "default": True, "maxValues": 1, "priorityOrder": {"lengthWeight": 1}}
    people.write_project(hub.project.root, merge={"mergeStrategies": [longest]})
    job_id = run_flow(hub, "people", ["2"])["jobId"]
    assert get_state(hub) != before
    roll_back(hub, job_id)
    assert get_state(hub) == before


def test_restored_records_do_not_trigger_retraining(empty_hub):
    hub, rows = empty_hub, build_people()
    master_people(hub, rows)
    before, training = get_state(hub), hub.model()["training"]
    job_id = master_people(hub, {n: rows[n] | {"city": "Ripon"} for n in range(1, 7)}).job["jobId"]
    roll_back(hub, job_id)
    assert get_state(hub) == before
    master_people(hub, {9: rows[9] | {"city": "Ripon"}})
    assert hub.model()["training"]["time"] == training["time"]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_loads_are_rolled_back_in_either_order(empty_hub, order):
    hub, rows = empty_hub, build_people()
    master_people(hub, rows)
    before = get_state(hub)
    first = {number: row for number, row in rows.items() if number != 9} | {10: rows[5] | {"id": "10"}}
    first[6] = rows[6] | {"city": "First"}
    second = first | {6: rows[6] | {"city": "Second"}, 9: rows[9] | {"city": "Second"}, 10: first[10] | {"city": "X"}}
    job_ids = [master_people(hub, load, snapshot=True).job["jobId"] for load in (first, second)]
    for index in order:
        roll_back(hub, job_ids[index])
    assert get_state(hub) == before
    assert "already rolled back" in roll_back(hub, job_ids[0])[1] and get_state(hub) == before


def test_rollback_of_a_job_without_changes_says_so(hub):
    load_and_master(hub, a={"email": "e"})
    assert "Nothing was rolled back" in roll_back(hub, run_flow(hub, "people")["jobId"])[1]
