"""The plan for one input of `master`."""

from dataclasses import dataclass, field

from goldhub.profiling.input_profiling import InputProfile
from goldhub.profiling.schema_matching import ColumnMapping
from goldhub.scaffold.source_registry import KnownSource


@dataclass
class PlannedLoad:
    profile: InputProfile
    source: KnownSource | None  # None for a source that is new to the project
    mappings: dict[str, ColumnMapping] = field(default_factory=dict)  # for its columns that are new to the source

    @property
    def group_key(self) -> str:
        """Inputs with the same key share their steps."""
        return self.source.step.name if self.source else f"+{self.profile.id_scheme.source}"
