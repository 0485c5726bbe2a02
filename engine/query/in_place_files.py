"""Check whether the camera files that are processed in place are as they were ingested, without opening them."""

import errno
from collections.abc import Callable
from functools import cache

from ...schemas.capture import READER_PREFIX
from ...schemas.errors import format_error
from ..common.paths import FileState, compute_state_digest, get_file_state, is_url, list_remote_entries, split_location
from ..ledger.snapshot import Snapshot

_QUERY = """
    SELECT c.capture_id, source, locator.url, arg_max(fingerprint, a.seq) ->> 'state'
    FROM _latest_capture c JOIN _archivals a ON a.capture_id = c.capture_id AND path = source
    ANTI JOIN _excluded ON target = c.capture_id
    WHERE starts_with(locator.array, ?) GROUP BY 1, 2, 3 ORDER BY 2, 1
"""


def find_unavailable_files(snapshot: Snapshot) -> list[dict]:
    """Return the `capture_id`, `source` and `reason` of each capture whose only copy is missing or was modified."""
    get_state, rows = _create_state_reader(), []
    for capture_id, source, data_path, expected_digest in snapshot.fetch_rows(_QUERY, [READER_PREFIX]):
        try:
            if compute_state_digest(map(get_state, dict.fromkeys((source, data_path)))) == expected_digest:
                continue
            reason = f"{source} was modified after its ingest; `phenomill verify` compares its pixels"
        except FileNotFoundError as error:
            reason = f"{error.filename or source} is missing"
        except Exception as error:  # Exception types vary by remote file system.
            reason = f"{source} cannot be checked: {format_error(error)}"
        rows.append({"capture_id": capture_id, "source": source, "reason": reason})
    return rows


def _create_state_reader() -> Callable[[str], FileState]:
    """Return a `get_file_state` that lists each remote directory once, and sends no request after a failed one."""
    errors_by_bucket: dict[str, Exception] = {}

    @cache
    def list_directory(url: str) -> dict[str, FileState | None]:
        bucket = url.split("/")[2]
        if bucket not in errors_by_bucket:
            try:
                return list_remote_entries(url)
            except FileNotFoundError:
                return {}
            except Exception as error:
                errors_by_bucket[bucket] = error
        raise errors_by_bucket[bucket].with_traceback(None)

    def get_state(path: str) -> FileState:
        if not is_url(path):
            return get_file_state(path)
        directory, name = split_location(path)
        if state := list_directory(directory).get(name):
            return state
        raise FileNotFoundError(errno.ENOENT, "No such object", path)

    return get_state
