"""The two databases of a hub."""

from enum import IntEnum

from goldhub.common.errors import UsageError


class Database(IntEnum):
    STAGING = 1
    FINAL = 2

    @classmethod
    def from_name(cls, name: str) -> Database:
        """Return the database for `name`: `staging`, `data-hub-STAGING`, or a project-specific name such as
        `crm-STAGING`.
        """
        for database in cls:
            if database.name in name.upper().replace("_", "-").split("-"):
                return database
        raise UsageError(f'This needs the database data-hub-STAGING or data-hub-FINAL, not "{name}".')

    @property
    def label(self) -> str:
        """The name that Data Hub's files and responses use."""
        return f"data-hub-{self.name}"
