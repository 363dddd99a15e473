"""The settings of a matching step: Data Hub's weighted rulesets and thresholds."""

from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_snake

from goldhub.common.errors import ProjectError, format_suggestion
from goldhub.model.datahub.legacy_mastering import upgrade_match_options
from goldhub.model.entity import Entity
from goldhub.model.option_types import Options
from goldhub.model.options.matching import (
    IndexerOptions,
    MatchOptions,
    MatchRuleOptions,
    MatchTypeOptions,
    QualityThreshold,
    RulesetOptions,
    ThresholdOptions,
)
from goldhub.model.query import Query, parse_query
from goldhub.model.rule_target import XPATH_COLUMN_PREFIX, RuleTarget, find_property, parse_items

_INTERCEPTOR_KEYS = ("baselineQueryInterceptors", "filterQueryInterceptors", "scoreDocumentInterceptors")


@dataclass(frozen=True)
class CodeReference:
    """A function or class in one of the project's modules. Without a module, a class of recordlinkage."""

    module: str
    name: str

    @classmethod
    def from_options(
        cls, options: Options, module_key: str, name_key: str, location: str, optional: bool = False
    ) -> CodeReference:
        code = cls(getattr(options, to_snake(module_key)), getattr(options, to_snake(name_key)))
        if not (code.module or optional):
            raise ProjectError(f"{location} needs {module_key}" + (f' for "{code.name}".' if code.name else "."))
        if not code.name:
            raise ProjectError(f"{location} needs {name_key}.")
        return code

    @classmethod
    def from_function_list(cls, options: Options, key: str) -> tuple[CodeReference, ...]:
        """Parse the option `key` of `options`, a list of {"path", "function"} objects."""
        return tuple(cls.from_options(item, "path", "function", key) for item in getattr(options, to_snake(key)))


@dataclass(frozen=True)
class MatchRule:
    targets: tuple[RuleTarget, ...]
    """One, except for a recordlinkage feature, which may read several properties."""
    type: str
    options: dict[str, Any]
    exclusion_lists: tuple[str, ...]
    raw: dict[str, Any]
    code: CodeReference | None = None
    document: str = ""
    """The URI of its thesaurus or dictionary."""
    limit: float = 0
    """The greatest distance of two spellings, or the least result of a feature."""

    @classmethod
    def from_options(cls, raw: dict[str, Any], location: str) -> MatchRule:
        rule = MatchRuleOptions.parse(raw, location)
        match_type, paths = rule.match_type, rule.entity_property_path
        property_paths: list[Any] = paths if match_type == "recordlinkage" and isinstance(paths, list) else []
        targets = tuple(
            RuleTarget.from_options(raw | {"entityPropertyPath": path}, location)
            for path in property_paths or [raw.get("entityPropertyPath")]
        )
        code, document, limit = None, "", 0.0
        if match_type == "custom":
            code = CodeReference.from_options(rule, "algorithmModulePath", "algorithmFunction", location)
        elif match_type == "recordlinkage":
            code = CodeReference.from_options(rule, "algorithmModulePath", "feature", location, optional=True)
            limit = rule.minimum
        elif match_type == "doublemetaphone":
            type_options = MatchTypeOptions.parse(rule.options, location)
            document, limit = type_options.dictionary_uri, type_options.distance_threshold
        elif match_type == "synonym":
            document = MatchTypeOptions.parse(rule.options, location).thesaurus_uri
            if not document:
                raise ProjectError(f"{location} needs options.thesaurusURI.")
        return cls(targets, match_type, rule.options, rule.exclusion_lists, raw, code, document, limit)


@dataclass(frozen=True)
class Ruleset:
    name: str
    weight: float
    """Negative for `reduce`."""
    rules: tuple[MatchRule, ...]
    fuzzy: bool
    exclusion_lists: tuple[str, ...]

    @classmethod
    def from_options(cls, raw: dict[str, Any], location: str) -> Ruleset:
        options = RulesetOptions.parse(raw, location)
        rules = parse_items(MatchRule.from_options, options.match_rules, f"{location}, rule")
        if not rules:
            raise ProjectError(f"{location} has no matchRules.")
        name = options.name or ", ".join(str(rule.targets[0]) for rule in rules)
        weight = -abs(options.weight) if options.reduce else abs(options.weight)
        return cls(name, weight, rules, options.fuzzy_match, options.exclusion_lists)


