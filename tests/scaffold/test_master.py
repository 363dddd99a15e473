"""`master`: the first run from files to golden records, and subsequent runs."""

import csv
import json
from collections import Counter

import pandas as pd
import pytest
from support.hub_fixtures import run_flow, write_files

from goldhub import Hub, sample
from goldhub.common.errors import AmbiguousInputError, InputError, NeedsConfirmation
from goldhub.profiling.record_loading import InputOptions, load_records

CRM = """id,first_name,surname,dob,email,zip
1,Ann,de Wit,1980-02-13,ann@example.org,01234
2,Bob,Smith,1990-01-02,bob@example.org,00501
3,Cy,Young,1975-12-25,cy@example.org,10001
"""
BILLING = "Account No;Name;Born;VAT rate\n1;Young, Cy;25/12/1975;20\n2;Di Ross;soon;\n"


@pytest.fixture
def master(hub, tmp_path, no_prefect):
    """Return a function that writes files next to the project and masters them without Prefect.

    The CLI test covers Prefect.
    """

    def master(files, **options):
        write_files(tmp_path, files)
        return hub.master(*(tmp_path / name for name in files), **options)

    return master


def get_record_values(hub, name):
    return next(member["values"] for member in hub.show(name)["members"] if member["name"] == name)


def get_change_counts(result):
    return {name: count for name, count in result.loaded.items() if count}


def read_project_files(hub):
    return {file: file.read_bytes() for file in hub.project.root.glob("*/**/*.json")}


def test_the_command_masters_the_sample_and_a_second_run_changes_nothing(cli, tmp_path):
    files = sample.copy_sample_files(tmp_path)
    first = cli("master", *files, "-o", "golden.csv", "--crosswalk", "x.csv")
    assert "Account Holder (family name)" in first.stderr
    assert "600 new" in first.stdout
    golden, crosswalk = (pd.read_csv(tmp_path / name, dtype=str) for name in ("golden.csv", "x.csv"))
    assert len(crosswalk.drop_duplicates(["source", "id"])) == len(crosswalk) == 600
    assert sorted(golden["entity_id"]) == sorted(set(crosswalk["entity_id"]))
    assert crosswalk.groupby("entity_id")["source"].nunique().max() == 3
    second = cli("master", *files, "--crosswalk", "y.csv")
    assert "600 unchanged" in second.stdout
    assert (tmp_path / "y.csv").read_text() == (tmp_path / "x.csv").read_text()
    assert "is an input" in cli("master", *files, "-o", files[0], code=2).stderr


def test_the_demo_prints_an_entity_and_the_serve_command(cli):
    result = cli("demo")
    assert "golden record" in result.stdout
    assert "goldhub serve --project goldhub-demo" in result.stderr.splitlines()[-1]


def test_a_rejected_input_creates_no_project_and_init_creates_one(cli, tmp_path):
    with pytest.raises(InputError, match="no file"):
        Hub(tmp_path / "new").master(tmp_path / "missing.csv")
    assert not (tmp_path / "new").exists()
    cli("init")
    assert Hub(tmp_path).project.flow_names == []


def test_generated_mappings_produce_the_same_values_as_load_records(hub, master, tmp_path):
    unusual_records = [
        {
            "id": 1,
            "if": "x",
            "it's": "y",
            "名": "z",
            "div": {"text": "t", "a b": ["1", "2"]},
            "entity_id": "e",
        }
    ]
    files = {"crm.csv": CRM, "billing.csv": BILLING, "odd.json": unusual_records}
    assert master(files, entity="Customer").failed == 0
    loaded = load_records([tmp_path / name for name in files], InputOptions())
    for source, key, row in zip(loaded.sources, loaded.ids, loaded.table.to_pylist(), strict=True):
        assert get_record_values(hub, f"{source}/{key}") == {name: value for name, value in row.items() if value}
    assert get_record_values(hub, "billing/2") == {"first_name": "Di", "surname": "Ross", "dob": "soon"}
    assert get_record_values(hub, "crm/1")["zip"] == "01234"


