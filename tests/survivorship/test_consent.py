"""An opt-out or a death in any record survives, and unusable values lose."""

import json

import pyarrow as pa
import pytest
from support.survivorship_builders import EMPTY_PROJECT, STRING_PROPERTY, build_member_table

from goldhub.model.entity import Entity
from goldhub.model.merge_settings import MergeSettings
from goldhub.profiling.consent_flags import find_flag_type
from goldhub.profiling.record_loading import InputOptions, load_records
from goldhub.scaffold.default_merge_rules import build_default_merge_options
from goldhub.survivorship.golden_records import build_golden_records, compute_value_origins


def merge_records(records, **options):
    """Return the golden record of `records`, oldest first, and the rule that selected each property."""
    definitions = {"Person": {"properties": {}}, "Part": {"properties": {}}}
    for name, value in records[0].items():
        definitions["Person"]["properties"][name] = STRING_PROPERTY
        if isinstance(value, dict):
            definitions["Person"]["properties"][name] = {"$ref": "#/definitions/Part"}
            definitions["Part"]["properties"] = dict.fromkeys(value["Part"], STRING_PROPERTY)
    entity = Entity.parse({"info": {"title": "Person"}, "definitions": definitions})
    settings = MergeSettings.from_options(build_default_merge_options() | {"useLoadTime": True} | options)
    arguments = build_member_table(*records), entity, settings, [], EMPTY_PROJECT
    rules = {origin.path: origin.rule for origin in compute_value_origins(*arguments)}
    return json.loads(build_golden_records(*arguments)["golden"][0].as_py()), rules


@pytest.mark.parametrize(
    ("name", "restrictive", "permissive"),
    [
        ("email_opt_in", "N", "Y"),
        ("EMAILOPTIN", "0", "1"),
        ("Marketing Consent", "withdrawn", "granted"),
        ("accepts_marketing", False, True),
        ("Newsletter", "Nein", "Ja"),
        ("do_not_email", "true", "false"),
        ("DoNotCall", 1, 0),
        ("HasOptedOutOfEmail", "Yes", "No"),
        ("unsubscribed", "X", "N"),
        ("consent_withdrawn", "Y", "N"),
        ("deceased_flag", "Y", "N"),
        ("is_alive", "false", "true"),
    ],
)
def test_the_most_restrictive_flag_beats_newer_and_more_frequent_values(name, restrictive, permissive):
    golden, rules = merge_records([{name: value} for value in (restrictive, permissive, permissive, None)])
    assert (golden, rules) == ({name: restrictive}, {name: "most restrictive"})


@pytest.mark.parametrize("name", ["email", "opt_in_date", "phone_no", "no_of_calls", "option", "deadline", "title"])
def test_other_columns_are_not_flags(name):
    assert find_flag_type(name) is None


def test_a_flag_leaves_its_merge_group_but_obeys_its_own_rule():
    records = [{"city": "York", "do_not_mail": "Y"}, *[{"city": "Bath", "do_not_mail": "N"}] * 2]
    group = {"groupName": "address", "entityPropertyPaths": ["city", "do_not_mail"]}
    assert merge_records(records, mergeGroups=[group])[0] == {"city": "Bath", "do_not_mail": "Y"}
    rule = {"entityPropertyPath": "do_not_mail", "mergeStrategyName": "current"}
    assert merge_records(records, mergeRules=[rule])[0]["do_not_mail"] == "N"


def test_flags_in_a_structure_are_selected_one_by_one():
    records = [{"prefs": {"Part": {"emailOptIn": email, "smsOptIn": sms}}} for email, sms in ("NY", "YN", "YY", "YY")]
    assert merge_records(records)[0] == {"prefs": {"Part": {"emailOptIn": "N", "smsOptIn": "N"}}}


def test_flags_line_up_by_topic_and_an_opposite_polarity_is_inverted():
    first = pa.table({"name": ["Ann", "Bob"], "email_opt_in": ["Y", "N"], "subscribed": ["Y", "N"]})
    second = pa.table(
        {"name": ["Cy", "Di"], "DoNotEmail": ["TRUE", "0"], "unsubscribed": ["Y", ""], "sms_ok": ["Y", "N"]}
    )
    assert load_records([first, second], InputOptions()).table.drop_columns("name").to_pydict() == {
        "email_opt_in": ["Y", "N", "FALSE", "1"],
        "subscribed": ["Y", "N", "N", None],
        "sms_ok": [None, None, "Y", "N"],
    }


@pytest.mark.parametrize(
    ("name", "real", "unusable"),
    [
        ("name", "Acme Ltd", "DO NOT USE - Acme Holdings"),
        ("name", "Acme", "Acme (don't use)"),
        *(("email", "a.lee@example.org", value) for value in ("ann@example", "ann.example.org", "ann@@example.org")),
        ("Work E-mail", "a.lee@example.org", "ann lee@example,org"),
    ],
)
def test_an_unusable_value_loses_to_a_real_one_but_not_to_a_blank(name, real, unusable):
    assert merge_records([{name: value} for value in (real, unusable, unusable)])[0] == {name: real}
    assert merge_records([{name: value} for value in (unusable, "")])[0] == {name: unusable}
