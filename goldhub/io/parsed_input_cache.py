"""What `master` hands to its ingestion steps in memory: rows that it has parsed, and the passwords of its URLs."""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from goldhub.common.host import get_memory_limit_bytes
from goldhub.common.urls import redact_url

if TYPE_CHECKING:  # every job has a cache, but only ingestion needs the readers
    from goldhub.io.data_sources import DataSource
    from goldhub.io.file_discovery import InputFile
    from goldhub.io.row_batches import ReadOptions, RowBatch

# CSV and Parquet parse too quickly to justify the memory.
_CACHED_FORMATS = ("json", "jsonl", "xml", "xlsx")


class ParsedInputCache:
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[deque[RowBatch], int]] = {}  # batches and their size in bytes
        self._urls: dict[str, str] = {}  # by redacted URL

    def clear(self) -> None:
        self._entries.clear()
        self._urls.clear()

    def add_url(self, url: str) -> str:
        """Return `url` without its password, which `restore_url` puts back. A job's options must hold no password."""
        self._urls[redact_url(url)] = url
        return redact_url(url)

    def restore_url(self, path: str) -> str:
        return self._urls.get(path, path)

    def read_and_cache(self, data_source: DataSource) -> Iterator[RowBatch]:
        """Yield the batches of `data_source`, and cache them if it is one file that is read without failures.

        Matching needs more memory than the cache, so the peak does not rise.
        """

        from goldhub.io.data_sources import FileSource

        key = _make_key(data_source.input_files, data_source.options) if isinstance(data_source, FileSource) else None
        available_bytes = get_memory_limit_bytes() // 4 - sum(size for _, size in self._entries.values())
        batches: deque[RowBatch] = deque()
        size_bytes = 0
        for batch in data_source.read_batches():
            size_bytes += batch.table.nbytes + (0 if batch.nested is None else batch.nested.nbytes)
            batches.append(batch)
            if not key or batch.failed or size_bytes > available_bytes:
                key = None
                batches.clear()
            yield batch
        if key:
            self._entries[key] = batches, size_bytes

    def pop_batches(self, input_files: Sequence[InputFile], options: ReadOptions) -> Iterator[RowBatch] | None:
        """Remove the cached batches of `input_files` and return them, or None if there are none."""
        entry = self._entries.pop(_make_key(input_files, options), None) if self._entries else None
        return _drain_batches(entry[0], input_files[0].name) if entry else None


def _drain_batches(batches: deque[RowBatch], file_name: str) -> Iterator[RowBatch]:
    """Yield and free `batches`, under `file_name`, since the step may use another path to the same file."""
    from goldhub.io.row_batches import make_constant_array

    while batches:
        batch = batches.popleft()
        yield replace(batch, files=make_constant_array(file_name, len(batch.lines)))


def _make_key(input_files: Sequence[InputFile], options: ReadOptions) -> Hashable:
    from goldhub.io.file_discovery import FORMATS_BY_SUFFIX

    if len(input_files) != 1 or FORMATS_BY_SUFFIX.get(input_files[0].suffix) not in _CACHED_FORMATS:
        return None
    [input_file] = input_files
    if input_file.remote_path:
        return input_file.remote_path.version and (input_file.name, input_file.remote_path.version, options)
    if not (file := Path(input_file.file)).exists():
        return None
    file_stat = file.stat()
    member_name = input_file.name.removeprefix(input_file.file)
    return file.resolve(), member_name, file_stat.st_size, file_stat.st_ctime_ns, options
