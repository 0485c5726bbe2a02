"""Training on the archive, and the scoring and versioning of the trained models."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import ProjectFixture, get_computed_counts
from scipy.stats import spearmanr
from support.scans import simulate_scan, write_envi, write_scan

from phenomill.engine.simulate import cameras, trials
from phenomill.engine.storage import keys, tables
from phenomill.schemas.tables import Curve, build_result_rows

SETTINGS = "plants = 'plants.csv'\n[drought]\nsteps = 300\nfine_tune_steps = 300\n"
DROUGHT_EXPERIMENT, STRESS_TYPE_EXPERIMENT = "drought-2025", "stress-types-2026"


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory, scheduler):
    from phenomill import flows

    project_fixture = ProjectFixture(tmp_path_factory.mktemp("trained"), scheduler)
    project_fixture.visits = trials.plan_drought_trial(
        2025, 1, treatments=("control", "drought"), replicate_count=4, days=(2, 6, 10)
    )
    stress_type_visits = [
        visit
        for visit in trials.plan_stress_type_trial(2026, 1, replicate_count=18)
        if visit.row.treatment in ("control", "copper", "butachlor")
    ]
    for visit in project_fixture.visits + stress_type_visits:
        trials.write_capture_files(visit, project_fixture.directory)
    trials.write_sheets(project_fixture.visits + stress_type_visits, project_fixture.directory)
    project_fixture.write_settings(SETTINGS)
    project_fixture.run_nightly()
    project_fixture.drought_summary = flows.train_drought(
        project_fixture.directory, selection={"experiment": DROUGHT_EXPERIMENT}
    )
    project_fixture.fusion_summary = flows.train_fusion(
        project_fixture.directory, "treatment", data=flows.FusionData(selection={"experiment": STRESS_TYPE_EXPERIMENT})
    )
    return project_fixture


@pytest.fixture
def project_copy(trained_project, tmp_path, scheduler):
    """A copy of the trained project without its camera files, for tests that change it."""

    def link_or_copy(source, target):  # No test changes an array in place, and arrays are most of the data.
        return os.link(source, target) if ".zarr/" in source else shutil.copy(source, target)

    ignore_function = shutil.ignore_patterns("camera", "truth")
    shutil.copytree(trained_project.directory, tmp_path / "copy", ignore=ignore_function, copy_function=link_or_copy)
    project_fixture = ProjectFixture(tmp_path / "copy", scheduler)
    project_fixture.write_settings(SETTINGS)
    return project_fixture


def add_plants(project_fixture, experiment, *names):
    with (project_fixture.directory / "plants.csv").open("a") as sheet:
        sheet.writelines(f"{experiment},{name},,,,,\n" for name in names)


def test_train_drought_scores_correlate_with_simulated_stress(trained_project):
    scores = trained_project.project.traits(trait="drought_score")
    true_stress = pd.read_csv(trained_project.directory / "truth/stress.csv")
    joined_rows = scores.merge(true_stress, left_on=["plant_id", "days_after_treatment"], right_on=["plant_id", "day"])
    assert len(joined_rows) == len(scores) == 48
    assert np.corrcoef(joined_rows["value"], joined_rows["stress"])[0, 1] > 0.9
    assert spearmanr(joined_rows["value"], joined_rows["stress"]).statistic > 0.7
    totals = trained_project.fetch_rows(
        "SELECT sum(value) FROM traits WHERE trait LIKE 'archetype%' GROUP BY capture_id"
    )
    np.testing.assert_allclose(totals, 1)


def test_train_drought_ranks_genotypes_and_reports_archetype_origins(trained_project, phenomill):
    card = json.loads(phenomill("models", "show", "drought", "--json", "--project", trained_project.directory).out)
    tolerant_contrast, sensitive_contrast = card["contrasts"]
    assert (tolerant_contrast["genotype"], sensitive_contrast["genotype"]) == ("tolerant", "sensitive")
    assert sensitive_contrast["differs"]
    assert sensitive_contrast["first_day"] == 6
    assert len(card["clusterings"]) == 4
    report = trained_project.drought_summary.report.read_text()
    assert all(origin["plant"] in report for origin in card["origins"])


def test_train_fusion_exceeds_chance_on_held_out_plants(trained_project, phenomill):
    card = json.loads(phenomill("models", "show", "fusion", "--json", "--project", trained_project.directory).out)
    assert [source["name"] for source in card["sources"]] == [
        "leaf_spectrum",
        "stem_spectrum",
        "leaf_kinetics",
        "stem_kinetics",
    ]
    assert card["test"]["accuracy"] > 0.6
    classes = trained_project.project.traits(trait="stress_class")
    assert len(classes) == classes["plant_id"].nunique() == 54
    assert set(classes["modality"]) == {"hyperspectral"}
    assert classes["value"].between(1 / 3, 1).all()


def test_add_version_writes_no_pickle(trained_project):
    assert {path.name for path in trained_project.project.store.root.glob("models/*/*")} == {
        "card.json",
        "labels.json",
        "records.json",
        "weights.safetensors",
        "report.html",
    }


def test_extend_scope_scores_unscored_experiment(project_copy, phenomill):
    status = json.loads(phenomill("status", "--json", "--project", project_copy.directory).out)
    (entry,) = (entry for entry in status["unscored"] if entry["model"] == "drought")
    assert (entry["experiment"], entry["captures"]) == (STRESS_TYPE_EXPERIMENT, 54)
    assert project_copy.project.traits(trait="drought_score", experiment=STRESS_TYPE_EXPERIMENT).empty
    assert phenomill(*entry["command"].split()[1:], "--project", project_copy.directory).status == 0
    assert (
        project_copy.project.traits(trait="drought_score", experiment=STRESS_TYPE_EXPERIMENT)["value"].notna().sum()
        == 54
    )


def test_promote_activates_version_and_reuses_stored_scores(project_copy):
    from phenomill import flows

    shutil.rmtree(project_copy.project.store.root / "archive")  # Training and rescoring open no cube.
    query = "SELECT model_version, capture_id, trait, value FROM traits WHERE model = 'drought' ORDER BY ALL"
    original_rows = project_copy.fetch_rows(query)
    flows.train_drought(
        project_copy.directory, selection={"experiment": DROUGHT_EXPERIMENT}, settings={"archetypes": 2}
    )
    assert project_copy.fetch_rows(query) == original_rows
    assert flows.promote(project_copy.directory, "drought").counts == {"scores": 48}
    assert {(version, trait) for version, _, trait, _ in project_copy.fetch_rows(query)} == {
        (2, trait) for trait in ("archetype_1_share", "archetype_2_share", "drought_score", "reconstruction_error")
    }
    assert flows.promote(project_copy.directory, "drought", 1).counts == {}
    assert project_copy.fetch_rows(query) == original_rows


def test_plan_scoring_depends_on_features_but_not_on_traits(project_copy):
    stale_query = "SELECT DISTINCT model FROM traits WHERE flags LIKE '%stale%' ORDER BY 1"
    project_copy.write_settings("traits.pixel_size_mm = 1\n" + SETTINGS)
    assert project_copy.fetch_rows(stale_query) == [(None,)]
    project_copy.write_settings("superpixels.size = 50\n" + SETTINGS)
    assert project_copy.fetch_rows(stale_query) == [("drought",), ("fusion",)]
    assert get_computed_counts(project_copy.process_sources()) == {"features": 102, "scores": 102}
    project_copy.write_settings(SETTINGS)
    assert get_computed_counts(project_copy.process_sources()) == {"reused": 204}


def test_plan_scoring_withdraws_scores_outside_scope(project_copy):
    sheet = project_copy.directory / "plants.csv"
    sheet.write_text(sheet.read_text().replace(f"{DROUGHT_EXPERIMENT},D25-001", "maize,D25-001"))
    assert project_copy.process_sources().counts["withdrawn"] == 3
    assert project_copy.project.traits(trait="drought_score", plant="D25-001").empty


def test_score_batch_nulls_or_flags_unsupported_captures(project_copy):
    write_scan(project_copy.camera, "empty", leaf_count=0)
    write_scan(project_copy.camera, "short", wavelengths=np.linspace(550, 1000, 40))
    write_scan(project_copy.camera, "finer", stress=0.8, wavelengths=np.linspace(395, 1005, 104))
    write_scan(project_copy.camera, "usual", stress=0.8)
    _, cube = simulate_scan(seed=3)
    write_envi(project_copy.camera / "raw.hdr", cube.counts, cube.wavelengths)
    cube.white[36:44] = cube.white[36:44] * 0.7
    cube.write_envi(project_copy.camera / "strange.hdr")
    add_plants(project_copy, DROUGHT_EXPERIMENT, "empty", "short", "finer", "usual", "raw", "strange")
    assert not project_copy.process_sources().failures
    scores = project_copy.project.traits(trait="drought_score").set_index("plant_id")
    for plant, reason in (("empty", "no plant"), ("short", "does not cover"), ("raw", "raw counts")):
        assert np.isnan(scores["value"][plant])
        assert reason in scores["reason"][plant]
    assert scores["value"]["finer"] == pytest.approx(scores["value"]["usual"], abs=0.02)
    assert scores.index[scores["flags"].str.contains("unlike_training")].tolist() == ["strange"]


def test_group_observations_includes_capture_from_later_run(project_copy):
    scene, cube = simulate_scan(stress=0)
    add_plants(project_copy, STRESS_TYPE_EXPERIMENT, "late")
    cameras.write_stack(
        project_copy.camera / "late_2026-07-13_23-50-00.tif",
        cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0), 24),
    )
    project_copy.process_sources()
    (incomplete_row,) = project_copy.project.traits(trait="stress_class", plant="late").itertuples()
    assert np.isnan(incomplete_row.value)
    assert "leaf_spectrum is missing" in incomplete_row.reason
    cube.write_envi(project_copy.camera / "late_2026-07-14_00-20-00.hdr")
    # A second spectral camera, which comes first in time and by name, must not replace the model's camera.
    other_cube = simulate_scan(seed=5, stress=0, wavelengths=np.linspace(600, 1000, 30))[1]
    write_envi(
        project_copy.camera / "late_2026-07-14_00-10-00.hdr",
        other_cube.counts,
        other_cube.wavelengths,
        extra="sensor type = A",
    )
    project_copy.process_sources()
    (complete_row,) = project_copy.project.traits(trait="stress_class", plant="late").itertuples()
    assert (complete_row.label, complete_row.modality) == ("control", "hyperspectral")


def test_resample_curve_rejects_other_protocol_of_same_length(project_copy):
    scene, cube = simulate_scan()
    add_plants(project_copy, STRESS_TYPE_EXPERIMENT, "other")
    cube.write_envi(project_copy.camera / "other_2026-07-13_21-00-00.hdr")
    cameras.write_stack(
        project_copy.camera / "other_2026-07-13_21-05-00.tif",
        cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0), 24),
    )
    table = project_copy.camera / "frames.csv"
    table.write_text(table.read_text().replace("91.5,", "191.5,"))
    project_copy.process_sources()
    assert "another protocol" in project_copy.project.traits(trait="stress_class", plant="other")["reason"].item()


def test_read_source_curves_fails_on_missing_rows(project_copy):
    project_copy.project.store.delete_tree(keys.get_table_key("curves"))
    tables.append_rows(
        project_copy.project.store,
        "curves",
        build_result_rows("curves", 1, "other", [Curve(1, "plant", [1], [1], "")]),
        "test",
    )
    project_copy.write_settings(f"{SETTINGS}[fusion]\nwindow_hours = 5")
    (failure,) = project_copy.process_sources().failures
    assert "tables/curves is missing or corrupt" in failure
    assert project_copy.fetch_rows("SELECT count(*) FROM traits WHERE contains(reason, 'no plant was result')") == [
        (0,)
    ]


def test_extend_scope_fails_on_corrupt_weights(project_copy, phenomill):
    for weights in project_copy.project.store.root.glob("models/*/weights.safetensors"):
        weights.write_bytes(weights.read_bytes()[:-1] + b"\x07")
    result = phenomill(
        "models", "extend", "drought", "--experiment", STRESS_TYPE_EXPERIMENT, "--project", project_copy.directory
    )
    assert result.status == 1
    assert "weights.safetensors is corrupt" in result.err


def test_train_drought_rejects_empty_selection_and_disjoint_wavelengths(project_copy, phenomill):
    assert "widen it" in phenomill("train", "drought", "--since", "2030-01-01", "--project", project_copy.directory).err
    write_scan(project_copy.camera, "swir", wavelengths=np.linspace(1020, 1700, 40))
    project_copy.process_sources()
    result = phenomill("train", "drought", "--project", project_copy.directory)
    assert result.status == 2
    assert all(text in result.err for text in ("400–1000 nm", "1020–1700 nm", "--instrument"))


def test_fit_drought_on_cluster_equals_in_memory(trained_project, monkeypatch):
    from phenomill.engine.models.drought.fitting import fit_drought
    from phenomill.engine.models.drought.rows import MemoryRows
    from phenomill.engine.pipeline.run import Run
    from phenomill.engine.training.drought import corpus as drought_corpus

    monkeypatch.setattr(drought_corpus, "BLOCK_BYTES", 70_000)
    settings = trained_project.project.settings.drought.merge_options(sample=1500)
    with Run.create(trained_project.project, "test") as run:
        corpus = drought_corpus.load_archive_corpus(run.context, {"experiment": DROUGHT_EXPERIMENT}, settings)
        assert corpus.rows.array.numblocks[0] > 5
        memory_rows = MemoryRows(corpus.rows.array.compute(scheduler="sync"))
        fit_arguments = (
            corpus.groups["size"].to_numpy(),
            corpus.groups["plant"].to_numpy(),
            corpus.wavelengths,
            settings,
        )
        cluster_fit, memory_fit = fit_drought(corpus.rows, *fit_arguments), fit_drought(memory_rows, *fit_arguments)
        run.context.config.store.delete_tree(keys.get_scratch_key(run.run_id))
    assert len(cluster_fit.sample) <= 1500 < len(memory_rows.array)
    assert cluster_fit.archetype_rows == memory_fit.archetype_rows
    np.testing.assert_allclose(cluster_fit.shares, memory_fit.shares, atol=1e-5)
    np.testing.assert_allclose(cluster_fit.scores, memory_fit.scores, atol=1e-5)
    for name, array in memory_fit.model.to_arrays().items():
        np.testing.assert_allclose(cluster_fit.model.to_arrays()[name], array, atol=1e-5)


def test_models_commands_compare_promote_and_roll_back(project_copy, phenomill):
    def run_command(*arguments):
        result = phenomill(*arguments, "--project", project_copy.directory)
        assert result.status == 0, result.err
        return result

    scores_query = "SELECT capture_id, value, model_version FROM traits WHERE trait = 'drought_score' ORDER BY 1"
    rows_before, train_arguments = (
        project_copy.fetch_rows(scores_query),
        ("train", "drought", "--experiment", DROUGHT_EXPERIMENT, "--seed", 5),
    )
    assert "training: 48 captures" in run_command(*train_arguments, "--dry-run").out
    run_command(*train_arguments)
    assert (
        "scores: 48 captures, because it has no score yet"
        in run_command("models", "compare", "drought", "--dry-run").out
    )
    comparison_rows = run_command("models", "compare", "drought", "--format", "csv").csv
    assert project_copy.fetch_rows(scores_query) == rows_before
    assert "Due" not in run_command("models", "promote", "drought", "--dry-run").out
    run_command("models", "promote", "drought")
    rows_after = project_copy.fetch_rows(scores_query)
    assert {version for *_, version in rows_after} == {2}
    assert [row["scores"] for row in comparison_rows] == ["24", "24"]
    assert np.mean([float(row["mean_2"]) for row in comparison_rows]) == pytest.approx(
        np.mean([row[1] for row in rows_after])
    )
    assert "Version 1 of drought is active" in run_command("models", "rollback", "drought").out
    assert project_copy.fetch_rows(scores_query) == rows_before


def test_model_checks_report_changed_labels_and_corrupt_files(project_copy, phenomill):
    sheet, outdated_query = (
        (project_copy.directory / "plants.csv").read_text(),
        "SELECT name, outdated FROM models ORDER BY name",
    )
    project_copy.write_sheet(sheet.replace("copper", "control", 1))
    assert "mask" not in project_copy.process_sources().counts
    assert project_copy.fetch_rows(outdated_query) == [
        ("drought", None),
        ("fusion", "the treatment in 1 capture changed after it was trained"),
    ]
    assert project_copy.fetch_rows("SELECT DISTINCT model FROM traits WHERE flags LIKE '%labels_changed%'") == [
        ("fusion",)
    ]
    project_copy.write_sheet(sheet)
    project_copy.process_sources()
    assert project_copy.fetch_rows(outdated_query) == [("drought", None), ("fusion", None)]

    ((capture_id,),) = project_copy.fetch_rows("SELECT capture_id FROM traits WHERE trait = 'stress_class' LIMIT 1")
    steps = json.loads(
        phenomill("trace", capture_id, "--trait", "stress_class", "--json", "--project", project_copy.directory).out
    )
    assert sorted((step["model"], step["source"][-3:]) for step in steps) == [("fusion", "hdr"), ("fusion", "tif")]

    weights, card = (
        project_copy.project.store.root / "models" / key
        for (key,) in project_copy.fetch_rows("SELECT model_id FROM models ORDER BY name")
    )
    (weights := weights / "weights.safetensors").write_bytes(weights.read_bytes()[:-1] + b"!")
    (card := card / "card.json").write_text(card.read_text().replace("copper", "cobalt"))
    result = phenomill("verify", "--project", project_copy.directory)
    assert (result.status, str(weights) in result.out, str(card) in result.out) == (1, True, True)
    assert "the model fusion cannot be used" in project_copy.process_sources().failures[0]