def test_a_new_source_extends_the_project_and_preserves_edits(hub, master):
    master({"crm.csv": CRM})
    mapping = hub.project.root / "steps/mapping/map-crm.step.json"
    step = json.loads(mapping.read_text())
    step["properties"]["surname"]["sourcedFrom"] = "upper-case(surname)"
    del step["properties"]["zip"]
    mapping.write_text(json.dumps(step))
    before = read_project_files(hub)
    assert get_change_counts(master({"crm.csv": CRM})) == {"unchanged": 3}
    assert read_project_files(hub) == before

    result = master({"billing.csv": BILLING})
    assert (result.entity, result.records, get_change_counts(result)) == ("Person", 5, {"new": 2})
    assert get_record_values(hub, "billing/1") == {
        "first_name": "Cy",
        "surname": "Young",
        "dob": "1975-12-25",
        "vat_rate": "20",
    }

    master({"crm.csv": "ID,Vorname,surname,tier\n4,Eve,Adams,gold\n"})
    assert get_record_values(hub, "crm/4") == {"first_name": "Eve", "surname": "ADAMS", "tier": "gold"}
    assert get_record_values(hub, "crm/2") == {
        "first_name": "Bob",
        "surname": "SMITH",
        "dob": "1990-01-02",
        "email": "bob@example.org",
    }


def test_a_source_may_change_its_date_format_but_not_its_date_order(hub, master):
    master({"crm.csv": CRM})
    master({"crm.csv": CRM.replace("1980-02-13", "13/02/1980").replace("1990-01-02", "02/01/1990")})
    assert [get_record_values(hub, f"crm/{n}")["dob"] for n in (1, 2, 3)] == ["1980-02-13", "1990-01-02", "1975-12-25"]
    with pytest.raises(AmbiguousInputError, match="MDY, but this source has DMY"):
        master({"crm.csv": CRM.replace("1980-02-13", "02/13/1980")})


def test_only_a_snapshot_retires(master):
    master({"crm.csv": CRM, "billing.csv": BILLING})
    lines = CRM.splitlines(keepends=True)
    assert master({"crm.csv": "".join(lines[:3])}).records == 5
    assert get_change_counts(master({"crm.csv": "".join(lines[:3])}, snapshot=True)) == {"unchanged": 2, "deleted": 1}
    with pytest.raises(NeedsConfirmation):
        master({"crm.csv": lines[0]}, snapshot=True)
    assert master({"crm.csv": lines[0]}, snapshot=True, confirmed=True).records == 2
    assert master({"crm.csv": CRM}).records == 5


def test_ambiguous_inputs_raise_and_change_nothing(hub, master):
    master({"crm.csv": CRM})
    before = read_project_files(hub)
    for files, options, expected_message in [
        ({"new/crm.csv": CRM}, {}, "`source="),
        ({"crm-may.csv": CRM}, {}, 'source="crm"'),
        ({"golden.csv": "entity_id,surname\ne0123456789abcdef,Smith\n"}, {}, "Goldhub wrote"),
        ({"products.csv": "id,sku,price,weight\n1,a,2,3\n"}, {}, "`entity="),
        ({"crm.csv": CRM}, {"id": "email"}, "snapshot=True"),
        ({"crm.csv": CRM}, {"source_column": "zip"}, "confirmed=True"),
    ]:
        with pytest.raises(AmbiguousInputError, match=expected_message):
            master(files, **options)
    assert read_project_files(hub) == before
    assert get_change_counts(master({"crm-may.csv": CRM}, source="crm")) == {"unchanged": 3}
    assert master({"products.csv": "id,sku,price,weight\n1,a,2,3\n"}, entity="Product").records == 1
    assert master({"more.csv": "id,SKU,Price\n7,b,2\n"}).entity == "Product"


