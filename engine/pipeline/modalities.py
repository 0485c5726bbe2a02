"""The calibration, band access and trait context of hyperspectral and of fluorescence captures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ...schemas.capture import Description
from ...schemas.errors import InputError
from ...schemas.formulas import normalize_primes
from ...schemas.measuring import MeasureSettings
from ..common.hashing import compute_json_digest
from ..imaging.bands import compute_band_weights
from ..imaging.calibrate import Calibration, Reference, calibrate, calibrate_by_panel
from ..imaging.colours import FalseColorImage, read_colours, select_color_bands
from ..imaging.cube import CHUNK_BANDS
from ..imaging.dark_level import MAX_DARK_DRIFT, is_below_dark_level, is_dark_subtracted
from ..imaging.reduce import Reduction, reduce_cube
from ..imaging.saturation import infer_ceiling
from ..storage.captures import StoredCapture
from ..storage.features import MAX_THUMBNAIL_SIDE
from ..traits.fluorescence import compute_background_weights, get_frame_protocol
from ..traits.interface import TraitContext
from .rgb_processor import RgbProcessor


class _CubeProcessor:
    """A capture whose values are linear in its counts, and are read block by block."""

    pot_labels: np.ndarray | None = None
    calibration: Calibration
    _capture: StoredCapture

    def reduce_pixels(self, pixel_indices: np.ndarray, segments: np.ndarray | None, weights: np.ndarray) -> Reduction:
        """Return the sums of `segments`, and the planes of `weights` (plane, band), at the flat `pixel_indices`."""
        counts, block = self._capture.counts_for_reduction, self._capture.block
        return reduce_cube(counts, self.calibration, pixel_indices, segments, weights, block)


class ReflectanceProcessor(_CubeProcessor):
    """A hyperspectral capture, calibrated with its references. It is also the `SegmenterInput`."""

    def __init__(self, capture: StoredCapture, settings: MeasureSettings) -> None:
        self._capture, self._settings = capture, settings
        description = capture.description
        (white, white_description), (dark, dark_description) = (
            capture.read_reference("white"),
            capture.read_reference("dark"),
        )
        exposure_ratio, exposure_flags = _compare_exposures(description, white_description, dark_description)
        ceiling = np.inf if description.scale else _find_ceiling(capture, settings, white)
        calibration, dark_flag = self._create_calibration(white, dark, ceiling, exposure_ratio), ""
        # A different exposure time or gain also changes the dark level, so the tolerance is larger.
        tolerance = 0.5 if "exposure_differs" in exposure_flags else MAX_DARK_DRIFT
        if dark and is_dark_subtracted(capture.counts, calibration, description.get_usable_wavelengths(), tolerance):
            calibration = self._create_calibration(white, None, ceiling, exposure_ratio)
            dark_flag = "dark_already_subtracted"
        elif calibration.is_calibrated and not (dark or description.scale):
            dark_flag = "no_dark"
        self.calibration = calibration
        calibration_flag = "" if calibration.is_calibrated else "uncalibrated"
        self.flags = [*description.flags, *calibration.flags, *exposure_flags, dark_flag, calibration_flag]
        self.axis = np.array(description.wavelengths)
        self.protocol = "reflectance" if calibration.is_calibrated else "counts"

    def _create_calibration(
        self, white: Reference | None, dark: Reference | None, ceiling: float, exposure_ratio: Any
    ) -> Calibration:
        description, counts, settings = self._capture.description, self._capture.counts, self._settings.calibration
        calibration = calibrate(
            counts.shape,
            white,
            dark,
            scale=description.scale,
            packing=description.get_packing(),
            ceiling=ceiling,
            ignore_value=description.ignore,
            panel_reflectance=settings.panel_reflectance,
            white_exposure=exposure_ratio,
        )
        if settings.panel:
            calibration = calibrate_by_panel(counts, calibration, settings.panel, settings.panel_reflectance)
        calibration.gain[list(description.bad_bands)] = np.nan
        return calibration

    @cached_property
    def false_color_image(self) -> FalseColorImage:
        capture, calibration = self._capture, self.calibration
        wavelengths = capture.description.get_usable_wavelengths()
        lost_colors = select_color_bands(wavelengths).keys() - select_color_bands(wavelengths, calibration.valid_bands)
        if lost_colors & {"red", "infrared"}:  # The white reference is invalid in these bands; use raw counts instead.
            gain = np.broadcast_to(capture.description.get_packing().get_coefficients()[0], calibration.gain.shape)
            calibration = replace(calibration, gain=gain, is_calibrated=False, flat_field=None)
        line_count = (
            capture.block.line_count if capture.counts.chunk[0] > CHUNK_BANDS else max(capture.block.line_count, 512)
        )
        return read_colours(capture.counts, calibration, wavelengths, line_count)

    @cached_property
    def trait_context(self) -> TraitContext:
        invalid_bands = tuple(np.flatnonzero(np.isnan(self.calibration.gain).all(axis=1)).tolist())
        description, is_calibrated = self._capture.description, self.calibration.is_calibrated
        return TraitContext(description, self._settings.traits, len(self.axis), is_calibrated, invalid_bands)

    def read_bands(self, bands: Sequence[float] | Sequence[str]) -> np.ndarray:
        """Return the calibrated images (band, y, x) at the wavelengths `bands`, in nm."""
        weights = compute_band_weights(self._capture.description.get_usable_wavelengths(), np.array(bands, float))
        if len(missing_indices := np.flatnonzero(np.isnan(weights[:, 0]))):
            raise InputError(f"the camera has no band near {bands[missing_indices[0]]} nm, which the segmenter needs")
        # Combine each row of `weights` separately, so that a NaN at one wavelength does not propagate to the others.
        return np.concatenate([_combine_bands(self._capture, self.calibration, row[None]) for row in weights])

    def create_thumbnail(self, max_side: int = MAX_THUMBNAIL_SIDE) -> np.ndarray:
        """Return a small false-color image (y, x, 3) of uint8."""
        image = self.false_color_image
        return _create_thumbnail(image.planes, image.get_display_plane_indices(), max_side)

    def correct_curve(self, mean: np.ndarray) -> np.ndarray:
        """Return an organ's `mean` spectrum (band), which needs no correction."""
        return mean

    def release_images(self) -> None:
        """Free the whole-frame images before the pass over the cube."""
        self.pot_labels: np.ndarray | None = None
        vars(self).pop("false_color_image", None)


