"""Self-contained HTML: one file, without scripts or external resources."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..storage.tables import get_package_version


@cache
def _get_environment(*template_directories: Path) -> Environment:
    loader = FileSystemLoader([*template_directories, Path(__file__).parent])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render_template(template_name: str, *template_directories: Path, **context: Any) -> str:
    """Render a template with `context`. Templates in `template_directories` may extend those of this package."""
    return (
        _get_environment(*template_directories)
        .get_template(template_name)
        .render(package_version=get_package_version(), **context)
    )


def encode_data_url(content: bytes, media_type: str) -> str:
    """Return `content` as a base64 data URL."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
