"""Reading request bodies, with size limits and gzip decoding."""

import gzip
import io
import zlib
from typing import Annotated, Any

from fastapi import Depends, Request

from goldhub.api.values import parse_json
from goldhub.server.errors import HttpError

MAX_BODY_BYTES = 64 << 20  # also applies after decompression
MAX_ANONYMOUS_BODY_BYTES = 64 << 10
MAX_PAGE_SIZE = 10_000


class SizeLimitedRequest(Request):
    limit = MAX_BODY_BYTES

    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            self._check_size(int(self.headers.get("content-length", 0)))
            data = bytearray()
            async for chunk in self.stream():
                data += chunk
                self._check_size(len(data))
            encoding = self.headers.get("content-encoding", "").lower() if data else ""
            if encoding not in ("", "identity", "gzip"):
                raise HttpError(415, "A body may be compressed with gzip only.")
            self._body = self._decompress_gzip(data) if encoding == "gzip" else bytes(data)
        return self._body

    async def json(self) -> Any:
        return parse_json(await self.body())

    def _decompress_gzip(self, data: bytearray) -> bytes:
        try:
            decompressed = gzip.GzipFile(fileobj=io.BytesIO(data)).read(self.limit + 1)
        except OSError, EOFError, zlib.error:
            raise HttpError(400, "The body is not gzip, although Content-Encoding says so.") from None
        self._check_size(len(decompressed))
        return decompressed

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self.limit:
            raise HttpError(413, f"A body may have {self.limit:,} bytes at most. Send it in parts.")


async def _read_body(request: Request) -> bytes:
    return await request.body()


RawBody = Annotated[bytes, Depends(_read_body)]
"""A route's parameter: the body, whatever its content type."""
