"""User-facing exceptions. A message gives the location, the error and the fix."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

KEYWORD_PATTERN = re.compile(r"`([a-z][a-z_]*)=([^`\n]*)`")  # an option and its value in a message


class GoldhubError(Exception):
    """Base class of user-facing errors. The message is shown verbatim, without a traceback.

    A message may quote record values, so only the exception class name goes to logs, Prefect and lineage.
    It names an option by its keyword, such as `source=` or `confirmed=True`, which the CLI prints as a flag.
    """


class UsageError(GoldhubError):
    """The call is invalid regardless of the hub's state."""


class AmbiguousInputError(UsageError):
    """An ambiguity that the caller must resolve with the option named in the message."""


class NeedsConfirmation(AmbiguousInputError):
    """A drastic change that requires `confirmed=True`."""


class ProjectError(GoldhubError):
    """Errors in the project's files, one per line."""


class InputError(GoldhubError):
    """An input that cannot be read or exceeds a documented limit."""


class NotFound(GoldhubError):
    """No such flow, job, document, record or entity."""


class Forbidden(GoldhubError):
    """The user's roles do not permit the operation."""


class Conflict(GoldhubError):
    """The operation conflicts with the hub's current state."""


class ServiceError(GoldhubError):
    """PostgreSQL or Prefect cannot be used."""


class TransientError(ServiceError):
    """A service error that may succeed on retry."""


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a "Did you mean" sentence with the choice closest to `word`, or "" if none is close."""
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    close_matches = get_close_matches(word.casefold(), choices_by_casefold, n=1)
    return f' Did you mean "{choices_by_casefold[close_matches[0]]}"?' if close_matches else ""
