"""Generate a release's backup of a small hub, against which later migrations are tested.

`uv run python tests/support/release_backup.py` adds this release's backup to tests/store/fixtures. Never rewrite an
older one.
"""

import csv
import json
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

from goldhub import Hub, sample
from goldhub.api import listings
from goldhub.api.maintenance import MaintenanceService
from goldhub.api.search import EntitySearch
from goldhub.api.users import UserService
from goldhub.api.views.lineage import LineageViews
from goldhub.tasks.export.type_casting import to_data_frame
from support.database_factory import DatabaseFactory
from support.hub_fixtures import run_flow, write_files
from support.people import SINGLE_VALUE_MERGE, load_and_master, write_project
from support.project_builders import build_entity_model, build_property_mappings, stage_documents, write_flow

FIXTURE_DIRECTORY = Path(__file__).parent.parent / "store" / "fixtures"
PASSWORD = "kept across releases"
COLUMNS = ("first_name", "surname", "dob", "city", "postcode", "email", "phone")


def collect_query_results(hub):
    """Return the query results that a later release must reproduce from the backup."""
    job_ids = sorted(job_id["jobId"] for job_id in hub.jobs())
    first_load_time = hub.job(hub.jobs(flow="people")[-1]["jobId"])["timeEnded"]
    results = {
        "uris": {name: len(list(hub.uris(database=name))) for name in ("staging", "final")},
        "documents": [
            json.loads(hub.document(uri, name).value)
            for uri, name in (("/C0001.json", "staging"), ("/C0001.json", "final"))
        ],
        "origins": hub.show("crm:a")["origins"],
        "history": hub.history("crm:a"),
        "first load": to_data_frame(listings.iter_golden_tables(hub.session, "Person", first_load_time))
        .sort_values("entity_id")
        .to_csv(index=False),
        "decisions": hub.decisions(),
        "review": [{name: pair[name] for name in pair if "_values" not in name} for pair in hub.review("Person")],
        "jobs": {job_id: [hub.job(job_id)["jobStatus"], len(hub.lineage_events(job_id))] for job_id in job_ids},
        "lineage": sorted(step.name for step in LineageViews(hub).get_lineage_overview().steps),
        "users": UserService(hub).list_users(),
        "search": [hit["id"] for hit in EntitySearch(hub).search_entities("doris", type="Customer").items],
    }
    for view in ("golden_person", "golden_customer", "crosswalk"):
        results[view] = sorted(hub.sql(f"table {view}").to_csv(index=False).splitlines())
    return json.loads(json.dumps(results, default=str))


def populate_people(hub):
    """Load rule-matched people, with an edit, a deletion, an erasure, each decision type and a review pair."""
    write_project(hub.project.root)
    ann = {"first": "Ann", "last": "Lee", "email": "ann@example.org"}
    shared_phone_records = {name: {"first": name.upper(), "last": "Ray", "phone": "555"} for name in "de"}
    singleton_records = {name: {"first": name.upper(), "last": "Roy"} for name in "fghx"}
    load_and_master(
        hub,
        a=ann | {"city": "Oslo"},
        b=ann,
        c={"first": "Ann", "last": "Lee"},
        **shared_phone_records,
        **singleton_records,
    )
    load_and_master(hub, a=ann | {"city": "Bergen"})
    hub.not_same("crm:d", "crm:e")
    hub.merge("crm:f", "crm:g")
    hub.pin("crm:a", "first", "Anne")
    hub.delete("crm:h")
    hub.erase("crm:x")


def populate_customers(hub):
    """Stage and map customers, and match them with a trained model."""
    entity_options = {"targetEntityType": "Customer"}
    mastering_options = entity_options | {"sourceQuery": "cts.collectionQuery('Customer')"}
    model = build_entity_model("Customer", dict.fromkeys(COLUMNS, "string"))
    write_files(hub.project.root, {"entities/Customer.entity.json": model})
    write_flow(
        hub.project.root,
        (
            "mapping",
            "map-customers",
            entity_options | {"properties": build_property_mappings({name: name for name in COLUMNS})},
        ),
        ("matching", "match-customers", mastering_options),
        ("merging", "merge-customers", mastering_options | SINGLE_VALUE_MERGE),
        name="customers",
    )
    with Path(sample.__file__).with_name("crm.csv").open() as file:
        stage_documents(hub, {f"/{row['id']}.json": row for row in csv.DictReader(file)})
    run_flow(hub, "customers")


@patch("socket.gethostname", lambda: "example")
def main():
    fixture_stem = FIXTURE_DIRECTORY / f"hub-{version('goldhub')}"
    with (
        DatabaseFactory().create_temporary_database(migrated=False) as url,
        tempfile.TemporaryDirectory() as project_directory,
    ):
        for directory_name in ("flows", "entities"):
            Path(project_directory, directory_name).mkdir()
        with Hub(project_directory, user="ann", url=url) as hub:
            populate_people(hub)
            populate_customers(hub)
            UserService(hub).add_user("sam", ["steward"], PASSWORD)
            MaintenanceService(hub).update_word_index()
            hub.backup(f"{fixture_stem}.zip")
            files = sorted(Path(project_directory).glob("[efs]*/**/*.json"))
            project = {str(file.relative_to(project_directory)): json.loads(file.read_text()) for file in files}
            fixture_data = {"project": project, "answers": collect_query_results(hub)}
            Path(f"{fixture_stem}.json").write_text(json.dumps(fixture_data, indent=1) + "\n")


if __name__ == "__main__":
    main()
