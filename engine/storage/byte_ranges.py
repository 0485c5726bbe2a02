"""Read a sequence of byte ranges ahead of its consumer, so that reading overlaps with computing."""

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from operator import itemgetter

from ..common.retry import translate_read_errors

type ByteRange = tuple[str, int, int]  # A file's key, and the start and stop offsets.

_MAX_GAP_BYTES = 1 << 20  # Downloading a gap of this size is faster than another request.
_MAX_PENDING_BYTES = 16 << 20
_THREAD_COUNT = 4


def _group_by_file(ranges: Sequence[ByteRange]) -> list[tuple[str, list[tuple[int, int]]]]:
    return [(key, [byte_range[1:] for byte_range in group]) for key, group in groupby(ranges, itemgetter(0))]


def iter_file_ranges(directory: str, ranges: Sequence[ByteRange]) -> Iterator[bytes]:
    """Yield the content of each of `ranges`, whose files are in `directory`. The kernel reads one file ahead."""
    files = [(f"{directory}/{key}", spans) for key, spans in _group_by_file(ranges)]
    if len(ranges) > 1:
        _start_readahead(*files[0])
    for next_index, (path, spans) in enumerate(files, 1):
        if next_index < len(files):
            _start_readahead(*files[next_index])
        with translate_read_errors(path), open(path, "rb", buffering=0) as file:  # noqa: PTH123  Faster.
            for start, stop in spans:
                content = os.pread(file.fileno(), stop - start, start)
                # A network file system may return fewer bytes than requested before the end of the file.
                while len(content) < stop - start and (
                    remainder := os.pread(file.fileno(), stop - start - len(content), start + len(content))
                ):
                    content += remainder
                yield content


def _start_readahead(path: str, spans: list[tuple[int, int]]) -> None:
    # The read itself reports any error. macOS has no posix_fadvise.
    with suppress(OSError, AttributeError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        for start, stop in sorted(spans):
            os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_WILLNEED)


def iter_remote_ranges(read_bytes: Callable[[str, int, int], bytes], ranges: Sequence[ByteRange]) -> Iterator[bytes]:
    """Yield the content of each of `ranges`, from few calls of `read_bytes(key, start, stop)` in background threads."""
    files = deque((key, spans, _merge_spans(spans)) for key, spans in _group_by_file(ranges))
    pending, pending_bytes = deque(), 0
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        while files or pending:
            while files and (len(pending) < 2 or pending_bytes < _MAX_PENDING_BYTES):
                key, spans, requests = files.popleft()
                pending.append((spans, requests, [pool.submit(read_bytes, key, *request) for request in requests]))
                pending_bytes += sum(stop - start for start, stop in requests)
            spans, requests, futures = pending.popleft()
            pending_bytes -= sum(stop - start for start, stop in requests)
            for start, stop in spans:
                offset = requests[index := bisect_right(requests, start, key=itemgetter(0)) - 1][0]
                yield futures[index].result()[start - offset : stop - offset]
            del futures  # Release this file's content before the next download starts.


def _merge_spans(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged_spans: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if merged_spans and start - merged_spans[-1][1] <= _MAX_GAP_BYTES:
            merged_spans[-1] = merged_spans[-1][0], max(merged_spans[-1][1], stop)
        else:
            merged_spans.append((start, stop))
    return merged_spans
