"""Classification of table cells, and normalization of column headers."""

import re

NUMBER_PATTERN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
SPREADSHEET_ERRORS = {"#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
_BLANK_MARKERS = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan"}  # Empty cells in R, spreadsheets and pandas.
_MISSING_VALUE_MARKERS = {*map(str.lower, _BLANK_MARKERS), "null", "-"}


def is_blank(cell: str, is_label: bool = True) -> bool:
    """Test whether a cell has no value.

    Args:
        cell: The cell's text.
        is_label: Whether the column contains labels. `Na`, `null` and `-` may be labels, but not numbers or dates.

    Returns:
        True for an empty cell or a missing-value marker.
    """
    return cell in _BLANK_MARKERS if is_label else cell.lower() in _MISSING_VALUE_MARKERS


def normalize_column_name(header: str) -> str:
    """Normalize a header, so that `Plant ID` and `plant_id` are the same column.

    Args:
        header: The header as written.

    Returns:
        The header in lower case with underscores; a number is unchanged.
    """
    header = header.strip()
    return header if NUMBER_PATTERN.fullmatch(header) else re.sub(r"[\s_-]+", "_", header).lower()


def split_annotation(name: str) -> tuple[str, str]:
    """Separate a unit or remark in brackets from a column name.

    Args:
        name: A result of `normalize_column_name`, such as `time_(s)`.

    Returns:
        The name and the annotation, such as `("time", "s")`. The annotation is empty if there is none.
    """
    match = re.fullmatch(r"(.+?)_?[(\[](.*)[)\]]", name)
    return (match[1], match[2].strip("_")) if match else (name, "")
