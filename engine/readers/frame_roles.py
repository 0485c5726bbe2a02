"""Assignment of roles (dark, Fo, Fm, ...) to the frames of a stack whose file has none."""

import numpy as np

from ...schemas.capture import Description
from ...schemas.errors import InputError
from ..imaging.cube import Cube
from .scan import CaptureCandidate
from .tabular.frame_table import read_frame_table

WALZ_PROTOCOL = "walz"


def describe_frames(candidate: CaptureCandidate, counts: Cube, allow_curve_inference: bool = True) -> Description:
    """Determine the role of each frame.

    Args:
        candidate: The capture. Its frame table or protocol is used if it has one.
        counts: The stack (frame, y, x). Without a frame table or protocol, the roles are inferred from it and flagged.
        allow_curve_inference: Whether to use the intensity curve if the Walz page layout does not match.

    Returns:
        A fluorescence description with roles and, from a frame table, times in seconds.
    """
    frame_count = counts.shape[0]
    if "frames" in candidate.companions:
        return read_frame_table(candidate.companions["frames"][0], frame_count, candidate.path)
    if candidate.protocol == WALZ_PROTOCOL and (frame_count < 4 or frame_count % 2):
        raise InputError(
            f"{candidate.path} has {frame_count} pages, but the Walz protocol gives 4, and 2 more for each pulse"
        )
    if roles := _infer_walz_roles(counts, is_declared=candidate.protocol == WALZ_PROTOCOL):
        return Description(
            modality="fluorescence", roles=roles, flags=() if candidate.protocol else ("protocol_assumed",)
        )
    if allow_curve_inference and (roles := _infer_roles_from_curve(counts)):
        return Description(modality="fluorescence", roles=roles, flags=("roles_from_curve",))
    raise InputError(
        f"{candidate.path}: the protocol of its {frame_count} frames is unknown. "
        "Put frames.csv beside it, with the columns "
        "frame, time_s and role, or name a protocol with --protocol"
        + (f"; or if they are bands, list exactly {frame_count} in --wavelengths" if candidate.format == "tiff" else "")
    )


def _infer_walz_roles(counts: Cube, is_declared: bool) -> tuple[str, ...] | None:
    """Return the roles of the Walz layout, or None if `counts` does not match it.

    The layout is Fo, Fm, two absorptivity pages, then F and Fm′ for each pulse. The first pair often repeats Fo and Fm.
    """
    frame_count = counts.shape[0]
    if frame_count < 4 or frame_count % 2:
        return None
    pages = counts[:6, :]
    is_repeated = np.array_equal(pages[:2], pages[4:6])
    if not is_declared and (not (is_repeated or not pages[2:4].any()) or pages[1].mean() < pages[0].mean()):
        return None
    unused_frame_count = 4 if is_repeated else 2
    return (
        "fo",
        "fm",
        *[""] * unused_frame_count,
        *["f_light", "fm_light"] * ((frame_count - 2 - unused_frame_count) // 2),
    )


def _infer_roles_from_curve(counts: Cube) -> tuple[str, ...] | None:
    """Return the roles for optional dark frames, a constant Fo and a rise to the maximum Fm; else None.

    Later pulses get no role, because the curve does not show whether they were in light or in recovery.
    """
    samples = np.array(
        [counts[frame_index : frame_index + 1, :][0, ::4, ::4].ravel() for frame_index in range(counts.shape[0])]
    )
    brightest_frame = samples[samples.mean(axis=1).argmax()].astype(float)
    plant_mask = brightest_frame > (np.percentile(brightest_frame, 99.9) + brightest_frame.min()) / 2
    if not plant_mask.any():
        return None
    background = np.percentile(samples[:, ~plant_mask], 25, axis=1) if plant_mask.mean() < 0.9 else 0
    curve = samples[:, plant_mask].mean(axis=1) - background
    peak_index, fo_index = int(curve.argmax()), int(np.argmax(curve > 0.05 * curve.max()))
    rise_index = fo_index + int(np.argmax(curve[fo_index:] > 1.15 * curve[fo_index]))
    fo_levels = curve[fo_index:rise_index]
    if (
        rise_index == fo_index
        or fo_levels.min() < 0.85 * curve[fo_index]
        or curve[rise_index : rise_index + 3].max() < 0.85 * curve[peak_index]
    ):
        return None
    # Unlike reflectance, a plant's fluorescence is never below the background, and stays above Fo until its peak.
    plateau_index = int(np.argmax(curve >= 0.85 * curve[peak_index]))
    if (
        curve.min() < -0.05 * curve[peak_index]
        or curve[rise_index : max(plateau_index, rise_index) + 1].min() < 1.15 * curve[fo_index]
    ):
        return None
    return tuple(
        "dark" if i < fo_index else "fo" if i < rise_index else "fm" if i == peak_index else ""
        for i in range(len(curve))
    )
