"""Recipes, which identify everything that a result depends on. Equal recipes give equal results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

# The stored order of a recipe's parts. SQL reads each with the macro `_recipe_<part>`.
_STORED_PARTS = ("capture", "content", "white", "dark", "layout", "method", "segmenter", "segmenter_version")
_PART_SEPARATOR, _INPUT_SEPARATOR = ".", "+"


class Recipe(NamedTuple):
    """The recipe of a pixel stage, stored as its parts joined by dots. All but `capture_id` are digests or empty."""

    capture_id: str
    content: str
    white: str
    dark: str
    layout: str
    method: str  # The digest of the stage's version, its settings and the upstream methods.
    # The key of the segmentation model and the version of the code that applies it. Without a model, neither is stored.
    segmenter: str = ""
    segmenter_version: str = ""

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse a stored recipe."""
        return cls(*text.split(_PART_SEPARATOR))

    def __str__(self) -> str:
        return _PART_SEPARATOR.join(self if self.segmenter else self[:-2])

    @property
    def segmenter_attempt_id(self) -> int | None:
        """The attempt id of the segmentation model that computes the mask, if there is one."""
        return int(self.segmenter, 16) if self.segmenter else None

    @property
    def settings_key(self) -> str:
        """The key of the `Method` record that stores this recipe's settings."""
        return f"{self.layout}{_PART_SEPARATOR}{self.method}"

    @staticmethod
    def format_score(scorer: str, feature_recipes: Sequence[str], regions: Sequence[int] = ()) -> str:
        """Return the stored recipe of a model's score. The model itself is named by the result's stage.

        Args:
            scorer: The kind of model with its algorithm version.
            feature_recipes: The stored recipes of the features that the score reads.
            regions: The scored region of each feature recipe. The plant sheet determines which regions are one plant.
        """
        region_parts = [_PART_SEPARATOR.join(["regions", *map(str, regions)])] if set(regions) - {1} else []
        return _INPUT_SEPARATOR.join([scorer, *feature_recipes, *region_parts])

    @staticmethod
    def replace_inputs(text: str, replacements: Mapping[str, str]) -> str:
        """Return the stored recipe `text` of a pixel stage or score, with `replacements` for its pixel recipes."""
        return _INPUT_SEPARATOR.join(replacements.get(part, part) for part in text.split(_INPUT_SEPARATOR))

    @staticmethod
    def iter_sql_macros() -> Iterator[tuple[str, str]]:
        """Yield the name and the definition of each SQL macro that reads one part of a stored recipe."""
        for position, part in enumerate(_STORED_PARTS, 1):
            name = f"_recipe_{part}"
            yield name, f"CREATE MACRO {name}(recipe) AS split_part(recipe, '{_PART_SEPARATOR}', {position})"
