"""Importing this module initializes Numba, which takes most of the time of loading the first cached kernel."""

import numpy as np
from numba import njit


@njit(cache=True)
def _allocate_array() -> np.ndarray:
    return np.empty(1)


_allocate_array()
