"""Which parts of the source document an expression reads, for lineage and provenance."""

from dataclasses import dataclass

from goldhub.model.xpath.terms import ANY, Call, Literal, Path, Term, Variable

_ANY_DEPTH = ""  # the step between the slashes of `//`
_NODE_RETURNING_CALLS = ("select", ",", "|", "union", "intersect", "except", "if", "reverse", "head", "subsequence")
_CONTEXT_ITEM_FUNCTIONS = ("string", "normalize-space", "string-length", "number", "name", "local-name")


@dataclass(frozen=True)
class SourceColumn:
    """Local names from the root. A step may also be `@name`, `*`, or blank for any depth."""

    steps: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Dotted, as the instance's own columns are named. Blank for the whole document."""
        steps = self.steps[2:] if self.steps[:2] == ("envelope", "instance") else self.steps
        return ".".join(step for step in steps if step not in (_ANY_DEPTH, ANY))

    @property
    def xpath(self) -> str:
        return "/" + "/".join(map(_format_node_test, self.steps))


@dataclass(frozen=True)
class FunctionApplication:
    """A function or operator. A `$variable` is one with no arguments."""

    name: str
    arguments: tuple[Origin, ...] = ()


Origin = SourceColumn | Literal | FunctionApplication


def resolve_origin(term: Term, context: SourceColumn) -> Origin:
    """Return `term` with each path made absolute, relative to `context`."""
    match term:
        case Literal():
            return term
        case Variable(name):
            return FunctionApplication(f"${name}")
        case Path(steps, absolute):
            return SourceColumn((*(() if absolute else context.steps), *(step.name for step in steps)))
        case Call("/" | "//" | "!" as slash, (left, right)):
            return resolve_origin_from(right, resolve_origin(left, context), any_depth=slash == "//")
        case Call("[", (left, test)):
            start = resolve_origin(left, context)
            return FunctionApplication(
                "select", (start, *(resolve_origin(test, column) for column in _get_selected_columns(start)))
            )
        case Call("@" | "attribute", (Path((step,)),)):
            return SourceColumn((*context.steps, f"@{step.name}"))
        case Call("descendant" | "descendant-or-self" | "child" as axis, (test,)):
            return resolve_origin(test, context if axis == "child" else SourceColumn((*context.steps, _ANY_DEPTH)))
        case Call("parent" | ".." | "self" | "text" as axis):
            return context if axis in ("self", "text") else SourceColumn(context.steps[:-1])
        case Call("following-sibling" | "preceding-sibling", (test,)):
            return resolve_origin(test, SourceColumn(context.steps[:-1]))
        case Call("ancestor" | "ancestor-or-self" | "following" | "preceding", (test,)):
            return resolve_origin(test, SourceColumn((_ANY_DEPTH,)))
        case Call("node", ()):
            return SourceColumn((*context.steps, ANY))
        case Call(name, ()) if name in _CONTEXT_ITEM_FUNCTIONS:
            return FunctionApplication(name, (context,))
    return FunctionApplication(term.name, tuple(resolve_origin(argument, context) for argument in term.args))


def resolve_origin_from(term: Term, start: Origin, any_depth: bool = False) -> Origin:
    """Return the origin of `term` when `start` supplies its context items."""
    if isinstance(start, FunctionApplication) and start.name not in _NODE_RETURNING_CALLS:
        return FunctionApplication("select", (start,))  # a function's result is not part of the source document
    extra_steps = (_ANY_DEPTH,) if any_depth else ()
    origins = [
        resolve_origin(term, SourceColumn((*column.steps, *extra_steps))) for column in _get_selected_columns(start)
    ]
    combined = origins[0] if len(origins) == 1 else FunctionApplication(",", tuple(origins))
    return FunctionApplication("select", (combined, *_get_predicates(start))) if _get_predicates(start) else combined


def _get_selected_columns(origin: Origin) -> list[SourceColumn]:
    """Return the source columns of the nodes that `origin` selects, as far as is statically known."""
    if not isinstance(origin, FunctionApplication):
        return [origin] if isinstance(origin, SourceColumn) else []
    if origin.name == "select":
        return _get_selected_columns(origin.arguments[0])
    node_arguments = origin.arguments[1:] if origin.name == "if" else origin.arguments
    return list(dict.fromkeys(column for argument in node_arguments for column in _get_selected_columns(argument)))


def collect_source_columns(origin: Origin) -> list[SourceColumn]:
    if isinstance(origin, FunctionApplication):
        return list(
            dict.fromkeys(column for argument in origin.arguments for column in collect_source_columns(argument))
        )
    return [origin] if isinstance(origin, SourceColumn) else []


def _get_predicates(origin: Origin) -> tuple[Origin, ...]:
    return origin.arguments[1:] if isinstance(origin, FunctionApplication) and origin.name == "select" else ()


def _format_node_test(step: str) -> str:
    if step in (_ANY_DEPTH, ANY):
        return step
    quoted = "'" + step.removeprefix("@").replace("'", "''") + "'"
    return f"@*[local-name(.)={quoted}]" if step.startswith("@") else f"node({quoted})"
