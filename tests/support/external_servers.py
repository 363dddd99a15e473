"""Real S3 (SeaweedFS) and MariaDB servers on loopback. A test is skipped where its server is not installed."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from uuid import uuid4

import pytest

S3_ACCESS_KEY, S3_SECRET_KEY = "test-key", "s3-test-secret"
MARIADB_PASSWORD = "p@ss/word?1"


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def find_program(name):
    path = os.pathsep.join([os.environ.get("GOLDHUB_TEST_PROGRAMS", ""), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not on PATH or in GOLDHUB_TEST_PROGRAMS")


@contextmanager
def run_server(arguments, directory, check_ready):
    """Run a server until the context ends. `check_ready` raises until it is ready."""
    with (directory / "server.log").open("wb") as log:
        process = subprocess.Popen(arguments, cwd=directory, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                check_ready()
                break
            except Exception:
                assert process.poll() is None and time.monotonic() < deadline, (directory / "server.log").read_text()
                time.sleep(0.2)
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def run_s3_server(directory):
    """Yield a client of a new S3 server."""
    import s3fs

    port_flags = [f"-{name}.port{suffix}" for name in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")]
    ports = find_free_ports(len(port_flags))
    credentials = [{"accessKey": S3_ACCESS_KEY, "secretKey": S3_SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    arguments = [
        *(find_program("weed"), "server", "-s3", "-s3.config=s3.json", f"-dir={directory}", "-s3.port.iceberg=0"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=256"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-volume.max=50"),
        *(f"{flag}={port}" for flag, port in zip(port_flags, ports, strict=True)),
    ]
    client = s3fs.S3FileSystem(
        endpoint_url=f"http://127.0.0.1:{ports[0]}",
        key=S3_ACCESS_KEY,
        secret=S3_SECRET_KEY,
        client_kwargs={"region_name": "us-east-1"},
        use_listings_cache=False,
    )

    def check_ready():
        socket.create_connection(("127.0.0.1", ports[0])).close()
        client.makedirs("bucket", exist_ok=True)
        client.pipe_file("bucket/ready", b"ready")

    with run_server(arguments, directory, check_ready):
        yield client


def build_s3_environment(endpoint_url):
    return {
        "AWS_ENDPOINT_URL": endpoint_url,
        "AWS_ACCESS_KEY_ID": S3_ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


@contextmanager
def run_mariadb_server(directory):
    """Yield the URL, without a database, of a new MariaDB server."""
    from urllib.parse import quote

    import pymysql

    [port] = find_free_ports(1)
    (directory / "data").mkdir()
    options = [
        "--no-defaults",
        f"--datadir={directory}/data",
        f"--user={getpass.getuser()}",
        "--innodb-log-file-size=16M",
    ]
    subprocess.run([find_program("mariadb-install-db"), *options, "--skip-test-db"], check=True, capture_output=True)
    (directory / "init.sql").write_text(f"grant all on *.* to app@'127.0.0.1' identified by '{MARIADB_PASSWORD}';\n")
    options += [f"--port={port}", "--bind-address=127.0.0.1", "--socket=s", f"--init-file={directory}/init.sql"]

    def check_ready():
        pymysql.connect(host="127.0.0.1", port=port, user="app", password=MARIADB_PASSWORD).close()

    with run_server(
        [find_program("mariadbd"), *options, "--skip-name-resolve", "--character-set-server=utf8mb4"],
        directory,
        check_ready,
    ):
        yield f"mysql://app:{quote(MARIADB_PASSWORD, safe='')}@127.0.0.1:{port}"


@pytest.fixture(scope="module")
def s3_client(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with run_s3_server(tmp_path_factory.mktemp("s3")) as client:
            yield client


@pytest.fixture
def s3_url(s3_client, monkeypatch):
    """The URL of an empty prefix. The environment names the server and its credentials."""
    for name, value in build_s3_environment(s3_client.endpoint_url).items():
        monkeypatch.setenv(name, value)
    type(s3_client).clear_instance_cache()  # a client keeps the environment that it was created in
    return f"s3://bucket/{uuid4().hex}"


@pytest.fixture(scope="module")
def mariadb_url(tmp_path_factory):
    with run_mariadb_server(tmp_path_factory.mktemp("mariadb")) as url:
        yield url
