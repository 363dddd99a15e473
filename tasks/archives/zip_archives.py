"""Reading and writing of ZIP archives. An entry name is a URI and is never used as a file system path."""

import glob
import os
import secrets
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from goldhub.common.errors import InputError
from goldhub.io import limits
from goldhub.io.file_discovery import check_central_directory, is_glob_pattern, to_glob_pattern
from goldhub.io.object_storage import FilePath, RemotePath
from goldhub.model.document import DocumentFormat
from goldhub.store.large_documents import PART_BYTES
from goldhub.tasks.archives.options import ImportOptions

METADATA_SUFFIX = ".metadata"
NAKED_SUFFIX = ".naked"
STREAMING_FLOOR_BYTES = 4096 * limits.MIB  # with --streaming, any archive may expand to this

_FORMATS: dict[str, DocumentFormat] = {".JSON": "json", ".XML": "xml", ".TEXT": "text", ".BINARY": "binary"}
_READ_ERRORS = (BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, ValueError)
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field


class Damaged(InputError):
    """An archive is corrupt, so its remaining entries cannot be read."""


@dataclass(frozen=True, slots=True)
class EntryPair:
    """The metadata entry and content entry of one document."""

    uri: str
    metadata: ZipInfo
    content: ZipInfo | None  # None for naked properties
    format: DocumentFormat | None = None  # the format in the metadata entry's name


def find_archives(options: ImportOptions) -> list[FilePath]:
    archive_paths: list[FilePath] = []
    for path in map(options.parse_path, options.paths):
        if isinstance(path, RemotePath):
            archive_paths += (file for file in path.list_files() if _is_selected_object(file, path, options))
            continue
        matches = [path]
        if is_glob_pattern(path):
            matches = sorted(map(Path, glob.glob(to_glob_pattern(path), recursive=True)))  # noqa: PTH207
        if not matches or not matches[0].exists():
            raise InputError(f"Path does not exist: {path}")
        for matched_path in matches:
            archive_paths += (
                _iter_directory_files(matched_path, options.recursive_file_lookup)
                if matched_path.is_dir()
                else [matched_path]
            )
    return [file for file in dict.fromkeys(archive_paths) if fnmatchcase(file.name, options.filter or "*")]


def _is_selected_object(file: RemotePath, location: RemotePath, options: ImportOptions) -> bool:
    """Return whether `file`, which a listing of `location` found, is one that a local directory walk would yield."""
    names = file.url.split("/")[location.url.count("/") + 1 :]
    is_hidden = any(name.startswith((".", "_")) for name in names)
    return not is_hidden and (options.recursive_file_lookup or len(names) <= 1)


def _iter_directory_files(directory: Path, recursive: bool) -> Iterator[Path]:
    # Like Spark, skip hidden files and markers such as _SUCCESS.
    for path in sorted(path for path in directory.iterdir() if not path.name.startswith((".", "_"))):
        if path.is_file():
            yield path
        elif recursive and path.is_dir() and not path.is_symlink():
            yield from _iter_directory_files(path, recursive)


class ArchiveReader:
    def __init__(self, file: FilePath, options: ImportOptions) -> None:
        self.file, self.mlcp = file, options.mlcp
        with self._translate_read_errors():
            source = file.open_reader() if isinstance(file, RemotePath) else file
            compressed_size = file.size if isinstance(file, RemotePath) else file.stat().st_size
            self._zip = ZipFile(source, metadata_encoding="utf-8")  # older MLCP omits the flag that says so
            check_central_directory(self._zip)
        floor_bytes = STREAMING_FLOOR_BYTES if options.streaming else limits.EXPANSION_FLOOR_BYTES
        # Declared sizes suffice: no entry is read past its declared size.
        declared_size = sum(entry.file_size for entry in self._zip.infolist())
        if declared_size > max(floor_bytes, compressed_size * options.max_expansion):
            self.close()
            raise Damaged(
                f"{file} expands to {declared_size // limits.MIB:,} MiB, past the limit of {options.max_expansion} "
                "times its size. If you trust it, raise `max_expansion=`."
            )
        entry_sizes = [entry.file_size for entry in self._zip.infolist()]
        for name, actual, limit in (
            ("zip_max_entry_count", len(entry_sizes), options.zip_max_entry_count),
            ("zip_max_uncompressed_entry_bytes", max(entry_sizes, default=0), options.zip_max_uncompressed_entry_bytes),
        ):
            if 0 < limit < actual:
                self.close()
                raise Damaged(f"{file} exceeds `{name}=`: {actual:,} is more than {limit:,}.")

    def close(self) -> None:
        self._zip.close()

    @contextmanager
    def _translate_read_errors(self, entry: ZipInfo | None = None) -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            location = f"Entry {entry.orig_filename} in file {self.file}" if entry else f"File {self.file}"
            raise Damaged(f"{location} cannot be read: {error}. Copy or export the archive again.") from None

    def iter_pairs(self) -> Iterator[EntryPair]:
        """Yield pairs of adjacent entries.

        The layout is detected from their names, so one run can read several layouts.
        """
        entries = iter(self._zip.infolist())
        for first in entries:
            name = first.orig_filename
            if name.endswith("/") and not first.file_size:
                continue
            if self.mlcp and name.endswith(NAKED_SUFFIX):
                yield EntryPair(name, first, None)
            elif (second := next(entries, None)) and (pair := _match_entry_pair(first, second)):
                yield pair
            elif name.endswith(METADATA_SUFFIX):
                raise Damaged(f"No content entry found for metadata entry: {name}; file: {self.file}")
            else:
                raise Damaged(f"Could not find metadata entry for entry {name} in file {self.file}")

    def read_entry(self, entry: ZipInfo) -> bytes:
        return self._try_inflate(entry) or b"".join(self.iter_parts(entry))

    def _try_inflate(self, entry: ZipInfo) -> bytes | None:
        """Decompress an intact deflated entry much faster than zipfile.

        Return None for any other entry, so that zipfile reads it or reports the error.
        """
        assert self._zip.fp
        if entry.compress_type != ZIP_DEFLATED or entry.compress_size > PART_BYTES:
            return None
        try:
            descriptor, offset = self._zip.fp.fileno(), entry.header_offset
            offset += _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(os.pread(descriptor, _LOCAL_HEADER.size, offset)))
            compressed = os.pread(descriptor, entry.compress_size, offset)
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(compressed, entry.file_size + 1)
        except (*_READ_ERRORS, OverflowError):
            return None
        return data if len(data) == entry.file_size and zlib.crc32(data) == entry.CRC else None

    def iter_parts(self, entry: ZipInfo) -> Iterator[bytes]:
        with self._translate_read_errors(entry):
            if entry.compress_type > ZIP_DEFLATED:  # zipfile puts no bound on what other methods expand to
                raise BadZipFile("it is packed by a method other than deflate")
            with self._zip.open(entry) as stream:
                while part := stream.read(PART_BYTES):
                    yield part


