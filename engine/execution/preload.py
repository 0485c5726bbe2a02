"""Executed by the fork server, and only there: load what every worker would otherwise load for its first job."""

import signal

signal.signal(signal.SIGINT, signal.SIG_IGN)  # The driver handles Ctrl-C.

import atexit  # noqa: E402
import gc  # noqa: E402
import os  # noqa: E402
from contextlib import suppress  # noqa: E402
from importlib import import_module  # noqa: E402

# None of these may start a thread that a forked process needs.
_MODULE_NAMES = (
    "distributed",
    "pandas",  # Dask and Arrow import it.
    "..ingest.archiving",
    "blosc2",
    "numcodecs.blosc",
    "numba",
    "..pipeline.measurement",
    "..pipeline.worker_functions",
    "..training.drought.scoring",
    ".numba_runtime",
)

atexit.register(os._exit, 0)  # The server has nothing to clean up. Forked processes do not inherit exit handlers.
gc.disable()  # Imports allocate many objects but no garbage.
_driver_pid = os.getppid()
for _module_name in _MODULE_NAMES:
    if os.getppid() != _driver_pid:
        os._exit(0)
    with suppress(Exception):  # The job that needs the module reports the error.
        import_module(_module_name, __package__)
gc.freeze()  # A collection in a worker would copy the shared pages.
gc.enable()
