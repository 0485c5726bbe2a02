"""Start the local Prefect server concurrently with the slow imports of a flow."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from .preloading import preload_flow_modules
from .server import get_prefect_server


@contextmanager
def start_prefect_server() -> Iterator[None]:
    """Start a local Prefect server unless one is configured. The block runs meanwhile, and then waits for the API."""
    server = None if os.environ.get("PREFECT_API_URL") else get_prefect_server(None)
    try:
        yield
        from prefect.settings import get_current_settings

        from .steps import connect_prefect_api

        if server and not get_current_settings().api.url:  # A Prefect profile may configure the API.
            preload_flow_modules()
        with connect_prefect_api():
            pass
    finally:
        if server and not server.is_in_use:
            server.stop()
            get_prefect_server.cache_clear()
