"""Ingestion of each file as one document."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from os.path import commonpath, relpath
from typing import NamedTuple

import numpy as np
import orjson
from lxml import etree

from goldhub.common.errors import InputError
from goldhub.io import json_reader, limits
from goldhub.io.data_sources import translate_decoding_errors
from goldhub.io.file_discovery import InputFile
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.model.document import Chunk, Failure, Stamp
from goldhub.model.envelope import check_uri
from goldhub.model.identifiers import hash_uri
from goldhub.model.xml import json_to_xml, parse_xml, xml_to_json
from goldhub.tasks.ingest.document_stamps import build_source_stamp, build_step_stamp
from goldhub.tasks.ingest.document_uris import build_file_uri
from goldhub.tasks.ingest.settings import IngestSettings

_INITIAL_READ_BYTES = 1 << 16
_FILES_PER_COMMIT = 5_000
_BYTES_PER_COMMIT = 32 * limits.MIB


def build_file_uris(settings: IngestSettings, input_files: Sequence[InputFile]) -> list[str]:
    """Return a URI per file.

    Files with the same base name keep their relative directories; Data Hub would keep only one of them.
    """
    name_counts = Counter(input_file.base_name for input_file in input_files)
    root = commonpath([input_file.name for input_file in input_files]) if len(name_counts) < len(input_files) else ""
    return [
        build_file_uri(
            settings,
            input_file.name,
            input_file.base_name if name_counts[input_file.base_name] == 1 else relpath(input_file.name, root),
        )
        for input_file in input_files
    ]


class _FileContent(NamedTuple):
    name: str
    uri: str
    data: bytes | InputError


def iter_outcomes(
    context: StepRun, settings: IngestSettings, input_files: Sequence[InputFile], uris: Sequence[str]
) -> Iterator[StepOutcome]:
    stamp = build_source_stamp(build_step_stamp(context, settings), settings, settings.id_scheme.source)
    return context.map(partial(_process_batch, settings, stamp), _iter_batches(input_files, uris))


def _iter_batches(input_files: Sequence[InputFile], uris: Sequence[str]) -> Iterator[list[_FileContent]]:
    names_by_uri: dict[str, str] = {}
    batch, size_bytes = [], 0
    for input_file, uri in zip(input_files, uris, strict=True):
        try:
            check_uri(uri)
            if names_by_uri.setdefault(uri, input_file.name) != input_file.name:
                raise InputError(f"{input_file.name} would replace {names_by_uri[uri]}: both have the URI {uri}.")
            data = _read_file(input_file)
            batch.append(_FileContent(input_file.name, uri, data))
            size_bytes += len(data)
        except InputError as error:
            batch.append(_FileContent(input_file.name, uri, error))
        if len(batch) == _FILES_PER_COMMIT or size_bytes > _BYTES_PER_COMMIT:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch


def _read_file(input_file: InputFile) -> bytes:
    with input_file.open() as stream:
        data = stream.read(_INITIAL_READ_BYTES)
        # reading up to the limit at once would allocate that much for every small file
        if len(data) == _INITIAL_READ_BYTES:
            data += stream.read(limits.MAX_DOCUMENT_BYTES)
    if len(data) > limits.MAX_DOCUMENT_BYTES:
        raise InputError(f"{limits.TOO_LARGE_MESSAGE}.")
    return data


def _process_batch(settings: IngestSettings, stamp: Stamp, files: Sequence[_FileContent]) -> StepOutcome:
    rows, failures = [], []
    for position, (name, uri, data) in enumerate(files):
        try:
            if isinstance(data, InputError):
                raise data
            rows.append((uri, name, *_convert_content(name, data, settings, stamp.format)))
        except InputError as error:
            message = str(error) if name in str(error) else f"{name}: {error}"
            failures.append(Failure(position, uri, type(error).__name__, message))
    columns = zip(("uri", "file", "content", "body"), map(list, zip(*rows, strict=True)), strict=False)
    chunk = Chunk.from_columns(stamp, **dict(columns)) if rows else None
    return StepOutcome(np.array([hash_uri(file.uri) for file in files], np.int64), chunk, failures)


def _convert_content(
    name: str, data: bytes, settings: IngestSettings, target_format: str
) -> tuple[str | None, bytes | None]:
    """Return the instance as JSON text, and the body bytes if the document is not stored as that JSON."""
    if target_format == "binary":
        return None, data
    read_options = settings.read_options.apply_byte_order_mark(data)
    encoding = read_options.encoding
    if settings.format == "xml" and target_format != "text" and not encoding:
        return _convert_xml(data, target_format)
    with translate_decoding_errors(name, read_options):
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    if target_format == "text":
        return None, text.encode()
    if settings.format == "xml":
        return _convert_xml(text, target_format)
    content = json_reader.validate_json_document(name, text) if settings.format == "json" else _to_json_string(text)
    if target_format == "xml":
        try:
            json_to_xml(orjson.loads(content))  # validate now, because the XML is rendered on read
        except orjson.JSONDecodeError as error:
            raise InputError(f"it cannot be written as XML: {error.msg}.") from None
    return content, None


def _to_json_string(text: str) -> str:
    return orjson.dumps(text.replace("\0", "")).decode()


def _convert_xml(source: bytes | str, target_format: str) -> tuple[str, bytes | None]:
    root = parse_xml(source)
    body = etree.tostring(root, encoding="utf-8") if target_format == "xml" else None
    try:
        return orjson.dumps(xml_to_json(root)).decode(), body
    except orjson.JSONEncodeError:
        raise InputError(f"{limits.TOO_DEEP_MESSAGE}.") from None
