"""Discovery of ENVI file pairs, and grouping of the variants (raw, radiance, reflectance) of one scan."""

import re
from collections.abc import Iterator

from ..listing import Listing
from ..references import group_references
from ..scan import CaptureCandidate

_UNAMBIGUOUS_EXTENSIONS = (".raw", ".bil", ".bip", ".bsq", ".hyspex", ".cube")
BINARY_EXTENSIONS = (*_UNAMBIGUOUS_EXTENSIONS, ".dat", ".img", ".bin", ".float", ".sli", ".spec")
# Discovered only so that the error can name the file.
_COMPRESSED_EXTENSIONS = tuple(f"{extension}.gz" for extension in ("", *BINARY_EXTENSIONS))
_HEADWALL_PATTERN = re.compile(r"(raw|data)(?:_0|(_\d+))?(_rd)?(_rf)?")
# The suffix that Resonon software appends for a processing step.
_PROCESSING_STEP = r"-(?:Radiance Conversion|Georectify|Convert Radiance|Correct from|cube-to-spec).*"
_VARIANT_SUFFIX = r"[_-](?i:raw|refl|reflectance|radiance)"  # At the end of the name, or before the date.
_VARIANT_PATTERN = re.compile(
    rf"(REFLECTANCE_)?(.+?)(?:({_VARIANT_SUFFIX}|[_-]Data|{_PROCESSING_STEP})([_-](?:19|20)\d\d[-_.]?\d\d.+)?)?",
    re.DOTALL,
)
# The ranks of a scan's variants; the lowest is archived. Counts with a white reference can be recalibrated.
RANK_CALIBRATABLE, RANK_REFLECTANCE, RANK_COUNTS, RANK_RADIANCE, RANK_NO_PIXELS = range(5)


def _get_stem(name: str) -> str:
    """Return `name` without its extensions: `a.hdr`, `a.bil` and `a.bil.hdr` all give `a`."""
    base_name = name[:-4] if name.lower().endswith(".hdr") else name
    return base_name.rpartition(".")[0] if base_name.lower().endswith(BINARY_EXTENSIONS) else base_name


def find_captures(directory: Listing) -> Iterator[CaptureCandidate]:
    """Yield a candidate for each ENVI scan and shared reference in `directory`, including incomplete pairs."""
    pairs: dict[str, tuple[str, ...]] = {}
    for name in directory.filter_by_extension(".hdr"):
        binary_path = directory.find_file(name[:-4], ("", *BINARY_EXTENSIONS)) or directory.find_file(
            name[:-4], _COMPRESSED_EXTENSIONS
        )
        pairs[name] = (directory.join(name), binary_path) if binary_path else (directory.join(name),)
    paired_paths = {files[-1] for files in pairs.values()}
    pairs |= {
        name: (path,)
        for name in directory.filter_by_extension(*_UNAMBIGUOUS_EXTENSIONS)
        if (path := directory.join(name)) not in paired_paths
    }
    stems = ((_get_stem(name), files) for name, files in pairs.items())
    for candidate in group_references("envi", "hyperspectral", directory, stems):
        if candidate.modality == "hyperspectral" and not candidate.error:
            _assign_variant(candidate, directory)
        yield candidate


def _assign_variant(candidate: CaptureCandidate, directory: Listing) -> None:
    """Set the `name` that all variants of the scan share, and the rank of `candidate` among them."""
    stem, companions = candidate.stem, candidate.companions
    if (match := _HEADWALL_PATTERN.fullmatch(stem)) and _is_headwall(directory):
        name = directory.path + (match[2] or "")
        variant_text = "refl" if match[4] or match[1] == "data" else match[3] and "radiance"
        if settings_path := directory.find_file("settings.txt"):
            companions = {**companions, "settings": (settings_path,)}
    elif candidate.path.lower().endswith("_rad.cube.hdr"):  # Surface Optics.
        name, variant_text = candidate.name[:-4], "radiance"
    elif match := _VARIANT_PATTERN.fullmatch(stem):
        # Specim keeps the counts in capture/ and the reflectance in results/.
        scan_directory = directory.parent if directory.name in ("capture", "results") else directory.path
        name, variant_text = f"{scan_directory}/{match[2]}{match[4] or ''}", f"{match[1]} {match[3]}".lower()
    else:
        return
    if len(candidate.files) < 2 or candidate.path.lower().endswith(".spec.hdr"):
        rank = RANK_NO_PIXELS
    elif variant_text and ("refl" in variant_text or "correct" in variant_text):
        rank = RANK_REFLECTANCE
    elif variant_text and "radiance" in variant_text:
        rank = RANK_RADIANCE
    else:
        rank = RANK_CALIBRATABLE if "white" in companions or candidate.shared_white_files else RANK_COUNTS
    candidate.name, candidate.variant_rank, candidate.companions = name, rank, companions


def _is_headwall(directory: Listing) -> bool:
    marker_files = ("settings.txt", "frameIndex.txt", "frameIndex_0.txt", "whiteReference.hdr")
    return any(map(directory.find_file, marker_files)) or all(map(directory.find_file, ("raw.hdr", "data.hdr")))
