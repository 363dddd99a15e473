"""The format of an export file and its optional zip, tar or gzip container."""

import tarfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO, Any

from goldhub.io.object_storage import FilePath
from goldhub.io.table_writer import UnseekableGzipFile, get_output_format

_COMPRESSION_BY_SUFFIX = {".tar.gz": "tgz", ".tgz": "tgz", ".tar": "tar", ".zip": "zip", ".gz": "gz"}
_COMPRESSION_LEVEL = 4  # nearly as small as the default, and twice as fast


@dataclass(frozen=True)
class OutputFormat:
    file_format: str  # one of OUTPUT_FORMATS
    member_name: str = ""  # the file name inside a zip or tar
    compression: str | None = None
    raw: bool = False

    @classmethod
    def from_path(cls, path: FilePath, raw: bool) -> OutputFormat:
        """Infer the format and compression from the extensions of `path`, as in people.csv.zip."""
        suffix = next((suffix for suffix in _COMPRESSION_BY_SUFFIX if path.name.lower().endswith(suffix)), "")
        name = path.name[: len(path.name) - len(suffix)]
        return cls(get_output_format(path.parent / name), name, _COMPRESSION_BY_SUFFIX.get(suffix), raw)

    @contextmanager
    def wrap_stream(self, stream: IO[bytes]) -> Iterator[IO[bytes]]:
        """Yield a stream that compresses into `stream`, which need not be seekable."""
        with ExitStack() as stack:
            output_stream: Any = stream
            if self.compression in ("gz", "tgz"):
                output_stream = stack.enter_context(UnseekableGzipFile("", "wb", _COMPRESSION_LEVEL, stream, mtime=0))
            if self.compression in ("tar", "tgz"):
                output_stream = stack.enter_context(_open_tar_member(output_stream, self.member_name))
            if self.compression == "zip":
                archive = stack.enter_context(
                    zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL)
                )
                output_stream = stack.enter_context(archive.open(self.member_name, "w", force_zip64=True))
            yield output_stream


@contextmanager
def _open_tar_member(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    # A tar header precedes the member and states its size, so buffer the member in an unlinked temporary file.
    with TemporaryFile() as temp_file:
        yield temp_file
        member = tarfile.TarInfo(name)
        member.size, member.mtime = temp_file.seek(0, 2), int(time.time())
        temp_file.seek(0)
        with tarfile.open(fileobj=stream, mode="w|") as archive:
            archive.addfile(member, temp_file)
