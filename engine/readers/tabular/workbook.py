"""Reader for xlsx worksheets, which returns each cell as its displayed text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

from ....schemas.errors import InputError, PhenomillError

MAX_UNPACKED_BYTES = 256 << 20
MAX_CELLS = 20_000_000
NumberedRows = list[tuple[int, list[str]]]

# A formula has no value until a spreadsheet program has computed it.
_UNCOMPUTED_FORMULA_PATTERN = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_PADDED_FORMAT_PATTERN = re.compile(r'("[A-Za-z][^"]*"|\\[A-Za-z])?(0+)(?:\.(0+))?(?:;.*)?')
_MERGED_RANGE_PATTERN = re.compile(rb'<mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def read_worksheets(path: str, content: bytes) -> dict[str, NumberedRows]:
    """Return the non-blank rows and their numbers by visible worksheet, from `content`, the bytes of `path`."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MB; save it as CSV"
                )
            workbook: Any = openpyxl.load_workbook(
                io.BytesIO(content), read_only=True, data_only=True, keep_links=False
            )
            worksheets = (worksheet for worksheet in workbook.worksheets if worksheet.sheet_state == "visible")
            return {
                worksheet.title: list(_iter_rows(path, worksheet, archive.read(worksheet._worksheet_path)))
                for worksheet in worksheets
            }
    except PhenomillError:
        raise
    except Exception as error:  # A corrupt file can raise any exception in openpyxl.
        raise InputError(f"{path} cannot be read as an xlsx workbook: {error}") from None


def _iter_rows(path: str, worksheet: Any, xml: bytes) -> Iterator[tuple[int, list[str]]]:
    from openpyxl.utils import range_boundaries

    if formula := _UNCOMPUTED_FORMULA_PATTERN.search(xml):
        raise InputError(f"{path}, cell {formula[1].decode()}: its formula has no value; open and save the workbook")
    merged_ranges: dict[int, list] = {}
    for cell_range in _MERGED_RANGE_PATTERN.findall(xml):
        left_column, top_row, _, bottom_row = range_boundaries(cell_range.decode())
        merged_ranges.setdefault(top_row or 0, []).append((left_column, bottom_row))
    worksheet.reset_dimensions()  # Some programs declare incorrect or maximal worksheet dimensions.
    cell_count, merged_values = 0, {}
    for row_number, cells in enumerate(worksheet.iter_rows(), 1):
        if (cell_count := cell_count + len(cells) + 1) > MAX_CELLS or row_number > 1 << 20:
            raise InputError(f"{path} exceeds the limit of {MAX_CELLS:,} cells per worksheet")
        if not any(texts := [_format_cell(cell) for cell in cells]):
            continue
        # A vertically merged cell applies to all its rows.
        merged_values = {
            left_column: (bottom_row, text)
            for left_column, (bottom_row, text) in merged_values.items()
            if bottom_row >= row_number
        }
        merged_values |= {
            left_column: (bottom_row, texts[left_column - 1])
            for left_column, bottom_row in merged_ranges.get(row_number, ())
            if left_column <= len(texts)
        }
        texts += [""] * (max(merged_values, default=0) - len(texts))
        for left_column, (_, text) in merged_values.items():
            texts[left_column - 1] = text
        yield row_number, texts


def _format_cell(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case datetime() as timestamp:
            return timestamp.date().isoformat() if timestamp.time() == time() else timestamp.isoformat(" ", "seconds")
        case bool() as boolean:
            return str(boolean).upper()
        case int() | float() as number if "E+" in cell.number_format:
            return f"{number:.15E}"
        case int() | float() as number:
            # 007, P007 and 1.10 are often formatted numbers. A format that would round is ignored.
            if format_match := _PADDED_FORMAT_PATTERN.fullmatch(cell.number_format):
                decimal_count = len(format_match[3] or "")
                text = f"{number:.{decimal_count}f}".zfill(len(format_match[2]) + decimal_count + bool(decimal_count))
                if float(text) == number:
                    return (format_match[1] or "").strip('"\\') + text
            return f"{number:.0f}" if number % 1 == 0 else str(number)
        case value:
            return str(value).strip()
