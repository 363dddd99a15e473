"""An entity model and member tables for survivorship tests."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

from goldhub.model.entity import Entity
from goldhub.model.project import Project

STRING_PROPERTY = {"datatype": "string"}
PET_ENTITY = Entity.parse(
    {
        "info": {"title": "Pet"},
        "definitions": {
            "Pet": {
                "properties": {
                    "name": STRING_PROPERTY,
                    "seen": STRING_PROPERTY,
                    "tags": {"datatype": "array", "items": STRING_PROPERTY},
                    "home": {"$ref": "#/definitions/Address"},
                    "vets": {"datatype": "array", "items": {"$ref": "#/definitions/Address"}},
                }
            },
            "Address": {"properties": {"street": STRING_PROPERTY, "zip": STRING_PROPERTY}},
        },
    }
)
EMPTY_PROJECT = Project(Path("absent"))
MEMBER_SCHEMA = pa.schema(
    {
        "entity": pa.int64(),
        "uri": pa.string(),
        "source": pa.string(),
        "time": pa.timestamp("us", "UTC"),
        "content": pa.string(),
    }
)


def build_member_table(*contents, entities=None, sources=None, days=None):
    """Build a member table. By default: one entity, URIs /0, /1 and so on, and timestamps one day apart, ascending."""
    rows = [
        {
            "entity": entities[index] if entities else 7,
            "uri": f"/{index}",
            "source": sources[index] if sources else None,
            "time": datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days[index] if days else index),
            "content": content if isinstance(content, str) else json.dumps(content, ensure_ascii=False),
        }
        for index, content in enumerate(contents)
    ]
    return pa.Table.from_pylist(rows, MEMBER_SCHEMA)
