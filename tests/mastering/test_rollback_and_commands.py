"""Rollback, erasure and their CLI commands, on hubs that `master` created from files."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from faker import Faker
from support.people import count_revisions

from goldhub.cli import main
from goldhub.common.errors import NotFound
from goldhub.store.local.server import LocalServer

HEADER = "id,first_name,last_name,email,city\n"
SENSITIVE_ROW = "900,Zebedee,Quixwarp,zq@secret.example,Xanadu\n"


@pytest.fixture
def hub(hub):
    for file in hub.project.root.rglob("*.json"):
        file.unlink()
    return hub


def generate_people_csv(count, start=0):
    fake = Faker()
    fake.seed_instance(start)
    rows = [f"{fake.first_name()},{fake.last_name()},{fake.email()},{fake.city()}" for _ in range(count)]
    return "".join(f"{start + index},{row}\n" for index, row in enumerate(rows + rows[: count // 3]))


def master_csv_rows(hub, rows, **options):
    (file := hub.project.root.parent / "crm.csv").write_text(HEADER + rows)
    return hub.master(file, **options)


def get_hub_state(hub):
    tables = [sorted(map(repr, table.to_numpy().tolist())) for table in (hub.crosswalk(), hub.golden())]
    return tables, hub.document("/Person/crm/1.json", "staging")


def invoke_cli(hub, *args):
    result = CliRunner().invoke(main, ["--project", str(hub.project.root), *args], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def get_cli_stdout(hub, *args):
    return invoke_cli(hub, *args).stdout


def test_a_bad_load_is_rolled_back_with_its_model_and_can_be_loaded_again(hub):
    master_csv_rows(hub, generate_people_csv(60))
    before, model = get_hub_state(hub), hub.model()
    bad_rows = "".join(f"{n},Test,Test,test@example.org,Testville\n" for n in range(40)) + generate_people_csv(90, 100)
    bad_job_id = master_csv_rows(hub, bad_rows, snapshot=True, confirmed=True).job["jobId"]
    after = get_hub_state(hub)
    assert after[0] != before[0] and hub.model() != model
    get_cli_stdout(hub, "rollback", bad_job_id)
    assert (get_hub_state(hub), hub.model()) == (before, model)
    assert all(item["harmonized"] for item in hub.staged())
    revisions_before = count_revisions(hub)
    for full in (False, True):
        hub.run("person", steps=["2", "3", "4"] if full else None, full=full)  # the bad file is still there
    assert (get_hub_state(hub), count_revisions(hub)) == (before, revisions_before)
    assert master_csv_rows(hub, bad_rows, snapshot=True, confirmed=True).records == len(after[0][0])


def test_rollback_preserves_changes_of_later_jobs(hub):
    first = master_csv_rows(hub, generate_people_csv(30)).job["jobId"]
    master_csv_rows(hub, "1,Later,Edit,later@example.org,Oslo\n", confirmed=True)
    hub.rollback(master_csv_rows(hub, "2,Undone,Edit,undone@example.org,Oslo\n", confirmed=True).job["jobId"])
    assert hub.rollback(first)["stepResponses"]["1"]["summary"]["kept"] == 2
    assert hub.crosswalk()["id"].tolist() == ["1"]


def test_erasure_removes_every_value_and_reload_does_not_restore_it(hub, postgres_bin_directory):
    duplicate_row = SENSITIVE_ROW.replace("900", "901").replace("Xanadu", "Oslo")
    master_csv_rows(hub, generate_people_csv(60) + SENSITIVE_ROW + duplicate_row)
    updated_row = SENSITIVE_ROW.replace("Xanadu", "Yonderby")
    assert master_csv_rows(hub, updated_row + "902,Zebedee,Quixwarp,too,many,cells\n").failed == 1
    entity = hub.entity_of("900")
    assert hub.entity_of("901") == entity
    hub.pin(entity, "city", "Xanadu")

    def find_stored_words(*words):
        dump = subprocess.run(
            [postgres_bin_directory / "pg_dump", hub.store.url], capture_output=True, check=True
        ).stdout
        # Unlike rglob, os.walk skips a database directory that another test drops concurrently.
        paths = (Path(directory, name) for directory, _, names in os.walk(LocalServer().home) for name in names)
        files = [file for file in paths if file.suffix in (".log", ".json", ".db", ".txt")]
        stored_bytes = (dump + b"".join(file.read_bytes() for file in files)).lower()
        encodings = {
            word: (word.lower().encode(), word.encode().hex().encode(), word.lower().encode().hex().encode())
            for word in words
        }
        return [word for word in words if any(encoding in stored_bytes for encoding in encodings[word])]

    assert find_stored_words("Xanadu", "Yonderby", "crm/900") == ["Xanadu", "Yonderby", "crm/900"]
    get_cli_stdout(hub, "erase", "crm/900")
    assert find_stored_words("Xanadu", "Yonderby", "crm/900") == []
    assert hub.show(entity)["golden"]["city"] == "Oslo"
    assert [event["changes"].get("city") for event in hub.history(entity)].count((None, "Oslo")) == 1
    hub.erase(entity)
    reload_result = master_csv_rows(hub, generate_people_csv(60) + SENSITIVE_ROW + duplicate_row)
    assert (reload_result.loaded["erased"], reload_result.records) == (2, 80)
    assert find_stored_words("Zebedee", "Quixwarp", "zq@secret") == []
    with pytest.raises(NotFound):
        hub.show("crm/901")


def test_commands_show_evidence_and_record_decisions(hub, tmp_path):
    master_csv_rows(hub, generate_people_csv(60))
    output = get_cli_stdout(hub, "show", "crm/1")
    assert "crm/1 (crm.csv, line 3) and 1 more" in output and "crm/1 and crm/61: Match" in output
    assert "They are one entity" in get_cli_stdout(hub, "explain", "1", "61")
    assert "would give" in get_cli_stdout(hub, "merge", "1", "2", "--preview")
    [entity] = get_cli_stdout(hub, "merge", "1", "2").split()
    get_cli_stdout(hub, "pin", entity, "city", "Bergen")
    assert "-> Bergen" in get_cli_stdout(hub, "history", entity, "--property", "city")
    get_cli_stdout(hub, "pin", entity, "city", "--lift")
    assert len(get_cli_stdout(hub, "unmerge", entity).split()) == 2
    get_cli_stdout(hub, "not-same", "1", "61")
    get_cli_stdout(hub, "not-same", "1", "61", "--lift")
    actions = [line.split()[3] for line in get_cli_stdout(hub, "decisions").splitlines()[1:]]
    assert actions == ["allow", "not-same", "unmerge", "unpin", "pin", "merge"]
    get_cli_stdout(hub, "delete", "crm/61")
    get_cli_stdout(hub, "golden", "--crosswalk", str(tmp_path / "x.csv"))
    assert len((tmp_path / "x.csv").read_text().splitlines()) == 80
    assert json.loads(get_cli_stdout(hub, "model"))["training"]["records"] == 80
    assert json.loads(get_cli_stdout(hub, "review", "--json")) == json.loads(json.dumps(hub.review(), default=str))
    get_cli_stdout(hub, "prune", "--before", "2020-01-01")


def test_erasing_a_record_lists_the_remaining_members(hub):
    master_csv_rows(hub, generate_people_csv(60))
    assert invoke_cli(hub, "erase", "crm/1").stderr.endswith("To erase them too:\n  goldhub erase crm/61\n")
    hub.delete("crm/4")
    for names in (["crm/61"], ["crm/2", "62"], ["crm/3", hub.entity_of("3")], ["crm/4"]):
        assert "remain" not in invoke_cli(hub, "erase", *names).stderr


def test_master_names_its_job_and_its_entity_type_among_several(hub, tmp_path):
    (file := tmp_path / "crm.csv").write_text(HEADER + generate_people_csv(30))
    output = invoke_cli(hub, "master", str(file)).stderr
    assert f"Job {hub.jobs()[0]['jobId']}: finished" in output and "--entity" not in output
    (file := tmp_path / "parts.csv").write_text("id,title\n1,Bolt\n2,Nut\n")
    output = invoke_cli(hub, "master", str(file), "--entity", "Part").stderr
    assert "goldhub export --entity Part -o golden.csv" in output


def test_provenance_takes_a_record_by_its_source_and_id(hub):
    master_csv_rows(hub, generate_people_csv(30))
    assert get_cli_stdout(hub, "provenance", "crm/1") == get_cli_stdout(hub, "provenance", "/Person/crm/1.json")


def test_explain_reports_why_a_matching_pair_is_not_merged(hub):
    master_csv_rows(
        hub,
        generate_people_csv(60)
        + "".join(SENSITIVE_ROW.replace("900", record_id) for record_id in ("900", "901", "902")),
    )
    assert "Alone" not in get_cli_stdout(hub, "explain", "900", "901")
    hub.not_same("900", "902")  # 901 can join only one of them
    outputs = [get_cli_stdout(hub, "explain", "901", other) for other in ("900", "902")]
    assert sum("Alone, these two would merge" in output for output in outputs) == 1
