"""The web UI's cookies: the session token, the CSRF token derived from it, and flash messages."""

import base64
import hmac
from contextlib import suppress
from datetime import timedelta

from fastapi import Request, Response
from pydantic import BaseModel

from goldhub.server.errors import HttpError

SESSION_LIFETIME = timedelta(hours=12)


class FlashMessage(BaseModel):
    """A message for the next page. It is stored in a cookie, so it never contains record values."""

    text: str
    warning: bool = False
    decision: int | None = None  # id of the decision that the page describes
    can_undo: bool = True
    separated_entity: str | None = None  # id of an unmerged record's entity, which the page offers to merge


def _get_cookie_name(request: Request, key: str) -> str:
    # Browsers share cookies between ports, and each port can be another hub.
    prefix = "__Host-" if request.url.scheme == "https" else ""
    return f"{prefix}goldhub_{key}_{request.url.port or 0}"


def get_cookie(request: Request, key: str) -> str:
    return request.cookies.get(_get_cookie_name(request, key), "")


def set_cookie(request: Request, response: Response, key: str, value: str) -> None:
    """Set the cookie `key` on `response`. An empty `value` deletes it."""
    response.set_cookie(
        _get_cookie_name(request, key),
        value,
        max_age=None if value else 0,
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https",
    )


def compute_csrf_token(session_token: str) -> str:
    """Return the CSRF token of `session_token`. Only a page served to that session can contain it."""
    return hmac.digest(session_token.encode(), b"form", "sha256").hex()


async def validate_form(request: Request) -> None:
    if request.method != "POST":
        return
    form, session_token = await request.form(), get_cookie(request, "session")
    if not session_token or not hmac.compare_digest(
        str(form.get("csrf")).encode(), compute_csrf_token(session_token).encode()
    ):
        raise HttpError(403, "This form is from an earlier sign-in, or from another site. Nothing was changed.")
    if any("\0" in str(value) for _, value in form.multi_items()):
        raise HttpError(400, "A form may not hold the character NUL.")


def set_flash_message(request: Request, response: Response, message: FlashMessage) -> None:
    set_cookie(request, response, "notice", base64.b16encode(message.model_dump_json().encode()).decode())


def get_flash_message(request: Request) -> FlashMessage | None:
    with suppress(ValueError):
        return FlashMessage.model_validate_json(base64.b16decode(get_cookie(request, "notice")))
    return None
