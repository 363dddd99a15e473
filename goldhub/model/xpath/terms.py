"""The syntax tree of an expression, for static analysis."""

from dataclasses import dataclass
from decimal import Decimal

ANY = "*"


@dataclass(frozen=True)
class ChildStep:
    """One step of a simple path."""

    name: str
    namespace: str = ""
    """A URI, or ANY."""
    position: int | None = None
    """Among the children of this name, from 1."""


@dataclass(frozen=True)
class Path:
    """Child steps only. With none it is `.`, or `/` when absolute."""

    steps: tuple[ChildStep, ...] = ()
    absolute: bool = False


@dataclass(frozen=True)
class Literal:
    value: str | int | float | Decimal


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Call:
    """A function, an operator or any other construct. A sequence is a call of ","."""

    name: str
    args: tuple[Term, ...] = ()


Term = Path | Literal | Variable | Call


def walk_terms(term: Term) -> list[Term]:
    """Return `term` and all its descendants."""
    arguments = term.args if isinstance(term, Call) else ()
    return [term, *(descendant for arg in arguments for descendant in walk_terms(arg))]
