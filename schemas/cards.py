"""Model cards: a model's training data, inputs and evaluation results."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from .training import DroughtSettings, FusionSettings, SegmenterTrainingSettings


def _declare_key(key: str) -> Any:
    """Return the field metadata that reads and writes a field as `key` in card.json."""
    return Field(validation_alias=key, serialization_alias=key)


class CardModel(BaseModel):
    """The base of all objects in card.json. Each field declares its key, so a rename cannot change the format."""

    model_config = ConfigDict(validate_by_name=True, validate_by_alias=True, serialize_by_alias=True)


class ArchetypeOrigin(CardModel):
    """The source of an archetype: a superpixel of a capture, or a line of a table."""

    plant: Annotated[str, _declare_key("plant")]
    position: Annotated[str, _declare_key("place")]
    capture_id: Annotated[str | None, _declare_key("capture_id")] = None
    region: Annotated[int | None, _declare_key("region")] = None
    superpixel: Annotated[int | None, _declare_key("superpixel")] = None  # The superpixel's index within the region.


class Agreement(CardModel):
    """The adjusted Rand index of clusters and a label, with the p-value of a permutation test among plants."""

    adjusted_rand: Annotated[float, _declare_key("adjusted_rand")]
    p: Annotated[float, _declare_key("p")]


class Clustering(CardModel):
    """The clustering of the captures' histograms for one method."""

    method: Annotated[str, _declare_key("method")]
    archetypes: Annotated[int, _declare_key("archetypes")]
    clusters: Annotated[int, _declare_key("clusters")]
    silhouette: Annotated[float, _declare_key("silhouette")]
    silhouette_tsne: Annotated[float, _declare_key("silhouette_tsne")]
    agreement: Annotated[dict[str, Agreement], _declare_key("agreement")]


class Contrast(CardModel):
    """Treated plants minus the controls of the same experiment, genotype and day, with a 95% confidence interval."""

    experiment: Annotated[str, _declare_key("experiment")]
    genotype: Annotated[str, _declare_key("genotype")]
    treatment: Annotated[str, _declare_key("treatment")]
    plant_count: Annotated[int, _declare_key("plants")]
    control_count: Annotated[int, _declare_key("controls")]
    difference: Annotated[float, _declare_key("difference")]
    low: Annotated[float, _declare_key("low")]
    high: Annotated[float, _declare_key("high")]
    p: Annotated[float, _declare_key("p")]  # Holm-adjusted over all contrasts.
    is_significant: Annotated[bool, _declare_key("differs")]
    first_day: Annotated[float | None, _declare_key("first_day")]  # Significant from this day on.
    last_difference: Annotated[float | None, _declare_key("last_difference")] = None  # On the last day only.
    # Whether the test that gives `p` finds a lower score than the controls'.
    is_greener: Annotated[bool, _declare_key("greener")] = False
    # False if the genotype was imaged on other days of treatment than the other genotypes.
    is_ranked: Annotated[bool, _declare_key("ranked")] = True


class DroughtCard(CardModel):
    """The card of a drought model."""

    kind: Annotated[Literal["drought"], _declare_key("kind")] = "drought"
    settings: Annotated[DroughtSettings, _declare_key("settings")]
    trained_on: Annotated[str, _declare_key("trained_on")]
    calibrated: Annotated[bool, _declare_key("calibrated")]
    wavelengths: Annotated[tuple[float, float, int], _declare_key("wavelengths")]  # First and last in nm, and count.
    spectrum_count: Annotated[int, _declare_key("spectra")]
    sampled_count: Annotated[int, _declare_key("sampled")]
    training_error: Annotated[float, _declare_key("training_error")]
    held_out_error: Annotated[float, _declare_key("held_out_error")]
    senescence: Annotated[list[float], _declare_key("senescence")]
    origins: Annotated[list[ArchetypeOrigin], _declare_key("origins")]
    support: Annotated[dict[int, float], _declare_key("support")]
    clusterings: Annotated[list[Clustering], _declare_key("clusterings")]
    # Within an experiment and treatment, the most tolerant genotype first.
    contrasts: Annotated[list[Contrast], _declare_key("contrasts")]
    finding: Annotated[str, _declare_key("finding")]
    notes: Annotated[list[str], _declare_key("notes")]


