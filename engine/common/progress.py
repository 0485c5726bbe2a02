"""Log messages and progress bars on standard error. rich is imported on first output, to keep startup fast."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

PACKAGE_LOGGER_NAME = "phenomill"

# Receives each progress bar's label and completed fraction, which a flow forwards to Prefect.
progress_callback: ContextVar[Callable[[str, float], None] | None] = ContextVar("progress_callback", default=None)


@cache
def _get_console() -> Console:
    from rich.console import Console

    # Messages contain user-provided text, which must not be parsed as markup.
    return Console(stderr=True, markup=False, highlight=False, emoji=False)


class ConsoleHandler(logging.Handler):
    """Prints each message above the progress bars, colored by its level."""

    def emit(self, record: logging.LogRecord) -> None:
        style = "red" if record.levelno >= logging.ERROR else "yellow" if record.levelno >= logging.WARNING else None
        _get_console().print(self.format(record), style=style, soft_wrap=True)


def install_console_handler() -> None:
    """Print the package's log messages of level INFO and above to standard error. Repeated calls have no effect."""
    package_logger = logging.getLogger(PACKAGE_LOGGER_NAME)
    if not any(isinstance(handler, ConsoleHandler) for handler in package_logger.handlers):
        package_logger.addHandler(ConsoleHandler())
        package_logger.setLevel(package_logger.level or logging.INFO)
        package_logger.propagate = False  # Prefect's handler on the root logger would print each message again.


@contextmanager
def show_progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Display a progress bar. If standard error is not a terminal, only its final state is printed.

    Args:
        label: The text in front of the bar.
        total: The number of steps, or None if it is unknown.

    Yields:
        A function that advances the bar by a number of steps.
    """
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        ProgressColumn,
        TextColumn,
        TimeElapsedColumn,
        TimeRemainingColumn,
    )

    console = _get_console()
    columns: list[ProgressColumn] = [TextColumn("{task.description:<24}", markup=False), BarColumn(24)]
    if total is not None:
        columns.append(MofNCompleteColumn())
    columns.append(TimeElapsedColumn())
    if total is not None and console.is_terminal:
        columns.append(TimeRemainingColumn())
    with Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as progress_bar:
        task_id = progress_bar.add_task(label, total=total)

        def advance_progress(step_count: int) -> None:
            progress_bar.advance(task_id, step_count)
            if total and (callback := progress_callback.get()):
                callback(label, progress_bar.tasks[0].completed / total)

        yield advance_progress
        if total is None:
            progress_bar.update(task_id, total=1, completed=1)


@contextmanager
def show_activity(label: str) -> Iterator[None]:
    """Display an indeterminate progress bar with `label`, for work that has no countable steps."""
    with show_progress(label, None):
        yield
