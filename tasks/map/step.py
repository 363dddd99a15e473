"""The mapping step, which distributes its chunks over local cores or a cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from goldhub.common.process_tuning import configure_process
from goldhub.jobs.outcome import StepOutcome, iter_batch_aligned_indices
from goldhub.jobs.step_run import StepRun
from goldhub.jobs.worker_context import RemoteChunkProcessor, WorkerContext
from goldhub.model.document import Chunk
from goldhub.model.identifiers import EMPTY_KEYS
from goldhub.store import document_reads
from goldhub.store.selection import DocumentSelection
from goldhub.tasks.map.mapper import StepMapper

MIN_DOCUMENTS_FOR_PROCESSES = 30_000  # fewer documents finish before a worker process has started

ChunkFunction = Callable[[Chunk], StepOutcome]


def run(context: StepRun) -> None:
    worker_context = WorkerContext.from_run(context)
    mapper, remote = StepMapper(worker_context), RemoteChunkProcessor(worker_context, _create_chunk_function)
    context.report.messages += mapper.mapping.warnings

    def map_chunks(chunks: Iterable[Chunk]) -> Iterator[StepOutcome]:
        subchunks = (subchunk for chunk in chunks for subchunk in _split_chunk(chunk, mapper))
        return (
            _map_locally(context, mapper, remote, subchunks) if context.map is map else context.map(remote, subchunks)
        )

    context.inputs.retire_deselected_outputs()
    for outcome in map_chunks(context.inputs.iter_chunks()):
        context.writer.commit(outcome)
    context.writer.flush()
    if context.report.totals.write_counts.deleted and context.step.may_repeat_uris:
        _restore_shared_records(context, map_chunks)


def _restore_shared_records(context: StepRun, map_chunks: Callable[[Iterable[Chunk]], Iterator[StepOutcome]]) -> None:
    """Restore records deleted with one source document if another also produces them, as several orders produce one
    product.
    """
    step = context.step
    with context.store.open_snapshot() as tx:
        deleted_keys = document_reads.get_keys_deleted_since(
            tx, step.target_database, context.checkpoint.start_revision_time
        )
        for outcome in map_chunks(DocumentSelection(step.source_database, step.source_query).iter_chunks(tx)):
            assert outcome.documents is not None
            context.writer.commit(
                StepOutcome(EMPTY_KEYS, outcome.documents.filter(np.isin(outcome.documents.keys, deleted_keys)))
            )


def _create_chunk_function(worker_context: WorkerContext) -> ChunkFunction:
    return StepMapper(worker_context).map_chunk


def _map_locally(
    context: StepRun, mapper: StepMapper, remote: ChunkFunction, subchunks: Iterable[Chunk]
) -> Iterator[StepOutcome]:
    """Yield the outcomes of `subchunks` in order.

    The columnar path releases the GIL and uses a thread; the per-document path needs processes.
    """
    worker_count = min(context.step.thread_count, os.cpu_count() or 1)
    pending: deque[Future[StepOutcome]] = deque()
    with ExitStack() as stack:
        thread_pool = stack.enter_context(ThreadPoolExecutor(1, "map"))
        process_pool: Executor | None = None
        for subchunk in subchunks:
            if (
                worker_count > 1
                and not context.job.store.is_dry_run  # another process would not see its writes
                and (context.report.expected_item_count or 0) >= MIN_DOCUMENTS_FOR_PROCESSES
                and not mapper.get_columnar_mask(subchunk).all()
            ):
                # loky, unlike multiprocessing, neither forks our threads nor runs the caller's script again.
                from loky import ProcessPoolExecutor

                process_pool = process_pool or stack.enter_context(
                    ProcessPoolExecutor(worker_count, initializer=configure_process)
                )
                pending.append(process_pool.submit(remote, subchunk))
            else:
                pending.append(thread_pool.submit(mapper.map_chunk, subchunk))
            while len(pending) > (worker_count + 1 if process_pool else 1):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _split_chunk(chunk: Chunk, mapper: StepMapper) -> Iterator[Chunk]:
    if mapper.get_columnar_mask(chunk).all():
        yield chunk
        return
    for indices in iter_batch_aligned_indices(len(chunk), mapper.step.batch_size):
        subchunk = chunk.take(indices)
        yield Chunk(subchunk.rows, subchunk.get_used_stamps())
