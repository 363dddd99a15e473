"""Sign-in and sign-out, and the static assets, which the sign-in form also needs."""

import mimetypes
import secrets

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from goldhub.api.users import UserService
from goldhub.common.errors import NotFound
from goldhub.server.errors import HttpError
from goldhub.server.routing import Anyone, Reader, get_authenticator
from goldhub.server.web import session
from goldhub.server.web.rendering import ASSETS, FormText, build_redirect, create_page_router, render_page

ROUTES = create_page_router()


@ROUTES.get("/assets/{name}")
async def get_asset(hub: Anyone, name: str) -> Response:
    if name not in ASSETS:
        raise NotFound("There is no such file.")
    cache_headers = {"Cache-Control": "max-age=31536000, immutable"}  # asset URLs include a content hash
    return Response(ASSETS[name], headers=cache_headers, media_type=mimetypes.guess_type(name)[0])


@ROUTES.get("/sign-in")
def show_sign_in_form(hub: Anyone, request: Request, next: str = "/") -> Response:
    if hub.user:
        return build_redirect(request, next)
    # Before sign-in, the cookie only binds the form to the browser.
    session_token = session.get_cookie(request, "session") or secrets.token_urlsafe()
    response = render_page(
        request, "signin", next=next, name="", fault=None, csrf=session.compute_csrf_token(session_token)
    )
    session.set_cookie(request, response, "session", session_token)
    return response


@ROUTES.post("/sign-in")
async def sign_in(
    hub: Anyone, request: Request, name: FormText = "", password: FormText = "", next: FormText = "/"
) -> Response:
    try:
        if not (account := await get_authenticator(request).authenticate_password(request, name.strip(), password)):
            raise HttpError(403, "The name or the password is wrong.")
    except HttpError as http_error:
        return render_page(request, "signin", http_error.status, next=next, name=name, fault=str(http_error))
    token = await run_in_threadpool(
        UserService(hub.with_user(account.name)).issue_token, account.name, session.SESSION_LIFETIME
    )
    session.set_cookie(request, response := build_redirect(request, next), "session", token)
    return response


@ROUTES.post("/sign-out")
def sign_out(hub: Reader, request: Request) -> Response:
    UserService(hub).revoke_token(session.get_cookie(request, "session"))
    session.set_cookie(request, response := build_redirect(request, "/sign-in"), "session", "")
    return response