@dataclass(frozen=True)
class Threshold:
    name: str
    score: float
    action: str | None
    """None: a pair that scores here is left alone."""
    code: CodeReference | None = None

    @classmethod
    def from_options(cls, raw: dict[str, Any], location: str) -> Threshold:
        options = ThresholdOptions.parse(raw, location)
        if options.action and options.score <= 0:
            raise ProjectError(f"{location}: score must be above 0, or records with nothing in common match.")
        code = (
            CodeReference.from_options(options, "actionModulePath", "actionModuleFunction", location)
            if options.action == "custom"
            else None
        )
        return cls(options.threshold_name or location, options.score, options.action, code)


@dataclass(frozen=True)
class Indexer:
    """A recordlinkage indexer. If a step has any, only their candidate pairs are scored."""

    code: CodeReference
    targets: tuple[RuleTarget, ...]
    options: dict[str, Any]

    @classmethod
    def from_options(cls, raw: dict[str, Any], location: str) -> Indexer:
        options = IndexerOptions.parse(raw, location)
        code = CodeReference.from_options(options, "algorithmModulePath", "indexer", location, optional=True)
        return cls(code, tuple(map(RuleTarget, options.entity_property_path)), options.options)


@dataclass(frozen=True)
class MatchSettings:
    auto: bool
    rulesets: tuple[Ruleset, ...] = ()
    thresholds: tuple[Threshold, ...] = ()
    """Lowest first."""
    indexers: tuple[Indexer, ...] = ()
    filter_query: Query | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The step's options, with the current keys."""
    is_disabled: bool = False
    """`"matcher": "none"`: rules without a ruleset, so that each record is an entity of its own."""
    baseline_interceptors: tuple[CodeReference, ...] = ()
    filter_interceptors: tuple[CodeReference, ...] = ()
    """They receive the step's filterQuery, and their result takes the place of `filter_query`."""
    score_interceptors: tuple[CodeReference, ...] = ()

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> MatchSettings:
        """Parse a matching step's `options`.

        Error messages omit the file and step, which the caller prefixes to each line.
        """
        options = upgrade_match_options(options)
        parsed = MatchOptions.parse(options)
        try:
            query = parse_query(parsed.filter_query) if parsed.filter_query.strip() else None
        except ProjectError as error:
            raise ProjectError(f"filterQuery: {error}") from None
        if (parsed.matcher or ("rules" if parsed.match_rulesets else "auto")) == "auto":
            return cls(True, filter_query=query, options=options)
        if parsed.matcher == "none":
            return cls(False, options=options, is_disabled=True)
        rulesets = parse_items(Ruleset.from_options, parsed.match_rulesets, "ruleset")
        thresholds = parse_items(Threshold.from_options, parsed.thresholds, "threshold")
        indexers = parse_items(Indexer.from_options, parsed.indexers, "indexer")
        # Of two thresholds with equal scores, the first in the file wins.
        ordered_thresholds = tuple(sorted(thresholds, key=lambda threshold: threshold.score, reverse=True))[::-1]
        baseline, filters, scorers = (CodeReference.from_function_list(parsed, key) for key in _INTERCEPTOR_KEYS)
        return cls(
            False,
            rulesets,
            ordered_thresholds,
            indexers,
            None if filters else query,
            options,
            baseline_interceptors=baseline,
            filter_interceptors=filters,
            score_interceptors=scorers,
        )

    @property
    def has_query_interceptors(self) -> bool:
        return bool(self.baseline_interceptors or self.filter_interceptors)

    @property
    def quality_thresholds(self) -> tuple[QualityThreshold, ...]:
        return MatchOptions.parse(self.options).quality_thresholds

    @property
    def rules(self) -> list[MatchRule]:
        return [rule for ruleset in self.rulesets for rule in ruleset.rules]

    @property
    def targets(self) -> list[RuleTarget]:
        components: list[MatchRule | Indexer] = [*self.rules, *self.indexers]
        return [target for component in components for target in component.targets]

    def get_xpath_targets(self, entity: Entity | None) -> dict[str, RuleTarget]:
        """Return the expression and namespaces of each `xpath:` column."""
        return {
            column: RuleTarget(xpath=column.removeprefix(XPATH_COLUMN_PREFIX), namespaces=target.namespaces)
            for target in self.targets
            for column in target.resolve_columns(entity)
            if column.startswith(XPATH_COLUMN_PREFIX)
        }

    @property
    def functions(self) -> list[CodeReference]:
        """The functions and classes that the project's modules must define."""
        components: list[MatchRule | Threshold | Indexer] = [*self.rules, *self.thresholds, *self.indexers]
        references = [component.code for component in components if component.code and component.code.module]
        interceptors = (*self.baseline_interceptors, *self.filter_interceptors, *self.score_interceptors)
        return list(dict.fromkeys((*references, *interceptors)))

    @property
    def exclusion_lists(self) -> list[str]:
        components: list[MatchRule | Ruleset] = [*self.rules, *self.rulesets]
        return list(dict.fromkeys(name for component in components for name in component.exclusion_lists))

    def find_errors(self, entity: Entity | None) -> list[str]:
        errors = self._find_unused_option_errors() + _find_quality_errors(self.quality_thresholds, entity)
        for number, ruleset in enumerate(self.rulesets, 1):
            for rule in ruleset.rules:
                requires_single_value = rule.type == "recordlinkage"
                errors += _find_target_errors(rule.targets, entity, f"ruleset {number}", requires_single_value)
        for number, indexer in enumerate(self.indexers, 1):
            errors += _find_target_errors(indexer.targets, entity, f"indexer {number}", requires_single_value=True)
        if self.rulesets and not self.thresholds:
            errors.append('There are no thresholds, so nothing can match. Add one with "action": "merge".')
        if not (self.auto or self.rulesets or self.is_disabled):
            errors.append('There are no matchRulesets, so nothing can match. Add one, or set "matcher": "auto".')
        return errors

    def _find_unused_option_errors(self) -> list[str]:
        """Return an error for options of the matcher that is not selected, which would otherwise be ignored
        silently.
        """
        matcher = "auto" if self.auto else "none" if self.is_disabled else "rules"
        rule_keys = ("matchRulesets", "thresholds", "indexers", "filterQuery", *_INTERCEPTOR_KEYS)
        keys = {"auto": rule_keys, "rules": ("auto",), "none": (*rule_keys, "auto")}[matcher]
        if not (unused_keys := " and ".join(f'"{key}"' for key in keys if self.options.get(key))):
            return []
        other_matcher = "auto" if matcher == "rules" else "rules"
        suggestion = f'set "matcher": "{other_matcher}"' if self.options.get("matchRulesets") else "add matchRulesets"
        return [
            f'The matcher is "{matcher}", which does not use {unused_keys}. Remove what is unused, or {suggestion}.'
        ]


