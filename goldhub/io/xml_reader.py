"""Reader for XML records: the repeated children of the root or of a wrapper element, or else the root itself."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO

import orjson
from lxml import etree

from goldhub.common.errors import InputError
from goldhub.io import limits
from goldhub.io.nested_records import JsonRecords, ReaderEvent, is_record_id_key
from goldhub.io.row_batches import FailedRow, ReadOptions
from goldhub.model.xml import Element, element_to_json, get_local_name

_BLOCK_BYTES = limits.MIB


def read_xml(file: str, stream: IO[bytes], options: ReadOptions) -> Iterator[ReaderEvent]:
    parse_states = _parse_incrementally(file, stream, options)
    root, is_finished = next(parse_states)
    container, tag = (None, "") if options.record_path else _find_record_container(root)
    if options.record_path and options.record_path != ".":
        path = "/".join(f"{{*}}{name}" for name in re.findall(r"[\w-]+", options.record_path)) or "{*}-"
        while (record := root.find(path)) is None and not is_finished:
            root, is_finished = next(parse_states)
        if record is None:
            raise InputError(f'{file} has no element at the record path "{options.record_path}" below its root.')
        container, tag = record.getparent(), record.tag
    elif container is not None and container is not root:
        yield f"{file}: the records are the <{get_local_name(tag)}> elements in <{get_local_name(container.tag)}>."
    buffered_bytes = 0
    for _, is_complete in chain([(root, is_finished)], parse_states):
        buffered_bytes += _BLOCK_BYTES
        element_count = 1 if container is None else len(container)
        if complete_count := max(element_count - (not is_complete), 0):  # the last element may be incomplete
            yield from _convert_elements(file, [root] if container is None else container[:complete_count], tag)
            if container is not None:
                del container[:complete_count]
            buffered_bytes = 0
        if buffered_bytes > limits.MAX_DOCUMENT_BYTES:
            raise InputError(f"{file} has an element that cannot be read: {limits.TOO_LARGE_MESSAGE}.")
    if options.record_path and container is not None:  # the path may lead through several parents
        yield from _convert_elements(file, root.findall(path), tag)


def _parse_incrementally(file: str, stream: IO[bytes], options: ReadOptions) -> Iterator[tuple[Element, bool]]:
    """Yield the root element after each parsed block, and whether the document is complete."""
    stream = options.to_utf8_stream(stream)  # libxml2 and Python use different encoding names
    parser_options = {"encoding": options.encoding and "utf-8", "resolve_entities": "internal"}
    root, first_block = None, stream.read(_BLOCK_BYTES)
    try:
        # Filtering on the root tag avoids an event for each element.
        tag = next(etree.iterparse(io.BytesIO(first_block), ["start"], **parser_options))[1].tag
        parser = etree.XMLPullParser(["start"], tag=tag, remove_comments=True, remove_pis=True, **parser_options)
        for block in chain([first_block], iter(partial(stream.read, _BLOCK_BYTES), b"")):
            parser.feed(block)
            for _, element in parser.read_events():
                root = element if root is None else root
            if root is not None and len(block) == _BLOCK_BYTES:
                yield root, False
        yield parser.close(), True
    except etree.XMLSyntaxError as error:
        if error.code == etree.ErrorTypes.ERR_INVALID_ENCODING:
            raise UnicodeError(error.msg) from error
        raise InputError(f"{file} is not well-formed XML within our limits: {error.msg}.") from error


def _is_structured(element: Element) -> bool:
    return bool(len(element) or (element.attrib and not (element.text or "").strip()))


def _find_record_container(element: Element) -> tuple[Element | None, str]:
    """Return the element that contains the records and their tag, or (None, "") if `element` is itself a record."""
    structured_children = [child for child in element if _is_structured(child)]
    scalar_tags = [child.tag for child in element if not _is_structured(child)]
    if not structured_children or any(is_record_id_key(get_local_name(name)) for name in scalar_tags):
        return None, ""
    tag, count = Counter(structured_child.tag for structured_child in structured_children).most_common(1)[0]
    if count > 1:
        return (element, tag) if count > len(scalar_tags) else (None, "")
    if any(is_record_id_key(get_local_name(name)) for name in element.attrib):
        return None, ""
    container, record_tag = _find_record_container(max(structured_children, key=len))
    if container is not None and len(container) >= len(element):
        return container, record_tag
    return (element, tag) if len(element) == 1 else (None, "")


def _convert_elements(file: str, elements: list[Element], tag: str) -> Iterator[ReaderEvent]:
    lines, texts = [], []
    for element in elements:
        if tag and element.tag != tag:
            if _is_structured(element):
                yield f"{file}: <{get_local_name(element.tag)}> is not read as a record; <{get_local_name(tag)}> is."
            continue
        try:
            texts.append(orjson.dumps(element_to_json(element) or {}).decode())
            lines.append(element.sourceline)
        except orjson.JSONEncodeError:
            yield FailedRow(file, element.sourceline, limits.TOO_DEEP_MESSAGE)
    yield JsonRecords(file, lines, texts)
