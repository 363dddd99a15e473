"""Inputs, outputs, archives and backups on a real S3 server."""

import gzip
import io
import socket
import socketserver
import threading
import zipfile
from contextlib import contextmanager, suppress

import fsspec
import pytest
from support.external_servers import S3_ACCESS_KEY, S3_SECRET_KEY, s3_client, s3_url  # noqa: F401

from goldhub.common.errors import InputError, ServiceError, UsageError
from goldhub.io.object_storage import RemotePath, parse_path
from goldhub.io.table_writer import check_output_paths, open_atomic
from goldhub.profiling.record_loading import InputOptions, load_records

# ruff: noqa: F811 (the fixtures are imported)
pytestmark = pytest.mark.usefixtures("no_prefect")

PEOPLE = b"id,name,city\n1,Ann Lee,Leeds\n2,Bob Ray,York\n"


def count_read_rows(job):
    assert job["jobStatus"] == "finished", [step.get("stepOutput") for step in job["stepResponses"].values()]
    return job["stepResponses"]["1"]["successfulEvents"]


class CuttingProxy(socketserver.ThreadingTCPServer):
    """Forwards connections to `target_port`, and cuts the next `cut_count` that carry over 1.5 MB from it."""

    daemon_threads = True
    target_port = cut_count = 0

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.target_port)) as server:

            def forward_requests():
                with suppress(OSError):
                    while data := client.recv(1 << 16):
                        server.sendall(data)

            threading.Thread(target=forward_requests, daemon=True).start()
            byte_count = 0
            with suppress(OSError):
                while data := server.recv(1 << 16):
                    if (byte_count := byte_count + len(data)) > 1_500_000 and self.cut_count:
                        self.cut_count -= 1
                        client.shutdown(socket.SHUT_RDWR)
                        return
                    client.sendall(data)


@contextmanager
def run_proxy(endpoint_url):
    with CuttingProxy(("127.0.0.1", 0), None) as proxy:
        proxy.target_port = int(endpoint_url.rpartition(":")[2])
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def test_objects_are_read_like_files(s3_client, s3_url):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("people.csv", PEOPLE)
    objects = {"crm.csv.gz": gzip.compress(PEOPLE), "web [1].zip": archive.getvalue(), ".tmp/a.csv": b"", "x.pdf": b""}
    s3_client.pipe({f"{s3_url}/in/{name}": data for name, data in objects.items()})

    def load_sources(url):
        return load_records([url], InputOptions()).sources.to_pylist()

    assert load_sources(f"{s3_url}/in/web [1].zip") == ["web [1]"] * 2
    assert load_sources(f"{s3_url}/**/crm*".replace("s3:", "s3a:"))[:1] == [s3_url.rpartition("/")[2]]
    s3_client.rm_file(f"{s3_url}/in/web [1].zip")
    s3_client.pipe_file(f"{s3_url}/in/shop.csv", PEOPLE)
    assert load_sources(f"{s3_url}/in/") == ["crm", "crm", "shop", "shop"]
    with pytest.raises(InputError, match="There is no file"):
        load_sources(f"{s3_url}/absent.csv")
    with pytest.raises(UsageError, match="is an input"):
        check_output_paths([f"{s3_url}/in/golden.csv"], [f"{s3_url}/in/*.csv"])


def test_a_long_listing_is_complete_and_unchanged_objects_are_not_read_again(hub, s3_client, s3_url, monkeypatch):
    s3_client.pipe_file(f"{s3_url}/crm/0.json", b'{"id": 0, "code": "a"}')
    hub.master(f"{s3_url}/crm/*.json")
    s3_client.pipe({f"{s3_url}/crm/{number}.json": b'{"id": %d, "code": "a"}' % number for number in range(1, 1_002)})
    assert count_read_rows(hub.run("record", ["1"])) == 1_001
    s3_client.pipe_file(f"{s3_url}/crm/7.json", b'{"id": 7, "code": "changed"}')
    opened_names, open_reader = [], RemotePath.open_reader
    monkeypatch.setattr(RemotePath, "open_reader", lambda path: opened_names.append(path.name) or open_reader(path))
    assert [count_read_rows(hub.run("record", ["1"])) for _ in range(2)] == [1, 0]
    assert opened_names == ["7.json"]