def test_a_scheduled_run_reads_the_first_path_and_never_replays_it(hub, master, tmp_path):
    master({"crm.csv": CRM})
    master({"fix.csv": "id,first_name\n1,Anne\n"}, source="crm")
    run_flow(hub, "person", full=True)
    assert get_record_values(hub, "crm/1")["first_name"] == "Anne"
    (tmp_path / "crm.csv").write_text(CRM.replace("Ann,", "Annie,").replace("zip", "tier"))
    assert run_flow(hub, "person")["stepResponses"]["1"]["messages"][0].endswith("maps them: tier.")
    assert get_record_values(hub, "crm/1")["first_name"] == "Annie"


def test_files_with_the_same_source_column_share_steps(hub, master):
    master({"all.csv": "id,from,name\n1,a,Ann\n1,b,Bob\n"}, source_column="from")
    result = master({"delta.csv": "id,from,name\n1,a,Anne\n1,c,Cy\n"}, source_column="from")
    assert (get_change_counts(result), len(hub.project.load_steps("record"))) == ({"new": 1, "changed": 1}, 4)
    assert get_record_values(hub, "a/1") == {"name": "Anne"}


def test_an_invalid_row_does_not_fail_other_rows(master):
    result = master({"crm.csv": CRM + "1,Al,Again,,,\n4,short\n"}, id="id")
    assert (result.job["jobStatus"], result.complete, result.failed, result.records) == (
        "finished_with_errors",
        True,
        2,
        3,
    )


def test_data_frames_work_as_input_and_output(hub, master):
    frame = pd.DataFrame({"id": [1, 2], "name": ["Ann Lee", "Bob Smith"], "phone": [4412345678.0, None]})
    assert get_change_counts(hub.master(frame)) == {"new": 2}
    assert get_change_counts(hub.master(frame)) == {"unchanged": 2}
    assert set(hub.golden()["phone"]) == {"4412345678", None}
    assert hub.show("frame/1")["members"][0]["file"] == "frame"
    other_frame = pd.DataFrame({"id": [1, 2], "name": ["Cy Young", "Di Ross"]})
    with pytest.raises(AmbiguousInputError, match="source="):
        hub.master(other_frame)
    assert hub.master(other_frame, source="web").records == 4
    run_flow(hub, "record")


def test_a_table_is_mastered_and_its_password_is_not_stored(hub, master, empty_database_url):
    url = add_password(empty_database_url)
    result = hub.master(url, query="select 1 as id, 'Ann' as name")
    assert result.records == 1
    with hub.store.open_snapshot() as tx:
        stored_jobs = tx.fetch_value("select string_agg(job::text, '') from job")
    assert "password" not in stored_jobs + str(read_project_files(hub))


def test_a_table_with_the_columns_and_ids_of_a_known_source_is_ambiguous(hub, master, empty_database_url):
    master({"crm.csv": "id,name\n1,Ann\n"})
    with pytest.raises(AmbiguousInputError, match='source="crm"'):
        hub.master(empty_database_url, query="select 1 as id, 'Ann' as name")


def add_password(url):
    return url if "password" in url else f"{url}{'&' if '?' in url else '?'}password=unused"


def test_historical_people_are_mastered_with_no_configuration(hub, master, shared_data_directory):
    hub.master(shared_data_directory / "datasets/historical_50k.csv", id="id")
    with (shared_data_directory / "datasets/historical_50k.truth.csv").open() as file:
        truth = dict(list(csv.reader(file))[1:])
    predicted = dict(hub.crosswalk()[["id", "entity_id"]].to_numpy())

    def count_pairs(labels):
        return sum(count * (count - 1) // 2 for count in Counter(labels).values())

    assert predicted.keys() == truth.keys()
    assert (
        2
        * count_pairs((truth[key], predicted[key]) for key in truth)
        / (count_pairs(truth.values()) + count_pairs(predicted.values()))
        >= 0.85
    )
