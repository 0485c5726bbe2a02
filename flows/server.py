"""A local Prefect server on loopback. This module does not import Prefect, so the server starts during that import."""

import fcntl
import os
import socket
import subprocess
import sys
from contextlib import closing
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path

from ..schemas.errors import SettingsError

_STARTUP_TIMEOUT_SECONDS = 300


class PrefectServer:
    """A server subprocess that exits when its standard input closes, so even `kill -9` of this process ends it.

    Args:
        port: The port for the API and the UI. With None, a free port is used and the UI is disabled.
    """

    def __init__(self, port: int | None) -> None:
        state_directory = Path(os.environ.get("PREFECT_HOME", "~/.prefect"), "phenomill").expanduser()
        state_directory.mkdir(parents=True, exist_ok=True)
        # One database per Prefect version, so that no database is left partially migrated.
        self._database_path = state_directory / f"{version('prefect')}.db"
        self._ready_marker_path = self._database_path.with_suffix(".ready")
        try:
            listener = socket.create_server(("127.0.0.1", port or 0))
        except (OSError, OverflowError) as error:
            raise SettingsError(f"port {port} cannot be used ({error}): choose another with --port") from None
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        self._lock_file = (state_directory / "lock").open("a")
        fcntl.flock(self._lock_file, fcntl.LOCK_EX)
        if is_new_database := not (self._ready_marker_path.exists() and self._database_path.exists()):
            for stale_path in state_directory.glob(f"{self._database_path.name}*"):
                stale_path.unlink()
        else:
            self._lock_file.close()
        script_path = Path(__file__).with_name("server_process.py")
        with listener:  # A new session does not receive Ctrl-C, so the server can still record the cancellation.
            self._process = subprocess.Popen(
                [sys.executable, "-P", script_path, str(listener.fileno()), *([] if port is None else ["--services"])],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=self._build_environment(is_new_database, port is not None) | dict(os.environ),
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )

    def _build_environment(self, is_new_database: bool, is_ui_enabled: bool) -> dict[str, str]:
        return {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{self._database_path}",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(is_new_database),
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            # Automations need a server that outlives the run.
            "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": str(is_ui_enabled),
            "PY_KEY_VALUE_DISABLE_BEARTYPE": "true",  # A dependency would instrument its modules on every start.
            "PREFECT_SERVER_UI_ENABLED": str(is_ui_enabled),
            "PREFECT_SERVER_UI_API_URL": self._url,
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self._database_path.with_suffix(".ui")),
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self._url.removesuffix("/api"),
        }

    @cached_property
    def url(self) -> str:
        """The URL of the API. The first access blocks until the API responds."""
        import httpx

        with closing(self._lock_file):
            try:
                # Without `verify=False`, httpx would load the CA certificates, although the URL is plain HTTP.
                response = httpx.get(
                    f"{self._url}/health", timeout=_STARTUP_TIMEOUT_SECONDS, trust_env=False, verify=False
                )
                response.raise_for_status()
            except httpx.HTTPError as error:
                message = f"Prefect's server did not start ({error!r}); its database is {self._database_path}"
                raise SettingsError(message) from None
            self._ready_marker_path.touch()
        return self._url

    @property
    def is_in_use(self) -> bool:
        """Whether a client has obtained `url`."""
        return "url" in vars(self)

    def stop(self) -> None:
        """Kill the server process and release the database lock."""
        self._process.kill()
        self._process.wait()
        self._lock_file.close()


get_prefect_server = cache(PrefectServer)