def test_a_cut_connection_is_retried_and_never_passes_for_the_end_of_the_file(hub, s3_client, s3_url, monkeypatch):
    rows = "".join(f"{number},{'x' * 10_000}\n" for number in range(3, 303))
    s3_client.pipe_file(f"{s3_url}/crm/part1.csv", b"id,note\n1,a\n2,b\n")
    monkeypatch.setattr(type(s3_client), "retries", 2)
    with run_proxy(s3_client.endpoint_url) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_address[1]}")
        hub.master(f"{s3_url}/crm")
        s3_client.pipe_file(f"{s3_url}/crm/part2.csv", f"id,note\n{rows}".encode())
        proxy.cut_count = 1_000
        [failure] = hub.failed_items(hub.run("record", ["1"])["jobId"])
        assert "part2.csv cannot be read" in failure["message"]
        proxy.cut_count = 1
        assert (count_read_rows(hub.run("record", ["1"])), proxy.cut_count) == (300, 0)


@pytest.mark.parametrize("size_bytes", [10, 20 << 20])
@pytest.mark.parametrize("scheme", ["s3", "memory"])
def test_an_output_appears_whole_or_not_at_all(s3_url, scheme, size_bytes):
    path = parse_path(f"{s3_url.replace('s3', scheme, 1)}/out.bin")

    def list_sizes():
        return [file.size for file in path.with_name("*").list_files()]

    with open_atomic(path) as stream:
        stream.write(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as stream:
        stream.write(bytes(size_bytes))
        raise KeyboardInterrupt
    assert list_sizes() == [3]
    with open_atomic(path) as stream:
        stream.write(bytes(size_bytes))
    assert list_sizes() == [size_bytes]


def test_exports_backups_and_archives_go_to_and_from_a_bucket(hub, s3_client, s3_url, monkeypatch):
    s3_client.pipe_file(f"{s3_url}/crm.csv", PEOPLE)
    hub.master(f"{s3_url}/crm.csv")
    hub.write_golden(f"{s3_url}/golden.xlsx")
    for name in ("all.parquet", "all.csv.zip", "all.jsonl.gz"):
        hub.export(f"{s3_url}/{name}")
    for name in ("golden.xlsx", "all.parquet", "all.csv.zip", "all.jsonl.gz"):
        names = load_records([f"{s3_url}/{name}"], InputOptions()).table["name"].to_pylist()
        assert sorted(names) == ["Ann Lee", "Bob Ray"]
    assert hub.backup(f"{s3_url}/hub.zip") == hub.restore(f"{s3_url}/hub.zip", replace=True)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "incorrect")  # so that only Flux's options can succeed
    flags = {
        "s3_endpoint": s3_client.endpoint_url,
        "s3_access_key_id": S3_ACCESS_KEY,
        "s3_secret_access_key": S3_SECRET_KEY,
        "s3_region": "us-east-1",
    }
    directory = f"{s3_url}/archives".replace("s3:", "s3a:")
    export_job = hub.export_archives(directory, database="staging", file_count=2, **flags)
    assert len(s3_client.ls(directory)) == 2
    import_job = hub.import_archives(directory, uri_prefix="/copy", **flags)
    assert count_read_rows(import_job) == count_read_rows(export_job) > 2
    assert S3_SECRET_KEY not in f"{export_job}{import_job}"
    with pytest.raises(ServiceError, match="cannot be listed"):
        hub.import_archives(directory, **flags | {"s3_secret_access_key": "incorrect"})


def test_a_missing_driver_names_its_extra(monkeypatch):
    def fail_import(*_, **__):
        raise ImportError("Please install gcsfs")

    monkeypatch.setattr(fsspec.core, "url_to_fs", fail_import)
    with pytest.raises(UsageError, match=r"goldhub\[gcs\]"):
        load_records(["gs://bucket/a.csv"], InputOptions())
