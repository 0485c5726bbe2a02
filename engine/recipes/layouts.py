"""A tray's layout: the positions of its pots, and their names in the plant sheet."""

from dataclasses import dataclass
from pathlib import Path

import xxhash

from ...schemas.errors import InputError, SettingsError
from ...schemas.measuring import MAX_POSITIONS, MeasureSettings
from ..common.hashing import compute_json_digest
from ..common.paths import read_bytes, resolve_location


@dataclass(frozen=True)
class Layout:
    """Region n is the pot at `positions[n − 1]`, which in a grid is also called `names[n − 1]`, such as B3."""

    digest: str
    positions: tuple[int, ...]
    names: tuple[str, ...] = ()
    label_image_bytes: bytes = b""  # The label image's content, since workers may not have access to its file.


def load_layout(settings: MeasureSettings, project_directory: Path) -> Layout | None:
    """Return the layout that `settings.tray` describes, or None. `tray.labels` is relative to `project_directory`."""
    tray = settings.tray
    if tray.grid:
        row_count, column_count = tray.grid
        names = (f"{chr(65 + row)}{column + 1}" for row in range(min(row_count, 26)) for column in range(column_count))
        return Layout(
            compute_json_digest(tray.grid, tray.box or settings.segmentation.roi),
            tuple(range(1, row_count * column_count + 1)),
            tuple(names),
        )
    if not tray.labels:
        return None
    import numpy as np

    from ..readers.images import decode_label_image

    try:
        labels = decode_label_image(
            path := resolve_location(project_directory, tray.labels), content := read_bytes(path)
        )
    except (InputError, OSError) as error:
        raise SettingsError(f"tray.labels: {error}") from None
    positions = tuple(int(value) for value in np.unique(labels) if value)
    if not 1 < len(positions) <= MAX_POSITIONS:
        raise SettingsError(
            f"{path}: each pot's pixels must have its position's number, and the background 0; "
            f"expected 2 to {MAX_POSITIONS} positions, got {len(positions)}"
        )
    return Layout(
        compute_json_digest(labels.shape, xxhash.xxh3_64_hexdigest(labels.astype("u2").tobytes())),
        positions,
        (),
        content,
    )
