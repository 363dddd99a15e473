"""HTTP error responses, in the format that MarkLogic's clients expect."""

import logging
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from goldhub.api.json_output import to_json_bytes
from goldhub.common import errors

# Never use 502 to 504 for a permanent error: the Node client retries those for two minutes.
_STATUS_BY_ERROR_CLASS = {
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TransientError: 503,
    errors.ServiceError: 500,
    errors.GoldhubError: 400,
}

log = logging.getLogger("goldhub.server")


class HttpError(errors.GoldhubError):
    """An error with an explicit HTTP status, message code and response headers."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str = "RESTAPI-SRVEXERR",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, dict(headers or {})

    @classmethod
    def from_exception(cls, error: Exception) -> HttpError:
        match error:
            case HttpError():
                return error
            case errors.GoldhubError():
                return cls(
                    next(
                        status
                        for error_class, status in _STATUS_BY_ERROR_CLASS.items()
                        if isinstance(error, error_class)
                    ),
                    str(error),
                )
            case RequestValidationError():
                messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()[:10])
                return cls(400, "; ".join(messages), "REST-INVALIDPARAM")
            case HTTPException(__cause__=errors.GoldhubError() as cause):  # FastAPI wraps errors in reading the body
                return cls.from_exception(cause)
            case HTTPException():
                return cls(error.status_code, str(error.detail), headers=error.headers)
            case ClientDisconnect():
                return cls(400, "The request ended early.")
        log_failure("A request", error)
        return cls(500, f"The server met a fault of its own ({type(error).__name__}). Its log says where.")

    def to_response(self) -> Response:
        status = {"statusCode": self.status, "status": HTTPStatus(self.status).phrase}
        body = {"errorResponse": status | {"messageCode": self.code, "message": str(self)}}
        return build_json_response(body, self.status, self.headers)


def log_failure(operation: str, error: BaseException) -> None:
    """Log the class and stack trace of `error`, but not its message, which may contain record values."""
    stack_trace = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s failed with %s\n%s", operation, type(error).__name__, stack_trace)


def build_json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json_bytes(value), status, headers, "application/json")
