"""Draw the MCE paper's figures 2 to 5 and write its table 1 for a finished run, into WORK/exp/figures.

It also prints table 1, the ablation of the lip images, and the errors that MCE and per-word weights each save.
Outputs that need a stream or a condition that the corpus lacks are omitted.
"""

import io
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import click
import numpy as np

from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE
from speechread.evaluate.bootstrap import compute_bootstrap_sums, compute_wer_interval
from speechread.evaluate.decode_directory import DecodeId, read_optional_json, read_transcript_pairs
from speechread.evaluate.figures import SERIES_COLORS, group_by_noise_type, open_panel_grid, plot_results
from speechread.evaluate.results import (
    RESULTS_FILE,
    WerResult,
    format_text_table,
    list_conditions,
    read_results_with_intervals,
)
from speechread.features.storage import read_feature_source
from speechread.features.video.crop_storage import read_crops
from speechread.features.video.lip_images import LipImages
from speechread.io.archive import read_scp
from speechread.io.files import write_atomically, write_lines
from speechread.pipeline.ownership import check_replaceable

Table = list[list[str]]
FIGURE_5 = {
    "(a) ML-trained HMMs": ["audio-ml", "video-ml", "av-ml-global", "av-ml-word"],
    "(b) MCE-trained HMMs": ["audio-mce", "video-mce", "av-mce-global", "av-mce-word"],
    "(c) The conventional system and the paper's": ["av-ml-global", "av-mce-word", "av-mce-auto"],
}
COMPARISONS = {
    "MCE, sound alone": ("audio-ml", "audio-mce"),
    "MCE on noisy copies, sound alone": ("audio-ml", "audio-mce-noisy"),
    "MCE, lips alone": ("video-ml", "video-mce"),
    "MCE, both": ("av-ml-global", "av-mce-global"),
    "per-word weights": ("av-mce-global", "av-mce-word"),
    "av-mce-word over av-ml-global": ("av-ml-global", "av-mce-word"),
}
PLOTTED_SPEAKER_COUNT = 6
PLOTTED_FRAME_COUNT = 6


def plot_error_rates(results: Sequence[WerResult], panels: dict[str, list[str]], title: str) -> bytes | None:
    rows = [
        result._replace(set=name) for name, systems in panels.items() for result in results if result.system in systems
    ]
    return plot_results(rows, "lines" if group_by_noise_type(rows) else "bars", "png", title=title) if rows else None


def collect_video_results(
    exp_directory: Path, results: Sequence[WerResult], variants: Sequence[str]
) -> list[WerResult]:
    """Return the video-only results, with each of the lip image `variants` as a condition."""
    first_condition = list_conditions(results)[0]
    video_results = [
        result for result in results if result.system.startswith("video") and result.condition == first_condition
    ]
    rows = [result._replace(condition="recipe" if variants else "lips alone") for result in video_results]
    for result in read_results_with_intervals(exp_directory / "ablation" / RESULTS_FILE) if variants else ():
        stream, variant, training = result.system.split("-")
        rows.append(result._replace(system=f"{stream}-{training}", condition=variant))
    return [row._replace(set="(c) Lips alone (in a fixed box, LT: tracking, IMS: mean subtraction)") for row in rows]


def plot_lip_images(data_directory: Path, title: str) -> bytes:
    """Figure 3: a token of each of several speakers, before and after tracking and mean subtraction."""
    source = read_feature_source(data_directory / "lips")
    assert source.mouth_settings is not None
    lip_images = cast(LipImages, source.extractor)
    boxes = read_scp(data_directory / "mouths/boxes.scp")
    crops = read_scp(data_directory / "mouths/crops.scp")
    keys = list(crops)[:: math.ceil(len(crops) / PLOTTED_SPEAKER_COUNT)]
    tokens = [read_crops(boxes[key], crops[key], source.mouth_settings) for key in keys]
    image = io.BytesIO()
    with open_panel_grid(image, "png", 2, 2, (5.0, 2.8)) as (figure, panels):
        for axes, is_normalized in zip(panels, (False, True), strict=True):
            extractor = replace(lip_images, fixed_box=True, tracking=is_normalized, subtract_mean=is_normalized)
            token_images = [extractor.extract_images(token) for token in tokens]
            image_rows = [
                list(images[np.linspace(0, len(images) - 1, PLOTTED_FRAME_COUNT).astype(int)])
                for images in token_images
            ]
            axes.imshow(np.block(image_rows) + 128 * is_normalized, cmap="gray", vmin=0, vmax=255)
            axes.set_title(f"{'After' if is_normalized else 'Before'} lip tracking and intensity mean subtraction")
            axes.set_axis_off()
        figure.suptitle(title)
    return image.getvalue()


def plot_weight_surfaces(infos: dict[str, dict], title: str) -> bytes:
    """Figure 4, averaged over the folds. A dot marks the weight that each method finds."""
    image = io.BytesIO()
    panel_specs = [
        (f"(a) Loss ({_get_loss_name(infos)})", "loss_surface", "audio_weight"),
        ("(b) Errors", "error_surface", "exhaustive_weight"),
    ]
    with open_panel_grid(image, "png", 2, 2, (5.0, 3.6)) as (figure, panels):
        for axes, (name, curve_key, weight_key) in zip(panels, panel_specs, strict=True):
            for index, (condition, info) in enumerate(infos.items()):
                weights = np.linspace(0, 1, len(info[curve_key]))
                values = 100 * np.array(info[curve_key])
                axes.plot(weights, values, color=SERIES_COLORS[index % len(SERIES_COLORS)], label=condition)
                axes.plot(
                    info[weight_key],
                    np.interp(info[weight_key], weights, values),
                    "o",
                    color=axes.lines[-1].get_color(),
                )
            axes.set(title=f"{name} on {info['weights_from']} scores", xlabel="Weight of the sound", ylabel="%")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=8)
        figure.suptitle(title)
    return image.getvalue()


