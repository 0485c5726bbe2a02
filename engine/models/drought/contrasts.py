"""Contrasts between treated plants and their controls. The unit of replication is the plant, not the capture."""

from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ....schemas.cards import Contrast

SIGNIFICANCE_LEVEL = 0.05
# The maximum deviation of a ranked genotype's mean day from the median, as a fraction of the range of days.
_MAX_DAY_DEVIATION = 0.1


def compute_contrasts(scores: pd.DataFrame, controls: list[str]) -> list[Contrast]:
    """Compare the treated plants of each experiment, treatment and genotype with their controls.

    Plants are compared within an imaging round. A round's `day` of treatment varies if treatments started on different
    dates.

    Args:
        scores: Has the columns experiment, genotype, treatment, plant, round, day, score and, optionally, camera.
        controls: The names of the control treatments.

    Returns:
        The contrasts with Holm-adjusted p-values; within an experiment and treatment, the most tolerant genotype first.
    """
    records = []
    for experiment, plant_rows in _compute_excess_scores(scores, controls).groupby("experiment"):
        is_control = plant_rows["treatment"].isin(controls)
        controls_by_genotype = dict(list(plant_rows[is_control].groupby("genotype")))
        for treatment, treated_rows in plant_rows[~is_control & ~(plant_rows["day"] < 0)].groupby("treatment"):
            is_ranked = _check_day_comparability(treated_rows)
            for genotype, genotype_rows in treated_rows.groupby("genotype"):
                control_rows = controls_by_genotype[genotype]
                control_rows = control_rows[control_rows["round"].isin(genotype_rows["round"])]
                if contrast := _compute_contrast(genotype_rows, control_rows):
                    group_keys = {"experiment": experiment, "genotype": genotype, "treatment": treatment}
                    records.append(group_keys | contrast | {"ranked": is_ranked[genotype]})

    adjusted_p_value = 0.0  # Holm's step-down adjustment.
    for rank, contrast in enumerate(sorted(records, key=lambda contrast: contrast["p"])):
        adjusted_p_value = min(max(adjusted_p_value, contrast["p"] * (len(records) - rank)), 1)
        is_significant = adjusted_p_value < SIGNIFICANCE_LEVEL
        contrast |= {
            "p": adjusted_p_value,
            "differs": is_significant,
            "first_day": contrast["first_day"] if is_significant else None,
        }
    contrasts = (Contrast.model_validate(contrast) for contrast in records)  # The dicts have the stored keys.
    return sorted(contrasts, key=lambda item: (item.experiment, item.treatment, not item.is_ranked, item.difference))


def _compute_excess_scores(scores: Any, controls: list[str]) -> Any:
    """Return each plant's score per round, minus the mean of the controls of the same genotype and camera."""
    match_columns = ["experiment", "genotype", "round", *(["camera"] if "camera" in scores else [])]
    scores = scores.dropna(subset="score").groupby([*match_columns, "treatment", "plant"], as_index=False)
    scores = scores.agg(score=("score", "mean"), day=("day", "min"))
    scores["control"] = scores["score"].where(scores["treatment"].isin(controls))
    scores["excess"] = scores["score"] - scores.groupby(match_columns)["control"].transform("mean")
    plant_rows = scores.dropna(subset="excess").groupby([*match_columns[:3], "treatment", "plant"], as_index=False)
    return plant_rows.agg(excess=("excess", "mean"), day=("day", "min"))


def _check_day_comparability(treated_rows: Any) -> dict[str, bool]:
    """Return for each genotype whether it was imaged on days comparable to those of the others.

    Stress accumulates, so a genotype that died or was harvested early would be ranked as tolerant.
    """
    mean_days = treated_rows.groupby(["genotype", "round"])["day"].mean().groupby("genotype").mean()
    median_day, day_range = mean_days.quantile(0.5, "higher"), treated_rows["day"].max() - treated_rows["day"].min()
    return {
        genotype: not abs(mean_day - median_day) > _MAX_DAY_DEVIATION * day_range
        for genotype, mean_day in mean_days.items()
    }


def _run_welch_test(treated_values: Any, control_values: Any) -> Any:
    is_testable = (
        min(len(treated_values), len(control_values)) >= 2 and np.ptp(treated_values) + np.ptp(control_values) > 0
    )
    return stats.ttest_ind(treated_values, control_values, equal_var=False) if is_testable else None


def _compute_plant_means(plant_rows: Any) -> np.ndarray:
    """Return each plant's mean excess score over all rounds.

    In a missing round, a plant is assumed to have its mean offset from the plants with complete series.
    """
    excess_scores = plant_rows.pivot(index="plant", columns="round", values="excess")
    round_means = excess_scores.dropna().mean().fillna(0)
    return (excess_scores - (round_means - round_means.mean())).mean(axis=1).to_numpy()


def _compute_spread_correction(control_rows: Any) -> float:
    """Return the factor that corrects the controls' standard deviation for the centering on each round's mean."""
    plant_count, plants_per_round = control_rows["plant"].nunique(), len(control_rows) / control_rows["round"].nunique()
    return np.sqrt((plant_count - 1) / (plant_count - plant_count / plants_per_round)) if plants_per_round > 1 else 1


def _compute_contrast(treated_rows: Any, control_rows: Any) -> dict | None:
    plant_means = (
        _compute_plant_means(treated_rows),
        _compute_plant_means(control_rows) * _compute_spread_correction(control_rows),
    )
    if (overall_test := _run_welch_test(*plant_means)) is None:
        return None
    daily_tests = [
        (float(day), test)
        for round_number, day in treated_rows.groupby("round")["day"].min()[::-1].items()
        if (
            test := _run_welch_test(
                *(arm.loc[arm["round"] == round_number, "excess"].to_numpy() for arm in (treated_rows, control_rows))
            )
        )
    ]
    # The mean over a long trial dilutes a late response, so the last day is tested too.
    tests = [overall_test, daily_tests[0][1]] if daily_tests and treated_rows["round"].nunique() > 1 else [overall_test]
    best_test = min(tests, key=lambda test: test.pvalue)
    # A fixed-sequence test from the last day backward needs no further correction for multiple comparisons.
    significant_tests = list(
        takewhile(
            lambda entry: entry[1].pvalue < SIGNIFICANCE_LEVEL and entry[1].statistic * best_test.statistic > 0,
            daily_tests,
        )
    )
    lower_bound, upper_bound = overall_test.confidence_interval()
    return {
        "plants": len(plant_means[0]),
        "controls": len(plant_means[1]),
        "difference": (lower_bound + upper_bound) / 2,
        "low": lower_bound,
        "high": upper_bound,
        "p": best_test.pvalue * len(tests),
        "first_day": significant_tests[-1][0] if significant_tests else None,
        "last_difference": np.mean(daily_tests[0][1].confidence_interval()) if daily_tests else None,
        "greener": best_test.statistic < 0,
    }
