"""The keys of card.json and weights.safetensors. They are the stored format, so a rename must not change them."""

import json
import tarfile
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from phenomill.engine.models.drought.model import DroughtModel
from phenomill.engine.models.estimators import DroughtScorer
from phenomill.engine.models.fusion.fitting import LabeledDataset, fit_classifier
from phenomill.engine.models.fusion.model import Classifier
from phenomill.engine.models.fusion.splits import split_groups
from phenomill.schemas import cards
from phenomill.schemas.training import DroughtSettings, FusionSettings, SegmenterTrainingSettings

CARD_KEYS = {
    cards.ArchetypeOrigin: "plant place capture_id region superpixel",
    cards.Agreement: "adjusted_rand p",
    cards.Clustering: "method archetypes clusters silhouette silhouette_tsne agreement",
    cards.Contrast: (
        "experiment genotype treatment plants controls difference low high p differs first_day last_difference "
        "greener ranked"
    ),
    cards.DroughtCard: (
        "kind settings trained_on calibrated wavelengths spectra sampled training_error held_out_error senescence "
        "origins support clusterings contrasts finding notes"
    ),
    cards.SourceCard: "name kind axis columns protocol view instrument",
    cards.Accuracy: "accuracy low high balanced samples confusion",
    cards.MethodTrial: "method accuracy loss",
    cards.ComparisonResult: "sources method test",
    cards.FusionCard: "kind settings trained_on label classes sources split_by parts method trials test notes",
    cards.HeldOutMask: "capture_id file camera whole_image dice default_dice",
    cards.SegmentationCard: (
        "kind settings trained_on modality bands wavelengths calibrated dice default_dice default_weight held_out notes"
    ),
    SegmenterTrainingSettings: "seed steps modality",
    DroughtSettings: (
        "preset seed device sample layers steps fine_tune_steps optimiser learning_rate decoder normalise "
        "junk_filter volume keep archetypes control"
    ),
    FusionSettings: "preset seed device window_hours method epochs batch learning_rate schedule",
}
DROUGHT_KEYS = (
    "wavelengths normalise junk_filter archetypes spectra senescence error_limit mean scale linear_output "
    "weights_0 bias_0 weights_1 bias_1 weights_2 bias_2 weights_3 bias_3"
)
CLASSIFIER_KEYS = "weights inputs/mean inputs/scale inputs/axes inputs/limits"
MEMBER_KEYS = {
    "Linear": "columns weights bias",
    "Svm": "columns vectors weights bias gamma",
    "Network": "layout state",
}
WEIGHTED_LAYERS = "attention.0 attention.2 body.1 body.5 body.8 body.12 body.15 head.1"
BATCH_NORM_LAYERS = "body.0 body.4 body.7 body.11 body.14 head.0"
BATCH_NORM_KEYS = "weight bias running_mean running_var num_batches_tracked"
# For each method: the stored index of its level, its branches, and its keys outside the branches.
NETWORK_FORMATS = {
    "low": (0, "branches.0", ""),
    "middle": (1, "branches.0 branches.1", "weights fuse.weight fuse.bias"),
    "high": (2, "branches.0 branches.1", "fuse.weight fuse.bias"),
    "features": (3, "branches.0 branches.1 second.branches.0", ""),
    "decisions": (4, "branches.0 branches.1", ""),
}


def join_keys(prefixes, suffixes):
    """Return every dotted combination of two space-separated lists."""
    return {f"{prefix}.{suffix}" for prefix in prefixes.split() for suffix in suffixes.split()}


def train_classifier_arrays(method):
    """Train a classifier on 2 sources of 6 and 4 features and 3 classes, and return its weights."""
    rng, labels, groups = np.random.default_rng(0), np.arange(36) % 3, np.arange(36)
    values = [rng.normal(labels[:, None], size=(36, feature_count)) for feature_count in (6, 4)]
    sources = [cards.SourceCard(name=name, kind="features") for name in "ab"]
    dataset = LabeledDataset(sources, values, labels, groups, split_groups(labels, list("xyz"), groups, 0))
    classifier = fit_classifier(dataset, FusionSettings(method=method, epochs=1, device="cpu")).classifier
    arrays = classifier.to_arrays()
    actual, expected = Classifier.from_arrays(sources, arrays).predict(values), classifier.predict(values)
    np.testing.assert_equal(actual, expected)
    return arrays


