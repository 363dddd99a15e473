"""The property or XPath that a match or merge rule targets, and conversion between dotted paths and JSON key paths."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from goldhub.common.errors import ProjectError, format_suggestion
from goldhub.model.entity import Entity, Property
from goldhub.model.options.targets import TargetOptions

XPATH_COLUMN_PREFIX = "xpath:"  # name prefix of a column that holds an XPath's result on the whole document

KeyPath = tuple[str, ...]

_ANY_DEPTH_XPATH = "//*[local-name() = '{}'][not(* or ancestor::*:headers or ancestor::*:attachments)]"


@dataclass(frozen=True)
class RuleTarget:
    path: str = ""
    xpath: str = ""
    namespaces: dict[str, str] = field(default_factory=dict)
    any_depth: bool = False
    """Legacy options name a property without its path, and the model need not declare it."""

    @classmethod
    def from_options(cls, raw: dict[str, Any], location: str) -> RuleTarget:
        options = TargetOptions.parse(raw, location)
        path = options.entity_property_path or options.localname
        target = cls(path, options.document_xpath.strip(), options.namespaces, "localname" in raw)
        if not (target.path or target.xpath):
            raise ProjectError(f"{location} needs an entityPropertyPath or a documentXPath.")
        return target

    def __str__(self) -> str:
        return self.path or self.xpath

    def resolve_paths(self, entity: Entity | None) -> list[str]:
        """Return the dotted property paths that this target refers to."""
        matching_paths = [
            path for path in _list_property_paths(entity) if self.any_depth and f".{path}".endswith(f".{self.path}")
        ]
        return matching_paths or [self.path]

    def resolve_columns(self, entity: Entity | None) -> list[str]:
        """Return the matcher columns that hold this target's values: dotted paths or an XPath column."""
        paths = self.resolve_paths(entity)
        if self.any_depth and self.path and not find_property(entity, paths[0]):
            return [XPATH_COLUMN_PREFIX + _ANY_DEPTH_XPATH.format(self.path.replace("'", "''"))]
        return paths if self.path else [XPATH_COLUMN_PREFIX + self.xpath]

    def find_errors(self, entity: Entity | None, location: str) -> list[str]:
        if entity is None or self.any_depth or not self.path or find_property(entity, self.path):
            return []
        hint = format_suggestion(self.path, _list_property_paths(entity))
        return [f'{location}: {entity.title} has no property "{self.path}".{hint}']

    def find_warnings(self, entity: Entity | None) -> list[str]:
        """Return a warning for a legacy property name that `entity` lacks. It is allowed, but usually a typo."""
        if entity is None or not (self.any_depth and self.path) or find_property(entity, self.resolve_paths(entity)[0]):
            return []
        hint = format_suggestion(self.path, _list_property_paths(entity))
        return [f'{entity.title} has no property "{self.path}", so it is sought anywhere in a record.{hint}']


def find_property(entity: Entity | None, path: str) -> Property | None:
    return [prop for _, prop in _walk_path(entity, path)][-1]


def to_key_path(entity: Entity | None, path: str) -> KeyPath:
    """Return the JSON keys of the property at `path`. A structured value is wrapped in its type's name."""
    *ancestors, (last, _) = _walk_path(entity, path)
    ancestor_keys = ((name, prop.structure) if prop and prop.structure else (name,) for name, prop in ancestors)
    return (*(key for keys in ancestor_keys for key in keys), last)


def to_dotted_path(entity: Entity | None, keys: Sequence[str]) -> str:
    """Return the dotted path of `keys`; the inverse of `to_key_path`."""
    names: list[str] = []
    wrapper = None
    for key in keys:
        if key == wrapper:
            wrapper = None
        else:
            names.append(key)
            prop = find_property(entity, ".".join(names))
            wrapper = prop.structure if prop else None
    return ".".join(names)


def parse_items[T](
    parse: Callable[[dict[str, Any], str], T], items: Iterable[dict[str, Any]], item_label: str
) -> tuple[T, ...]:
    """Apply `parse` to each of `items`, and raise one ProjectError that lists the errors of all of them."""
    parsed, errors = [], []
    for number, item in enumerate(items, 1):
        try:
            parsed.append(parse(item, f"{item_label} {number}"))
        except ProjectError as error:
            errors.append(str(error))
    if errors:
        raise ProjectError("\n".join(errors))
    return tuple(parsed)


def _walk_path(entity: Entity | None, path: str) -> Iterator[tuple[str, Property | None]]:
    properties = entity.properties if entity else {}
    while path not in properties and "." in path:  # a name may itself hold a dot
        name, path = path.split(".", 1)
        prop = properties.get(name)
        yield name, prop
        properties = entity.definitions[prop.structure].properties if entity and prop and prop.structure else {}
    yield path, properties.get(path)


def _list_property_paths(entity: Entity | None) -> list[str]:
    return list(dict.fromkeys([*entity.properties, *(leaf.path for leaf in entity.get_leaves())])) if entity else []
