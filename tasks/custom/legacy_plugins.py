"""Data Hub 4's input and harmonize flows, whose plugins together form one step's main function."""

from collections.abc import Callable
from typing import Any

from goldhub.jobs.content import Content
from goldhub.jobs.step_context import StepContext
from goldhub.model.module_loader import find_function, wrap_with_argument_binding
from goldhub.model.project import Project
from goldhub.model.step import Step


class LegacyPlugins:
    """Runs a flow's plugins. A missing or empty plugin behaves like Data Hub's template."""

    def __init__(self, project: Project, step: Step, context: StepContext) -> None:
        self._context, self._is_harmonize_flow = context, step.type == "custom"
        self._functions: dict[str, Callable[..., Any]] = {}
        for name, path in step.plugins.items():
            if path and (function := load_plugin(project, path, name)):
                self._functions[name] = wrap_with_argument_binding(function)

    def collect_ids(self) -> list[str]:
        options = self._context.options
        if "collect" in self._functions:
            return [str(item_id) for item_id in self._call_plugin("collect", options) or ()]
        return self._context.uris(options["sourceQuery"])

    def run_main(self, content: Content) -> Content | None:
        item_id, options = content["uri"], dict(self._context.options)
        raw_arguments = () if self._is_harmonize_flow else (content["value"],)
        if "main" in self._functions:
            envelope = self._call_plugin("main", item_id, *raw_arguments, options)
        else:
            envelope = self._build_envelope(item_id, raw_arguments, options)
        if envelope is not None and "write" in self._functions:
            return self._call_plugin("write", item_id, envelope, options)
        return None if envelope is None else Content(content, value=envelope)

    def _build_envelope(self, item_id: str, raw_arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        context = self._context
        if "createContent" in self._functions:
            instance = self._call_plugin("createContent", item_id, *raw_arguments, options)
        else:
            instance = raw_arguments[0] if raw_arguments else context.record(context.document(item_id))
        if instance is None:
            return None
        headers = self._call_plugin("createHeaders", item_id, instance, options) or {}
        triples = self._call_plugin("createTriples", item_id, instance, headers, options) or ()
        if not isinstance(instance, dict):
            return context.envelope(instance, headers, triples)
        is_typed = "$type" in instance and "$version" in instance
        info = {"title": str(instance["$type"]), "version": str(instance["$version"])} if is_typed else None
        properties = (
            _to_canonical_instance(instance)
            if is_typed
            else {key: value for key, value in instance.items() if key != "$attachments"}
        )
        return context.envelope(properties, headers, triples, instance.get("$attachments"), info)

    def _call_plugin(self, name: str, *arguments: Any) -> Any:
        """Call the plugin `name`, if defined. The last of `arguments` is always the options."""
        function = self._functions.get(name)
        return function and function(arguments, {"options": arguments[-1], "context": self._context})


def load_plugin(project: Project, path: str, name: str) -> Callable[..., Any] | None:
    """Load the function `name` from the module at `path`. Only a module that defines nothing may omit it."""
    module = project.load_module(path)
    if not any(getattr(value, "__module__", "") == module.__name__ for value in vars(module).values()):
        return find_function(module, name)
    return project.load_function(path, name)


def _to_canonical_instance(value: Any) -> Any:
    """Return the instance without its `$` metadata keys, with each nested instance wrapped in its type name."""

    def convert_item(child: Any) -> Any:
        if isinstance(child, list):
            return list(map(convert_item, child))
        if isinstance(child, dict) and "$type" in child:
            return {child["$type"]: child.get("$ref") or _to_canonical_instance(child)}
        return child

    return {
        key: convert_item(child) for key, child in value.items() if key not in ("$type", "$version", "$attachments")
    }
