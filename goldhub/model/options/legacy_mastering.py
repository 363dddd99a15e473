"""The keys of Data Hub's legacy match and merge options. `datahub.legacy_mastering` converts the values."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated, Any

from goldhub.model.option_types import FULL_READ, MODULE, NEVER, Nested, Options


class _LegacyKeys(Options):
    default_request_access = FULL_READ


class _PropertyDefinition(_LegacyKeys):
    ignored_keys = {"namespace", "indexReferences"}

    name: Any = None
    localname: Any = None
    path: Any = None
    namespaces: Any = None


class _PropertyDefinitions(_LegacyKeys):
    property: Annotated[Any, Nested(lambda: _PropertyDefinition)] = None
    properties: Annotated[Any, Nested(lambda: _PropertyDefinition)] = None
    namespaces: Any = None


class _Function(Options):
    ignored_keys = {"namespace"}

    name: Any = None
    at: Annotated[Any, MODULE] = None
    function: Any = None


class _Actions(Options):
    action: Annotated[Any, Nested(lambda: _Function)] = None


class _Timestamp(Options):
    path: Any = None


class _StandardAlgorithm(Options):
    timestamp: Annotated[Any, Nested(lambda: _Timestamp)] = None
    namespaces: Any = None


class _CollectionChanges(Options):
    add: Any = None
    remove: Any = None
    set: Any = None


class _CollectionEvents(Options):
    on_merge: Annotated[Any, Nested(lambda: _CollectionChanges)] = None
    on_archive: Annotated[Any, Nested(lambda: _CollectionChanges)] = None
    on_no_match: Annotated[Any, Nested(lambda: _CollectionChanges)] = None
    on_notification: Annotated[Any, Nested(lambda: _CollectionChanges)] = None
    on_auditing: Annotated[Any, Nested(lambda: _CollectionChanges)] = None


class _Algorithms(Options):
    algorithm: Annotated[Any, Nested(lambda: _Function)] = None
    custom: Annotated[Any, Nested(lambda: _Function)] = None
    std_algorithm: Annotated[Any, Nested(lambda: _StandardAlgorithm)] = None
    collections: Annotated[Any, Nested(lambda: _CollectionEvents)] = None


class _ScoringRule(_LegacyKeys):
    ignored_keys = {"collation"}

    property_name: Any = None
    weight: Any = None
    algorithm_ref: Annotated[Any, NEVER] = None
    thesaurus: Any = None
    filter: Any = None
    dictionary: Any = None
    distance_threshold: Any = None
    zip: Any = None
    all_match: Any = None


class _Scoring(_LegacyKeys):
    add: Annotated[Any, Nested(lambda: _ScoringRule)] = None
    expand: Annotated[Any, Nested(lambda: _ScoringRule)] = None
    reduce: Annotated[Any, Nested(lambda: _ScoringRule)] = None


class LegacyThresholdKeys(_LegacyKeys):
    label: Any = None
    above: Any = None


class LegacyStrategyKeys(_LegacyKeys):
    name: Any = None
    property_name: Any = None
    strategy: Any = None
    algorithm_ref: Annotated[Any, NEVER] = None
    length: Any = None
    source_weights: Any = None


class LegacyMergeOptions(Options):
    property_defs: Annotated[Any, Nested(lambda: _PropertyDefinitions), FULL_READ] = None
    algorithms: Annotated[Any, Nested(lambda: _Algorithms)] = None


class LegacyMatchOptions(LegacyMergeOptions):
    scoring: Annotated[Any, Nested(lambda: _Scoring), FULL_READ] = None
    actions: Annotated[Any, Nested(lambda: _Actions)] = None
