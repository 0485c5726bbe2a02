"""A newer reader version corrects what an older one stored, and reads no pixels where nothing differs."""

import shutil
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
import xarray as xr
from conftest import ALL_TRAITS_QUERY, get_computed_counts
from support.ingest import get_capture_ids, in_process_ingest, list_archive_groups, run_ingest, write_small_scan  # noqa: F401
from support.scans import VNIR, simulate_scan, write_envi
from zarr.storage import LocalStore

from phenomill.engine.query.status import get_status
from phenomill.engine.readers import references
from phenomill.engine.readers.envi import reader
from phenomill.engine.readers.envi.cube import EnviCube
from phenomill.engine.readers.file_names import apply_time
from phenomill.engine.readers.formats import READER_VERSIONS, CaptureFinder
from phenomill.engine.readers.scan import CaptureCandidate, NotACaptureError
from phenomill.engine.readers.zarr import store
from phenomill.engine.readers.zarr.cube import ZarrCube
from phenomill.engine.simulate import cameras
from phenomill.schemas.errors import InputError

pytestmark = [
    pytest.mark.usefixtures("in_process_ingest"),
    pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning"),
]
SCAN_NAME = "P1_2026-05-04_22-00-00"
SCENE, CUBE = simulate_scan(shape=(64, 48))


@pytest.fixture(autouse=True)
def reset_versions(monkeypatch):
    """Each test starts as the first release, whose fingerprints have no version."""
    for name in READER_VERSIONS:
        monkeypatch.setitem(READER_VERSIONS, name, 1)


def upgrade_readers():
    READER_VERSIONS.update({name: version + 1 for name, version in READER_VERSIONS.items()})


def patch_envi_reader(monkeypatch, transform):
    open_scan = reader.open_capture
    monkeypatch.setattr(
        reader, "open_capture", lambda candidate, get_wavelengths: transform(open_scan(candidate, get_wavelengths))
    )


def create_raiser(error):
    def raise_error(*_):
        raise error

    return raise_error


def write_zarr(path, **arrays):
    variables = {name: (("wavelength", "y", "x"), values) for name, values in arrays.items()}
    xr.Dataset(variables, {"wavelength": VNIR}).to_zarr(LocalStore(path))


def test_ingest_reads_only_headers_when_upgrade_changes_nothing(project_fixture, monkeypatch):
    write_small_scan(project_fixture.camera, SCAN_NAME)
    write_small_scan(project_fixture.camera, "cleared", seed=1)
    write_envi(project_fixture.camera / "white.hdr", CUBE.white, VNIR, extra="data ignore value = nan")
    write_zarr(project_fixture.camera / "P2.zarr", counts=CUBE.counts)
    run_ingest(project_fixture)
    for path in project_fixture.camera.glob("*REF_cleared*"):
        path.unlink()
    groups, captures = (
        list_archive_groups(project_fixture),
        project_fixture.fetch_rows("FROM _latest_capture ORDER BY seq"),
    )
    upgrade_readers()
    for cube in (EnviCube, ZarrCube):
        monkeypatch.setattr(cube, "__getitem__", create_raiser(AssertionError("pixels were read")))
    summary = run_ingest(project_fixture)
    assert (summary.counts, summary.notes) == ({"unchanged": 4}, [])
    assert (list_archive_groups(project_fixture), project_fixture.fetch_rows("FROM _latest_capture ORDER BY seq")) == (
        groups,
        captures,
    )
    ledger_size = project_fixture.fetch_rows("SELECT count(*) FROM _ledger")
    monkeypatch.setattr(reader, "open_capture", create_raiser(AssertionError("a header was read")))
    assert run_ingest(project_fixture).counts == {"unchanged": 4}
    assert project_fixture.fetch_rows("SELECT count(*) FROM _ledger") == ledger_size


@pytest.mark.parametrize("is_in_source", [True, False])
def test_ingest_revises_and_recomputes_when_description_differs(project_fixture, monkeypatch, tmp_path, is_in_source):
    write_small_scan(directory := project_fixture.camera if is_in_source else tmp_path / "elsewhere", SCAN_NAME)

    def corrupt_metadata(scan):
        description = scan.description.model_copy(update={"wavelengths": tuple(VNIR + 4)})
        return replace(scan, description=description, attributes=apply_time(scan.attributes, datetime(2026, 1, 1)))

    with monkeypatch.context() as patch:
        patch_envi_reader(patch, corrupt_metadata)
        run_ingest(project_fixture, directory)
    project_fixture.process_sources()
    capture_id = get_capture_ids(project_fixture)["P1"]
    assert project_fixture.fetch_rows("SELECT min(wavelength) FROM spectra") == [(404,)]
    upgrade_readers()
    assert get_computed_counts(project_fixture.process_sources()) == {
        "revised": 1,
        "mask": 1,
        "features": 1,
        "traits": 1,
    }
    assert project_fixture.fetch_rows("SELECT capture_id, month(captured_at) FROM captures") == [(capture_id, 5)]
    assert project_fixture.fetch_rows("SELECT min(wavelength) FROM spectra") == [(400,)]
    assert get_computed_counts(project_fixture.process_sources()) == {}


