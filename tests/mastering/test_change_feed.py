"""The change feed and webhooks."""

import time
from datetime import UTC, datetime

import orjson
import pytest
from standardwebhooks import Webhook
from support import accounts
from support.http_server import run_server
from support.lineage_fixtures import run_mock_lineage_server

from goldhub.common.errors import Conflict, Forbidden, NotFound, UsageError
from goldhub.jobs import webhooks

pytestmark = pytest.mark.usefixtures("no_prefect")


class Replica:
    """A consumer's copy of the golden records."""

    def __init__(self, hub):
        self.hub, self.cursor, self.golden_by_id = hub, None, {}

    def apply_page(self, limit=2):
        page = self.hub.changes(self.cursor, limit)
        self.cursor = page["cursor"]
        self.golden_by_id |= {event["entity_id"]: event["golden"] for event in page["events"]}
        return page

    def apply_all_pages(self):
        """Apply all pages, assert that the copy equals a full export, and return the events."""
        pages = [self.apply_page()]
        while pages[-1]["has_more"]:
            pages.append(self.apply_page())
        path = self.hub.project.root / "export.jsonl"
        self.hub.export(path)
        expected = {}
        for row in map(orjson.loads, path.read_text().splitlines()):
            values = {name: value for name, value in row.items() if value is not None and not name.startswith("entity")}
            expected[row["entityId"]] = values
        assert {name: golden for name, golden in self.golden_by_id.items() if golden is not None} == expected
        return [event for page in pages for event in page["events"]]


def list_types(events):
    return sorted(event["type"] for event in events)


def load_accounts(hub, reader="data-hub-common", **vat_by_id):
    records = {record_id: {"name": record_id, "vat": vat} for record_id, vat in vat_by_id.items()}
    accounts.load_records(hub, "Account", records, reader=reader)


@pytest.fixture
def account_hub(hub):
    accounts.write_project(hub)
    load_accounts(hub, a="1", b="2", c="3")
    return hub


@pytest.fixture
def receiver():
    with run_mock_lineage_server() as server:
        yield server


def list_received_events(receiver):
    return [event for body in receiver.get_bodies("") for event in body["data"]["events"]]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_replay_equals_a_full_export_after_each_kind_of_change(account_hub):
    hub, replica = account_hub, Replica(account_hub)
    accounts.load_records(hub, "Invoice", {name: {"supplier": name, "amount": "5"} for name in "ab"})
    assert list_types(replica.apply_all_pages()) == ["created"] * 5
    assert replica.apply_all_pages() == []

    hub.merge("erp/c", hub.entity_of("/Account/erp/a.json"), "/Account/erp/b.json")
    events = replica.apply_all_pages()
    assert [event["merged_into"] for event in events if event["type"] == "merged"] == [hub.entity_of("erp/c")] * 2
    assert "updated" in list_types(event for event in events if event["entity_type"] == "Invoice")

    survivor_id = hub.entity_of("erp/c")
    hub.unmerge("erp/c", each=True)
    assert [event["split_from"] for event in replica.apply_all_pages() if event["type"] == "split"] == [survivor_id] * 2
    accounts.load_records(hub, "Account", {"c": {"vat": "4"}, "d": {"vat": "5"}}, job_id="load")
    assert list_types(replica.apply_all_pages()) == ["created", "updated"]
    hub.rollback("load")
    assert list_types(replica.apply_all_pages()) == ["deleted", "updated"]
    hub.delete("erp/c")
    assert list_types(replica.apply_all_pages()) == ["deleted"]
    hub.erase("/Account/erp/a.json")
    assert list_types(replica.apply_all_pages()) == ["deleted", "updated"]

    events = Replica(hub).apply_all_pages()
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)
    assert len({event["id"] for event in events}) == len(events)
    assert not [event for event in events if (event["golden"] or {}).get("name") == "a"]


def test_feed_applies_permissions_and_redacts_pii(hub):
    accounts.write_type(hub, "Account", {"name": accounts.TEXT, "vat": accounts.TEXT}, accounts.VAT_RULES, pii=["vat"])
    load_accounts(hub, a="1", b="2")
    load_accounts(hub, "finance", hidden="3")
    replica = Replica(hub.with_user("rita", ["reader"]))
    assert sorted(str(event["golden"]) for event in replica.apply_all_pages()) == ["{'name': 'a'}", "{'name': 'b'}"]
    load_accounts(hub, "finance", a="1", hidden="4")
    assert list_types(replica.apply_all_pages()) == ["deleted"]
    assert [event["golden"] for event in Replica(replica.hub).apply_all_pages() if event["golden"]] == [{"name": "b"}]
    load_accounts(hub, a="1")
    assert list_types(replica.apply_all_pages()) == ["created"]


