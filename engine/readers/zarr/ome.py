"""OME-Zarr's `multiscales` attribute, which lists the resolution levels of one image."""

from dataclasses import dataclass
from typing import Any

_AXES_BEFORE_VERSION_0_3 = ("t", "c", "z", "y", "x")


@dataclass(frozen=True)
class Pyramid:
    """`levels` are paths below the image's group, the full resolution first. `axes` names their axes."""

    levels: tuple[str, ...]
    axes: tuple[str, ...]


def find_pyramid(group: Any) -> Pyramid | None:
    """Return the pyramid that a Zarr `group` declares, if it is an OME-Zarr image."""
    metadata = group.attrs.get("ome", group.attrs)
    multiscales = metadata.get("multiscales") if hasattr(metadata, "get") else None
    if not multiscales or not isinstance(multiscales, list):
        return None
    levels = tuple(dataset["path"] for multiscale in multiscales for dataset in multiscale["datasets"])
    axes = multiscales[0].get("axes", _AXES_BEFORE_VERSION_0_3)
    return Pyramid(levels, tuple(axis if isinstance(axis, str) else axis["name"] for axis in axes)) if levels else None