def test_ingest_corrects_time_without_reading_pixels(project_fixture, monkeypatch):
    write_small_scan(project_fixture.camera, SCAN_NAME)
    run_ingest(project_fixture)
    capture_id = get_capture_ids(project_fixture)["P1"]
    upgrade_readers()
    patch_envi_reader(
        monkeypatch, lambda scan: replace(scan, attributes=apply_time(scan.attributes, datetime(2026, 6, 1)))
    )
    monkeypatch.setattr(EnviCube, "__getitem__", create_raiser(AssertionError("pixels were read")))
    assert get_computed_counts(run_ingest(project_fixture)) == {"corrected": 1}
    assert project_fixture.fetch_rows("SELECT capture_id, month(captured_at) FROM captures") == [(capture_id, 6)]
    assert len(list_archive_groups(project_fixture)) == 1


@pytest.mark.parametrize("error", [NotACaptureError("it is a preview"), InputError("it is unsupported")])
def test_ingest_retries_ignored_and_quarantined_files(project_fixture, monkeypatch, error):
    write_small_scan(project_fixture.camera, SCAN_NAME)
    with monkeypatch.context() as patch:
        patch.setattr(reader, "open_capture", create_raiser(error))
        for _ in range(3):
            run_ingest(project_fixture)
    assert "new" not in run_ingest(project_fixture).counts
    upgrade_readers()
    assert get_computed_counts(run_ingest(project_fixture)) == {"new": 1}


@pytest.mark.parametrize("error", [NotACaptureError("it is a preview"), InputError("its scale is unsupported")])
def test_ingest_retracts_rejected_capture_until_reader_accepts_it(project_fixture, monkeypatch, error):
    write_small_scan(project_fixture.camera, SCAN_NAME)
    project_fixture.process_sources()
    values, capture_ids, groups = (
        project_fixture.fetch_rows(ALL_TRAITS_QUERY),
        get_capture_ids(project_fixture),
        list_archive_groups(project_fixture),
    )
    upgrade_readers()
    with monkeypatch.context() as patch:
        patch.setattr(reader, "open_capture", create_raiser(error))
        assert project_fixture.process_sources().counts["retracted"] == 1
        assert "retracted" not in project_fixture.process_sources().counts
    for view in ("traits", "spectra", "provenance", "calibrations", "captures WHERE status <> 'failed'"):
        assert project_fixture.fetch_rows(f"FROM {view}") == []
    (retraction,) = get_status(project_fixture.project.snapshot()).retracted_captures
    assert str(error) in retraction["reason"]
    upgrade_readers()
    assert get_computed_counts(project_fixture.process_sources()) == {"included": 1}
    assert (project_fixture.fetch_rows(ALL_TRAITS_QUERY), get_capture_ids(project_fixture)) == (values, capture_ids)
    assert list_archive_groups(project_fixture) == groups


def test_ingest_keeps_capture_on_io_error_during_upgrade(project_fixture, monkeypatch):
    write_small_scan(project_fixture.camera, SCAN_NAME)
    run_ingest(project_fixture)
    upgrade_readers()
    with monkeypatch.context() as patch:
        patch.setattr(reader, "open_capture", create_raiser(PermissionError("denied")))
        assert get_computed_counts(run_ingest(project_fixture)) == {"failed": 1}
    monkeypatch.setattr(EnviCube, "__getitem__", create_raiser(AssertionError("pixels were read")))
    assert run_ingest(project_fixture).counts == {"unchanged": 1}


