"""Export of the masks that are most worth correcting, with images to paint on."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from ...schemas.errors import PhenomillError, SettingsError
from ..common.formatting import format_count
from ..common.progress import show_progress
from ..imaging.confidence import MIN_CONFIDENCE
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.masks import MaskRepository
from ..ledger.snapshot import Snapshot
from ..pipeline.modalities import create_modality_processor
from ..query.capture_results import query_uncertain_masks
from ..query.filters import CaptureFilters
from ..storage.captures import StoredCapture
from .mask_image import write_mask_image
from .writers import write_csv

logger = logging.getLogger(__name__)

DEFAULT_LIMIT = 20
# Each selected mask multiplies the priority of the other masks of its plant, and of its day, by these factors.
_SAME_PLANT_FACTOR, _SAME_DAY_FACTOR = 0.4, 0.8


def select_masks(confidences: np.ndarray, plants: Sequence, days: Sequence, limit: int) -> list[int]:
    """Return the indices of at most `limit` masks, least confident first, spread over `plants` and `days`."""
    priorities, indices = np.log(1 - confidences), []  # Logarithms, since a product of the factors would underflow.
    plant_codes, day_codes = (np.unique(list(map(str, keys)), return_inverse=True)[1] for keys in (plants, days))
    for _ in range(min(limit, len(confidences))):
        indices.append(index := int(priorities.argmax()))
        priorities[plant_codes == plant_codes[index]] += np.log(_SAME_PLANT_FACTOR)
        priorities[day_codes == day_codes[index]] += np.log(_SAME_DAY_FACTOR)
        priorities[index] = -np.inf
    return sorted(indices, key=lambda index: (confidences[index], index))


def export_uncertain_masks(
    snapshot: Snapshot, output_directory: Path, selection: CaptureFilters, limit: int | None = None
) -> Iterator[Path | PhenomillError]:
    """Write the uncertain masks that are most worth correcting. An existing mask file is kept: it may be edited.

    Args:
        snapshot: The project state to query.
        output_directory: Receives `<capture_id>.png`, `images/<capture_id>.png` and `index.csv`.
        selection: The captures to choose from.
        limit: The maximum number of masks; by default `DEFAULT_LIMIT`.

    Yields:
        The path of each mask, or the error that prevented it.
    """
    if limit is not None and limit < 1:
        raise SettingsError(f"limit must be at least 1, got {limit}")
    _check_directory(snapshot, output_directory)
    candidates = query_uncertain_masks(snapshot, selection, MIN_CONFIDENCE)
    if not len(candidates):
        logger.warning("note: no current mask of this selection has a confidence below %s", MIN_CONFIDENCE)
        return
    plants, days = (candidates[name].to_pylist() for name in ("subject", "day"))
    rows = candidates.take(select_masks(candidates["confidence"].to_numpy(), plants, days, limit or DEFAULT_LIMIT))
    if len(rows) < len(candidates):
        logger.warning("note: %s masks are uncertain; a higher limit writes more", f"{len(candidates):,}")
    (output_directory / "images").mkdir(parents=True, exist_ok=True)
    capture_ids, written_indices, kept_count = rows["capture_id"].to_pylist(), [], 0
    inputs_by_id = CaptureRepository(snapshot).get_inputs(capture_ids)
    with show_progress("Exporting masks", len(rows)) as advance_progress:
        for index, capture_id in enumerate(capture_ids):
            path, (record, pairing, settings, _) = output_directory / f"{capture_id}.png", inputs_by_id[capture_id]
            try:
                processor = create_modality_processor(StoredCapture(snapshot.store, record, pairing), settings)
                with np.errstate(all="ignore"):  # Invalid pixels are drawn black.
                    image = processor.create_thumbnail(max_side=max(record.shape[1:]))
                Image.fromarray(image).save(output_directory / "images" / path.name, compress_level=1)
                if path.exists():
                    kept_count += 1
                else:
                    write_mask_image(snapshot.store, rows["attempt"][index].as_py(), path)
            except PhenomillError as error:
                yield error
            else:
                written_indices.append(index)
                yield path
            advance_progress(1)
    if kept_count:
        logger.warning("note: kept %s that %s already had", format_count(kept_count, "mask file"), output_directory)
    _write_index(rows.take(pa.array(written_indices, pa.int64())), output_directory / "index.csv")


def _check_directory(snapshot: Snapshot, output_directory: Path) -> None:
    """Refuse a directory that has lost a supplied mask, since ingesting it would withdraw that mask."""
    directory = output_directory.resolve()
    for path in map(Path, sorted(MaskRepository(snapshot).get_current_paths())):
        if path.parent == directory and not path.exists():
            raise SettingsError(
                f"the supplied mask {path} was deleted, and ingesting {output_directory} again would withdraw it; "
                "export to another directory"
            )


def _write_index(rows: pa.Table, path: Path) -> None:
    names = [f"{capture_id}.png" for capture_id in rows["capture_id"].to_pylist()]
    rows = rows.drop_columns(["attempt", "subject", "day"]).add_column(0, "mask", pa.array(names, pa.string()))
    rows = rows.add_column(1, "image", pa.array([f"images/{name}" for name in names], pa.string()))
    with path.open("wb") as file:
        write_csv(rows.to_reader(), file)
