"""The four registries, and the functions with which a plugin adds to them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

from ...schemas.plugins import MODALITIES, PluginError
from ..segmenters.interface import Segmenter
from ..traits.interface import TraitFamily
from ..traits.region_trait import RegionTrait
from .registry import Registry


class Reader(Protocol):
    """A camera format. Its arguments and results are the types of `engine.readers.listing` and `.scan`."""

    @property
    def find_captures(self) -> Callable[..., Iterable[Any]]: ...

    @property
    def open_capture(self) -> Callable[..., Any]: ...


class ModelKind(Protocol):
    """A kind of model. docs/plugins.md gives the signatures and the modules of their types.

    These attributes are optional: `IS_CLASSIFIER`, `NEEDS_ARCHIVE_TRAINING`, `predict_tables` and `declare_traits`.
    """

    @property
    def CARD_TYPE(self) -> Any: ...

    @property
    def SETTINGS_TYPE(self) -> Any: ...

    @property
    def TRAIT(self) -> str: ...

    @property
    def train_model(self) -> Callable[..., Any]: ...

    @property
    def plan_scoring(self) -> Callable[..., Any]: ...

    @property
    def score_batch(self) -> Callable[..., Any]: ...

    @property
    def render_report(self) -> Callable[..., str]: ...


class BuiltinModelKind(ModelKind, Protocol):
    """What a built-in kind also declares for queries and dry runs. Importing it must load no numerical library."""

    VERSION: int  # The version of the scoring code.
    IS_CLASSIFIER: bool  # Whether `TRAIT` has a label.
    MODALITIES: tuple[str, ...]  # The modalities of the captures that this kind scores.
    NEEDS_ARCHIVE_TRAINING: bool  # Whether a model that was trained on tables cannot score the archive.
    format_scoring_settings: Callable[..., list[str]]
    describe_card: Callable[..., list[Any]]
    preview_training: Callable[..., int | set[str]]


READERS = Registry[Reader](
    "phenomill.readers",
    "reader",
    ("find_captures", "open_capture"),
    {
        "envi": "readers.envi.reader",
        "lemnatec": "readers.lemnatec.band_images",
        "tile": "readers.lemnatec.snapshot_info",
        "tiff": "readers.tiff",
        "cropreporter": "readers.cropreporter",
        "fluorcam": "readers.fluorcam",
        "psii": "readers.lemnatec.psii_frames",
        "rgb": "readers.rgb",
        "zarr": "readers.zarr.store",
    },
)
# The first built-in of each modality is its default.
SEGMENTERS = Registry[Segmenter](
    "phenomill.segmenters",
    "segmenter",
    ("MODALITIES", "SETTINGS_TYPE", "segment_image"),
    {"reflectance": "segmenters.reflectance", "fluorescence": "segmenters.fluorescence", "rgb": "segmenters.rgb"},
)
TRAIT_FAMILIES = Registry[TraitFamily](
    "phenomill.traits",
    "trait family",
    ("MODALITIES", "declare_traits", "select_bands", "compute_traits"),
    {
        "shape": "traits.shape",
        "indices": "traits.indices",
        "fluorescence": "traits.fluorescence",
        "height": "traits.height",
        "color": "traits.color",
    },
)
MODEL_KINDS = Registry[ModelKind](
    "phenomill.models",
    "model kind",
    ("train_model", "plan_scoring", "score_batch", "render_report", "CARD_TYPE", "SETTINGS_TYPE", "TRAIT"),
    {"drought": "training.drought", "fusion": "training.fusion", "segmentation": "training.segmentation"},
)

get_reader = READERS.get
get_segmenter = SEGMENTERS.get
get_trait_family = TRAIT_FAMILIES.get
get_model = MODEL_KINDS.get
register_trait_family = TRAIT_FAMILIES.register
register_model = MODEL_KINDS.register


def load_builtin_model_kinds() -> dict[str, BuiltinModelKind]:
    """Return the built-in model kinds by name, without executing any plugin."""
    return cast(dict[str, BuiltinModelKind], MODEL_KINDS.load_builtins())


@dataclass(frozen=True)
class _FunctionReader:
    find_captures: Callable[..., Iterable[Any]]
    open_capture: Callable[..., Any]


@dataclass(frozen=True)
class _FunctionSegmenter:
    MODALITIES: tuple[str, ...]
    SETTINGS_TYPE: type | None
    segment_image: Callable[..., Any]
    VERSION: int = 1


def register_reader(name: str, find_captures: Callable[..., Iterable[Any]], open_capture: Callable[..., Any]) -> None:
    """Register a camera format.

    Args:
        name: The format's name, which is stored with each of its files.
        find_captures: Yields the captures in one directory listing, without reading pixels.
        open_capture: Takes one capture and a function that returns the user's wavelengths, and returns a `Scan`.
    """
    READERS.register(name, _FunctionReader(find_captures, open_capture))


def register_segmenter[F: Callable[..., Any]](
    name: str, *, modality: str = "hyperspectral", settings_type: type | None = None
) -> Callable[[F], F]:
    """Return a decorator that registers `segment_image(image, settings)`, which returns a boolean mask (y, x).

    Args:
        name: The value of `segmentation.segmenter` that selects it.
        modality: The captures that it applies to: `hyperspectral`, `fluorescence` or `rgb`.
        settings_type: A dataclass or pydantic model, instantiated from `segmentation.options` to create `settings`.
    """
    if modality not in MODALITIES:
        raise PluginError(f"modality must be {' or '.join(MODALITIES)}, got {modality!r}")

    def register_function(function: F) -> F:
        SEGMENTERS.register(name, _FunctionSegmenter((modality,), settings_type, function))
        return function

    return register_function


def register_trait[F: Callable[..., Any]](
    name: str, *, unit: str, bands: Sequence[float] | Sequence[str], needs_reflectance: bool = True
) -> Callable[[F], F]:
    """Return a decorator that registers a function of one organ's valid pixels (band, pixel), which returns a number.

    Args:
        name: The trait's name in queries.
        unit: The trait's unit; `1` if it is dimensionless.
        bands: Wavelengths in nm, fluorescence levels such as `Fm`, or the channels `red`, `green` and `blue` of a
            color image, in the order in which the function takes them.
        needs_reflectance: Whether the value is null for a hyperspectral capture without a white reference.
    """

    def register_function(function: F) -> F:
        TRAIT_FAMILIES.register(name, RegionTrait(name, unit, bands, function, needs_reflectance))
        return function

    return register_function
