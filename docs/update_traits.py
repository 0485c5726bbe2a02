"""Write the tables of docs/traits.md from the declarations: `make docs`."""

import re
from collections.abc import Iterable
from pathlib import Path

from phenomill.schemas.catalog import (
    CATALOG,
    COLOR_FORMULAS,
    COLOR_SUMMARY_TRAITS,
    FLAGS,
    HEIGHT_TRAITS,
    MASK_CONFIDENCE,
    MODEL_TRAITS,
    SHAPE_TRAITS,
    Trait,
)
from phenomill.schemas.indices import FLUORESCENCE_PARAMETERS, INDICES, Formula

PAGE_PATH = Path(__file__).with_name("traits.md")


def format_table(header: str, rows: Iterable[Iterable[str]]) -> str:
    """Return a Markdown table whose column names are the words of `header`."""
    lines = (header.split(), ["---"] * len(header.split()), *rows)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_traits(traits: Iterable[Trait]) -> str:
    """Return a table with a row for each of `traits`."""
    rows = ([f"`{trait.trait}`", trait.unit, trait.meaning, trait.formula] for trait in traits)
    return format_table("Trait Unit Meaning Formula", rows)


def format_formulas(formulas: Iterable[Formula]) -> str:
    """Return a table with a row for each of `formulas`; * marks those that need reflectance."""
    units = {trait.trait: trait.unit for trait in CATALOG}
    rows = (
        [
            f"`{formula.name}`{'*' * formula.needs_reflectance}",
            units[f"{formula.name}_mean"],
            formula.meaning,
            f"`{formula.formula}`",
            formula.source,
        ]
        for formula in formulas
    )
    return format_table("Name Unit Meaning Formula After", rows)


def replace_tables(text: str) -> str:
    """Return `text`, the page, with each of its tables generated from the declarations."""
    model_traits = (trait for trait in MODEL_TRAITS if not re.match(r"archetype_(?!1_)", trait.trait))
    tables = iter(
        [
            format_traits([*SHAPE_TRAITS, MASK_CONFIDENCE]),
            format_formulas(INDICES.values()),
            format_formulas(FLUORESCENCE_PARAMETERS.values()),
            format_formulas(COLOR_FORMULAS),
            format_traits([*COLOR_SUMMARY_TRAITS, *HEIGHT_TRAITS]),
            format_traits(model_traits),
            format_table("Flag Meaning", ([f"`{flag}`", meaning] for flag, meaning in FLAGS.items())),
        ]
    )
    return re.sub(r"(?m)(^\|.*\n)+", lambda _: next(tables), text)


if __name__ == "__main__":
    PAGE_PATH.write_text(replace_tables(PAGE_PATH.read_text("utf-8")), "utf-8")
