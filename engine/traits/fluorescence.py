"""The trait family of chlorophyll fluorescence parameters, from the frames of a quenching protocol."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...schemas.catalog import FLUORESCENCE_TRAITS, MAX_PULSES, PULSE_PARAMETERS, Trait
from ...schemas.formulas import evaluate_formula, list_variables
from ...schemas.indices import FLUORESCENCE_PARAMETERS, Formula
from ...schemas.tables import TraitValue
from ..imaging.cube import Planes
from ..imaging.label_mask import LabelMask, PlantPart
from .interface import Quantity, TraitContext
from .plausibility import Violation, find_fluorescence_violations

VERSION = 1
MODALITIES = ("fluorescence",)

# The frame role that each optional level needs. Fo′ can be estimated from Fm′.
_REQUIRED_ROLES = {"Fp": "fp", "F": "f_light", "Fs": "f_light", "Fm_": "fm_light", "Fo_": "fm_light"}
_MAX_FLASH_GAP_SECONDS = 2
_ESTIMATED_FO = "Fo / ((Fm - Fo) / Fm + Fo / Fm_)"  # Oxborough and Baker 1997


def compute_background_weights(roles: Sequence[str]) -> np.ndarray:
    """Return the weights (frame, frame) of each frame's background: the preceding dark run, or else the first dark run.

    A `flash_dark` frame is the background of only the frame before it.
    """
    weights = np.zeros((len(roles), len(roles)), np.float32)
    dark_frames = np.flatnonzero(np.array(roles) == "dark")
    dark_runs = np.split(dark_frames, np.flatnonzero(np.diff(dark_frames) > 1) + 1) if len(dark_frames) else ()
    for run_index, dark_run in enumerate(dark_runs):
        following_rows = weights[dark_run[0] if run_index else 0 :]
        following_rows[:] = 0
        following_rows[:, dark_run] = 1 / len(dark_run)
    for frame in np.flatnonzero(np.array(roles[1:]) == "flash_dark"):
        weights[frame : frame + 2] = np.arange(len(roles)) == frame + 1
    return weights


def _find_pulses(roles: Sequence[str], times: Sequence[float], phase: str) -> list[dict[str, list[int]]]:
    """Return the frame indices of each pulse in `phase` (`light` or `dark`), by level: F, Fm′ and Fo′.

    Consecutive flash frames are one pulse if their `times` are close.
    """
    pulses, steady_state = [], {}
    for frame, role in enumerate(roles):
        if role == f"f_{phase}":
            steady_state = {"F": [frame]}
        elif role == f"fm_{phase}" and pulses and roles[frame - 1] == role and _is_same_flash(times, frame):
            pulses[-1]["Fm_"].append(frame)
        elif role == f"fm_{phase}":
            pulses.append(steady_state | {"Fm_": [frame]})
            steady_state = {}
        elif role == f"fo_{phase}" and pulses:
            pulses[-1].setdefault("Fo_", []).append(frame)
    return pulses


def _is_same_flash(times: Sequence[float], frame: int) -> bool:
    return len(times) > 0 and times[frame] - times[frame - 1] <= _MAX_FLASH_GAP_SECONDS


class FrameProtocol:
    """Each fluorescence level as a linear combination of frames that subtracts the background.

    Fo, Fm and Fp are the means of their frames.

    Args:
        roles: Each frame's role.
        par: The actinic light in µmol/m²/s, if it is known.
        times: Each frame's time in seconds, if it is known.
        is_dark_corrected: Whether the background is already subtracted, so that only the dark frames contain it.
    """

    def __init__(
        self,
        roles: Sequence[str],
        par: float | None = None,
        times: Sequence[float] = (),
        is_dark_corrected: bool = False,
    ) -> None:
        self.has_dark, self._par = "dark" in roles or is_dark_corrected, par
        is_dark_frame = np.isin(roles, ("dark", "flash_dark"))
        self.background_weights = (
            np.diag(is_dark_frame).astype(np.float32) if is_dark_corrected else compute_background_weights(roles)
        )
        signal_weights, role_array = np.eye(len(roles), dtype=np.float32) - self.background_weights, np.array(roles)
        self._shared_levels = [name for name in ("Fo", "Fm", "Fp") if name.lower() in roles]
        weight_rows = [signal_weights[role_array == name.lower()].mean(axis=0) for name in self._shared_levels]

        def add_planes(frames_by_level: dict[str, list[int]]) -> dict[str, int]:
            first_index = len(weight_rows)
            weight_rows.extend(signal_weights[frames].mean(axis=0) for frames in frames_by_level.values())
            return {name: index for index, name in enumerate(frames_by_level, first_index)}

        light_pulses = _find_pulses(roles, times, "light")
        self._pulse_planes = {
            f"{phase}{number}": add_planes(frames_by_level)
            for phase, pulses in (("l", light_pulses), ("d", _find_pulses(roles, times, "dark")))
            for number, frames_by_level in enumerate(pulses[:MAX_PULSES], 1)
        }
        # The steady state may come after the last pulse, and a Kautsky curve has no pulse at all.
        steady_frames = np.flatnonzero(role_array == "f_light")[-1:].tolist()
        last_frames = light_pulses[-1] if light_pulses else {"F": steady_frames} if steady_frames else {}
        last_planes = self._pulse_planes.get(f"l{len(light_pulses)}") or add_planes(last_frames)
        if steady_frames:
            is_last_f = last_frames.get("F") == steady_frames
            last_planes = last_planes | ({"Fs": last_planes["F"]} if is_last_f else add_planes({"Fs": steady_frames}))
        self._last_planes = last_planes
        # The plane index of each measured level, at the last pulse in light.
        self.level_planes = {name: index for index, name in enumerate(self._shared_levels)} | last_planes
        self.weights = np.array(weight_rows, np.float32)  # (plane, frame); Fo and Fm come first.

    def compute_quantities(
        self, planes: Planes, plants: Sequence[PlantPart] = (), user_formulas: Iterable[Formula] = ()
    ) -> Iterator[Quantity]:
        """Yield each parameter and each of `user_formulas` at the last pulse in light, then the parameters per pulse.

        `planes` (plane, pixel) are the frames combined by `weights`. A parameter that violates a physical limit over
        most of one of `plants` has a reason for that region.
        """
        shared_levels = {name: planes[index] for index, name in enumerate(self._shared_levels)}
        positive_levels = _mask_nonpositive(shared_levels)

        def compute_pulse(plane_indices: Mapping[str, int], formulas: Iterable[Formula]) -> Iterator[Quantity]:
            levels = {name: planes[index] for name, index in plane_indices.items()}
            violations = list(find_fluorescence_violations(shared_levels | levels, plants))
            return self._compute_parameters(positive_levels | _mask_nonpositive(levels), formulas, violations)

        yield from compute_pulse(self._last_planes, [*FLUORESCENCE_PARAMETERS.values(), *user_formulas])
        for pulse, plane_indices in self._pulse_planes.items():
            formulas = [FLUORESCENCE_PARAMETERS[name] for name in PULSE_PARAMETERS[pulse[0]]]
            for quantity in compute_pulse(plane_indices, formulas):
                yield replace(quantity, name=f"{quantity.name}_{pulse}", is_mean_only=True)

    def evaluate_formulas(
        self, planes: Planes, plants: Sequence[PlantPart], formulas: Iterable[Formula]
    ) -> Iterator[Quantity]:
        """Yield only `formulas`, at the last pulse in light and with the same checks as the parameters."""
        levels = {name: planes[index] for name, index in self.level_planes.items()}
        violations = list(find_fluorescence_violations(levels, plants))
        return self._compute_parameters(_mask_nonpositive(levels), formulas, violations)

    def _compute_parameters(
        self, levels: dict[str, np.ndarray], formulas: Iterable[Formula], violations: Sequence[Violation]
    ) -> Iterator[Quantity]:
        is_fo_estimated = "Fm_" in levels and "Fo_" not in levels
        if is_fo_estimated:
            levels["Fo_"] = evaluate_formula(_ESTIMATED_FO, levels)
        if self._par:
            levels["PAR"] = np.asarray(self._par, np.float32)
        for parameter in formulas:
            name, variables = parameter.name, list_variables(parameter.formula)
            missing_levels = [level for level in variables if level not in levels]
            if missing_levels == ["PAR"]:
                yield Quantity(name, reason="traits.par is not set")
            elif missing_levels:
                role = _REQUIRED_ROLES[missing_levels[0]]
                suffix = " before its last pulse" if role == "f_light" and "Fs" in levels else ""
                yield Quantity(name, reason=f"the protocol has no {role} frame{suffix}")
            else:
                inputs = {*variables}
                inputs |= {*list_variables(_ESTIMATED_FO)} if is_fo_estimated and "Fo_" in inputs else set()
                region_reasons = {
                    violation.region: violation.reason
                    for violation in violations[::-1]
                    if violation.invalid_levels <= inputs
                }
                region_flags = {
                    violation.region: "inconsistent_yields"
                    for violation in violations
                    if violation.suspect_levels & inputs
                }
                values = evaluate_formula(parameter.formula, levels)
                yield Quantity(name, values, region_reasons=region_reasons, region_flags=region_flags)


def _mask_nonpositive(levels: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.where(level > 0, level, np.nan) for name, level in levels.items()}


_create_frame_protocol = lru_cache(1)(FrameProtocol)


def get_frame_protocol(context: TraitContext) -> FrameProtocol:
    """Return the `FrameProtocol` of a capture. Its segmenter and all its trait families share it."""
    description = context.description
    return _create_frame_protocol(description.roles, context.settings.par, description.times, context.is_dark_corrected)


def declare_traits() -> tuple[Trait, ...]:
    """Return the statistics of the parameters, and their means at each pulse."""
    return FLUORESCENCE_TRAITS


def select_bands(context: TraitContext) -> np.ndarray:
    """Return the weights (plane, frame) of all levels of the capture's protocol."""
    return get_frame_protocol(context).weights


def compute_quantities(context: TraitContext, planes: Planes, plants: Sequence[PlantPart]) -> Iterator[Quantity]:
    """Yield each parameter and each of the user's formulas for every pixel of `planes` (plane, pixel)."""
    return get_frame_protocol(context).compute_quantities(planes, plants, context.settings.list_fluorescence_formulas())


def compute_traits(context: TraitContext, planes: Planes, label_mask: LabelMask) -> Iterator[TraitValue]:
    """Yield the statistics of each parameter and of each of the user's formulas for every organ."""
    from .pixels import summarize_quantities

    return summarize_quantities(compute_quantities(context, planes, label_mask.get_plant_parts()), label_mask)
