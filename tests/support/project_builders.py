"""Builders of small projects for the tests of mapping and custom steps."""

import json

from goldhub.model.document import Document
from goldhub.model.envelope import infer_document_format
from goldhub.model.mapping_compiler import CompiledMapping
from goldhub.model.project import MODULES_DIRECTORY, Project
from support.hub_fixtures import write_files


def build_entity_model(title, properties, structures=None, **settings):
    """Build an entity model. Each property is a datatype or a structure name, wrapped in a list for an array."""

    def build_property(property_type):
        if isinstance(property_type, list):
            return {"datatype": "array", "items": build_property(property_type[0])}
        return (
            {"$ref": f"#/definitions/{property_type}"}
            if property_type in (structures or {})
            else {"datatype": property_type}
        )

    definitions = {
        name: {"properties": {key: build_property(property_type) for key, property_type in property_types.items()}}
        for name, property_types in {title: properties, **(structures or {})}.items()
    }
    definitions[title] |= settings
    return {"info": {"title": title, "version": "1.0"}, "definitions": definitions}


def build_property_mappings(properties):
    """Build a mapping step's properties. Each is an expression or, if structured, (expression, nested properties)."""
    return {
        name: {"sourcedFrom": rule}
        if isinstance(rule, str)
        else {"sourcedFrom": rule[0], "properties": build_property_mappings(rule[1])}
        for name, rule in properties.items()
    }


def write_flow(root, *steps, name="f"):
    """Write a flow of `steps`, each (type, name, settings). By default a step reads the collection "in"."""
    files = {}
    for step_type, step_name, settings in steps:
        defaults = {"name": step_name, "stepDefinitionType": step_type, "sourceQuery": "cts.collectionQuery('in')"}
        files[f"steps/{step_type}/{step_name}.step.json"] = defaults | settings
    references = {
        str(number): {"stepId": f"{step_name}-{step_type}"} for number, (step_type, step_name, _) in enumerate(steps, 1)
    }
    write_files(root, files | {f"flows/{name}.flow.json": {"name": name, "steps": references}})


def write_mapping(root, model, properties, **settings):
    title = model["info"]["title"]
    write_files(root, {f"entities/{title}.entity.json": model})
    defaults = {"targetEntityType": title, "properties": build_property_mappings(properties)}
    write_flow(root, ("mapping", "map", defaults | settings))


def compile_first_mapping(root):
    project = Project(root)
    return CompiledMapping.from_step(project, project.load_steps("f")[0])


def write_modules(root, **modules):
    write_files(root, {f"{MODULES_DIRECTORY}/{name}.py": text for name, text in modules.items()})


def stage_documents(hub, values, collection="in"):
    """Write staging documents. `values` maps URIs to XML text or to JSON-serializable values."""
    documents = [
        Document(
            uri,
            (value if uri.endswith(".xml") else json.dumps(value)).encode(),
            infer_document_format(uri),
            [collection],
        )
        for uri, value in values.items()
    ]
    hub.put(documents, database="staging")


def read_json_content(hub, uri, database="final"):
    return json.loads(hub.document(uri, database=database).value)


def read_instance(hub, uri):
    envelope_instance = read_json_content(hub, uri)["envelope"]["instance"]
    return envelope_instance[envelope_instance["info"]["title"]]
