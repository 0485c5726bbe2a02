"""The definitions of all built-in traits and flags."""

from collections.abc import Iterable
from dataclasses import dataclass

from .color_traits import COLOR_COORDINATES, GREENNESS_INDICES, HUE, HUE_RANGES, MIN_SATURATION
from .indices import FLUORESCENCE_PARAMETERS, INDICES, Formula

# An organ's code in a mask is its index here.
ORGANS = ("plant", "leaf", "stem")
LEAF, STEM = 1, 2
STATISTICS = {"mean": "mean", "median": "median", "std": "standard deviation"}
MAX_ARCHETYPES = 12
MAX_PULSES = 40
# The parameters that exist for each pulse in light (l) and in dark recovery (d).
PULSE_PARAMETERS = {
    "l": ("phi_psii", "npq", "fv_fm_light", "qp", "ql", "qn", "etr"),
    "d": ("phi_psii", "npq", "qp", "qn"),
}


@dataclass(frozen=True)
class Trait:
    """A row of the view `trait_catalog`, whose columns are these fields. `source` is a citation."""

    trait: str
    unit: str
    meaning: str
    formula: str
    source: str


_BUILTIN_CITATION = "phenomill, docs/methods.md"
SHAPE_TRAITS = tuple(
    Trait(*fields, _BUILTIN_CITATION)
    for fields in (
        ("area_px", "px", "Projected area", "count of pixels"),
        ("area_mm2", "mm2", "Projected area, where the pixel size is set", "area_px * pixel_size_mm ^ 2"),
        ("width_px", "px", "Width of the bounding box", "right - left"),
        ("height_px", "px", "Height of the bounding box", "bottom - top"),
        ("perimeter_px", "px", "Length of the outline, by Crofton's formula in two directions", "outer sides * pi / 4"),
        ("hull_area_px", "px", "Area of the convex hull", "area of the hull of the pixels' corners"),
        ("solidity", "1", "Area divided by the area of the convex hull", "area_px / hull_area_px"),
    )
)
MASK_CONFIDENCE = Trait(
    "mask_confidence",
    "1",
    "Expected Dice coefficient of the mask, from the segmenter's plant probability p",
    "2 * sum of p in the mask / (area_px + sum of p)",
    _BUILTIN_CITATION,
)
_UNITS = {"hue": "degree", "rep": "nm", "etr": "µmol/m2/s"}


def declare_statistics(formulas: Iterable[Formula]) -> list[Trait]:
    """Return the traits `<name>_mean`, `<name>_median` and `<name>_std` of each of `formulas`."""
    return [
        Trait(
            f"{formula.name}_{suffix}",
            _UNITS.get(formula.name, "1"),
            f"{formula.meaning}: {statistic} of pixels",
            formula.formula,
            formula.source,
        )
        for formula in formulas
        for suffix, statistic in STATISTICS.items()
    ]


MODEL_TRAITS = tuple(
    Trait(*fields, _BUILTIN_CITATION)
    for fields in (
        (
            "drought_score",
            "1",
            "Place between the model's greenest (0) and most senescent (1) archetype",
            "root mean square of the superpixels' places, by area",
        ),
        *(
            (
                f"archetype_{number}_share",
                "1",
                f"Share of archetype {number}, counted from the greenest",
                "mean of simplex coefficients, by area",
            )
            for number in range(1, MAX_ARCHETYPES + 1)
        ),
        (
            "reconstruction_error",
            "1",
            "Mean squared error of the autoencoder on standardised spectra",
            "median over superpixels",
        ),
        (
            "stress_class",
            "probability",
            "The predicted class in `label`, its probability in `value`",
            "the likeliest class",
        ),
    )
)
INDEX_TRAITS = tuple(declare_statistics(INDICES.values()))
FLUORESCENCE_TRAITS = (
    *declare_statistics(FLUORESCENCE_PARAMETERS.values()),
    *(
        Trait(
            f"{parameter.name}_{phase}{pulse}_mean",
            _UNITS.get(parameter.name, "1"),
            f"{parameter.meaning}: mean at pulse {pulse} in {phase_name}",
            parameter.formula,
            parameter.source,
        )
        for phase, phase_name in (("l", "light"), ("d", "dark recovery"))
        for parameter in (FLUORESCENCE_PARAMETERS[name] for name in PULSE_PARAMETERS[phase])
        for pulse in range(1, MAX_PULSES + 1)
    ),
)
HEIGHT_TRAITS = tuple(
    Trait(*fields, _BUILTIN_CITATION)
    for fields in (
        ("height_above_pot_px", "px", "Height above the rim of the pot, in a side view", "pot_top_px - top"),
        ("height_above_pot_mm", "mm", "The same, where the pixel size is set", "height_above_pot_px * pixel_size_mm"),
    )
)
COLOR_FORMULAS = (HUE, *COLOR_COORDINATES, *GREENNESS_INDICES)
COLOR_SUMMARY_TRAITS = (
    *(
        Trait(
            f"{name}_share",
            "1",
            f"Share of {name} pixels",
            f"{start} <= hue < {stop} and saturation >= {MIN_SATURATION}",
            _BUILTIN_CITATION,
        )
        for name, (start, stop) in HUE_RANGES.items()
    ),
    Trait(
        "chart_delta_e", "1", "Error of the chart's chips after color correction", "mean CIE76 difference", "CIE 1976"
    ),
)
COLOR_TRAITS = (*declare_statistics(COLOR_FORMULAS), *COLOR_SUMMARY_TRAITS)
CATALOG = (
    *SHAPE_TRAITS,
    MASK_CONFIDENCE,
    *INDEX_TRAITS,
    *FLUORESCENCE_TRAITS,
    *HEIGHT_TRAITS,
    *COLOR_TRAITS,
    *MODEL_TRAITS,
)

