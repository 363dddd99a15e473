"""Labels, accuracy estimates and the report, with and without a hub."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from lxml import html

import goldhub
from goldhub import sample
from goldhub.api.inputs import build_input_options
from goldhub.api.resolve import resolve_inputs
from goldhub.cli import main
from goldhub.mastering import label_analysis
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.matching.labels import scoring

pytestmark = pytest.mark.usefixtures("no_prefect")

CRM = Path(sample.__file__).with_name("crm.csv")
HEADER = "left_source,left_id,right_source,right_id,is_match\n"


def invoke_cli(*arguments, input=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def get_entity_ids(crosswalk):
    return dict(zip(crosswalk["id"], crosswalk["entity_id"], strict=True))


def find_merged_pairs(crosswalk):
    return [tuple(ids[:2]) for ids in crosswalk.groupby("entity_id")["id"].agg(list) if len(ids) > 1]


def test_resolve_prints_column_roles_and_accepts_its_own_label_queue(tmp_path):
    labels, queue, crosswalk = (tmp_path / name for name in ("labels.csv", "queue.csv", "crosswalk.csv"))
    labels.write_text(HEADER)
    arguments = ["resolve", CRM, "-o", crosswalk, "--labels", labels, "--label-queue", queue, "--label-queue-size", 10]
    output = invoke_cli(*arguments, "--auto", '{"ignore": ["city"]}').output
    assert "surname (family name)" in output and re.search(r"Ignored: .*city.* \(.+\)", output)
    rows = pd.read_csv(queue, dtype=str)
    assert len(rows) == 10 and {"is_match", "left_surname", "right_surname"} <= set(rows)
    rows.assign(is_match=["false"] * 9 + [""]).to_csv(labels, index=False)
    invoke_cli(*arguments)
    entity_ids = get_entity_ids(pd.read_csv(crosswalk))
    labelled = set(zip(rows["left_id"][:9], rows["right_id"][:9], strict=True))
    assert all(entity_ids[left] != entity_ids[right] for left, right in labelled)
    next_rows = pd.read_csv(queue, dtype=str)
    assert len(next_rows) == 10 and labelled.isdisjoint(zip(next_rows["left_id"], next_rows["right_id"], strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("left_id,right_id\n1,2\n", "lacks the columns left_source, right_source, is_match"),
        (f"{HEADER}crm,C0001,crm,C0002,maybe\n", "row 1: is_match is 'maybe'"),
        (f"{HEADER}crm,C0001,crm,C0001,true\n", "row 1: both sides name the same record"),
        (f"{HEADER}crm,C0001,crm,C0002,\ncrm,C0001,erp,C0002,true\n", "Row 2 of the labels: no record has this right_"),
    ],
)
def test_an_invalid_label_file_is_reported_with_its_row(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(goldhub.GoldhubError, match=message):
        goldhub.resolve(CRM, labels=tmp_path / "labels.csv")


def test_a_unique_source_keeps_only_its_own_records_apart():
    frame = pd.read_csv(CRM, dtype=str)
    crosswalk = goldhub.resolve(frame, frame, source=["list", "file"], unique_sources="list")
    largest = crosswalk.groupby(["source", "entity_id"]).size().groupby("source").max()
    assert largest["list"] == 1 < largest["file"]
    with pytest.raises(goldhub.GoldhubError, match=r'unique source "lisst"\. Did you mean "list"'):
        goldhub.resolve(frame, source="list", unique_sources=["lisst"])


def test_the_report_is_self_contained_and_keeps_values_as_text(tmp_path):
    frame = pd.read_csv(CRM, dtype=str).rename(columns={"street": "<b>$street$"})
    frame["<b>$street$"] = "<img src=x> " + frame["<b>$street$"]
    goldhub.resolve(frame[:130], frame[130:], source=["<script>", "web"], report=tmp_path / "report.html")
    page = html.parse(tmp_path / "report.html").getroot()
    assert not page.xpath("//script | //img | //link | //@src | //a")
    assert len(page.xpath("//svg")) >= 7
    for expected in ("<script>", "<img src=x>", f"{len(frame)}records", "Overlap between sources", "model's own"):
        assert expected in page.text_content()


def test_labels_in_a_hub_take_effect_at_once_and_retrain_when_there_are_enough(hub):
    hub.master(CRM, entity="Customer")
    left, right = find_merged_pairs(hub.crosswalk())[0]
    decision = hub.label(f"crm/{left}", f"crm/{right}", False).decision
    assert hub.entity_of(f"crm/{left}") != hub.entity_of(f"crm/{right}")
    hub.undo(decision)
    assert hub.entity_of(f"crm/{left}") == hub.entity_of(f"crm/{right}")

    model_alone = json.loads(invoke_cli("evaluate", "--project", hub.project.root).stdout)
    assert "no audit" in model_alone["basis"]
    invoke_cli("label", "--audit", "--project", hub.project.root, input="n\n" * 13 + "u\ns\nq\n")
    audited = hub.evaluate()
    assert (audited["audit_labels"], audited["new_labels"]) == (12, 0)
    assert audited["precision"]["estimate"] < model_alone["precision"]["low"]

    for pair in hub.label_queue(size=19):
        hub.label(pair["left"]["id"], pair["right"]["id"], pair["probability"] > 0.5)
    hub.run("customer")
    assert hub.model()["training"]["labels"] == 0
    [pair] = hub.label_queue(size=1)
    hub.label(pair["left"]["id"], pair["right"]["id"], False)
    hub.run("customer")
    training = hub.model()["training"]
    assert (training["reason"], training["labels"] > 20) == ("there are 20 new labels", True)
    assert hub.evaluate()["audit_labels"] == 0  # the audit measured the previous model


@pytest.mark.filterwarnings("ignore:.*share a rare value")
def test_master_and_resolve_learn_the_same_from_a_label_file(hub):
    unlabelled = goldhub.resolve(CRM)
    rows = [("crm", left, "crm", right, False) for left, right in find_merged_pairs(unlabelled)[:25]]
    labels = pd.DataFrame(rows, columns=HEADER.strip().split(","))
    expected = goldhub.resolve(CRM, labels=labels)
    assert expected["entity_id"].nunique() > unlabelled["entity_id"].nunique() + len(labels)
    for _ in range(2):
        hub.master(CRM, labels=labels)
        assert get_entity_ids(hub.crosswalk()) == get_entity_ids(expected)
        assert len(hub.decisions()) == len(labels)


def test_pii_is_left_out_of_pairs_suspects_and_the_report(hub, tmp_path):
    hub.master(CRM, entity="Customer")
    path = hub.project.root / "entities/Customer.entity.json"
    model = json.loads(path.read_text())
    model["definitions"]["Customer"]["pii"] = ["email"]
    path.write_text(json.dumps(model))
    for roles, is_visible in ((["admin"], True), (["steward"], False)):
        user_hub = hub.with_user("sam", roles)
        user_hub.report(tmp_path / "report.html")
        assert ("@" in (tmp_path / "report.html").read_text()) == is_visible
        assert ("@" in json.dumps([user_hub.label_queue(), user_hub.evaluate()])) == is_visible


def test_a_sample_of_many_records_represents_all_their_pairs(hub, monkeypatch):
    monkeypatch.setattr(label_analysis, "MAX_FULL_POOL_RECORDS", 200)
    monkeypatch.setattr(scoring, "MAX_FULL_POOL_RECORDS", 200)
    monkeypatch.setattr(scoring, "ANCHOR_COUNT", 100)
    hub.master(CRM)
    sizes = hub.crosswalk()["entity_id"].value_counts()
    with hub.store.open_snapshot() as tx:
        hub_pool = label_analysis.analyze_labels(EntityTypeSession.open_for_read(tx, None)).pool
    result = resolve_inputs([CRM], build_input_options())
    resolve_pool, _ = scoring.sample_pair_pool(
        result.matcher, result.records, result.resolution.cluster, result.labels.pairs
    )
    for pool in (hub_pool, resolve_pool):
        assert pool.is_sample
        assert pool.weights[pool.is_merged].sum() == pytest.approx((sizes * (sizes - 1) / 2).sum(), rel=0.3)
    assert len(hub.label_queue(size=5, audit=True)) == 5
