"""Compiles a step's rulesets into conditions, loading their modules, thesauri and dictionaries."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import orjson

from goldhub.matching.rules.conditions import (
    Condition,
    CustomCondition,
    ExactCondition,
    FuzzyCondition,
    MetaphoneCondition,
    RuleField,
    SynonymCondition,
    ZipCondition,
)
from goldhub.matching.rules.lexicons import DocumentReader, read_dictionary, read_thesaurus
from goldhub.model.entity import Entity
from goldhub.model.match_settings import CodeReference, MatchRule, MatchSettings, Ruleset
from goldhub.model.options.matching import MatchTypeOptions
from goldhub.model.project import Project
from goldhub.model.rule_target import RuleTarget

if TYPE_CHECKING:
    from goldhub.matching.rules.recordlinkage_adapter import RecordlinkageIndexer

Conjunction = tuple[Condition, ...]


@dataclass(frozen=True)
class CompiledRuleset:
    """A weighted ruleset. It is satisfied when all conditions of any one alternative are."""

    name: str
    weight: float
    alternatives: tuple[Conjunction, ...]

    @property
    def is_symmetric(self) -> bool:
        return all(condition.is_symmetric for alternative in self.alternatives for condition in alternative)


class CompiledRules:
    def __init__(
        self, settings: MatchSettings, entity: Entity | None, project: Project, read_document: DocumentReader
    ) -> None:
        self._settings, self._entity, self._project, self._read_document = settings, entity, project, read_document
        self._leaves = {leaf.path: leaf for leaf in entity.get_leaves()} if entity else {}
        self._condition_cache: dict[tuple[tuple[RuleField, ...], bytes], Condition] = {}
        self.is_pairwise = not settings.indexers
        self.columns = list(
            dict.fromkeys(path for rule_target in settings.targets for path in rule_target.resolve_columns(entity))
        )
        self.rulesets = [self._compile_ruleset(ruleset) for ruleset in settings.rulesets]
        self.conditions = list(self._condition_cache.values())
        self.indexers: list[RecordlinkageIndexer] = []
        for indexer in settings.indexers:
            from goldhub.matching.rules import recordlinkage_adapter

            fields = tuple(self._build_field(target, ()) for target in indexer.targets)
            self.indexers.append(
                recordlinkage_adapter.RecordlinkageIndexer.from_code(indexer.code, fields, indexer.options, project)
            )

    def _compile_ruleset(self, ruleset: Ruleset) -> CompiledRuleset:
        alternatives = [tuple(self._get_cached_condition(rule, ruleset, fuzzy=False) for rule in ruleset.rules)]
        if ruleset.fuzzy:
            alternatives.append(tuple(self._get_cached_condition(rule, ruleset, fuzzy=True) for rule in ruleset.rules))
        return CompiledRuleset(ruleset.name, ruleset.weight, tuple(alternatives))

    def _get_cached_condition(self, rule: MatchRule, ruleset: Ruleset, fuzzy: bool) -> Condition:
        """Return the condition for `rule`. Rulesets that contain the same rule share one condition."""
        exclusion_lists = (*ruleset.exclusion_lists, *rule.exclusion_lists)
        fields = tuple(self._build_field(target, exclusion_lists) for target in rule.targets)
        fuzzy = fuzzy and rule.type != "recordlinkage"
        key = fields, orjson.dumps(fuzzy or rule.raw, option=orjson.OPT_SORT_KEYS)
        if key not in self._condition_cache:
            self._condition_cache[key] = FuzzyCondition(fields[0]) if fuzzy else self._build_condition(rule, fields)
        return self._condition_cache[key]

    def _build_field(self, target: RuleTarget, exclusion_lists: tuple[str, ...]) -> RuleField:
        columns = target.resolve_columns(self._entity)
        leaf = self._leaves.get(columns[0])
        excluded_values = tuple(value for name in exclusion_lists for value in self._project.load_exclusion_list(name))
        is_multivalued = len(columns) > 1 or leaf is None or leaf.many
        return RuleField(tuple(columns), leaf.datatype if leaf else "string", is_multivalued, excluded_values)

    def _build_condition(self, rule: MatchRule, fields: tuple[RuleField, ...]) -> Condition:
        field = fields[0]
        if rule.code and rule.type == "recordlinkage":
            from goldhub.matching.rules.recordlinkage_adapter import FeatureCondition

            feature = FeatureCondition.from_code(rule.code, fields, rule.options, rule.limit, self._project)
            self.is_pairwise &= feature.is_pairwise
            return feature
        if rule.code:
            function = self._project.load_function(rule.code.module, rule.code.name)
            return CustomCondition(field, function, rule.raw, self._settings.options)
        if rule.type == "synonym":
            filter_xml = MatchTypeOptions.parse(rule.options, "options").filter.strip()
            return SynonymCondition(field, read_thesaurus(self._read_document, rule.document, filter_xml))
        if rule.type == "doublemetaphone":
            return MetaphoneCondition(
                field, read_dictionary(self._read_document, rule.document) if rule.document else None, rule.limit
            )
        return ZipCondition(field) if rule.type == "zip" else ExactCondition(field)


def check_recordlinkage(settings: MatchSettings, entity: Entity | None, project: Project) -> None:
    """Raise `ProjectError` if a built-in recordlinkage feature or indexer is unknown or rejects its options."""

    def is_builtin(code: CodeReference | None) -> bool:
        return bool(code and not code.module)

    rulesets = [
        replace(item, rules=tuple(rule for rule in item.rules if is_builtin(rule.code))) for item in settings.rulesets
    ]
    indexers = tuple(item for item in settings.indexers if is_builtin(item.code))
    CompiledRules(replace(settings, rulesets=tuple(rulesets), indexers=indexers), entity, project, lambda uri: None)
