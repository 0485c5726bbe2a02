"""Device selection and CUDA graphs for training with torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ...schemas.errors import SettingsError


@contextmanager
def use_training_device(device_name: str, seed: int) -> Iterator[torch.device]:
    """Yield the device for `device_name`: "cpu", "cuda", or "auto" for a GPU if one is available.

    Inside the block torch is seeded with `seed`, and uses one thread and deterministic kernels. These networks are too
    small to benefit from more threads, and one thread makes results independent of the core count. All random numbers
    are generated on the CPU.
    """
    use_gpu = device_name != "cpu" and torch.cuda.is_available()
    if device_name == "cuda" and not use_gpu:
        raise SettingsError("device is 'cuda', but torch finds no GPU")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng([]), torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False):
            torch.default_generator.manual_seed(seed)
            yield torch.device("cuda" if use_gpu else "cpu")
    finally:
        torch.set_num_threads(thread_count)


def wrap_in_cuda_graph[T](step: Callable[[Tensor], T]) -> Callable[[Tensor], T]:
    """Wrap `step`, a function of row indices, so that on a GPU it replays one CUDA graph per batch size.

    Launching a small network's kernels individually takes longer than executing them. Each call overwrites the result
    of the previous call.
    """
    initialized_sizes: set[int] = set()
    graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, T]] = {}

    def run_step(row_indices: Tensor) -> T:
        # A warm-up call initializes the CUDA libraries.
        if not row_indices.is_cuda or len(row_indices) not in initialized_sizes:
            initialized_sizes.add(len(row_indices))
            return step(row_indices)
        if len(row_indices) not in graphs:
            graph, static_input = torch.cuda.CUDAGraph(), row_indices.clone()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                graphs[len(row_indices)] = graph, static_input, step(static_input)
        graph, static_input, result = graphs[len(row_indices)]
        static_input.copy_(row_indices)
        graph.replay()
        return result

    return run_step
