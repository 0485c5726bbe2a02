"""The Prefect flows. Each returns a `Summary`, and starts a Prefect server on loopback if none is configured.

Importing this package prints phenomill's log messages to standard error, unless the `phenomill` logger has a handler.
"""

import logging

import lazy_loader

from ..engine.common.progress import PACKAGE_LOGGER_NAME, install_console_handler
from . import environment  # noqa: F401  Must be imported before Prefect.

if not logging.getLogger(PACKAGE_LOGGER_NAME).handlers:
    install_console_handler()

# The names in __init__.pyi are imported on first access, so that a command can start Prefect's server first.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
