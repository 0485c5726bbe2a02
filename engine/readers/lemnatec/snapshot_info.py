"""Reader for LemnaTec exports whose `SnapshotInfo.csv` maps each `snapshot<id>` directory to a plant."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from ....schemas.capture import Attributes
from ....schemas.enums import Modality
from ....schemas.errors import InputError
from ...common.paths import location_exists, split_location
from ..color_image import IMAGE_EXTENSIONS, ColorImage, create_scan
from ..color_image import open_counts as open_counts
from ..listing import Listing
from ..scan import CaptureCandidate, NotACaptureError, Scan, WavelengthProvider
from ..tabular.dates import read_times
from ..tabular.table import read_table
from .band_images import parse_camera_label

_SNAPSHOT_PATTERN = re.compile(r"/snapshot([0-9]+)(?=/|$)")


class SnapshotInfo:
    """A cache of parsed `SnapshotInfo.csv` tables."""

    def __init__(self) -> None:
        self._get_rows = cache(_read_snapshot_rows)

    def add_labels(self, candidate: CaptureCandidate) -> CaptureCandidate:
        """Return `candidate`, of any format, with the plant, time and experiment of its snapshot directory, if any."""
        if not (match := _SNAPSHOT_PATTERN.search(candidate.path)):
            return candidate
        rows = self._get_rows(candidate.path[: match.start()])
        row = rows if isinstance(rows, InputError) else rows.get(match[1], {})
        return (
            replace(candidate, error=candidate.error or row)
            if isinstance(row, InputError)
            else replace(candidate, labels=row)
        )


def _read_snapshot_rows(directory: str) -> dict[str, dict[str, str] | InputError] | InputError:
    """Return the labels by snapshot id, from the table in `directory` or, for daily subdirectories, its parent."""
    paths = (f"{ancestor}/SnapshotInfo.csv" for ancestor in (directory, split_location(directory)[0]))
    if not (path := next(filter(location_exists, paths), None)):
        return {}
    try:
        table = read_table(path, "plant_barcode")
        times = [time and time.isoformat() for time in read_times(table, "timestamp")]
        columns = {"subject": table.get_ids("plant_barcode"), "clock": times}
        columns |= {"experiment": table.get_texts("experiment")} if "experiment" in table else {}
        keys = table.get_texts("id")
    except InputError as error:
        return error
    rows, first_rows = {}, {}
    for row, key in enumerate(keys):
        labels = {name: cells[row] for name, cells in columns.items() if cells[row]}
        if rows.setdefault(key, labels) != labels:
            rows[key] = table.create_error(
                row, f"snapshot {key} is described differently in line {table.line_numbers[first_rows[key]]}"
            )
        first_rows.setdefault(key, row)
    return rows


def find_captures(directory: Listing) -> Iterator[CaptureCandidate]:
    """Yield a candidate for each `VIS_` image of a snapshot directory, and a rejected one for each infrared image."""
    is_snapshot = _SNAPSHOT_PATTERN.fullmatch(f"/{directory.name}")
    for name in directory.filter_by_extension(*IMAGE_EXTENSIONS) if is_snapshot else ():
        path = directory.join(name)
        if name.upper().startswith("VIS_"):
            yield CaptureCandidate("tile", Modality.RGB.value, path, directory.path, (path,))
        elif re.match(r"(?i)N?IR_", name):
            error = NotACaptureError(f"{path} has a single band, which is not enough to segment a plant")
            yield CaptureCandidate("tile", Modality.RGB.value, path, directory.path, (path,), error=error)


def open_capture(candidate: CaptureCandidate, get_wavelengths: WavelengthProvider) -> Scan:
    """Open the color image of `candidate`, with the view and zoom in its name."""
    view, zoom = parse_camera_label(split_location(candidate.path)[1].rpartition(".")[0])
    attributes = Attributes(candidate.stem, "lemnatec-vis", view=view, zoom=zoom)
    return create_scan(ColorImage(candidate.path, is_known_color=True), attributes)
