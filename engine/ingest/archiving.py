"""Archive one camera file, or register one capture of a user's Zarr store."""

from dataclasses import dataclass, replace
from functools import partial

from ...schemas.capture import REFERENCE_MODALITIES, Attributes, Locator
from ...schemas.errors import InputError, StorageError
from ...schemas.records import Capture, Pairing, generate_attempt_id
from ..common.hashing import compute_json_digest
from ..common.paths import location_exists
from ..execution.job_runner import run_in_thread
from ..ledger.tasks import JobResult
from ..readers.formats import is_builtin_format, open_scan
from ..readers.scan import IncompleteCaptureError, NotACaptureError, Scan, UnwrittenCaptureError
from ..storage import keys
from ..storage.archive import ArchivedScan, compute_digest_and_peak, write_scan_and_flush
from ..storage.captures import StoredCapture, read_registered_chunks
from ..storage.store import Store
from .fingerprint import compute_fingerprint
from .in_place import predict_known_capture, select_locator
from .jobs import HeaderJob, IngestJob
from .one_pass import create_count_buffer, delete_measurement, measure_new_capture
from .options import apply_labels, parse_json

_HEADER_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class ArchivedCapture:
    """The result of a successful ingest job."""

    capture: Capture  # `capture_id` is empty: the driver resolves whether this is a new capture, revision or copy.
    wavelengths_digest: str | None  # The digest of the user's wavelength list, if the file needed one.
    measurement: JobResult | None = None  # The result of the job's `prediction`.


def archive_capture(store: Store, job: IngestJob) -> ArchivedCapture | InputError:
    """Archive or register the capture of `job` in `store`. On failure, delete the partial archive group.

    If `job` has a `prediction`, the capture is measured while its archive group is flushed to disk.

    Returns:
        The capture, or the `InputError` if the file is invalid or changed during the read. Other errors are raised.
    """
    attempt_id, measurement = generate_attempt_id(), None
    group_key = keys.get_group_key(keys.ARCHIVE, attempt_id)
    try:
        _check_chunks(store, job)
        scan, wavelengths_digest = _open_job_scan(job)
        if confirmed_capture := _confirm_archived_capture(store, job, scan):
            _check_files_unchanged(job)
            return ArchivedCapture(confirmed_capture, wavelengths_digest)
        scan = _restore_deleted_inputs(store, job, scan)
        buffer = job.prediction and create_count_buffer(scan)
        scan = replace(scan, counts=buffer or scan.counts)
        with write_scan_and_flush(store, attempt_id, scan, select_locator(job)) as archived_scan:
            if job.candidate.locator and not archived_scan.peak and not job.previous_capture:
                raise UnwrittenCaptureError(f"{job.candidate.path} contains no data yet")
            _check_files_unchanged(job)
            capture = _create_capture(job, scan, attempt_id, archived_scan)
            if job.prediction and buffer:
                measurement = measure_new_capture(store, job.prediction, capture, buffer)
                if not capture.locator.is_archived:  # Measuring may have read the file again.
                    _check_files_unchanged(job)
        if measurement:  # The next capture reuses these pages. In a virtual machine, new ones cost more than the write.
            store.release_page_cache(group_key)
        return ArchivedCapture(capture, wavelengths_digest, measurement)
    except Exception as error:
        store.delete_tree(group_key)
        if measurement:
            delete_measurement(store, measurement)
        try:
            _check_files_unchanged(job)
        except IncompleteCaptureError as modification_error:
            return modification_error
        if isinstance(error, InputError):
            return error
        raise


