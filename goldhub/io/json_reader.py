"""Reader for JSON records: an array, JSON Lines, one object, or an array inside a wrapper object."""

import io
import json
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import orjson

from goldhub.common import exact_json
from goldhub.common.errors import InputError
from goldhub.io import limits
from goldhub.io.nested_records import JsonRecords, ReaderEvent, is_record_id_key
from goldhub.io.row_batches import FailedRow, ReadOptions

_BUFFER_CHARACTERS = limits.MIB
_WHITESPACE = re.compile(r"\s*")
_WRAPPER_KEYS = {"data", "records", "results", "items", "rows", "value", "entries", "features", "hits"}
# Python writes NaN for a missing number; PostgreSQL holds neither NUL nor half a surrogate pair.
_NEEDS_SANITIZING = re.compile(r"NaN|Infinity|\\u0000|\\u[dD][89a-fA-F]")
_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*"|NaN|-?Infinity')


class _ParsedValue(NamedTuple):
    line: int
    value: Any
    text: str  # sanitized for storage


def _open_text(stream: IO[bytes], options: ReadOptions) -> IO[str]:
    return io.TextIOWrapper(stream, options.encoding or "utf-8")


def _is_strict_json(texts: list[str]) -> bool:
    """Return whether all `texts` are strict JSON that needs no sanitizing."""
    try:
        deque(map(orjson.loads, texts), 0)
    except orjson.JSONDecodeError:
        return False
    return r"\u0000" not in "".join(texts)


def _sanitize_json(text: str) -> str:
    return _TOKENS.sub(_sanitize_token, text) if _NEEDS_SANITIZING.search(text) else text


def _sanitize_token(token: re.Match[str]) -> str:
    if not token[0].startswith('"'):
        return "null"
    return json.dumps(re.sub("[\ud800-\udfff]", "\ufffd", json.loads(token[0])).replace("\0", ""))


def read_json_lines(file: str, stream: IO[bytes], options: ReadOptions) -> Iterator[ReaderEvent]:
    cursor = _JsonCursor(file, _open_text(stream, options))
    if options.record_path not in (None, "."):
        yield from _parse_at_path(cursor, options.record_path or "")
    elif cursor.is_at_record_array():  # an array, regardless of the extension
        yield from _parse_values(cursor)
    else:
        yield from _parse_lines(cursor)


def validate_json_document(file: str, text: str) -> str:
    """Validate that `text` is one JSON value within the nesting limit, and return it sanitized for storage."""
    try:
        value = exact_json.decode_numbers_as_text(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}: it is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise InputError(f"{file}: {limits.TOO_DEEP_MESSAGE}.") from None
    if text.count("{") + text.count("[") > limits.MAX_NESTING_DEPTH and _is_too_deep(value):
        raise InputError(f"{file}: {limits.TOO_DEEP_MESSAGE}.")
    return _sanitize_json(text.strip())


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.MAX_NESTING_DEPTH):
        members = (
            container.values() if isinstance(container, dict) else container
            for container in level
            if isinstance(container, dict | list)
        )
        level = [member for container in members for member in container]
    return bool(level)


def _parse_lines(cursor: _JsonCursor) -> Iterator[ReaderEvent]:
    for first_line, lines in cursor.iter_line_blocks():
        texts = list(map(str.strip, lines))
        line_numbers = [line_number for line_number, text in enumerate(texts, first_line) if text]
        texts = list(filter(None, texts))
        if _is_strict_json(texts):
            yield JsonRecords(cursor.file, line_numbers, texts)
        else:
            yield from _parse_lines_individually(cursor.file, zip(line_numbers, texts, strict=True))


def _parse_lines_individually(file: str, lines: Iterable[tuple[int, str]]) -> Iterator[ReaderEvent]:
    for line_number, line in lines:
        if text := line.removeprefix("\ufeff").strip():
            try:
                exact_json.decode_numbers_as_text(text)
                yield JsonRecords(file, [line_number], [_sanitize_json(text)])
            except json.JSONDecodeError as error:
                yield FailedRow(file, line_number, f"it is not valid JSON: {error.msg} (column {error.colno})", text)
            except RecursionError:
                yield FailedRow(file, line_number, limits.TOO_DEEP_MESSAGE)


def read_json(file: str, stream: IO[bytes], options: ReadOptions) -> Iterator[ReaderEvent]:
    cursor = _JsonCursor(file, _open_text(stream, options))
    if not cursor.peek_character():
        raise InputError(f"{file} is empty.")
    if options.record_path:
        yield from _parse_at_path(cursor, options.record_path)
    elif cursor.is_json_lines():
        yield from _parse_lines(cursor)
    else:
        yield from _parse_values(cursor)


