"""`upkeep --prune` deletes only masks and features that are replaced and can be recomputed."""

import shutil

import pytest
from conftest import ProjectFixture, get_computed_counts
from starlette.requests import Request
from support.damage import flip_bit, read_files, read_results, unpack_released_project
from support.scans import write_scan

from phenomill import flows
from phenomill.app.explorer import snapshot_cache
from phenomill.app.explorer.server import create_app
from phenomill.engine.maintenance import corrections, pruning, verification
from phenomill.engine.pipeline import stages
from phenomill.engine.pipeline.run import Run

NEW_SETTINGS = "segmentation.min_area = 21"


@pytest.fixture(scope="module")
def template_project(tmp_path_factory, scheduler):
    """Two captures that were measured with the default settings, and then with `NEW_SETTINGS`."""
    fixture = ProjectFixture(tmp_path_factory.mktemp("pruning"), scheduler)
    for seed in range(2):
        write_scan(fixture.camera, f"P{seed}", seed=seed)
    fixture.process_sources()
    fixture.original_results = read_results(fixture)
    fixture.old_paths = [path.relative_to(fixture.directory) for path in list_groups(fixture)]
    fixture.write_settings(NEW_SETTINGS)
    fixture.process_sources()
    return fixture


@pytest.fixture
def project_copy(template_project, tmp_path):
    fixture = ProjectFixture(tmp_path, template_project.scheduler)
    shutil.copytree(template_project.directory / "store", tmp_path / "store")
    fixture.write_settings(NEW_SETTINGS)
    fixture.old_paths = {tmp_path / path for path in template_project.old_paths}
    return fixture


def list_groups(fixture):
    return {path for area in ("masks", "features") for path in fixture.directory.glob(f"store/{area}/*/*")}


def run_stage(fixture, stage, *arguments):
    with Run.create(fixture.project, "test") as run:
        return run.execute_stage("test", stage, *arguments)


def test_upkeep_prunes_superseded_groups_and_earlier_setting_is_recomputed(template_project, project_copy, phenomill):
    current_paths, results = list_groups(project_copy) - project_copy.old_paths, read_results(project_copy)
    history = project_copy.fetch_rows("FROM trait_history ORDER BY ALL")
    byte_count, files = sum(path.stat().st_size for path in project_copy.old_paths), read_files(project_copy.directory)
    text = f"2 superseded masks pruned, 2 superseded sets of features pruned, {byte_count:,} bytes freed."
    assert f"Due: {text}" in phenomill("upkeep", "--prune", "--dry-run", "--project", project_copy.directory).out
    assert flows.upkeep.fn(project_copy.directory, prune=True, dry_run=True).counts["pruned_bytes"] == byte_count
    assert read_files(project_copy.directory) == files

    assert text in phenomill("upkeep", "--prune", "--project", project_copy.directory).err
    assert (list_groups(project_copy), read_results(project_copy)) == (current_paths, results)
    assert project_copy.fetch_rows("FROM trait_history ORDER BY ALL") == history
    assert not +run_stage(project_copy, pruning.prune_results).counts

    project_copy.write_settings()
    assert +run_stage(project_copy, stages.measure_pending_captures).counts == {"mask": 2, "features": 2, "reused": 2}
    assert read_results(project_copy) == template_project.original_results
    assert phenomill("verify", "--project", project_copy.directory).status == 0


@pytest.mark.parametrize("settings", ["", "segmentation.min_area = 22"])
def test_prune_results_keeps_everything_while_heads_are_stale(project_copy, settings):
    paths = list_groups(project_copy)
    project_copy.write_settings(settings)
    assert not +run_stage(project_copy, pruning.prune_results).counts
    assert list_groups(project_copy) == paths


def test_prune_results_keeps_groups_of_excluded_and_of_corrupt_capture(project_copy):
    paths = list_groups(project_copy)
    (excluded_id, _), (_, attempt_id) = project_copy.fetch_rows("SELECT capture_id, attempt FROM _latest_capture")
    run_stage(project_copy, corrections.exclude_captures, [excluded_id], "an example")
    flip_bit(next(project_copy.directory.glob(f"store/archive/*/{attempt_id:016x}.zarr/counts/c*")), 100)
    exclusion_warning, corruption_warning = run_stage(project_copy, pruning.prune_results).warnings
    assert "kept 2 earlier results of captures that are excluded" in exclusion_warning
    assert "does not match its checksum" in corruption_warning
    assert list_groups(project_copy) == paths


