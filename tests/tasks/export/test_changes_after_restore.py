"""A change export never spans a restore, because its reader may hold changes that the restore discarded."""

import pytest
from support.people import load_and_master, write_project

from goldhub.common.errors import Conflict


@pytest.mark.parametrize("begins_before_backup", [True, False])
def test_change_exports_are_refused_until_a_full_export(hub, no_prefect, tmp_path, begins_before_backup):
    def export_changes(**options):
        return hub.export(tmp_path / "changes-{time}.csv", remember="copy", **options)["stepResponses"]["1"]

    write_project(hub.project.root)
    load_and_master(hub, a={"email": "a"})
    since_backup = hub.export_frame().attrs["nextSince"]
    if begins_before_backup:
        export_changes()
    hub.backup(tmp_path / "hub.zip")
    load_and_master(hub, b={"email": "b"})
    since_discarded = export_changes()["summary"]["nextSince"]
    hub.restore(tmp_path / "hub.zip", replace=True)

    for include_deletes in (True, False):
        with pytest.raises(Conflict, match="full export"):
            hub.export_frame(since=since_discarded, include_deletes=include_deletes)
    assert "restart=True" in str(export_changes()["stepOutput"])
    assert export_changes(restart=True)["summary"]["rows"] == 1
    load_and_master(hub, c={"email": "c"})
    assert export_changes()["summary"]["rows"] == 1
    assert list(hub.export_frame(since=since_backup, include_deletes=True)["email"]) == ["c"]
