"""Bring an entity type's rules, model and entities back after a job's documents were restored."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from goldhub.common.progress import ProgressCallback
from goldhub.mastering import configuration_history, training
from goldhub.mastering.configuration_history import Configuration
from goldhub.mastering.entity_type_session import EntityTypeSession, get_merge_config
from goldhub.mastering.incremental_matching import IncrementalMatchPlanner
from goldhub.mastering.merge_operation import apply_clusters, set_merge_config
from goldhub.mastering.stored_rules import MatchRules
from goldhub.store import decisions, entities


@dataclass
class TypeRollback:
    """The rollback of the job `job_id` for one entity type. `notes` say what it restores, and what it cannot."""

    session: EntityTypeSession
    job_id: str
    undone_job_ids: Collection[str]
    first_write_time: datetime | None
    notes: list[str] = field(default_factory=list)

    def restore_entities(self, has_restored_records: bool, progress: ProgressCallback) -> bool:
        """Restore the rules and model that the job replaced, then remaster. Return whether there was cause to."""
        session = self.session
        if not session.state.merged_definition:
            return False
        has_restored_matching, has_restored_merging = self._restore_matching(), self._restore_merging()
        if not (has_restored_records or has_restored_matching or has_restored_merging):
            return False
        self._describe_later_changes()
        changed_count = training.get_changed_count(session)
        planner = IncrementalMatchPlanner(session, progress, is_full_run=has_restored_merging, retrain=False)
        pending = planner.compute_clusters()
        if planner.training_reason:
            self.notes.append(f"Trained the {session.type} model, because {planner.training_reason}.")
        else:  # restored records cancel the job's changes, and must not bring retraining nearer
            training.count_changes(session, -2 * (training.get_changed_count(session) - changed_count))
        write_time = self.first_write_time
        former_ids = entities.read_previous_entity_ids(session.tx, session.type, write_time) if write_time else None
        apply_clusters(session, pending, id_hints=former_ids, refresh=has_restored_merging, progress=progress)
        return True

    def _restore_matching(self) -> bool:
        session = self.session
        restoration = configuration_history.plan_restoration(
            session, self.job_id, self.undone_job_ids, Configuration.get_match_identity
        )
        if restoration.blocking_job_id:
            self._note_blocked("match rules and model", restoration.blocking_job_id)
        if not (target := restoration.target):
            return False
        if not training.can_restore_model(target.training):
            self.notes.append(f"The {session.type} model stays, because the earlier one is from another release.")
            return False
        if target.match_step["options"] != session.rules.options:
            self._note_restored("match")
        configuration_history.record_configuration(session)
        training.restore_model(session, target.training)
        session.with_rules(MatchRules(target.match_step)).save_match_definition()
        return True

    def _restore_merging(self) -> bool:
        session = self.session
        restoration = configuration_history.plan_restoration(
            session, self.job_id, self.undone_job_ids, Configuration.get_merge_identity
        )
        if restoration.blocking_job_id:
            self._note_blocked("merge rules", restoration.blocking_job_id)
        if not restoration.target or not restoration.target.merge_rules:
            return False
        configuration_history.record_configuration(session)
        set_merge_config(session, get_merge_config(session.tx, restoration.target.merge_rules))
        self._note_restored("merge")
        return True

    def _note_restored(self, rule_type: str) -> None:
        self.notes.append(
            f"Restored the earlier {rule_type} rules of {self.session.type}. Project files are not rolled back, "
            "so the next run applies the rules that they hold."
        )

    def _note_blocked(self, part: str, later_job_id: str) -> None:
        self.notes.append(
            f"The {part} of {self.session.type} stay, because job {later_job_id} changed them again. "
            "Roll back that job too."
        )

    def _describe_later_changes(self) -> None:
        """Note why the entities may differ from those before the job."""
        session, write_time = self.session, self.first_write_time
        if not write_time:
            return
        model_training = session.state.training
        if model_training and datetime.fromisoformat(model_training["time"]) > write_time and not self.notes:
            self.notes.append(
                f"Entities may differ from before the job, because the {session.type} model that job "
                f"{model_training['job']} trained since stays."
            )
        type_decisions = decisions.find_decisions(session.tx, session.type, None)
        if decision_count := sum(
            decision.is_active and (decision.at or write_time) > write_time for decision in type_decisions
        ):
            self.notes.append(f"Decisions on {session.type} made since the job still apply: {decision_count:,}.")
