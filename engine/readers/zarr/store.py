"""Reader for a user's Zarr store (v2 or v3), which lists its captures and the chunks of each."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ....schemas.capture import NO_PACKING, REFERENCE_MODALITIES, Description, Locator
from ....schemas.errors import InputError
from ...common.hashing import compute_json_digest
from ...common.paths import FileState, list_files_recursively, location_exists, split_location
from ..file_names import parse_name_attributes
from ..references import check_reference_shape, parse_reference_role
from ..scan import (
    CaptureCandidate,
    IncompleteCaptureError,
    NotACaptureError,
    Scan,
    UnwrittenCaptureError,
    WavelengthProvider,
    check_size,
    require_wavelengths,
)
from ..value_kind import EncodedCube, ValueKind, collect_packings, infer_value_kind
from .coordinates import (
    create_label_getter,
    describe_bands,
    describe_encoding,
    get_dimension_names,
    list_label_arrays,
    resolve_axes,
)
from .cube import AXES, ZarrCube, open_node
from .ome import Pyramid, find_pyramid

MAX_CAPTURES = 5_000_000
MAX_CHUNK_BYTES = 4 << 30
_CHUNK_KEY_PATTERN = re.compile(r"c|(c[./])?[0-9]+([./][0-9]+)*")
_OME_SUFFIX_PATTERN = re.compile(r"(\.ome)?\.zarr(/0|/scale0)?$")  # Converters put a single image in a subgroup.
_PREFERRED_ARRAY_NAMES = ("counts", "raw", "reflectance", "cube", "data", "radiance", "0")


def find_captures(url: str, axes: str | None) -> Iterator[CaptureCandidate]:
    """Yield a candidate for each capture and shared reference of a Zarr store.

    Args:
        url: The path or URL of a group or an array.
        axes: The comma-separated axis names from `--axes`, if any.

    Yields:
        The candidates. An unreadable store gives one candidate with `error` set.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # zarr warns about non-Zarr files in a group.
            node = open_node(url)
            # An array that is passed directly still has its coordinates in the parent group.
            parent, name = split_location(url)
            if hasattr(node, "shape") and any(location_exists(f"{parent}/{key}") for key in ("zarr.json", ".zgroup")):
                candidates = list(_find_group_captures(parent, open_node(parent), axes, name))
            else:
                candidates = list(_find_group_captures(url, node, axes))
        yield from candidates or [
            _create_rejected_candidate(url, NotACaptureError(f"{url} contains no array with the axes band, y and x"))
        ]
    except InputError as error:
        yield _create_rejected_candidate(url, error)
    except (OSError, ValueError, TypeError, KeyError) as error:
        yield _create_rejected_candidate(url, InputError(f"{url} cannot be read as Zarr: {error}"))


def _create_rejected_candidate(path: str, error: InputError) -> CaptureCandidate:
    return CaptureCandidate("zarr", "hyperspectral", path, path, (), error=error)


def _find_group_captures(
    url: str, group: Any, axes: str | None, array_name: str | None = None, pyramid: Pyramid | None = None
) -> Iterator[CaptureCandidate]:
    """Yield the candidates of `group` and its subgroups, or only those of `array_name`.

    `pyramid` describes the enclosing OME-Zarr image, if any, with its levels as URLs.
    """
    arrays = {"": group} if hasattr(group, "shape") else dict(group.arrays())
    if not (array_name or pyramid) and (declared_pyramid := find_pyramid(group)):
        pyramid = replace(declared_pyramid, levels=tuple(f"{url}/{level}" for level in declared_pyramid.levels))
    roles = {
        name: role
        for name in sorted(arrays)
        if (role := "dark" if name.lower() == "black" else parse_reference_role(name))
    }
    references = {role: name for name, role in roles.items()}
    image_names = (
        [array_name] if array_name else [name for name in sorted(arrays) if arrays[name].ndim > 2 and name not in roles]
    )
    if pyramid:
        # A level is an array in OME-Zarr, and a group of variables in xarray's pyramids.
        for name in [name for name in image_names if pyramid.levels[0] not in (url, f"{url}/{name}")]:
            image_names.remove(name)
            path = f"{url}/{name}"
            yield _create_rejected_candidate(
                path, NotACaptureError(f"{path} is a reduced level or a label image of {pyramid.levels[0]}")
            )
        axes = axes or ",".join(pyramid.axes)
    cubes = {
        name: cube_axes
        for name in image_names
        if name not in roles and (cube_axes := resolve_axes(url, arrays[name], axes))
    }
    # Arrays of one shape are variants of the same scans.
    preference_order = _PREFERRED_ARRAY_NAMES if "white" in references else ("reflectance", *_PREFERRED_ARRAY_NAMES)
    selected_names = {}
    for name in sorted(
        cubes, key=lambda name: preference_order.index(name) if name in preference_order else len(preference_order)
    ):
        selected_names.setdefault(arrays[name].shape if name in preference_order else name, name)
    for name in selected_names.values():
        if len(selected_names) > 1:
            stem = f"{url}/{name}"
        else:
            stem = _OME_SUFFIX_PATTERN.sub("", url) if pyramid else url.removesuffix(".zarr")
        captures = list(_find_array_captures(url, group, arrays, name, cubes[name], references, stem))
        if pyramid and len(captures) == 1:  # Its time and depth axes have length 1.
            captures[0].name = stem
        yield from captures
    for _, member in sorted(group.groups(), key=lambda item: item[0]) if "" not in arrays and not array_name else ():
        member_url = f"{url}/{member.basename}"
        yield from _find_group_captures(member_url, open_node(member_url), axes, pyramid=pyramid)


