"""Reader for TIFF stacks of fluorescence frames or, with the user's wavelengths, of spectral bands."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, Literal

import numpy as np
import tifffile

from ...schemas.capture import REFERENCE_MODALITIES, Description
from ...schemas.errors import InputError, PhenomillError
from ..common.paths import is_url, open_binary_file, read_bytes, split_location
from ..imaging.cube import Cube
from . import rgb
from .file_names import parse_name_attributes
from .frame_roles import describe_frames
from .listing import Listing
from .references import check_reference_shape, group_references
from .scan import (
    MAX_BANDS,
    CaptureCandidate,
    IncompleteCaptureError,
    NotACaptureError,
    PagedCube,
    Scan,
    WavelengthProvider,
    check_size,
)
from .value_kind import EncodedCube, collect_packings, create_packing, infer_value_kind

MAX_PAGE_BYTES = 4 << 30  # A page is decoded whole.
_GDAL_COEFFICIENT_PATTERN = re.compile(r'sample="(\d{1,5})" role="(scale|offset)">([^<]*)<')


class _PhotographError(NotACaptureError):
    """The file has the layout of a photograph, so it is neither a stack nor a reference."""


def find_captures(directory: Listing) -> Iterator[CaptureCandidate]:
    """Yield a candidate for each TIFF scan and shared reference in `directory`, with its frame table, if any."""
    stems = (
        (name.rpartition(".")[0], (directory.join(name),)) for name in directory.filter_by_extension(".tif", ".tiff")
    )
    for candidate in group_references("tiff", "fluorescence", directory, stems):
        table_path = directory.find_file(f"{candidate.stem}.frames.csv") or directory.find_file("frames.csv")
        if table_path and candidate.modality != "white":  # With a frame table, dark.tif is a dark-adapted plant.
            candidate = replace(
                candidate, modality="fluorescence", companions={**candidate.companions, "frames": (table_path,)}
            )
        yield candidate


@contextmanager
def _open_file(path: str, content: bytes | None) -> Iterator[Any]:
    with open_binary_file(path) if content is None else io.BytesIO(content) as file:
        try:
            yield file
        except PhenomillError:
            raise
        except Exception as error:  # A corrupt file can raise any exception in the decoder.
            raise IncompleteCaptureError(f"{path} is corrupt, truncated or not a TIFF file: {error}") from None


def open_capture(candidate: CaptureCandidate, get_wavelengths: WavelengthProvider) -> Scan:
    """Open a TIFF stack.

    Args:
        candidate: A result of `find_captures`.
        get_wavelengths: Supplies the user's wavelengths in nm.

    Returns:
        A hyperspectral scan if there is one wavelength per page and no frame table or protocol, an rgb scan
            if the file is a color image, else a fluorescence scan.
    """
    attributes = parse_name_attributes(candidate.stem, "tiff")
    if candidate.modality in REFERENCE_MODALITIES:
        cube, _ = _open_stack(candidate.path)
        description = Description(modality=candidate.modality, packing=collect_packings({candidate.modality: cube}))
        return Scan(cube.counts, description, attributes, is_band_major=True)
    frame_table = candidate.companions.get("frames", ("",))[0]
    has_dedicated_table = split_location(frame_table)[1].lower() == f"{candidate.stem}.frames.csv".lower()
    try:
        cube, color_layout = _open_stack(candidate.path, is_described=has_dedicated_table)
    except _PhotographError:
        return rgb.open_capture(candidate, get_wavelengths)
    counts = cube.counts
    wavelengths = None if frame_table or candidate.protocol else get_wavelengths(attributes)
    if not wavelengths or len(wavelengths) != counts.shape[0]:
        if color_layout and not (frame_table or candidate.protocol):
            if color_layout == "image" and "white" not in candidate.companions:
                return rgb.open_capture(candidate, get_wavelengths)
            raise NotACaptureError(
                f"{candidate.path} is tagged as a color image; if its {counts.shape[0]} channels are frames or bands, "
                "put a frame table beside it or list them in --wavelengths"
            )
        if "white" in candidate.companions:
            raise InputError(
                f"{candidate.path} has a white reference, so list its {counts.shape[0]} bands in --wavelengths"
            )
        # A leaf's spectrum can resemble a fluorescence induction curve.
        description = describe_frames(
            candidate, counts, allow_curve_inference=not (wavelengths or candidate.shared_white_files)
        )
        encoding = {"ignore": cube.ignore, "packing": collect_packings({"scan": cube})}
        return Scan(counts, description.model_copy(update=encoding), attributes, is_band_major=True)
    white_files = candidate.companions.get("white") or candidate.shared_white_files
    value_kind = infer_value_kind(
        cube,
        candidate.stem,
        "",
        lambda: _open_stack(white_files[0], is_described=True)[0] if white_files else None,
        "white" in candidate.companions,
    )
    roles = [role for role in REFERENCE_MODALITIES if role in candidate.companions and value_kind.is_raw]
    references = {role: _open_stack(candidate.companions[role][0], is_described=True)[0] for role in roles}
    for role, reference in references.items():
        check_reference_shape(
            candidate.path, role, split_location(candidate.companions[role][0])[1], counts.shape, reference.counts.shape
        )
    description = Description(
        modality="hyperspectral",
        wavelengths=wavelengths,
        ignore=cube.ignore,
        flags=value_kind.flags,
        **value_kind.get_description_fields(references),
    )
    reference_counts = {role: reference.counts for role, reference in references.items()}
    return Scan(counts, description, attributes, is_band_major=True, references=reference_counts)


def open_counts(files: tuple[str, ...], modality: str) -> Cube:
    """Return the counts (band, y, x) of the capture `files[0]` of `modality`, without loading them."""
    if modality == "rgb":
        return rgb.open_counts(files, modality)
    return _open_stack(files[0], is_described=True)[0].counts


def _open_stack(path: str, is_described: bool = False) -> tuple[EncodedCube, Literal["image", "ambiguous"] | None]:
    """Return the stack, and whether its layout is that of a color `image`, is `ambiguous`, or is neither.

    Writers tag the channels of one page as RGB by default. A file with the layout of a photograph (interleaved
    channels of up to 8 bits) is accepted as a stack only if `is_described` is True.
    """
    content = read_bytes(path) if is_url(path) else None  # Avoids one request per small tifffile read.
    with _open_file(path, content) as handle:
        tiff_file = tifffile.TiffFile(handle)
        first_page = tiff_file.pages.first
        if first_page.nbytes > MAX_PAGE_BYTES:
            raise InputError(
                f"{path}: a page of {first_page.nbytes:,} bytes exceeds the limit of {MAX_PAGE_BYTES >> 30} GB"
            )
        check_size(path, len(tiff_file.pages), first_page.imagelength, first_page.imagewidth)
        pages = list(tiff_file.pages[:MAX_BANDS])
        # tifffile stops silently at a page offset beyond the end of the file.
        tiff_file.filehandle.seek(tiff_file.pages.next_page_offset or 0)
        if tiff_file.filehandle.read(tiff_file.tiff.offsetsize) != bytes(tiff_file.tiff.offsetsize):
            raise IncompleteCaptureError(f"{path} is truncated or still being copied: it ends after {len(pages)} pages")
        # GDAL and libvips write all bands into one page.
        is_multichannel = first_page.samplesperpixel > 1 and (
            len(pages) == 1 or pages[1].shape != first_page.shape or first_page.samplesperpixel > 4
        )
        is_gray = first_page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        may_be_color = is_multichannel and (
            first_page.samplesperpixel == 2 or (first_page.samplesperpixel <= 4 and not is_gray)
        )
        is_interleaved = first_page.axes.endswith("S")
        is_palette = len(pages) == 1 and first_page.photometric == tifffile.PHOTOMETRIC.PALETTE
        if is_palette or (may_be_color and first_page.bitspersample <= 8 and is_interleaved and not is_described):
            raise _PhotographError(f"{path} is a color image, not a stack of grayscale frames")
        if first_page.dtype is None or not (is_multichannel or (len(pages) > 1 and len(first_page.shape) == 2)):
            raise NotACaptureError(f"{path} is a single image or a color image, not a stack of grayscale frames")
        # tifffile tags a stack of three or four frames as planar RGB, so a planar file needs more evidence.
        is_image = first_page.samplesperpixel >= 3 and (
            first_page.dtype.name in ("uint8", "uint16")
            if is_interleaved
            else (first_page.samplesperpixel, first_page.dtype.name) == (3, "uint8")
        )
        gdal_metadata, no_data = (first_page.tags.valueof(name) for name in ("GDAL_METADATA", "GDAL_NODATA"))
        if not is_multichannel and any(
            (other_page.shape, other_page.dtype) != (first_page.shape, first_page.dtype) for other_page in pages
        ):
            raise InputError(f"{path}: its pages differ in size or bit depth")
    shape = (
        first_page.samplesperpixel if is_multichannel else len(pages),
        first_page.imagelength,
        first_page.imagewidth,
    )
    check_size(path, *shape)

    def read_page(page_index: int) -> np.ndarray:
        with _open_file(path, content) as handle:
            tiff_file = tifffile.TiffFile(handle)
            tiff_file.filehandle.seek(pages[page_index].offset)
            return tifffile.TiffPage(tiff_file, index=page_index).asarray(maxworkers=1)

    read_bands = cache(lambda: np.moveaxis(read_page(0), first_page.axes.index("S"), 0))
    counts = PagedCube(
        shape, first_page.dtype.newbyteorder("="), (lambda band: read_bands()[band]) if is_multichannel else read_page
    )
    cube = _describe_encoding(path, counts, str(gdal_metadata or ""), str(no_data or "nan"))
    return cube, ("image" if is_image else "ambiguous") if may_be_color else None


def _describe_encoding(path: str, counts: PagedCube, gdal_metadata: str, no_data: str) -> EncodedCube:
    """Return `counts` with the scale, the offset and the no-data value of GDAL's tags."""
    coefficients = {"scale": [1.0] * counts.shape[0], "offset": [0.0] * counts.shape[0]}
    try:
        for band, role, text in _GDAL_COEFFICIENT_PATTERN.findall(gdal_metadata):
            coefficients[role][int(band)] = float(text)
        ignore_value = float(no_data)
    except (ValueError, IndexError) as error:
        raise InputError(f"{path}: its GDAL scale, offset or no-data value is invalid: {error}") from None
    packing = create_packing(path, coefficients["scale"], coefficients["offset"])
    return EncodedCube(counts, packing, ignore=ignore_value if math.isfinite(ignore_value) else None)
