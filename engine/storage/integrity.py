"""Read a stored object completely. Corruption raises a CorruptDataError that names the file."""

import io

import pyarrow as pa

from ...schemas.errors import CorruptDataError
from ...schemas.records import Capture, Pairing
from ..imaging.cube import Cube
from . import keys, registry
from .archive import compute_digest_and_peak
from .arrays import StoredArray
from .captures import StoredCapture
from .groups import open_result_group
from .store import Store
from .table_files import check_content, create_corruption_error


def check_capture(store: Store, capture: Capture) -> None:
    """Check a capture's arrays against their digests, which also detect a valid shard of another array."""
    stored_capture = StoredCapture(store, capture, Pairing(capture.capture_id, capture.attempt_id))
    group = stored_capture.group
    cubes: dict[str, tuple[Cube, str]] = {}
    for name, expected_digest in group.attributes["digests"].items():
        if name != "counts":
            array_name = name if name in group.arrays else f"given_{name}"
            cubes[array_name] = group[array_name], expected_digest
    # The counts are last, so that an unavailable source does not hide a corrupt group.
    cubes["counts"] = stored_capture.counts, capture.pixel_digest
    group.check_arrays(skipped_names=cubes)
    for name, (cube, expected_digest) in cubes.items():
        by_band = cube.shard_shape[0] < cube.shape[0] if isinstance(cube, StoredArray) else stored_capture.is_band_major
        if (actual_digest := compute_digest_and_peak(cube, by_band).digest) != expected_digest:
            group_key = keys.get_group_key(keys.ARCHIVE, capture.attempt_id)
            location = store.get_location(group_key) if capture.locator.is_archived else capture.locator.url
            raise CorruptDataError(
                f"{location} is altered: its {name} are not those that were ingested "
                f"(digest {actual_digest}, expected {expected_digest})"
            )


def check_group(store: Store, area: str, attempt_id: int) -> None:
    """Check the arrays of the group in `area` that was written under `attempt_id`."""
    open_result_group(store, area, attempt_id).check_arrays()


def check_model(store: Store, attempt_id: int) -> None:
    """Check the card, weights and labels of a model version."""
    registry.read_weights(store, attempt_id)
    registry.read_labels(store, attempt_id)


def check_table_file(store: Store, key: str, size: int, digest: str | None) -> None:
    """Check that the Parquet file `key` decodes, and has that `size` and, unless it is None, that `digest`."""
    from pyarrow import parquet

    check_content(store.get_location(key), content := store.read_bytes(key), size, digest)
    try:
        for _ in parquet.ParquetFile(io.BytesIO(content), page_checksum_verification=True).iter_batches():
            pass
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise create_corruption_error(store.get_location(key), str(error).strip()) from None
