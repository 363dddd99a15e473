"""A real server on a loopback port, in this process."""

import datetime
import ipaddress
import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from goldhub.api.users import UserService

ROLES = ("reader", "steward", "operator", "admin")


class RunningServer:
    """A running server. `get_client("steward")` returns an httpx client for a user with that name and role.

    `get_client("ann", "reader", "pii-reader")` sets other roles, and `get_client()` is anonymous.
    """

    def __init__(self, hub, app, port, stack):
        self.hub, self.app, self.port, self._stack = hub, app, port, stack
        self.url = f"http://127.0.0.1:{port}"
        self._clients = {}

    def get_client(self, name=None, *roles):
        if name not in self._clients:
            if name and name not in UserService(self.hub).list_users():
                UserService(self.hub).add_user(name, roles or [name])
            headers = {"Authorization": f"Bearer {UserService(self.hub).issue_token(name)}"} if name else {}
            # Loading the certificate store takes longer than most tests, and this server does not use TLS.
            client = httpx.Client(base_url=self.url, headers=headers, timeout=300, verify=False, trust_env=False)
            self._clients[name] = self._stack.enter_context(client)
        return self._clients[name]

    def create_credentials(self, name, *roles):
        """Add a user and return its name and password."""
        UserService(self.hub).add_user(name, roles or [name], password := f"{name}'s password")
        return name, password


@contextmanager
def run_server(hub):
    import uvicorn

    from goldhub.server.app import create_app

    app = create_app(hub)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with ExitStack() as stack:
                yield RunningServer(hub, app, port, stack)
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@pytest.fixture
def api_server(hub):
    with run_server(hub) as server:
        yield server


@pytest.fixture
def certificate(tmp_path):
    """A PEM file with a private key and its self-signed certificate for 127.0.0.1."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    alternative_name = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(
        alternative_name, False
    )
    pem = serialization.Encoding.PEM
    private_key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := tmp_path / "both.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private_key_pem)
    return file
