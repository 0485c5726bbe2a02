"""Interpretation of a Zarr store's axis names, coordinates and attributes."""

import base64
import math
import re
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ....schemas.capture import FRAME_ROLES, NO_PACKING, Packing
from ....schemas.errors import InputError
from ..time_offsets import parse_utc_offset
from ..value_kind import create_packing
from ..wavelength_units import convert_to_nanometers
from .cube import AXES

_AXIS_SPELLINGS = {
    "band": ("band", "wavelength", "wl", "lambda", "channel", "spectral", "frame", "b", "c"),
    "y": ("y", "line", "row", "height", "white_line", "dark_line"),
    "x": ("x", "sample", "col", "column", "width"),
}
_AXES_BY_SPELLING = {spelling: axis for axis, spellings in _AXIS_SPELLINGS.items() for spelling in spellings}
_LABEL_NAMES = {
    "subject": ("plant_id", "plant", "tray_id", "tray"),
    "clock": ("captured_at", "time", "timestamp"),
    **{name: (name,) for name in ("experiment", "instrument", "view", "zoom")},
}
_TIME_UNITS_PATTERN = re.compile(
    r"(?P<local>\w+ since +\d+-\d+-\d+(?:[T ]+\d\d?(?::\d\d?){0,2}(?:\.\d+)?)?)(?P<zone>.*)"
)


def get_dimension_names(array: Any) -> tuple[str, ...]:
    """Return the dimension names of a Zarr v2 or v3 `array`; empty unless all its axes are named."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(names) if all(names) else ()


def resolve_axes(
    url: str, array: Any, user_axes: str | None, scan_layout: tuple[Any, list[str]] | None = None
) -> list[str] | None:
    """Name the axes of an array.

    Args:
        url: The group's URL, for error messages.
        array: The Zarr array.
        user_axes: The comma-separated names from `--axes`, if any.
        scan_layout: If `array` is a reference, the array of its scans and that array's axes.

    Returns:
        One name per axis, including `band`, `y` and `x` (a reference may lack `y`); None if `array` is not a cube.
    """
    names = list(get_dimension_names(array))
    if user_axes and not (names and len(names) != user_axes.count(",") + 1):
        user_names = [name.strip() for name in user_axes.split(",")]
        # Capture axes keep the store's names, because its coordinates refer to them.
        names = [
            user_name if user_name in _AXES_BY_SPELLING or not names else names[position]
            for position, user_name in enumerate(user_names)
        ]
    elif scan_layout and not names:
        names = [axis for axis in scan_layout[1] if array.ndim == len(scan_layout[1]) or axis in AXES]
        names = [axis for axis in names if array.ndim > 2 or axis != "y"]
    elif scan_layout:
        scan_axes = dict(zip(get_dimension_names(scan_layout[0]), scan_layout[1], strict=False))
        names = [scan_axes.get(name, "y" if re.search("line|row|scan|_y$", name) else name) for name in names]
        if unknown_axes := [
            name
            for name in names
            if name not in (*_AXES_BY_SPELLING, *scan_layout[1]) and name.removesuffix("s") not in _AXES_BY_SPELLING
        ]:
            raise InputError(f"{url}: {array.basename} has the axis {unknown_axes[0]!r}, which its scans do not have")
    if len(names) != array.ndim:
        raise InputError(
            f"{url}: the {array.ndim} axes of {array.basename or 'its array'} have no names; "
            "list them in order, as in --axes capture,y,x,band"
        )
    axes = [_AXES_BY_SPELLING.get(name.lower().removesuffix("s"), name) for name in names]
    # If there is also an `x` axis, `sample` indexes captures.
    axes = [
        name if axis in AXES and name != axis and axis in names else axis
        for name, axis in zip(names, axes, strict=True)
    ]
    if all(axes.count(axis) == 1 or (scan_layout and axis == "y" and axis not in axes) for axis in AXES):
        return axes
    if scan_layout:
        raise InputError(f"{url}: the axes of {array.basename} are not those of its scans")
    return None


def describe_bands(path: str, group: Any, arrays: dict, array: Any) -> dict[str, Any]:
    """Return the `Description` fields that the store provides: wavelengths in nm, or frame roles and times.

    Args:
        path: The path of `array`, for error messages.
        group: The Zarr group that contains it.
        arrays: All arrays of `group`, by name.
        array: The array of scans.
    """
    attributes = dict(group.attrs) | dict(array.attrs)
    if "role" in arrays:
        roles = [_format_label(role) for role in arrays["role"][:]]
        if not {"fo", "fm"} <= set(roles) <= {"", *FRAME_ROLES}:
            raise InputError(f"{path}: 'role' must contain fo and fm; only {', '.join(FRAME_ROLES)} are valid")
        return {
            "roles": roles,
            "times": _read_unpacked_values(path, arrays["time_s"]).tolist() if "time_s" in arrays else (),
        }

    fields: dict[str, Any] = {}
    band_dimensions = [
        name for name in get_dimension_names(array) if _AXES_BY_SPELLING.get(name.lower().removesuffix("s")) == "band"
    ]
    for name in ("wavelength", "wavelengths", *band_dimensions):
        values = _read_unpacked_values(path, arrays[name]) if name in arrays else np.asarray(attributes.get(name, ()))
        # An axis's coordinate may merely number the bands.
        if values.size and values.dtype.kind in "uif" and not (values.min() <= 1 and (np.diff(values) == 1).all()):
            unit = arrays[name].attrs.get("units") if name in arrays else attributes.get("wavelength_units")
            fields["wavelengths"], fields["flags"] = convert_to_nanometers(path, values.tolist(), str(unit or ""))
            fields["bad_bands"] = [band for band, wavelength in enumerate(fields["wavelengths"]) if wavelength <= 0]
            break
    return fields


def describe_encoding(path: str, array: Any, group_attributes: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the fields of an EncodedCube from the CF attributes of `array`, or else from `group_attributes`."""
    attributes = dict(group_attributes or {}) | dict(array.attrs)
    ignore_value = attributes.get("_FillValue", attributes.get("missing_value", array.fill_value or None))
    if (
        isinstance(ignore_value, str) and len(ignore_value) == 12 and ignore_value.endswith("=")
    ):  # xarray encodes a float as base64 in Zarr v3.
        (ignore_value,) = struct.unpack("<d", base64.b64decode(ignore_value))
    ignore_value = math.nan if ignore_value is None else _parse_numbers(path, "_FillValue", ignore_value)[0]
    return {
        "packing": _read_packing(path, attributes),
        "ignore": ignore_value if math.isfinite(ignore_value) else None,
        "unit": str(array.attrs.get("units", "")),
    }


