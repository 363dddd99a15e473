"""Project-defined merge functions: `function(name, [{sources, values}], rule)`."""

from collections.abc import Callable
from copy import deepcopy
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.common import exact_json
from goldhub.common.errors import ProjectError
from goldhub.common.timestamps import EPOCH
from goldhub.model.merge_settings import MergeStrategy
from goldhub.model.module_loader import describe_user_error
from goldhub.survivorship.json_columns import TEXT, encode_json
from goldhub.survivorship.ranking import Cells, Members
from goldhub.survivorship.sorted_runs import Runs


class CustomSelection:
    """The ValueSelection of a merge function, which may return some of its input items or new values."""

    def __init__(
        self,
        cells: Cells,
        members: Members,
        strategy: MergeStrategy,
        function: Callable[..., Any],
        get_property_name: Callable[[int], str],
    ) -> None:
        self.name = function.__name__
        input_texts, slots, selected_texts = cells.text.to_pylist(), [], []
        runs = Runs(cells.slot)
        for start, end in zip(runs.starts, runs.bounds[1:], strict=True):
            slot, sources_by_text = int(cells.slot[start]), dict[str, list[dict[str, Any]]]()
            for text, member in zip(input_texts[start:end], cells.member[start:end], strict=True):
                if text != "null":
                    sources_by_text.setdefault(text, []).append(_describe_source(members, member))
            items = [
                {"sources": sources, "values": exact_json.decode(text)} for text, sources in sources_by_text.items()
            ]
            # A returned input value keeps its original text, and so its numeric precision.
            texts = {repr(exact_json.decode(text)): text for text in sources_by_text}
            try:
                values = (
                    _extract_values(function(get_property_name(slot), items, deepcopy(strategy.raw)))
                    if items
                    else [None]
                )
                selected_texts += [texts.get(repr(value)) or encode_json(value) for value in values]
            except Exception as error:
                raise ProjectError(
                    f'The merge function {self.name} failed on "{get_property_name(slot)}" of '
                    f"{members.uri[cells.member[start]]}: {describe_user_error(error)}"
                ) from None
            slots += [slot] * len(values)
        self.slot, self.text = np.array(slots, np.int64), pa.array(selected_texts, TEXT)

    def get_reason(self, survivor: int) -> str:
        return f"function {self.name}"


def _describe_source(members: Members, member: int) -> dict[str, Any]:
    return {
        "documentUri": members.uri[member].as_py(),
        "name": members.source[member].as_py(),
        "dateTime": (EPOCH + timedelta(microseconds=int(members.time[member]))).isoformat(),
    }


def _extract_values(result: Any) -> list[Any]:
    values = []
    for item in _to_list(result):
        values += _to_list(item["values"]) if isinstance(item, dict) and "values" in item else [item]
    return values


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
