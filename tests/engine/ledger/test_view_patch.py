"""During a run, the view cache must give exactly the rows that are derived from the ledger."""

from dataclasses import replace

import pytest
from support.processes import wait_until

from phenomill.engine import Project
from phenomill.engine.ledger import view_cache
from phenomill.engine.ledger.cache_updater import update_view_cache
from phenomill.engine.ledger.recipe import Recipe
from phenomill.engine.ledger.snapshot import Snapshot
from phenomill.engine.ledger.writer import StoredLedger
from phenomill.engine.pipeline.run import Run
from phenomill.engine.recipes.methods import compute_pixel_methods, get_scorer_keys
from phenomill.engine.storage import tables
from phenomill.schemas.capture import Attributes, Locator
from phenomill.schemas.errors import CorruptDataError
from phenomill.schemas.records import Capture, Exclusion, Failure, Pairing, Plant, Result, generate_attempt_id

TRAY_SETTINGS = "[[overrides]]\nexperiment = 'T'\n[overrides.tray]\ngrid = [1, 2]\n"
QUOTED_EXPERIMENT = "it's B"


def build_capture(capture_id, subject, experiment, clock="2026-05-03T12:00:00", pixels=None):
    attributes = Attributes(subject, "vnir", experiment, clock=clock)
    return Capture(
        *(capture_id, f"/camera/{capture_id}", "hyperspectral", attributes, attributes, generate_attempt_id()),
        *(Locator(""), [1, 1, 1], capture_id, pixels or capture_id),
    )


def build_results(project, capture_id):
    return [
        Result(capture_id, stage, f"{capture_id}.{capture_id}....{method}", generate_attempt_id())
        for stage, method in compute_pixel_methods(project.settings, "hyperspectral").items()
    ]


def commit_records(project, records):
    tables.commit_ledger_rows(project.store, tables.build_ledger_rows(records, "test", 0), "test")


def read_views(snapshot):
    names = (*view_cache.PATCHED_VIEWS, *view_cache.REPLACED_VIEWS, "_seasons")
    return {name: snapshot.fetch_table(f"FROM {name} ORDER BY ALL") for name in names}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(view_cache, "SMALL_BYTES", 1)
    return Project.create(tmp_path, TRAY_SETTINGS)


def test_update_view_cache_matches_derived_views_after_each_kind_of_commit(project):
    subjects = {"a": ("P1", "A"), "b": ("P1", QUOTED_EXPERIMENT), "c": ("P2", "C"), "d": ("P3", None)}
    subjects |= {"e": ("P4", "E"), "f": ("P5", "F"), "g": ("P6", "G"), "t": ("T1", "T")}
    captures = {capture_id: build_capture(capture_id, *subject) for capture_id, subject in subjects.items()}
    results = {capture_id: build_results(project, capture_id) for capture_id in captures}
    scorer = get_scorer_keys(project.settings, project.snapshot().plugins)["fusion"]
    score_recipe = Recipe.format_score(scorer, [results["e"][1].recipe, results["f"][1].recipe])
    base_records = [
        *captures.values(),
        *(result for capture_results in results.values() for result in capture_results),
        Result("e", "model/1", score_recipe, generate_attempt_id()),
        Plant("P1", "sheet", experiment="A", season="2025"),
        Plant("P3", "sheet", experiment="D"),
        Plant("Q1", "sheet", experiment="T", tray_id="T1", position="1"),
    ]
    commit_records(project, base_records)
    view_cache.store_views(project.snapshot())
    earlier_duplicate = build_capture("n", "P9", "A", "2026-05-01T23:00:00", pixels="b")
    withdrawal = replace(results["c"][2], attempt_id=None)
    pairing = Pairing("f", captures["f"].attempt_id, "white", None, 1, None)  # It outdates the score of e.
    tray_plant = Plant("Q2", "sheet", experiment="T", tray_id="T1", position="2")
    # Each commit, with the experiments that it adds to the patch. None requires a complete cache.
    commits = [
        ([Failure("g", "mask", results["g"][0].recipe, "unreadable")], []),
        ([earlier_duplicate, *build_results(project, "n")], ["A", QUOTED_EXPERIMENT]),
        ([withdrawal, pairing], ["C", "E", "F"]),
        ([Plant("P3", "sheet", experiment="H")], ["D", "T", "default"]),  # Makes the plant of d ambiguous.
        ([Exclusion("a", "it fell over")], None),
        ([tray_plant, build_capture("g", "P6", "K")], ["G", "K", "T"]),
    ]
    expected_experiments, previous_views = [], None
    for records, added_experiments in commits:
        commit_records(project, records)
        update_view_cache(Snapshot(project, use_view_cache=False))
        snapshot, expected_views = project.snapshot(), read_views(Snapshot(project, use_view_cache=False))
        assert previous_views != expected_views == read_views(snapshot), records
        previous_views = expected_views
        if added_experiments is None:
            assert view_cache.list_cached_files(snapshot)
            expected_experiments = []
        else:
            expected_experiments = sorted(expected_experiments + added_experiments)
            assert view_cache.read_patch(snapshot).experiments == expected_experiments


def test_commit_updates_view_cache_in_background(project):
    StoredLedger(project, "first").commit([build_capture("a", "P1", "A")])
    view_cache.store_views(project.snapshot())
    query = "SELECT capture_id FROM _regions ORDER BY 1"
    with Run.create(project, "ingest") as run:
        run.context.ledger.get_snapshot()
        run.context.ledger.commit([build_capture("b", "P1", "B")])
        wait_until(lambda: view_cache.read_patch(project.snapshot()))
        snapshot = project.snapshot()
        (patch_path,) = project.store.root.glob("prepared/*-patch/_regions.parquet")
        patch_path.write_bytes(patch_path.read_bytes()[::-1])
        assert project.snapshot().fetch_column(query) == ["a", "b"]
    assert not list(project.store.root.glob("prepared/*-patch"))
    assert snapshot.fetch_column(query) == ["a", "b"]


def test_verify_repairs_corrupt_base_of_patch_after_killed_run(project, phenomill):
    commit_records(project, [Plant("P1", "sheet")])
    view_cache.store_views(project.snapshot())
    commit_records(project, [Plant("P2", "sheet")])
    update_view_cache(Snapshot(project, use_view_cache=False))
    (project.store.root / view_cache.read_patch(project.snapshot()).base.key / "_regions.parquet").write_bytes(b"lost")
    with pytest.raises(CorruptDataError):
        project.snapshot().fetch_rows("FROM _regions")
    assert phenomill("verify", "--repair", "--project", project.directory).status == 0
    assert project.snapshot().fetch_rows("FROM _regions") == []
