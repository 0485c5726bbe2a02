"""The explorer's web server: authorization and routing."""

import base64
import ipaddress
import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from ...engine.config import ProjectConfig
from ...engine.ledger.snapshot import Snapshot
from ...engine.reporting import charts
from ...schemas.errors import MissingDataError, PhenomillError, SettingsError, StorageError
from .overview import render_model, render_model_list, render_overview, render_run, serve_report
from .plants import render_plant, render_thumbnail
from .rendering import render_page
from .snapshot_cache import SnapshotCache
from .time_courses import render_time_courses, serve_download

logger = logging.getLogger(__name__)

_MIN_TOKEN_LENGTH = 16
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_VIEWS_BY_PATH = {
    "/": render_overview,
    "/night": render_run,
    "/models": render_model_list,
    "/model": render_model,
    "/report": serve_report,
    "/traits": render_time_courses,
    "/plant": render_plant,
    "/picture": render_thumbnail,
    "/download": serve_download,
}


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _read_request_token(request: Request) -> bytes:
    """Return the bearer token, or the password of HTTP basic authentication."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.encode()
    return b""


def create_app(config: ProjectConfig, token: str | None) -> Starlette:
    """Create the ASGI application. Requests need `token` if it is set, and otherwise a loopback host name."""
    snapshot_cache = SnapshotCache(config)
    charts.plot_bars({1: 1}, 0, "", "")  # Load the fonts before the first request.

    async def authorize_request(request: Request, call_next: RequestResponseEndpoint) -> Response:
        if request.scope["path"] == "/health":
            return PlainTextResponse("ok")
        if token and not secrets.compare_digest(_read_request_token(request), token.encode()):
            return PlainTextResponse(
                "Provide the token as the password.", 401, {"WWW-Authenticate": 'Basic realm="phenomill"'}
            )
        # Prevent DNS rebinding: another site's host name could resolve to loopback.
        if not token and not _is_loopback(request.url.hostname or ""):
            return PlainTextResponse("Without a token, the host must be 127.0.0.1 or localhost.", 403)
        (response := await call_next(request)).headers.update(_SECURITY_HEADERS)
        return response

    def create_endpoint(view: Callable[[Snapshot, Request], Response]) -> Callable[[Request], Response]:
        def handle_request(request: Request) -> Response:
            try:
                if view is serve_download:  # A slow download must not keep the shared snapshot locked.
                    return view(Snapshot(ProjectConfig.open(config.directory)), request)
                with snapshot_cache.acquire_snapshot() as snapshot:
                    try:
                        return view(snapshot, request)
                    except MissingDataError:  # Upkeep may have pruned a result that this snapshot has as current.
                        return view(Snapshot(ProjectConfig.open(config.directory)), request)
            except PhenomillError as error:
                return render_page("error.html", 500 if isinstance(error, StorageError) else 404, message=str(error))

        return handle_request

    routes = [Route(path, create_endpoint(view)) for path, view in _VIEWS_BY_PATH.items()]
    return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, dispatch=authorize_request)])


def run_server(config: ProjectConfig, host: str, port: int) -> None:
    """Serve the explorer until interrupted. A `host` other than loopback requires the token in PHENOMILL_TOKEN."""
    token = os.environ.get("PHENOMILL_TOKEN")
    if (token or not _is_loopback(host)) and len(token or "") < _MIN_TOKEN_LENGTH:
        raise SettingsError(
            f"to serve on {host}, set PHENOMILL_TOKEN to a secret of {_MIN_TOKEN_LENGTH} characters or more"
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise SettingsError(f"{host} port {port} cannot be used ({error}): choose another with --port") from None
    app = create_app(config, token)
    logger.info("The explorer is at http://%s:%d/", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
