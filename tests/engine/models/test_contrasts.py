"""Treatment contrasts and cluster agreement."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from phenomill.engine.models.drought.clustering import compute_agreement
from phenomill.engine.models.drought.contrasts import compute_contrasts
from phenomill.engine.reporting.findings import describe_drought_response, describe_omissions
from phenomill.engine.training.drought.corpus import read_table_corpus
from phenomill.schemas.errors import SettingsError
from phenomill.schemas.training import DroughtSettings
from phenomill.schemas.treatments import find_control_treatments


def simulate_trial(onset_days, seed=0):
    """Simulate scores with a genotype offset, a plant offset, aging, and a response from each genotype's onset day."""
    rng = np.random.default_rng(seed)
    rows = []
    for plant, (genotype, treatment, _) in enumerate(product(onset_days, ["watered", "dry"], range(6))):
        plant_offset = 0.3 * (genotype == "a") + rng.normal(0, 0.02)
        for day in range(5):
            effect = 0.15 * (treatment == "dry" and day >= onset_days[genotype])
            rows.append(
                ("E", genotype, treatment, plant, day, plant_offset + 0.05 * day + effect + rng.normal(0, 0.005))
            )
    return pd.DataFrame(rows, columns=["experiment", "genotype", "treatment", "plant", "day", "score"]).eval(
        "round = day"
    )


def test_compute_contrasts_ranks_genotypes_by_difference_from_controls():
    scores = simulate_trial({"a": 3, "b": 1, "c": 9})
    contrasts = compute_contrasts(scores, ["watered"])
    assert [(contrast.genotype, contrast.is_significant, contrast.first_day) for contrast in contrasts] == [
        ("c", False, None),
        ("a", True, 3),
        ("b", True, 1),
    ]
    plant_means = scores[scores.genotype == "b"].groupby(["treatment", "plant"]).score.mean()
    welch_test = stats.ttest_ind(plant_means["dry"], plant_means["watered"], equal_var=False)
    assert (contrasts[2].low, contrasts[2].high) == pytest.approx(tuple(welch_test.confidence_interval()))
    last_day_scores = scores[(scores.genotype == "b") & (scores.day == 4)].set_index("treatment").score
    min_p_value = min(
        welch_test.pvalue, stats.ttest_ind(last_day_scores["dry"], last_day_scores["watered"], equal_var=False).pvalue
    )
    assert contrasts[2].p == pytest.approx(2 * 2 * min_p_value)  # Two tests, and the second smallest of three.
    assert contrasts[2].last_difference == pytest.approx(
        last_day_scores["dry"].mean() - last_day_scores["watered"].mean()
    )


def test_compute_contrasts_does_not_rank_genotype_removed_early():
    scores = simulate_trial({"a": 3, "b": 2, "gone": 2})
    scores = scores[(scores.genotype != "gone") | (scores.day < 3)]
    contrasts = compute_contrasts(scores, ["watered"])
    assert [(contrast.genotype, contrast.is_ranked) for contrast in contrasts] == [
        ("a", True),
        ("b", True),
        ("gone", False),
    ]
    (note,) = describe_omissions(scores, ["watered"], contrasts)
    assert note.startswith("not ranked")
    assert note.endswith("gone under dry in E")


def test_compute_contrasts_is_unbiased_by_dropouts():
    scores = simulate_trial({"a": 3})
    (complete_contrast,), (dropout_contrast,) = (
        compute_contrasts(subset, ["watered"]) for subset in (scores, scores.query("plant < 9 or day < 3"))
    )
    assert dropout_contrast.difference == pytest.approx(complete_contrast.difference, abs=0.01)


def test_compute_contrasts_ignores_days_before_treatment():
    scores = simulate_trial({"a": 0}).eval("day = day - 5")
    assert not compute_contrasts(scores, ["watered"])
    assert "a under dry" in next(describe_omissions(scores, ["watered"], []))


def test_compute_contrasts_detects_late_response():
    unstressed_scores = simulate_trial({"a": 9})
    periods = [unstressed_scores.assign(day=unstressed_scores.day + shift) for shift in range(0, 30, 5)]
    scores = pd.concat([*periods, simulate_trial({"a": 3}).eval("day = day + 30")]).eval("round = day")
    (contrast,) = compute_contrasts(scores, ["watered"])
    assert contrast.low < 0
    assert (contrast.is_significant, contrast.is_greener, contrast.first_day) == (True, False, 33)


