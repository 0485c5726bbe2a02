"""Groups in ZIP files, compared with xarray as an independent reader."""

import pickle
import re
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr

from phenomill.engine.imaging.label_mask import LabelMask
from phenomill.engine.models.superpixels import Superpixels
from phenomill.engine.readers.scan import Scan
from phenomill.engine.storage import archive, features, keys
from phenomill.engine.storage.groups import Group, GroupWriter
from phenomill.engine.storage.local_store import LocalStore
from phenomill.schemas.capture import Attributes, Description
from phenomill.schemas.errors import CorruptDataError

COUNTS = np.random.default_rng(0).integers(1, 4096, (6, 9, 7), dtype=np.uint16)
REFERENCES = {"white": COUNTS[:, :5] + 1, "dark": COUNTS[:, :2] // 9}
SCAN = Scan(
    COUNTS,
    Description(modality="hyperspectral", wavelengths=tuple(range(500, 800, 50))),
    Attributes("P1", "camera"),
    False,
    REFERENCES,
    {"mask": np.ones((9, 7), np.uint8)},
)


def test_write_scan_mask_and_superpixels_create_11_entries_that_xarray_opens(tmp_path):
    store, labels, spectra = LocalStore(str(tmp_path)), COUNTS[0] % 3, COUNTS[:, 0, :2].T.astype(np.float32)
    archive.write_scan(store, 1, SCAN)
    features.write_mask(store, 2, features.StoredMask(LabelMask(labels + 4), [""]), np.zeros((2, 2, 3), np.uint8))
    features.write_superpixels(store, 3, Superpixels.from_spectra(spectra, np.arange(6)), labels)
    assert len(list(tmp_path.glob("*/*/**/*"))) == 11
    capture, mask, superpixels = (
        store.get_location(keys.get_group_key(area, attempt_id))
        for attempt_id, area in enumerate((keys.ARCHIVE, keys.MASKS, keys.FEATURES), 1)
    )
    np.testing.assert_array_equal(xr.open_zarr(capture)["counts"], COUNTS, strict=True)
    np.testing.assert_array_equal(xr.open_zarr(f"zip::{capture}/small_arrays.zarr.zip")["dark"], REFERENCES["dark"])
    np.testing.assert_array_equal(xr.open_zarr(f"zip::{mask}")["parts"], labels + 4)
    np.testing.assert_array_equal(xr.open_zarr(f"zip::{superpixels}")["spectra"], spectra, strict=True)


def test_write_scan_keeps_large_reference_outside_zip_file(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_MAX_ZIPPED_BYTES", REFERENCES["white"].nbytes - 1)
    key = archive.write_scan(store := LocalStore(str(tmp_path)), 1, SCAN).locator.url
    assert set(xr.open_zarr(tmp_path / key).data_vars) == {"counts", "white"}
    for name, expected in REFERENCES.items():  # Dask pickles the arrays of `Project.capture`.
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(Group(store, key)[name]))[...], expected, strict=True)


def test_check_arrays_reports_missing_zip_file(tmp_path):
    key = archive.write_scan(store := LocalStore(str(tmp_path)), 1, SCAN).locator.url
    (tmp_path / key / "small_arrays.zarr.zip").unlink()
    with pytest.raises(CorruptDataError, match=r"small_arrays\.zarr\.zip is missing"):
        Group(store, key).check_arrays()


def test_group_never_returns_wrong_values_from_corrupt_zip_file(tmp_path):
    writer = GroupWriter(store := LocalStore(str(tmp_path)), "group.zip")
    writer.write_array("values", ("x",), expected := COUNTS[0, 0])
    writer.close()
    original = (path := tmp_path / "group.zip").read_bytes()
    for length in range(0, len(original), 13):
        path.write_bytes(original[:length])
        with pytest.raises(CorruptDataError, match=re.escape(str(path))):
            Group(store, "group.zip")
    for index, byte in list(enumerate(original))[::3]:
        path.write_bytes(original[:index] + bytes([byte ^ 1 << index % 8]) + original[index + 1 :])
        with suppress(CorruptDataError):  # Some fields of a ZIP header are unused.
            np.testing.assert_array_equal(Group(store, "group.zip")["values"][...], expected, strict=True)
