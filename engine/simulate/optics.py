"""Reflectance from pigments and water, and fluorescence from quenching."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from .physiology import Tissue

# Specific absorption, rounded from PROSPECT-D (Féret et al. 2017): nm, then the coefficient.
_CHLOROPHYLL = {400: 0.065, 430: 0.072, 470: 0.04, 490: 0.03, 510: 0.01, 525: 0.004, 550: 0.009}
_CHLOROPHYLL |= {600: 0.021, 650: 0.039, 678: 0.069, 690: 0.034, 700: 0.012, 720: 0.0026, 750: 3e-4, 780: 0}
_CAROTENOIDS = {400: 0.167, 450: 0.167, 490: 0.12, 510: 0.076, 530: 0.033, 550: 0.004, 570: 0}
_ANTHOCYANINS = {400: 0.067, 440: 0.044, 490: 0.063, 535: 0.072, 570: 0.049, 600: 0.019, 650: 0.002, 690: 0}
_BROWN_PIGMENTS = {400: 0.53, 500: 0.41, 550: 0.35, 650: 0.19, 750: 0.074, 850: 0.023, 1000: 0.004, 1100: 0}
_WATER = {400: 0, 700: 0.006, 750: 0.027, 850: 0.04, 900: 0.06, 970: 0.48, 1100: 0.19, 1200: 1.27}
_WATER |= {1300: 1.32, 1450: 30.5, 1650: 5.7, 1700: 5.5}
_DRY_MATTER = 0.01
_SURFACE_REFLECTANCE = 0.04
_DEAD_PIGMENT_CONTENT = 1.2

BACKGROUND_SPECTRA = {
    "white": {400: 0.72, 500: 0.8, 1700: 0.76},
    "black": {400: 0.03, 1700: 0.04},
    "grey": {400: 0.3, 1700: 0.28},
    "steel": {400: 0.1, 1700: 0.13},
    "soil": {400: 0.04, 550: 0.09, 670: 0.13, 850: 0.19, 1300: 0.26, 1450: 0.17, 1700: 0.24},
    "sand": {400: 0.1, 550: 0.22, 670: 0.3, 850: 0.39, 1300: 0.46, 1700: 0.48},
    "peat": {400: 0.02, 550: 0.035, 670: 0.06, 850: 0.16, 1300: 0.3, 1450: 0.15, 1700: 0.22},
    "terracotta": {400: 0.06, 550: 0.12, 610: 0.29, 750: 0.37, 850: 0.36, 1700: 0.5},
    "blue": {400: 0.2, 460: 0.36, 550: 0.1, 610: 0.04, 720: 0.05, 780: 0.22, 850: 0.5, 1700: 0.5},
}


def interpolate_spectrum(knots: dict[int, float], wavelengths: np.ndarray) -> np.ndarray:
    """Return the spectrum through `knots` (nm to value) at `wavelengths`, constant beyond the first and last knot."""
    knot_wavelengths = list(knots)
    return PchipInterpolator(knot_wavelengths, list(knots.values()))(
        np.clip(wavelengths, knot_wavelengths[0], knot_wavelengths[-1])
    )


def compute_reflectance(
    tissue: Tissue, greenness: np.ndarray, dead_fractions: np.ndarray, wavelengths: np.ndarray
) -> np.ndarray:
    """Return the reflectance spectra (patch, band) of `tissue`.

    Dying tissue loses chlorophyll first, and so turns yellow before it turns brown.

    Args:
        tissue: The pigment and water contents.
        greenness: Each patch's factor on chlorophyll and carotenoids.
        dead_fractions: Each patch's senescence, from 0 (alive) to 1 (dead).
        wavelengths: The band centers in nm.
    """
    living_fraction, greenness = (1 - dead_fractions)[:, None], greenness[:, None]
    absorption = (
        tissue.chlorophyll * greenness * living_fraction**2 * interpolate_spectrum(_CHLOROPHYLL, wavelengths)
        + tissue.carotenoids
        * greenness
        * (0.15 + 0.85 * living_fraction)
        * interpolate_spectrum(_CAROTENOIDS, wavelengths)
        + tissue.anthocyanins * interpolate_spectrum(_ANTHOCYANINS, wavelengths)
        + tissue.water * (0.15 + 0.85 * living_fraction) * interpolate_spectrum(_WATER, wavelengths)
        + _DEAD_PIGMENT_CONTENT * (1 - living_fraction) ** 2 * interpolate_spectrum(_BROWN_PIGMENTS, wavelengths)
        + _DRY_MATTER
    )
    # De-epoxidized xanthophylls, which accompany quenching, absorb at 531 nm: the signal that PRI measures.
    absorption += 0.03 * tissue.npq * living_fraction * np.exp(-(((wavelengths - 531) / 12) ** 2))
    return _SURFACE_REFLECTANCE + tissue.scattering * (1 + 0.8 * absorption) ** -5.5


def build_quenching_protocol(frame_count: int = 40) -> tuple[np.ndarray, list[str]]:
    """Return each frame's time (s) and role: a dark frame, Fo, Fm, then 70 s of light with five pulses."""
    events = [(0.0, "dark"), (3.0, "fo"), (5.5, "fm"), (24.0, "fp")]
    for pulse_time in (31, 41, 51, 71, 91):
        events += [(pulse_time - 0.2, "f_light"), (pulse_time + 0.5, "fm_light")]
    events += [(float(time_s), "") for time_s in np.linspace(23.3, 90.3, frame_count - len(events)).round(2)]
    events.sort()
    return np.array([time_s for time_s, _ in events]), [role_array for _, role_array in events]


def compute_fluorescence(tissue: Tissue, dead_fractions: np.ndarray, times: np.ndarray, roles: list[str]) -> np.ndarray:
    """Return the fluorescence curves (patch, frame) of `tissue`, relative to a healthy Fm.

    Args:
        tissue: The chlorophyll content and quenching parameters.
        dead_fractions: Each patch's senescence, from 0 (alive) to 1 (dead).
        times: Each frame's time in s. The actinic light starts at 23 s.
        roles: Each frame's role.
    """
    living_fraction = (1 - dead_fractions)[:, None]
    fm = (0.06 + 0.94 * living_fraction**1.5) * (tissue.chlorophyll / 45) ** 0.3
    fv_fm = tissue.fv_fm * (0.1 + 0.9 * living_fraction**0.7)
    fo = fm * (1 - fv_fm)
    light_duration = np.maximum(times - 23, 0)
    induction = 1 - np.exp(-light_duration / tissue.induction_s)
    fm_light = fm / (1 + tissue.npq * induction * living_fraction)
    fo_light = fo / (fv_fm + fo / fm_light)
    open_center_fraction = 0.15 + (tissue.qp - 0.15) * induction + 0.85 * np.exp(-light_duration / 0.3)
    curves = fm_light - open_center_fraction * (fm_light - fo_light)
    role_array = np.array(roles)
    return np.where(np.isin(role_array, ["fm", "fm_light"]), fm_light, curves) * (role_array != "dark")
