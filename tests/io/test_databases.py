"""Loads from and exports to SQLite, MariaDB and PostgreSQL."""

import datetime as dt
import json
import sys
from decimal import Decimal
from uuid import uuid4

import pyarrow as pa
import pytest
import sqlalchemy as sa
from support.external_servers import MARIADB_PASSWORD, mariadb_url  # noqa: F401

from goldhub.common.errors import AmbiguousInputError, Conflict, InputError, UsageError
from goldhub.common.urls import redact_url
from goldhub.flows.deployment_specs import build_deployment_specs
from goldhub.io.database_connection import open_connection
from goldhub.io.database_writer import sync_table
from goldhub.profiling.record_loading import InputOptions, load_records
from goldhub.scaffold.project_check import check_project

pytestmark = pytest.mark.usefixtures("no_prefect")


@pytest.fixture(params=["sqlite", "mariadb", "postgresql"])
def url(request, tmp_path):
    """The URL of a database with the table `people`."""
    if request.param == "mariadb":
        server_url, name = request.getfixturevalue("mariadb_url"), f"d{uuid4().hex}"
        execute_sql(server_url, f"create database {name} character set utf8mb4")
        url = f"{server_url}/{name}"
    else:
        url = (
            f"sqlite:///{tmp_path}/crm.db"
            if request.param == "sqlite"
            else request.getfixturevalue("empty_database_url")
        )
    execute_sql(url, "create table people (id bigint, name text, balance decimal(8, 2), changed timestamp null)")
    execute_sql(
        url,
        "insert into people values (1, 'Zoë 王', 1.25, '2026-01-01 09:00:00'), "
        "(2, 'Bob: 5%', null, '2026-01-02 09:00:00')",
    )
    return url


def execute_sql(url, statement):
    with open_connection(url, "The test database", read_only=False) as connection:
        result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        rows = result.all() if result.returns_rows else None
        connection.commit()
    return rows


def read_rows(url, **options):
    return load_records([url], InputOptions(read_options=options)).table.to_pylist()


def count_read_rows(job):
    assert job["jobStatus"] == "finished", [step.get("stepOutput") for step in job["stepResponses"].values()]
    return job["stepResponses"]["1"]["successfulEvents"]


def test_a_table_or_query_is_read_as_text_and_never_written(url):
    zoe = {"name": "Zoë 王", "balance": "1.25", "changed": "2026-01-01 09:00:00"}
    assert read_rows(url, table="people")[0] == zoe
    assert read_rows(url, query="select id, name from people where name like 'Bob: %';") == [{"name": "Bob: 5%"}]
    for options in ({"table": "nobody"}, {"query": "delete from people"}):
        with pytest.raises(InputError, match="cannot be read"):
            read_rows(url, **options)
    assert len(read_rows(url, table="people")) == 2


def test_a_cursor_reads_only_later_rows_and_those_that_share_the_last_value(hub, url, monkeypatch):
    monkeypatch.setenv("CRM_URL", url)
    hub.master("${CRM_URL}", table="people", cursor_column="changed")
    assert count_read_rows(hub.run("record", ["1"])) == 1
    execute_sql(url, "insert into people values (3, 'Cy', 1, '2026-01-02 09:00:00'), (4, 'Di', 1, null)")
    assert count_read_rows(hub.run("record", ["1"])) == 3
    execute_sql(url, "update people set name = 'Zoe Lee', changed = '2026-01-03 09:00:00' where id = 1")
    assert [count_read_rows(hub.run("record", ["1", "2"], full=full)) for full in (False, False, True)] == [4, 2, 4]
    assert sorted(hub.export_frame("record")["name"]) == ["Bob: 5%", "Cy", "Di", "Zoe Lee"]
    assert (
        json.loads((hub.project.root / "steps/ingestion/load-people.step.json").read_text())["inputFilePath"]
        == "${CRM_URL}"
    )


def test_an_export_keeps_a_typed_table_equal_and_leaves_other_tables_alone(hub, url, tmp_path):
    (path := tmp_path / "crm.csv").write_text("id,name,age,paid,born\n1,Ann,41,0.10,1985-02-03\n2,Bob,x,,\n3,Cy,7,,\n")
    hub.master(path)

    def export_table():
        job = hub.export(url, table="golden")
        assert job["jobStatus"] == "finished", hub.failed_items(job["jobId"])
        summary = job["stepResponses"]["1"]["summary"]
        return [summary[name] for name in ("inserted", "updated", "deleted")]

    assert [export_table(), export_table()] == [[3, 0, 0], [0, 0, 0]]
    entity_file = hub.project.root / "entities/Person.entity.json"
    model = json.loads(entity_file.read_text())
    for name, datatype in {"age": "integer", "paid": "decimal", "born": "date"}.items():
        model["definitions"]["Person"]["properties"][name]["datatype"] = datatype
    entity_file.write_text(json.dumps(model))
    assert [export_table(), export_table()] == [[0, 3, 0], [0, 0, 0]]
    with open_connection(url, "The table", read_only=True) as connection:
        table = sa.Table("golden", sa.MetaData(), autoload_with=connection)
        ann, bob, _ = connection.execute(table.select().order_by("name"))
    assert (ann.age, Decimal(ann.paid), ann.born) == (41, Decimal("0.1"), dt.date(1985, 2, 3))
    assert (bob.age, json.loads(bob.untypedValues)) == (None, {"age": "x"})

    path.write_text("id,name,age,paid,born\n1,Ann,41,0.10,1985-02-03\n3,Cy,7,,\n4,Di,9,,\n")
    hub.master(path, snapshot=True)
    execute_sql(url, "update golden set age = 0")
    assert export_table() == [1, 2, 1]
    assert sorted(execute_sql(url, "select name, age from golden")) == [("Ann", 41), ("Cy", 7), ("Di", 9)]
    [failure] = hub.failed_items(hub.export(url, table="people")["jobId"])
    assert "did not create it" in failure["message"]
    assert len(execute_sql(url, "select * from people")) == 2


