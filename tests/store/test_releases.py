"""A backup written by any release restores completely in this one."""

import json
from zipfile import ZipFile

import pytest
from support.hub_fixtures import run_flow, write_files
from support.people import load_and_master
from support.project_builders import read_json_content, stage_documents
from support.release_backup import FIXTURE_DIRECTORY, PASSWORD, collect_query_results

from goldhub.common.errors import InputError
from goldhub.model.passwords import verify_password
from goldhub.store import users

BACKUPS = sorted(FIXTURE_DIRECTORY.glob("hub-*.zip"))


def load_expected(backup):
    return json.loads(backup.with_suffix(".json").read_text())


@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.stem)
def test_a_released_backup_restores_completely_and_accepts_an_increment(hub, backup):
    write_files(hub.project.root, load_expected(backup)["project"])
    hub.restore(backup)
    assert collect_query_results(hub) == load_expected(backup)["answers"]
    with hub.store.open_snapshot() as tx:
        assert verify_password(PASSWORD, users.get_account(tx, "sam").password)

    ann, customer = hub.entity_of("crm:a"), hub.entity_of("/C0001.json")
    load_and_master(hub, i={"email": "ann@example.org"}, j={"phone": "555"}, x={"first": "X"})
    assert "x" not in set(hub.crosswalk("Person")["id"])  # it was erased
    assert (hub.entity_of("crm:i"), hub.show(ann)["golden"]["first"]) == (ann, "Anne")
    assert hub.entity_of("crm:d") != hub.entity_of("crm:e")
    assert hub.entity_of("crm:f") == hub.entity_of("crm:g")
    stage_documents(hub, {"/again.json": read_json_content(hub, "/C0001.json", "staging") | {"phone": ""}})
    run_flow(hub, "customers", options={"retrain": False})
    assert hub.entity_of("/again.json") == customer


def copy_with_manifest(backup, path, edit_manifest):
    with ZipFile(backup) as source_archive, ZipFile(path, "w") as target_archive:
        for name in source_archive.namelist():
            data = source_archive.read(name)
            target_archive.writestr(
                name, json.dumps(edit_manifest(json.loads(data))) if name.endswith(".json") else data
            )
    return path


def test_restore_migrates_an_older_format_and_rejects_a_newer_one(hub, tmp_path):
    def downgrade_manifest(manifest):
        del manifest["tables"]["nonce"]
        return manifest | {"format": "0009"}

    oldest_backup = BACKUPS[0]
    write_files(hub.project.root, load_expected(oldest_backup)["project"])
    hub.sql("create view mine as select id from crosswalk", write=True)
    with pytest.raises(InputError, match="newer Goldhub"):
        hub.restore(
            copy_with_manifest(oldest_backup, tmp_path / "new.zip", lambda manifest: manifest | {"format": "9999"})
        )
    hub.restore(copy_with_manifest(oldest_backup, tmp_path / "old.zip", downgrade_manifest))
    assert collect_query_results(hub) == load_expected(oldest_backup)["answers"]
    assert len(hub.sql("table mine")) == len(hub.sql("table crosswalk")) > 0
    assert hub.sql("select 1 from pg_namespace where nspname = 'goldhub_restore'").empty
