"""A dry run stores nothing, and predicts the counts of the real run."""

import pandas as pd
import pytest
from support import people
from support.hub_fixtures import run_flow

from goldhub import Hub, sample
from goldhub.store.local.hubs import list_hubs

pytestmark = pytest.mark.usefixtures("no_prefect")


def dump_hub(hub):
    """Return every row of every table, and every project file."""
    tables = hub.sql("select tablename from pg_tables where schemaname = current_schema")["tablename"]
    rows = {table: sorted(hub.sql(f'select t::text from "{table}" t')["t"]) for table in tables}
    return rows, {path: path.read_bytes() for path in hub.project.root.rglob("*") if path.is_file()}


def get_merge_summary(job):
    return next(reversed(job["stepResponses"].values()))["summary"]


def test_master_and_run_predict_the_counts_of_the_real_run(hub, tmp_path):
    crm, *other_files = sorted(sample.copy_sample_files(tmp_path / "data"), key=lambda path: "crm" not in path)
    hub.master(crm, entity="Customer")
    before = dump_hub(hub)
    preview = hub.master(*other_files, entity="Customer", dry_run=True)
    assert dump_hub(hub) == before
    result = hub.master(*other_files, entity="Customer")
    for name in ("loaded", "entity_changes", "records", "entities", "review"):
        assert getattr(preview, name) == getattr(result, name)
    assert result.entity_changes["created"] > 0 < result.entity_changes["changed"]
    assert {"created", "changed"} <= {example["change"] for example in preview.examples}
    assert not result.examples

    options = {"auto": {"mergeThreshold": 0.999999}}
    before = dump_hub(hub)
    predicted = get_merge_summary(hub.run("customer", options=options, dry_run=True))["entityChanges"]
    assert dump_hub(hub) == before
    assert predicted == get_merge_summary(hub.run("customer", options=options))["entityChanges"]
    assert predicted["split"] > 0


def test_each_change_type_is_counted_once_and_has_an_example(hub):
    people.write_project(hub.project.root)
    records = {
        "merged1": {"email": "m@example.org"},
        "merged2": {"phone": "1"},
        "split1": {"email": "s@example.org"},
        "split2": {"email": "s@example.org"},
        "changed": {"first": "Old"},
        "same": {"first": "Same"},
    }
    people.load_and_master(hub, **records)
    edits = {
        "merged2": {"phone": "1", "email": "m@example.org"},
        "split2": {"email": "t@example.org"},
        "changed": {"first": "New"},
        "created": {"first": "Created"},
    }
    people.write_records(hub, edits)
    summary = get_merge_summary(hub.run("people", dry_run=True))
    expected = {"created": 1, "merged": 1, "split": 1, "changed": 2, "deleted": 0}
    assert summary["entityChanges"] == expected == get_merge_summary(run_flow(hub, "people"))["entityChanges"]
    [split] = (example for example in summary["examples"] if example["change"] == "split")
    assert sorted(*split["before"]) == ["crm/split1: s@example.org", "crm/split2: s@example.org"]
    assert sorted(split["after"]) == [["crm/split1: s@example.org"], ["crm/split2: t@example.org"]]


@pytest.mark.usefixtures("drop_hubs")
def test_a_dry_run_without_a_project_creates_no_project_and_no_database(tmp_path):
    frame = pd.DataFrame({"id": ["1", "2"], "name": ["Ann Lee", "Bob Roy"]})
    with Hub(tmp_path / "new") as hub:
        result = hub.master(frame, source="crm", dry_run=True)
    assert (result.loaded["new"], result.entity_changes["created"]) == (2, 2)
    assert not any(tmp_path.iterdir())
    assert not [local_hub for local_hub in list_hubs() if local_hub.name.startswith("hub_temporary")]
