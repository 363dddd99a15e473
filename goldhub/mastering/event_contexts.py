"""The collections and permissions of a merge step's outputs, for each event such as `onMerge`.

Merged, notification and audit documents are derived at query time, so their context can depend only on the event.
"""

from dataclasses import dataclass
from typing import Any

from pydantic.alias_generators import to_snake

from goldhub.common.errors import ProjectError
from goldhub.model.interceptor_chain import InterceptorChain
from goldhub.model.merge_settings import COLLECTION_EVENTS, MergeSettings
from goldhub.model.options.merging import MergeOptions
from goldhub.model.project import Project
from goldhub.model.step import DEFAULT_PERMISSIONS, Step, parse_permissions

_ACTIONS_BY_EVENT = {
    "onMerge": "merge",
    "onArchive": "archive",
    "onNoMatch": "no-action",
    "onNotification": "notify",
    "onAuditing": "audit",
}
_RECORD_EVENTS = ("onArchive", "onNoMatch")
_INTERCEPTORS_OPTION = "customApplyDocumentContextInterceptors"


@dataclass(frozen=True)
class EventContext:
    added_collections: list[str]
    removed_collections: list[str]
    permissions: tuple[tuple[str, str], ...]  # (role, capability) pairs


class _EventDetails(dict[str, Any]):
    """An interceptor's argument, which lacks the keys that differ between the documents of one event."""

    def __missing__(self, key: str) -> Any:
        raise ProjectError(f'"{key}" is not available: the function is called once for each action, not each document.')

    def get(self, key: str, default: Any = None) -> Any:
        return self[key]


def compute_event_contexts(
    project: Project, step: Step | None, settings: MergeSettings, title: str | None
) -> dict[str, EventContext]:
    """Return the context for each event. `title` is the entity type, and `step` is None for Data Hub's defaults."""
    step_collections = step.collections if step and step.type == "merging" else ()
    default_permissions = step.permissions if step else parse_permissions(DEFAULT_PERMISSIONS, "")
    chain = InterceptorChain(project, _INTERCEPTORS_OPTION, settings.context_interceptors)
    contexts = {}
    for event in COLLECTION_EVENTS:
        added, removed = settings.get_collection_changes(event, title)
        permissions = _apply_target_permissions(step, settings, event) if step else default_permissions
        context = EventContext(
            [*added, *step_collections], [name for name in removed if name not in step_collections], permissions
        )
        contexts[event] = _intercept_context(chain, context, event, title) if settings.context_interceptors else context
        if step and event in _RECORD_EVENTS and set(contexts[event].permissions) != set(default_permissions):
            raise ProjectError(
                f"{step.format_location()}: the permissions of {event} cannot be changed, because mastering never "
                "rewrites a record. Set `permissions` in the step that writes the records."
            )
    return contexts


def _apply_target_permissions(step: Step, settings: MergeSettings, event: str) -> tuple[tuple[str, str], ...]:
    """Return the permissions of `event`. As in Data Hub, its `add` list takes the place of the step's `permissions`."""
    if not (changes := getattr(MergeOptions.parse(settings.options).target_permissions, to_snake(event))):
        return step.permissions
    location = step.format_location(f"targetPermissions: {event}")
    added, removed = (parse_permissions(",".join(texts), location) for texts in (changes.add, changes.remove))
    return tuple(
        pair for pair in ((*added, *step.feature_permissions) if added else step.permissions) if pair not in removed
    )


def _intercept_context(chain: InterceptorChain, context: EventContext, event: str, title: str | None) -> EventContext:
    permission_objects = [{"roleName": role, "capability": capability} for role, capability in context.permissions]
    fields = {"collections": list(context.added_collections), "permissions": permission_objects}
    content = _EventDetails(context=_EventDetails(fields))
    result = chain.apply(content, _EventDetails(action=_ACTIONS_BY_EVENT[event]), title or "content")
    match result:
        case {
            "context": {"collections": list(collections), "permissions": list(permissions), **other_fields},
            **other_keys,
        } if not (other_fields or other_keys):
            text = ",".join(f"{item.get('roleName')},{item.get('capability')}" for item in permissions)
            removed = (*context.removed_collections, *context.added_collections)
            return EventContext(
                list(map(str, collections)),
                [name for name in removed if name not in collections],
                parse_permissions(text, f"{_INTERCEPTORS_OPTION}: permissions"),
            )
    raise ProjectError(
        f"{_INTERCEPTORS_OPTION} must return the content object, with changes only to context.collections and "
        "context.permissions."
    )
