"""Looking records up in the hub."""

from collections.abc import Mapping
from typing import Any

from goldhub.api.base import HubBase
from goldhub.common.errors import InputError, UsageError
from goldhub.common.progress import ProgressCallback, discard_progress


class Matching(HubBase):
    def match(
        self,
        records: Any,
        *,
        id: str | None = None,
        entity: str | None = None,
        details: bool = False,
        progress: ProgressCallback = discard_progress,
        **read_options: Any,
    ) -> Any:
        """Find the entities of `records`, which may be partial. Nothing is stored.

        A dict gives a dict of `entity_id`, `probability`, `golden` and `candidates`, and a list of dicts a list of
        those. A frame, path or URL gives a pandas frame of `id`, `entity_id` and `probability`, to which `details` adds
        `candidates` and the golden values. `id` and `read_options` are as in `master`.
        """
        from goldhub.api import lookups

        if isinstance(records, Mapping | list | tuple):
            record_list = [records] if isinstance(records, Mapping) else records
            if id or read_options or not all(isinstance(record, Mapping) for record in record_list):
                raise UsageError("Give a dict or a list of dicts without `id=` and read options, or one frame or path.")
            results = lookups.look_up_records(self.session, record_list, entity)
            return results[0] if isinstance(records, Mapping) else results
        result = lookups.look_up_input(
            self.session, records, id=id, entity=entity, details=details, progress=progress, **read_options
        )
        if result.failed_rows:
            raise InputError(f"{len(result.failed_rows):,} rows could not be read. The first: {result.failed_rows[0]}")
        frame = (result.table if details else result.table.drop_columns("candidates")).to_pandas()
        frame.attrs["notes"] = result.notes
        return frame
