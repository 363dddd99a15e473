import re
from datetime import timedelta

import httpx
import pytest

from goldhub.api.users import UserService
from goldhub.common.errors import Forbidden, UsageError
from goldhub.model.passwords import DIGEST_REALM, compute_http_digest
from goldhub.server.authentication import MAX_FAILURES_PER_USER
from goldhub.store import users


def get_ping_status(served, **request_options):
    return served.get_client().get("/v1/ping", **request_options).status_code


def build_bearer_header(token):
    return {"Authorization": f"Bearer {token}"}


def test_each_scheme_accepts_only_valid_credentials(api_server):
    name, password = api_server.create_credentials("ann", "data-hub-operator")
    assert get_ping_status(api_server) == 401
    assert api_server.get_client().get("/health").status_code == 200
    for scheme in (httpx.BasicAuth, httpx.DigestAuth):
        assert get_ping_status(api_server, auth=scheme(name, password)) == 204
        assert get_ping_status(api_server, auth=scheme(name, "wrong")) == 401
        assert get_ping_status(api_server, auth=scheme("nobody", password)) == 401
    assert get_ping_status(api_server, headers=build_bearer_header("gh_guess")) == 401
    assert api_server.get_client("ann").get("/api/v1/me").json() == {
        "user": "ann",
        "role": "operator",
        "readsPii": False,
    }


def test_a_digest_signature_is_valid_only_for_its_own_uri(api_server):
    signed = (
        api_server.get_client()
        .get("/v1/ping", auth=httpx.DigestAuth(*api_server.create_credentials("reader")))
        .request.headers
    )
    assert (
        api_server.get_client().get("/api/v1/me", headers={"Authorization": signed["authorization"]}).status_code == 401
    )


def test_a_digest_request_works_once_in_any_order_and_a_nonce_lasts_while_it_is_used(api_server, monkeypatch):
    name, password = api_server.create_credentials("reader")

    def nonce():
        return re.search(r'nonce="(\w+)"', api_server.get_client().get("/v1/ping").headers["www-authenticate"])[1]

    def send_digest_request(nonce, count):
        signed = compute_http_digest(
            compute_http_digest(name, DIGEST_REALM, password),
            nonce,
            count,
            "c",
            "auth",
            compute_http_digest("GET", "/v1/ping"),
        )
        header = f'username="{name}", nonce="{nonce}", uri="/v1/ping", response="{signed}"'
        return get_ping_status(
            api_server, headers={"Authorization": f"Digest {header}, qop=auth, nc={count}, cnonce=c"}
        )

    used_nonce, unused_nonce = nonce(), nonce()
    assert [send_digest_request(used_nonce, f"{count:08x}") for count in (2, 1, 10, 2, 1, 3)] == [
        204,
        204,
        204,
        401,
        401,
        204,
    ]
    assert (send_digest_request(used_nonce, "ffffffff"), send_digest_request(used_nonce, "x")) == (204, 401)
    monkeypatch.setattr("goldhub.server.authentication.NONCE_FIRST_USE_TIMEOUT", timedelta(0))
    assert (send_digest_request(used_nonce, "00000004"), send_digest_request(unused_nonce, "00000001")) == (204, 401)
    with api_server.hub.store.begin_transaction() as tx:
        users.delete_idle_nonces(tx, timedelta(0))
    assert send_digest_request(used_nonce, "00000001") == 401


@pytest.mark.parametrize("header", ["Basic", "Basic !", "Basic AA==", "Digest", 'Digest a="', "Bearer", "Other x"])
def test_a_malformed_header_is_unauthenticated(api_server, header):
    assert get_ping_status(api_server, headers={"Authorization": header}) == 401


def test_repeated_failures_lock_out_only_that_user(api_server):
    ann, bob = api_server.create_credentials("ann", "reader"), api_server.create_credentials("bob", "reader")
    statuses = [
        get_ping_status(api_server, auth=httpx.DigestAuth("ann", str(n))) for n in range(MAX_FAILURES_PER_USER + 1)
    ]
    assert statuses == [401] * MAX_FAILURES_PER_USER + [429]
    assert (get_ping_status(api_server, auth=ann), get_ping_status(api_server, auth=bob)) == (429, 204)


def test_revoked_credentials_stop_working_immediately(api_server):
    hub, old_credentials = api_server.hub, api_server.create_credentials("bob", "reader")
    token = UserService(hub).issue_token("bob")
    assert (
        get_ping_status(
            api_server, headers=build_bearer_header(UserService(hub).issue_token("bob", timedelta(seconds=-1)))
        )
        == 401
    )
    assert (
        get_ping_status(api_server, auth=old_credentials),
        get_ping_status(api_server, headers=build_bearer_header(token)),
    ) == (204, 204)
    UserService(hub).set_user("bob", password="nëw", allow_digest=False)
    assert (
        get_ping_status(api_server, auth=old_credentials),
        get_ping_status(api_server, headers=build_bearer_header(token)),
    ) == (401, 401)
    assert get_ping_status(api_server, auth=httpx.DigestAuth("bob", "nëw")) == 401
    assert get_ping_status(api_server, auth=("bob", "nëw")) == 204
    UserService(hub).set_user("bob", password="next")
    assert get_ping_status(api_server, auth=httpx.DigestAuth("bob", "next")) == 401
    UserService(hub).set_user("bob", password="nëw", allow_digest=True)
    assert get_ping_status(api_server, auth=httpx.DigestAuth("bob", "nëw")) == 204
    UserService(hub).remove_user("bob")
    assert get_ping_status(api_server, auth=("bob", "nëw")) == 401


def test_only_an_admin_manages_users_and_each_needs_a_role(hub):
    with pytest.raises(Forbidden):
        UserService(hub.with_user("eve", ["operator"])).add_user("eve2", ["admin"])
    with pytest.raises(UsageError, match='Did you mean "steward"'):
        UserService(hub).add_user("bob", ["stewart"])
    assert UserService(hub).add_first_admin() and UserService(hub).add_first_admin() is None
    assert UserService(hub).list_users() == {"admin": ["admin"]}


def test_disabling_digest_needs_no_new_password_and_persists_across_password_changes(api_server):
    hub, ann = api_server.hub, api_server.create_credentials("ann", "reader")
    UserService(hub).set_user("ann", allow_digest=False)
    UserService(hub).add_user("bob", ["reader"], allow_digest=False)
    UserService(hub).set_user("bob", password="first")
    for user in (ann, ("bob", "first")):
        assert (get_ping_status(api_server, auth=httpx.DigestAuth(*user)), get_ping_status(api_server, auth=user)) == (
            401,
            204,
        )
