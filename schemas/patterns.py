"""Name patterns, such as `{plant}_{view}_{time}`: the fields of a capture's name."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache

_FIELD_LABELS = {"plant": "subject", "tray": "subject"} | {
    name: name for name in ("experiment", "instrument", "view", "organ", "zoom")
}


def _build_date_and_clock_regexes(is_in_pattern: bool) -> tuple[str, str]:
    """Return the regular expressions of a date and of a time of day in a name.

    With `is_in_pattern`, any separators match, and optional suffixes are lazy, so that other fields take precedence.
    """
    dash, colon, quantifier = ("[-_.]?", "[-_.:m]?", "??") if is_in_pattern else ("(?P=dash)", "(?P=colon)|m", "?")
    date = rf"(?P<year>(?:19|20)\d\d)(?P<dash>[-_.]?)(?P<month>\d\d){dash}(?P<day>\d\d)"
    gap = r"(?P<gap>[-_ Tt])?(?P<iso>(?<=[Tt]))?"
    minute = r"(?P<hour>(?P<twelve>0[1-9]|1[0-2])|[01]\d|2[0-3])(?P<colon>[-_.:h]?)(?P<minute>[0-5]\d)"
    # Milliseconds follow a point, or a dash that does not also separate the name's fields.
    millisecond = r"(?:(?:\.|(?!(?P=gap))(?=[-:])(?P=colon))(?P<milli>\d{3}))"
    second = rf"(?:(?:{colon})(?P<second>[0-5]\d){millisecond}{quantifier})?[ms]?"
    meridiem = f"(?(twelve)(?:[-_ ]?(?P<half>[AaPp])[Mm]){quantifier})"
    zone = r"(?P<zone>[Zz]|(?(iso)[-+]|\+)\d\d:?\d\d)?"
    return date, gap + minute + second + meridiem + zone


DATE_REGEX, CLOCK_REGEX = _build_date_and_clock_regexes(is_in_pattern=False)
_PATTERN_DATE_REGEX, _PATTERN_CLOCK_REGEX = _build_date_and_clock_regexes(is_in_pattern=True)
_STRFTIME_REGEXES = {
    "Y": r"\d{4}",
    "j": r"\d{3}",
    "f": r"\d{1,6}",
    "b": "[A-Za-z]{3}",
    "B": "[A-Za-z]+",
    "p": "[AaPp][Mm]",
}
_STRFTIME_REGEXES |= dict.fromkeys("ymdHIMS", r"\d\d?") | {"z": r"(?:Z|[-+]\d\d:?\d\d)"}
_EXTENSIONS = re.compile(r"(\.(hdr|raw|bil|bip|bsq|dat|img|tiff?|png|inf|zarr))+$", re.IGNORECASE)
_TOKEN = re.compile(r"\{(\w*)(?::([^{}]*))?\}|.", re.DOTALL)
_MAX_WILDCARD_FIELDS = 8  # Bounds regex backtracking, which is exponential in the number of fields.


def convert_to_24_hour(hour: int, meridiem: str | None) -> int:
    """Return `hour` on a 24-hour clock. `meridiem` is the first letter of AM or PM, if there is one."""
    return hour % 12 + 12 * (meridiem in "Pp") if meridiem and hour <= 12 else hour


def format_iso_date(match: re.Match) -> str:
    """Return a `match` of `DATE_REGEX` as YYYY-MM-DD."""
    return f"{match['year']}-{match['month']}-{match['day']}"


def format_iso_time(match: re.Match) -> str:
    """Return a `match` of `CLOCK_REGEX` as HH:MM:SS, with its zone if it has one."""
    hour = convert_to_24_hour(int(match["hour"]), match["half"])
    return f"{hour:02}:{match['minute']}:{match['second'] or '00'}{(match['zone'] or '').upper()}"


class Pattern:
    """A pattern for the end of a path: `{experiment}/{plant}_*` takes the experiment from the directory."""

    def __init__(self, text: str) -> None:
        self._time_formats: dict[str, str] = {}
        text = _EXTENSIONS.sub("", text)
        try:
            self._regex = re.compile(f"(?:^|/){''.join(self._translate_tokens(text))}$")
        except re.error:
            raise ValueError(f"{text!r} names one field twice") from None
        if not self._regex.groups or self._regex.pattern.count("[^/]") > _MAX_WILDCARD_FIELDS:
            raise ValueError(f"{text!r} must have from 1 to {_MAX_WILDCARD_FIELDS} fields, as in '{{plant}}_{{time}}'")

    def _translate_tokens(self, text: str) -> Iterator[str]:
        for token in _TOKEN.finditer(text):
            name, time_format = token.groups()
            if name in ("date", "time"):
                self._time_formats |= {name: time_format} if time_format else {}
                date, clock = _PATTERN_DATE_REGEX, _PATTERN_CLOCK_REGEX
                default_regex = date if name == "date" else clock if "{date" in text else f"{date}(?:{clock})?"
                regex = re.sub("%(.)|.", _translate_time_token, time_format) if time_format else default_regex
                yield f"(?P<{name}>{regex})"
            elif name in _FIELD_LABELS and not time_format:
                # Plant ids often contain the separator, so that field is greedy and the others are lazy.
                is_lazy = _FIELD_LABELS[name] != "subject" or "*" in text[token.end() :].partition("/")[0]
                regex = "(?i:leaf|stem|plant)" if name == "organ" else "[^/]+" + "?" * is_lazy
                yield f"(?P<{_FIELD_LABELS[name]}>{regex})"
            elif token[0][0] in "{}":
                valid_names = ", ".join([*_FIELD_LABELS, "date", "time"])
                raise ValueError(f"{token[0]} is not a field; the fields are {valid_names}")
            else:
                yield "[^/]*" if token[0] == "*" else re.escape(token[0])

    def match_path(self, path: str) -> tuple[dict[str, str], datetime | None, bool] | None:
        """Return the labels in `path`, its time, and whether that is only a date; or None if `path` does not match."""
        if not (match := self._regex.search(_EXTENSIONS.sub("", path))):
            return None
        groups = match.groupdict()
        labels = {name: groups[name] for name in _FIELD_LABELS.values() if name in groups}
        time_parts = [(time_format, groups[name]) for name, time_format in self._time_formats.items()]
        if "year" in groups:
            time_parts.append(("%Y-%m-%d", format_iso_date(match)))
        if groups.get("hour"):
            time_parts.append(("%H:%M:%S%z" if groups["zone"] else "%H:%M:%S", format_iso_time(match)))
        time_format = " ".join(time_format for time_format, _ in time_parts)
        try:
            time = datetime.strptime(" ".join(text for _, text in time_parts), time_format) if time_parts else None
        except ValueError, re.error:
            return None
        return (labels, time, not re.search("%[HI]", time_format)) if not time or time.year > 1900 else None


def _translate_time_token(token: re.Match) -> str:
    if token[1] and token[1] not in _STRFTIME_REGEXES:
        raise ValueError(f"{token[0]} is not one of {' '.join('%' + code for code in _STRFTIME_REGEXES)}")
    return _STRFTIME_REGEXES[token[1]] if token[1] else re.escape(token[0])


@cache
def compile_pattern(text: str) -> Pattern:
    """Return the cached `Pattern` of `text`, or raise a ValueError if it is invalid."""
    return Pattern(text)
