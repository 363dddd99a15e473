"""Route declaration and access control.

Create a module's `ROUTES` with `create_router`. Each route has a parameter such as `hub: Reader`: its annotation gives
the minimum role, and its value acts as the authenticated user.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute

from goldhub.api.credentials import Account, Role
from goldhub.api.hub import Hub
from goldhub.server.authentication import Authenticator
from goldhub.server.errors import HttpError
from goldhub.server.request_bodies import MAX_ANONYMOUS_BODY_BYTES, SizeLimitedRequest


@dataclass(frozen=True)
class RoleRequirement:
    role: Role

    async def __call__(self, request: Request) -> Hub:
        return request.state.hub


# the hub can read nothing unless the caller is authenticated
Anyone = Annotated[Hub, Depends(RoleRequirement(Role.ANYONE))]
Reader = Annotated[Hub, Depends(RoleRequirement(Role.READER))]
Steward = Annotated[Hub, Depends(RoleRequirement(Role.STEWARD))]
Operator = Annotated[Hub, Depends(RoleRequirement(Role.OPERATOR))]


def create_concurrency_limits() -> dict[Role, asyncio.Semaphore]:
    """Return a semaphore for each role, which limits its concurrent requests. Other requests queue.

    Writers that wait for a lock can therefore exhaust neither the readers' threads nor the database connections.
    """
    return {role: asyncio.Semaphore(8 if role == Role.READER else 4) for role in Role}


def get_authenticator(request: Request) -> Authenticator:
    return request.app.state.authenticator


class AuthenticatedRoute(APIRoute):
    """Authorizes the caller before the body is read. The web UI overrides `authenticate` and `build_error_response`."""

    @property
    def role(self) -> Role:
        for dependency in self.dependant.dependencies:
            if isinstance(dependency.call, RoleRequirement):
                return dependency.call.role
        raise TypeError(f"{self.path} must name its least role, with a parameter such as `hub: Reader`.")

    async def authenticate(self, request: Request) -> Account | None:
        return await get_authenticator(request).authenticate(request)

    def build_error_response(self, request: Request, http_error: HttpError) -> Response:
        return http_error.to_response()

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler, role = super().get_route_handler(), self.role

        async def handle_authorized(raw_request: Request) -> Response:
            request = SizeLimitedRequest(raw_request.scope, raw_request.receive)
            try:
                await self._authorize_request(request, role)
                async with request.app.state.concurrency_limits[role]:
                    response = await handler(request)
            except Exception as error:
                response = self.build_error_response(request, HttpError.from_exception(error))
            # A stored document must not execute as a page of this origin.
            response.headers.setdefault("Content-Security-Policy", "sandbox; default-src 'none'")
            response.headers.setdefault("X-Content-Type-Options", "nosniff")
            response.headers.setdefault("Cache-Control", "no-store")
            return response

        return handle_authorized

    async def _authorize_request(self, request: SizeLimitedRequest, role: Role) -> None:
        # A browser also sends Basic and Digest credentials with cross-site requests.
        is_cross_site = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_cross_site and (request.method != "GET" or role > Role.READER):
            raise HttpError(403, "Another site's page may not make this request.")
        account = await self.authenticate(request)
        if not account:
            if role:
                raise get_authenticator(request).create_challenge()
            request.limit = MAX_ANONYMOUS_BODY_BYTES
        hub: Hub = request.app.state.hub
        request.state.hub = hub.with_user(account.name, account.roles) if account else hub.with_user("", ())
        request.state.hub.session.require_role(role)
        if b"%00" in request.scope["raw_path"] + b"?" + request.scope["query_string"]:
            raise HttpError(400, "An address may not hold the character NUL.")
        await request.body()


def create_router(tag: str, route_class: type[AuthenticatedRoute] = AuthenticatedRoute, **settings: Any) -> APIRouter:
    return APIRouter(tags=[tag], route_class=route_class, **settings)
