"""Validation rules in survivorship, mappings, reports and thresholds."""

import pytest
from support.accounts import TEXT, VAT_RULES, load_records, write_type
from support.hub_fixtures import run_flow, write_files
from support.people import SINGLE_VALUE_MERGE
from support.project_builders import build_entity_model, stage_documents, write_mapping

from goldhub.api.monitoring import MonitoringService
from goldhub.common.errors import UsageError

PROPERTIES = {
    "vat": TEXT | {"validation": {"required": True}},
    "code": TEXT | {"validation": {"pattern": r"\d+"}},
    "note": TEXT,
}


def test_an_invalid_value_never_wins_over_a_valid_one(hub):
    properties = PROPERTIES | {
        "codes": {"datatype": "array", "items": PROPERTIES["code"]},
        "country": TEXT,
        "postcode": TEXT | {"validation": {"format": "postcode", "countryProperty": "country"}},
        "site": {"$ref": "#/definitions/Site"},
    }
    merge = SINGLE_VALUE_MERGE | {
        "mergeGroups": [{"entityPropertyPaths": ["country", "postcode"]}],
        "mergeRules": [{"entityPropertyPath": "codes", "maxValues": "All"}],
    }
    write_type(hub, "Account", properties, VAT_RULES, merge)
    definitions = {"Account": {"properties": properties}, "Site": {"properties": {"code": PROPERTIES["code"]}}}
    write_files(
        hub.project.root, {"entities/Account.entity.json": {"info": {"title": "Account"}, "definitions": definitions}}
    )
    valid = {"vat": "1", "code": "7", "codes": ["1", "x"], "country": "DE", "postcode": "10497"}
    invalid = {"vat": "1", "code": "x", "codes": ["y", "2"], "country": "DE", "postcode": "1049"}
    load_records(hub, "Account", {"old": valid | {"site": {"Site": {"code": "7"}}}, "lone": {"vat": "2", "code": "z"}})
    load_records(
        hub, "Account", {"new": invalid | {"site": {"Site": {"code": "x"}}}, "blank": {"vat": "2", "code": " "}}
    )
    entity = hub.show("erp/new")
    assert entity["golden"] == valid | {"codes": ["2", "1"], "site.code": "7"}
    [origin] = (origin for origin in entity["origins"] if origin["path"] == "code")
    assert (origin["rule"], [candidate["value"] for candidate in origin["lost"]]) == ("valid value", ["x"])
    assert {member["values"]["code"] for member in entity["members"]} == {"7", "x"}
    assert hub.show("erp/lone")["golden"]["code"] == "z"


def test_a_failing_rule_fails_only_its_record(hub):
    model = build_entity_model("T", {"code": "string"})
    model["definitions"]["T"]["properties"]["code"]["validation"] = {
        "required": True,
        "maximum": 5,
        "onFailure": "fail",
    }
    write_mapping(hub.project.root, model, {"code": "code"})
    stage_documents(hub, {"/good.json": {"code": 5}, "/large.json": {"code": 6}, "/empty.json": {"other": 1}})
    job = run_flow(hub, "f", status="finished_with_errors")
    assert {item["item"]: item["message"] for item in hub.failed_items(job["jobId"])} == {
        "/large.json": "T.code fails the rule 'maximum'.",
        "/empty.json": "T.code fails the rule 'required'.",
    }
    assert [uri for uri in hub.uris() if uri.count("/") == 1] == ["/good.json"]

    write_type(hub, "Account", model["definitions"]["T"]["properties"])
    load_records(hub, "Account", {"a": {"code": "1"}})
    with pytest.raises(UsageError, match="fails the rule 'maximum'"):
        hub.add_record("erp", "b", {"code": "9"}, "Account")


def test_the_report_and_the_metrics_have_exact_figures(hub):
    write_type(hub, "Account", PROPERTIES, VAT_RULES, pii=["note"])
    records = {"a": {"vat": "1", "code": "7"}, "b": {"vat": "1", "code": "x"}, "c": {"code": " "}, "d": {"vat": "2"}}
    load_records(hub, "Account", records)
    load_records(hub, "Account", {"e": {"vat": "2", "code": "y", "note": "n"}}, source="crm")
    [report] = hub.quality()
    assert (report["record_count"], report["entity_count"]) == (5, 3)
    assert {row["source"]: row["duplicate_rate"] for row in report["sources"]} == {"crm": 0, "erp": 0.25}
    rows = {row["property"]: row for row in report["properties"] if row["source"] == "erp"}
    assert {name: (row["completeness"], row["validity"], row["duplicate_rate"]) for name, row in rows.items()} == {
        "vat": (0.75, 0.75, pytest.approx(1 / 3)),
        "code": (0.5, 0.5, 0),
        "note": (0, None, None),
    }
    assert rows["code"]["examples"] == [{"record": "erp/b", "rule": "pattern", "value": "x"}]
    assert rows["vat"]["violations"] == {"required": 1}
    assert [(load["loaded_count"], load["duplicate_rate"]) for load in report["trend"]] == [(4, 0.25), (1, 0.4)]
    metric_rows = MonitoringService(hub).get_metric_rows()["last_load_validity_ratio"]
    assert {row["source"]: row["value"] for row in metric_rows if row["property"] == "code"} == {"crm": 0, "erp": 0.5}

    load_records(hub, "Account", {"secret": {"vat": "3", "code": "secret"}}, reader="finance")
    [restricted] = hub.with_user("bob", ["reader"]).quality()
    assert restricted["record_count"] == 5 and "secret" not in repr(restricted) and "note" not in repr(restricted)


def test_a_threshold_stops_a_bad_load_until_it_is_corrected(hub):
    write_type(hub, "Account", PROPERTIES, VAT_RULES)
    load_records(hub, "Account", {"a": {"vat": "1", "code": "7"}})
    write_type(
        hub, "Account", PROPERTIES, VAT_RULES | {"qualityThresholds": [{"property": "code", "minValidity": 0.6}]}
    )
    job = load_records(hub, "Account", {"a": {"vat": "1", "code": "x"}, "b": {"code": "8"}}, status="failed")
    assert "validity of code in source 'erp' is 50.0%, below 60.0%" in job["stepResponses"]["1"]["stepOutput"][0]
    run_flow(hub, "Account", ["2"], status="failed")
    assert list(hub.golden()["code"]) == ["7"]

    events = hub.lineage_events(job["jobId"])
    [facets] = (event["inputs"][0]["inputFacets"] for event in events if "dataQualityMetrics" in repr(event))
    assert facets["dataQualityMetrics"]["rowCount"] == 2
    assert facets["dataQualityMetrics"]["columnMetrics"]["vat"]["nullCount"] == 1
    assertions = facets["dataQualityAssertions"]["assertions"]
    assert ("min_validity", "code", False) in [
        (item["assertion"], item["column"], item["success"]) for item in assertions
    ]

    load_records(hub, "Account", {"a": {"vat": "1", "code": "9"}})
    assert sorted(hub.golden()["code"]) == ["8", "9"]
    write_type(hub, "Account", PROPERTIES, VAT_RULES | {"qualityThresholds": [{"property": "note", "minValidity": 1}]})
    assert "minValidity needs a property with" in str(hub.check())
