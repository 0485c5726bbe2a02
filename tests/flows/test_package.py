"""Lazy imports and logging setup, each in a new interpreter."""

import subprocess
import sys

LOG_STATEMENT = "logging.getLogger('phenomill.engine.example').warning('note: %s', '100%s [red] :smile:')"


def run_script(*statements):
    script = "\n".join(["import logging, sys", *statements])
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_import_loads_neither_prefect_nor_rich():
    run_script("import phenomill.app.main, phenomill.flows", "assert not {'prefect', 'rich'} & set(sys.modules)")


def test_import_exposes_every_name_in_stub():
    run_script("from phenomill.flows import *", "assert nightly.name == 'phenomill-nightly'", "FusionData()")


def test_install_console_handler_prints_message_once_and_verbatim():
    result = run_script(
        "from phenomill.flows import nightly",
        "from phenomill.engine.common.progress import install_console_handler",
        "install_console_handler()",
        LOG_STATEMENT,
    )
    assert result.stderr == "note: 100%s [red] :smile:\n"


def test_import_keeps_existing_log_handler():
    result = run_script(
        "logging.getLogger('phenomill').addHandler(logging.StreamHandler(sys.stdout))",
        "import phenomill.flows",
        LOG_STATEMENT,
    )
    assert (result.stdout, result.stderr) == ("note: 100%s [red] :smile:\n", "")