def _get_loss_name(infos: dict[str, dict]) -> str:
    return str(next(iter(infos.values())).get("loss", "rescaled"))


def build_weight_table(infos: dict[str, dict], results: Sequence[WerResult]) -> Table:
    wers = {result.condition: result.wer for result in results if result.system == "av-mce-global"}
    return [
        ["av-mce-global", *infos],
        [
            f"sound's weight, GPD (loss: {_get_loss_name(infos)})",
            *(f"{info['audio_weight']:.3f}" for info in infos.values()),
        ],
        ["sound's weight, exhaustive", *(f"{info['exhaustive_weight']:.3f}" for info in infos.values())],
        ["WER, GPD", *(f"{wers[condition]:.2f}" for condition in infos)],
        ["WER, exhaustive", *(f"{info['exhaustive_wer']:.2f}" for info in infos.values())],
    ]


def iterate_error_reductions(exp_directory: Path, results: Sequence[WerResult]) -> Iterator[list[str]]:
    """Yield the rows of relative error reductions, by condition and overall, with a paired bootstrap over tokens."""
    conditions = list_conditions(results)
    systems = {result.system for result in results}

    def read_errors(system: str) -> np.ndarray:
        """Return [tokens, conditions]: 1 where `system` is wrong."""
        directories = (
            DecodeId(results[0].set, system, condition).get_directory(exp_directory) for condition in conditions
        )
        decodes = (read_transcript_pairs(directory / "text", directory / "hyp") for directory in directories)
        is_error = [list(map(operator.ne, decode.references, decode.hypotheses, strict=True)) for decode in decodes]
        return np.array(is_error, int).T

    yield ["errors saved (%)", *conditions, "all", "95% interval"]
    for name, pair in COMPARISONS.items():
        if systems.issuperset(pair):
            baseline_errors, system_errors = (np.c_[errors, errors.sum(axis=1)] for errors in map(read_errors, pair))
            reductions = zip((baseline_errors - system_errors).sum(axis=0), baseline_errors.sum(axis=0), strict=True)
            token_counts = np.c_[baseline_errors[:, -1] - system_errors[:, -1], baseline_errors[:, -1]]
            low, high = compute_wer_interval(*compute_bootstrap_sums(token_counts).T)
            percentages = [
                str(round(100 * reduction / baseline_count)) if baseline_count else "-"
                for reduction, baseline_count in reductions
            ]
            yield [name, *percentages, f"{round(low)} to {round(high)}"]


def build_ablation_table(video_results: Sequence[WerResult], variants: Sequence[str]) -> Table:
    wers = {result[1:3]: result.wer for result in video_results}
    columns = [*variants, video_results[0].condition]
    rows = [[system, *(f"{wers[system, name]:.2f}" for name in columns)] for system in ("video-ml", "video-mce")]
    return [["lips in a fixed box, and the recipe's", *columns], *rows]


@click.command(help=__doc__)
@click.argument("work_directory", metavar="WORK", type=PATH_TYPE)
@click.option("--variants", default="", help="The variants of the lip images in WORK/exp/ablation.")
@click.option("--title", default="", help="Text above each figure.")
def main(work_directory: Path, variants: str, title: str) -> None:
    exp_directory = work_directory / "exp"
    results = read_results_with_intervals(exp_directory / RESULTS_FILE)
    video_results = collect_video_results(exp_directory, results, variants.split())
    directories = {
        result.condition: DecodeId(*result[:3]).get_directory(exp_directory)
        for result in results
        if result.system == "av-mce-global"
    }
    infos = {condition: read_optional_json(directory / "info.json") for condition, directory in directories.items()}
    figures = {
        "figure2-sound": plot_error_rates(
            results, {"(a, b) Sound alone": ["audio-ml", "audio-mce", "audio-mce-noisy"]}, title
        ),
        "figure2-lips": video_results and plot_results(video_results, "bars", "png", title=title),
        "figure3": variants and plot_lip_images(work_directory / "data/words", title),
        "figure4": infos and plot_weight_surfaces(infos, title),
        "figure5": infos and plot_error_rates(results, FIGURE_5, title),
    }
    tables = {
        "table1": infos and build_weight_table(infos, results),
        "ablation": variants and build_ablation_table(video_results, variants.split()),
        "error-reduction": list(iterate_error_reductions(exp_directory, results)),
    }
    files = [*(f"{name}.png" for name in figures), *(f"{name}.tsv" for name in tables)]
    check_replaceable(exp_directory / "figures" / file for file in files)
    for name, image in figures.items():
        (path := exp_directory / "figures" / f"{name}.png").unlink(missing_ok=True)
        if image:
            with write_atomically(path) as partial_path:
                partial_path.write_bytes(image)
    for name, table in tables.items():
        (path := exp_directory / "figures" / f"{name}.tsv").unlink(missing_ok=True)
        if table:
            write_lines(path, map("\t".join, table))
            click.echo("\n" + format_text_table(table))


if __name__ == "__main__":
    run_program(main)
