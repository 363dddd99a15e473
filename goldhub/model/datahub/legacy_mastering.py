"""Conversion of Data Hub's legacy `matchOptions` and `mergeOptions` to the current option keys."""

from typing import Any

from goldhub.model.option_types import Number, Object, Objects, Strings, Text, parse_value

Json = dict[str, Any]

_BUILTIN_MODULE_PREFIX = "/com.marklogic.smart-mastering/"

_EXPANSIONS = {
    "thesaurus": ("synonym", "Synonym"),
    "double-metaphone": ("doubleMetaphone", "Double Metaphone"),
    "zip-match": ("zip", "Zip"),
}


def upgrade_match_options(options: Json) -> Json:
    """Return the step's `options` with the contents of `matchOptions` converted and moved to the top level."""
    legacy_options = parse_value(Object, options.get("matchOptions"), "matchOptions")
    merged = options | {key: value for key, value in legacy_options.items() if value and key != "collections"}
    if not merged.get("matchRulesets") and merged.get("scoring"):
        merged["matchRulesets"] = _convert_rulesets(merged)
    if isinstance(merged.get("thresholds"), dict):
        actions = _index_by_name(merged, "actions", "action")
        merged["thresholds"] = [
            _convert_threshold(raw, actions) for raw in _get_nested_list(merged, "thresholds", "threshold")
        ]
    return merged


def upgrade_merge_options(options: Json) -> Json:
    """Return the step's `options` with the contents of `mergeOptions` converted and moved to the top level."""
    legacy_options = parse_value(Object, options.get("mergeOptions"), "mergeOptions")
    merged = options | {key: value for key, value in legacy_options.items() if value and key != "collections"}
    custom_algorithms, rules = _index_by_name(merged, "algorithms", "custom"), _get_nested_list(merged, "merging")
    merged["mergeStrategies"] = [
        _convert_strategy(raw, custom_algorithms) | raw | {"strategyName": raw.get("strategyName") or raw.get("name")}
        for raw in _get_nested_list(merged, "mergeStrategies")
    ] + [_convert_strategy(raw, custom_algorithms) | raw for raw in rules if _is_default(raw)]
    merged["mergeRules"] = _get_nested_list(merged, "mergeRules") or [
        _convert_strategy(raw, custom_algorithms) | raw | _convert_target(merged, "properties", raw.get("propertyName"))
        for raw in rules
        if raw.get("propertyName")
    ]
    standard_algorithm = _get_nested_object(merged, "algorithms", "stdAlgorithm")
    if path := _get_nested_object(standard_algorithm, "timestamp").get("path"):
        merged["lastUpdatedLocation"] = {"documentXPath": path, "namespaces": standard_algorithm.get("namespaces")}
    if events := _get_nested_object(merged, "algorithms", "collections"):
        merged["targetCollections"] = {event: _convert_event(_get_nested_object(events, event)) for event in events}
    return merged


def _convert_rulesets(legacy_options: Json) -> list[Json]:
    def build_ruleset(raw: Json, label: str, rule: Json) -> Json:
        name = raw.get("propertyName")
        rules = [rule | _convert_target(legacy_options, "property", name)]
        return {"name": f"{name} - {label}", "weight": raw.get("weight"), "matchRules": rules}

    rulesets = [
        build_ruleset(raw, "Exact", {"matchType": "exact"})
        for raw in _get_nested_list(legacy_options, "scoring", "add")
    ]
    algorithms = _index_by_name(legacy_options, "algorithms", "algorithm")
    for raw in _get_nested_list(legacy_options, "scoring", "expand"):
        name = parse_value(Text, raw.get("algorithmRef"), "scoring: algorithmRef")
        algorithm = algorithms.get(name, {})
        function = parse_value(Text, algorithm.get("function"), "algorithms: function") or name
        is_custom = not parse_value(Text, algorithm.get("at") or _BUILTIN_MODULE_PREFIX, "algorithms: at").startswith(
            _BUILTIN_MODULE_PREFIX
        )
        match_type, label = ("custom", "Custom") if is_custom else _EXPANSIONS.get(function, ("custom", "Custom"))
        rule = {
            "matchType": match_type,
            "options": raw | {"thesaurusURI": raw.get("thesaurus"), "dictionaryURI": raw.get("dictionary")},
            "algorithmModulePath": algorithm.get("at") if is_custom else None,
            "algorithmFunction": function,
        }
        weights = [
            parse_value(Number, item.get("weight"), "scoring: weight") for item in (raw, *_get_nested_list(raw, "zip"))
        ]
        rulesets.append(build_ruleset(raw | {"weight": max(weights, key=abs)}, label, rule))
    for raw in _get_nested_list(legacy_options, "scoring", "reduce"):
        names = parse_value(Strings, _get_nested_object(raw, "allMatch").get("property"), "scoring: allMatch")
        rules = [{"matchType": "exact"} | _convert_target(legacy_options, "property", name) for name in names]
        name = f"{', '.join(names)} - Reduce"
        rulesets.append({"name": name, "weight": raw.get("weight"), "reduce": True, "matchRules": rules})
    return rulesets


