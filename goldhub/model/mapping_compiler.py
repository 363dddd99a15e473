"""A mapping step's rules, checked against the entity model and compiled."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from typing import Any

from goldhub.common.errors import ProjectError, format_suggestion
from goldhub.model.entity import Definition, Entity, Property, get_type_title
from goldhub.model.module_loader import find_function, normalize_function_name
from goldhub.model.option_types import Text, parse_value
from goldhub.model.options.mapping import MappingTargetOptions, PropertyMapping
from goldhub.model.options.steps import MappingOptions
from goldhub.model.project import MODULES_DIRECTORY, Project
from goldhub.model.step import DEFAULT_PERMISSIONS, Step, parse_permissions
from goldhub.model.xpath.expression import XPathExpression
from goldhub.model.xpath.functions import XPathFunction, wrap_user_function
from goldhub.model.xpath.origins import Origin, SourceColumn, resolve_origin, resolve_origin_from
from goldhub.model.xpath.parser import BINDING_KEYWORDS, build_unknown_function_error
from goldhub.model.xpath.terms import Call, Variable, walk_terms
from goldhub.model.xsd import is_datatype

MAPPING_FUNCTIONS_DIRECTORY = "custom-modules/mapping-functions"


class MappingError(ProjectError):
    """All errors in a mapping's expressions."""

    to_port: dict[str, str]
    """For the functions that are missing: each one's module or else its name, and the file to write."""


@dataclass(frozen=True)
class MappingRule:
    """The source expression of one property."""

    property: Property
    expression: XPathExpression
    structure: Definition | None = None
    rules: tuple[MappingRule, ...] = ()
    """For a structured property, evaluated on each node that `expression` selects."""


@dataclass(frozen=True)
class MappedColumn:
    path: str
    """Dotted, as a Leaf's."""
    property: Property
    text: str
    origin: Origin


@dataclass(frozen=True)
class MappingTarget:
    """An entity type mapped from a source document: one instance for each node that `context` selects."""

    entity: Entity
    context: XPathExpression
    uri: XPathExpression
    rules: tuple[MappingRule, ...]
    collections: tuple[str, ...]
    permissions: tuple[tuple[str, str], ...]

    def get_mapped_columns(self) -> list[MappedColumn]:
        """Return each mapped scalar property, at any depth, with its origin in the source document."""
        return list(_iter_mapped_columns(self.rules, "", resolve_origin(self.context.term, SourceColumn())))


@dataclass(frozen=True)
class CompiledMapping:
    targets: tuple[MappingTarget, ...]
    """The step's own entity, then the related ones."""
    format: str
    entire_record: bool
    attach_source: bool
    validation: str | None
    """accept or reject."""
    parameters_module: str | None
    lenient: bool
    """`default-mapping`: a scalar takes the first value, and a failed cast gives null."""
    warnings: tuple[str, ...]
    """On rules that are skipped. Data Hub's editor leaves such behind, so they are no faults."""

    @classmethod
    def from_step(cls, project: Project, step: Step) -> CompiledMapping:
        """Compile the mapping of `step`. Raise one ProjectError that lists every error."""
        return _MappingCompiler(project, step).compile_mapping()

    @property
    def primary_target(self) -> MappingTarget:
        return self.targets[0]


def _iter_mapped_columns(rules: tuple[MappingRule, ...], prefix: str, context: Origin) -> Iterator[MappedColumn]:
    for rule in rules:
        origin, path = resolve_origin_from(rule.expression.term, context), prefix + rule.property.name
        if rule.structure:
            yield from _iter_mapped_columns(rule.rules, f"{path}.", origin)
        else:
            yield MappedColumn(path, rule.property, rule.expression.text, origin)