def _find_array_captures(
    url: str, group: Any, arrays: dict, name: str, axes: list[str], references: dict[str, str], stem: str
) -> Iterator[CaptureCandidate]:
    array, path = arrays[name], f"{url}/{name}".rstrip("/")
    capture_axes = {axis: size for axis, size in zip(axes, array.shape, strict=True) if axis not in AXES}
    if np.prod([*capture_axes.values()], dtype=float) > MAX_CAPTURES:
        raise InputError(f"{path} exceeds the limit of {MAX_CAPTURES:,} captures per array")
    if np.prod(array.chunks, dtype=float) * array.dtype.itemsize > MAX_CHUNK_BYTES:
        raise InputError(f"{path}: its chunks exceed the limit of {MAX_CHUNK_BYTES >> 30} GB")
    band_fields = describe_bands(path, group, arrays, array)
    modality = "fluorescence" if band_fields.get("roles") else "hyperspectral"
    get_labels, chunks = create_label_getter(group, arrays, array, capture_axes), _ChunkIndex(path, array, axes)
    encodings = {"scan": describe_encoding(path, array, group.attrs)}
    encodings |= {
        role: describe_encoding(f"{url}/{other_name}", arrays[other_name]) for role, other_name in references.items()
    }

    dedicated_references = {}
    common_details: dict[str, Any] = {
        "bands": band_fields,
        "encodings": encodings,
        "about": _digest_metadata(band_fields, encodings),
    }
    coordinates = {
        other_name: _ChunkIndex(
            f"{url}/{other_name}",
            arrays[other_name],
            list(get_dimension_names(arrays[other_name]) or capture_axes)[: arrays[other_name].ndim],
        )
        for other_name in list_label_arrays(arrays)
    }
    for role, other_name in references.items() if modality == "hyperspectral" else ():
        reference_axes = resolve_axes(url, arrays[other_name], None, scan_layout=(array, axes)) or []
        stored_chunks = _ChunkIndex(f"{url}/{other_name}", arrays[other_name], reference_axes)
        if capture_axes.keys().isdisjoint(reference_axes):
            states = stored_chunks.get_states({})
            common_details[role] = shared_locator = Locator(url, other_name, [], ",".join(reference_axes))
            location, details = f"{url}/{other_name}", {"encodings": {role: encodings[role]}}
            yield CaptureCandidate(
                "zarr",
                role,
                location,
                location,
                tuple(states),
                locator=shared_locator,
                file_states=states,
                details=details,
            )
        else:
            dedicated_references[role] = other_name, reference_axes, stored_chunks
            if other_name.lower() == "black":  # Reader version 1 stored these as captures, which ingest has to retract.
                yield _create_rejected_candidate(
                    f"{url}/{other_name}",
                    NotACaptureError(f"{url}/{other_name} contains the dark references of {path}"),
                )
    for index in product(*map(range, capture_axes.values())):
        capture_position, suffix = (
            dict(zip(capture_axes, index, strict=True)),
            f"#{','.join(map(str, index))}" if index else "",
        )
        states = chunks.get_states(capture_position)
        details = common_details | {
            "coordinates": {
                other_name: bool(stored_chunks.get_states(capture_position))
                for other_name, stored_chunks in coordinates.items()
            }
        }
        companions = {
            role: stored_chunks.get_states(capture_position)
            for role, (_, _, stored_chunks) in dedicated_references.items()
        }
        for role, (other_name, reference_axes, _) in dedicated_references.items():
            details[role] = Locator(
                url,
                other_name,
                [capture_position[axis] for axis in reference_axes if axis in capture_position],
                ",".join(reference_axes),
            )
        yield CaptureCandidate(
            "zarr",
            modality,
            path + suffix,
            stem + suffix,
            tuple(states),
            {role: tuple(files) for role, files in companions.items()},
            None if states else UnwrittenCaptureError(f"{path}{suffix} has no chunks yet"),
            get_labels(index),
            locator=Locator(url, name, list(index), ",".join(axes)),
            file_states=states | {file: state for files in companions.values() for file, state in files.items()},
            details=details,
        )


