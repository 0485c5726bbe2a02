"""Parsing of a frame table's time column, with its common headers and units."""

import re

import numpy as np

from ....schemas.errors import InputError
from .table import Table

_SECONDS_PER_UNIT = {
    r"s|secs?|seconds?": 1.0,
    r"ms|msecs?|millisec(?:ond)?s?": 1e-3,
    r"[uµμ]s|[uµμ]secs?|microsec(?:ond)?s?": 1e-6,
    r"mins?|minutes?": 60.0,
    r"h|hrs?|hours?": 3600.0,
}
_UNIT_PATTERN = "|".join(_SECONDS_PER_UNIT)
_TIME_HEADER_PATTERN = re.compile(
    r"(?:(?:elapsed|relative|rel|frame|acquisition) ?)?(?:time ?(?:stamp|point|elapsed)?|times|t|elapsed|zeit|temps)"
    rf"(?: ?(?:in )?(?P<unit>{_UNIT_PATTERN})| h+ mm ss)?|(?P<bare_unit>{_UNIT_PATTERN})"
)
# A duration is not a frame's time, although its header contains `time`.
_DURATION_HEADER_PATTERN = re.compile(r"expos|integrat|shutter|duration|length|width")
_CLOCK_PATTERN = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
# Times without a unit are read as seconds only within these limits of a fluorescence protocol.
_MAX_SHORTEST_INTERVAL_SECONDS = 60
_MAX_DURATION_SECONDS = 2 * 3600


def read_frame_times(table: Table, row_order: list[int]) -> tuple[float, ...]:
    """Read each frame's time.

    Args:
        table: The frame table.
        row_order: The table's row for each frame.

    Returns:
        The time of each frame in seconds; empty if no header refers to time.

    Raises:
        InputError: The time column is ambiguous, has an unknown unit, is incomplete or decreases.
    """
    normalized_headers = {name: " ".join(re.findall(r"[^\W_]+", name)) for name in table.columns}
    matches = {
        name: match for name, text in normalized_headers.items() if (match := _TIME_HEADER_PATTERN.fullmatch(text))
    }
    if not matches:
        for name, text in normalized_headers.items():
            if re.search(rf"time|^t |\b(?:{_UNIT_PATTERN})$", text) and not (
                _DURATION_HEADER_PATTERN.search(text) or re.search("mol|m2", text)
            ):
                raise InputError(
                    f"{table.path}: the column {name!r} may contain the frame times, but its meaning or unit is "
                    "unknown; name the time column time_s, time_ms or time_min"
                )
        return ()
    units = {name: match["unit"] or match["bare_unit"] for name, match in matches.items()}
    names = (
        [table.resolve_column("time_s")]
        if "time_s" in table
        else [name for name in units if units[name]] or list(units)
    )
    times, *other_times = (_read_seconds(table, name, units[name], row_order) for name in names)
    if not all(np.allclose(times, other, rtol=0, atol=0.01) for other in other_times):
        headers = " and ".join(map(repr, names))
        raise InputError(f"{table.path}: the columns {headers} give different times; name the right one time_s")
    if (decreasing_indices := np.flatnonzero(np.diff(times) < 0)).size:
        frame_index = decreasing_indices[0] + 1
        reason = f"{names[0]} is {times[frame_index]:g} s, but the previous frame's is {times[frame_index - 1]:g} s"
        raise table.create_error(row_order[frame_index], f"{reason}; times must not decrease")
    return tuple(times.tolist())


def _read_seconds(table: Table, name: str, unit: str | None, row_order: list[int]) -> np.ndarray:
    clock_matches = [_CLOCK_PATTERN.fullmatch(cell.replace(",", ".")) for cell in table.get_texts(name)]
    if all(clock_matches):
        seconds = (np.array([match.groups() for match in clock_matches if match], float) @ [3600, 60, 1])[row_order]
        return (seconds - seconds[0]).round(9)
    values = table.parse_numbers(name, require_values=True)[row_order]
    if unit:
        factor = next(factor for pattern, factor in _SECONDS_PER_UNIT.items() if re.fullmatch(pattern, unit))
        return values if factor == 1 else (values * factor).round(9)
    intervals = np.diff(np.unique(values))
    if intervals.size and (intervals.min() > _MAX_SHORTEST_INTERVAL_SECONDS or np.ptp(values) > _MAX_DURATION_SECONDS):
        raise InputError(
            f"{table.path}: the column {name!r} has no unit, and its values from {values.min():g} to "
            f"{values.max():g} are implausible as seconds; name it time_s or time_ms"
        )
    return values