def read_headers(store: Store, job: IngestJob) -> ArchivedCapture | InputError:
    """Predict the result of `archive_capture` for `job` from headers only, for a dry run."""
    try:
        scan, wavelengths_digest = _open_job_scan(job)
        if confirmed_capture := _confirm_archived_capture(store, job, scan):
            return ArchivedCapture(confirmed_capture, wavelengths_digest)
        content_digest, attempt_id = compute_json_digest(job.source.path, job.source.fingerprint), generate_attempt_id()
        digests = {name: compute_json_digest(content_digest, name) for name in ("counts", *scan.references)}
        archived_scan = ArchivedScan(Locator(keys.get_group_key(keys.ARCHIVE, attempt_id)), content_digest, digests)
        capture = _create_capture(job, scan, attempt_id, archived_scan)
        return ArchivedCapture(predict_known_capture(job, capture), wavelengths_digest)
    except InputError as error:
        return error


def read_expected_capture(store: Store, job: HeaderJob) -> Capture | None:
    """Return the capture that the headers of a scan describe, or None. All files wait for this, so it times out."""
    try:
        result = run_in_thread(partial(read_headers, store, job.ingest_job)).result(_HEADER_TIMEOUT_SECONDS)
    except Exception:  # The ingest job retries the read, and reports the error.
        return None
    if isinstance(result, InputError) or result.capture.modality in REFERENCE_MODALITIES:
        return None
    return result.capture


def _open_job_scan(job: IngestJob) -> tuple[Scan, str | None]:
    """Return the scan of `job`, and the digest of the user's wavelength list if the reader requested one."""
    list_digests: list[str | None] = [None]

    def select_wavelengths(file_attributes: Attributes) -> tuple[float, ...] | None:
        wavelengths, list_digests[0] = job.wavelength_lists.select_list(
            job.source, apply_labels(file_attributes, job.source)
        )
        return wavelengths

    deleted_roles = _list_deleted_masks(job)
    companions = {role: paths for role, paths in job.candidate.companions.items() if role not in deleted_roles}
    return open_scan(replace(job.candidate, companions=companions), select_wavelengths), list_digests[0]


def _list_deleted_masks(job: IngestJob) -> list[str]:
    return [role for role, path in parse_json(job.source.masks).items() if not location_exists(path)]


def _list_deleted_references(job: IngestJob, scan: Scan) -> list[str]:
    old_capture = job.previous_capture
    if (
        not old_capture
        or old_capture.modality in REFERENCE_MODALITIES
        or (scan.description.scale and not old_capture.is_raw)
    ):
        return []
    return [
        role for role in REFERENCE_MODALITIES if getattr(old_capture, role) and role not in job.candidate.companions
    ]


def _restore_deleted_inputs(store: Store, job: IngestJob, scan: Scan) -> Scan:
    """Add the archived references and masks whose files were deleted to `scan`, if its pixels are unchanged."""
    old_capture = job.previous_capture
    if not (old_capture and (_list_deleted_references(job, scan) or _list_deleted_masks(job))):
        return scan
    if compute_digest_and_peak(scan.counts, scan.is_band_major)[0] != old_capture.pixel_digest:
        return scan
    return _add_archived_inputs(
        StoredCapture(store, old_capture, Pairing(old_capture.capture_id, old_capture.attempt_id)), job, scan
    )


def _add_archived_inputs(stored_capture: StoredCapture, job: IngestJob, scan: Scan) -> Scan:
    deleted_roles, metadata = _list_deleted_references(job, scan), {}
    for name in ("exposures", "gains"):
        stored_values = {
            role: value for role, value in getattr(stored_capture.description, name).items() if role in deleted_roles
        }
        metadata[name] = getattr(scan.description, name) | stored_values
    references = {**scan.references, **{role: stored_capture.group[role] for role in deleted_roles}}
    masks = {
        role: mask.view("u1")
        for role in _list_deleted_masks(job)
        if (mask := stored_capture.read_provided_mask(role)) is not None
    }
    description = scan.description.model_copy(update=metadata)
    return replace(scan, references=references, masks={**scan.masks, **masks}, description=description)


