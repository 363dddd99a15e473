"""File downloads."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from fastapi import Response
from fastapi.responses import StreamingResponse


def build_download(file_name: str, write_content: Callable[[IO[bytes]], None]) -> Response:
    # Write the whole file before sending it, so that a failure gives an error and never a truncated file.
    file = tempfile.TemporaryFile()  # noqa: SIM115
    write_content(file)
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return StreamingResponse(_iter_chunks(file), headers=headers, media_type="application/octet-stream")


def _iter_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, 1 << 20), b"")
