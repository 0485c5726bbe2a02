"""A process that imports the workers' modules once, and from which each local worker is forked.

This module imports neither Dask nor NumPy, so a command can start the server before its own imports.
"""

import io
import multiprocessing.context as context
import os
import signal
from multiprocessing import forkserver, popen_forkserver, reduction, spawn, util
from typing import Any

START_METHOD = "phenomill"
# Libraries read these variables when they are loaded. Variables that are already set take precedence.
WORKER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
    "MALLOC_ARENA_MAX": "1",  # Otherwise each thread retains freed memory in a separate arena.
    "PYTHONHASHSEED": "6640",  # Dask's default.
}


class _ForkServer(forkserver.ForkServer):
    """A fork server that is separate from the one that the user's program may have."""

    def ensure_running(self) -> None:
        added_variables = {name: value for name, value in WORKER_ENVIRONMENT.items() if name not in os.environ}
        os.environ.update(added_variables)
        try:
            super().ensure_running()
        finally:
            for name in added_variables:
                os.environ.pop(name, None)


_server = _ForkServer()
_server.set_forkserver_preload([f"{__package__}.preload"])


def start_fork_server() -> None:
    """Start the server in the background, unless it is running. It exits when this process and its workers have."""
    _server.ensure_running()


class _Popen(popen_forkserver.Popen):
    def _launch(self, process: Any) -> None:
        """Launch as the base class does, but from `_server`, and without running the user's script again."""
        preparation = spawn.get_preparation_data(process.name)
        preparation = {key: value for key, value in preparation.items() if not key.startswith("init_main")}
        context.set_spawning_popen(self)
        try:
            reduction.dump(preparation, buffer := io.BytesIO())
            reduction.dump(process, buffer)
        finally:
            context.set_spawning_popen(None)
        self.sentinel, pipe = _server.connect_to_new_process(vars(self)["_fds"])
        self.finalizer = util.Finalize(self, vars(util)["close_fds"], (os.dup(pipe), self.sentinel))
        with os.fdopen(pipe, "wb") as file:
            file.write(buffer.getbuffer())
        self.pid = forkserver.read_signed(self.sentinel)


class _Process(context.ForkServerProcess):
    _Popen = staticmethod(_Popen)

    def start(self) -> None:
        self._environment = WORKER_ENVIRONMENT | dict(os.environ)  # It may have changed since the server started.
        super().start()

    def run(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Only the driver may terminate a worker after Ctrl-C.
        os.environ.clear()
        os.environ.update(self._environment)
        super().run()


class _Context(context.ForkServerContext):
    Process = _Process


vars(context)["_concrete_contexts"][START_METHOD] = _Context()  # Dask selects a context by name only.
