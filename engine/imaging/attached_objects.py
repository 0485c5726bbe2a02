"""Describe the shapes of objects that touch green tissue, for the cases that color cannot decide."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from .filters import compute_distances, dilate_mask, erode_mask
from .mask_operations import compute_ellipse_fill, label_components

_CONTACT_DISTANCE = 3  # Mixed pixels can lie between an object and the plant.
_MIN_STAKE_AREA = 40
_MAX_OBJECT_COUNT = 50


@dataclass(frozen=True)
class AttachedObject:
    """A connected object next to green tissue. `mask` and `plant_mask` (y, x) cover the `box` of the frame."""

    box: tuple[slice, slice]
    mask: np.ndarray
    plant_mask: np.ndarray

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def touches_border(self) -> bool:
        """Whether the object touches the frame's border. Elsewhere, `box` has a margin."""
        return bool(self.mask[[0, -1]].any() or self.mask[:, [0, -1]].any())

    @cached_property
    def closed_mask(self) -> np.ndarray:
        """The object with its narrow gaps filled."""
        return erode_mask(dilate_mask(np.pad(self.mask, 3), 2), 2)[3:-3, 3:-3]

    @cached_property
    def half_width(self) -> int:
        """The radius in pixels of the largest square within the object."""
        return int(min(compute_distances(~self.closed_mask).max(), *self.mask.shape))

    @cached_property
    def contact_mask(self) -> np.ndarray:
        return self.mask & dilate_mask(self.plant_mask, _CONTACT_DISTANCE)

    @cached_property
    def contact_fraction(self) -> float:
        """The fraction of the object's outline that touches the plant."""
        outline_mask = self.mask & ~erode_mask(self.mask)
        return np.count_nonzero(outline_mask & self.contact_mask) / max(np.count_nonzero(outline_mask), 1)

    @cached_property
    def contact_count(self) -> int:
        """The number of separate places at which the object touches the plant."""
        return int(label_components(self.contact_mask, 2)[1].max())

    @cached_property
    def principal_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The centroid (y, x) within `box`, and the unit vectors (2, 2) across and along the object."""
        points = _find_points(self.mask)
        return points.mean(axis=0), np.linalg.eigh(np.cov(points.T, bias=True))[1].T

    @cached_property
    def coordinates(self) -> np.ndarray:
        """The coordinates (2, pixel) of the object's pixels across and along it."""
        return self.project_pixels(self.mask)

    def project_pixels(self, mask: np.ndarray) -> np.ndarray:
        """Return the coordinates (2, pixel) of the pixels of `mask` across and along the object."""
        centroid, axes = self.principal_axes
        return axes @ (_find_points(mask) - centroid).T

    def is_porous(self) -> bool:
        """Return whether the object has many small gaps, as the texture of soil gives and a leaf does not."""
        return bool(np.count_nonzero(self.closed_mask) > 1.15 * self.area)

    def is_attached_at_end(self) -> bool:
        """Return whether the object starts at the plant, as a leaf does, rather than lying around or under it."""
        radius = np.sqrt(self.coordinates.var(axis=1).sum())
        return bool(np.linalg.norm(self.project_pixels(self.contact_mask).mean(axis=1)) > 0.45 * radius)

    def fit_line(self) -> tuple[np.ndarray, np.ndarray, float] | None:
        """Return a point (y, x) in the frame, the normal and the width of the object if it is a straight bar.

        A bar is long and of constant width, whereas leaves curve or taper.
        """
        if np.hypot(*self.mask.shape) ** 2 < 4 * self.area:  # The box is too short for a bar.
            return None
        across, along = self.coordinates
        # Sections overlap smoothly, so that the pixel grid does not vary their areas.
        spacing = max(np.ptp(along) / 16, 3)
        centers = np.arange(along.min() + spacing, along.max() - spacing, spacing)
        weights = np.maximum(1 - abs(along - centers[:, None]) / spacing, 0)
        is_free = weights @ self.contact_mask[self.mask] < 0.1 * weights.sum(axis=1)  # Leaves cover the others in part.
        centers, weights = centers[is_free], weights[is_free]
        widths = weights.sum(axis=1) / spacing
        if len(centers) < 5 or np.quantile(widths, 0.1) < 0.85 * widths.max():
            return None
        width, offsets = float(np.median(widths)), weights @ across / weights.sum(axis=1)
        slope, intercept = np.polyfit(centers, offsets, 1)
        is_straight = np.std(offsets - slope * centers - intercept) < 0.1 + 0.02 * width
        if not (is_straight and np.ptp(centers) > 3 * width):
            return None
        centroid, axes = self.principal_axes
        point = centroid + intercept * axes[0] + [self.box[0].start, self.box[1].start]
        return point, (axes[0] - slope * axes[1]) / np.hypot(1, slope), width

    def is_stem_base(self, plant_mask: np.ndarray) -> bool:
        """Return whether the object is upright and narrow, and `plant_mask` (the whole frame) continues it upward."""
        y, x = np.nonzero(self.mask)
        width = 2 * self.half_width
        top, column = self.box[0].start + y.min(), self.box[1].start + int(np.median(x[y < y.min() + width]))
        has_stem = plant_mask[max(top - 5 * width, 0) : top, max(column - width, 0) : column + width].any(axis=1)
        is_upright = abs(self.principal_axes[1][1, 0]) > 0.85 and np.ptp(y) > 2 * width
        return bool(is_upright and np.count_nonzero(has_stem) > 4 * width)

    def is_flower(self) -> bool:
        """Return whether the object is compact and lies among the leaves, unlike a label or a tube."""
        across, along = self.coordinates.std(axis=1)
        return bool(self.contact_fraction > 0.3 and along < 2 * across and compute_ellipse_fill(self.mask) > 0.8)

    def is_leaf_margin(self) -> bool:
        """Return whether the object is the rim of an oval green area. Soil would fill the gaps between leaves."""
        core_mask = np.asarray(ndimage.binary_fill_holes(dilate_mask(self.mask))) & self.plant_mask
        core_area = np.count_nonzero(core_mask)
        if core_area < 0.1 * self.area:
            return False
        # A seedling in a round pot is convex too, but is not elongated with its soil.
        across, along = self.coordinates.std(axis=1)
        min_core_area = (0.1 if along > 1.2 * across else 0.3) * self.area
        return bool(core_area > min_core_area and compute_ellipse_fill(core_mask) > 0.96)


