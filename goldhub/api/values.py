"""Parsing and formatting of record values, for callers that accept or display them."""

from goldhub.model.envelope import parse_json
from goldhub.model.xml import format_scalar

__all__ = ["format_scalar", "parse_json"]
