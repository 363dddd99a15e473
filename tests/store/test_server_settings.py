"""A hub returns the same results regardless of its database's settings and locale."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from support.hub_fixtures import write_files
from support.people import COLUMNS, PERSON_MODEL_INFO, load_and_master, write_project

from goldhub import Hub
from goldhub.model.document import Document
from goldhub.store.database import Author, Store


def set_database_defaults(url, *settings):
    with psycopg.connect(url, autocommit=True) as connection:
        for setting in settings:
            connection.execute(f"alter database {connection.info.dbname} set {setting}")


@pytest.mark.parametrize(
    ("setting", "expression", "value"),
    [
        ("datestyle = 'SQL, DMY'", "timestamptz '2020-03-04Z'", datetime(2020, 3, 4, tzinfo=UTC)),
        ("intervalstyle = iso_8601", "interval '90 s'", timedelta(seconds=90)),
        ("extra_float_digits = 0", "0.1::float8 + 0.2", 0.1 + 0.2),
        ("standard_conforming_strings = off", r"'\u0041'", r"\u0041"),
    ],
)
def test_values_are_read_exactly(database_url, setting, expression, value):
    set_database_defaults(database_url, setting)
    store = Store(database_url)
    with store.open_snapshot() as tx:
        assert tx.fetch_value(f"select {expression}") == value
    store.close()


def test_a_lock_holder_sees_the_previous_holders_writes(database_url):
    set_database_defaults(database_url, "default_transaction_isolation = 'repeatable read'")
    store = Store(database_url)
    with store.begin_transaction() as tx:
        before = tx.get_latest_revision_time()
        store.run_transaction(Author("bo"), lambda other_tx: other_tx.revision)
        tx.acquire_lock("anything")
        assert tx.get_latest_revision_time() > before
    store.close()


def test_concurrently_opened_hubs_are_migrated_once_under_any_default_isolation(empty_database_url):
    set_database_defaults(empty_database_url, "default_transaction_isolation = serializable")
    with ThreadPoolExecutor(3) as pool:
        stores = list(pool.map(Store, [empty_database_url] * 3))
    with stores[0].open_snapshot() as tx:
        assert tx.fetch_value("select count(*) from setting where name = 'secret'") == 1
    for store in stores:
        store.close()


@pytest.fixture(params=["locale_provider libc locale 'C'", "locale_provider icu icu_locale 'tr' locale 'C'"])
def hub_with_locale(request, empty_database_url, databases, tmp_path, monkeypatch):
    with psycopg.connect(empty_database_url) as connection:
        name = connection.info.dbname
    with psycopg.connect(databases.admin_url, autocommit=True) as admin:
        admin.execute(f"drop database {name} (force)")
        admin.execute(f"create database {name} template template0 encoding 'UTF8' {request.param}")
    for directory in ("flows", "entities"):
        (tmp_path / directory).mkdir()
    monkeypatch.setenv("GOLDHUB_DATABASE_URL", empty_database_url)
    with Hub(tmp_path, user="ann") as hub:
        yield hub


def test_word_queries_are_locale_independent(hub_with_locale):
    hub = hub_with_locale
    hub.put([Document("/a.json", '["Zoë—IRIS", "ΟΔΌΣ 𠮷田"]'.encode())])
    expected = {"ZOË iris": True, "οδός": True, "𠮷田": True, "zo": False, "田": False}
    actual = {text: any(hub.uris(database="staging", query=f"cts.wordQuery('{text}')")) for text in expected}
    assert actual == expected


def test_a_view_parses_only_ascii_digits_as_a_number(hub_with_locale):
    hub = hub_with_locale
    write_project(hub.project.root)
    properties = {name: {"datatype": "integer"} for name in COLUMNS}
    model = {"info": PERSON_MODEL_INFO, "definitions": {"Person": {"properties": properties}}}
    write_files(hub.project.root, {"entities/Person.entity.json": model})
    load_and_master(hub, a={"phone": "१२", "city": "12"})
    assert hub.sql("select phone, city from golden_person").values.tolist() == [[None, 12]]
