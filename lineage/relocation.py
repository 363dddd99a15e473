"""Renames a hub's datasets after it moves to another database, so that its lineage graph stays connected."""

import json
import re
from typing import Any

from goldhub.lineage.dataset_names import DatasetNames
from goldhub.lineage.plan import Dataset, LineagePlan
from goldhub.store import lineage as stored
from goldhub.store.database import Transaction

_HUB_DATASET_PATTERN = re.compile(r"(postgres://[^/]+/.+?\.)(?:staging|final|matches|public)\b")


def relocate_hub_datasets(transaction: Transaction) -> None:
    """Rewrite stored plans to use the hub's current dataset names.

    This includes other systems' plans that read or write the hub. Their received payloads are not changed.
    """
    names = DatasetNames.from_transaction(transaction)
    # The hub's own runs write to no database but its own.
    old_prefixes = {
        prefix_match[1]
        for key in stored.list_internal_targets(transaction)
        if (prefix_match := _HUB_DATASET_PATTERN.match(key))
    }
    old_prefixes.discard(names.uri_prefix)

    def rename_dataset(value: dict[str, Any]) -> dict[str, Any]:
        key = Dataset(**value).key if value.keys() == {"namespace", "name"} else ""
        for old_prefix in filter(key.startswith, old_prefixes):
            return vars(names.get_dataset(key.removeprefix(old_prefix)))
        return value

    for row in stored.find_plans_by_dataset_prefix(transaction, old_prefixes):
        old_plan, renamed_json = (
            LineagePlan.from_json(row["model"]),
            json.loads(row["model"], object_hook=rename_dataset),
        )
        plan = LineagePlan.from_json(json.dumps(renamed_json))
        # An id that is the plan's hash is recomputed, so that an unchanged step finds its plan again.
        should_rehash = row["id"] == old_plan.id and not stored.find_plan(transaction, plan.id)
        plan_id = plan.id if should_rehash else row["id"]
        stored.rewrite_plan(transaction, row["number"], plan_id, plan.target.key, plan.to_json(), plan.build_outline())
