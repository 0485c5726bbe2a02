"""The rows of all selected captures as a Dask array. Only small results are sent to the driver."""

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import dask.array as da
import dask.config
import numpy as np
from dask.delayed import delayed
from dask_ml.preprocessing import StandardScaler
from dask_ml.wrappers import ParallelPostFit
from distributed import KilledWorker
from sklearn.preprocessing import FunctionTransformer

from ...schemas.errors import ClusterError
from ..models.drought.rows import Transform
from ..storage import scratch
from ..storage.store import Store
from .job_runner import run_in_thread
from .worker_pool import WorkerPool

_MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class DaskRows:
    """The distributed `Rows`. Each pass reads its blocks again, which bounds memory and tolerates lost workers."""

    worker_pool: WorkerPool
    array: Any  # A Dask array with one chunk along the column axis.
    store: Store
    run_id: str  # Identifies the scratch directory in `store`.

    @classmethod
    def from_blocks(
        cls,
        worker_pool: WorkerPool,
        store: Store,
        run_id: str,
        blocks: Sequence[tuple[Callable[[], np.ndarray], int]],
        width: int,
    ) -> Self:
        """Create the matrix from `blocks`: pairs of a function that reads `width` columns, and its row count."""
        arrays = [
            da.from_delayed(delayed(read_block, pure=False)(), (row_count, width), np.float32)
            for read_block, row_count in blocks
        ]
        return cls(worker_pool, da.concatenate(arrays), store, run_id)

    def _compute_with_retry[T](self, compute_result: Callable[[], T]) -> T:
        for _ in range(_MAX_ATTEMPTS):
            with dask.config.set(scheduler=self.worker_pool.client):
                future = run_in_thread(compute_result)
                while not wait([future], 1).done:
                    self.worker_pool.count_workers()  # Raises if there is no worker; Dask would block forever.
            if isinstance(future.exception(), CancelledError):
                self.worker_pool.reconnect()
            elif not isinstance(future.exception(), KilledWorker):
                return future.result()
        raise ClusterError(
            f"training lost a worker {_MAX_ATTEMPTS} times in one pass; the workers may need more memory"
        )

    def map[T](self, function: Callable[[np.ndarray, int], T]) -> list[T]:
        """Return `function(block, index of its first row)` for every block, in order."""
        row_offsets = np.cumsum((0, *self.array.chunks[0])).tolist()
        # As a separate task, the function is sent once to each worker, and not once for each block.
        create_task = partial(delayed(operator.call, pure=False), delayed(function, pure=False, traverse=False))
        tasks = [
            create_task(block, offset)
            for block, offset in zip(self.array.to_delayed()[:, 0], row_offsets, strict=False)
        ]
        return self._compute_with_retry(lambda: list(da.compute(*tasks)))

    def take(self, indices: list[int]) -> np.ndarray:
        """Return the rows at `indices`."""
        return self._compute_with_retry(da.stack([self.array[index] for index in indices]).compute)

    def compute_moments(self, function: Transform) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each column of `function(block)`, ignoring NaN."""
        empty_output = function(np.zeros((0, int(self.array.shape[1])), np.float32))
        values = self.array.map_blocks(
            function, chunks=(self.array.chunks[0], empty_output.shape[1:]), meta=empty_output
        )
        scaler: Any = self._compute_with_retry(lambda: StandardScaler().fit(values))
        return scaler.mean_, scaler.var_

    def transform_blocks(self, function: Transform, width: int) -> Self:
        """Return the blocks `function(block)`, which have `width` columns. They are cached in the scratch directory."""
        encoder = FunctionTransformer(function).fit(np.zeros((1, int(self.array.shape[1]))))
        encoded_array: Any = ParallelPostFit(encoder, transform_meta=np.empty((0, width), np.float32)).transform(
            self.array
        )
        block_keys = replace(self, array=encoded_array).map(partial(scratch.write_block, self.store, self.run_id))
        blocks = [
            (partial(scratch.read_block, self.store, key), row_count)
            for key, row_count in zip(block_keys, self.array.chunks[0], strict=True)
        ]
        return self.from_blocks(self.worker_pool, self.store, self.run_id, blocks, width)
