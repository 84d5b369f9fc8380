"""Figures of error rates and training curves. Importing this module loads matplotlib, which is slow."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from speechread.errors import InputError
from speechread.evaluate.confusions import ConfusionMatrix
from speechread.evaluate.decode_directory import parse_snr_condition
from speechread.evaluate.results import WerResult, list_conditions
from speechread.evaluate.scores import CHANCE_SYSTEM

PlotType = Literal["lines", "bars"]
PanelField = Literal["set", "system"]
AxisScale = Literal["auto", "linear", "log"]

SERIES_COLORS = "#0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #000000 #8c8c8c #7b3294 #8c510a".split()  # noqa: SIM905
SERIES_MARKERS = "osD^vPX<>"
MAX_PANELS = 24
MAX_INTERVAL_BANDS = 3  # with more series, intervals are whiskers
LOG_TICKS = (0, 1, 2, 5, 10, 20, 50, 100)
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "svg.fonttype": "none",  # the viewer's fonts cover every script
    "svg.hashsalt": "speechread",
    "text.parse_math": False,
}


def plot_results(
    results: Sequence[WerResult],
    plot_type: PlotType,
    file_type: str,
    panels: PanelField = "set",
    title: str = "",
    scale: AxisScale = "auto",
) -> bytes:
    """Return a `file_type` image of WER against SNR, or of grouped bars. A panel shows one value of `panels`."""
    series: PanelField = "system" if panels == "set" else "set"
    groups: dict[str, list[WerResult]] = {}
    for name in dict.fromkeys(getattr(result, panels) for result in results):
        panel_results = [result for result in results if getattr(result, panels) == name]
        noise_groups = group_by_noise_type(panel_results) if plot_type == "lines" else {"": panel_results}
        groups |= {f"{name}, {noise} noise" if noise else name: group for noise, group in noise_groups.items()}
    if not groups:
        raise InputError("no condition names an SNR, as 10dB does; draw bars instead")
    if len(groups) > MAX_PANELS:
        raise InputError(f"{len(groups)} panels exceed the limit of {MAX_PANELS} for one figure; select fewer")
    labels = list(dict.fromkeys(getattr(result, series) for result in results))
    image = io.BytesIO()
    means = [np.mean([result.wer for result in results if getattr(result, series) == label]) for label in labels]
    is_logarithmic = scale == "log" or (scale == "auto" and plot_type == "lines" and max(means) > 4 * min(means))
    panel_inches = (5.6, 3.6) if len(labels) < 7 else (7.2, 5.4)
    with open_panel_grid(image, file_type, len(groups), 2, panel_inches) as (figure, all_axes):
        for axes, (name, group) in zip(all_axes, groups.items(), strict=True):
            rows = {label: [result for result in group if getattr(result, series) == label] for label in labels}
            (_plot_snr_lines if plot_type == "lines" else _plot_bars)(axes, rows, list_conditions(group))
            axes.set(title=name, ylabel="WER (%)")
        y_limit = max(axes.dataLim.ymax for axes in all_axes) * 1.05 or 1
        for axes in all_axes:
            if is_logarithmic:
                axes.set_yscale("symlog", linthresh=1, linscale=0.3)
                axes.set_yticks(LOG_TICKS, list(map(str, LOG_TICKS)))
                axes.set_ylabel("WER (%), logarithmic above 1")
            axes.set_ylim(0, y_limit)
        entries = (entry for axes in all_axes for entry in zip(*axes.get_legend_handles_labels(), strict=True))
        legend = {text: handle for handle, text in entries}
        figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=4)
        if title:
            figure.suptitle(title)
    return image.getvalue()


def group_by_noise_type(results: Sequence[WerResult]) -> dict[str, list[WerResult]]:
    """Return for each noise type the clean results and those at its SNRs."""
    groups: dict[str, list[WerResult]] = {}
    for result in results:
        if snr := parse_snr_condition(result.condition):
            groups.setdefault(snr[0], [clean for clean in results if clean.condition == "clean"]).append(result)
    return groups


def _plot_snr_lines(axes: Axes, series: Mapping[str, Sequence[WerResult]], conditions: Sequence[str]) -> None:
    """Clean speech is one step past the highest SNR. A video-only series with one result is a horizontal line."""
    x_positions = {condition: snr[1] for condition in conditions if (snr := parse_snr_condition(condition))}
    snrs = sorted(set(x_positions.values()))
    ticks = {snr: f"{snr:g}" for snr in snrs}
    if "clean" in conditions:
        x_positions["clean"] = snrs[-1] + max(np.diff(snrs), default=5)
        ticks[x_positions["clean"]] = "clean"
    for index, (label, results) in enumerate(series.items()):
        points = sorted((x_positions[result.condition], result.wer, result.low, result.high) for result in results)
        if not points:
            continue
        x, wer, low, high = np.array(points).T
        if label == CHANCE_SYSTEM:
            axes.axhline(wer[0], color="#666666", linestyle="--", linewidth=1, label=label)
            continue
        colour = SERIES_COLORS[index % len(SERIES_COLORS)]
        if len(series) > MAX_INTERVAL_BANDS:
            x += (index / (len(series) - 1) - 0.5) * 0.2 * min(np.diff(sorted(ticks)), default=0)  # side by side
            axes.vlines(x, low, high, color=colour, alpha=0.35, linewidth=1)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
        if len(points) == 1 and results[0].system.startswith("video"):
            axes.axhline(wer[0], color=colour, linestyle=":")
        axes.plot(x, wer, color=colour, marker=SERIES_MARKERS[index % len(SERIES_MARKERS)], markersize=4, label=label)
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlabel("SNR (dB)")


def _plot_bars(axes: Axes, series: Mapping[str, Sequence[WerResult]], conditions: Sequence[str]) -> None:
    width = 0.8 / len(series)
    for index, (label, results) in enumerate(series.items()):
        if results:
            x = np.array([conditions.index(result.condition) for result in results]) - 0.4 + (index + 0.5) * width
            wer, low, high = np.array([(result.wer, result.low, result.high) for result in results]).T
            axes.bar(x, wer, width, color=SERIES_COLORS[index % len(SERIES_COLORS)], label=label)
            axes.vlines(x, low, high, color="#444444", linewidth=0.8)
    is_crowded = sum(map(len, conditions)) > 50
    axes.set_xticks(
        range(len(conditions)), conditions, rotation=30 * is_crowded, ha="right" if is_crowded else "center"
    )


def plot_confusion_matrix(matrix: ConfusionMatrix, file_type: str, title: str) -> bytes:
    """Each cell shows its count, and is shaded by its fraction of the row."""
    image = io.BytesIO()
    positions = range(len(matrix.labels))
    fractions = matrix.row_fractions
    side_inches = 2.2 + 0.22 * max(len(positions), 12)
    with open_panel_grid(image, file_type, 1, 1, (side_inches, side_inches)) as (_, (axes,)):
        axes.imshow(np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1)  # the root keeps rare errors visible
        for row, column in np.argwhere(matrix.counts):
            colour = "white" if fractions[row, column] > 0.35 else "black"
            axes.text(column, row, str(matrix.counts[row, column]), color=colour, ha="center", va="center", size=6)
        axes.set_xticks(positions, matrix.labels, rotation=90)
        axes.set_yticks(positions, matrix.labels)
        axes.set(title=title, xlabel="Recognised", ylabel="Reference")
        axes.grid(False)
    return image.getvalue()


def plot_training_curves(curves: Mapping[str, Sequence[np.ndarray]]) -> bytes:
    """Return an SVG image with a panel per name, and a line per array [iterations, (iteration, objective)]."""
    image = io.BytesIO()
    with open_panel_grid(image, "svg", len(curves), 4, (2.7, 1.9)) as (_, all_axes):
        for axes, (name, lines) in zip(all_axes, curves.items(), strict=True):
            alpha = 1 if len(lines) == 1 else 0.4
            for line in lines:
                axes.plot(*line.T, color=SERIES_COLORS[0], linewidth=1.2, alpha=alpha, marker=".")
            axes.set_title(name)
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
            axes.yaxis.set_major_locator(MaxNLocator(3))
    return image.getvalue()


@contextmanager
def open_panel_grid(
    image: io.BytesIO, file_type: str, panels: int, columns: int, inches: tuple[float, float]
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a grid of panels to draw on, then save it. The same drawing always gives the same bytes."""
    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        if file_type == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((inches[0] * columns, inches[1] * rows + 0.3), layout="constrained")
        yield figure, [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
        metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_type)
        figure.savefig(image, format=file_type, dpi=150, metadata=metadata)
