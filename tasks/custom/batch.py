"""Run one batch through a step's code, in Data Hub's order: hook, interceptors, main, interceptors, hook."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from goldhub.common.errors import GoldhubError, InputError, ServiceError
from goldhub.jobs.content import Content, get_content_uri, normalize_collections, to_document, to_permission_objects
from goldhub.jobs.context import StepStopped
from goldhub.jobs.step_context import StepContext
from goldhub.jobs.worker_context import WorkerContext
from goldhub.model.database import Database
from goldhub.model.document import Document, Failure
from goldhub.model.envelope import split_envelope
from goldhub.model.module_loader import describe_user_error, wrap_with_argument_binding
from goldhub.model.step import group_permissions_by_role


@dataclass(frozen=True)
class MainFunction:
    call: Callable[[Any], Any]
    """Given a content object, or with `takes_batch` a list of them. Gives none, one or several."""
    takes_batch: bool = False
    prepare: Callable[[list[Content]], None] | None = None


@dataclass(frozen=True)
class StepOutput:
    uri: str
    document: Document | None
    """None deletes the URI."""
    database: Database
    position: int | None
    """The item that it was made from, when that can be told."""
    source_uri: str | None = None
    """For an item that is only an id: the source document that was read for it."""
    provenance: Any = None


@dataclass
class BatchOutputs:
    outputs: list[StepOutput] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    skipped_positions: list[int] = field(default_factory=list)
    """Items for which main gave nothing."""

    @property
    def documents(self) -> list[Document]:
        return [output.document for output in self.outputs if output.document]

    def append_batch(self, other: BatchOutputs, start: int) -> None:
        """Append a batch whose first item is at `start`."""
        self.outputs += [
            output if output.position is None else replace(output, position=output.position + start)
            for output in other.outputs
        ]
        self.failures += [replace(failure, position=failure.position + start) for failure in other.failures]
        self.skipped_positions += [position + start for position in other.skipped_positions]


class Extensions:
    """A step's hook and interceptors. Loading fails for a module that has not been ported to Python."""

    def __init__(self, worker_context: WorkerContext, context: StepContext) -> None:
        step, self._context = worker_context.step, context
        self._calls: dict[bool, list[Callable[[list[Content], list[str]], Any]]] = {True: [], False: []}
        self._named_arguments = {
            "options": context.options,
            "context": context,
            "flowName": step.flow_name,
            "stepNumber": step.number,
            "step": {"name": step.name, "stepDefinitionType": step.type, "options": context.options},
        }
        for interceptor in step.interceptors:
            function = worker_context.project.load_function(interceptor.path, "main")
            self._calls[interceptor.when == "beforeMain"].append(
                self._bind_function(function, interceptor.vars, is_interceptor=True)
            )
        if hook := step.hook:
            calls = self._calls[hook.run_before]
            bound_hook = self._bind_function(
                worker_context.project.load_function(hook.module, "main"), hook.parameters, is_interceptor=False
            )
            calls.insert(0 if hook.run_before else len(calls), bound_hook)

    def has_calls(self, *, before: bool) -> bool:
        return bool(self._calls[before])

    def run(self, contents: list[Content], uris: list[str], *, before: bool) -> None:
        for call in self._calls[before]:
            call(contents, uris)

    def _bind_function(
        self, function: Callable[..., Any], parameters: dict[str, Any], is_interceptor: bool
    ) -> Callable[[list[Content], list[str]], Any]:
        call, options = wrap_with_argument_binding(function), self._context.options

        def call_extension(contents: list[Content], uris: list[str]) -> Any:
            if is_interceptor:
                return call((contents, options), self._named_arguments | {"contentArray": contents} | parameters)
            return call(
                (uris, contents, options), self._named_arguments | {"uris": uris, "content": contents} | parameters
            )

        return call_extension