def _read_packing(path: str, attributes: Mapping[str, Any]) -> Packing:
    gains, offsets = (_parse_numbers(path, name, attributes.get(name) or ()) for name in ("scale_factor", "add_offset"))
    return create_packing(path, gains, offsets)


def _parse_numbers(path: str, name: str, value: Any) -> list[float]:
    """Parse the attribute `name`, which converters write as a number, a list or text."""
    try:
        return np.ravel(value).astype(float).tolist()
    except ValueError, TypeError:
        raise InputError(f"{path}: its attribute {name} must be a number, got {str(value)[:40]!r}") from None


def _read_unpacked_values(path: str, array: Any) -> np.ndarray:
    """Return the values of a coordinate, which may be packed like any CF variable."""
    values, packing = np.asarray(array[...]), _read_packing(f"{path}: {array.basename}", array.attrs)
    return values if packing == NO_PACKING else values * packing.gain[0] + packing.offset[0]


def list_label_arrays(arrays: dict) -> list[str]:
    """Return the names of the coordinates in `arrays` that label captures, such as `plant_id` and `time`."""
    return [name for names in _LABEL_NAMES.values() for name in names if name in arrays]


def create_label_getter(
    group: Any, arrays: dict, array: Any, capture_axes: dict[str, int]
) -> Callable[[tuple], dict[str, str]]:
    """Create a function that returns the labels (subject, time, ...) for a capture's index.

    Args:
        group: The Zarr group, whose attributes apply where there is no coordinate.
        arrays: All arrays of `group`, by name.
        array: The array of scans.
        capture_axes: The length of each axis that indexes captures, by name.
    """
    attributes, columns = dict(group.attrs) | dict(array.attrs), {}
    for label, names in _LABEL_NAMES.items():
        name = next((name for name in names if name in arrays or name in attributes), None)
        if name in arrays:
            coordinate_axes = get_dimension_names(arrays[name]) or tuple(capture_axes)[: arrays[name].ndim]
            if set(coordinate_axes) <= set(capture_axes):
                columns[label] = (
                    [list(capture_axes).index(axis) for axis in coordinate_axes],
                    _decode_coordinate(arrays[name]),
                )
        elif name:
            columns[label] = list(range(min((values := np.array(attributes[name])).ndim, len(capture_axes)))), values

    def get_labels(index: tuple) -> dict[str, str]:
        # During an append, a coordinate may be shorter than its array.
        positions = {label: tuple(index[axis] for axis in axes) for label, (axes, _) in columns.items()}
        available_labels = (
            label for label, position in positions.items() if all(np.less(position, columns[label][1].shape))
        )
        return {
            label: text for label in available_labels if (text := _format_label(columns[label][1][positions[label]]))
        }

    return get_labels


def _decode_coordinate(array: Any) -> np.ndarray:
    units = str(array.attrs.get("units"))
    if " since " not in units:
        return np.asarray(array[...])
    import xarray as xr

    # xarray misreads most spellings of an offset, so only the local time is passed to it.
    match = _TIME_UNITS_PATTERN.fullmatch(units.strip())
    zone = parse_utc_offset(match["zone"]) if match and match["zone"] else None
    if not match or (match["zone"] and not zone):
        raise ValueError(
            f"{array.basename} has the units {units[:80]!r}; expected such as 'hours since 2026-05-04 +02:00'"
        )
    encoding = ("calendar", "scale_factor", "add_offset", "missing_value")
    attributes = {name: array.attrs[name] for name in encoding if name in array.attrs} | {"units": match["local"]}
    values = np.asarray(array[...])
    times = xr.decode_cf(xr.Dataset({"t": ("n", values.ravel(), attributes)}))["t"].to_numpy().reshape(values.shape)
    if zone:
        times = np.subtract(times, np.timedelta64(zone.utcoffset(None)))
    return np.asarray(np.datetime_as_string(times, "s", "UTC" if zone else "naive"))


def _format_label(value: Any) -> str:
    text = value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)
    text = text.removesuffix(".0") if isinstance(value, np.floating) else text
    return "" if text in ("NaT", "nan", "None") else text.strip()
