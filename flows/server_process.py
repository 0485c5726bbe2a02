"""A script that serves Prefect's API on an inherited socket until standard input closes."""

import gc
import os
import socket
import sys
import threading
import time
from typing import Any

_SHUTDOWN_TIMEOUT_SECONDS = 3
_FLOW_PREFIXES = ("/admin", "/csrf-token", "/flows", "/flow_runs", "/logs", "/artifacts", "/events")

server: Any = None


def _exit_on_stdin_close() -> None:
    """Store the events that have been received, which include the task runs' last states, and exit."""
    os.read(0, 1)
    if server and server.started:
        os.dup2(1, 2)  # Standard output is discarded. The command's caller must not wait for standard error to close.
        server.should_exit = True
        time.sleep(_SHUTDOWN_TIMEOUT_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_on_stdin_close, daemon=True).start()
    gc.disable()  # Imports allocate many objects but no garbage.

    import uvicorn
    from prefect.server.api import server as api

    # FastAPI builds each router that precedes the matching one, so the few that a flow uses come first.
    api.API_ROUTERS = sorted(api.API_ROUTERS, key=lambda router: router.prefix not in _FLOW_PREFIXES)
    app = api.create_app(ephemeral="--services" not in sys.argv)
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
    server.run([socket.socket(fileno=int(sys.argv[1]))])
    os._exit(0)