def _find_points(mask: np.ndarray) -> np.ndarray:
    """Return the same points (pixel, 2) as `np.argwhere`, which is several times slower."""
    return np.column_stack(np.divmod(np.flatnonzero(mask), mask.shape[1]))


def find_attached_objects(mask: np.ndarray, plant_mask: np.ndarray, min_area: int) -> Iterator[AttachedObject]:
    """Yield the largest components of `mask` (y, x) that touch `plant_mask` and have at least `min_area` pixels."""
    pixel_indices, pixel_labels = label_components(mask, 1)
    is_in_contact = dilate_mask(plant_mask, _CONTACT_DISTANCE).ravel()[pixel_indices]
    areas, contact_areas = np.bincount(pixel_labels), np.bincount(pixel_labels, is_in_contact)
    # A component that has few pixels beyond the contact zone is the plant's blurred edge.
    is_selected = (contact_areas > 0) & (areas - contact_areas >= np.maximum(min_area / 2, 0.1 * areas))
    labels, margin = np.flatnonzero(is_selected & (areas >= min_area)), _CONTACT_DISTANCE + 2
    for label in labels[np.argsort(-areas[labels], kind="stable")[:_MAX_OBJECT_COUNT]]:
        y, x = np.divmod(pixel_indices[pixel_labels == label], mask.shape[1])
        rows, columns = (slice(max(values.min() - margin, 0), values.max() + 1 + margin) for values in (y, x))
        object_mask = np.zeros(mask[rows, columns].shape, bool)
        object_mask[y - rows.start, x - columns.start] = True
        yield AttachedObject((rows, columns), object_mask, plant_mask[rows, columns])


def find_stakes(brown_mask: np.ndarray, plant_mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `brown_mask` (y, x) that belong to a stake next to the green tissue `plant_mask`."""
    stake_mask, core_mask = np.zeros(brown_mask.shape, bool), erode_mask(brown_mask)
    if np.count_nonzero(core_mask) < _MIN_STAKE_AREA / 2:
        return stake_mask
    for candidate in find_attached_objects(dilate_mask(core_mask), plant_mask, _MIN_STAKE_AREA):
        if line := candidate.fit_line():
            # The pieces between the leaves are too short to be recognized, but lie on the same line.
            point, normal, width = line
            direction = np.array([normal[1], -normal[0]]) * np.copysign(1, normal[1])  # Downward.
            brown_points, plant_points = (
                points[abs((points - point) @ normal) < 0.6 * width + 2]
                for points in (_find_points(brown_mask), _find_points(dilate_mask(plant_mask, _CONTACT_DISTANCE)))
            )
            brown_positions, plant_positions = brown_points @ direction, plant_points @ direction
            # A stake sticks out of the plant. So does an upright stem, but only at its base.
            top_length = plant_positions.min(initial=np.inf) - brown_positions.min()
            bottom_length = brown_positions.max() - plant_positions.max(initial=-np.inf) if direction[0] < 0.9 else 0
            stake_mask[*brown_points.T] |= max(top_length, bottom_length) > width
    return stake_mask
