"""Import the modules that a night would import on first use, at times when its driver would otherwise wait."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

_FLOW_MODULES = (
    ".nightly_flows",
    "prefect.flow_engine",
    "prefect.task_engine",
    "fastapi.encoders",
    "pandas",
    "pyarrow.parquet",
    "..engine.execution.connection",
)
_REPORT_MODULES = ("blosc2", "matplotlib.figure", "matplotlib.backends.backend_svg", "scipy.special")


def _import_modules(names: Iterable[str]) -> None:
    for name in names:
        import_module(name, __package__)


def preload_flow_modules() -> None:
    """Import what a flow needs before its first job."""
    _import_modules(_FLOW_MODULES)


@contextmanager
def preload_report_modules() -> Iterator[None]:
    """Import the report's libraries in a thread, while the block waits for DuckDB, Prefect and the workers."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_import_modules, _REPORT_MODULES)  # After an error, the report's own import raises it again.
        yield
