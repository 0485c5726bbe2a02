"""The registries of readers, segmenters, trait families and model kinds. docs/plugins.md is the user's guide."""

from .registries import (
    get_model,
    get_reader,
    get_segmenter,
    get_trait_family,
    register_model,
    register_reader,
    register_segmenter,
    register_trait,
    register_trait_family,
)

__all__ = [
    "get_model",
    "get_reader",
    "get_segmenter",
    "get_trait_family",
    "register_model",
    "register_reader",
    "register_segmenter",
    "register_trait",
    "register_trait_family",
]