def _find_quality_errors(thresholds: tuple[QualityThreshold, ...], entity: Entity | None) -> list[str]:
    """Return an error for each threshold that could never stop a load."""
    rules_by_path = {leaf.path: prop.validation for leaf, prop in entity.get_leaf_properties()} if entity else {}
    errors = []
    for number, threshold in enumerate(thresholds, 1):
        location, path = f"quality threshold {number}", threshold.property
        rules = [rules for name, rules in rules_by_path.items() if path in ("", name)]
        if not rules:
            errors.append(f"{location}: there is no scalar property {path!r}.{format_suggestion(path, rules_by_path)}")
        elif threshold.min_validity is None and threshold.min_completeness is None:
            errors.append(f"{location} needs minCompleteness or minValidity.")
        elif threshold.min_validity is not None and not any(rules):
            errors.append(f"{location}: minValidity needs a property with `validation` rules in the entity model.")
    return errors


def _find_target_errors(
    targets: tuple[RuleTarget, ...], entity: Entity | None, location: str, requires_single_value: bool
) -> list[str]:
    errors = []
    array_paths = (
        {leaf.path for leaf in entity.get_leaves() if leaf.many} if entity and requires_single_value else set()
    )
    for target in targets:
        errors += target.find_errors(entity, location)
        prop = find_property(entity, target.path)
        if prop and prop.structure:
            errors.append(f'{location}: "{target}" is structured. Write a rule for each property inside it.')
        elif target.path in array_paths:
            errors.append(f'{location}: recordlinkage compares single values, and "{target}" may hold several.')
    return errors
