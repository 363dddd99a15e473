"""The keys of a matching step."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated, Any

from pydantic import Field

from goldhub.model.option_types import (
    FULL_READ,
    MODULE,
    NEVER,
    ONE_OR_MANY,
    Bool,
    Nested,
    Number,
    Object,
    Objects,
    Options,
    PositiveInt,
    Strings,
    Text,
    expect,
    one_of,
)
from goldhub.model.options.legacy_mastering import LegacyMatchOptions, LegacyThresholdKeys
from goldhub.model.options.targets import Functions, TargetOptions

MATCH_TYPES = ("exact", "synonym", "doublemetaphone", "zip", "custom", "recordlinkage")
ACTIONS = ("merge", "notify", "custom")


class MatchTypeOptions(Options):
    """The `options` of a rule with a built-in match type."""

    ignored_keys = {"collation"}
    default_request_access = FULL_READ

    thesaurus_uri: Text = Field("", alias="thesaurusURI")
    filter: Text = ""
    dictionary_uri: Text = Field("", alias="dictionaryURI")
    distance_threshold: Number = 100


def _has_builtin_match_type(rule: dict[str, Any]) -> bool:
    return str(rule.get("matchType")).lower() not in ("custom", "recordlinkage")


class MatchRuleOptions(TargetOptions):
    ignored_keys = {"algorithmModuleNamespace"}

    entity_property_path: list[Text] | Text = ""  # type: ignore[assignment]
    """A list is valid only for a recordlinkage feature."""
    match_type: Annotated[str, one_of(*MATCH_TYPES)] = "exact"
    options: Annotated[Object, Nested(lambda: MatchTypeOptions, applies_to=_has_builtin_match_type)] = {}
    exclusion_lists: Strings = ()
    algorithm_module_path: Annotated[Text, MODULE] = ""
    algorithm_function: Annotated[Text, NEVER] = ""
    feature: Annotated[Text, NEVER] = ""
    minimum: Number = 1


class RulesetOptions(Options):
    ignored_keys = {"rulesetType"}
    default_request_access = FULL_READ

    name: Text = ""
    weight: Number = 0.0
    reduce: Bool = False
    fuzzy_match: Bool = False
    exclusion_lists: Strings = ()
    match_rules: Annotated[Objects, Nested(lambda: MatchRuleOptions, "rule")] = []


class ThresholdOptions(Options):
    ignored_keys = {"actionModuleNamespace"}
    default_request_access = FULL_READ

    threshold_name: Text = ""
    score: Number = 0.0
    action: Annotated[str | None, one_of(*ACTIONS)] = None
    action_module_path: Annotated[Text, MODULE] = ""
    action_module_function: Annotated[Text, NEVER] = ""


class _ThresholdKeys(ThresholdOptions, LegacyThresholdKeys):
    """`thresholds` is a list of thresholds, or the legacy object {"threshold": [...]}."""

    threshold: Annotated[Objects, Nested(lambda: _ThresholdKeys)] = []


class IndexerOptions(Options):
    indexer: Text = ""
    algorithm_module_path: Annotated[Text, MODULE] = ""
    entity_property_path: Strings = ()
    options: Object = {}


_Ratio = Annotated[Annotated[float, Field(ge=0, le=1)] | None, expect("a number from 0 to 1")]


class QualityThreshold(Options):
    """The least quality of the records that a run masters, in each source. An empty name means all."""

    property: Text = ""
    source: Text = ""
    min_completeness: _Ratio = None
    min_validity: _Ratio = None
    min_records: PositiveInt = None


class MatchOptions(LegacyMatchOptions):
    """The keys that are valid both in the step and in its `matchOptions`."""

    ignored_keys = {"tuning", "dataFormat"}

    matcher: Annotated[str | None, one_of("auto", "rules", "none"), FULL_READ] = None
    match_rulesets: Annotated[Objects, Nested(lambda: RulesetOptions, "ruleset"), FULL_READ] = []
    thresholds: Annotated[Objects, Nested(lambda: _ThresholdKeys, "threshold"), FULL_READ] = []
    indexers: Annotated[Objects, Nested(lambda: IndexerOptions, "indexer")] = []
    filter_query: Annotated[Text, FULL_READ] = ""
    baseline_query_interceptors: Functions = ()
    filter_query_interceptors: Functions = ()
    score_document_interceptors: Functions = ()
    quality_thresholds: Annotated[tuple[QualityThreshold, ...], ONE_OR_MANY] = ()


class NestedMatchOptions(MatchOptions):
    ignored_keys = {"collections", "targetEntity", "targetEntityType"}