def _digest_metadata(band_fields: dict[str, Any], encodings: dict[str, dict[str, Any]]) -> str:
    """Return a digest of the store's band and encoding metadata. Default values are left out."""
    packings = {
        role: fields["packing"].model_dump() for role, fields in encodings.items() if fields["packing"] != NO_PACKING
    }
    encoding_metadata = {
        "ignore": encodings["scan"]["ignore"],
        "unit": encodings["scan"]["unit"] or None,
        "packing": packings or None,
    }
    return compute_json_digest(
        band_fields | {name: value for name, value in encoding_metadata.items() if value is not None}
    )


class _ChunkIndex:
    """An array's stored chunks or shards, by their position along the axes that index captures."""

    def __init__(self, path: str, array: Any, axes: list[str]) -> None:
        sizes = array.shards or array.chunks
        self._capture_axes = [
            (axis_index, axis, sizes[axis_index]) for axis_index, axis in enumerate(axes) if axis not in AXES
        ]
        self._states_by_position: dict[tuple, dict[str, FileState]] = defaultdict(dict)
        for key, state in sorted(list_files_recursively(path).items()):
            chunk_position = re.findall("[0-9]+", key)
            if _CHUNK_KEY_PATTERN.fullmatch(key) and (len(chunk_position) == len(axes) or not axes):
                self._states_by_position[
                    tuple(int(chunk_position[axis_index]) for axis_index, *_ in self._capture_axes)
                ][f"{path}/{key}"] = state

    def get_states(self, capture_position: dict[str, int]) -> dict[str, FileState]:
        return self._states_by_position.get(
            tuple(capture_position.get(axis, 0) // size for _, axis, size in self._capture_axes), {}
        )


def open_capture(candidate: CaptureCandidate, get_wavelengths: WavelengthProvider) -> Scan:
    """Open a capture or a shared reference in place.

    Args:
        candidate: A result of `find_captures`.
        get_wavelengths: Supplies wavelengths in nm if the store has none.

    Returns:
        The scan, with counts of shape (band, y, x).
    """
    assert candidate.locator is not None
    url = candidate.locator.url
    keys = tuple(file[len(url) + 1 :] for file in candidate.list_files())
    counts, attributes = ZarrCube(candidate.locator, keys), parse_name_attributes(candidate.stem, "zarr")
    check_size(candidate.path, *counts.shape)
    if counts.dtype.kind not in "uif":
        raise InputError(f"{candidate.path}: the dtype is {counts.dtype}, expected integers or floats")
    if candidate.modality in REFERENCE_MODALITIES:
        packing = collect_packings(
            {candidate.modality: EncodedCube(counts, **candidate.details["encodings"][candidate.modality])}
        )
        return Scan(counts, Description(modality=candidate.modality, packing=packing), attributes)
    description_fields = dict(candidate.details["bands"])
    if candidate.modality == "hyperspectral" and not description_fields.get("wavelengths"):
        description_fields["wavelengths"] = require_wavelengths(
            candidate.path, counts.shape[0], get_wavelengths(attributes)
        )
    if (coordinate_count := len(description_fields.get("wavelengths") or description_fields["roles"])) != counts.shape[
        0
    ]:
        raise InputError(f"{candidate.path} has {counts.shape[0]} bands, but its coordinates list {coordinate_count}")

    def open_reference(role: str) -> EncodedCube | None:
        locator = candidate.details.get(role)
        return locator and EncodedCube(ZarrCube(locator, keys), **candidate.details["encodings"][role])

    cube = EncodedCube(counts, **candidate.details["encodings"]["scan"])
    value_kind, references = ValueKind(None, cube.packing), {}
    if candidate.modality == "hyperspectral":
        name = candidate.locator.array
        description_text = str(counts.attributes.get("long_name") or counts.attributes.get("standard_name"))
        # The store's white reference applies to its scans, unless they are already reflectance.
        has_dedicated_white = "white" in candidate.details and "refl" not in name.lower()
        value_kind = infer_value_kind(
            cube, name, description_text, lambda: open_reference("white"), has_dedicated_white
        )
    for role in REFERENCE_MODALITIES:
        if role in candidate.companions and value_kind.is_raw and (reference := open_reference(role)):
            if not candidate.companions[role]:
                raise IncompleteCaptureError(f"{candidate.path}: its {role} reference has no chunks yet")
            check_reference_shape(
                candidate.path, role, candidate.details[role].array, counts.shape, reference.counts.shape
            )
            references[role] = reference
    description_fields |= {
        "modality": candidate.modality,
        "ignore": cube.ignore,
        "flags": [*description_fields.get("flags", ()), *value_kind.flags],
    }
    description = Description.model_validate(description_fields | value_kind.get_description_fields(references))
    reference_counts = {role: reference.counts for role, reference in references.items()}
    return Scan(
        counts,
        description,
        attributes,
        counts.chunk[0] <= 16,
        reference_counts,
        chunk_keys=keys[: len(candidate.files)],
    )