def _confirm_archived_capture(store: Store, job: IngestJob, scan: Scan) -> Capture | None:
    """Return the stored capture with updated attributes if a newer reader would archive the same data.

    No counts are read.
    """
    old_capture = job.previous_capture
    if not old_capture or job.is_corrupt or not job.is_reader_upgrade or list(scan.counts.shape) != old_capture.shape:
        return None
    if not is_builtin_format(job.candidate.format):
        return None
    if not old_capture.locator.is_archived and select_locator(job) != old_capture.locator:
        return None
    try:
        stored_capture = StoredCapture(store, old_capture, Pairing(old_capture.capture_id, old_capture.attempt_id))
        scan = _add_archived_inputs(stored_capture, job, scan)
    except StorageError:  # Archiving again is slower, but does not depend on the corrupt group.
        return None
    # Compare digests, because a NaN in a description does not equal itself.
    if compute_json_digest(scan.description.model_dump(mode="json")) != compute_json_digest(
        stored_capture.description.model_dump(mode="json")
    ):
        return None
    arrays = {"counts": stored_capture.counts} | {
        role: stored_capture.group[role] for role in REFERENCE_MODALITIES if role in stored_capture.group.arrays
    }
    expected_layouts, actual_layouts = (
        {name: (tuple(cube.shape), cube.dtype.name) for name, cube in cubes.items()}
        for cubes in (arrays, {"counts": scan.counts, **scan.references})
    )
    stored_masks = {name.removeprefix("given_") for name in stored_capture.group.arrays if name.startswith("given_")}
    if expected_layouts != actual_layouts or stored_masks != scan.masks.keys():
        return None
    attributes = apply_labels(scan.attributes, job.source)
    return replace(old_capture, file_attributes=scan.attributes, attributes=attributes, is_raw=scan.description.is_raw)


def _check_files_unchanged(job: IngestJob) -> None:
    if compute_fingerprint(replace(job.candidate, file_states={}))[0] != job.source.fingerprint:
        raise IncompleteCaptureError(f"{job.candidate.path} changed while it was being read")


def _check_chunks(store: Store, job: IngestJob) -> None:
    """Raise a StorageError if a registered chunk is missing, since it would be read as the fill value."""
    if (
        job.previous_capture
        and job.candidate.locator
        and not job.is_corrupt
        and not isinstance(job.candidate.error, NotACaptureError)
    ):
        paths = (
            f"{job.candidate.locator.url}/{key}"
            for key in read_registered_chunks(store, job.previous_capture.attempt_id)
        )
        if missing_path := next((path for path in paths if path not in job.candidate.file_states), None):
            raise StorageError(f"{missing_path} is missing, but contained data when it was registered")


def _create_capture(job: IngestJob, scan: Scan, attempt_id: int, archived_scan: ArchivedScan) -> Capture:
    description, digests = scan.description, archived_scan.digests
    previous_paths = {role: [getattr(job.previous_capture, f"{role}_source", None)] for role in REFERENCE_MODALITIES}
    reference_paths = {role: {**previous_paths, **job.candidate.companions}[role][0] for role in scan.references}
    if description.modality in REFERENCE_MODALITIES:
        # Recipes identify a shared reference by this digest, so it must cover every input of its values.
        packing = description.model_dump(include={"packing"}) if description.packing else None
        values_digest = compute_json_digest(digests["counts"], packing) if packing else digests["counts"]
        reference_paths, digests = (
            {description.modality: job.candidate.path},
            digests | {description.modality: values_digest},
        )
    white_digest, dark_digest = (digests[role][:16] if role in digests else None for role in REFERENCE_MODALITIES)
    return Capture(
        capture_id="",
        source=job.candidate.path,
        modality=description.modality,
        attributes=apply_labels(scan.attributes, job.source),
        file_attributes=scan.attributes,
        attempt_id=attempt_id,
        locator=archived_scan.locator,
        shape=list(scan.counts.shape),
        content_digest=archived_scan.content_digest,
        pixel_digest=digests["counts"],
        is_raw=description.is_raw,
        white=white_digest,
        dark=dark_digest,
        white_source=reference_paths.get("white"),
        dark_source=reference_paths.get("dark"),
        white_level=archived_scan.white_level,
    )
