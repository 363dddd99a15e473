"""Roles and document permissions of a user. docs/access.md describes the rules."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from goldhub.common.errors import Forbidden
from goldhub.model.document import Permissions
from goldhub.model.pii import PiiFilter

PII_READER = "pii-reader"


class Role(IntEnum):
    """User roles in ascending order; each includes the privileges of the lower ones."""

    ANYONE = 0  # not signed in
    READER = 1
    STEWARD = 2
    OPERATOR = 3
    ADMIN = 4

    @property
    def label(self) -> str:
        return self.name.lower()


# Each alias grants the role, and the role grants every alias: document permissions may use any of them.
_ROLE_ALIASES = {
    Role.READER: ("reader", "data-hub-common", "rest-reader"),
    Role.STEWARD: ("steward", "data-hub-match-merge-writer", "hub-central-match-merge-writer"),
    Role.OPERATOR: (
        "operator",
        "data-hub-operator",
        "data-hub-common-writer",
        "flow-operator-role",
        "rest-writer",
    ),
    Role.ADMIN: ("admin",),
}
# These names grant the role too, but a document restricted to them is not visible to the role's other holders.
_IMPLYING_ROLE_NAMES = {
    Role.READER: (
        "data-hub-monitor",
        "data-hub-job-reader",
        "data-hub-match-merge-reader",
        "hub-central-user",
    ),
    Role.STEWARD: ("hub-central-curator",),
    Role.OPERATOR: ("data-hub-developer", "data-hub-admin", "flow-developer-role", "hub-central-operator"),
}
ROLE_NAMES = {
    name: role for table in (_ROLE_ALIASES, _IMPLYING_ROLE_NAMES) for role, names in table.items() for name in names
}


@dataclass(frozen=True)
class Access:
    """The access rights of one user. The default is unrestricted, because a CLI user owns the database."""

    role: Role = Role.ADMIN
    role_names: frozenset[str] = frozenset()  # every role name that the user holds, for documents' permissions
    pii: PiiFilter = field(default_factory=PiiFilter)  # the properties hidden from this user; falsy if there are none

    @classmethod
    def from_role_names(cls, role_names: Iterable[str]) -> Access:
        """Return the access granted by `role_names`. `pii` is left empty, because the project defines it."""
        granted_names = frozenset(role_names)
        role = max((ROLE_NAMES.get(name, Role.ANYONE) for name in granted_names), default=Role.ANYONE)
        return cls(
            role,
            granted_names.union(
                *(aliases for included_role, aliases in _ROLE_ALIASES.items() if included_role <= role)
            ),
        )

    @property
    def is_admin(self) -> bool:
        return self.role == Role.ADMIN

    @property
    def can_read_pii(self) -> bool:
        return self.is_admin or PII_READER in self.role_names

    def has_capability(self, capability: str, permissions: Permissions) -> bool:
        """Return whether `permissions` grant `capability` to this user.

        As in MarkLogic, only admins can access a document without permissions.
        """
        return self.is_admin or any(
            capability in capabilities for name, capabilities in permissions.items() if name in self.role_names
        )

    def require_role(self, role: Role) -> None:
        if self.role < role:
            raise Forbidden(f"This needs the role {role.label}. An admin can give it with `goldhub users set`.")

    def require_pii(self, reason: str) -> None:
        if not self.can_read_pii:
            raise Forbidden(f"{reason} This needs the role {PII_READER}.")


FULL_ACCESS = Access()
