"""Read a capture from the archive, or from the camera file or Zarr store where it was registered."""

import numpy as np

from ...schemas.capture import FORMAT_1_RGB_DESCRIPTION, RGB_DESCRIPTION, Description
from ...schemas.enums import Modality
from ...schemas.errors import InputError
from ...schemas.records import Capture, Pairing
from ..imaging.cube import CHUNK_BANDS, Block
from ..imaging.reference import Reference
from ..imaging.saturation import has_plateau_at_peak, is_full_scale
from ..readers.references import check_wavelengths
from . import keys
from .arrays import StoredArray
from .count_buffer import BufferedCube, CountBuffer
from .groups import Group
from .registration import RegisteredCube
from .store import Store


def read_registered_chunks(store: Store, attempt_id: int) -> list[str]:
    """Return the keys of the chunks that a registered capture's Zarr array had when it was registered."""
    return Group(store, keys.get_group_key(keys.ARCHIVE, attempt_id)).attributes["chunks"]


class StoredCapture:
    """An archived or registered capture with its paired references, read lazily."""

    def __init__(self, store: Store, capture: Capture, pairing: Pairing, buffer: CountBuffer | None = None) -> None:
        """Open `capture`. `buffer` has those of its counts that its ingest kept in memory."""
        self._store, self._capture, self.pairing = store, capture, pairing
        self.group = Group(store, keys.get_group_key(keys.ARCHIVE, capture.attempt_id))
        # phenomill 0.1.0 did not record that a CropReporter subtracts the background itself.
        legacy_defaults = {
            "dark_corrected": capture.file_attributes.instrument == "cropreporter"
            and capture.modality == Modality.FLUORESCENCE
        }
        self.description = Description.model_validate(legacy_defaults | self.group.attributes["description"])
        if self.description == FORMAT_1_RGB_DESCRIPTION:
            self.description = RGB_DESCRIPTION
        self.peak: float = self.group.attributes["peak"]
        self._stored_counts = (
            self.group["counts"] if capture.locator.is_archived else RegisteredCube(capture, self.group)
        )
        self.counts = BufferedCube(self._stored_counts, buffer) if buffer else self._stored_counts
        # The pass over the plant pixels reads all bands, and only the stored counts can skip tiles.
        is_fully_buffered = buffer is not None and buffer.get_bands(slice(None)) is not None
        self.counts_for_reduction = self.counts if is_fully_buffered else self._stored_counts

    def buffer_bands(self, bands: list[int]) -> None:
        """Keep `bands` in memory, if each separate read of one of them would decode many others."""
        counts = self.counts
        if isinstance(counts, RegisteredCube) and counts.chunk[0] > CHUNK_BANDS:
            (buffer := CountBuffer(counts, bands)).load_bands()
            self.counts = BufferedCube(counts, buffer)
            if buffer.get_bands(slice(None)) is not None:
                self.counts_for_reduction = self.counts

    @property
    def store(self) -> Store:
        """The store that has the capture's archive group."""
        return self._store

    @property
    def is_band_major(self) -> bool:
        """Whether whole bands are cheaper to read than whole lines."""
        counts = self._stored_counts
        return counts.is_band_major if isinstance(counts, RegisteredCube) else counts.shard_shape[0] < counts.shape[0]

    @property
    def block(self) -> Block:
        """The block shape in which the counts are read most efficiently."""
        if isinstance(self._stored_counts, RegisteredCube):
            return self._stored_counts.block
        band_count, line_count, _ = self.counts.chunk
        # 8 bands fit in the CPU cache.
        return Block(band_count * -(-8 // band_count), line_count * -(-64 // line_count), is_cropped=False)

    def _open_reference_group(self, role: str) -> Group | None:
        attempt_id = self.pairing.white_attempt_id if role == Modality.WHITE else self.pairing.dark_attempt_id
        if attempt_id is None:
            return None
        return (
            self.group
            if attempt_id == self._capture.attempt_id
            else Group(self._store, keys.get_group_key(keys.ARCHIVE, attempt_id))
        )

    def read_reference(self, role: str) -> tuple[Reference, Description] | tuple[None, None]:
        """Return the `white` or `dark` reference and the Description that has its exposure, or (None, None)."""
        if self.pairing.error_message:
            raise InputError(self.pairing.error_message)
        if not (group := self._open_reference_group(role)):
            return None, None
        description = (
            self.description if group is self.group else Description.model_validate(group.attributes["description"])
        )
        reference_digest = str(self.pairing.white if role == Modality.WHITE else self.pairing.dark)
        check_wavelengths(
            self._capture.source, role, reference_digest, self.description.wavelengths, description.wavelengths
        )
        mean, maximum = group[f"{role}_summary"][...]
        counts = group[role if role in group.arrays else "counts"]
        return Reference(
            mean, maximum, group.attributes["noise"][role], counts, description.get_packing(role)
        ), description

    def find_plateau(self) -> float | None:
        """Return `peak` if the counts are clipped at that value, and otherwise None."""
        is_clipped = self.group.attributes.get("peak_is_plateau")
        if is_clipped is None:  # phenomill 0.1.0 did not record `peak_is_plateau`.
            is_clipped = is_full_scale(self.peak) or has_plateau_at_peak(self.counts, self.peak)
        return self.peak if is_clipped else None

    def open_reference_counts(self, role: str) -> StoredArray | None:
        """Return the counts of the `white` or `dark` reference, shaped (band, line, x), or None."""
        group = self._open_reference_group(role)
        return group and group[role if role in group.arrays else "counts"]

    def read_provided_mask(self, name: str) -> np.ndarray | None:
        """Return the user's plant `mask` or `stem` mask as a boolean (y, x) array, or None."""
        return self.group[f"given_{name}"][0] > 0 if f"given_{name}" in self.group.arrays else None
