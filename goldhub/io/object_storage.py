"""Files in object storage, or on any other file system that fsspec supports."""

import io
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

from goldhub.common.errors import GoldhubError, InputError, ServiceError, UsageError
from goldhub.common.urls import get_scheme, is_database_url, is_storage_url, redact_url
from goldhub.io import limits
from goldhub.io.secret_references import resolve_secrets

_BLOCK_BYTES = 16 * limits.MIB  # of one ranged read or one uploaded part
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}
_DEFERRED_COMMIT_SCHEMES = ("s3", "s3a", "gs", "gcs")  # an upload is invisible until it is committed
_VERSION_KEYS = ("ETag", "etag", "generation")
_MODIFICATION_TIME_KEYS = ("LastModified", "last_modified", "mtime", "created")


@dataclass(frozen=True)
class RemotePath:
    """An fsspec URL, with the members of `Path` that Goldhub's inputs and outputs use."""

    url: str = field(repr=False)  # may hold a password
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    info: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)  # from the listing that found it

    def __str__(self) -> str:
        return redact_url(self.url)

    def __truediv__(self, name: str) -> RemotePath:
        return RemotePath(f"{self.url}/{name}", self.storage_options)

    @property
    def name(self) -> str:
        name = self.url.rpartition("/")[2]
        return name.partition("?")[0] if self.url.startswith("http") else name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self.url.rpartition("/")[0], self.storage_options)

    def with_name(self, name: str) -> RemotePath:
        return self.parent / name

    @property
    def is_glob_pattern(self) -> bool:
        return not self.url.startswith("http") and bool(re.search(r"[*?\[]", self._location[1]))

    @cached_property
    def _location(self) -> tuple[Any, str]:
        """The file system, and the path in it."""
        from fsspec.core import url_to_fs

        try:
            return url_to_fs(resolve_secrets(self.url), **self.storage_options)
        except ImportError as error:
            extra = _EXTRAS.get(get_scheme(self.url) or "")
            advice = f"Install goldhub[{extra}]." if extra else str(error)
            raise UsageError(f"{self} needs a driver that is not installed. {advice}") from None

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        """Raise ServiceError for any error of the driver, so that the step fails and a later run reads the file."""
        try:
            yield
        except GoldhubError:
            raise
        except Exception as error:  # the drivers' errors have no common base class
            cause = str(error).replace(self.url, str(self)).rstrip(".") or type(error).__name__
            raise ServiceError(f"{self} cannot be {action}: {cause}.") from None

    def is_file(self) -> bool:
        with self._translate_errors("read"):
            filesystem, path = self._location
            filesystem.invalidate_cache()
            return filesystem.isfile(path)

    def list_files(self) -> list[RemotePath]:
        """Return this file, or the files below this directory or below the matches of this glob, sorted by URL."""
        with self._translate_errors("listed"):
            filesystem, path = self._location
            filesystem.invalidate_cache()  # fsspec shares file systems, and their listings, within a process
            try:
                matches = {path: filesystem.info(path)}
            except FileNotFoundError:
                if not self.is_glob_pattern:
                    raise InputError(f"There is no file or folder {self}.") from None
                matches = filesystem.glob(path, detail=True)
            infos: dict[str, Any] = {}
            for name, info in matches.items():
                infos |= filesystem.find(name, detail=True) if info["type"] == "directory" else {name: info}
        if list(infos) == [path]:
            return [replace(self, info=infos[path])]
        prefix = self.url.removesuffix(path) if self.url.endswith(path) else f"{get_scheme(self.url)}://"
        return [
            RemotePath(prefix + name, self.storage_options, info)
            for name, info in sorted(infos.items())
            if info["type"] == "file" and not name.endswith("/")  # consoles create such keys for directories
        ]

    @cached_property
    def _info(self) -> Mapping[str, Any]:
        if self.info is not None:
            return self.info
        if not self.is_file():
            raise InputError(f"There is no file {self}.")
        return self.list_files()[0]._info

    @property
    def size(self) -> int:
        return self._info["size"] or 0

    @property
    def version(self) -> str | None:
        """A token that changes with the content, if the file system has one."""
        return next((str(self._info[key]) for key in _VERSION_KEYS if self._info.get(key)), None)

    @property
    def modification_time(self) -> float:
        value = next((self._info[key] for key in _MODIFICATION_TIME_KEYS if self._info.get(key)), time.time())
        return value.timestamp() if isinstance(value, datetime) else float(value)

    def open_reader(self) -> IO[bytes]:
        """Return a seekable stream that downloads the file a block at a time."""
        with self._translate_errors("read"):
            filesystem, path = self._location
            if self.size <= limits.MIB:  # one request
                return io.BufferedReader(io.BytesIO(filesystem.cat_file(path)))  # type: ignore[type-var, unused-ignore]
            return io.BufferedReader(_RemoteStream(self, filesystem.open(path, "rb", block_size=_BLOCK_BYTES), "read"))

    @contextmanager
    def open_atomic(self) -> Iterator[IO[bytes]]:
        """Yield a stream that uploads a block at a time. The file appears only if the block succeeds."""
        is_commit_deferred = get_scheme(self.url) in _DEFERRED_COMMIT_SCHEMES
        with self._translate_errors("written"):
            filesystem, path = self._location
            upload_path = path if is_commit_deferred else f"{path.rpartition('/')[0]}/.{secrets.token_hex(8)}.partial"
            file = filesystem.open(upload_path, "wb", block_size=_BLOCK_BYTES, autocommit=not is_commit_deferred)
        stream: Any = _RemoteStream(self, file, "written")
        try:
            yield stream
            with self._translate_errors("written"):
                file.close()
                file.commit() if is_commit_deferred else filesystem.mv(upload_path, path)
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                file.close()
            with suppress(Exception):
                file.discard() if is_commit_deferred else filesystem.rm_file(upload_path)
            raise


class _RemoteStream(io.RawIOBase):
    """An fsspec file whose errors are translated. `action` is "read" or "written"."""

    def __init__(self, path: RemotePath, file: Any, action: str) -> None:
        self._path, self._file, self._action = path, file, action

    def readable(self) -> bool:
        return self._action == "read"

    def writable(self) -> bool:
        return not self.readable()

    def seekable(self) -> bool:
        return self.readable()

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if not self.seekable():
            raise io.UnsupportedOperation("seek")
        self._file.seek(offset, whence)
        return self.tell()

    def readinto(self, buffer: Any) -> int:
        with self._path._translate_errors(self._action):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        with self._path._translate_errors(self._action):
            self._file.write(data)
        return memoryview(data).nbytes

    def close(self) -> None:
        if self.readable():  # `open_atomic` closes an upload
            self._file.close()
        super().close()


type FilePath = Path | RemotePath


def parse_path(
    value: str | os.PathLike[str] | RemotePath, root: Path | None = None, storage_options: Mapping[str, Any] = {}
) -> FilePath:
    """Return the local or remote path that `value` names. A relative local path starts at `root`, if that is given."""
    if isinstance(value, RemotePath):
        return value
    if isinstance(value, str) and get_scheme(value) == "file":
        return Path.from_uri(value)
    if isinstance(value, str) and is_storage_url(value):
        return RemotePath(value.rstrip("/"), storage_options)
    if isinstance(value, str) and is_database_url(value):
        raise UsageError(f"{redact_url(value)} is not the path or URL of a file.")
    path = Path(os.path.expanduser(value))  # noqa: PTH111 (Path.expanduser raises for a file called ~crm.csv)
    return Path(os.path.normpath(root / path)) if root else path
