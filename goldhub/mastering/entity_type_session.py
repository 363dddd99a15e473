"""One entity type inside one transaction: its state, its matcher and its merge rules."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from goldhub.common.errors import Conflict, NotFound, UsageError, format_suggestion
from goldhub.mastering.stored_rules import MatchRules, MergeConfig
from goldhub.matching.interface import Matcher
from goldhub.matching.model_format import MODEL_FORMAT
from goldhub.model.database import Database
from goldhub.model.document import Document
from goldhub.model.identifiers import hash_uris
from goldhub.model.project import Project
from goldhub.model.query import MATCH_ALL
from goldhub.store import document_reads, mastering
from goldhub.store.database import Store, Transaction
from goldhub.store.selection import DocumentSelection
from goldhub.store.tables.mastering import Mastering

_UNRECORDED_MODEL_FORMAT = 3  # release 0.1.0 did not store the format with the training metadata


def get_module_project(tx: Transaction) -> Project:
    """Return the project to load modules from, by default the working directory.

    Rules without modules need no project. Other rules then report the missing file.
    """
    return tx.store.project or Project(Path.cwd())


def build_rule_matcher(rules: MatchRules, project: Project, read_document: Callable[[str], Document | None]) -> Matcher:
    from goldhub.matching.rules import RuleMatcher

    return RuleMatcher(
        rules.settings, rules.entity, project, lambda uri: document.value if (document := read_document(uri)) else None
    )


def _read_stored_document(store: Store, database: Database, uri: str) -> Document | None:
    with store.open_snapshot() as tx:
        rows = document_reads.read_live(tx, database, hash_uris([uri]))
        return next(iter(document_reads.render_documents(tx, rows)), None)


def get_merge_config(tx: Transaction, rules_id: str) -> MergeConfig:
    def load_config() -> MergeConfig:
        row = mastering.get_merge_rules(tx, rules_id)
        tx.session.expunge(row)
        return MergeConfig(row)

    return tx.store.cache.get_or_load(("merge config", rules_id), None, load_config)


def resolve_entity_type(tx: Transaction, name: str | None) -> str:
    """Return the mastered entity type `name`, or the only mastered type if `name` is None."""
    mastered_types = mastering.list_mastered_types(tx)
    if not mastered_types:
        raise NotFound("Nothing has been mastered in this hub yet. Run `goldhub master FILE`, or a flow.")
    if name is None and len(mastered_types) > 1:
        raise UsageError(
            f"The hub has several entity types. Name one with `entity=` (in REST, type): {', '.join(mastered_types)}."
        )
    if name is not None and name not in mastered_types:
        raise NotFound(f'No entity type "{name}" has been mastered.{format_suggestion(name, mastered_types)}')
    return name or mastered_types[0]


@dataclass(frozen=True)
class EntityTypeSession:
    """`rules`, `matcher` and `merge_config` follow `state`, unless `with_rules` or `with_matcher` supplied them."""

    tx: Transaction = field(repr=False)
    state: Mastering
    index_may_be_stale: bool = True  # False only if the index is known to be current
    unsaved_rules: MatchRules | None = None
    unsaved_matcher: Matcher | None = None

    @classmethod
    def open_for_update(
        cls, tx: Transaction, entity_type: str, database: Database = Database.FINAL
    ) -> EntityTypeSession:
        """Lock `entity_type` for changes to its entities, waiting for other writers."""
        return cls(tx, mastering.lock_state(tx, entity_type, database))

    @classmethod
    def open_for_read(cls, tx: Transaction, entity_type: str | None) -> EntityTypeSession:
        state = mastering.get_state(tx, resolve_entity_type(tx, None) if entity_type is None else entity_type)
        return cls(tx, state) if state else cls.open_for_read(tx, resolve_entity_type(tx, entity_type))

    @property
    def type(self) -> str:
        return self.state.type

    @property
    def database(self) -> Database:
        return Database(self.state.database)

    def with_rules(self, rules: MatchRules) -> EntityTypeSession:
        return replace(self, unsaved_rules=rules)

    def with_matcher(self, matcher: Matcher) -> EntityTypeSession:
        return replace(self, unsaved_matcher=matcher)

    @property
    def rules(self) -> MatchRules:
        return self.unsaved_rules or self._get_cached("rules", lambda: MatchRules(self.state.match_step))

    @property
    def matcher(self) -> Matcher | None:
        """The matcher, or None until a match step has processed records. Raises Conflict if the model is outdated."""
        if self.unsaved_matcher or not self.state.definition:
            return self.unsaved_matcher
        self.require_current_model()
        return self._get_cached("matcher", self._load_matcher)

    @property
    def has_outdated_model(self) -> bool:
        """Whether the stored model is in the format of another release, so that the next match step must retrain."""
        training = self.state.training
        return training is not None and training.get("format", _UNRECORDED_MODEL_FORMAT) != MODEL_FORMAT

    def require_current_model(self) -> None:
        if self.has_outdated_model:
            raise Conflict(
                f"The match model of {self.type} was trained by another release of Goldhub. Run the flow to retrain "
                f"it: `goldhub run {self.rules.stored['flow']}`. With `dry_run=True`, that shows what would change."
            )

    def save_match_definition(self) -> None:
        """Store `rules` under a new definition id, so that the next merge covers all records."""
        rules, state = self.rules, self.state
        state.match_step, state.definition = rules.stored, uuid4().hex
        state.version += 1
        if rules.settings.auto and self.unsaved_matcher:  # loading a model is slow
            self._get_cached("matcher", lambda: self.unsaved_matcher)

    def _get_cached[Value](self, name: str, load: Callable[[], Value]) -> Value:
        return self.tx.store.cache.get_or_load((name, self.type), self.state.definition, load)

    def _load_matcher(self) -> Matcher:
        if self.rules.settings.auto:
            from goldhub.matching.auto import AutoMatcher

            return AutoMatcher.from_bytes(mastering.read_blob(self.tx, self.type, "model"))
        return self.get_rule_matcher_loader()()

    @property
    def merge_config(self) -> MergeConfig:
        assert self.state.merge_rules, "merge rules are adopted before the first merge"
        return get_merge_config(self.tx, self.state.merge_rules)

    def get_matcher_loader(self) -> Callable[[], Matcher]:
        """Return a callable that builds the same matcher in another process."""
        from goldhub.matching.auto import AutoMatcher

        if isinstance(self.matcher, AutoMatcher):
            return partial(AutoMatcher.from_bytes, self.matcher.to_bytes())
        return self.get_rule_matcher_loader()

    def get_rule_matcher_loader(self) -> Callable[[], Matcher]:
        read_document = partial(_read_stored_document, self.tx.store, self.database)
        return partial(build_rule_matcher, MatchRules(self.rules.stored), get_module_project(self.tx), read_document)

    def select_records(self, **filters: Any) -> DocumentSelection:
        """Select all records of the entity type or, if the step names no type, those of its source query."""
        query = MATCH_ALL if self.type else self.rules.query
        return DocumentSelection(self.database, query, entity_type=self.type, **filters)
