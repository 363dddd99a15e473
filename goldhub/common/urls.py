"""Classification and redaction of the URLs of inputs and outputs."""

import re
from typing import Any

# ${NAME} is an environment variable, and ${secret:NAME} a Prefect Secret block.
SECRET_REFERENCE = re.compile(r"\$\{(?P<block>secret:)?(?P<name>[\w-]+)\}")

_SCHEME = re.compile(r"([a-z][\w+.-]+)://", re.IGNORECASE)
# URL parsers stop at a /, ? or @ that a password holds unescaped, and would leave the rest of it in the host or path.
_PASSWORD = re.compile(r"^([\w+.-]+://[^:/]*):(?!\d+/[^@]*\?[^@]*=)([^@]*(?:@[^@=]*)*)@")
_SECRET_PARAMETER = re.compile(
    r"(?<=[?&])[\w-]*(?:password|passwd|pwd|secret|token|signature|sig|credential|api_?key|odbc_connect)=([^&]*)&?",
    re.IGNORECASE,
)


def get_scheme(value: Any) -> str | None:
    """Return the lowercase scheme of `value`, or None if it is not a URL."""
    match = _SCHEME.match(value) if isinstance(value, str) else None
    return match[1].lower() if match else None


def is_storage_url(value: Any) -> bool:
    """Return whether `value` is the URL of a file system that fsspec knows, such as s3://bucket/key."""
    if not (scheme := get_scheme(value)):
        return False
    from fsspec import available_protocols

    return scheme in available_protocols()


def is_database_url(value: Any) -> bool:
    """Return whether `value` is any other URL, or a secret reference that stands for a whole URL."""
    if get_scheme(value):
        return not is_storage_url(value)
    return isinstance(value, str) and bool(SECRET_REFERENCE.fullmatch(value))


def redact_url(url: str) -> str:
    """Return `url` without its password and secret query parameters. Secret references are kept."""
    url = _PASSWORD.sub(lambda match: match[0] if SECRET_REFERENCE.fullmatch(match[2]) else f"{match[1]}@", url)
    redacted = _SECRET_PARAMETER.sub(lambda match: match[0] if SECRET_REFERENCE.fullmatch(match[1]) else "", url)
    return redacted if redacted == url else redacted.rstrip("?&")


def has_inline_secret(path: str) -> bool:
    return bool(get_scheme(path)) and redact_url(path) != path
