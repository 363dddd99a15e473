"""Expansion of paths, directories, globs, gzip and zip files into input files."""

import glob
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from hashlib import file_digest
from pathlib import Path, PurePosixPath
from typing import IO, Any, NoReturn

from goldhub.common.errors import InputError
from goldhub.io import limits
from goldhub.io.object_storage import FilePath, RemotePath

FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "xlsx"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    ".json": "json",
    ".xml": "xml",
}
_TYPICAL_COMPRESSION_RATIO = 7
_MAX_MEMBERS_TO_REOPEN = 100
_PROJECT_DIRECTORIES = {"entities", "flows", "steps"}


@dataclass(frozen=True)
class InputFile:
    """One file, or one member of a zip file."""

    name: str  # the path; for a zip member, the archive path followed by the member name
    file: str  # the path of the file on disk, or the redacted URL of `remote_path`
    opener: Callable[[], IO[bytes]]
    remote_path: RemotePath | None = None

    @property
    def path(self) -> FilePath:
        return self.remote_path or Path(self.file)

    def get_modification_time(self) -> float:
        with _translate_read_errors(self.file):
            return self.remote_path.modification_time if self.remote_path else Path(self.file).stat().st_mtime

    def compute_content_hash(self) -> str:
        """Return a hash of the whole `file`. An object's version stands for its content, which is then not read."""
        if self.remote_path and self.remote_path.version:
            return self.remote_path.version
        with make_raw_input(self.path).open() as stream:
            return file_digest(stream, "sha1").hexdigest()  # type: ignore[arg-type, call-overload, unused-ignore]

    @property
    def base_name(self) -> str:
        is_whole_object = self.remote_path and self.name == self.file
        name = self.path.name if is_whole_object else self.name.rpartition(os.sep)[2]
        return name[:-3] if name.lower().endswith(".gz") else name

    @property
    def suffix(self) -> str:
        stem, _, suffix = self.base_name.rpartition(".")
        return f".{suffix.lower()}" if stem else ""

    @property
    def stem(self) -> str:
        return self.base_name[: -len(self.suffix) or None]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _translate_read_errors(self.name), self.opener() as stream:
            yield stream


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{name} is damaged or incomplete: {error}.") from error
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}.") from error


def split_existing_prefix(path: Path) -> tuple[Path, str]:
    """Return the longest existing parent of `path`, which is matched literally, and the remainder."""
    prefix = next((ancestor for ancestor in path.parents if ancestor.exists()), path.parent)
    return prefix, str(path.relative_to(prefix))


def is_glob_pattern(path: Path) -> bool:
    prefix, remainder = split_existing_prefix(path)
    return not path.exists() and prefix.is_dir() and any(wildcard in remainder for wildcard in "*?[")


def to_glob_pattern(path: Path) -> str:
    prefix, remainder = split_existing_prefix(path)
    return str(Path(glob.escape(str(prefix)), remainder))


def find_input_files(
    path: FilePath,
    predicate: Callable[[InputFile], bool] = lambda found: found.suffix in FORMATS_BY_SUFFIX,
    unpack: bool = True,
) -> list[InputFile]:
    """Return the input files at `path`, sorted by name. `predicate` filters the contents of a directory or zip file."""

    def expand_file(file: str | RemotePath) -> list[InputFile]:
        return _unpack_file(make_raw_input(file)) if unpack else [make_raw_input(file)]

    def filter_file_inputs(file: str | RemotePath) -> list[InputFile]:
        try:
            return list(filter(predicate, expand_file(file)))
        except InputError as error:  # deferred until the file is read, so that other files still load
            return [replace(make_raw_input(file), opener=partial(_raise_input_error, str(error)))]

    def expand_named_file(file: str | RemotePath) -> list[InputFile]:
        return [item for item in expand_file(file) if item.name == item.file or predicate(item)]

    if isinstance(path, RemotePath):
        if (files := path.list_files()) == [path]:
            return expand_named_file(files[0])
        visible_files = (file for file in files if not is_hidden_object(file, path))
        return [input_file for file in visible_files for input_file in filter_file_inputs(file)]
    if is_glob_pattern(path):
        matches = map(Path, sorted(glob.glob(to_glob_pattern(path), recursive=True)))  # noqa: PTH207
        candidate = (
            input_file
            for match in matches
            for input_file in (
                filter_file_inputs(str(match)) if match.is_file() else find_input_files(match, predicate, unpack)
            )
        )
        return list(
            {
                input_file.name: input_file for input_file in candidate if not _is_ignored_name(input_file.base_name)
            }.values()
        )
    if path.is_dir():
        return [input_file for file in sorted(_walk_directory(path)) for input_file in filter_file_inputs(file)]
    if path.is_file():
        return expand_named_file(str(path))
    if path.exists():
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file first.")
    archives = (str(ancestor) for ancestor in path.parents if ancestor.suffix.lower() == ".zip" and ancestor.is_file())
    if members := [
        input_file
        for file in archives
        for input_file in _list_zip_members(make_raw_input(file))
        if input_file.name == str(path)
    ]:
        return members
    raise InputError(f"There is no file or folder {path}.")


def _raise_input_error(message: str) -> NoReturn:
    raise InputError(message)


def is_hidden_object(file: RemotePath, location: RemotePath) -> bool:
    """Return whether a part of `file` below `location` is hidden, or is a marker of Spark such as _SUCCESS."""
    names = set(file.url.split("/")) - set(location.url.split("/"))
    return any(_is_ignored_name(name) or name in ("_SUCCESS", "_temporary", "_delta_log") for name in names)


