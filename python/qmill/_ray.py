"""A Ray dataset as the compiler's cluster. Ray schedules and retries each task."""

import bisect
import collections
import itertools
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import ray

from ._arrays import ArraySet, as_set
from ._core import Error, ShardWorker

_MOST_SHARD_BYTES = 64 << 20
# Enough to even out slow workers, and few enough that a task's cost is small.
_SHARDS_PER_CPU = 4

# In a worker process: the last job, with its weights packed.
_workers: dict[str, ShardWorker] = {}


def _measure(block: Any) -> tuple[int, int]:
    rows = len(next(iter(block.values()), ()))
    return rows, sum(array.nbytes for _, array in as_set(block)) if rows else 0


def _join(cuts: list[slice], *blocks: Any) -> ArraySet:
    parts = [
        dict(as_set({name: column[cut] for name, column in block.items()}))
        for cut, block in zip(cuts, blocks, strict=True)
    ]
    try:
        return [(k, np.concatenate([part[k] for part in parts])) for k in parts[0]]
    except (KeyError, ValueError):
        raise Error("the rows of the dataset differ in columns or shapes") from None


def _run(
    key: str, job: list[Any], first: int, cuts: list[slice], *blocks: Any
) -> bytes:
    return _worker(key, job[0]).run(first, _join(cuts, *blocks))


def _worker(key: str, job: Any) -> ShardWorker:
    if key not in _workers:
        _workers.clear()
        _workers[key] = ShardWorker.open(ray.get(job))
    return _workers[key]


_measure_task: Any = ray.remote(_measure)
_join_task: Any = ray.remote(_join)
_run_task: Any = ray.remote(_run)


class RayCluster:
    def __init__(self, dataset: Any, stopped: threading.Event) -> None:
        self._stopped = stopped
        # It is executed once, so that every pass sees the same rows in one order.
        options = dataset.context.execution_options
        was_ordered, options.preserve_order = options.preserve_order, True
        try:
            blocks = dataset.to_numpy_refs()
        finally:
            options.preserve_order = was_ordered
        sizes = [self._get(size) for size in list(map(_measure_task.remote, blocks))]
        self._blocks = list(itertools.compress(blocks, (rows for rows, _ in sizes)))
        self._starts = [0, *itertools.accumulate(rows for rows, _ in sizes if rows)]
        self._bytes = sum(size for _, size in sizes)
        self.samples = self._starts[-1]

    def fetch(self, first: int, count: int) -> ArraySet:
        rows: ArraySet = self._get(_join_task.remote(*self._rows(first, count)))
        return rows

    def map(self, job: bytes, batch: int, most_batches: int) -> Iterator[bytes]:
        cpus = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        shards = max(_SHARDS_PER_CPU * cpus, self._bytes // _MOST_SHARD_BYTES)
        step = batch * min(self.samples // batch // shards + 1, most_batches)
        # In a list it is fetched only by a worker that has not opened it.
        shared = (uuid.uuid4().hex, [ray.put(job)])
        running: collections.deque[Any] = collections.deque()
        try:
            for first in range(0, self.samples, step):
                rows = self._rows(first, step)
                running.append(_run_task.remote(*shared, first, *rows))
                if len(running) > 2 * cpus:
                    yield self._get(running[0])
                    running.popleft()
            while running:
                yield self._get(running[0])
                running.popleft()
        finally:
            for task in running:
                ray.cancel(task)

    def _rows(self, first: int, count: int) -> list[Any]:
        """Where to cut each block that has some of them, and then those blocks."""
        end = min(first + count, self.samples)
        low = bisect.bisect_right(self._starts, first) - 1
        high = bisect.bisect_left(self._starts, end)
        cuts = [slice(max(first - at, 0), end - at) for at in self._starts[low:high]]
        return [cuts, *self._blocks[low:high]]

    def _get(self, result: Any) -> Any:
        while not ray.wait([result], timeout=0.1)[0]:
            if self._stopped.is_set():
                raise CancelledError
        try:
            return ray.get(result)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, Error):
                raise error.cause from None
            raise
