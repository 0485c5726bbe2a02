"""Temporary blocks that a training run writes once and reads many times."""

import numpy as np

from . import keys
from .groups import Group, GroupWriter
from .store import Store


def write_block(store: Store, run_id: str, block: np.ndarray, first_row: int) -> str:
    """Write `block`, shaped (row, column), whose first row has the index `first_row`. Return its key."""
    group = GroupWriter(store, key := f"{keys.get_scratch_key(run_id)}/{first_row}.zarr")
    group.write_array("rows", ("row", "column"), block)
    group.close()
    return key


def read_block(store: Store, key: str) -> np.ndarray:
    """Return the block that `write_block` stored under `key`."""
    return Group(store, key)["rows"][...]