def _convert_threshold(raw: Json, actions: dict[str, Json]) -> Json:
    threshold = {"thresholdName": raw.get("label"), "score": raw.get("above")} | raw
    action = actions.get(parse_value(Text, raw.get("action"), "thresholds: action"))
    if action and raw["action"] not in ("merge", "notify"):
        module = {"actionModulePath": action.get("at"), "actionModuleFunction": action.get("function")}
        return threshold | module | {"action": "custom"}
    return threshold


def _convert_strategy(raw: Json, custom_algorithms: dict[str, Json]) -> Json:
    sources = [_get_nested_object(item, "source") for item in _get_nested_list(raw, "sourceWeights")]
    strategy = {
        "mergeStrategyName": raw.get("strategy"),
        "priorityOrder": {
            "sources": [{"sourceName": item.get("name"), "weight": item.get("weight")} for item in sources],
            "lengthWeight": _get_nested_object(raw, "length").get("weight"),
        },
    }
    name = parse_value(Text, raw.get("algorithmRef"), "algorithmRef")
    if name not in ("", "standard"):
        algorithm = custom_algorithms.get(name, {})
        strategy["mergeModulePath"] = algorithm.get("at")
        strategy["mergeModuleFunction"] = algorithm.get("function") or name
    return strategy


def _is_default(raw: Json) -> bool:
    return str(raw.get("default")).lower() == "true"


def _convert_event(raw: Json) -> Json:
    def get_collection_names(operation: str) -> tuple[str, ...]:
        value = raw.get(operation)
        return parse_value(
            Strings, value.get("collection") if isinstance(value, dict) else value, f"collections: {operation}"
        )

    return {operation: get_collection_names(operation) for operation in ("set", "add", "remove")}


def _convert_target(legacy_options: Json, key: str, name: Any) -> Json:
    """Resolve the property `name` through `propertyDefs`, whose names the legacy editor sometimes saved as one-element
    lists.
    """
    name = "".join(parse_value(Strings, name, "propertyName"))
    definition = _index_by_name(legacy_options, "propertyDefs", key).get(name, {})
    if definition.get("path"):
        namespaces = definition.get("namespaces") or _get_nested_object(legacy_options, "propertyDefs").get(
            "namespaces"
        )
        return {"documentXPath": definition["path"], "namespaces": namespaces}
    return {"localname": "".join(parse_value(Strings, definition.get("localname"), "propertyDefs")) or name}


def _get_nested_object(raw: Json, *keys: str) -> Json:
    for key in keys:
        raw = parse_value(Object, raw.get(key), key)
    return raw


def _get_nested_list(raw: Json, *keys: str) -> list[Json]:
    return parse_value(Objects, _get_nested_object(raw, *keys[:-1]).get(keys[-1]), ".".join(keys))


def _index_by_name(raw: Json, *keys: str) -> dict[str, Json]:
    return {
        "".join(parse_value(Strings, item.get("name"), f"{keys[0]}: name")): item
        for item in _get_nested_list(raw, *keys)
    }