def contains_path(location: FilePath, path: FilePath) -> bool:
    """Return whether `location`, an absolute file, directory or glob, equals or contains `path`."""
    if isinstance(location, RemotePath) or isinstance(path, RemotePath):
        key = PurePosixPath(str(path))
        return any(
            str(parent) == str(PurePosixPath(str(location))) or parent.full_match(str(location))
            for parent in (key, *key.parents)
        )
    resolved_path = path.resolve()
    candidates = (Path(os.path.normpath(path.absolute())), resolved_path, *resolved_path.parents)
    if location in candidates:
        return True
    if not is_glob_pattern(location):
        return location.resolve() in candidates
    if "**" in location.parts:
        return any(fnmatch(str(candidate), to_glob_pattern(location).replace("**/", "*")) for candidate in candidates)
    return any(candidate.match(to_glob_pattern(location)) for candidate in candidates)


def make_raw_input(file: str | FilePath) -> InputFile:
    """Return an input that reads `file` without decompression."""
    if isinstance(file, RemotePath):
        return InputFile(str(file), str(file), file.open_reader, file)
    return InputFile(str(file), str(file), lambda: Path(file).open("rb"))


def unpack_memory_file(name: str, data: bytes) -> list[InputFile]:
    """Return the input files of a file called `name` with the content `data`."""
    input_files = _unpack_file(InputFile(name, name, lambda: io.BufferedReader(io.BytesIO(data))))  # type: ignore[type-var, unused-ignore]
    return [item for item in input_files if item.name == name or item.suffix in FORMATS_BY_SUFFIX]


def _unpack_file(raw_input: InputFile) -> list[InputFile]:
    suffix = (raw_input.remote_path.name if raw_input.remote_path else raw_input.file)[-4:].lower()
    if suffix == ".zip":
        return _list_zip_members(raw_input)
    if suffix.endswith(".gz"):
        return [replace(raw_input, opener=lambda: io.BufferedReader(_LimitedGzipReader(raw_input)))]
    return [raw_input]


def _is_ignored_name(name: str) -> bool:
    # Hidden files, Excel lock files and macOS metadata.
    return name.startswith((".", "~$", "__MACOSX"))


def _walk_directory(directory: Path) -> Iterator[str]:
    def raise_walk_error(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.")

    for parent, subdirectories, names in os.walk(directory, onerror=raise_walk_error):
        # `goldhub master .` must not read its own project files as data.
        excluded_names = _PROJECT_DIRECTORIES if set(subdirectories) >= _PROJECT_DIRECTORIES else ()
        subdirectories[:] = [
            name for name in subdirectories if not _is_ignored_name(name) and name not in excluded_names
        ]
        yield from (f"{parent}{os.sep}{name}" for name in names if not _is_ignored_name(name))


def open_zip(name: str, file: str | IO[bytes]) -> zipfile.ZipFile:
    """Open a zip file and check its declared sizes, which zipfile enforces, against the expansion limit."""
    with _translate_read_errors(name):
        archive = zipfile.ZipFile(file)
        check_central_directory(archive)
    members = archive.infolist()
    compressed_size = min(archive.start_dir, sum(member.compress_size for member in members))
    limits.check_expansion(name, compressed_size, sum(member.file_size for member in members))
    return archive


def check_central_directory(archive: zipfile.ZipFile) -> None:
    """Raise BadZipFile if a corrupt length field made zipfile silently parse later entries as a comment."""
    trailing_fields = (member.extra + member.comment for member in archive.infolist())
    # an entry signature followed by a 42-byte header
    if any(b"PK\1\2" in field_bytes[:-42] for field_bytes in trailing_fields):
        archive.close()
        raise zipfile.BadZipFile("its list of entries is broken")


def _list_zip_members(raw_input: InputFile) -> list[InputFile]:
    file = raw_input.file

    def open_source() -> str | IO[bytes]:
        # ZipFile closes only a file that it has opened itself.
        return file if os.path.isabs(file) else raw_input.opener()  # noqa: PTH117

    archive = open_zip(file, open_source())
    # Trade-off: a directory may hold more archives than the open-file limit, but each reopening lists all members.
    if reopen := len(archive.infolist()) <= _MAX_MEMBERS_TO_REOPEN:
        archive.close()

    def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
        try:
            with zipfile.ZipFile(open_source()) if reopen else nullcontext(archive) as opened:
                return opened.open(member)  # the member keeps the file open until the member is closed
        except RuntimeError as error:
            raise InputError(
                f"{file} is encrypted, or packed by a method that we cannot read. Unpack it first."
            ) from error

    return [
        replace(raw_input, name=f"{file}/{member.filename}", opener=partial(open_member, member))
        for member in sorted(archive.infolist(), key=lambda member: member.filename)
        if not member.is_dir()
        and not any(_is_ignored_name(part) for part in member.filename.split("/") if part.strip("."))
    ]


class _LimitedGzipReader(io.RawIOBase):
    """Checks the expansion limit while decompressing, because gzip has no reliable size field."""

    def __init__(self, raw_input: InputFile) -> None:
        self._name = raw_input.name
        self._compressed_file = raw_input.opener()
        self._stream = gzip.GzipFile(fileobj=self._compressed_file)
        # Decompress a file with an unusually high ratio in advance, so that it is rejected before any row is loaded.
        probe_buffer = bytearray(limits.MIB)
        while (
            self.readinto(probe_buffer)
            and self._stream.tell() > self._compressed_file.tell() * _TYPICAL_COMPRESSION_RATIO
        ):
            pass
        self._stream.rewind()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), limits.MIB))
        limits.check_expansion(self._name, self._compressed_file.tell(), self._stream.tell())
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if hasattr(self, "_compressed_file"):
            self._compressed_file.close()
        super().close()
