"""Which columns of an ingestion step's input the expressions of its mapping step read."""

import re
from collections.abc import Sequence

from goldhub.model.options.mapping import MappingTargetOptions, PropertyMapping
from goldhub.model.project import Project
from goldhub.model.query import Collections
from goldhub.model.step import Step


def build_xpath(keys: Sequence[str]) -> str:
    return "/".join(map(_build_xpath_step, keys))


def _build_xpath_step(key: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII):
        return key
    return "node('" + key.replace("'", "''") + "')"


def reads_path(expression: str, keys: Sequence[str]) -> bool:
    return bool(re.search(rf"(?<![\w/']){re.escape(build_xpath(keys))}(?![\w/'(])", expression))


def find_mapping_step(project: Project, ingestion_step: Step) -> Step | None:
    """Return the step that maps the records of `ingestion_step`, or None."""
    load_collections = set(ingestion_step.collections[:1])
    for step in project.load_steps(ingestion_step.flow_name):
        query = step.source_query if step.type == "mapping" else None
        if isinstance(query, Collections) and load_collections & set(query.names):
            return step
        if query and step.name == ingestion_step.name.replace("load-", "map-", 1):
            return step
    return None


def get_expressions(project: Project, ingestion_step: Step) -> dict[str, str]:
    """Return, by property, the expression that maps the records of `ingestion_step`."""
    mapping = find_mapping_step(project, ingestion_step)
    properties = mapping.parse_options(MappingTargetOptions).properties if mapping else {}
    return {name: str(PropertyMapping.parse(entry, name).sourced_from) for name, entry in properties.items()}


def split_alternatives(expression: str) -> list[str]:
    """Return the items of a sequence such as `((a, b)[1], c)[1]`, or `[expression]` if it is not a sequence."""
    if not (match := re.fullmatch(r"\s*\((.*)\)(\[1\])?\s*", expression)):
        return [expression]
    items, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", match[1]):
        depth += (token in "([") - (token in ")]")
        if depth < 0:  # as in (a) + (b)
            return [expression]
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [alternative for item in items for alternative in split_alternatives(item)]
