"""The classifier on arrays and on tables."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import SVC

from phenomill.engine.models.fusion import learners
from phenomill.engine.models.fusion.fitting import LabeledDataset, compute_feature_importance, fit_classifier
from phenomill.engine.models.fusion.model import Classifier
from phenomill.engine.models.fusion.splits import split_groups
from phenomill.engine.training.fusion.samples import describe_day_confounding
from phenomill.engine.training.fusion.tables import read_table_samples
from phenomill.engine.training.fusion.training import split_samples
from phenomill.schemas.cards import METHOD_DESCRIPTIONS, SourceCard
from phenomill.schemas.errors import PhenomillError
from phenomill.schemas.training import FusionSettings

WAVELENGTHS = np.arange(500.0, 900, 20)


def simulate_complementary_sources(sample_count, seed=0, effect_size=0.25, class_probabilities=(0.25,) * 4):
    """Return labels of four classes and two sources, each of which encodes one bit of the label near 600 nm."""
    rng = np.random.default_rng(seed)
    labels, peak = rng.choice(4, sample_count, p=class_probabilities), np.exp(-(((WAVELENGTHS - 600) / 25) ** 2))
    return labels, [
        WAVELENGTHS / 450 + effect_size * bit[:, None] * peak + rng.normal(0, 0.04, (sample_count, 20))
        for bit in divmod(labels, 2)
    ]


def create_dataset(labels, values):
    sources = [SourceCard(name=name, kind="spectrum", axis=list(WAVELENGTHS)) for name in "ab"[: len(values)]]
    groups = np.arange(len(labels))
    return LabeledDataset(sources, values, labels, groups, split_groups(labels, list("wxyz"), groups, 0))


@pytest.mark.parametrize("method", METHOD_DESCRIPTIONS)
def test_fit_classifier_fuses_sources_and_round_trips_through_arrays(method):
    dataset, (true_labels, test_values) = (
        create_dataset(*simulate_complementary_sources(240)),
        simulate_complementary_sources(200, seed=1),
    )
    fit = fit_classifier(dataset, FusionSettings(method=method, epochs=25))
    restored_classifier = Classifier.from_arrays(dataset.sources, fit.classifier.to_arrays())
    probabilities, _ = restored_classifier.predict(test_values)
    np.testing.assert_array_equal(probabilities, fit.classifier.predict(test_values)[0])
    # One source cannot exceed 0.5. Averaged decisions are worse, as each branch predicts the other bit at random.
    assert np.mean(probabilities.argmax(axis=1) == true_labels) > (0.55 if method == "decisions" else 0.8)


def test_fit_classifier_ignores_test_set():
    labels, values = simulate_complementary_sources(120, effect_size=0.1)
    dataset = create_dataset(labels, values)
    first_fit = fit_classifier(dataset, FusionSettings(epochs=3))
    values[0][dataset.split.test] += 1
    labels[dataset.split.test] = labels[dataset.split.test][::-1]
    second_fit = fit_classifier(dataset, FusionSettings(epochs=3))
    assert first_fit.trials == second_fit.trials
    assert len(first_fit.trials) == 4
    assert all(
        np.array_equal(array, second_fit.classifier.to_arrays()[name])
        for name, array in first_fit.classifier.to_arrays().items()
    )


def test_predict_is_calibrated_and_recalls_rare_class():
    fit = fit_classifier(
        create_dataset(
            *simulate_complementary_sources(900, effect_size=0.07, class_probabilities=(0.6, 0.2, 0.15, 0.05))
        ),
        FusionSettings(method="stacked"),
    )
    true_labels, test_values = simulate_complementary_sources(3000, seed=1, effect_size=0.07)
    probabilities, _ = fit.classifier.predict(test_values)
    is_correct = probabilities.argmax(axis=1) == true_labels
    assert 0.5 < is_correct.mean() < 0.9
    assert probabilities.max(axis=1).mean() == pytest.approx(is_correct.mean(), abs=0.05)
    assert is_correct[true_labels == 3].mean() > is_correct.mean() - 0.15


def test_classifier_flags_outliers_and_ranks_informative_wavelengths():
    dataset, (_, test_values) = (
        create_dataset(*simulate_complementary_sources(240)),
        simulate_complementary_sources(50, seed=1),
    )
    classifier = fit_classifier(dataset, FusionSettings(method="linear")).classifier
    test_values[1][7, 12:15] += 0.6
    assert np.flatnonzero(classifier.predict(test_values)[1]).tolist() == [7]
    assert [WAVELENGTHS[importance.argmax()] for importance in compute_feature_importance(classifier, dataset)] == [
        600,
        600,
    ]


@pytest.mark.parametrize("class_count", [2, 4])
def test_svm_compute_scores_matches_sklearn(class_count):
    labels, (values, _) = simulate_complementary_sources(150, effect_size=0.1)
    reference_svm = SVC(C=10, gamma=2.0, decision_function_shape="ovo").fit(values, labels % class_count)
    svm = learners.Svm(
        np.arange(20),
        values[reference_svm.support_],
        *learners._unpack_pairwise_coefficients(reference_svm, class_count),
        np.array(2.0),
    )
    scores = svm.compute_scores(values)
    has_winner = scores.max(axis=1) > 0  # One class wins every pairwise comparison; otherwise libsvm breaks a tie.
    assert has_winner.mean() > 0.8
    assert np.array_equal(scores.argmax(axis=1)[has_winner], reference_svm.predict(values)[has_winner])


def test_iter_discriminants_matches_sklearn_at_minimum_shrinkage():
    labels, (values, _) = simulate_complementary_sources(400, effect_size=0.1)
    actual_labels = (
        next(learners._iter_discriminants(values, labels, np.arange(20), 4)).compute_scores(values).argmax(axis=1)
    )
    assert (
        np.mean(actual_labels == LinearDiscriminantAnalysis(priors=[0.25] * 4).fit(values, labels).predict(values))
        > 0.98
    )


@given(st.integers(0, 1000), st.lists(st.integers(3, 30), min_size=2, max_size=5))
def test_split_groups_is_disjoint_and_stratified(seed, plant_counts):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(sum(plant_counts)), rng.integers(1, 6, sum(plant_counts)))
    labels = np.repeat(np.arange(len(plant_counts)), plant_counts)[groups]
    split = split_groups(labels, list("abcde")[: len(plant_counts)], groups, seed)
    subsets = split.train, split.validation, split.test
    assert sum(len(set(groups[subset])) for subset in subsets) == sum(plant_counts)
    assert all(len(set(labels[subset])) == len(plant_counts) for subset in subsets)


def test_split_groups_assigns_largest_group_to_training():
    groups = np.repeat([0, 1, 2], [200, 60, 20])
    assert len(split_groups(np.arange(280) % 2, ["a", "b"], groups, 0).train) == 200


def test_check_confounding_warns_if_day_determines_label():
    assert "confounded" in describe_day_confounding(list("aaabbb"), list("112233"), "class")[0]
    assert not describe_day_confounding(list("ababab"), list("112233"), "class")


@pytest.fixture
def tables(tmp_path):
    labels, (leaf_spectra, kinetics) = simulate_complementary_sources(120)
    sample_ids = [f"{number:03}" for number in range(120)]
    metadata = {"id": sample_ids, "pot": np.arange(120) // 2, "stress": np.array(list("wxyz"))[labels]}
    pd.DataFrame(metadata | dict(zip(WAVELENGTHS, leaf_spectra.T, strict=True))).to_csv(
        tmp_path / "leaf.csv", index=False
    )
    pd.DataFrame({"id": sample_ids} | dict(enumerate(kinetics.T)))[::-1].to_csv(
        tmp_path / "curve.csv", index=False, sep=";", decimal=","
    )
    return {"leaf": tmp_path / "leaf.csv", "curve": tmp_path / "curve.csv"}


def test_cli_trains_predicts_and_compares_on_tables(project_fixture, phenomill, tables):
    project_fixture.write_settings("fusion.epochs = 3")
    cli_options = [
        *(argument for name, path in tables.items() for argument in ("--table", f"{name}={path}")),
        "--project",
        project_fixture.directory,
    ]
    assert "selected" in phenomill("train", "fusion", "--label", "stress", "--group", "pot", *cli_options).out
    card = json.loads(phenomill("models", "show", "fusion", "--json", "--project", project_fixture.directory).out)
    assert [source["kind"] for source in card["sources"]] == ["spectrum", "kinetics"]

    leaf_table = pd.read_csv(tables["leaf"], dtype={"id": str})
    leaf_table.iloc[5, 4:] = np.nan
    leaf_table.assign(reason="mine").to_csv(tables["leaf"], index=False)
    rows = phenomill("predict", "--format", "csv", *cli_options).csv
    assert [row["id"] for row in rows] == list(leaf_table["id"])
    assert (rows[5]["predicted"], rows[5]["reason"]) == ("", "too many of its features are blank")
    assert rows[5]["input_reason"] == "mine"
    assert np.mean([row["predicted"] == row["stress"] for row in rows]) > 0.95
    assert "also requires curve" in phenomill("predict", *cli_options[:2], *cli_options[4:]).err

    comparison = phenomill("train", "compare", "--label", "stress", *cli_options)
    assert (comparison.status, len(comparison.out.splitlines())) == (0, 1 + 2 * 2 + 7 + 1)
    assert next(project_fixture.project.store.root.glob("reports/*")).read_text().count('class="confusion"') == 11


@pytest.mark.parametrize(
    ("name", "modify_table", "message"),
    [
        ("leaf", lambda table: table.assign(stress="w"), "only one class, 'w'"),
        ("leaf", lambda table: table.assign(stress=["rare"] * 4 + ["a", "b"] * 58), "'rare' has 2 pots"),
        ("leaf", lambda table: table[2:], r"2 keys of .*curve\.csv have no row in .*leaf\.csv, such as id = '000'"),
        ("leaf", lambda table: table.assign(id="007"), "'007' appears again"),
        ("curve", lambda table: table.assign(**{"19": [""] + ["1"] * 119}), "line 2: its curve ends after 19 of 20"),
        ("leaf", lambda table: table.rename(columns={"stress": "x"}), "no column 'stress'"),
    ],
)
def test_read_table_samples_errors_name_the_cause(tables, name, modify_table, message):
    modify_table(pd.read_csv(tables[name], sep=None, engine="python", dtype=str)).to_csv(
        tables[name], index=False, sep=";"
    )
    with pytest.raises(PhenomillError, match=message):
        split_samples(read_table_samples(tables, "stress", "pot", None, {}), 0)


def test_read_table_samples_splits_feature_ranges_into_sources(samples_directory):
    path = next((samples_directory / "tables/arabidopsis-salt-fluorcam").glob("*.csv"))
    features = {"fluorescence": "Fo:ETR4", "shape": "PERIMETER,AREA,ROUNDNESS:SOL"}
    loaded_samples = read_table_samples(dict.fromkeys(features, path), "TREATMENT", "LINE", None, features)
    assert [source_values.shape[1] for source_values in loaded_samples.values] == [43, 7]
    assert len(set(loaded_samples.groups)) == 160


def test_read_table_samples_excludes_label_and_group_columns_in_any_spelling(tmp_path):
    rows = "".join(f"{i},{i % 2},{i * 3},{i * 7}\n" for i in range(9))
    (path := tmp_path / "shape.csv").write_text("PlantID,Stress.Level,LeafArea,Height\n" + rows)
    for features in ({}, {"shape": "leaf_area:height"}):
        loaded_samples = read_table_samples({"shape": path}, "stress_level", "plant_id", None, features)
        assert loaded_samples.sources[0].columns == ["leafarea", "height"]
