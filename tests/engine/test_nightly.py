"""End-to-end nightly runs: trait values, recipes and invalid captures."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ALL_TRAITS_QUERY, ProjectFixture, get_computed_counts
from PIL import Image
from support.scans import (
    VNIR,
    compute_cube_reflectance,
    compute_dice,
    interpolate_spectra,
    simulate_scan,
    write_envi,
    write_scan,
)

from phenomill.app.cli.dry_runs import group_pending_captures
from phenomill.engine.nightly import process_sources
from phenomill.engine.pipeline import stages
from phenomill.engine.pipeline.run import Run
from phenomill.engine.simulate import cameras
from phenomill.engine.storage import tables


def test_nightly_matches_numpy_on_provided_mask(project_fixture, phenomill):
    scene, cube = write_scan(project_fixture.camera, "P1", stress=0.7, shape=(300, 96))
    mask = scene.organs > 0
    Image.fromarray(mask).save(project_fixture.directory / "P1_mask.png")
    assert (
        phenomill(
            "ingest",
            project_fixture.camera,
            "--masks",
            project_fixture.directory,
            "--project",
            project_fixture.directory,
        ).status
        == 0
    )
    project_fixture.run_nightly()

    pixels = compute_cube_reflectance(cube)[:, mask]
    reflectance_531, reflectance_570, reflectance_670, reflectance_800 = (
        interpolate_spectra(pixels, cube.wavelengths, wavelength_nm) for wavelength_nm in (531, 570, 670, 800)
    )
    for name, values in (
        ("ndvi", (reflectance_800 - reflectance_670) / (reflectance_800 + reflectance_670)),
        ("pri", (reflectance_531 - reflectance_570) / (reflectance_531 + reflectance_570)),
    ):
        for statistic in (np.mean, np.median, np.std):
            assert project_fixture.get_value(f"{name}_{statistic.__name__}") == pytest.approx(
                statistic(values), abs=1e-4
            )
    spectrum = project_fixture.project.sql("FROM spectra WHERE organ = 'plant' ORDER BY wavelength")
    np.testing.assert_allclose(spectrum["value"], pixels.mean(axis=1), atol=1e-4)
    assert project_fixture.get_value("area_px") == mask.sum()
    assert (
        project_fixture.get_value("area_px", organ="leaf") + project_fixture.get_value("area_px", organ="stem")
        == mask.sum()
    )
    capture = project_fixture.project.capture(spectrum["capture_id"][0])
    np.testing.assert_allclose(capture["reflectance"], compute_cube_reflectance(cube), atol=1e-4)
    assert np.array_equal(capture["mask"], mask)


def test_nightly_results_are_independent_of_worker_count_and_interleave(tmp_path, scheduler):
    from phenomill.flows import nightly

    results = []
    for worker_count, interleave in ((1, "bsq"), (None, "bil"), (None, "bip")):
        project_fixture = ProjectFixture(tmp_path / interleave, scheduler)
        for seed in range(5):
            _, cube = write_scan(project_fixture.camera, f"P{seed}", seed=seed, stress=seed / 4)
            write_envi(project_fixture.camera / f"P{seed}.hdr", cube.counts, cube.wavelengths, interleave)
        assert nightly(project_fixture.directory, worker_count).counts["traits"] == 5
        results.append(project_fixture.fetch_rows(ALL_TRAITS_QUERY))
    assert results[0] == results[1] == results[2]


def test_process_sources_matches_numpy_for_fluorescence_traits(project_fixture):
    scene, _ = simulate_scan()
    counts = cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0))
    cameras.write_stack(project_fixture.camera / "P1.tif", counts)
    project_fixture.process_sources()
    capture = project_fixture.project.capture(project_fixture.fetch_rows("SELECT capture_id FROM captures")[0][0])
    mask = capture["mask"].values
    assert compute_dice(mask, scene.organs > 0) >= 0.95
    frames = counts[:, mask] - counts[0, mask].astype(float)
    assert project_fixture.get_value("fv_fm_mean") == pytest.approx(np.mean(1 - frames[1] / frames[2]), abs=1e-4)
    assert project_fixture.get_value("npq_median") == pytest.approx(np.median(frames[2] / frames[-1] - 1), abs=1e-4)
    curve = project_fixture.project.sql("FROM kinetics WHERE organ = 'plant' ORDER BY frame")
    np.testing.assert_allclose(curve["value"], frames.mean(axis=1), atol=1e-3)


def test_nightly_writes_nothing_on_second_run(project_fixture):
    write_scan(project_fixture.camera, "P1")
    first_summary = project_fixture.run_nightly()
    files = set(project_fixture.project.store.root.rglob("*"))
    second_summary = project_fixture.run_nightly()
    assert get_computed_counts(first_summary) == {"new": 1, "mask": 1, "features": 1, "traits": 1}
    assert (get_computed_counts(second_summary), second_summary.report) == ({}, first_summary.report)
    assert set(project_fixture.project.store.root.rglob("*")) == files


@pytest.mark.parametrize(
    ("setting", "recomputed_stages"),
    [
        ("superpixels.size = 60", ["features"]),
        ("traits.pixel_size_mm = 2", ["traits"]),
        ("traits.indices = ['pri']", ["traits"]),
        ("segmentation.roi = [0, 0, 96, 70]", ["mask", "features", "traits"]),
        ("calibration.panel_reflectance = 0.9", ["mask", "features", "traits"]),
        ("drought.seed = 3\nsuperpixels.compactness = 1.0", []),
    ],
)
def test_process_sources_recomputes_only_affected_stages_and_reuses_reverted_results(
    project_fixture, setting, recomputed_stages
):
    write_scan(project_fixture.camera, "P1_2026-05-04_09-30-00")
    project_fixture.process_sources()
    original_rows = project_fixture.fetch_rows(ALL_TRAITS_QUERY)

    project_fixture.write_settings(setting)
    process_sources(dry_run := Run.create_dry_run(project_fixture.project, "nightly"))
    assert list(group_pending_captures(dry_run)) == [(stage, "a setting changed") for stage in recomputed_stages]
    assert {"stale" in flags for *_, flags in project_fixture.fetch_rows(ALL_TRAITS_QUERY)} == {
        "traits" in recomputed_stages
    }
    assert get_computed_counts(project_fixture.process_sources()) == dict.fromkeys(recomputed_stages, 1)
    assert (project_fixture.fetch_rows(ALL_TRAITS_QUERY) != original_rows) == ("traits" in recomputed_stages)
    assert project_fixture.fetch_rows("SELECT status, flags FROM captures") == [("done", "")]

    project_fixture.write_settings()
    assert get_computed_counts(project_fixture.process_sources()) == (
        {"reused": len(recomputed_stages)} if recomputed_stages else {}
    )
    assert project_fixture.fetch_rows(ALL_TRAITS_QUERY) == original_rows


def test_nightly_applies_override_only_to_its_experiment(project_fixture):
    for name in ("P1", "P2"):
        write_scan(project_fixture.camera, name, seed=int(name[1]))
    (project_fixture.directory / "plants.csv").write_text("plant_id,experiment\nP1,last\nP2,this\n")
    project_fixture.write_settings("plants = 'plants.csv'")
    project_fixture.run_nightly()
    project_fixture.write_settings("[[overrides]]\nexperiment = 'this'\ntraits.pixel_size_mm = 2")
    assert get_computed_counts(project_fixture.run_nightly()) == {"traits": 1}
    assert project_fixture.get_value("area_mm2", plant="P2") == 4 * project_fixture.get_value("area_px", plant="P2")
    assert np.isnan(project_fixture.get_value("area_mm2", plant="P1"))


def test_nightly_isolates_invalid_captures_and_records_reasons(project_fixture, phenomill):
    for seed, name in enumerate(["good", "cut", "headless", "narrow"]):
        _, cube = write_scan(project_fixture.camera, name, seed=seed)
    write_scan(project_fixture.camera, "empty", leaf_count=0)
    complete_content = (project_fixture.camera / "cut.raw").read_bytes()
    (project_fixture.camera / "cut.raw").write_bytes(complete_content[:100_000])
    (project_fixture.camera / "headless.raw").unlink()
    write_envi(project_fixture.camera / "WHITEREF_narrow.hdr", cube.white[:, :, :80], cube.wavelengths)

    for path in project_fixture.camera.iterdir():
        os.utime(path, (1e9, 1e9))
    result = phenomill("run", "--project", project_fixture.directory)

    assert result.status == 1
    states = {
        plant: (status, reason)
        for plant, status, reason in project_fixture.fetch_rows("SELECT plant_id, status, reason FROM captures")
    }
    assert states["good"] == ("done", None)
    assert states["empty"] == ("done", "no plant was found")
    status = phenomill("status", "--project", project_fixture.directory).out
    report = next((project_fixture.project.store.root / "reports").iterdir()).read_text()
    for plant, cause in (
        ("cut", "is truncated"),
        ("headless", "binary file is missing"),
        ("narrow", "80 samples wide"),
    ):
        assert states[plant][0] == "failed"
        assert all(cause in text for text in (states[plant][1], result.err, status, report))
    query = "SELECT DISTINCT value, reason FROM traits WHERE plant_id <> 'good' AND trait <> 'mask_confidence'"
    assert project_fixture.fetch_rows(query) == [(None, "no plant was found")]
    assert not project_fixture.fetch_rows("FROM traits WHERE (value IS NULL) = (reason IS NULL) OR NOT isfinite(value)")

    (project_fixture.camera / "cut.raw").write_bytes(complete_content)
    (project_fixture.camera / "headless.hdr").unlink()
    project_fixture.run_nightly()
    assert dict(project_fixture.fetch_rows("SELECT plant_id, status FROM captures")) == {
        "good": "done", "empty": "done", "cut": "done", "narrow": "failed"
    }  # fmt: skip


def test_nightly_excludes_and_flags_saturated_pixels(project_fixture):
    scene, cube = simulate_scan()
    glint_mask = (scene.organs > 0) & (np.arange(128) % 8 == 0)[:, None]
    cube.counts[abs(VNIR - 800).argmin(), glint_mask] = 4095
    cube.write_envi(project_fixture.camera / "P1_2026-05-04_09-30-00.hdr")
    project_fixture.run_nightly()
    flags = dict(project_fixture.fetch_rows("SELECT trait, flags FROM traits WHERE organ = 'plant'"))
    assert (flags["ndvi_mean"], flags["pri_mean"]) == ("invalid_pixels,saturated", "saturated")
    assert project_fixture.fetch_rows("SELECT max(value) < 0.6 FROM spectra") == [(True,)]


def test_nightly_flags_uncalibrated_counts_and_omits_absolute_indices(project_fixture):
    _, cube = simulate_scan()
    write_envi(project_fixture.camera / "P1.hdr", cube.counts, cube.wavelengths)
    project_fixture.run_nightly()
    traits = project_fixture.project.traits(organ="plant").set_index("trait")
    assert traits["flags"].str.contains("uncalibrated").all()
    assert traits["value"]["ndvi_mean"] > 0.3
    assert "no white reference" in traits["reason"]["savi_mean"]


@pytest.mark.parametrize("damage", ["lost", "emptied", "flipped"])
def test_nightly_reports_corrupt_shard_instead_of_reading_zeros(project_fixture, phenomill, damage):
    from phenomill.schemas.errors import StorageError

    write_scan(project_fixture.camera, "P1")
    phenomill("ingest", project_fixture.camera, "--project", project_fixture.directory)
    (shard,) = project_fixture.project.store.root.glob("archive/*/*/counts/c*")
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.unlink() if damage == "lost" else shard.write_bytes(content if damage == "flipped" else b"")
    assert str(shard) in project_fixture.run_nightly().failures[0]
    ((capture_id, status),) = project_fixture.fetch_rows("SELECT capture_id, status FROM captures")
    assert (status, project_fixture.fetch_rows("FROM traits")) == ("failed", [])
    with pytest.raises(StorageError):
        project_fixture.project.capture(capture_id)["counts"].load(scheduler="sync")


def test_snapshot_hides_rows_without_ledger_commit(project_fixture, phenomill, monkeypatch):
    write_scan(project_fixture.camera, "P1")
    phenomill("ingest", project_fixture.camera, "--project", project_fixture.directory)

    def interrupt_commit(store, *arguments, commit=tables.commit_ledger_rows):
        if tables.list_table_files(store, "traits"):
            raise KeyboardInterrupt
        commit(store, *arguments)

    with (
        monkeypatch.context() as patch,
        pytest.raises(KeyboardInterrupt),
        Run.create(project_fixture.project, "nightly") as run,
    ):
        patch.setattr(tables, "commit_ledger_rows", interrupt_commit)
        run.execute_stage("measure", stages.measure_pending_captures)
    assert tables.list_table_files(project_fixture.project.store, "traits")
    assert project_fixture.fetch_rows("FROM traits") == project_fixture.fetch_rows("FROM trait_history") == []
    project_fixture.run_nightly()
    assert project_fixture.fetch_rows("SELECT count(*) FROM traits WHERE trait = 'area_px' AND organ = 'plant'") == [
        (1,)
    ]


def test_process_sources_writes_no_duplicates_when_concurrent_without_lock(project_fixture, monkeypatch):
    monkeypatch.setattr(Run, "_acquire_lock", lambda _: None)
    for seed in range(4):
        write_scan(project_fixture.camera, f"P{seed}", seed=seed)

    def run_process_sources(_):
        with Run.create(project_fixture.project, "nightly") as run:
            process_sources(run)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_process_sources, range(2)))
    assert project_fixture.fetch_rows("SELECT status FROM captures") == [("done",)] * 4
    assert not project_fixture.fetch_rows(
        "SELECT capture_id, organ, trait FROM traits GROUP BY ALL HAVING count(*) > 1"
    )


def test_nightly_preserves_results_of_moved_project(project_fixture, scheduler, tmp_path):
    write_scan(project_fixture.camera, "P1")
    project_fixture.run_nightly()
    original_rows = project_fixture.fetch_rows(ALL_TRAITS_QUERY)
    moved_project = ProjectFixture(shutil.move(project_fixture.directory, tmp_path / "moved"), scheduler)
    assert get_computed_counts(moved_project.run_nightly()) == {"moved": 1}
    assert moved_project.fetch_rows(ALL_TRAITS_QUERY) == original_rows


def test_process_sources_warns_of_ineffective_settings(project_fixture):
    write_scan(project_fixture.camera, "P1", shape=(64, 48))
    project_fixture.write_settings("night.jumps = {area = 0.1, area_px = 0.1}\ntray.box = [0, 0, 40, 40]")
    box_warning, abrupt_change_warning = project_fixture.process_sources().notes
    assert box_warning.startswith("tray.box has no effect")
    assert abrupt_change_warning == "night.jumps names 'area', which is not a trait"
