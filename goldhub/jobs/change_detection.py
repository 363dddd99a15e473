"""Change detection: whether a step can run incrementally."""

from collections.abc import Iterable
from datetime import datetime
from importlib.metadata import version

from goldhub.model.database import Database
from goldhub.model.fingerprints import compute_digest, get_effective_options, hash_modules
from goldhub.model.project import Project
from goldhub.model.step import Step
from goldhub.store import document_reads
from goldhub.store.database import Transaction


def hash_step_definition(project: Project, step: Step) -> str:
    """Return a hash of everything in `project` that determines the output of `step`."""
    related_mappings = step.options.get("relatedEntityMappings")
    models = [entity for entity in project.entities if entity.title == step.entity_type or related_mappings]
    step_fields = (step.type, step.module_path, step.builtin, get_effective_options(step))
    return compute_digest(version("goldhub"), step_fields, models, hash_modules(project))


def has_changed_lookups(tx: Transaction, reads: Iterable[tuple[int, int | str]], since: datetime) -> bool:
    by_database: dict[int, tuple[list[int], list[str]]] = {}
    for database, key_or_collection in reads:
        keys, collections = by_database.setdefault(database, ([], []))
        if isinstance(key_or_collection, int):
            keys.append(key_or_collection)
        else:
            collections.append(key_or_collection)
    return any(
        document_reads.has_changes_since(tx, Database(database_id), since, *lookups)
        for database_id, lookups in by_database.items()
    )
