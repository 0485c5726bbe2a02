"""The `phenomill` command. Commands import their dependencies lazily, to keep `--help` fast."""

import gc
import io
import logging
import os
import signal
import sys
from importlib.metadata import version

from cyclopts import App, CycloptsError

from ..engine.common.progress import install_console_handler
from ..engine.common.retry import is_transient_error
from ..schemas.errors import PhenomillError, format_error
from .cli import classifiers, exports, maintenance, models, processing, queries, training

logger = logging.getLogger(__name__)

app = App(
    name="phenomill",
    help="Turn hyperspectral and fluorescence imaging into plant traits that can be queried across seasons.",
    help_format="plaintext",
    version=lambda: version("phenomill"),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
# In the order of `--help`.
_COMMANDS_BY_NAME = {
    "demo": processing.run_demo,
    "init": processing.create_project,
    "ingest": processing.ingest_files,
    "run": processing.run_nightly_flow,
    "schedule": processing.schedule_nightly_flow,
    "backfill": processing.run_backfill_flow,
    "status": queries.show_status,
    "train": training.train_app,
    "predict": classifiers.predict_classes,
    "models": models.models_app,
    "traits": queries.show_traits,
    "sql": queries.run_sql,
    "export": exports.export_app,
    "serve": queries.serve_explorer,
    "trace": queries.show_provenance,
    "exclude": maintenance.exclude_captures,
    "include": maintenance.include_captures,
    "references": maintenance.references_app,
    "verify": maintenance.verify_project,
    "upkeep": maintenance.maintain_project,
}
for index, (command_name, command) in enumerate(_COMMANDS_BY_NAME.items()):
    if isinstance(command, App):
        command.sort_key = index
        app.command(command, name=command_name)
    else:
        app.command(command, name=command_name, sort_key=index)


def run_cli(arguments: list[str]) -> int:
    """Run the command in `arguments`, which excludes the program name.

    Returns:
        The exit status: 0 on success, 1 if some captures failed, and 2 if the command could not start.
    """
    install_console_handler()
    # Prefect would print the same errors again, with tracebacks.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    # `--project DIR` may also come before the command.
    first_argument = arguments[0] if arguments else ""
    prefix_length = 2 if first_argument == "--project" else int(first_argument.startswith("--project="))
    try:
        return app([*arguments[prefix_length:], *arguments[:prefix_length]], exit_on_error=False) or 0
    except CycloptsError:
        return 2
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if not (isinstance(error, PhenomillError | OSError) or is_transient_error(error)):
            raise
        logger.error("error: %s", format_error(error))
        return 2


class _PandasImportBlocker:
    """Blocks pandas, which Arrow imports only to test for a Series. The import takes a third of a query's time."""

    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(fullname)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    gc.set_threshold(100_000)  # Imports and plans allocate many objects but no garbage.
    if sys.argv[1:2] in (["traits"], ["sql"], ["status"]):
        sys.meta_path.insert(0, _PandasImportBlocker)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may be non-ASCII, even in cron's C locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(run_cli(sys.argv[1:]))
    except KeyboardInterrupt:
        logger.info("Interrupted. Committed results are kept, and the next run completes the remaining work.")
        sys.exit(130)
    finally:
        # Skip the garbage collection at exit, which takes a second. Triton would report frozen objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