def _parse_at_path(cursor: _JsonCursor, record_path: str) -> Iterator[ReaderEvent]:
    """Yield the objects at the dotted `record_path` of each top-level value. An array on the path is expanded."""
    is_path_found = False

    def parse_value(remaining_path: str) -> Iterator[ReaderEvent]:
        nonlocal is_path_found
        character = cursor.peek_character()
        if not remaining_path and character in ("[", "{"):
            is_path_found = True
            yield from _parse_array(cursor) if character == "[" else [cursor.read_record()]
        elif character == "[":
            for _ in cursor.iter_members("[]"):
                yield from parse_value(remaining_path)
        elif character == "{":
            for _ in cursor.iter_members("{}"):
                prefix = f"{cursor.read_key().value}."
                if remaining_path.startswith(prefix):
                    yield from parse_value(remaining_path.removeprefix(prefix))
                else:
                    cursor.read_value()
        else:
            cursor.read_value()

    try:
        while cursor.peek_character():
            yield from parse_value("" if record_path == "." else f"{record_path}.")
    except RecursionError:
        raise InputError(f"{cursor.file}, line {cursor.line}: {limits.TOO_DEEP_MESSAGE}.") from None
    if not is_path_found:
        raise InputError(f'{cursor.file} has no array or object at the record path "{record_path}".')


def _parse_values(cursor: _JsonCursor) -> Iterator[ReaderEvent]:
    while character := cursor.peek_character():
        if character == "[":
            yield from _parse_array(cursor)
        elif character == "{":
            yield from _parse_object(cursor)
        else:
            raise cursor.make_syntax_error("expected an object or an array")


def _parse_array(cursor: _JsonCursor) -> Iterator[JsonRecords]:
    for _ in cursor.iter_members("[]"):
        yield cursor.read_buffered_items() or cursor.read_record()


def _parse_object(cursor: _JsonCursor) -> Iterator[ReaderEvent]:
    """Yield the object as one record, or the records that it wraps.

    An object larger than the buffer is parsed member by member to decide.
    """
    line, parsed = cursor.line, cursor.peek_value()
    path = _find_records_path(parsed.value) if parsed else None
    if parsed and path is None:
        yield cursor.read_record()
    elif text := (yield from _unwrap_records(cursor, path)):
        yield JsonRecords(cursor.file, [line], [text])


def _unwrap_records(cursor: _JsonCursor, path: list[str] | None) -> Generator[ReaderEvent, None, str | None]:
    """Yield the records at `path`, or in the first candidate array.

    If there are none, return the text of the object.
    """
    members, unwrapped = [], False
    for _ in cursor.iter_members("{}"):
        key = cursor.read_key()
        if path:
            may_hold_records = key.value == path[0]
        else:
            may_hold_records = not unwrapped and (key.value.lower() in _WRAPPER_KEYS or cursor.is_at_large_value())
        if may_hold_records and (cursor.is_at_record_array() or (path and cursor.peek_character() == "[")):
            yield f'{cursor.file}: the records are those under "{key.value}". `record_path=` names others.'
            yield from _parse_array(cursor)
            text = None
        elif may_hold_records and cursor.peek_character() == "{":
            text = yield from _unwrap_records(cursor, path and path[1:])
        else:
            text = cursor.read_value().text
        unwrapped = unwrapped or text is None
        members.append(f"{key.text}:{text}")
    return None if unwrapped else "{" + ",".join(members) + "}"


