"""The settings of a merging step: which values survive, and which collections the results join."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic.alias_generators import to_snake

from goldhub.common.errors import ProjectError, format_suggestion
from goldhub.model.datahub.legacy_mastering import upgrade_merge_options
from goldhub.model.entity import Entity
from goldhub.model.match_settings import CodeReference
from goldhub.model.options.merging import (
    HouseholdOptions,
    MergeGroupOptions,
    MergeOptions,
    StrategyOptions,
    TargetCollections,
)
from goldhub.model.rule_target import XPATH_COLUMN_PREFIX, KeyPath, RuleTarget, parse_items, to_key_path
from goldhub.model.xpath_patterns import iter_key_paths, parse_xpath_patterns, resolve_key_paths

# For each event: the states that a document enters, and those that it leaves.
COLLECTION_EVENTS = {
    "onMerge": (("merged", "mastered"), ("archived",)),
    "onArchive": (("archived",), ("mastered",)),
    "onNoMatch": (("mastered",), ("archived",)),
    "onNotification": (("notification",), ()),
    "onAuditing": (("auditing",), ()),
}
ALL_OTHER_COLLECTIONS = ""  # in an event's removal list: every collection that the event does not add

_HEADERS_KEY_PATH = ("envelope", "headers")


@dataclass(frozen=True)
class MergeStrategy:
    """A survivorship strategy. The defaults are Data Hub's: every distinct value survives, newest first."""

    max_values: int | None = None
    max_sources: int | None = None
    source_weights: dict[str, float] = field(default_factory=dict)
    time_weight: float = 0
    length_weight: float = 0
    frequency_weight: float = 0
    retain_duplicates: bool = False
    clean_values: bool = False
    """Spellings that differ in case, spacing or accents are one value, and placeholders lose."""
    full_values: bool = False
    """An initial, abbreviation, truncation or slip counts for the value in full."""
    placeholders: tuple[str, ...] | None = None
    """The project's own, beside the usual ones. None: no value is a placeholder."""
    code: CodeReference | None = None
    raw: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def equivalence_key(self) -> str:
        """A string that is equal for strategies that select the same values."""
        return repr(self if self.code else replace(self, raw={}))

    @classmethod
    def from_options(cls, raw: dict[str, Any], location: str) -> MergeStrategy:
        options = StrategyOptions.parse(raw, location)
        priority_order = options.priority_order
        is_custom = options.merge_module_path or options.merge_module_function
        clean_values = options.full_values or options.clean_values
        return cls(
            options.max_values,
            options.max_sources,
            {source.source_name: source.weight for source in priority_order.sources},
            priority_order.time_weight,
            priority_order.length_weight,
            priority_order.frequency_weight,
            options.retain_duplicate_values,
            clean_values,
            options.full_values,
            options.placeholders if clean_values else None,
            CodeReference.from_options(options, "mergeModulePath", "mergeModuleFunction", location)
            if is_custom
            else None,
            raw,
        )


@dataclass(frozen=True)
class MergeRule:
    target: RuleTarget
    strategy: MergeStrategy


@dataclass(frozen=True)
class MergeGroup:
    """Properties whose surviving values must be consistent with each other."""

    name: str
    paths: tuple[str, ...]
    strategy: MergeStrategy
    may_be_swapped: bool  # the only constraint is that they must not be confused, as given and family names can be


