"""The lineage queries behind the CLI, the REST API and the web UI."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal
from uuid import UUID

import numpy as np

from goldhub.common.errors import NotFound, UsageError, format_suggestion
from goldhub.lineage.dataset_names import DatasetNames
from goldhub.lineage.graph.history import WriteHistory
from goldhub.lineage.graph.result import LineageGraph, build_graph
from goldhub.lineage.graph.traversal import Node, Traversal, has_path_overlap
from goldhub.lineage.plan import ALL_COLUMNS, Dataset
from goldhub.store import lineage as stored
from goldhub.store.database import Transaction

Direction = Literal["upstream", "downstream", "both"]
DEFAULT_DEPTH, MAX_DEPTH = 10, 100
_UPSTREAM_FLAGS_BY_DIRECTION = {"upstream": [True], "downstream": [False], "both": [True, False]}


def trace_lineage(
    transaction: Transaction,
    name: str | None = None,
    *,
    column: str | None = None,
    job: str | None = None,
    direction: Direction = "both",
    depth: int = DEFAULT_DEPTH,
    indirect: bool | None = None,
) -> LineageGraph:
    """Return the lineage of `name`: a dataset, DATASET.COLUMN or a job. With no subject, return the whole current
    graph.

    Columns that only affect rows, such as match keys, are followed downstream but not upstream, unless `indirect`
    overrides that.
    """
    if not 1 <= depth <= MAX_DEPTH:
        raise UsageError(f"The depth must be from 1 to {MAX_DEPTH}.")
    if direction not in _UPSTREAM_FLAGS_BY_DIRECTION:
        raise UsageError("The direction must be upstream, downstream or both.")
    if (name and job) or (column and not name):
        raise UsageError("Name either a dataset, with or without a column, or a job.")
    if "\0" in f"{name}{job}":
        raise UsageError("A name cannot hold a NUL character.")
    if not name and not job:
        return build_overview(transaction)
    names, upstream_flags = DatasetNames.from_transaction(transaction), _UPSTREAM_FLAGS_BY_DIRECTION[direction]
    labels_by_uri = {uri: names.describe_dataset(uri)[0] for uri in stored.list_datasets(transaction)} if name else {}
    node = _find_dataset(labels_by_uri, name, column) if name else None
    if not node and not column and (events := _get_job_events(transaction, name or job or "")):
        return _trace_job(transaction, names, name or job, events, upstream_flags, depth)
    if not node and name and not column:
        node = next(
            filter(None, (_find_dataset(labels_by_uri, *split) for split in _iter_dataset_column_splits(name))), None
        )
    if not node:
        hint = format_suggestion(name or "", labels_by_uri.values()) or " `goldhub lineage` shows what there is."
        raise NotFound(f'Lineage has no {"job" if job else "dataset, column or job"} "{name or job}".{hint}')
    history = WriteHistory(transaction, load_outlines=node.column is not None)
    if node.column is not None:
        _check_column(history, node.dataset, node.column, labels_by_uri[node.dataset])
    traversals = [
        Traversal(history, is_upstream, not is_upstream if indirect is None else indirect)
        for is_upstream in upstream_flags
    ]
    for traversal in traversals:
        traversal.start_at_node(node)
    return build_graph(
        names, node._asdict(), traversals, max(traversal.expand_to_depth(depth) for traversal in traversals)
    )


def build_overview(transaction: Transaction, include_columns: bool = False) -> LineageGraph:
    """Return the graph of all writes that are still visible. A step's unread collections are omitted where possible."""
    history, names = (
        WriteHistory(transaction, load_outlines=include_columns),
        DatasetNames.from_transaction(transaction),
    )
    history.load_writers(stored.list_datasets(transaction))
    step_by_target = {}
    for plan in history.plans.values():
        if names.describe_dataset(plan.target)[1] not in ("staging", "final") or history.readers[plan.target]:
            step_by_target[plan.target] = plan.name
    covered_steps = {plan.name for target in step_by_target for plan in history.writers[target]}
    for plan in history.plans.values():
        if plan.name not in covered_steps and not plan.is_superseded:
            covered_steps.add(step_by_target.setdefault(plan.target, plan.name))
    traversal = Traversal(history, upstream=True)
    for target in step_by_target:
        traversal.start_at_node(Node(target))
    traversal.expand_to_depth(1)
    graph = build_graph(names, {}, [traversal], False)
    for dataset in graph.datasets if include_columns else ():
        dataset.columns = _list_columns(history, dataset.uri)
    return graph


