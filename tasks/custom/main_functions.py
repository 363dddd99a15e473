"""Build the main function of each step type, operating on content objects."""

from collections.abc import Callable
from typing import Any

from goldhub.common.errors import InputError, UsageError
from goldhub.jobs.content import Content, encode_value, to_content, to_document
from goldhub.jobs.step_context import StepContext
from goldhub.jobs.worker_context import WorkerContext
from goldhub.model.document import Document, WriteInfo
from goldhub.model.envelope import parse_envelope_parts
from goldhub.model.module_loader import wrap_with_argument_binding
from goldhub.tasks.custom import legacy_plugins
from goldhub.tasks.custom.batch import MainFunction


def build_main_function(worker_context: WorkerContext, context: StepContext) -> MainFunction:
    step = worker_context.step
    if step.plugins:
        return MainFunction(legacy_plugins.LegacyPlugins(worker_context.project, step, context).run_main)
    if step.module_path:
        function = wrap_with_argument_binding(worker_context.project.load_function(step.module_path, "main"))

        def call_main(main_input: Any) -> Any:
            named_arguments = {"content": main_input, "options": context.options, "context": context}
            return function(tuple(named_arguments.values()), named_arguments)

        if step.settings.accepts_frame:
            return MainFunction(lambda contents: _call_with_frame(call_main, contents, context, step.entity_type), True)
        return MainFunction(call_main, step.accepts_batch)
    if step.type == "mapping":
        return _build_mapping_main(worker_context, context)
    if step.type == "ingestion":
        return MainFunction(lambda content: _wrap_ingested_content(content, context, step.target_format))
    raise UsageError(f'The {step.type} step "{step.name}" works on stored records only. Run its flow.')


def _wrap_ingested_content(content: Content, context: StepContext, target_format: str) -> Content:
    value = content["value"]
    if target_format in ("text", "binary") or isinstance(value, bytes):
        return content
    headers = content["context"].get("headers") or {}
    if file := context.options.get("file"):
        headers = {"createdUsingFile": file} | headers
    return Content.from_fields(content.position, content | {"value": context.envelope(value, headers)})


def _build_mapping_main(worker_context: WorkerContext, context: StepContext) -> MainFunction:
    from goldhub.tasks.map.mapper import StepMapper

    mapper = StepMapper(worker_context)
    written = WriteInfo(0, worker_context.start_time, context.user)
    variables: dict[str, Any] = {}

    def prepare_variables(contents: list[Content]) -> None:
        variables.update(mapper.compute_variables(contents))

    def map_content(content: Content) -> list[Content]:
        outputs = list(map(to_content, mapper.map_source_document(to_document(content), variables, written)))
        for output in outputs:
            if worker_context.step.keeps_collections and output["uri"] == outputs[0]["uri"]:
                output["context"]["collections"] += content["context"].get("originalCollections", [])
            output["context"] |= {"useContextCollectionsOnly": True, "metadata": content["context"]["metadata"]}
        return outputs

    return MainFunction(map_content, prepare=prepare_variables)


def _call_with_frame(
    call_main: Callable[[Any], Any], contents: list[Content], context: StepContext, entity_type: str | None
) -> list[Content]:
    """Call `call_main` with one row per document, indexed by URI. Each returned row is that URI's new instance."""
    import pandas as pd

    contents_by_uri = {content["uri"]: content for content in contents}
    records = [context.record(content["value"]) for content in contents]
    if not all(isinstance(record, dict) for record in records):
        raise InputError("acceptsFrame needs documents that are objects with properties.")
    frame = call_main(pd.DataFrame(records, pd.Index(contents_by_uri, name="uri"), dtype=object).convert_dtypes())
    if frame is None:
        return []
    if not isinstance(frame, pd.DataFrame) or not all(isinstance(uri, str) for uri in frame.index):
        raise InputError("With acceptsFrame, main must give a DataFrame whose index holds the URIs.")
    outputs = []
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    for uri, row in zip(frame.index, rows, strict=True):
        source = contents_by_uri.get(uri, Content(uri=uri, value=None))
        parts = parse_envelope_parts(Document(uri, *encode_value(source["value"])))
        info = parts["instance"].get("info") if isinstance(parts.get("instance"), dict) else None
        output_entity = entity_type or (
            info if isinstance(info, dict) and info.get("title") in parts["instance"] else None
        )
        record = {name: value for name, value in row.items() if value is not None}
        value = context.envelope(record, parts.get("headers") or None, parts.get("triples") or (), entity=output_entity)
        outputs.append(Content.from_fields(source.position, source | {"value": value}))
    return outputs