class SourceCard(CardModel):
    """One input of a classifier."""

    name: Annotated[str, _declare_key("name")]
    kind: Annotated[Literal["spectrum", "kinetics", "features"], _declare_key("kind")]
    axis: Annotated[list[float] | None, _declare_key("axis")] = None  # Wavelengths, times or frame numbers.
    columns: Annotated[list[str] | None, _declare_key("columns")] = None  # Set for a table input.
    protocol: Annotated[str | None, _declare_key("protocol")] = None  # Set for an archive input.
    view: Annotated[str | None, _declare_key("view")] = None
    instrument: Annotated[str | None, _declare_key("instrument")] = None


class Accuracy(CardModel):
    """The accuracy on the test set, with a 95% confidence interval."""

    accuracy: Annotated[float, _declare_key("accuracy")]
    low: Annotated[float, _declare_key("low")]
    high: Annotated[float, _declare_key("high")]
    balanced_accuracy: Annotated[float, _declare_key("balanced")]
    samples: Annotated[int, _declare_key("samples")]
    confusion: Annotated[list[list[int]], _declare_key("confusion")]  # (true class, predicted class)

    def __str__(self) -> str:
        return f"{self.accuracy:.1%} ({self.low:.0%} to {self.high:.0%})"


METHOD_DESCRIPTIONS = {
    "linear": "a linear discriminant",
    "svm": "an SVM",
    "stacked": "stacked discriminants and SVMs",
    "low": "low-level fusion",
    "middle": "middle-level fusion",
    "high": "high-level fusion",
    "features": "two-stage fusion of features",
    "decisions": "two-stage fusion of decisions",
}


class MethodTrial(CardModel):
    """The result of one method on the validation set."""

    method: Annotated[str, _declare_key("method")]
    accuracy: Annotated[float, _declare_key("accuracy")]
    loss: Annotated[float, _declare_key("loss")]


class ComparisonResult(CardModel):
    """One row of `train compare`: the test accuracy of a method on a combination of sources."""

    sources: Annotated[list[str], _declare_key("sources")]
    method: Annotated[str, _declare_key("method")]
    test: Annotated[Accuracy, _declare_key("test")]


class FusionCard(CardModel):
    """The card of a classifier."""

    kind: Annotated[Literal["fusion"], _declare_key("kind")] = "fusion"
    settings: Annotated[FusionSettings, _declare_key("settings")]
    trained_on: Annotated[str, _declare_key("trained_on")]
    label: Annotated[str, _declare_key("label")]
    classes: Annotated[list[str], _declare_key("classes")]
    sources: Annotated[list[SourceCard], _declare_key("sources")]
    split_by: Annotated[str, _declare_key("split_by")]
    parts: Annotated[dict[str, int], _declare_key("parts")]
    method: Annotated[str, _declare_key("method")]
    trials: Annotated[list[MethodTrial], _declare_key("trials")]
    test: Annotated[Accuracy, _declare_key("test")]
    notes: Annotated[list[str], _declare_key("notes")]


class HeldOutMask(CardModel):
    """The agreement with one supplied mask, on the pixels that the validation network was not trained on."""

    capture_id: Annotated[str, _declare_key("capture_id")]
    file_name: Annotated[str, _declare_key("file")]
    camera: Annotated[str, _declare_key("camera")]
    is_whole_image: Annotated[bool, _declare_key("whole_image")]
    dice: Annotated[float, _declare_key("dice")]
    default_dice: Annotated[float, _declare_key("default_dice")]


class SegmentationCard(CardModel):
    """The card of a segmentation model."""

    kind: Annotated[Literal["segmentation"], _declare_key("kind")] = "segmentation"
    settings: Annotated[SegmenterTrainingSettings, _declare_key("settings")]
    trained_on: Annotated[str, _declare_key("trained_on")]
    modality: Annotated[str, _declare_key("modality")]
    bands: Annotated[list[str], _declare_key("bands")]
    wavelengths: Annotated[list[float], _declare_key("wavelengths")]  # Of `bands` in nm, for a hyperspectral model.
    calibrated: Annotated[bool, _declare_key("calibrated")]
    dice: Annotated[float, _declare_key("dice")]  # The means over `held_out`.
    default_dice: Annotated[float, _declare_key("default_dice")]
    default_weight: Annotated[float, _declare_key("default_weight")]  # The default segmenter's weight in the blend.
    held_out: Annotated[list[HeldOutMask], _declare_key("held_out")]
    notes: Annotated[list[str], _declare_key("notes")]