def test_compute_contrasts_matches_controls_by_camera():
    side_scores = simulate_trial({"a": 9}).assign(camera="side")
    top_scores = side_scores.query("plant >= 5").assign(camera="top").eval("score = score + 0.3")
    assert not compute_contrasts(pd.concat([side_scores, top_scores]), ["watered"])[0].is_significant


def test_omissions_lists_groups_without_controls():
    scores = simulate_trial({"a": 1, "b": 1}).query("plant >= 5")
    assert "a under dry in E" in next(describe_omissions(scores, ["watered"], compute_contrasts(scores, ["watered"])))
    assert "--control" in next(describe_omissions(scores, [], []))


def test_read_table_corpus_derives_days_from_dates(tmp_path):
    lines = [f"{date},0.1,0.2,0.5\n" for date in ("28/05/2026", "31/05/2026", "03/06/2026")]
    (path := tmp_path / "spectra.csv").write_text("date,550,670,800\n" + "".join(lines))
    groups = read_table_corpus([path], None, {}, DroughtSettings()).groups
    assert groups["day"].tolist() == groups["round"].tolist() == [0, 3, 6]


def test_compute_contrasts_limits_false_positive_rate():
    findings = [
        describe_drought_response(compute_contrasts(simulate_trial({"a": 9, "b": 9}, seed), ["watered"]))
        for seed in range(40)
    ]
    assert sum(text.startswith("No drought response") for text in findings) >= 37


@pytest.mark.parametrize("treated_count", [1, 2])
def test_compute_contrasts_limits_false_positive_rate_with_one_capture_per_plant(treated_count):
    rng, cells = np.random.default_rng(0), list(product(range(6), ["watered"] * 2 + ["dry"] * treated_count))
    design = pd.DataFrame(cells, columns=["day", "treatment"]).eval("round = day")
    design = design.assign(experiment="E", genotype="a", plant=design.index)
    trials = (design.assign(score=rng.normal(size=len(design))) for _ in range(60))
    assert sum(compute_contrasts(scores, ["watered"])[0].is_significant for scores in trials) <= 6


def test_compute_contrasts_matches_controls_by_round():
    scores = simulate_trial({"a": 9})
    scores.loc[scores.treatment == "dry", "day"] -= 2
    assert not compute_contrasts(scores, ["watered"])[0].is_significant


def test_finding_reports_unvalidated_score_without_controls():
    assert "unvalidated" in describe_drought_response(compute_contrasts(simulate_trial({"a": 1}), []))


def test_find_control_treatments_accepts_conventional_or_explicit_name():
    treatments = pd.Series(["Well-watered", "dry", None, "T0"])
    assert (find_control_treatments(treatments.dropna(), None), find_control_treatments(treatments.dropna(), "T0")) == (
        ["Well-watered"],
        ["T0"],
    )
    with pytest.raises(SettingsError, match="T0, Well-watered, dry"):
        find_control_treatments(treatments.dropna(), "wet")


def test_compute_agreement_matches_sklearn_and_permutes_plants():
    plants = np.repeat(np.arange(4), 25)
    labels, clusters = np.array(["x", "x", "y", "y"])[plants], np.where(np.arange(100) % 10, plants // 2, 2)
    agreement = compute_agreement(clusters, labels, plants)
    assert agreement.adjusted_rand == pytest.approx(adjusted_rand_score(labels, clusters))
    assert agreement.p == pytest.approx(1 / 3, abs=0.05)  # Four plants cannot be significant, at any capture count.


def test_train_drought_does_not_report_species_differences_as_drought(samples_directory, project_fixture, phenomill):
    data_directory = samples_directory / "tables/bnl-drought"
    project_fixture.write_settings("[drought]\nsteps = 200\nfine_tune_steps = 200")
    columns = ["genotype=Species", "plant_id=Species+Plant", "days_after_treatment=Days_Into_Treatment"]
    result = phenomill(
        *(
            "train",
            "drought",
            "--table",
            data_directory / "leaf_spectra.csv",
            "--table",
            data_directory / "metadata.csv",
        ),
        *(argument for column in columns for argument in ("--column", column)),
        *("--project", project_fixture.directory),
    )
    assert result.status == 0, result.err
    card = json.loads(phenomill("models", "show", "drought", "--json", "--project", project_fixture.directory).out)
    assert {
        (contrast["genotype"], contrast["treatment"], contrast["plants"], contrast["controls"])
        for contrast in card["contrasts"]
    } == {(species, "droughted", 8, 8) for species in ("HEAN3", "RASA2", "SOBI2")}
    assert card["finding"].startswith("No drought response")
    report = next(project_fixture.project.store.root.glob("models/*/report.html")).read_text()
    assert "follow genotype more than treatment" in report
