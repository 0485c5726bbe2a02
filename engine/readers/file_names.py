"""Parsing of the subject and the capture time from a file name."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import remainder

from ...schemas.capture import Attributes
from ...schemas.patterns import CLOCK_REGEX, DATE_REGEX, format_iso_date, format_iso_time
from ...schemas.records import join_flags

_TIMESTAMP_PATTERN = re.compile(f"(?<![0-9A-Za-z]){DATE_REGEX}(?:{CLOCK_REGEX})?(?![0-9A-Za-z])")
DATE_ONLY_FLAG, _TIME_ASSUMED_FLAG = "time_of_day_unknown", "time_of_day_assumed"
ID_ASSUMED_FLAG = "plant_id_assumed"
_TIME_FLAGS = (DATE_ONLY_FLAG, _TIME_ASSUMED_FLAG, "date_order_assumed")


def _find_timestamp(stem: str) -> tuple[re.Match, datetime] | None:
    for match in _TIMESTAMP_PATTERN.finditer(stem):
        if match["dash"] or match["hour"]:  # Eight digits alone may be a barcode.
            with suppress(ValueError):
                return match, datetime.fromisoformat(
                    f"{format_iso_date(match)}T{format_iso_time(match) if match['hour'] else '00'}"
                )
    return None


def _remove_match(match: re.Match, last_group: int | str = 0) -> str:
    """Return the searched string without the text from the start of `match` to the end of `last_group`."""
    prefix, suffix = match.string[: match.start()], match.string[match.end(last_group) :]
    return "_".join(filter(None, (prefix.rstrip("_- ."), suffix.lstrip("_- ."))))


def strip_timestamp(stem: str) -> str:
    """Return `stem` without its date and time, if it has any."""
    return _remove_match(timestamp[0]) if (timestamp := _find_timestamp(stem)) else stem


def apply_time(attributes: Attributes, time: datetime, *flags: str) -> Attributes:
    """Return `attributes` with `time`, and with `flags` in place of its time flags.

    A time with an offset is converted to UTC; a naive time is taken as the camera's clock.
    """
    clock = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    other_flags = (flag for flag in attributes.flags.split(",") if flag not in _TIME_FLAGS)
    zone = "UTC" if time.tzinfo else None
    return replace(attributes, clock=clock.isoformat(), timezone=zone, flags=join_flags(other_flags, *flags))


def apply_date(attributes: Attributes, day: datetime) -> Attributes:
    """Return `attributes` with the date `day`, unless its time is on that day or in the following night."""
    if not attributes.clock or DATE_ONLY_FLAG in attributes.flags or _TIME_ASSUMED_FLAG in attributes.flags:
        return apply_time(attributes, day, DATE_ONLY_FLAG)
    offset_hours = (datetime.fromisoformat(attributes.clock) - day.replace(tzinfo=None)) / timedelta(hours=1)
    min_hours = -14 if attributes.timezone else 0  # The local day begins up to 14 hours before UTC's.
    return attributes if min_hours <= offset_hours < 36 else apply_time(attributes, day, DATE_ONLY_FLAG, "dates_differ")


def parse_name_attributes(stem: str, instrument: str, header_time: datetime | None = None, *flags: str) -> Attributes:
    """Derive a capture's attributes from its file name.

    Args:
        stem: The name without extension. The subject is `stem` without its date and time.
        instrument: The instrument's name.
        header_time: The time in the file's metadata, which completes a missing or partial time in `stem`.
        *flags: The flags that apply to `header_time`.

    Returns:
        The subject, instrument and time, with a flag for each assumption.
    """
    header_attributes = (
        apply_time(Attributes(stem, instrument), header_time, *flags) if header_time else Attributes(stem, instrument)
    )
    if not (timestamp := _find_timestamp(stem)):
        return header_attributes
    match, name_time = timestamp
    attributes = replace(header_attributes, subject=_remove_match(match) or match["milli"] or stem)
    if match["milli"] and stem[match.start("milli") - 1] == "-":
        attributes = _flag_assumed_id(attributes)
    if not match["hour"]:
        return apply_date(attributes, name_time)
    # Four digits after a date may also be a sequence number or a plant id.
    is_ambiguous = bool(re.fullmatch(r"[-_ ]\d{4}", stem[match.end("day") : match.end()]))
    if not header_time or DATE_ONLY_FLAG in header_attributes.flags or name_time.tzinfo:
        return apply_time(attributes, name_time, _TIME_ASSUMED_FLAG * is_ambiguous)
    difference_minutes = (header_time.replace(tzinfo=None) - name_time) / timedelta(minutes=1)
    if is_ambiguous and abs(remainder(difference_minutes, 60 if header_time.tzinfo else 24 * 60)) > 10:
        attributes = _flag_assumed_id(attributes)
        if (
            not header_time.tzinfo and abs(remainder(difference_minutes, 24 * 60)) > 6 * 60
        ):  # The difference is too large for `name_time` to be the start of the imaging round.
            return apply_date(
                replace(attributes, subject=_remove_match(match, "day")), name_time.replace(hour=0, minute=0)
            )
    # A header time with a zone takes precedence, unless the file was renamed to correct it.
    return attributes if header_time.tzinfo and abs(difference_minutes) < 15 * 60 else apply_time(attributes, name_time)


def _flag_assumed_id(attributes: Attributes) -> Attributes:
    return replace(attributes, flags=join_flags(attributes.flags, ID_ASSUMED_FLAG))
