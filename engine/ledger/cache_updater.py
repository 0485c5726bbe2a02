"""Keep the view cache of a large ledger up to date while a run commits to it."""

import logging
import threading
import time
from collections.abc import Callable

import duckdb

from ...schemas.errors import PhenomillError
from . import view_cache
from .snapshot import Snapshot
from .view_patch import derive_patch

logger = logging.getLogger(__name__)

_PAUSE_RATIO = 3  # The pause after an update, relative to its duration. It limits the load that frequent commits cause.


def update_view_cache(snapshot: Snapshot) -> None:
    """Cache the views of `snapshot`, which must be new and without cached views: as a patch, if that is possible."""
    if view_cache.list_cached_files(snapshot):
        return
    if (base := view_cache.find_base(snapshot)) and (patch := derive_patch(snapshot, base.files, base.ledger_keys)):
        view_cache.store_patch(snapshot, base.key, *patch)
    else:
        view_cache.store_views(snapshot)


class ViewCacheUpdater:
    """Updates the cache in a thread, so that a commit delays no job. `open_snapshot` opens the latest commit."""

    def __init__(self, open_snapshot: Callable[[], Snapshot]) -> None:
        self._open_snapshot = open_snapshot
        self._snapshot: Snapshot | None = None
        self._is_requested, self._is_stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve_requests, name="view cache", daemon=True)
        self._thread.start()

    def request_update(self) -> None:
        """Schedule an update. One update serves all requests that were made before it started."""
        self._is_requested.set()

    def stop(self) -> None:
        """Abandon the update in progress, and end the thread."""
        self._is_stopped.set()
        self._is_requested.set()
        while self._thread.is_alive():
            if snapshot := self._snapshot:
                snapshot.interrupt()
            self._thread.join(0.02)

    def _serve_requests(self) -> None:
        while self._is_requested.wait():
            self._is_requested.clear()
            if self._is_stopped.is_set():
                return
            start_time = time.monotonic()
            try:
                self._snapshot = self._open_snapshot()
                update_view_cache(self._snapshot)
            except (PhenomillError, OSError, duckdb.Error) as error:  # Queries then derive the views themselves.
                logger.debug("The view cache was not updated: %s", error)
            self._snapshot = None
            if self._is_stopped.wait(_PAUSE_RATIO * (time.monotonic() - start_time)):
                return
