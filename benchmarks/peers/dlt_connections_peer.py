# /// script
# requires-python = ">=3.11"
# dependencies = ["dlt[postgres,parquet,s3,sql-database,sqlalchemy]==1.31.0", "numpy", "pymysql"]
# ///
"""dlt: upsert a database table or a Parquet object into a database, on the column `id`, by its Arrow path.

Usage: dlt_connections_peer.py SOURCE_URL TABLE DESTINATION_URL
"""

import os
import sys
import tempfile

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
os.environ["RUNTIME__LOG_LEVEL"] = "ERROR"
os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"

import dlt
from dlt.sources.credentials import AwsCredentials
from dlt.sources.filesystem import filesystem, read_parquet
from dlt.sources.sql_database import sql_table


def main(source_url: str, table: str, destination_url: str) -> None:
    source_url, destination_url = (url.replace("mysql://", "mysql+pymysql://") for url in (source_url, destination_url))
    if source_url.startswith("s3://"):
        directory, _, name = source_url.rpartition("/")
        key, secret, endpoint = (
            os.environ[f"AWS_{part}"] for part in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT_URL")
        )
        credentials = AwsCredentials(aws_access_key_id=key, aws_secret_access_key=secret, endpoint_url=endpoint)
        rows = filesystem(directory, credentials, file_glob=name) | read_parquet(50_000, use_pyarrow=True)
    else:
        schema, _, name = table.rpartition(".")
        rows = sql_table(
            source_url.replace("postgresql:", "postgresql+psycopg2:"), name, schema or None, backend="pyarrow"
        )
    is_postgres = destination_url.startswith("postgresql")
    destination = (dlt.destinations.postgres if is_postgres else dlt.destinations.sqlalchemy)(destination_url)
    with tempfile.TemporaryDirectory() as state_directory:
        dlt.pipeline("peer", state_directory, destination=destination, dataset_name="peer").run(
            rows,
            table_name="people",
            primary_key="id",
            write_disposition="merge",
            columns={"id": {"data_type": "text", "precision": 64}},  # MySQL cannot index unbounded text
            loader_file_format="csv" if is_postgres else "parquet",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