class BatchRunner:
    def __init__(self, worker_context: WorkerContext, context: StepContext, inputs: list[Content]) -> None:
        self._reader, self._step, self._context, self._inputs = (
            worker_context.reader,
            worker_context.step,
            context,
            inputs,
        )
        self._uris = [content["uri"] for content in inputs]
        self._original_collections = {
            content.position: content["context"].get("originalCollections", [])
            for content in (inputs if worker_context.step.keeps_collections else ())
        }
        self._failures: dict[int, Failure] = {}
        self._source_uris: dict[int | None, str | None] = {}
        self._permissions = to_permission_objects(group_permissions_by_role(worker_context.step.permissions))
        self._collections = worker_context.step.collections

    def run_step(self, main: MainFunction, extensions: Extensions) -> BatchOutputs:
        outputs: list[StepOutput] = []
        inputs = self._inputs
        self._context.queued_changes.clear()
        self._initialize_output_contexts()
        with self._record_failures(None):
            extensions.run(inputs, self._uris, before=True)
            inputs = self._assign_positions(inputs, None)
            if main.prepare:
                main.prepare(inputs)
            side_outputs = self._drain_queued_changes(None)
            if main.takes_batch:
                main_outputs = self._call_main(main, inputs, None)
            else:
                main_outputs = [
                    main_output
                    for content in inputs
                    for main_output in self._call_main(main, content, content.position)
                ]
            if len(self._failures) < len(self._uris):
                extensions.run(main_outputs, self._uris, before=False)
            for content in (
                *side_outputs,
                *self._assign_positions(main_outputs, None),
                *self._drain_queued_changes(None),
            ):
                with self._record_failures(content.position):
                    outputs.append(self._build_output(content))
        if len(self._failures) == len(self._uris):
            outputs = []
        outputs = [output for output in outputs if output.position not in self._failures]
        handled_positions = {output.position for output in outputs} | self._failures.keys()
        if main.takes_batch and None in handled_positions:
            handled_positions = set(range(len(self._uris)))
        skipped_positions = (
            []
            if self._step.settings.step_update
            else [position for position in range(len(self._uris)) if position not in handled_positions]
        )
        return BatchOutputs(
            outputs, [self._failures[position] for position in sorted(self._failures)], skipped_positions
        )

    def run_extensions(self, extensions: Extensions, *, before: bool) -> BatchOutputs:
        """Run only the hook and interceptors, for a step that cannot accept their edits."""
        outputs = []
        with self._record_failures(None):
            original_documents = list(map(to_document, self._inputs))
            extensions.run(self._inputs, self._uris, before=before)
            if list(map(to_document, self._inputs)) != original_documents:
                raise InputError(
                    "its hook or interceptor edits documents, which a match or merge step cannot keep. "
                    "Move the edit to a custom step or a custom merge rule."
                )
            outputs = [self._build_output(content) for content in self._drain_queued_changes(None)]
        return BatchOutputs(outputs, list(self._failures.values()))

    def _initialize_output_contexts(self) -> None:
        """Apply the step's collection and permission settings to the inputs, for code that returns its input."""
        for content in self._inputs:
            context = content["context"]
            context["collections"] = list(self._original_collections.get(content.position, []))
            if self._step.settings.permissions or not context.get("permissions"):
                context["permissions"] = [dict(permission) for permission in self._permissions]

    def _call_main(self, main: MainFunction, main_input: Any, position: int | None) -> list[Content]:
        self._context.first_read_uri = None
        with self._record_failures(position):
            outputs = [*self._assign_positions(main.call(main_input), position), *self._drain_queued_changes(position)]
            self._source_uris[position] = self._context.first_read_uri
            for content in outputs:
                context = content["context"] = dict(content.get("context") or {})
                if not context.get("useContextCollectionsOnly"):
                    original_collections = self._original_collections.get(content.position, [])
                    context["collections"] = normalize_collections(
                        [*self._collections, *normalize_collections(context.get("collections")), *original_collections]
                    )
            return outputs
        self._context.queued_changes.clear()
        return []

    def _drain_queued_changes(self, position: int | None) -> list[Content]:
        queued = [Content.from_fields(position, content) for content in self._context.queued_changes]
        self._context.queued_changes.clear()
        return queued

    def _assign_positions(self, result: Any, position: int | None) -> list[Content]:
        """Convert the `result` of the step's code to content objects that have their input's position."""
        contents = []
        for content in _to_content_list(result):
            if not isinstance(content, Mapping):
                raise InputError(f"The step's code must give content objects, not a {type(content).__name__}.")
            input_position = position if position is not None else getattr(content, "position", None)
            if input_position is None and content.get("uri") in self._uris:
                input_position = self._uris.index(content["uri"])
            contents.append(Content.from_fields(input_position, content))
        return contents

    def _build_output(self, content: Content) -> StepOutput:
        database = content.get("database") or self._step.target_database
        uri, document = get_content_uri(content), None
        if not content.get("$delete"):
            document = to_document(content)
            document.permissions = document.permissions or group_permissions_by_role(self._step.permissions)
            if feature_permissions := self._step.feature_permissions:
                pairs = [(role, item) for role, capabilities in document.permissions.items() for item in capabilities]
                document.permissions = group_permissions_by_role((*pairs, *feature_permissions))
            if content.get("value") is None:
                if not (stored := self._reader.read_document(uri, database)):
                    raise InputError(f'"{uri}" has no value, and there is no such document to update.')
                document.value, document.format = stored.value, stored.format
                document.properties, document.quality = stored.properties, stored.quality
            elif isinstance(content["value"], str):
                split_envelope(document, database)  # validates text whose URI declares it JSON or XML
        source_uri = self._source_uris.get(content.position)
        return StepOutput(uri, document, database, content.position, source_uri, content.get("provenance"))

    @contextmanager
    def _record_failures(self, position: int | None) -> Iterator[None]:
        """Record an exception as a failure of the item at `position`, or of the whole batch if it is None."""
        try:
            yield
        except StepStopped, ServiceError:
            raise
        except (Exception, SystemExit) as error:
            stack = None if isinstance(error, GoldhubError) else "".join(traceback.format_exception(error))
            for failed_position in range(len(self._uris)) if position is None else [position]:
                failure = Failure(
                    failed_position,
                    self._uris[failed_position],
                    type(error).__name__,
                    describe_user_error(error),
                    stack=stack,
                )
                self._failures.setdefault(failed_position, failure)


def _to_content_list(result: Any) -> Sequence[Any]:
    if result is None:
        return []
    is_iterable = isinstance(result, Iterable) and not isinstance(result, Mapping | str | bytes)
    return [content for content in result if content is not None] if is_iterable else [result]
