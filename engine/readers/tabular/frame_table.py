"""Reader for frame tables, which list the role and the time of each frame of a stack."""

import re
from pathlib import Path

from ....schemas.capture import FRAME_ROLES, Description
from ....schemas.errors import InputError
from ..text_files import MAX_LIST_BYTES
from .cells import is_blank, normalize_column_name
from .frame_times import read_frame_times
from .table import Table, read_table

_FRAME_HEADER_PATTERN = re.compile(r"(?:frame|page)s?(?:id|index|idx|number|num|nr|no|[01]based)?")


def read_frame_table(path: Path | str, frame_count: int, stack_path: str) -> Description:
    """Read a table with one row for each frame: `role`, and optionally a frame number and a time.

    Args:
        path: The table's path or URL.
        frame_count: The number of frames in the stack.
        stack_path: The stack's path, for messages.

    Returns:
        The roles and the times in seconds, in the order of the frames.
    """
    table = read_table(path, "role", MAX_LIST_BYTES)
    row_order = _read_frame_order(table)
    if len(table) != frame_count:
        raise InputError(f"{stack_path} has {frame_count} frames, but {path} lists {len(table)}")
    roles = ["" if is_blank(role, is_label=False) else normalize_column_name(role) for role in table.get_texts("role")]
    for row, role in enumerate(roles):
        if role and role not in FRAME_ROLES:
            raise table.create_error(row, f"the role {role!r} is not one of {', '.join(FRAME_ROLES)}")
    if "fo" not in roles or "fm" not in roles:
        raise InputError(f"{path}: one frame must have the role fo, and one fm")
    times = read_frame_times(table, row_order)
    return Description(modality="fluorescence", roles=tuple(roles[i] for i in row_order), times=times)


def _read_frame_order(table: Table) -> list[int]:
    """Return the table's row index for each frame."""
    names = [name for name in table.columns if _FRAME_HEADER_PATTERN.fullmatch(re.sub(r"[\W_]", "", name))]
    if not names:
        return list(range(len(table)))
    name = "frame" if "frame" in table else names[0]
    frame_numbers = table.parse_numbers(name, require_values=True)
    row_order = frame_numbers.argsort().tolist()
    if frame_numbers[row_order].tolist() not in (list(range(len(table))), list(range(1, len(table) + 1))):
        raise InputError(f"{table.path}: the column {name!r} must number each frame once, from 0 or from 1")
    return row_order
