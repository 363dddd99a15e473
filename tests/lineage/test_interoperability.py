"""What Marquez, Kafka and Java clients need from the hub's lineage."""

import json
import shutil
import socket
import subprocess
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from support.hub_fixtures import run_flow
from support.lineage_fixtures import get_link_endpoints

from goldhub.api.monitoring import MonitoringService

BATCH_PATH = "/api/v1/lineage/batch"


def test_readers_send_the_column_type_that_the_writer_sent(hub_with_flow, lineage_server):
    run_flow(hub_with_flow, "people")
    hub_with_flow.golden()
    hub_with_flow.flush_lineage()
    types_by_column = defaultdict(set)
    for event in lineage_server.run_events:
        for dataset in (*event["inputs"], *event["outputs"]):
            for field in dataset["facets"].get("schema", {}).get("fields", ()):
                types_by_column[dataset["name"].partition(".")[2], field["name"]].add(field["type"])
    assert all(len(types) == 1 for types in types_by_column.values()), types_by_column
    assert types_by_column["staging.load-crm", "mail"] == {"string"}
    assert types_by_column["public.golden_person", "email"] == {"string"}
    assert types_by_column["staging.load-shop", "contact.email"] == {"UNKNOWN"}  # only top-level keys are declared


def build_event(source, target, **overrides):
    datasets = {
        "inputs": [{"namespace": "s3://b", "name": source}],
        "outputs": [{"namespace": "s3://b", "name": target}],
    }
    run = {"run": {"runId": str(uuid4())}, "job": {"namespace": "spark", "name": target}}
    return (
        {"eventType": "COMPLETE", "eventTime": "2026-01-01T00:00:00Z", "producer": "urn:test"}
        | datasets
        | run
        | overrides
    )


def test_a_batch_of_events_is_stored_whole_or_not_at_all(api_server):
    client = api_server.get_client("operator")
    rejected = client.post(BATCH_PATH, json=[build_event("other", "c"), build_event("a", "b", job=None)])
    assert rejected.status_code == 400
    assert "1: job: Field required" in rejected.text
    assert api_server.get_client("reader").post(BATCH_PATH, json=[]).status_code == 403
    assert (
        client.post(
            BATCH_PATH, json=[build_event("a", "b"), build_event("b", "c", eventTime="2026-01-02T00:00:00Z")]
        ).status_code
        == 200
    )
    assert get_link_endpoints(api_server.hub.lineage("s3://b/c"), "upstream") == {"s3://b/a", "s3://b/b"}


def test_a_kafka_event_counts_as_sent_only_once_acknowledged(hub_with_flow, monkeypatch, tmp_path):
    def configure_transport(name, config):
        transport = {"type": "kafka", "topic": "lineage", "flush": False, "config": config}
        (tmp_path / name).write_text(json.dumps({"transport": transport}))
        monkeypatch.setenv("OPENLINEAGE_CONFIG", str(tmp_path / name))

    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_socket.getsockname()[1]}"
        configure_transport("down.yml", {"bootstrap.servers": address, "message.timeout.ms": 50, "log_level": 0})
        run_flow(hub_with_flow, "people", ["1"])
        assert [str(backlog) for backlog in MonitoringService(hub_with_flow).get_lineage_backlogs()] == [
            "4 waiting (KafkaException)"
        ]

    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})  # librdkafka's in-process broker
    [broker] = cluster.list_topics(timeout=30).brokers.values()
    config = {"bootstrap.servers": f"{broker.host}:{broker.port}"}
    configure_transport("small.yml", config | {"message.max.bytes": 1000})
    hub_with_flow.flush_lineage()
    [backlog] = MonitoringService(hub_with_flow).get_lineage_backlogs()
    assert (backlog.waiting, backlog.refused > 0) == (0, True)

    configure_transport("up.yml", config)
    hub_with_flow.flush_lineage(refused=True)
    consumer = Consumer(config | {"group.id": "test"})
    partitions = consumer.list_topics("lineage", timeout=30).topics["lineage"].partitions
    end_offsets = [consumer.get_watermark_offsets(TopicPartition("lineage", index), 30)[1] for index in partitions]
    consumer.close()
    assert sum(end_offsets) == 4


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_java_authenticates_with_the_header_setting_but_not_with_url_credentials(api_server):
    """Spline's Spark agent passes its `header.*` settings to HttpURLConnection, as this program does."""
    name, password = api_server.create_credentials("spark", "operator")
    status_url = f"{api_server.url}/producer/status"
    url_with_credentials = status_url.replace("//", f"//{name}:{quote(password)}@")
    authorization = api_server.get_client("operator").headers["Authorization"]
    command = ["java", Path(__file__).with_name("Handshake.java"), url_with_credentials, "", status_url, authorization]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == ["401", "200"]