@dataclass(frozen=True)
class MergeSettings:
    rules: tuple[MergeRule, ...] = ()
    default: MergeStrategy = field(default_factory=MergeStrategy)
    last_updated: RuleTarget | None = None
    events: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    """The step's options, with the current keys."""
    groups: tuple[MergeGroup, ...] = ()
    use_load_time: bool = True
    households: HouseholdOptions | None = None
    triple_merge: CodeReference | None = None
    context_interceptors: tuple[CodeReference, ...] = ()

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> MergeSettings:
        """Parse a merging step's `options`.

        Error messages omit the file and step, which the caller prefixes to each line.
        """
        options = upgrade_merge_options(options)
        parsed = MergeOptions.parse(options)
        strategies = parse_items(MergeStrategy.from_options, parsed.merge_strategies, "merge strategy")
        strategy_options = [(StrategyOptions.parse(entry.raw), entry) for entry in strategies]
        strategies_by_name = {entry_options.strategy_name: entry for entry_options, entry in strategy_options}

        def parse_strategy(raw: dict[str, Any], error_location: str) -> MergeStrategy:
            name = StrategyOptions.parse(raw, error_location).merge_strategy_name
            if name and name not in strategies_by_name:
                raise ProjectError(
                    f'{error_location}: there is no strategy "{name}".{format_suggestion(name, strategies_by_name)}'
                )
            return MergeStrategy.from_options(raw | strategies_by_name[name].raw if name else raw, error_location)

        def parse_rule(raw: dict[str, Any], error_location: str) -> MergeRule:
            return MergeRule(RuleTarget.from_options(raw, error_location), parse_strategy(raw, error_location))

        defaults = [entry.raw for entry_options, entry in strategy_options if entry_options.default]
        last_updated_options = parsed.last_updated_location
        last_updated_path = last_updated_options.get("documentXPath") or last_updated_options.get("entityPropertyPath")
        default = parse_strategy(defaults[0], "the default strategy") if defaults else MergeStrategy()

        def parse_group(raw: dict[str, Any], error_location: str) -> MergeGroup:
            group = MergeGroupOptions.parse(raw, error_location)
            strategy = parse_strategy(raw if group.merge_strategy_name else default.raw | raw, error_location)
            return MergeGroup(
                group.group_name or error_location, group.entity_property_paths, strategy, group.may_be_swapped
            )

        return cls(
            parse_items(parse_rule, parsed.merge_rules, "merge rule"),
            default,
            RuleTarget.from_options(last_updated_options, "lastUpdatedLocation") if last_updated_path else None,
            _get_event_changes(parsed.target_collections),
            options,
            parse_items(parse_group, parsed.merge_groups, "merge group"),
            parsed.use_load_time,
            parsed.households,
            CodeReference.from_options(parsed.triple_merge, "at", "function", "tripleMerge")
            if options.get("tripleMerge") and parsed.triple_merge
            else None,
            CodeReference.from_function_list(parsed, "customApplyDocumentContextInterceptors"),
        )

    @property
    def xpaths(self) -> dict[str, RuleTarget]:
        """The expression and namespaces of each of `columns`."""
        timestamp_target = self.last_updated
        return (
            {XPATH_COLUMN_PREFIX + timestamp_target.xpath: timestamp_target}
            if timestamp_target and len(_get_instance_key_paths(timestamp_target, None)) != 1
            else {}
        )

    @property
    def columns(self) -> list[str]:
        """The columns that survivorship needs for each member in addition to its instance."""
        return list(self.xpaths)

    @property
    def functions(self) -> list[CodeReference]:
        """The functions that the project's modules must define."""
        strategies = [self.default, *(rule.strategy for rule in self.rules)]
        strategies += [group.strategy for group in self.groups]
        references = (*(strategy.code for strategy in strategies), self.triple_merge, *self.context_interceptors)
        return list(dict.fromkeys(filter(None, references)))

    @property
    def modules(self) -> list[str]:
        return list(dict.fromkeys(code.module for code in self.functions))

    def get_timestamp_key_path(self, entity: Entity | None) -> KeyPath | None:
        """Return the key path of a record's last-updated time if it is inside the instance, else None."""
        timestamp_target = self.last_updated
        return (
            _get_instance_key_paths(timestamp_target, entity if timestamp_target.path else None)[0]
            if timestamp_target and not self.xpaths
            else None
        )

    def get_instance_strategies(self, entity: Entity | None) -> dict[KeyPath, MergeStrategy]:
        rules = reversed(self.rules)  # the first rule for a property wins
        group_strategies: dict[KeyPath, MergeStrategy] = {
            (path,): group.strategy for group in self.groups for path in group.paths
        }
        return group_strategies | {
            keys: rule.strategy for rule in rules for keys in _get_instance_key_paths(rule.target, entity)
        }

    def get_header_strategies(self, headers: Sequence[dict[str, Any]]) -> dict[KeyPath, MergeStrategy]:
        """Return the strategies by key path for the records' `headers`, which no entity model declares."""
        rules = [rule for rule in reversed(self.rules) if not rule.target.path]
        known_key_paths = set(iter_key_paths(list(headers))) if rules else ()
        return {
            keys: rule.strategy
            for rule in rules
            for keys in resolve_key_paths(rule.target.xpath, _HEADERS_KEY_PATH, known_key_paths)
        }

    def get_collection_changes(self, event: str, title: str | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the collections that `event` adds and removes. They are disjoint, because removal is applied last."""
        entered_states, exited_states = COLLECTION_EVENTS[event]
        add, remove = self.events.get(event, ((), ()))
        if ALL_OTHER_COLLECTIONS in remove:
            return add, remove
        added = [name for name in (*_get_state_collections(entered_states, title), *add) if name not in remove]
        removed = [name for name in (*_get_state_collections(exited_states, title), *remove) if name not in added]
        return tuple(dict.fromkeys(added)), tuple(dict.fromkeys(removed))

    def find_errors(self, entity: Entity | None) -> list[str]:
        errors = self.last_updated.find_errors(entity, "lastUpdatedLocation") if self.last_updated else []
        for number, rule in enumerate(self.rules, 1):
            errors += rule.target.find_errors(entity, f"merge rule {number}")
            if _get_instance_key_paths(rule.target, entity):
                continue
            if not (patterns := parse_xpath_patterns(rule.target.xpath)):
                errors.append(
                    f"merge rule {number}: documentXPath must be a path without predicates or functions, "
                    "such as /envelope/instance/Person/name. To choose by value, write a merge function."
                )
            elif not any(_HEADERS_KEY_PATH[-1] in pattern[:-1] for pattern in patterns):
                errors.append(f"merge rule {number}: {rule.target} selects no property and no header.")
        return errors + self._find_group_errors(entity) + self._find_household_errors(entity)

    def _find_household_errors(self, entity: Entity | None) -> list[str]:
        if not (options := self.households):
            return []
        if not (
            entity and options.street and (options.surname or options.full_name or options.phones or options.emails)
        ):
            return ["households needs a targetEntityType, street, and one of surname, fullName, phones and emails."]
        paths = [leaf.path for leaf in entity.get_leaves()]
        return [
            f"households: {entity.title} has no scalar property {path!r}.{format_suggestion(path, paths)}"
            for path in options.paths
            if path not in paths
        ]

    def _find_group_errors(self, entity: Entity | None) -> list[str]:
        errors: list[str] = []
        grouped_paths: set[str] = set()
        for number, group in enumerate(self.groups, 1):
            location = f"merge group {number}"
            if len(group.paths) < 2:
                errors.append(f"{location} needs two or more entityPropertyPaths.")
            for path in group.paths:
                errors += RuleTarget(path).find_errors(entity, location)
                if len(to_key_path(entity, path)) > 1:
                    errors.append(f'{location}: "{path}" is inside a structure, which competes whole already.')
                elif path in grouped_paths:
                    errors.append(f'{location}: "{path}" is in a group already.')
                grouped_paths.add(path)
        return errors


def _get_instance_key_paths(target: RuleTarget, entity: Entity | None) -> list[KeyPath]:
    if target.path:
        return [to_key_path(entity, path) for path in target.resolve_paths(entity)]
    leaves = entity.get_leaves() if entity else []
    declared_key_paths = {leaf.keys[:length] for leaf in leaves for length in range(1, len(leaf.keys) + 1)}
    return resolve_key_paths(
        target.xpath, ("envelope", "instance", entity.title if entity else "*"), sorted(declared_key_paths)
    )


def _get_event_changes(options: TargetCollections) -> dict[str, tuple[tuple[str, ...], tuple[str, ...]]]:
    """Return the collections to add and to remove for each configured event."""
    return {
        event: (changes.set, (ALL_OTHER_COLLECTIONS,)) if changes.set else (changes.add, changes.remove)
        for event in COLLECTION_EVENTS
        if (changes := getattr(options, to_snake(event)))
    }


def _get_state_collections(states: tuple[str, ...], title: str | None) -> list[str]:
    if not title:
        return ["mdm-content" if state == "mastered" else f"mdm-{state}" for state in states]
    return [f"sm-{title}-{state}" for state in states] + [title] * ("mastered" in states)