class _MappingCompiler:
    def __init__(self, project: Project, step: Step) -> None:
        self.project = project
        self.step = step
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self.to_port: dict[str, str] = {}
        self.lenient = step.builtin == "default-mapping"
        self.options = step.parse_options(MappingOptions)
        self.namespaces = {prefix: str(uri) for prefix, uri in self.options.namespaces.items() if prefix and uri}
        self.parameters_module = self.options.mapping_parameters_module_path or None

    def compile_mapping(self) -> CompiledMapping:
        step = self.step
        if not step.entity_type:
            raise ProjectError(f"{step.format_location()} has no targetEntityType.")
        options = self.options
        main_target = replace(options, target_entity_type=options.target_entity_type or options.target_entity)
        targets = [self.compile_target(main_target, "$URI", step.collections, step.permissions)]
        for related in options.related_entity_mappings:
            collections = tuple(dict.fromkeys((*related.collections, *related.additional_collections)))
            location = step.format_location("relatedEntityMappings")
            permissions = (
                parse_permissions(related.permissions or DEFAULT_PERMISSIONS, location) + step.feature_permissions
            )
            title = get_type_title(related.target_entity_type)
            targets.append(self.compile_target(related, f"hubURI('{title}')", collections, permissions))
        if self.errors:
            error = MappingError("\n".join(dict.fromkeys(self.errors)))
            error.to_port = self.to_port
            raise error
        validation = options.validate_entity.lower()
        return CompiledMapping(
            tuple(targets),
            step.target_format,
            options.source_record_scope == "entireRecord",
            options.attach_source_document,
            validation if validation in ("accept", "reject") else None,
            self.parameters_module,
            self.lenient,
            tuple(dict.fromkeys(self.warnings)),
        )

    def compile_target(
        self,
        options: MappingTargetOptions,
        uri: str,
        collections: tuple[str, ...],
        permissions: tuple[tuple[str, str], ...],
    ) -> MappingTarget:
        try:
            entity = self.project.load_entity(options.target_entity_type)
        except ProjectError as error:
            raise ProjectError(f"{self.step.format_location('targetEntityType')}: {error}") from None
        properties = options.properties
        if self.lenient:
            properties = _convert_default_mapping(
                entity, entity.definition, properties, options.source_context or "//", ()
            )
            options = MappingTargetOptions()
        context = self.compile_expression(options.expression_context or "/", "expressionContext")
        uri_expression = self.compile_expression(options.uri_expression or uri, "uriExpression")
        rules = self.compile_rules(entity, entity.definition, properties, entity.title)
        return MappingTarget(entity, context, uri_expression, rules, collections, permissions)

    def compile_rules(
        self, entity: Entity, definition: Definition, properties: dict[str, Any], path: str
    ) -> tuple[MappingRule, ...]:
        rules = []
        for name, value in properties.items():
            location = f"{path}.{name}"
            settings = PropertyMapping.parse(value, self.step.format_location(location))
            prop, source = definition.properties.get(name), settings.sourced_from
            if source is None or not str(source).strip():
                continue
            if prop is None:
                hint = format_suggestion(name, definition.properties)
                self.warnings.append(f'{definition.name} has no property "{name}", so it is skipped.{hint}')
            elif prop.structure is None:
                if not is_datatype(prop.datatype):
                    self.errors.append(f'{entity.file}: {location} has the unknown datatype "{prop.datatype}".')
                rules.append(MappingRule(prop, self.compile_expression(source, location)))
            else:
                structure = entity.definitions[prop.structure]
                nested = self.compile_rules(entity, structure, settings.properties, location)
                rules.append(MappingRule(prop, self.compile_expression(source, location), structure, nested))
        return tuple(rules)

    def compile_expression(self, text: Any, location: str) -> XPathExpression:
        try:
            expression = XPathExpression(str(text).strip(), self.namespaces, self.resolve_function)
            terms = walk_terms(expression.term)
            binds_variables = any(isinstance(t, Call) and t.name in BINDING_KEYWORDS for t in terms)
            unknown_variables = [term.name for term in terms if isinstance(term, Variable) and term.name != "URI"]
            if unknown_variables and not binds_variables and not self.parameters_module:
                raise ProjectError(f"${unknown_variables[0]} is not defined. Set mappingParametersModulePath.")
        except ProjectError as error:
            # The location comes last, because clients identify these messages by their prefix.
            self.errors.append(f"{error} ({self.step.format_location(location)})")
            return XPathExpression("()")
        return expression

    def resolve_function(self, name: str) -> XPathFunction:
        modules_directory = self.project.root / MODULES_DIRECTORY
        local_name = name.rpartition(":")[2]
        files = sorted(
            file
            for file in (modules_directory / MAPPING_FUNCTIONS_DIRECTORY).rglob("*.*")
            if file.is_file() and not file.name.startswith((".", "_"))
        )
        for file in files:
            path = "/" + file.relative_to(modules_directory).as_posix()
            if file.suffix == ".py" and (user_callable := find_function(self.project.load_module(path), local_name)):
                return wrap_user_function(user_callable)
        defining_files = [
            f for f in files if normalize_function_name(local_name) in normalize_function_name(f.read_text("latin-1"))
        ]
        module = (
            "/" + defining_files[0].relative_to(modules_directory).as_posix()
            if defining_files
            else f"/{MAPPING_FUNCTIONS_DIRECTORY}/{local_name}"
        )
        expected_file = self.project.get_relative_path(self.project.get_module_file(module))
        self.to_port[module if defining_files else f"{name}()"] = expected_file
        raise build_unknown_function_error(name, f" To supply it, define it in {expected_file}.")


def _convert_default_mapping(
    entity: Entity, definition: Definition, configured: dict[str, Any], base: str, enclosing_types: tuple[str, ...]
) -> dict[str, Any]:
    """Convert `default-mapping` properties to XPath.

    They match any namespace, and the source defaults to the property name.
    """
    properties: dict[str, dict[str, Any]] = {}
    for name, prop in definition.properties.items():
        settings = PropertyMapping.parse(configured.get(name), name)
        source = parse_value(Text, settings.sourced_from, name) or name
        path = source if source.startswith("/") else base + ("" if base[-1:] in ("", "/") else "/") + source
        steps = [_to_any_namespace_step(step) for step in path.split("/")]
        properties[name] = {"sourcedFrom": "/".join(steps)}
        if prop.structure and prop.structure not in enclosing_types:
            structure, nested_types = entity.definitions[prop.structure], (*enclosing_types, prop.structure)
            properties[name]["properties"] = _convert_default_mapping(
                entity, structure, settings.properties, "", nested_types
            )
    return properties | {name: configured[name] for name in configured if name not in properties}


def _to_any_namespace_step(step: str) -> str:
    if step in ("", ".", "..", "*") or "[" in step or "(" in step or step.startswith("@"):
        return step
    return "node('" + step.rpartition(":")[2].replace("'", "''") + "')"
