"""Charts as SVG, shared by all reports."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from ...schemas.cards import SourceCard
from .rendering import encode_data_url

# The Okabe-Ito palette, which is distinguishable with color vision deficiency.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#555555", "#b8a800")
MARKERS = "o^sDvP*X"
GREEN_TO_BROWN = LinearSegmentedColormap.from_list("", ["#00553f", "#5fae4b", "#e0b11f", "#8c3f12"])
_STYLE: Any = {
    "text.parse_math": False,  # User-supplied text must not be parsed as math.
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa39d",
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # Automatic placement would measure every tick label again.
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceeec",
    "xtick.color": "#55605a",
    "ytick.color": "#55605a",
    "legend.frameon": False,
}


class Chart:
    """A figure with up to four panels per row. `url` is its SVG data URL once the `create_chart` block has exited."""

    def __init__(self, panel_count: int, width: float, height: float, share_y: bool) -> None:
        column_count = min(panel_count, 4)
        row_count = -(-panel_count // column_count)
        self.figure = Figure((width * column_count + 0.5, height * row_count + 0.3), layout="constrained")
        all_axes = self.figure.subplots(row_count, column_count, sharey=share_y, squeeze=False).ravel()
        for unused_axes in all_axes[panel_count:]:
            unused_axes.remove()
        self.axes, self.url = all_axes[:panel_count], ""

    def add_legend(self, entries: Mapping[str, dict]) -> None:
        """Add a legend above the panels; `entries` maps each label to keyword arguments of `Line2D`."""
        handles = [Line2D([], [], **style) for style in entries.values()]
        self.figure.legend(
            handles, list(entries), loc="outside upper left", ncols=min(len(entries), 2 + len(self.axes))
        )


@contextmanager
def create_chart(
    panel_count: int = 1, width: float = 2.5, height: float = 2.3, *, share_y: bool = True
) -> Iterator[Chart]:
    """Yield a chart of `panel_count` panels, each `width` by `height` inches, and render it when the block exits."""
    with mpl.rc_context(_STYLE):
        yield (chart := Chart(panel_count, width, height, share_y))
        # savefig would draw the figure a second time to compute the layout.
        ConstrainedLayoutEngine().execute(chart.figure)
        chart.figure.set_layout_engine(None)
        chart.figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    chart.url = encode_data_url(buffer.getvalue(), "image/svg+xml")


def assign_colors(names: Sequence[str]) -> dict[str, str]:
    """Return a hex color for each name, cycling through `COLORS`."""
    return {name: COLORS[index % len(COLORS)] for index, name in enumerate(names)}


def assign_treatment_colors(treatments: Iterable[str], controls: Sequence[str]) -> dict[str, str]:
    """Return a hex color for each treatment. The first color is reserved for the control, so that pages match."""
    names = sorted(set(treatments))
    colors = assign_colors(
        list(dict.fromkeys([*([control for control in controls if control in names] or [""]), *names]))
    )
    return {name: color for name, color in colors.items() if name}


def plot_spectra(wavelengths: np.ndarray, curves: Mapping[str, np.ndarray], y_label: str) -> str:
    """Plot `curves` (band,) over `wavelengths` in nm, colored in order from green to brown. Return a data URL."""
    with create_chart(1, 6, 3) as chart:
        for index, (name, values) in enumerate(curves.items()):
            chart.axes[0].plot(wavelengths, values, color=GREEN_TO_BROWN(index / max(len(curves) - 1, 1)), label=name)
        chart.axes[0].set(xlabel="Wavelength (nm)", ylabel=y_label)
        chart.figure.legend(loc="outside right center")
    return chart.url


def plot_bars(heights: Mapping[Any, float], threshold: float, x_label: str, y_label: str) -> str:
    """Plot a bar for each of `heights` and a dashed line at `threshold`. Return an SVG data URL."""
    with create_chart(1, 3, 3) as chart:
        chart.axes[0].bar([str(name) for name in heights], list(heights.values()), color=COLORS[0])
        chart.axes[0].axhline(threshold, color=COLORS[1], linestyle="--")
        chart.axes[0].set(xlabel=x_label, ylabel=y_label)
    return chart.url


def plot_embeddings(embeddings: Mapping[str, Any], colors: Mapping[str, str]) -> str:
    """Plot one t-SNE embedding per panel, with a color per treatment and a marker per genotype.

    Args:
        embeddings: For each method, a DataFrame with the columns x, y, genotype and treatment.
        colors: The color of each treatment.

    Returns:
        An SVG data URL.
    """
    labeled_embeddings = {
        name: points.fillna({"genotype": "unknown", "treatment": "unknown"}) for name, points in embeddings.items()
    }
    genotypes = sorted({genotype for points in labeled_embeddings.values() for genotype in points["genotype"]})
    markers = dict(zip(genotypes, MARKERS, strict=False)) if len(genotypes) <= len(MARKERS) else {}
    with create_chart(len(embeddings), 2.6, 2.7, share_y=False) as chart:
        for axes, (method, points) in zip(chart.axes, labeled_embeddings.items(), strict=True):
            for marker, group in points.groupby(points["genotype"].map(lambda name: markers.get(name, "o"))):
                point_colors = [colors.get(treatment, "#555555") for treatment in group["treatment"]]
                axes.scatter(group["x"], group["y"], 14, point_colors, marker=marker, alpha=0.8, linewidths=0)
            axes.set(title=method, xticks=[], yticks=[])
        entries = {name: {"color": color, "linewidth": 4} for name, color in colors.items()}
        chart.add_legend(
            entries | {name: {"color": "#555555", "marker": marker, "linewidth": 0} for name, marker in markers.items()}
        )
    return chart.url


def plot_feature_importance(sources: Sequence[SourceCard], importances: Sequence[np.ndarray]) -> str:
    """Plot a classifier's permutation importance for each wavelength, time or column of its inputs.

    Args:
        sources: The classifier's inputs, one per panel.
        importances: For each input, the change in probability, with shape (feature,).

    Returns:
        An SVG data URL.
    """
    with create_chart(len(sources), 2.7 if len(sources) > 2 else 4.5, 2.8) as chart:
        for axes, source, values in zip(chart.axes, sources, importances, strict=True):
            if source.columns:
                top_indices = np.argsort(-values, kind="stable")[:12]
                axes.bar(range(len(top_indices)), values[top_indices], color=COLORS[0])
                axes.set_xticks(
                    range(len(top_indices)), [source.columns[i][:18] for i in top_indices], rotation=60, ha="right"
                )
            else:
                axes.fill_between(source.axis, values, step="mid", color=COLORS[0], linewidth=0)
                axes.set_xlabel("Wavelength (nm)" if source.kind == "spectrum" else "Time or frame")
            axes.set_title(source.name)
        chart.axes[0].set_ylabel("Probability moved")
    return chart.url
