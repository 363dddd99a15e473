"""An entity type's match and merge rules, as the hub stores them.

They are stored so that a steward action or a single-record match uses the rules of the last flow.
"""

from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any

from pydantic import TypeAdapter

from goldhub.common.errors import ProjectError
from goldhub.mastering.event_contexts import compute_event_contexts
from goldhub.model.auto_settings import AutoSettings
from goldhub.model.entity import Entity, LeafProperty
from goldhub.model.fingerprints import compute_digest, get_effective_options, hash_modules
from goldhub.model.match_settings import MatchSettings
from goldhub.model.merge_settings import MergeSettings
from goldhub.model.project import Project
from goldhub.model.query import MATCH_ALL, And, Collections, Or, Query, parse_query
from goldhub.model.references import list_join_properties
from goldhub.model.rule_target import RuleTarget
from goldhub.model.step import Step, group_permissions_by_role
from goldhub.store.tables.mastering import MergeRules
from goldhub.store.visibility import EVENT_PERMISSIONS_KEY

_SURVIVORSHIP_VERSION = 2  # raised when the same rules select other values, so that stored entities are merged again


@cache
def _get_entity_adapter() -> TypeAdapter[Entity | None]:
    return TypeAdapter(Entity | None)


def _parse_settings(step: Step, settings_class: Any, entity: Entity | None) -> Any:
    try:
        settings = settings_class.from_options(step.options)
        errors = settings.find_errors(entity)
    except ProjectError as error:
        errors = str(error).splitlines()
    if errors:
        raise ProjectError("\n".join(f"{step.format_location()}: {message}" for message in errors))
    return settings


def include_archived_collection(query: Query, entity: Entity | None) -> Query:
    """Extend `query` to the type's archived collection, where an earlier hub moved the records that it merged."""
    match query:
        case Collections(names) if entity and {entity.title, f"sm-{entity.title}-mastered"} & set(names):
            return Collections((*names, f"sm-{entity.title}-archived"))
        case And(parts) | Or(parts):
            return type(query)(tuple(include_archived_collection(part, entity) for part in parts))
    return query


@dataclass(frozen=True)
class MatchRules:
    """`stored` is Mastering.match_step. It is empty until a match step has run."""

    stored: dict[str, Any]

    @classmethod
    def from_step(cls, step: Step, entity: Entity | None, formats: list[str]) -> MatchRules:
        if _parse_settings(step, MatchSettings, entity).auto:
            if not entity:
                raise ProjectError(f"{step.format_location()} needs a targetEntityType, or matchRulesets.")
            settings = AutoSettings.from_options(step.options.get("auto"), step.format_location("auto"))
            settings.check_columns([leaf.path for leaf in entity.get_leaves()], step.format_location("auto"))
        names = {"name": step.name, "flow": step.flow_name}
        return cls(
            names | {"options": get_effective_options(step), "entity": entity and asdict(entity), "formats": formats}
        )

    @cached_property
    def entity(self) -> Entity | None:
        return _get_entity_adapter().validate_python(self.stored.get("entity"))

    @cached_property
    def leaves(self) -> dict[str, LeafProperty]:
        return {leaf.path: leaf for leaf in self.entity.get_leaves()} if self.entity else {}

    @property
    def options(self) -> dict[str, Any]:
        return self.stored.get("options", {})

    @cached_property
    def settings(self) -> MatchSettings:
        return MatchSettings.from_options(self.options)

    @cached_property
    def xpaths(self) -> dict[str, RuleTarget]:
        return self.settings.get_xpath_targets(self.entity)

    @cached_property
    def query(self) -> Query:
        query = parse_query(text) if (text := self.options.get("sourceQuery")) else MATCH_ALL
        return include_archived_collection(query, self.entity)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the settings that determine links, excluding modules and lookup documents."""
        options = {key: value for key, value in self.options.items() if not key.startswith("source")}
        return compute_digest(options, self.stored.get("entity"))


@dataclass(frozen=True)
class MergeConfig:
    stored: MergeRules

    @classmethod
    def from_step(cls, project: Project, step: Step | None, entity: Entity | None, record_format: str) -> MergeConfig:
        """Return the merge rules of `step`, or Data Hub's defaults if it is None, for records in `record_format`."""
        settings = _parse_settings(step, MergeSettings, entity) if step else MergeSettings.from_options({})
        title = entity.title if entity and (not step or step.entity_type) else None
        if entity:
            entity = replace(entity, join_properties=list_join_properties(entity.title, project.entities))
        contexts = compute_event_contexts(project, step, settings, title)
        permissions = {event: group_permissions_by_role(context.permissions) for event, context in contexts.items()}
        has_event_permissions = any(value != permissions["onNoMatch"] for value in permissions.values())
        fields: dict[str, Any] = {
            "options": (get_effective_options(step) if step else {})
            | ({EVENT_PERMISSIONS_KEY: permissions} if has_event_permissions else {}),
            "collections": {
                event: [context.added_collections, context.removed_collections] for event, context in contexts.items()
            },
            "info": {"title": entity.title, "version": entity.version} if entity else {},
            "entity": entity and asdict(entity),
            "permissions": permissions["onMerge"],
            "format": record_format,
        }
        rules_id = compute_digest(fields, settings.modules and hash_modules(project), _SURVIVORSHIP_VERSION)
        return cls(MergeRules(id=rules_id, **fields))

    @cached_property
    def entity(self) -> Entity | None:
        return _get_entity_adapter().validate_python(self.stored.entity)

    @cached_property
    def settings(self) -> MergeSettings:
        return MergeSettings.from_options(self.stored.options)
