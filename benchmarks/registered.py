"""Compare the CPU time of measuring the standard capture from the archive, in place, and from registered Zarr stores.

Run it with: python benchmarks/registered.py
"""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from standard import simulate_standard_cube

from phenomill.engine.execution.allocator import configure_allocator
from phenomill.engine.ledger.tasks import StageTask
from phenomill.engine.pipeline.jobs import MeasureJob
from phenomill.engine.pipeline.measurement import measure_capture
from phenomill.engine.readers.formats import discover, open_scan
from phenomill.engine.storage.archive import write_scan
from phenomill.engine.storage.local_store import LocalStore
from phenomill.schemas.capture import READER_PREFIX, Locator
from phenomill.schemas.enums import PixelStage
from phenomill.schemas.measuring import MeasureSettings
from phenomill.schemas.records import Capture, Pairing

REPEAT_COUNT = 5
BAND_FIRST, BAND_LAST = ("wavelength", "y", "x"), ("y", "x", "wavelength")
# The Zarr format, axis order and chunk shape. Format 2 defaults to Blosc with LZ4, and format 3 to Zstandard.
ZARR_LAYOUTS = {
    "Zarr, Blosc, xarray's default chunks": (2, BAND_FIRST, None),
    "Zarr, Blosc, one band per chunk": (2, BAND_FIRST, (1, 1024, 640)),
    "Zarr, Blosc, 128 × 128 pixels with all bands": (2, BAND_LAST, (128, 128, 224)),
    "Zarr, Zstandard, xarray's default chunks": (3, BAND_FIRST, None),
}
ARCHIVE_ATTEMPT_ID = 1


def write_zarr_store(path, cube, zarr_format, axes, chunk_shape):
    dataset = xr.Dataset({"counts": (BAND_FIRST, cube.counts)}, {"wavelength": cube.wavelengths}).transpose(*axes)
    encoding = {"counts": {"chunks": chunk_shape}} if chunk_shape else {}
    dataset.to_zarr(path, zarr_format=zarr_format, encoding=encoding, consolidated=False)
    return path


def ingest_capture(store, path, attempt_id):
    """Archive or register the capture at `path`, and return the job that measures it with the archived references."""
    candidate = discover(path)[0]
    locator = candidate.locator or Locator(candidate.files[-1], READER_PREFIX + candidate.format)
    scan = open_scan(candidate)
    stored_scan = write_scan(store, attempt_id, scan, None if attempt_id == ARCHIVE_ATTEMPT_ID else locator)
    capture = Capture(
        "capture",
        candidate.path,
        scan.description.modality,
        scan.attributes,
        scan.attributes,
        attempt_id,
        stored_scan.locator,
        list(scan.counts.shape),
        stored_scan.content_digest,
        stored_scan.digests["counts"],
    )
    tasks = [StageTask("capture", 0, stage, "capture.content.white.dark.layout.method") for stage in PixelStage]
    pairing = Pairing("capture", attempt_id, "white", "dark", ARCHIVE_ATTEMPT_ID, ARCHIVE_ATTEMPT_ID)
    return MeasureJob(tasks, capture, pairing, MeasureSettings(), None, None)


def measure_cpu_seconds(store, job):
    start_time = time.process_time()
    result = measure_capture(store, job)
    assert result.records[0].sizes[0] > 50_000, result.records[0]
    return time.process_time() - start_time


def main():
    warnings.simplefilter("ignore")
    configure_allocator()
    with tempfile.TemporaryDirectory() as directory_name:
        directory, cube = Path(directory_name), simulate_standard_cube()
        cube.write_envi(header := directory / "camera/P1.hdr")
        paths = {"The archive": header, "ENVI (BIL), in place": header} | {
            name: write_zarr_store(directory / f"{index}.zarr", cube, *layout)
            for index, (name, layout) in enumerate(ZARR_LAYOUTS.items())
        }
        store = LocalStore(str(directory / "store"))
        jobs = [ingest_capture(store, path, index) for index, path in enumerate(paths.values(), ARCHIVE_ATTEMPT_ID)]
        seconds = np.min([[measure_cpu_seconds(store, job) for job in jobs] for _ in range(REPEAT_COUNT)], axis=0)
    print(
        "| Mask, features and traits of the standard capture (simulated), from | CPU seconds | Ratio |\n|---|---|---|"
    )
    for name, job_seconds in zip(paths, seconds, strict=True):
        print(f"| {name} | {job_seconds:.2f} | {job_seconds / seconds[0]:.2f}× |")


if __name__ == "__main__":
    main()