def test_ingest_retracts_zarr_array_that_becomes_reference(project_fixture, monkeypatch):
    write_zarr(project_fixture.camera / "P1.zarr", capture=CUBE.counts, shutter=np.full_like(CUBE.counts, 100))
    project_fixture.process_sources()
    original_ids = get_capture_ids(project_fixture)
    assert original_ids.keys() == {"capture", "shutter"}
    upgrade_readers()
    monkeypatch.setattr(
        store, "parse_reference_role", lambda name: references.parse_reference_role(name.replace("shutter", "dark"))
    )
    counts = project_fixture.process_sources().counts
    assert (counts["retracted"], counts["references"], counts["corrected"], counts["traits"]) == (1, 1, 1, 1)
    assert project_fixture.fetch_rows("SELECT DISTINCT plant_id, capture_id FROM traits") == [
        ("P1", original_ids["capture"])
    ]
    assert project_fixture.fetch_rows("SELECT role, captures FROM calibrations") == [("dark", 1)]
    assert "is a dark reference" in get_status(project_fixture.project.snapshot()).retracted_captures[0]["reason"]
    assert get_computed_counts(project_fixture.process_sources()) == {}


@pytest.mark.parametrize(("rejected_path", "expected_plant_ids"), [("P1.zarr/coarse", ["fine"]), ("P1.zarr", [])])
def test_ingest_retracts_captures_that_zarr_listing_rejects(
    project_fixture, monkeypatch, rejected_path, expected_plant_ids
):
    write_zarr(project_fixture.camera / "P1.zarr", fine=CUBE.counts, coarse=CUBE.counts // 2)
    run_ingest(project_fixture)
    upgrade_readers()
    find_captures, path = store.find_captures, f"{project_fixture.camera}/{rejected_path}"

    def find_with_rejection(url, axes):
        yield from (candidate for candidate in find_captures(url, axes) if not candidate.path.startswith(path))
        yield CaptureCandidate(
            "zarr", "hyperspectral", path, path, (), error=NotACaptureError(f"{path} is a pyramid level")
        )

    monkeypatch.setattr(store, "find_captures", find_with_rejection)
    summary = run_ingest(project_fixture)
    assert (summary.counts["retracted"], summary.failures) == (2 - len(expected_plant_ids), [])
    assert list(get_capture_ids(project_fixture)) == expected_plant_ids
    assert get_computed_counts(run_ingest(project_fixture)) == {}


def test_ingest_reports_captures_that_cannot_be_read_again_once(project_fixture, tmp_path):
    for seed, name in enumerate(("present", "missing", "no_data", "reused", "reused")):
        write_small_scan(project_fixture.camera, name, seed)
        run_ingest(project_fixture)
    cameras.write_stack(
        project_fixture.camera / "no_table.tif",
        cameras.simulate_fluorescence_stack(SCENE, np.random.default_rng(0), 16),
    )
    np.savetxt(wavelengths := tmp_path / "nm.txt", VNIR)
    (external_directory := tmp_path / "elsewhere").mkdir()
    write_envi(external_directory / "no_wavelengths.hdr", CUBE.counts + 1)
    run_ingest(project_fixture, external_directory, wavelengths=str(wavelengths))
    run_ingest(project_fixture)
    for path in project_fixture.camera.glob("*missing*"):
        shutil.move(path, tmp_path)
    for path in (project_fixture.camera / "no_data.raw", project_fixture.camera / "frames.csv", wavelengths):
        path.unlink()
    upgrade_readers()
    summary = run_ingest(project_fixture)
    assert summary.notes[0].startswith("5 captures cannot be read again")
    assert get_computed_counts(summary) == {}
    ledger_size = project_fixture.fetch_rows("SELECT count(*) FROM _ledger")
    assert run_ingest(project_fixture).notes == []
    assert project_fixture.fetch_rows("SELECT count(*) FROM _ledger") == ledger_size


def test_ingest_upgrades_files_after_source_becomes_reachable(project_fixture, monkeypatch, tmp_path):
    write_small_scan(project_fixture.camera, SCAN_NAME)
    run_ingest(project_fixture)
    upgrade_readers()
    project_fixture.camera.rename(tmp_path / "unmounted")
    assert run_ingest(project_fixture).notes == []
    (tmp_path / "unmounted").rename(project_fixture.camera)
    patch_envi_reader(monkeypatch, lambda scan: replace(scan, references={}))
    assert get_computed_counts(run_ingest(project_fixture)) == {"revised": 1}


def test_ingest_retries_unreachable_path_outside_sources(project_fixture, monkeypatch, tmp_path):
    write_small_scan(directory := tmp_path / "elsewhere", SCAN_NAME)
    run_ingest(project_fixture, directory)
    upgrade_readers()
    with monkeypatch.context() as patch:
        patch.setattr(CaptureFinder, "_index_directory", create_raiser(RuntimeError("no credentials")))
        (note,) = run_ingest(project_fixture).notes
    assert "no credentials" in note
    assert run_ingest(project_fixture).counts == {"unchanged": 1}
