"""The `households` option that `master` generates from the profile of each property."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from goldhub.common.errors import UsageError
from goldhub.profiling.column_profile import ColumnProfile
from goldhub.scaffold.default_merge_rules import find_main_address


def build_household_options(columns: Mapping[str, ColumnProfile], samples: Sequence[pa.Table]) -> dict[str, Any]:
    """Return the merge step's `households`. Raise UsageError if `columns` lack an address or anything to share."""
    roles = find_main_address(columns, samples)

    def find_names(column_type: str) -> list[str]:
        return [name for name, column in columns.items() if (column.semantic_type or column.value_type) == column_type]

    def find_component(role: str) -> str | None:
        return next((name for name, name_role in roles.items() if name_role == role), None)

    surname = next(iter(find_names("family")), None)
    shared = {
        "surname": surname,
        "fullName": None if surname else next(iter(find_names("name")), None),
        "phones": find_names("phone"),
        "emails": find_names("email"),
    }
    street = [name for name, role in roles.items() if role not in ("postcode", "city", "region", "country")]
    if not street or not any(shared.values()):
        raise UsageError(
            f"`households=True` found no {'surname, phone or email' if street else 'street address'} among "
            f'{", ".join(columns)}. Master without it, and name the properties under "households" in the merging step.'
        )
    options = {"street": street, "postcode": find_component("postcode"), "city": find_component("city"), **shared}
    return {key: value for key, value in options.items() if value}


def describe_household_options(options: dict[str, Any]) -> str:
    return ", ".join(name for value in options.values() for name in ([value] if isinstance(value, str) else value))
