"""Rendering helpers that all explorer pages share."""

from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from starlette.responses import HTMLResponse

from ...engine.reporting.rendering import render_template


def build_url(path: str, **parameters: Any) -> str:
    """Return `path` with the non-empty `parameters` as its query string, which encodes all of a page's state."""
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "", [])}, doseq=True)
    return f"{path}?{query}" if query else path


def render_page(template_name: str, status_code: int = 200, /, **context: Any) -> HTMLResponse:
    """Render one of the explorer's templates with `context` as a response."""
    html = render_template(template_name, Path(__file__).parent, build_url=build_url, **context)
    return HTMLResponse(html, status_code)
