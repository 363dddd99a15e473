"""Retraining from the page: the match and merge steps of the flow that last matched an entity type."""

from typing import Any

from goldhub.api.service import HubService
from goldhub.mastering.entity_type_session import EntityTypeSession

_MASTERING_STEP_TYPES = ("matching", "merging", "mastering")


class Retraining(HubService):
    def preview_retraining(self, entity: str) -> dict[str, Any]:
        """Return the `changes` that retraining would make, `examples` of them, and the names of `failed_steps`."""
        job = self.hub.run(*self._find_steps(entity), options={"retrain": True}, dry_run=True)
        responses = job["stepResponses"].values()
        summary = {name: value for response in responses for name, value in response.get("summary", {}).items()}
        return {
            "changes": summary.get("entityChanges", {}),
            "examples": summary.get("examples", []),
            "failed_steps": [response["stepName"] for response in responses if not response["success"]],
        }

    def start_retraining(self, entity: str) -> str:
        """Start the job that retrains the model and merges again, and return its id."""
        return self.hub.start_run(*self._find_steps(entity), options={"retrain": True})

    def has_trained_model(self, entity: str) -> bool:
        with self.session.snapshot() as tx:
            return EntityTypeSession.open_for_read(tx, entity).state.training is not None

    def _find_steps(self, entity: str) -> tuple[str, list[str]]:
        with self.session.snapshot() as tx:
            flow = EntityTypeSession.open_for_read(tx, entity).rules.stored["flow"]
        return flow, [
            step.number
            for step in self.hub.project.load_steps(flow)
            if step.type in _MASTERING_STEP_TYPES and step.entity_type in (entity, None)
        ]