def _match_entry_pair(first: ZipInfo, second: ZipInfo) -> EntryPair | None:
    name, other_name = first.orig_filename, second.orig_filename
    if other_name == name + METADATA_SUFFIX:
        return EntryPair(name, second, first)
    if name.startswith(other_name) and name[len(other_name) :].endswith(METADATA_SUFFIX):
        format_suffix = name[len(other_name) : -len(METADATA_SUFFIX)].upper()
        if not format_suffix or format_suffix in _FORMATS:
            return EntryPair(other_name, first, second, _FORMATS.get(format_suffix))
    return None


class ArchiveWriter:
    """Writes Flux archives to a directory. No file appears until all are complete, and none overwrites another."""

    def __init__(self, output_directory: FilePath) -> None:
        self.output_directory = output_directory
        self.files: list[FilePath] = []
        self._uploads = ExitStack()  # each is committed when the stack closes without an error
        self._start_time = datetime.now().astimezone()
        self._temp_paths: list[Path] = []
        self._zip: ZipFile | None = None

    def __enter__(self) -> ArchiveWriter:
        return self

    def __exit__(self, *error_info: Any) -> None:
        try:
            self._uploads.callback(self.close_current_file)
            self._uploads.__exit__(*error_info)
            if not error_info[0]:
                self.files += [path.replace(self._reserve_file_name(path.parent)) for path in self._temp_paths]
        finally:
            for temp_path in self._temp_paths:
                temp_path.unlink(missing_ok=True)

    def close_current_file(self) -> None:
        if self._zip:
            self._zip.close()
            self._zip = None

    def add_document(
        self, uri: str, document_format: DocumentFormat | None, metadata: bytes, content: bytes | Iterable[bytes]
    ) -> None:
        if not self._zip:
            self._zip = ZipFile(self._create_file(), "w", ZIP_DEFLATED, compresslevel=1)  # for large content
        self._zip.writestr(
            self._create_entry(f"{uri}{'.' + document_format.upper() if document_format else ''}{METADATA_SUFFIX}"),
            metadata,
        )
        if isinstance(content, bytes):
            self._zip.writestr(self._create_entry(uri), content)
        else:
            with self._zip.open(uri, "w", force_zip64=True) as stream:
                stream.writelines(content)

    def _create_entry(self, name: str) -> ZipInfo:
        entry = ZipInfo(name, self._start_time.timetuple()[:6])
        entry.compress_type = ZIP_DEFLATED
        return entry

    def _create_file(self) -> Path | IO[bytes]:
        directory = self.output_directory
        if isinstance(directory, Path):
            directory.mkdir(parents=True, exist_ok=True)
            self._temp_paths.append(directory / f".{secrets.token_hex(8)}.partial")
            return self._temp_paths[-1]
        # An object cannot be reserved before it is written, so its name has a random part.
        file = directory / f"{self._start_time:%Y%m%d%H%M%S%z}-{len(self.files)}-{secrets.token_hex(4)}.zip"
        self.files.append(file)
        return self._uploads.enter_context(file.open_atomic())

    def _reserve_file_name(self, directory: Path) -> Path:
        number = 0
        while True:
            file = directory / f"{self._start_time:%Y%m%d%H%M%S%z}-{number}.zip"
            with suppress(FileExistsError):
                file.touch(exist_ok=False)
                return file
            number += 1
