"""Charts of means by day."""

from collections.abc import Mapping
from typing import Any

from matplotlib.ticker import MaxNLocator

from ..query.summaries import compute_t_quantile
from .charts import COLORS, MARKERS, create_chart

_MAX_PANELS = 12
NO_GENOTYPE_LABEL, NO_TREATMENT_LABEL = "not in the sheet", "no treatment given"


def get_day_label(is_treated: bool) -> str:
    """Return the x-axis label for days counted from the treatment start, or else from the first capture."""
    return "Days after treatment" if is_treated else "Days since first imaging"


def plot_time_course(scores: Any, y_label: str, day_label: str, colors: Mapping[str, str]) -> str:
    """Plot means over plants with 95% intervals: one panel per genotype, one line per treatment.

    Args:
        scores: A DataFrame with the columns genotype, treatment, plant, day and score.
        y_label: The label of the y-axis.
        day_label: The label of the x-axis.
        colors: The color of each treatment.

    Returns:
        An SVG data URL.
    """
    scores = scores.fillna({"genotype": NO_GENOTYPE_LABEL, "treatment": NO_TREATMENT_LABEL})
    plant_means = scores.groupby(["genotype", "treatment", "day", "plant"])["score"].mean()
    means = plant_means.groupby(["genotype", "treatment", "day"]).agg(["mean", "sem", "count"]).reset_index()
    means["half_width"] = (means["sem"] * compute_t_quantile(means["count"] - 1)).fillna(0)
    return plot_daily_means(
        means.rename(columns={"genotype": "panel", "treatment": "line"}), y_label, day_label, colors
    )


def plot_daily_means(
    means: Any,
    y_label: str,
    day_label: str,
    colors: Mapping[str, str],
    *,
    draw_zero_line: bool = False,
    share_y: bool = True,
) -> str:
    """Plot precomputed means with their intervals, in at most 12 panels.

    Args:
        means: A DataFrame with the columns panel, line, day, mean and half_width (of the interval).
        y_label: The label of the y-axis.
        day_label: The label of the x-axis.
        colors: The color of each line.
        draw_zero_line: Whether to draw a horizontal line at zero.
        share_y: Whether all panels have the same y-axis limits.

    Returns:
        An SVG data URL.
    """
    panels = list(means.groupby("panel"))
    is_single_day = means["day"].nunique() == 1
    markers = {name: MARKERS[index // len(COLORS) % len(MARKERS)] for index, name in enumerate(colors)}
    styles = {
        name: {"color": colors.get(name, "#555555"), "marker": markers.get(name, "o"), "markersize": 3.5}
        for name in sorted(set(means["line"]))
    }
    with create_chart(min(len(panels), _MAX_PANELS), 2.3 if len(panels) > 1 else 4.2, share_y=share_y) as chart:
        for axes, (title, panel_rows) in zip(chart.axes, panels, strict=False):
            for name, line in panel_rows.groupby("line"):
                if is_single_day:
                    axes.errorbar([list(styles).index(name)], line["mean"], line["half_width"], **styles[name])
                else:
                    axes.plot(line["day"], line["mean"], **styles[name])
                    bounds = line["mean"] - line["half_width"], line["mean"] + line["half_width"]
                    axes.fill_between(line["day"], *bounds, color=styles[name]["color"], alpha=0.15, linewidth=0)
            if is_single_day:
                axes.set_xticks(range(len(styles)), list(styles), rotation=20)
                axes.set_xlim(-0.6, len(styles) - 0.4)
            else:
                axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
                axes.set_xlabel(day_label)
            axes.set_title(title)
            if draw_zero_line:
                axes.axhline(0, color="#55605a", linewidth=0.8)
        chart.axes[0].set_ylabel(y_label)
        if len(panels) > _MAX_PANELS:
            chart.figure.supxlabel(f"The first {_MAX_PANELS} of {len(panels)} panels", fontsize=9)
        if not is_single_day:
            chart.add_legend(styles)
    return chart.url
