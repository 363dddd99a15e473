"""Loading of inputs into one schema-matched table with ids, for `resolve`. `master` makes the same decisions."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import tee
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.errors import AmbiguousInputError, UsageError, format_suggestion
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.io.data_sources import DataSource, create_data_source
from goldhub.io.row_batches import FailedRow, ReadOptions, concatenate_tables
from goldhub.profiling.input_profiling import mark_shared_ids, profile_input
from goldhub.profiling.record_ids import IdAssigner, IdScheme
from goldhub.profiling.schema_matching import SchemaInput, SchemaMatcher, build_mapping_table


@dataclass(frozen=True)
class InputOptions:
    """The caller's options for the inputs. Each sequence holds one value for all inputs, or one per input."""

    ids: Sequence[str] = ()
    sources: Sequence[str] = ()
    source_column: str | None = None
    read_options: ReadOptions | Mapping[str, Any] = ReadOptions()  # noqa: RUF009
    columns: Mapping[str, str] = field(default_factory=dict)  # overrides for the schema matcher


@dataclass(frozen=True)
class LoadedRecords:
    sources: pa.ChunkedArray
    ids: pa.ChunkedArray
    table: pa.Table  # a column for each property: strings or lists of them, and null where missing
    failed: list[FailedRow]
    notes: list[str]
    mapping_table: list[list[str]]  # the column mappings for display, header first


def resolve_data_sources(inputs: Sequence[Any], input_options: InputOptions) -> list[tuple[DataSource, IdScheme]]:
    """Return each data source with the id scheme that `input_options` requests."""
    if not inputs:
        raise UsageError("Name at least one file.")
    if input_options.sources and input_options.source_column:
        raise UsageError("Give `source=` or `source_column=`, not both.")
    if not all(source.strip() for source in input_options.sources):
        raise UsageError("`source=` must not be empty.")
    data_sources: list[tuple[DataSource, IdScheme]] = []
    input_arguments = zip(
        inputs,
        _expand_per_input(input_options.ids, inputs, "`id=`"),
        _expand_per_input(input_options.sources, inputs, "`source=`"),
        _build_read_options(inputs, input_options.read_options),
        strict=True,
    )
    for number, (value, id_column, source, read_options) in enumerate(input_arguments, 1):
        data_source = create_data_source(value, read_options, "frame" if len(inputs) == 1 else f"frame{number}")
        for part in [data_source] if source else data_source.split_by_source():
            data_sources.append((part, IdScheme(source or part.name, input_options.source_column, id_column)))
    if not input_options.sources and not input_options.source_column:
        labels: dict[str, str] = {}
        for data_source, id_scheme in data_sources:
            if (other_label := labels.get(id_scheme.source)) is not None:
                raise AmbiguousInputError(
                    f'{other_label} and {data_source.label} would both be the source "{id_scheme.source}". '
                    "Give `source=` "
                    "once if they are one source, or once for each file."
                )
            labels[id_scheme.source] = data_source.label
    return data_sources


def _build_read_options(inputs: Sequence[Any], options: ReadOptions | Mapping[str, Any]) -> list[ReadOptions]:
    """Return the ReadOptions of each of `inputs`.

    Each value of `options` applies to all inputs, or is a list with an item per input, where "" selects the default.
    """
    if isinstance(options, ReadOptions):
        return [options] * len(inputs)
    names = [option_field.name for option_field in fields(ReadOptions)]
    if unknown_name := next((name for name in options if name not in names), None):
        raise UsageError(f'There is no read option "{unknown_name}".{format_suggestion(unknown_name, names)}')
    values_by_name = {
        name: _expand_per_input(value if isinstance(value, list | tuple) else [value], inputs, f"`{name}=`")
        for name, value in options.items()
    }
    return [
        ReadOptions(**{name: values[index] for name, values in values_by_name.items() if values[index] != ""})
        for index in range(len(inputs))
    ]


def _expand_per_input[T](values: Sequence[T], inputs: Sequence[Any], option: str) -> list[T | None]:
    if len(values) not in (0, 1, len(inputs)):
        raise UsageError(f"Give {option} once, or once for each of the {len(inputs)} inputs.")
    return list(values) if len(values) > 1 else [values[0] if values else None] * len(inputs)


def load_records(
    inputs: Sequence[Any], input_options: InputOptions, progress: ProgressCallback = discard_progress
) -> LoadedRecords:
    """Load `inputs` (paths, globs, PostgreSQL URLs or frames) into one table, preserving row order."""
    matcher, id_assigner = SchemaMatcher(overrides=input_options.columns), IdAssigner()
    profiles, pending_batches = [], []
    with ThreadPoolExecutor(1) as pool:  # assigns ids while later batches are read
        for data_source, id_scheme in resolve_data_sources(inputs, input_options):
            profile_batches, batches = tee(data_source.read_batches())
            profiles.append(profile_input(data_source, profile_batches, id_scheme, progress=progress))
            pending_batches.append(pool.map(partial(id_assigner.assign_ids, id_scheme=profiles[-1].id_scheme), batches))
        profiles = mark_shared_ids(profiles)
        mappings = matcher.add_inputs([SchemaInput(profile) for profile in profiles])
    tables, sources, ids, failed_rows = [], [], [], []
    for identified_batches, input_mappings in zip(map(list, pending_batches), mappings, strict=True):
        table = concatenate_tables(batch.rows.table for batch in identified_batches)
        tables.append(
            pa.table(
                {name: _replace_empty_with_null(mapping.apply_to(table)) for name, mapping in input_mappings.items()}
            )
        )
        sources += [batch.sources for batch in identified_batches]
        ids += [batch.ids for batch in identified_batches]
        failed_rows += [row for batch in identified_batches for row in batch.rows.failed]
    return LoadedRecords(
        pa.chunked_array(sources, pa.string()),
        pa.chunked_array(ids, pa.string()),
        concatenate_tables(tables).select(list(matcher.properties)),
        failed_rows,
        [*(note for profile in profiles for note in profile.notes), *matcher.notes],
        build_mapping_table(profiles, mappings),
    )


def _replace_empty_with_null(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace empty strings with null, as a mapping step does."""
    if pa.types.is_list(values.type):
        return values
    return pa.chunked_array(map(_mask_empty_strings, values.chunks), values.type)


def _mask_empty_strings(texts: pa.Array) -> pa.Array:
    if texts.offset or texts.type != pa.string():
        return pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)
    is_nonempty = pc.not_equal(texts, "").fill_null(False)  # used as the validity bitmap, to avoid copying the text
    return pa.Array.from_buffers(texts.type, len(texts), [is_nonempty.buffers()[1], *texts.buffers()[1:]])
