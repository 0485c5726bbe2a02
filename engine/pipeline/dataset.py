"""One capture as an xarray Dataset."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks

from ...schemas.capture import REFERENCE_MODALITIES, RGB_CHANNELS
from ...schemas.records import generate_attempt_id
from ..imaging.calibrate import Calibration
from ..imaging.cube import Cube
from ..imaging.label_mask import CODES_PER_REGION
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import ResultRepository
from ..ledger.snapshot import Snapshot
from ..storage import features
from ..storage.captures import StoredCapture
from .modalities import ReflectanceProcessor


def open_capture_dataset(snapshot: Snapshot, capture_id: str) -> xr.Dataset:
    """Return a capture's counts, references and reflectance as lazy arrays (band, y, x), with its mask (y, x)."""
    record, pairing, settings, _ = CaptureRepository(snapshot).get_inputs([capture_id])[capture_id]
    capture = StoredCapture(snapshot.store, record, pairing)
    metadata = CaptureRepository(snapshot).get_public_row(capture_id)
    dataset = xr.Dataset(attrs={name: str(value) for name, value in metadata.items() if value is not None})
    description = capture.description
    band_dimension = description.band_dimension
    dataset["counts"] = _create_lazy_variable(capture.counts, (band_dimension, "y", "x"))
    for role in REFERENCE_MODALITIES:
        if cube := capture.open_reference_counts(role):
            dataset[role] = _create_lazy_variable(cube, (band_dimension, f"{role}_line", "x"))

    if description.modality == "hyperspectral":
        dataset.coords["wavelength"] = ("wavelength", np.array(description.wavelengths), {"units": "nm"})
        calibration = None if pairing.error_message else ReflectanceProcessor(capture, settings).calibration
        if calibration and calibration.is_calibrated:
            values = dataset["counts"].data.map_blocks(
                _calibrate_block, calibration, meta=np.empty((0, 0, 0), np.float32)
            )
            dataset["reflectance"] = (dataset["counts"].dims, values)
    elif description.modality == "rgb":
        dataset.coords["channel"] = [*RGB_CHANNELS, "alpha"][: capture.counts.shape[0]]
    else:
        dataset.coords["role"] = ("frame", list(description.roles))
        if description.times:
            dataset.coords["time_s"] = ("frame", list(description.times))

    for head in ResultRepository(snapshot).get_heads("mask", [capture_id]).values():
        codes = features.read_mask(snapshot.store, head.attempt_id or 0).label_mask.image
        dataset["mask"] = (("y", "x"), codes > 0)
        dataset["region"] = (("y", "x"), codes // CODES_PER_REGION)
        dataset["organ"] = (("y", "x"), (codes % CODES_PER_REGION).astype(np.uint8), {"meaning": "1 leaf, 2 stem"})
    return dataset


def _create_lazy_variable(array: Any, dimensions: tuple[str, ...]) -> xr.Variable:
    # xarray.open_zarr is not used, because it would read a missing shard as zeros.
    shape = array.shape
    chunks = normalize_chunks((8 * array.chunk[0], "auto", -1), shape, dtype=array.dtype, previous_chunks=array.chunk)
    read_block = partial(_read_block, array)
    return xr.Variable(
        dimensions,
        da.map_blocks(
            read_block, chunks=chunks, name=f"counts-{generate_attempt_id()}", meta=np.empty((0, 0, 0), array.dtype)
        ),
    )


def _read_block(array: Cube, block_info: dict) -> np.ndarray:
    bands, lines, _ = block_info[None]["array-location"]
    return array[slice(*bands), slice(*lines)]


def _calibrate_block(counts: np.ndarray, calibration: Calibration, block_info: dict) -> np.ndarray:
    bands, lines, _ = block_info[0]["array-location"]
    return calibration.apply(counts, slice(*bands), slice(*lines))
