"""Reader for the user's wavelength list."""

import re
import unicodedata
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...schemas.errors import InputError
from .tabular.cells import SPREADSHEET_ERRORS, is_blank
from .text_files import MAX_LIST_BYTES, read_text
from .wavelength_units import is_nanometer_range

_DATA_LINE_PATTERN = re.compile(r"\d[\d.]*([eE][-+]\d+)?([,;\s]|$)")


def read_wavelengths(path: Path | str) -> tuple[float, ...]:
    """Read wavelengths: one per line, with optional title lines and band numbers, or all on one line.

    Args:
        path: The text file's path or URL.

    Returns:
        The wavelengths in nm, in the file's order.
    """
    content = unicodedata.normalize("NFKC", read_text(path, MAX_LIST_BYTES)).replace('"', "")
    lines = (re.sub(r"^([\d.,]+)nm$", r"\1", line.strip(",; \t")) for line in content.split("\n"))
    all_lines = {line_number: line.strip() for line_number, line in enumerate(lines, 1)}
    data_lines = {line_number: line for line_number, line in all_lines.items() if _DATA_LINE_PATTERN.match(line)}
    first_line_number = min(data_lines, default=0)
    for line_number in range(1, max(data_lines, default=0)):
        line = all_lines[line_number]
        is_malformed = line_number > first_line_number and line_number not in data_lines and re.match(r"[-+.]?\d", line)
        if is_malformed or _is_missing_value(line):
            raise InputError(f"{path}, line {line_number}: {line[:80]!r} is not a wavelength in nm")
    text = "\n".join(data_lines.values())
    interpretations = set()
    for comma_replacement in " .":  # A comma may separate columns, or be a decimal mark.
        rows = [line.replace(",", comma_replacement).replace(";", " ").split() for line in text.splitlines()]
        for column in rows if len(rows) == 1 else zip(*rows, strict=False):
            with suppress(ValueError):
                values = tuple(map(float, column))
                steps = np.diff(values)
                if is_nanometer_range(values) and (all(steps >= 0) or all(steps <= 0)):
                    interpretations.add(values)
    # "400,1 / 405,2 / 410,3" may be integer wavelengths with band numbers; no other input is ambiguous.
    if len(interpretations) > 1 and not _is_consecutive(re.findall(r",(\d+)", text)):
        interpretations = {values for values in interpretations if any(value % 1 for value in values)}
    if not interpretations and (line_number := _find_invalid_line(data_lines)):
        raise InputError(
            f"{path}, line {line_number}: {data_lines[line_number][:80]!r} does not continue "
            "an ascending or descending list of "
            "wavelengths in nm; write one wavelength on each line, such as 546.19"
        )
    if len(interpretations) != 1:
        reason = (
            "more than one interpretation"
            if interpretations
            else "no ascending or descending list of wavelengths in nm"
        )
        raise InputError(f"{path} has {reason}; write one wavelength on each line, such as 546.19")
    return interpretations.pop()


def _is_missing_value(line: str) -> bool:
    return line not in ("", "-") and (is_blank(line, is_label=False) or line in {*SPREADSHEET_ERRORS, "inf", "Inf"})


def _find_invalid_line(lines: dict[int, str]) -> int | None:
    """Return the first line that has no wavelength, or whose wavelength reverses the direction of the list."""
    previous_value, direction = None, 0
    for line_number, line in lines.items():
        values = map(float, re.findall(r"\d+(?:\.\d+)?(?:[eE][-+]\d+)?", line))
        if (value := next((value for value in values if is_nanometer_range([value])), None)) is None:
            return line_number
        step = np.sign(value - (previous_value or value))
        if step * direction < 0:
            return line_number
        previous_value, direction = value, direction or step
    return None


def _is_consecutive(numbers: list[str]) -> bool:
    return all(int(next_number) - int(previous_number) == 1 for previous_number, next_number in pairwise(numbers))
