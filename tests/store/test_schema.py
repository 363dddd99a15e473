import pkgutil
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from goldhub.common.errors import ServiceError
from goldhub.store import tables
from goldhub.store.database import Store


def test_the_migrations_equal_the_tables(store):
    for module in pkgutil.iter_modules(tables.__path__):
        import_module(f"{tables.__name__}.{module.name}")
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "goldhub_version"})
        assert compare_metadata(context, SQLModel.metadata) == []


def test_concurrently_opened_hubs_are_migrated_once(empty_database_url):
    with ThreadPoolExecutor(3) as pool:
        stores = list(pool.map(Store, [empty_database_url] * 3))
    with stores[0].open_snapshot() as tx:
        assert tx.fetch_value("select count(*) from setting where name = 'secret'") == 1
    for store in stores:
        store.close()


def test_a_hub_from_a_newer_release_is_rejected(store):
    with store.begin_transaction() as tx:
        tx.execute("update goldhub_version set version_num = '9999'")
    with pytest.raises(ServiceError, match="newer Goldhub"):
        Store(store.url)


def test_planner_statistics_exclude_file_parts_and_declared_provenance(store):
    with store.begin_transaction() as tx:
        tx.execute(
            """insert into export_part select 'e', n, 'Zebulon' from generate_series(1, 3) n;
            insert into document_part select n, '', 0, 'Zebulon' from generate_series(1, 3) n;
            insert into stated_provenance select n, 1, '', '', 'Zebulon' from generate_series(1, 3) n;
            analyze export_part, document_part, stated_provenance"""
        )
        sampled_columns = tx.execute("select attname from pg_stats where schemaname = current_schema").fetchall()
    assert {name for (name,) in sampled_columns} == {"export_id", "part", "key", "digest", "database", "flow", "step"}
