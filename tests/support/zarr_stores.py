"""Simulated scans as a user's Zarr store."""

import numpy as np
import pandas as pd
import xarray as xr
from support.scans import simulate_scan

CUBES = [simulate_scan(seed, seed / 3)[1] for seed in range(4)]


def create_dataset(indices, axis_order=("time", "y", "x", "wavelength")):
    """Return the `CUBES` at `indices` as an hourly time series, with the counts' axes in `axis_order`."""

    def stack_cubes(role, line_axis):
        return ("time", "wavelength", line_axis, "x"), np.stack([getattr(CUBES[i], role) for i in indices])

    variables = {
        "counts": stack_cubes("counts", "y"),
        "white": stack_cubes("white", "line"),
        "dark": stack_cubes("dark", "line"),
    }
    times = pd.Timestamp("2026-05-04 21:00") + pd.to_timedelta(list(indices), "h")
    plant_ids = np.array([f"00{i}" for i in indices], object)
    dataset = xr.Dataset(
        variables, {"time": times, "wavelength": CUBES[0].wavelengths, "plant_id": ("time", plant_ids)}
    )
    return dataset.assign(counts=dataset["counts"].transpose(*axis_order))
