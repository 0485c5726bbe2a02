"""UTC offsets after a time of day, in the spellings that ISO 8601 and UDUNITS allow."""

import re
from datetime import timedelta, timezone

_OFFSET_PATTERN = re.compile(
    r"(?i)(?:Z|UTC|GMT)|(?:UTC|GMT)? *(?P<sign>[-+−]?) *(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?"
)


def parse_utc_offset(text: str) -> timezone | None:
    """Return the zone of `Z`, `UTC`, `+2`, `+02`, `+2:00`, `+0200` or `UTC-6`, or None if `text` is not one."""
    if not (match := _OFFSET_PATTERN.fullmatch(text.strip())):
        return None
    hours, minutes = int(match["hours"] or 0), int(match["minutes"] or 0)
    if hours > 14 or minutes not in (0, 15, 30, 45):
        return None
    return timezone(timedelta(hours=hours, minutes=minutes) * (-1 if match["sign"] in ("-", "−") else 1))