FLAGS = {
    "uncalibrated": "There is no white reference, so values rest on raw counts and on the lamp.",
    "no_dark": "There is no dark reference or dark frame; the dark level is taken as zero.",
    "dark_already_subtracted": "The counts are too low to contain the dark level, so it is not subtracted again.",
    "partial_white": "The white target does not span the frame's width; its median serves the other columns.",
    "inconsistent_yields": "ΦPSII exceeds Fv/Fm and is null; this value assumes that the Fo and Fm frames are right.",
    "reflectance_assumed": "No scale is given: floats up to about 1 (100, if declared) are read as reflectance.",
    "reflectance_unscaled": "The file declares reflectance without a scale, so it is measured unscaled.",
    "radiance": "The file declares radiance, which a shared white of raw counts cannot calibrate.",
    "colour_picture": "phenomill 0.1.0 measured this color image as three bands; the next run replaces the value.",
    "color_corrected": "The colors were corrected from a chart in the image.",
    "chart_unusable": "The image has a chart, but it is too hidden, clipped or unevenly lit to correct the colors.",
    "color_profile_ignored": "The image has a color profile other than sRGB, but its values are taken as sRGB.",
    "bit_depth_assumed": "A 16-bit color image has only low values, and is taken as 10, 12 or 14 bits.",
    "pot_top_assumed": "`traits.pot_top_px` is not set, so the height is measured from the base of the plant.",
    "exposure_scaled": "The white reference had another exposure time, and is scaled to the scan's.",
    "exposure_differs": "A reference's exposure time or gain differs from the scan's, and cannot be accounted for.",
    "weak_white": "The white reference is very dim, or unusable in over a tenth of the bands.",
    "unusual_white": "The white reference is over a fifth brighter or dimmer than the instrument's ten before it.",
    "borrowed_reference": "The capture has no reference; that of another plant, view, night or directory was used.",
    "reference_time_assumed": "A date alone is taken as noon, and at another hour another reference would be nearer.",
    "distant_reference": "The nearest reference in its directory is more than `reference_hours` away in time.",
    "uneven_panel": "The white panel in the frame is uneven: partly covered, or not at the configured position.",
    "outside_instrument_dates": "The settings describe its instrument, but not for this date.",
    "wavelength_unit_assumed": "The header gives no unit and small wavelengths, taken as micrometres or metres.",
    "protocol_assumed": "The frames' roles are taken from the page layout of a Walz Imaging-PAM file.",
    "roles_from_curve": "No metadata identifies which frames are Fo and Fm; they are inferred from the curve's shape.",
    "invalid_pixels": "Over 5% of the pixels were saturated, ignored or undefined, and are left out.",
    "saturated": "Over 1% of the plant's pixels reach the sensor's limit.",
    "extreme_pixels": "A few outlying pixels dominate this value, as in a ratio near 1/0; use the median.",
    "few_pixels": "The value is based on fewer than 50 valid pixels.",
    "no_plant": "No plant was found.",
    "mask_uncertain": "The mask's confidence is low; `export masks --uncertain` writes it for review.",
    "mask_supplied": "The mask was supplied by the user. This is information, not a problem.",
    "model_not_applied": "The capture lacks the segmentation model's bands or calibration, so the default was used.",
    "no_green_tissue": "The plant has almost no green tissue, and was found by its color and shape alone.",
    "dim_plant": "The plant's fluorescence is under 40% of the tray's level: a weak plant, or algae in a pot.",
    "cut_by_frame": "The plant touches the edge of the image or of the region of interest, and may be cut off.",
    "touches_neighbour": "The plant touches another, or reaches far into a pot where it may be that pot's own.",
    "tray_not_split": "The sheet lists it as a tray, but no `tray` setting applies, so it is measured as one plant.",
    "name_unmatched": "The name does not fit the pattern, so plant and time are read in the usual way.",
    "time_ambiguous": "The clock showed this time twice, or never, as daylight saving changed; it may be an hour off.",
    "date_order_assumed": "The header's date can be read both ways, and is taken as day first.",
    "time_unknown": "Neither the file nor its name gives a time.",
    "modification_time_assumed": "The file has no timestamp and a reused name, so its modification time is used.",
    "time_of_day_unknown": "The name gives a date only; the time shown is midnight.",
    "time_of_day_assumed": "Four digits after the date in its name are taken as the time, but may be a number.",
    "plant_id_assumed": "Digits in its name may belong to the time or to the plant id; a pattern resolves it.",
    "dates_differ": "The header gives another date than the name, whose date is taken.",
    "duplicate_pixels": "Another capture, of another plant or time, has the very same pixels.",
    "conflict": "Another, different file has the same plant, view and time.",
    "ambiguous_plant": "The plant id fits more than one plant, so no row of the sheet is joined.",
    "sheet_assumed": "The sheet names another experiment than the files do, and is joined by plant id.",
    "unlike_training": "The input is unlike those that the model was trained on, so its result is doubtful.",
    "blanks_filled": "In a table given to `predict`, blank features took the training mean.",
    "excluded": "The capture is left out of all results, for the reason given.",
    "labels_changed": "Labels that the model was trained on have been corrected since.",
    "stale": "The input or the settings have changed; the next run recomputes this value.",
}