def _trace_job(
    transaction: Transaction,
    names: DatasetNames,
    job: str | None,
    events: list[tuple[int, int]],
    upstream_flags: list[bool],
    depth: int,
) -> LineageGraph:
    history, timestamps_by_plan = WriteHistory(transaction, load_outlines=False), dict[int, list[int]]()
    for plan_number, timestamp in sorted(events):
        timestamps_by_plan.setdefault(plan_number, []).append(timestamp)
    history.load_plans(timestamps_by_plan)
    traversals = [Traversal(history, is_upstream, skip_superseded=False) for is_upstream in upstream_flags]
    for traversal in traversals:
        for plan_number, timestamps in timestamps_by_plan.items():
            # A failed execution is shown, but nothing is followed from it.
            traversal.start_at_plan(
                history.plans[plan_number], np.isin(history.plans[plan_number].write_times, timestamps)
            )
    return build_graph(
        names, {"job": job}, traversals, max(traversal.expand_to_depth(depth) for traversal in traversals)
    )


def _get_job_events(transaction: Transaction, name: str) -> list[tuple[int, int]]:
    run_id = None
    with suppress(ValueError):
        run_id = UUID(name)
    return stored.list_job_events(transaction, name, run_id)


def _find_dataset(labels_by_uri: dict[str, str], name: str, column: str | None) -> Node | None:
    """Find a dataset by label or URI, then as a file path, then by a suffix of its label or URI."""
    exact_key = Dataset("", name).key
    path_key = Dataset("file", os.path.abspath(name)).key  # noqa: PTH100 - a name is never looked up on disk
    predicates = (
        lambda uri, label: uri == exact_key or label == name,
        lambda uri, label: uri == path_key,
        lambda uri, label: label.endswith(f"/{name}") or uri.endswith((f"/{name}", f".{name}")),
    )
    for predicate in predicates:
        matching_uris = [uri for uri, label in labels_by_uri.items() if predicate(uri, label)]
        if len(matching_uris) > 1:
            choices = ", ".join(sorted(labels_by_uri[uri] for uri in matching_uris)[:10])
            raise UsageError(f'"{name}" could be any of: {choices}. Name one of them.')
        if matching_uris:
            return Node(matching_uris[0], column)
    return None


def _iter_dataset_column_splits(name: str) -> Iterator[tuple[str, str]]:
    """Yield the (dataset, column) splits of `name`, longest dataset first. Both parts may contain dots."""
    dot_indices = [index for index, character in enumerate(name[:-1]) if character == "." and index][:20]
    return ((name[:index], name[index + 1 :]) for index in reversed(dot_indices))


def _list_columns(history: WriteHistory, dataset: str) -> list[str]:
    column_lists = [plan.outline["writes"] for plan in history.writers[dataset] if not plan.is_superseded]
    column_lists += [plan.outline["reads"][dataset] for plan in history.readers[dataset] if not plan.is_superseded]
    return list(dict.fromkeys(name for names in column_lists for name in names))


def _check_column(history: WriteHistory, dataset: str, column: str, label: str) -> None:
    history.load_writers([dataset])
    history.load_readers([dataset])
    known_columns = _list_columns(history, dataset)
    plans = (*history.writers[dataset], *history.readers[dataset])
    allows_any_column = not known_columns or any(edge.column == ALL_COLUMNS for plan in plans for edge in plan.edges)
    if not allows_any_column and not any(has_path_overlap(column, other) for other in known_columns):
        hint = format_suggestion(column, known_columns) or f" It has: {', '.join(known_columns[:50])}."
        raise NotFound(f'{label} has no column "{column}".{hint}')