class FluorescenceProcessor(_CubeProcessor):
    """A fluorescence capture, with its frame protocol. It is also the `SegmenterInput`."""

    def __init__(self, capture: StoredCapture, settings: MeasureSettings) -> None:
        self._capture = capture
        description = capture.description
        self.calibration = calibrate(
            capture.counts.shape,
            packing=description.get_packing(),
            ceiling=_find_ceiling(capture, settings),
            ignore_value=description.ignore,
        )
        is_detected = not description.dark_corrected and self._is_dark_subtracted()
        is_dark_corrected = description.dark_corrected or is_detected
        self.trait_context = TraitContext(
            description, settings.traits, capture.counts.shape[0], is_dark_corrected=is_dark_corrected
        )
        self._frame_protocol = get_frame_protocol(self.trait_context)
        dark_flag = "dark_already_subtracted" if is_detected else "" if self._frame_protocol.has_dark else "no_dark"
        self.flags = [*description.flags, dark_flag]
        self.axis = np.array(description.times) if description.times else None
        self.protocol = compute_json_digest(description.roles, np.round(description.times, 1).tolist())

    def _is_dark_subtracted(self) -> bool:
        capture, calibration, roles = self._capture, self.calibration, self._capture.description.roles
        dark_frames = np.flatnonzero(compute_background_weights(roles)[fo_frame := roles.index("fo")])
        return len(dark_frames) > 0 and is_below_dark_level(
            _read_band(capture, calibration, fo_frame),
            _read_band(capture, calibration, dark_frames[-1]),
            MAX_DARK_DRIFT,
        )

    @cached_property
    def _fo_fm_images(self) -> np.ndarray:
        return _combine_bands(self._capture, self.calibration, self._frame_protocol.weights[:2])

    def read_bands(self, bands: Sequence[float] | Sequence[str]) -> np.ndarray:
        """Return the dark-subtracted images (level, y, x) of the levels `bands`, at the last pulse in light."""
        levels, level_planes = [normalize_primes(str(band)) for band in bands], self._frame_protocol.level_planes
        if levels == ["Fo", "Fm"]:  # The thumbnail uses the same cached images.
            return self._fo_fm_images
        if missing_levels := [level for level in levels if level not in level_planes]:
            valid_names = ", ".join(level_planes)
            raise InputError(f"the segmenter needs the level {missing_levels[0]}; the protocol has {valid_names}")
        weights = self._frame_protocol.weights[[level_planes[level] for level in levels]]
        return _combine_bands(self._capture, self.calibration, weights)

    def create_thumbnail(self, max_side: int = MAX_THUMBNAIL_SIDE) -> np.ndarray:
        """Return a small gray image (y, x, 3) of Fm, as uint8."""
        return _create_thumbnail(self._fo_fm_images, [1, 1, 1], max_side)

    def correct_curve(self, mean: np.ndarray) -> np.ndarray:
        """Return an organ's `mean` fluorescence (frame) with each frame's background subtracted."""
        # A matrix product would propagate the NaN of a frame without a valid pixel to the other frames.
        weights = self._frame_protocol.background_weights
        return mean - np.sum(weights * mean, axis=1, where=weights > 0)

    def release_images(self) -> None:
        """Free the whole-frame images before the pass over the stack."""
        self.pot_labels: np.ndarray | None = None
        vars(self).pop("_fo_fm_images", None)