def test_prune_and_restore_invalidate_only_the_affected_cursors(account_hub, tmp_path):
    hub, outdated, current = account_hub, Replica(account_hub), Replica(account_hub)
    outdated.apply_all_pages()
    load_accounts(hub, a="2", c="4")
    current.apply_all_pages()
    hub.prune(datetime.now(UTC))
    with pytest.raises(Conflict, match="pruned"):
        outdated.apply_page()
    assert current.apply_all_pages() == []
    Replica(hub).apply_all_pages()

    hub.backup(tmp_path / "backup.zip")
    load_accounts(hub, d="5")
    discarded_cursor = hub.changes("now")["cursor"]
    hub.restore(tmp_path / "backup.zip", replace=True)
    load_accounts(hub, e="6")
    with pytest.raises(Conflict, match="restored"):
        hub.changes(discarded_cursor)
    assert list_types(current.apply_all_pages()) == ["created"]


def test_rest_route_pages_and_rejects_invalid_cursors(account_hub):
    with run_server(account_hub) as server:
        client = server.get_client("rita", "reader")
        page = client.get("/api/v1/changes?limit=2").json()
        assert (len(page["events"]), page["has_more"]) == (2, True)
        page = client.get("/api/v1/changes", params={"cursor": page["cursor"]}).json()
        assert (len(page["events"]), page["has_more"]) == (1, False)
        for cursor in ("abc", "é", "f" * 54):
            assert client.get("/api/v1/changes", params={"cursor": cursor}).status_code == 400
        assert server.get_client().get("/api/v1/changes").status_code == 401


def test_webhook_receives_signed_events_without_values_in_order_after_an_outage(account_hub, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "EVENTS_PER_MESSAGE", 2)
    hub, cursor = account_hub, account_hub.changes("now")["cursor"]
    secret = hub.add_webhook(f"{receiver.url}/events?token=x")["secret"]
    hub.merge("erp/a", "erp/b")
    wait_until(lambda: hub.webhooks()[0]["pending"] == 0)

    receiver.get_status = lambda path, body: 400
    load_accounts(hub, d="4", e="5", f="6")
    assert hub.flush_webhooks() == [{"id": 1, "url": f"{receiver.url}/events", "pending": 3, "error": "HTTP 400"}]
    with pytest.raises(Conflict, match="Webhook 1 has not received"):
        hub.prune(datetime.now(UTC))
    receiver.get_status = lambda path, body: 204
    assert hub.flush_webhooks()[0]["error"] is None

    expected = hub.changes(cursor)["events"]
    for event in expected:
        del event["golden"]
    assert list_received_events(receiver) == expected
    for _, headers, body in receiver.accepted_posts:
        Webhook(secret).verify(orjson.dumps(body), dict(headers))


def test_unresponsive_receiver_blocks_no_job_and_a_restore_sends_a_reset(account_hub, receiver, tmp_path):
    hub = account_hub
    hub.backup(tmp_path / "backup.zip")
    hub.add_webhook(receiver.url)
    received_paths = []
    receiver.get_status = lambda path, body: received_paths.append(path)  # None: the receiver does not respond
    load_accounts(hub, d="4")
    wait_until(lambda: received_paths)
    load_accounts(hub, e="5")
    assert hub.webhooks()[0] | {"url": None} == {"id": 1, "url": None, "pending": 2, "error": None}
    receiver.get_status = lambda path, body: 204
    receiver.release_event.set()
    hub.flush_webhooks()
    assert len(list_received_events(receiver)) == 2

    hub.restore(tmp_path / "backup.zip", replace=True)
    assert hub.flush_webhooks()[0]["pending"] == 0
    assert receiver.get_bodies("")[-1]["type"] == "feed.reset"


def test_only_an_admin_manages_webhooks(hub, receiver):
    with pytest.raises(Forbidden):
        hub.with_user("olga", ["operator"]).add_webhook(receiver.url)
    for url in ("example", "ftp://127.0.0.1/", "http://", "http://127.0.0.1:99999/"):
        with pytest.raises(UsageError, match="URL must start"):
            hub.add_webhook(url)
    webhook_id = hub.add_webhook(receiver.url)["id"]
    with pytest.raises(Conflict):
        hub.add_webhook(receiver.url)
    hub.remove_webhook(webhook_id)
    with pytest.raises(NotFound):
        hub.remove_webhook(webhook_id)
