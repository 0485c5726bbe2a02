"""A simulated tray of six pots."""

import numpy as np
from support.scans import simulate_scan

from phenomill.engine.simulate.cameras import RawCube

STRESS_LEVELS = [0.0, 0.9, None, 0.6, 0.3, 1.0]  # The third pot is empty.

POTS = [
    simulate_scan(seed, stress or 0, leaf_count=0 if stress is None else 6)[1]
    for seed, stress in enumerate(STRESS_LEVELS)
]


def write_tray(project_fixture, name="T1_2026-05-04_22-00-00", pots=POTS):
    """Write an ENVI scan of 2 × 3 `pots`. A column shares its references, so the lower pot is rescaled to them."""
    white, dark = (np.concatenate([getattr(pot, role) for pot in pots[:3]], axis=2) for role in ("white", "dark"))
    rows = [[pot.counts for pot in pots[:3]], []]
    for upper_pot, pot in zip(pots, pots[3:], strict=False):
        (upper_white, upper_dark), (lower_white, lower_dark) = (
            (cube.white.mean(1)[:, None], cube.dark.mean(1)[:, None]) for cube in (upper_pot, pot)
        )
        rows[1].append(
            np.rint(
                (pot.counts - lower_dark) / (lower_white - lower_dark) * (upper_white - upper_dark) + upper_dark
            ).astype("u2")
        )
    RawCube(np.block(rows), white, dark, pots[0].wavelengths).write_envi(project_fixture.camera / f"{name}.hdr")
