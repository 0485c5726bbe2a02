"""Export of masks and per-pixel maps as image files."""

import logging
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from ...schemas.errors import PhenomillError, SettingsError, StorageError
from ..common.formatting import format_count
from ..common.progress import show_progress
from ..ledger.repositories.masks import MaskRepository
from ..ledger.snapshot import Snapshot
from ..query.capture_results import list_captures_with_maps, list_map_names, list_masks
from ..query.filters import CaptureFilters, validate_names
from .mask_image import write_mask_image

logger = logging.getLogger(__name__)


def export_masks(
    snapshot: Snapshot,
    output_directory: Path,
    selection: CaptureFilters,
    uncertain: bool = False,
    limit: int | None = None,
) -> Iterator[Path | PhenomillError]:
    """Write each selected mask to `<output_directory>/<capture_id>.png`, with 255 on the plant and 0 elsewhere.

    The file of a supplied mask is kept, and a review directory is refused, since both may hold edits. With
    `uncertain`, write at most `limit` masks for review, as `export_uncertain_masks` does.

    Yields:
        The path of each written file, or the error that prevented it.
    """
    if uncertain:
        from .review_files import export_uncertain_masks  # Imported lazily, since it loads the kernels.

        yield from export_uncertain_masks(snapshot, output_directory, selection, limit)
        return
    if limit is not None:
        raise SettingsError(f"limit ({limit}) applies only to uncertain masks")
    if (output_directory / "index.csv").exists() and (output_directory / "images").is_dir():
        raise SettingsError(
            f"{output_directory} holds masks for review, whose edits would be overwritten; "
            "export to another directory, or add --uncertain"
        )
    masks, supplied_paths = list_masks(snapshot, selection), MaskRepository(snapshot).get_current_paths()
    kept_ids = {path.stem for path in output_directory.resolve().glob("*.png") if str(path) in supplied_paths}
    if kept_ids:
        logger.warning("note: kept %s in %s", format_count(len(kept_ids), "supplied mask"), output_directory)
    if stale_count := sum(mask.is_stale for mask in masks):
        logger.warning("note: %s of these masks are stale; `phenomill backfill` recomputes them", f"{stale_count:,}")
    output_directory.mkdir(parents=True, exist_ok=True)
    with show_progress("Exporting masks", len(masks)) as advance_progress:
        for mask in masks:
            path = output_directory / f"{mask.capture_id}.png"
            try:
                if mask.capture_id not in kept_ids:
                    write_mask_image(snapshot.store, mask.attempt_id, path)
            except StorageError as error:
                yield error
            else:
                yield path
            advance_progress(1)


def export_maps(
    snapshot: Snapshot, output_directory: Path, map_names: list[str], selection: CaptureFilters
) -> Iterator[Path | PhenomillError]:
    """Write `<output_directory>/<capture_id>_<name>.tif`, in floats, for each selected capture and each map name.

    A capture without a value for a name gets no file for it.

    Yields:
        The path of each written file, or the error that prevented a capture's files.
    """
    from ..pipeline.maps import create_map_generators  # Imported lazily, since it loads the kernels.

    validate_names("map", map_names, list_map_names(snapshot))
    if not (capture_ids := list_captures_with_maps(snapshot, map_names, selection)):
        logger.warning("note: no capture of this selection has a value of %s", " or ".join(map_names))
    output_directory.mkdir(parents=True, exist_ok=True)
    with show_progress("Exporting maps", len(capture_ids)) as advance_progress:
        for map_generator in create_map_generators(snapshot, capture_ids):
            try:
                for name, image in map_generator.iter_maps(map_names):
                    path = output_directory / f"{map_generator.inputs.capture.capture_id}_{name}.tif"
                    Image.fromarray(image).save(path, compression="tiff_adobe_deflate")
                    yield path
            except PhenomillError as error:
                yield error
            advance_progress(1)
