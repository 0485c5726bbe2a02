"""Parsing of date columns in the formats that users and spreadsheets write."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time
from itertools import pairwise

from ....schemas.patterns import convert_to_24_hour
from .cells import is_blank, split_annotation
from .table import Table

MIN_YEAR = 1970
_YEAR_FIRST_FORMATS = ("%Y %m %d", "%Y%m%d")
_NAMED_MONTH_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_FORMATS_BY_ORDER = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %y", "%d %B %y", "%b %d %y", "%B %d %y"),
    "mdy": ("%m %d %Y", "%m %d %y", "%d %b %y", "%d %B %y", "%b %d %y", "%B %d %y"),
    "ymd": ("%y %m %d", "%y %b %d"),
}
# `14-May-26` is Excel's format, and is day first unless the resulting date is more than this many years old.
_MAX_EXCEL_AGE_YEARS = 10
# A date order is rejected if it gives a gap this long between the table's years and another order gives no gap.
_MIN_IMPLAUSIBLE_GAP_YEARS = 6
CLOCK_PATTERN = re.compile(r"[T ]?(?<!\d)(\d\d?):(\d\d)(?::(\d\d))?(?:[.,]\d+)? ?([AaPp](?=\.?[Mm]))?.*")
_WEEKDAY_PATTERN = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")

type _DatesByCell = dict[str, datetime]


def parse_clock(clock: re.Match) -> time:
    """Return the time of day in a match of `CLOCK_PATTERN`."""
    return time(convert_to_24_hour(int(clock[1]), clock[4]), int(clock[2]), int(clock[3] or 0))


def parse_date_order(annotation: str) -> str | None:
    """Parse a date format that a column header declares.

    Args:
        annotation: The text in a header's brackets, such as `dd/mm/yy`.

    Returns:
        `dmy`, `mdy` or `ymd`; None if the annotation is not a date format.
    """
    order = re.sub(r"(.)\1+", r"\1", re.sub(r"[\W_]", "", annotation))
    return order if order in _FORMATS_BY_ORDER else None


def read_times(table: Table, name: str, context_years: Iterable[int] = ()) -> list[datetime | None]:
    """Parse a column of dates or times, in the one order of day, month and year that fits all its rows.

    Args:
        table: The table.
        name: The column. A format in its header, as in `date_(dd/mm/yy)`, specifies the order.
        context_years: Years from other columns, used to determine which field is the two-digit year.

    Returns:
        One value for each row; None for a blank cell.

    Raises:
        InputError: A cell is not a date, is ambiguous, or has an implausible year.
    """
    cells = table.get_texts(name)
    distinct_cells = [cell for cell in dict.fromkeys(cells) if not is_blank(cell, is_label=False)]
    parsed_dates = _parse_dates(distinct_cells, _YEAR_FIRST_FORMATS + _NAMED_MONTH_FORMATS)
    unresolved_cells = [cell for cell in distinct_cells if cell not in parsed_dates]
    header_order = parse_date_order(split_annotation(table.resolve_column(name))[1])
    dates_by_order = {
        order: _parse_dates(unresolved_cells, _FORMATS_BY_ORDER[order])
        for order in ([header_order] if header_order else _FORMATS_BY_ORDER)
    }

    def create_error(cell: str, reason: str) -> Exception:
        return table.create_error(cells.index(cell), f"{name} {cell!r} {reason}; write it as YYYY-MM-DD")

    for cell in unresolved_cells:
        if not any(cell in dates for dates in dates_by_order.values()):
            raise create_error(cell, "is not a date")
    complete_orders = {order: dates for order, dates in dates_by_order.items() if len(dates) == len(unresolved_cells)}
    if not complete_orders:
        best_dates = max(dates_by_order.values(), key=len)
        cell = next(cell for cell in unresolved_cells if cell not in best_dates)
        raise create_error(cell, "has another order of day, month and year than other rows, which makes them ambiguous")
    candidates = _select_interpretations(
        complete_orders, {*context_years, *(value.year for value in parsed_dates.values())}
    )
    for cell in unresolved_cells:
        if len(alternatives := sorted({dates[cell] for dates in candidates})) > 1:
            raise create_error(
                cell, f"is ambiguous: it may be {' or '.join(str(value.date()) for value in alternatives)}"
            )
    parsed_dates |= candidates[0]
    for cell in distinct_cells:
        if not _has_plausible_year(parsed_dates[cell]):
            raise create_error(
                cell, f"is in the year {parsed_dates[cell].year}, expected {MIN_YEAR} to {_get_max_year()}"
            )
    return [parsed_dates.get(cell) for cell in cells]


def _select_interpretations(dates_by_order: dict[str, _DatesByCell], context_years: set[int]) -> list[_DatesByCell]:
    """Discard the orders that a convention or the table's other years rule out. At least one remains."""
    cells = list(next(iter(dates_by_order.values())))
    if "dmy" in dates_by_order:
        if all("." in cell[:6] for cell in cells):  # No locale writes the month first with dots.
            dates_by_order = {order: dates for order, dates in dates_by_order.items() if order != "mdy"}
        min_year = date.today().year - _MAX_EXCEL_AGE_YEARS
        if all(
            re.search("[A-Za-z]{3}", _extract_date(cell)) and dates_by_order["dmy"][cell].year >= min_year
            for cell in cells
        ):
            return [dates_by_order["dmy"]]
    candidates = list(dates_by_order.values())
    candidates = [dates for dates in candidates if all(map(_has_plausible_year, dates.values()))] or candidates[:1]
    years = (sorted(context_years | {value.year for value in dates.values()}) for dates in candidates)
    gaps = [
        max((next_year - previous_year for previous_year, next_year in pairwise(sequence)), default=0)
        for sequence in years
    ]
    if min(gaps) > 1:
        return candidates
    return [dates for dates, gap in zip(candidates, gaps, strict=True) if gap < _MIN_IMPLAUSIBLE_GAP_YEARS]


def _get_max_year() -> int:
    return date.today().year + 1  # A sheet may list treatments that are planned.


def _has_plausible_year(value: datetime) -> bool:
    return MIN_YEAR <= value.year <= _get_max_year()


def _parse_dates(cells: list[str], date_formats: tuple[str, ...]) -> _DatesByCell:
    return {cell: value for cell in cells if (value := _parse_date(cell, date_formats))}


def _extract_date(text: str) -> str:
    """Return the day, month and year of `text` in their written order, separated by single spaces."""
    clock = CLOCK_PATTERN.search(text)
    date_text = re.sub(
        r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY_PATTERN.sub("", text[: clock.start()] if clock else text)
    )
    return " ".join(re.split(r"[-/.,\s]+", date_text)).strip()


def _parse_date(text: str, date_formats: tuple[str, ...]) -> datetime | None:
    with suppress(ValueError):
        if date_formats[0] == _YEAR_FIRST_FORMATS[0] and text[4:5] == "-":
            return datetime.fromisoformat(text).replace(microsecond=0)
    clock, date_text = CLOCK_PATTERN.search(text), _extract_date(text)
    for date_format in date_formats:
        with suppress(ValueError):
            day = datetime.strptime(date_text, date_format)
            if day.year >= 1900 and (date_format != "%Y%m%d" or len(date_text) == 8):
                return datetime.combine(day, parse_clock(clock) if clock else time())
    return None
