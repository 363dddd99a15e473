"""The route class, templates and response headers that all pages share."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from goldhub.api.credentials import Account, Role
from goldhub.api.hub import Hub
from goldhub.api.views.actions import ActionViews
from goldhub.api.views.search import SearchViews
from goldhub.server.errors import HttpError
from goldhub.server.routing import AuthenticatedRoute, create_router, get_authenticator
from goldhub.server.web import formatting, session
from goldhub.server.web.formatting import build_url
from goldhub.server.web.session import FlashMessage

ASSETS = {file.name: file.read_bytes() for file in sorted((Path(__file__).parent / "assets").iterdir())}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # a URL can contain search terms
    "Cross-Origin-Opener-Policy": "same-origin",
}
_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= formatting.FILTERS
_TEMPLATES.globals |= {
    "url": build_url,
    "differences": formatting.diff_values,
    "Role": Role,
    "release": hashlib.sha256(b"".join(ASSETS.values())).hexdigest()[:12],
}

FormText = Annotated[str, Form()]
ExpectedStates = Annotated[list[str], Form(min_length=1, max_length=2)]
"""The state in which the page showed each entity that its form acts on."""


class PageRoute(AuthenticatedRoute):
    async def authenticate(self, request: Request) -> Account | None:
        token = session.get_cookie(request, "session")
        return (token and await get_authenticator(request).authenticate_token(token)) or await super().authenticate(
            request
        )

    def build_error_response(self, request: Request, http_error: HttpError) -> Response:
        referrer = urlsplit(request.headers.get("referer", ""))
        back_url = sanitize_redirect_url(referrer._replace(scheme="", netloc="").geturl())
        if http_error.status == 401:
            next_url = get_request_url(request) if request.method == "GET" else back_url
            return RedirectResponse(build_url("/sign-in", next=None if next_url == "/" else next_url), 303)
        return render_page(
            request, "error", http_error.status, message=formatting.format_error(http_error), back=back_url
        )


def create_page_router(prefix: str = "") -> APIRouter:
    dependencies = [Depends(session.validate_form)]
    return create_router("Web page", PageRoute, prefix=prefix, include_in_schema=False, dependencies=dependencies)


def render_page(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    hub: Hub | None = getattr(request.state, "hub", None)
    # A fragment that the script fetches must leave the notice for its enclosing page.
    notice = None if "x-part" in request.headers else session.get_flash_message(request)
    notice_action = None
    if hub and hub.user and notice and notice.decision and status == 200:
        notice_action = ActionViews(hub).find_action(notice.decision)
    base_context = {
        "notice_action": notice_action,
        "user": hub.user if hub else "",
        "role": hub.session.role if hub else Role.ANYONE,
        "csrf": session.compute_csrf_token(session.get_cookie(request, "session")),
        "here": get_request_url(request),
        "notice": notice,
        "status": status,
    }
    html = _TEMPLATES.get_template(f"{template}.html").render(base_context | context)
    response = HTMLResponse(html, status, _SECURITY_HEADERS)
    if notice:
        session.set_cookie(request, response, "notice", "")
    return response


def build_redirect(request: Request, target_url: str, notice: FlashMessage | None = None) -> Response:
    response = RedirectResponse(sanitize_redirect_url(target_url), 303)
    if notice:
        session.set_flash_message(request, response, notice)
    return response


def get_request_url(request: Request) -> str:
    parts = (request.scope["raw_path"], request.scope["query_string"])
    return b"?".join(filter(None, parts)).decode("latin-1")


def sanitize_redirect_url(target_url: str) -> str:
    """Return `target_url` if it is a path on this site, else "/"."""
    return target_url if re.fullmatch(r"/(?![/\\])[!-~]*", target_url) else "/"


def select_entity_type(hub: Hub, requested_type: str | None) -> dict[str, Any]:
    """Return the available `types` and the selected `type`, which is None in a hub without golden records."""
    types = SearchViews(hub).list_merged_types()
    return {"types": types, "type": (requested_type or types[0]) if types else None}