def test_prune_results_keeps_groups_whose_replacement_is_missing(project_copy):
    for path in list_groups(project_copy) - project_copy.old_paths:
        if path.parts[-3] == "features":
            path.unlink()
    assert len(run_stage(project_copy, pruning.prune_results).warnings) == 2
    assert list_groups(project_copy) >= project_copy.old_paths


def test_prune_results_finishes_interrupted_call_and_concurrent_verification_finds_nothing(project_copy, monkeypatch):
    def prune_with_interruption():
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(pruning, "_delete_group", lambda *_: 1 / 0)
            run_stage(project_copy, pruning.prune_results)
        assert list_groups(project_copy) >= project_copy.old_paths
        assert run_stage(project_copy, pruning.prune_results).counts["pruned_masks"] == 2

    def list_items_and_prune(snapshot, iter_items=verification._iter_stored_items):
        items = list(iter_items(snapshot))
        prune_with_interruption()
        return items

    monkeypatch.setattr(verification, "_iter_stored_items", list_items_and_prune)
    with Run.create(project_copy.project, "verify").open_for_reading() as run:
        assert not verification.verify_store(run.context).corrupt_items
    assert not list_groups(project_copy) & project_copy.old_paths


def test_render_thumbnail_succeeds_with_snapshot_from_before_pruning(project_copy, monkeypatch):
    monkeypatch.setattr(snapshot_cache, "_REFRESH_INTERVAL_SECONDS", 1e9)
    (route,) = (route for route in create_app(project_copy.project, None).routes if route.path == "/picture")
    project_copy.write_settings()
    run_stage(project_copy, stages.measure_pending_captures)
    assert run_stage(project_copy, pruning.prune_results).counts["pruned_masks"] == 2
    (capture_id,), _ = project_copy.fetch_rows("SELECT capture_id FROM captures")
    assert route.endpoint(Request({"type": "http", "query_string": f"capture={capture_id}"})).status_code == 200


def test_prune_results_keeps_groups_of_in_place_capture_with_altered_or_missing_source(project_fixture):
    for seed in range(3):
        write_scan(project_fixture.camera, f"P{seed}", seed=seed)
    for settings in ("", NEW_SETTINGS):
        project_fixture.write_settings(settings, "in_place = true")
        assert get_computed_counts(project_fixture.process_sources())["mask"] == 3
    (project_fixture.camera / "P0.raw").unlink()
    flip_bit(project_fixture.camera / "P1.raw", 100)
    with Run.create_dry_run(project_fixture.project, "upkeep") as run:
        assert run.execute_stage("upkeep", pruning.prune_results).counts["pruned_masks"] == 2
    result = run_stage(project_fixture, pruning.prune_results)
    assert (result.counts["pruned_masks"], len(result.warnings), len(list_groups(project_fixture))) == (1, 2, 10)


def test_prune_results_deletes_format_1_groups_unless_scores_rest_on_them(tmp_path, scheduler):
    fixture = unpack_released_project(tmp_path, scheduler)
    old_paths = list_groups(fixture)
    capture_id = fixture.fetch_rows("SELECT min(capture_id) FROM traits WHERE model = 'drought'")[0][0]
    run_stage(fixture, stages.measure_pending_captures, stages.CaptureSelection([capture_id]))
    assert not +run_stage(fixture, pruning.prune_results).counts
    run_stage(fixture, corrections.recompute_captures, [capture_id])
    byte_counts = {path: sum(map(len, read_files(path).values())) for path in old_paths}
    result = run_stage(fixture, pruning.prune_results)
    deleted_paths = old_paths - list_groups(fixture)
    assert sorted(path.parts[-3] for path in deleted_paths) == ["features", "masks"]
    assert result.counts["pruned_bytes"] == sum(byte_counts[path] for path in deleted_paths)
