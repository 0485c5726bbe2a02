"""Text that summarizes the comparison with controls and its omissions."""

from collections.abc import Iterator
from typing import Any

from ...schemas.cards import Contrast
from ..common.formatting import format_count, format_truncated_list


def describe_omissions(scores: Any, controls: list[str], contrasts: list[Contrast]) -> Iterator[str]:
    """Yield a note on each set of plants that the comparison or the ranking omits.

    Args:
        scores: A DataFrame with the columns experiment, treatment, genotype, plant and score.
        controls: The names of the control treatments.
        contrasts: The comparisons that were made.
    """
    if unscored_count := scores["score"].isna().sum():
        yield f"{unscored_count:,} of {len(scores):,} have no score, since their spectra are mostly invalid or outliers"
    if not (treatments := sorted(set(scores["treatment"].dropna()))):
        return
    if not controls:
        treatment_names = format_truncated_list(treatments)
        yield f"none of the treatments ({treatment_names}) is known as the control: name it with --control"
        return
    key_columns = ["experiment", "treatment", "genotype"]
    if unlabeled_count := scores.loc[scores[key_columns].isna().any(axis=1), "plant"].nunique():
        yield f"not compared, since the genotype or treatment is missing: {format_count(unlabeled_count, 'plant')}"
    treated_groups = set(scores.loc[~scores["treatment"].isin(controls), key_columns].dropna().itertuples(index=False))
    is_ranked_by_group = {
        (contrast.experiment, contrast.treatment, contrast.genotype): contrast.is_ranked for contrast in contrasts
    }
    for groups, reason in (
        (
            treated_groups - is_ranked_by_group.keys(),
            "not compared, since fewer than two plants or two controls were imaged during treatment",
        ),
        (
            {key for key in is_ranked_by_group if not is_ranked_by_group[key]},
            "not ranked, being imaged on other days than the rest",
        ),
    ):
        if groups:
            names = [
                f"{genotype} under {treatment} in {experiment}" for experiment, treatment, genotype in sorted(groups)
            ]
            yield f"{reason}: {format_truncated_list(names)}"


def describe_drought_response(contrasts: list[Contrast]) -> str:
    """Return one or two sentences on whether `contrasts` show a drought response."""
    if not contrasts:
        return (
            "The score is unvalidated: there are no treated plants with controls of the same genotype and day, "
            "at least two of each. It shows how senescent a plant looks, which species and age change too."
        )
    stressed_count = sum(contrast.is_significant and not contrast.is_greener for contrast in contrasts)
    greener_count = sum(contrast.is_significant and contrast.is_greener for contrast in contrasts)
    total_phrase = f"of {format_count(len(contrasts), 'treated group')}"
    greener_note = (
        f" {greener_count} {total_phrase} scored lower than the controls, which is no senescence."
        if greener_count
        else ""
    )
    if not stressed_count:
        return f"No drought response was found: none {total_phrase} scores above its own controls.{greener_note}"
    return (
        f"A drought response was found: {stressed_count} {total_phrase} "
        f"scored above the controls of the same genotype and day.{greener_note}"
    )
