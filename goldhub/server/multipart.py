"""multipart/mixed, as MarkLogic's clients write and read it. The MIME parsers are far too slow."""

import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from fastapi import Request, Response

from goldhub.server.errors import HttpError

MAX_PARTS = 100_000
_MAX_HEADER_BYTES = 32 << 10

_BOUNDARY_PATTERN = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)
_PARAMETER_PATTERN = re.compile(r';\s*([\w-]+\*?)=(?:"(.*?)"(?=\s*(?:;|$))|([^;]*))')
# The Python client names a metadata part's document twice, the first time without any quoting.
_UNQUOTED_FILENAME_PATTERN = re.compile(r'filename=(?!").*; (category=metadata; name=")')


@dataclass(slots=True)
class Part:
    content_type: str
    disposition: dict[str, str]
    body: bytes


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


def accepts_multipart(request: Request) -> bool:
    return "multipart/mixed" in request.headers.get("accept", "")


def parse_parts(request: Request, body: bytes) -> Iterator[Part]:
    boundary = _BOUNDARY_PATTERN.search(request.headers.get("content-type", ""))
    chunks = (b"\r\n" + body).split(b"\r\n--" + boundary[1].encode("latin-1"), MAX_PARTS + 1) if boundary else []
    if len(chunks) < 2 or not chunks[-1].startswith(b"--"):
        raise HttpError(
            400, f"The body must be multipart/mixed, with its last boundary, in {MAX_PARTS:,} parts at most."
        )
    is_java_client = request.headers.get("ml-agent-id") == "java"
    for chunk in chunks[1:-1]:
        header_block, _, content = chunk.partition(b"\r\n\r\n")
        if len(header_block) > _MAX_HEADER_BYTES:
            raise HttpError(400, f"A part's headers may have {_MAX_HEADER_BYTES:,} bytes at most.")
        try:
            lines = (line.partition(":") for line in header_block.decode().split("\r\n"))
        except UnicodeDecodeError:
            raise HttpError(400, "A part's headers must be UTF-8.") from None
        headers = {name.lower(): value.strip() for name, _, value in lines}
        disposition = _parse_disposition(headers.get("content-disposition", ""), is_java_client)
        yield Part(headers.get("content-type", ""), disposition, content)


def _parse_disposition(header: str, is_java_client: bool) -> dict[str, str]:
    if header.count("filename=") > 1:
        header = _UNQUOTED_FILENAME_PATTERN.sub(r"\1", header, count=1)
    parameters = {
        name.lower(): quoted or unquoted.strip() for name, quoted, unquoted in _PARAMETER_PATTERN.findall(header)
    }
    if "name" in parameters and "filename" in parameters:  # the Python client, which escapes nothing else
        parameters["filename"] = parameters["filename"].replace("%22", '"')
    elif encoded_name := parameters.pop("filename*", None):  # RFC 5987: UTF-8''<percent-encoded name>
        parameters["filename"] = unquote(encoded_name.split("'", 2)[-1])
    elif is_java_client and "filename" in parameters:  # it escapes quotes first, and then every backslash
        parameters["filename"] = parameters["filename"].replace("\\\\", "\\").replace('\\"', '"')
    return parameters


def build_response(parts: Iterable[Part], headers: dict[str, str] | None = None) -> Response:
    """Return a multipart/mixed response.

    If `parts` is empty, so is the body: the only form that both clients read as an empty list.
    """
    boundary, chunks = secrets.token_hex(16), []
    for part in parts:
        parameters = dict(part.disposition)
        file_name = parameters.pop("filename").translate({ord('"'): "%22", ord("\r"): "%0D", ord("\n"): "%0A"})
        disposition = "; ".join([f'attachment; filename="{file_name}"', *map("=".join, parameters.items())])
        header_block = (
            f"--{boundary}\r\nContent-Type: {part.content_type}\r\nContent-Disposition: {disposition}\r\n\r\n"
        )
        chunks += [header_block.encode(), part.body, b"\r\n"]
    body = b"".join(chunks) + f"--{boundary}--\r\n".encode() if chunks else b""
    return Response(body, headers={"Content-Type": f"multipart/mixed; boundary={boundary}", **(headers or {})})