def assert_contains(actual, expected):
    """Assert that JSON values are equal, except that objects in `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.fixture(scope="module")
def format_1_models():
    """The card and the weights of each model in the format 1 project, by kind."""
    with tarfile.open(Path(__file__).parents[2] / "formats" / "format-1.tar.xz") as archive:
        contents = {
            Path(member.name): archive.extractfile(member).read()
            for member in archive
            if member.isfile() and fnmatch(member.name, "*/store/models/*")
        }
    models = {}
    for path, content in contents.items():
        if path.name == "card.json":
            card = json.loads(content)["card"]
            models[card["kind"]] = card, safetensors.numpy.load(contents[path.with_name("weights.safetensors")])
    return models


@pytest.mark.parametrize("card_class", CARD_KEYS)
def test_model_json_schema_has_stored_keys(card_class):
    for mode in ("validation", "serialization"):
        assert list(card_class.model_json_schema(mode=mode)["properties"]) == CARD_KEYS[card_class].split()


def test_card_model_subclasses_declare_every_key():
    for card_class in cards.CardModel.__subclasses__():
        assert [field.serialization_alias for field in card_class.model_fields.values()] == CARD_KEYS[
            card_class
        ].split()


@pytest.mark.parametrize(("kind", "card_class"), [("drought", cards.DroughtCard), ("fusion", cards.FusionCard)])
def test_model_dump_reproduces_format_1_card(format_1_models, kind, card_class):
    stored_card, _ = format_1_models[kind]
    card = card_class.model_validate(stored_card)
    assert_contains(card.model_dump(mode="json"), stored_card)
    assert_contains(json.loads(card.model_dump_json()), stored_card)  # The output of `models show --json`.


def test_from_arrays_round_trips_format_1_weights(format_1_models):
    _, weights = format_1_models["drought"]
    np.testing.assert_equal(DroughtModel.from_arrays(weights).to_arrays(), weights)
    _, weights = format_1_models["fusion"]
    np.testing.assert_equal(Classifier.from_arrays([], weights).to_arrays(), weights)


def test_drought_model_to_arrays_has_stored_keys():
    settings = DroughtSettings(layers=(4, 3), steps=2, fine_tune_steps=2, junk_filter=False, archetypes=2, device="cpu")
    spectra = np.random.default_rng(0).uniform(0.1, 1, (60, 41))
    scorer = DroughtScorer(np.linspace(450, 850, 41), settings).fit(spectra)
    assert set(scorer.model_.to_arrays()) == set(DROUGHT_KEYS.split())


@pytest.mark.parametrize("method", cards.METHOD_DESCRIPTIONS)
def test_classifier_to_arrays_has_stored_keys(method):
    arrays = train_classifier_arrays(method)
    valid_types = {"linear": ["Linear"], "svm": ["Svm"], "stacked": ["Linear", "Svm"]}.get(method, ["Network"])
    expected_keys = set(CLASSIFIER_KEYS.split())
    for index in range(len(arrays["weights"])):
        stored_type = next(key.split("/")[1] for key in arrays if key.startswith(f"{index}/"))
        assert stored_type in valid_types
        expected_keys |= {f"{index}/{stored_type}/{key}" for key in MEMBER_KEYS[stored_type].split()}
    assert set(arrays) == expected_keys

    if valid_types == ["Network"]:
        level_index, branches, fusion_keys = NETWORK_FORMATS[method]
        branch_keys = join_keys(WEIGHTED_LAYERS, "weight bias") | join_keys(BATCH_NORM_LAYERS, BATCH_NORM_KEYS)
        state = safetensors.numpy.load(arrays["0/Network/state"].tobytes())
        assert set(state) == join_keys(branches, " ".join(branch_keys)) | set(fusion_keys.split())
        assert arrays["0/Network/layout"].tolist() == [level_index, 3, 6, 4]
