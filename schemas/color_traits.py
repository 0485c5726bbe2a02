"""The per-pixel quantities and the traits of color images. `R`, `G` and `B` are sRGB values from 0 to 1."""

from .indices import Formula

# fmt: off
GREENNESS_INDICES = (
    Formula("exg", "(2 * G - R - B) / (R + G + B)", "Excess green", "Woebbecke et al. 1995"),
    Formula("gcc", "G / (R + G + B)", "Green chromatic coordinate", "Gillespie et al. 1987"),
    Formula("ngrdi", "(G - R) / (G + R)", "Normalized green-red difference", "Hunt et al. 2005"),
)
COLOR_COORDINATES = (
    Formula("lab_l", "L*", "CIELAB lightness, from 0 to 100", "CIE 1976, D65"),
    Formula("lab_a", "a*", "CIELAB a*, from green (negative) to red", "CIE 1976, D65"),
    Formula("lab_b", "b*", "CIELAB b*, from blue (negative) to yellow", "CIE 1976, D65"),
    Formula("saturation", "1 - min(R, G, B) / max(R, G, B)", "HSV saturation", "Smith 1978"),
)
# fmt: on
HUE = Formula(
    "hue", "angle from red (0) by yellow (60) to green (120)", "HSV hue, as a circular variable", "Smith 1978"
)
# The range of hues in degrees that each share counts, and the saturation below which a pixel counts in none.
HUE_RANGES = {"green": (65, 180), "yellow": (45, 65), "brown": (0, 45)}
MIN_SATURATION = 0.1
