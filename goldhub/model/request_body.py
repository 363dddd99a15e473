"""Base class of request body models."""

from typing import Any

from pydantic import BaseModel, model_validator


class RequestBody(BaseModel):
    """A request body in which null means absent, as clients send it."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, raw: Any) -> Any:
        return {k: v for k, v in raw.items() if v is not None} if isinstance(raw, dict) else raw
