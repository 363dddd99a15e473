"""The staging format of a record that was posted over REST or Python.

Posted values are entity properties, which a mapping cannot invert to source columns. So the staging instance keeps
the source's columns, if any, and gains the key `$posted`. The mapping step applies it after the expressions.
"""

from dataclasses import dataclass
from typing import Any, Self

from goldhub.model.entity import Entity

POSTED_KEY = "$posted"
POSTED_COLLECTION = "posted-records"
POSTED_TIME_HEADER = "postedOn"


@dataclass(frozen=True)
class PostedValues:
    entity_type: str
    values: dict[str, Any]  # by property name; None clears the property
    base_columns: dict[str, Any]  # the source's columns at the time of posting

    @classmethod
    def split_instance(cls, instance: Any) -> tuple[Any, Self | None]:
        """Return the source's columns in a staging `instance`, and its posted values or None."""
        match instance:
            case {"$posted": {"type": str(entity_type), "values": dict(values), "base": dict(base)}, **columns}:
                return columns, cls(entity_type, values, base)
        return instance, None

    def to_instance(self) -> dict[str, Any]:
        posted = {"type": self.entity_type, "values": self.values, "base": self.base_columns}
        return self.base_columns | {POSTED_KEY: posted}


def override_properties(entity: Entity, properties: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Return `properties` updated with `values`, in the model's order and without empty values."""
    merged = properties | values
    return {name: merged[name] for name in entity.properties if merged.get(name) not in (None, [])}
