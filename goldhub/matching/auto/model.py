"""The trained model and its serialization. It stores hashes of frequent values, never a value."""

import io
import json
from dataclasses import dataclass
from typing import Any, Self, get_type_hints

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.common.errors import Conflict
from goldhub.matching.auto.blocking import BlockingRules
from goldhub.matching.auto.encoded_records import InputSchema
from goldhub.matching.auto.record_comparison import ComparisonConfig
from goldhub.matching.auto.scoring import ColumnModel
from goldhub.matching.auto.term_frequencies import TermFrequencies
from goldhub.matching.auto.text_scoring import TextModel
from goldhub.matching.correction import Correction
from goldhub.matching.model_format import MODEL_FORMAT
from goldhub.model.auto_settings import AutoSettings

_ARRAY_FIELDS: dict[str, Any] = {
    "config": ComparisonConfig,
    "frequencies": TermFrequencies,
    "blocking_rules": BlockingRules,
    "column_model": ColumnModel,
    "text_model": TextModel,
}


@dataclass(frozen=True)
class Model:
    """Exactly one of `column_model` and `text_model` is set."""

    settings: AutoSettings
    training_row_count: int
    names: list[str]  # the columns that are read
    roles: IntArray
    ignored_reasons: dict[str, str]  # by column
    source_names: list[str]
    config: ComparisonConfig
    frequencies: TermFrequencies
    blocking_rules: BlockingRules
    column_model: ColumnModel | None = None
    text_model: TextModel | None = None
    correction: Correction | None = None

    @property
    def input_schema(self) -> InputSchema:
        return InputSchema(self.names, self.config.column_types)

    def to_bytes(self) -> bytes:
        parts = [name for name in _ARRAY_FIELDS if getattr(self, name)]
        header = {
            "training_row_count": self.training_row_count,
            "names": self.names,
            "ignored_reasons": self.ignored_reasons,
            "source_names": self.source_names,
            "roles": self.roles.tolist(),
            "settings": self.settings.to_options(),
            "correction": self.correction and self.correction.to_dict(),
        }
        file = io.BytesIO()
        np.save(file, np.frombuffer(json.dumps([MODEL_FORMAT, header, parts]).encode(), np.uint8))
        for name in parts:
            _write_arrays(file, getattr(self, name))
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        file = io.BytesIO(data)
        model_format, header, parts, *_ = json.loads(np.load(file).tobytes())
        if model_format != MODEL_FORMAT:
            raise Conflict("The matching model was trained by another version of Goldhub. Run its flow to retrain it.")
        header["roles"] = np.array(header["roles"], np.int64)
        header["settings"] = AutoSettings.from_options(header["settings"])
        header["correction"] = header["correction"] and Correction.from_dict(header["correction"])
        return cls(**header, **{name: _read_arrays(file, _ARRAY_FIELDS[name]) for name in parts})


def _write_arrays(file: io.BytesIO, value: Any) -> None:
    """Write an array, a scalar, or the fields of a named tuple in order."""
    if isinstance(value, tuple):
        for item in value:
            _write_arrays(file, item)
    else:
        np.save(file, value, allow_pickle=False)


def _read_arrays(file: io.BytesIO, value_type: Any) -> Any:
    if hasattr(value_type, "_fields"):
        return value_type(*(_read_arrays(file, field_type) for field_type in get_type_hints(value_type).values()))
    return np.load(file)[()]