type ModalityProcessor = ReflectanceProcessor | FluorescenceProcessor | RgbProcessor


def create_modality_processor(capture: StoredCapture, settings: MeasureSettings) -> ModalityProcessor:
    """Return the processor for the modality of `capture`."""
    processor_types = {
        "hyperspectral": ReflectanceProcessor,
        "fluorescence": FluorescenceProcessor,
        "rgb": RgbProcessor,
    }
    return processor_types[capture.description.modality](capture, settings)


def _read_band(capture: StoredCapture, calibration: Calibration, band: int) -> np.ndarray:
    """Return the values (y, x) of a band or frame, NaN where ignored. A saturated count keeps its value."""
    band_slice = slice(band, band + 1)
    return replace(calibration, ceiling=np.inf).apply(capture.counts[band_slice, :], band_slice)[0]


def _combine_bands(capture: StoredCapture, calibration: Calibration, weights: np.ndarray) -> np.ndarray:
    """Return the images (plane, y, x): the sums of the calibrated bands, weighted by `weights` (plane, band)."""
    images = np.zeros((len(weights), *capture.counts.shape[1:]), np.float32)
    for band in np.flatnonzero(weights.any(axis=0)).tolist():
        images += weights[:, band, None, None] * _read_band(capture, calibration, band)
    return images


def _find_ceiling(capture: StoredCapture, settings: MeasureSettings, white: Reference | None = None) -> float:
    """Return the saturation threshold of `capture`: the lowest count that is treated as saturated."""
    description = capture.description
    white_ceiling = white.ceiling if white and white.packing == description.get_packing() else None
    return settings.calibration.saturation or infer_ceiling(
        capture.counts.dtype, capture.peak, description.ceiling, white_ceiling, capture.find_plateau()
    )


def _compare_exposures(scan: Description, white: Description | None, dark: Description | None) -> tuple[Any, list[str]]:
    """Return the exposure time ratio `white` / `scan`, and flags. `dark` is mostly an offset, and is not scaled."""
    scan_exposure, scan_gain, ratios, flags = scan.exposures.get("scan"), scan.gains.get("scan"), {}, []
    for role, reference in (("white", white), ("dark", dark)):
        if reference and scan_exposure and reference.exposures.get(role, scan_exposure) != scan_exposure:
            ratios[role] = np.divide(reference.exposures[role], scan_exposure)
            flags.append("exposure_scaled" if role == "white" else "exposure_differs")
        if reference and scan_gain and reference.gains.get(role, scan_gain) != scan_gain:
            flags.append("exposure_differs")
    return ratios.get("white", 1.0), flags


def _create_thumbnail(planes: np.ndarray, rgb_indices: list[int], max_side: int) -> np.ndarray:
    step = -(-max(planes.shape[1:]) // max_side)
    thumbnail = np.nan_to_num(planes[:, ::step, ::step][rgb_indices])
    white_level = max(float(np.percentile(thumbnail[:, ::3, ::3], 99.5)), 1e-9)
    return (np.sqrt(np.clip(thumbnail / white_level, 0, 1)) * 255).astype(np.uint8).transpose(1, 2, 0)
