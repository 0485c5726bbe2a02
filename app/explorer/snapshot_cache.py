"""The snapshot that pages read. It is refreshed in a background thread, so that no page blocks on new commits."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...engine.config import ProjectConfig
from ...engine.ledger.snapshot import Snapshot
from ...engine.query.overview import preload_views
from ...schemas.errors import PhenomillError

_REFRESH_INTERVAL_SECONDS = 2
_REFRESH_TIMEOUT_SECONDS = 0.4


class SnapshotCache:
    """A project's most recently loaded snapshot, for use by one request at a time."""

    def __init__(self, config: ProjectConfig) -> None:
        self._project_directory = config.directory
        self._snapshot = preload_views(Snapshot(config))
        self._lock = threading.Lock()  # Neither a DuckDB connection nor Matplotlib is thread-safe.
        self._refresh_thread, self._last_refresh_time = threading.Thread(), time.monotonic()

    @contextmanager
    def acquire_snapshot(self) -> Iterator[Snapshot]:
        """Yield the snapshot under a lock. If a refresh is due, start it and wait for it up to a short timeout."""
        with self._lock:
            is_refresh_due = time.monotonic() - self._last_refresh_time > _REFRESH_INTERVAL_SECONDS
            if is_refresh_due and not self._refresh_thread.is_alive():
                self._refresh_thread = threading.Thread(target=self._refresh_snapshot)
                self._refresh_thread.start()
                self._refresh_thread.join(_REFRESH_TIMEOUT_SECONDS)
            yield self._snapshot

    def _refresh_snapshot(self) -> None:
        # On an error, such as an invalid settings file, the previous snapshot remains in use.
        with suppress(PhenomillError, OSError):
            latest_snapshot = Snapshot(ProjectConfig.open(self._project_directory))
            if latest_snapshot.view_cache_key != self._snapshot.view_cache_key:
                self._snapshot = preload_views(latest_snapshot)
        self._last_refresh_time = time.monotonic()