def _find_records_path(value: dict[str, Any]) -> list[str] | None:
    """Return the key path to the record array, or None if `value` is itself a record."""
    if any(is_record_id_key(key) for key in value):
        return None
    array_lengths = {k: len(v) for k, v in value.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    if array_lengths:
        key = max(array_lengths, key=array_lengths.__getitem__)
        return [key] if key.lower() in _WRAPPER_KEYS or array_lengths[key] >= len(value) else None
    for key, member in value.items():
        is_wrapper = isinstance(member, dict) and (len(value) == 1 or key.lower() in _WRAPPER_KEYS)
        if is_wrapper and (subpath := _find_records_path(member)):
            return [key, *subpath]
        if member == [] and key.lower() in _WRAPPER_KEYS:  # an empty result set
            return [key]
    return None


class _JsonCursor:
    """A sliding buffer over JSON text, which grows only to hold one record."""

    def __init__(self, file: str, stream: IO[str]) -> None:
        self.file, self.line = file, 1
        self._stream, self._offset = stream, 0
        self._buffer = stream.read(_BUFFER_CHARACTERS).removeprefix("\ufeff")
        self._last_split_buffer = ""  # the last buffer on which a bulk split was attempted

    def _fill_buffer(self) -> bool:
        data = self._stream.read(max(_BUFFER_CHARACTERS, len(self._buffer) - self._offset))
        if data:
            self._buffer, self._offset = self._buffer[self._offset :] + data, 0
        return bool(data)

    def _advance_to(self, offset: int) -> None:
        self.line += self._buffer.count("\n", self._offset, offset)
        self._offset = offset

    def make_syntax_error(self, cause: str, line_offset: int = 0) -> InputError:
        return InputError(f"{self.file}, line {self.line + line_offset}: it is not valid JSON: {cause}.")

    def peek_character(self) -> str:
        """Return the next non-whitespace character, or "" at the end of the input."""
        while True:
            self._advance_to(_WHITESPACE.match(self._buffer, self._offset).end())  # type: ignore[union-attr]
            if self._offset < len(self._buffer) or not self._fill_buffer():
                return self._buffer[self._offset : self._offset + 1]

    def require_character(self, character: str) -> None:
        if self.peek_character() != character:
            raise self.make_syntax_error(
                f"expected {character}" if self.peek_character() else "the file ends too early"
            )
        self._offset += 1

    def iter_members(self, brackets: str) -> Iterator[None]:
        """Yield once at each member of an array or object. The caller must consume the member."""
        self.require_character(brackets[0])
        while self.peek_character() != brackets[1]:
            yield
            if self.peek_character() != brackets[1]:
                self.require_character(",")
        self.require_character(brackets[1])

    def is_at_record_array(self) -> bool:
        if self.peek_character() == "[" and len(self._buffer) - self._offset < 1000:
            self._fill_buffer()
        return bool(re.compile(r"\[\s*\{").match(self._buffer, self._offset))

    def is_json_lines(self) -> bool:
        return bool(re.compile(r"\{.*\}[ \t]*\n\s*\{").match(self._buffer, self._offset))

    def iter_line_blocks(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the remaining input as blocks of complete lines, each with its first line number."""
        block = self._buffer[self._offset :]
        while block := block + self._stream.readline(limits.MAX_DOCUMENT_BYTES + 1):
            lines = block.split("\n")
            if len(block) > limits.MAX_DOCUMENT_BYTES < (longest := max(sizes := list(map(len, lines)))):
                raise InputError(f"{self.file}, line {self.line + sizes.index(longest)}: {limits.TOO_LARGE_MESSAGE}.")
            yield self.line, lines
            self.line += len(lines) - 1
            block = self._stream.read(_BUFFER_CHARACTERS)

    def read_buffered_items(self) -> JsonRecords | None:
        """Return the complete array items in the buffer, or None. The split is attempted once per buffer."""
        if self._last_split_buffer is self._buffer or len(self._buffer) - self._offset < _BUFFER_CHARACTERS // 8:
            return None
        from goldhub.common.json_spans import JsonSpans  # lazy: imports Numba, which tabular input does not need

        self._last_split_buffer, data = self._buffer, f"[{self._buffer[self._offset :]}".encode()
        codes = np.frombuffer(data, np.uint8)
        items = JsonSpans(codes, np.array([0]), np.array([len(data)])).get_children()[2]
        starts, ends = items.starts[:-1], items.ends[:-1]  # the last item may be truncated
        if not len(starts) or not _is_strict_json([(complete_text := data[: ends[-1]].decode()) + "]"]):
            return None
        lines = self.line + np.searchsorted(np.flatnonzero(codes == ord("\n")), starts)
        self._advance_to(self._offset + len(complete_text) - 1)
        texts = [data[start:end].decode() for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        return JsonRecords(self.file, lines.tolist(), texts)

    def _decode_value(self) -> tuple[Any, int]:
        try:
            return exact_json.NUMBERS_AS_TEXT_DECODER.raw_decode(self._buffer, self._offset)
        except RecursionError:
            raise InputError(f"{self.file}, line {self.line}: {limits.TOO_DEEP_MESSAGE}.") from None

    def peek_value(self) -> _ParsedValue | None:
        """Return the next value without consuming it. May return None if it is longer than the buffer."""
        self.peek_character()
        while True:
            try:
                value, end = self._decode_value()
                return _ParsedValue(self.line, value, self._buffer[self._offset : end])
            except json.JSONDecodeError:
                if len(self._buffer) - self._offset >= _BUFFER_CHARACTERS or not self._fill_buffer():
                    return None

    def is_at_large_value(self) -> bool:
        parsed = self.peek_value()
        return not parsed or len(parsed.text) > _BUFFER_CHARACTERS // 4

    def read_key(self) -> _ParsedValue:
        """Consume an object member's key and colon, and return the key."""
        if self.peek_character() not in ('"', ""):
            raise self.make_syntax_error("expected a name in double quotes")
        key = self.read_value()
        self.require_character(":")
        return key

    def read_record(self) -> JsonRecords:
        parsed = self.read_value()
        return JsonRecords(self.file, [parsed.line], [parsed.text])

    def read_value(self) -> _ParsedValue:
        self.peek_character()
        while True:
            try:
                value, end = self._decode_value()
                if end < len(self._buffer) or not self._fill_buffer():  # a number may continue in the next read
                    break
            except json.JSONDecodeError as error:
                is_truncated = error.pos > len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                if is_truncated and len(self._buffer) - self._offset > limits.MAX_DOCUMENT_BYTES:
                    raise InputError(f"{self.file}, line {self.line}: {limits.TOO_LARGE_MESSAGE}.") from None
                if not (is_truncated and self._fill_buffer()):
                    raise self.make_syntax_error(error.msg, self._buffer.count("\n", self._offset, error.pos)) from None
        parsed = _ParsedValue(self.line, value, _sanitize_json(self._buffer[self._offset : end]))
        self._advance_to(end)
        return parsed