def test_a_failed_export_changes_no_row(url):
    def iter_failing_tables():
        yield pa.table({"id": ["a", "b"], "a.b %": [["new"], None]})
        raise InputError("interrupted")

    sync_table(url, "copy", "owner", [pa.table({"id": ["a"], "a.b %": [["old"]]})])
    with pytest.raises(InputError, match="interrupted"):
        sync_table(url, "copy", "owner", iter_failing_tables())
    with pytest.raises(Conflict):
        sync_table(url, "copy", "other", iter_failing_tables())
    assert read_rows(url, table="copy") == [{"a_b": '["old"]'}]


@pytest.mark.parametrize("url", ["mariadb"], indirect=True)
def test_a_password_reaches_no_file_job_or_note(hub, url, monkeypatch):
    result = hub.master(url, table="people")
    export_job = hub.export(url, table="golden")
    step_file = hub.project.root / "steps/ingestion/load-people.step.json"
    assert result.records == 2
    assert (
        "word%3F1"
        not in f"{result}{export_job}{hub.batches(result.job['jobId'])}{hub.lineage()}{step_file.read_text()}"
    )
    step_file.write_text(step_file.read_text().replace("//app@", "//app:${CRM_PASSWORD}@"))
    with pytest.raises(UsageError, match="CRM_PASSWORD"):
        hub.run("record")
    monkeypatch.setenv("CRM_PASSWORD", MARIADB_PASSWORD)
    assert count_read_rows(hub.run("record")) == 2
    assert hub.master(url, table="people").loaded["unchanged"] == 2


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_changed_rows_without_ids_need_a_mode(hub, url, tmp_path):
    options = {"query": "select name, changed from people", "source": "crm"}
    with pytest.raises(AmbiguousInputError, match="a cursor would load"):
        hub.master(tmp_path / "crm.db", cursor_column="changed", entity="Lead", **options)
    assert [hub.master(tmp_path / "crm.db", entity="Customer", **options).records for _ in range(2)] == [2, 2]
    execute_sql(url, "update people set name = 'Ann'")
    with pytest.raises(AmbiguousInputError, match="snapshot"):
        hub.master(tmp_path / "crm.db", entity="Customer", **options)


def test_a_missing_driver_or_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    with pytest.raises(UsageError, match=r"^mysql://u@127.0.0.1/d needs .* goldhub\[mysql\]"):
        read_rows("mysql://u:secret@127.0.0.1/d", table="t")
    with pytest.raises(UsageError, match="neither a file system"):
        read_rows("nosuch://127.0.0.1/d", table="t")
    with pytest.raises(InputError, match="There is no file"):
        read_rows(f"sqlite:///{tmp_path}/absent.db", table="t")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((f"mysql://u:{password}@h:1/d", "mysql://u@h:1/d") for password in ("s", "a?b", "a/b", "a@b", "1/#", "a=b")),
        ("postgresql://h:5432/d?user=a@b&sslpassword=s", "postgresql://h:5432/d?user=a@b"),
        ("mssql://u:${PASSWORD}@h/d?token=${secret:t}", None),
        ("s3://bucket/a:b@c.csv", None),
    ],
)
def test_redaction_removes_only_secrets(value, expected):
    assert redact_url(value) == (expected or value)


def test_a_schedule_or_step_file_that_holds_a_password_is_reported(hub, tmp_path):
    (tmp_path / "crm.csv").write_text("id,name\n1,Ann\n")
    hub.master(tmp_path / "crm.csv")
    flow_file, step_file = (
        hub.project.root / "flows/record.flow.json",
        hub.project.root / "steps/ingestion/load-crm.step.json",
    )

    def write_urls(password):
        url = f"mysql://app:{password}@127.0.0.1/crm"
        schedule = {"interval": 60, "export": {"path": url, "table": "golden"}}
        flow_file.write_text(json.dumps(json.loads(flow_file.read_text()) | {"schedule": schedule}))
        step_file.write_text(json.dumps(json.loads(step_file.read_text()) | {"inputFilePath": url, "table": "t"}))

    write_urls("${PASSWORD}")
    assert check_project(hub.project, str).ok
    assert build_deployment_specs(hub.project)[-1].parameters["table"] == "golden"
    write_urls("s3cret")
    errors = check_project(hub.project, str).flows["record"]
    assert sum("holds a password" in error for error in errors) == 2 and "s3cret" not in str(errors)
