"""The names of a hub's own datasets, by OpenLineage's rule for PostgreSQL: `database.schema.table`."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from goldhub.common.urls import get_scheme, redact_url
from goldhub.lineage.plan import Dataset
from goldhub.model.database import Database
from goldhub.store import mastering
from goldhub.store.database import Transaction
from goldhub.store.views import get_view_name

_MASTERED_COLLECTION_PATTERN = re.compile(r"sm-(.+)-(?:mastered|merged)|mdm-(?:content|merged)")
_UNTYPED_ENTITY_NAME = "entities"


def format_postgres_namespace(host: str | None, port: int | None) -> str:
    host = host if host and not host.startswith(("/", "@")) else "localhost"  # not a Unix socket directory
    return f"postgres://{f'[{host}]' if ':' in host else host}:{port or 5432}"


def get_table_dataset(url: str, table: str) -> Dataset:
    """Return the dataset of `table` in the external database at `url`, named as OpenLineage specifies."""
    scheme = (get_scheme(url) or "").partition("+")[0]
    try:
        parts = urlsplit(redact_url(url))
        host, port, database = parts.hostname, parts.port, parts.path.strip("/")
    except ValueError:  # as for a list of hosts
        host, port, database = None, None, ""
    if scheme in ("postgresql", "postgres"):
        name = f"{database}.{table if '.' in table else f'public.{table}'}"
        return Dataset(format_postgres_namespace(host, port), name)
    if scheme == "sqlite":
        return Dataset(f"sqlite:///{database}", table)
    if scheme in ("mysql", "mariadb"):
        return Dataset(f"mysql://{host}:{port or 3306}", table if "." in table else f"{database}.{table}")
    return Dataset(f"{scheme or 'database'}://{host or 'localhost'}{f':{port}' if port else ''}", f"{database}.{table}")


@dataclass(frozen=True)
class DatasetNames:
    namespace: str
    database: str
    entity_types: tuple[str, ...] = ()  # the mastered types, for labels

    @classmethod
    def from_transaction(cls, transaction: Transaction) -> DatasetNames:
        connection = transaction.driver_connection.info
        host = os.environ.get("GOLDHUB_LINEAGE_HOST") or connection.host
        entity_types = tuple(mastering.list_mastered_types(transaction))
        return cls(format_postgres_namespace(host, connection.port), connection.dbname, entity_types)

    @property
    def uri_prefix(self) -> str:
        """The common prefix of the URIs of the hub's datasets."""
        return self.get_dataset("").uri

    def get_collection_dataset(self, database: Database, name: str | None = None) -> Dataset:
        """Return the dataset of collection `name`, or of the whole `database` if `name` is None."""
        return self.get_dataset(database.name.lower() + (f".{name}" if name else ""))

    def get_source_dataset(self, database: Database, name: str) -> Dataset:
        """Return the dataset for reading collection `name`.

        Collections that mastering fills map to the golden dataset.
        """
        mastered_match = _MASTERED_COLLECTION_PATTERN.fullmatch(name)
        return (
            self.get_golden_dataset(mastered_match[1] or "")
            if mastered_match
            else self.get_collection_dataset(database, name)
        )

    def get_matches_dataset(self, entity_type: str) -> Dataset:
        return self.get_dataset(f"matches.{entity_type or _UNTYPED_ENTITY_NAME}")

    def get_golden_dataset(self, entity_type: str) -> Dataset:
        """Return the dataset of the SQL view of `entity_type`, so that jobs which read that view join the graph."""
        return self.get_dataset(f"public.{get_view_name(entity_type or _UNTYPED_ENTITY_NAME)}")

    def describe_dataset(self, key: str) -> tuple[str, str]:
        """Return the short label and the dataset type of `key`."""
        if key.startswith("file:///"):
            return key.removeprefix("file://"), "file"
        if not key.startswith(self.uri_prefix):
            return key, "external"
        schema, _, name = key.removeprefix(self.uri_prefix).partition(".")
        if schema != "public":
            return f"{schema}/{name}".removesuffix("/"), schema
        entity_types = (
            entity_type or _UNTYPED_ENTITY_NAME
            for entity_type in self.entity_types
            if self.get_golden_dataset(entity_type).uri == key
        )
        return next(((entity_type, "golden") for entity_type in entity_types), (name, "table"))

    def get_dataset(self, name: str) -> Dataset:
        return Dataset(self.namespace, f"{self.database}.{name}")
