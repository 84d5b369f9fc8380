"""Compare the three topologies over several seeds, on the features in a recipe's WORK directory. Models go into OUT.

The video model is trained alone from a flat start, as in the paper, and also on the audio alignments. Each model's
stream weight is tuned on dev in each condition. A second run skips what the first has completed.

\b
  python egs/multiview/local/compare_topologies.py --pictures "0 120 random-120" /tmp/grid /tmp/topologies
"""

import re
import shlex
import subprocess
import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean

import click
import numpy as np

from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE, config_option, settings_options
from speechread.decode.conditions import get_condition_directory
from speechread.errors import InputError
from speechread.evaluate.decode_directory import DecodeId, read_transcript_pairs
from speechread.evaluate.results import format_text_table
from speechread.evaluate.scores import SetScores
from speechread.features.storage import read_feature_entries, read_frame_shift
from speechread.features.transforms import interpolate_features
from speechread.io.archive import write_ark, write_scp
from speechread.io.files import write_text
from speechread.io.splits import SPLIT_NAMES
from speechread.settings import setting

TOPOLOGIES = ("sync", "product", "boundary")
Command = list[object]


@dataclass(frozen=True)
class Settings:
    """The defaults are those of egs/grid."""

    seeds: int = setting(3, "Trainings of each model.", minimum=1)
    pictures: str = setting("0", "Milliseconds by which to advance the video; random-N shifts each clip by up to N.")
    lips: str = setting("alone on-sound", "Video training: alone, on-sound (from the audio alignments), or both.")
    conditions: str = setting("10dB 0dB", "The noise conditions to test in, which WORK must have.")
    view: str = setting("", "The camera view, for a corpus that has several.")
    audio_sizes: str = setting("300 4800", "Tied states and Gaussians of the audio model.")
    video_sizes: str = setting("600 3600", "Tied states and Gaussians of the video model.")
    train_opts: str = setting("--variance-floor 0.7", "Further options of train-lda-mllt and train-av.")
    decode_opts: str = setting("--max-active 500", "Further options of decode.")


def write_shifted_video(source: Path, target: Path, video_shift: str, conditions: Sequence[str]) -> None:
    """Write `target` and its noisy copies, with the audio features of `source` and its video features shifted."""
    frame_shift = read_frame_shift(source / "lips", is_audio=False)
    shifted = {}
    for key, entry in read_feature_entries(source / "lips").items():
        lead = int(video_shift.removeprefix("random-")) / 1000
        if video_shift.startswith("random"):
            lead *= np.random.default_rng(zlib.crc32(key.encode())).uniform(-1, 1)
        features = entry.read()
        times = frame_shift * np.arange(len(features.frames))
        shifted[key] = interpolate_features(features, times, times + lead)
    tables = {
        stem: write_ark(target / "lips", stem, ((key, features[field_index]) for key, features in shifted.items()))
        for field_index, stem in enumerate(("feats", "confidence"))
    }
    for condition in conditions:
        condition_directory = get_condition_directory(target, condition)
        write_text(condition_directory / "lips/frame_shift", f"{frame_shift}\n")
        for stem, entries in tables.items():
            write_scp(condition_directory / f"lips/{stem}.scp", entries)
        for path in get_condition_directory(source, condition).iterdir():
            if path.is_file() and not (condition_directory / path.name).exists():
                (condition_directory / path.name).symlink_to(path)


@dataclass(frozen=True)
class Comparison:
    work_directory: Path
    output_directory: Path
    settings: Settings

    def get_data_directory(self, name: str, video_shift: str = "0") -> Path:
        original = self.work_directory / "data" / (f"{name}_{self.settings.view}" if self.settings.view else name)
        return original if video_shift == "0" else self.output_directory / "data" / video_shift / name

    def build_commands(self, seed: int, video_shift: str, video_training: str) -> Iterator[Command]:
        """Yield the commands that train and test the three topologies."""
        settings = self.settings
        seed_directory = self.output_directory / f"seed-{seed}"
        audio_exp = seed_directory / "audio"
        exp_directory = seed_directory / f"{video_shift}-{video_training}"
        audio_inputs, video_inputs = (
            [self.get_data_directory("train", name), self.work_directory / "data/lang"] for name in ("0", video_shift)
        )
        options = ["--seed", seed, *shlex.split(settings.train_opts)]
        lda = ["train-lda-mllt", "--mllt", "false", *options]
        yield from self._build_alignment_commands("audio", seed, audio_inputs, audio_exp)
        yield [*lda, *settings.audio_sizes.split(), *audio_inputs, audio_exp / "tri_ali", audio_exp / "lda"]
        lda += ["--stream", "video", *settings.video_sizes.split(), *video_inputs]
        if video_training == "alone":
            yield from self._build_alignment_commands("video", seed, video_inputs, exp_directory)
            yield [*lda, exp_directory / "tri_ali", exp_directory / "video"]
        else:
            yield ["align-si", *audio_inputs, audio_exp / "lda", audio_exp / "lda_ali"]
            yield [*lda, "--realign-iters", "", audio_exp / "lda_ali", exp_directory / "video"]
        test_directory = self.get_data_directory("test", video_shift)
        decode: Command = ["decode", "--tune-graph-weights", "false", *shlex.split(settings.decode_opts)]
        decode += ["--set", "test", self.work_directory / "exp/graph", test_directory, exp_directory / "decode"]
        stream_models = audio_exp / "lda", exp_directory / "video"
        yield [*decode, "--model", exp_directory / "video"]
        for topology in TOPOLOGIES:
            yield [
                "train-av",
                *options,
                "--topology",
                topology,
                *video_inputs,
                *stream_models,
                exp_directory / topology,
            ]
            tuning = ["--tune-on", self.get_data_directory("dev", video_shift), "--conditions", settings.conditions]
            yield [*decode, *tuning, "--model", exp_directory / topology]

    def _build_alignment_commands(
        self, stream: str, seed: int, inputs: list[Path], exp_directory: Path
    ) -> Iterator[Command]:
        options = ["--stream", stream, "--seed", seed]
        states, gaussians = map(int, self.settings.audio_sizes.split())
        yield ["train-mono", *options, *inputs, exp_directory / "mono"]
        yield ["align-si", *inputs, exp_directory / "mono", exp_directory / "mono_ali"]
        sizes = states, gaussians // 2
        yield ["train-deltas", *options, *sizes, *inputs, exp_directory / "mono_ali", exp_directory / "tri"]
        yield ["align-si", *inputs, exp_directory / "tri", exp_directory / "tri_ali"]

    def build_row(self, video_shift: str, video_training: str) -> list[str]:
        """Return each system's mean WER and its range over the seeds, then p against sync with all seeds pooled."""
        seeds = range(self.settings.seeds)
        decodes = {}
        conditions = {"video": ["clean"]} | {topology: self.settings.conditions.split() for topology in TOPOLOGIES}
        for seed, (system, names) in product(seeds, conditions.items()):
            for name in names:
                directory = DecodeId("test", system, name).get_directory(
                    self.output_directory / f"seed-{seed}/{video_shift}-{video_training}"
                )
                decodes[system, f"{seed} {name}"] = read_transcript_pairs(directory / "text", directory / "hyp")
        scores = SetScores(decodes)
        cells = [video_shift, video_training]
        for system, names in conditions.items():
            wers = [fmean(scores.scores[system, f"{seed} {name}"].word_errors.wer for name in names) for seed in seeds]
            cells.append(f"{fmean(wers):.1f} ({min(wers):.1f}-{max(wers):.1f})")
        # The pooled comparison of each pair comes last, so it is the one that stays in the dict.
        pooled_p_values = {
            pair.system_b: pair.p_value for pair in scores.compare_all_systems() if pair.system_a == "sync"
        }
        return [*cells, *(f"{pooled_p_values[topology]:.3f}" for topology in TOPOLOGIES[1:])]


@click.command(help=__doc__)
@click.argument("work_directory", metavar="WORK", type=PATH_TYPE)
@click.argument("output_directory", metavar="OUT", type=PATH_TYPE)
@click.option("--nj", type=click.IntRange(1), help="Parallel jobs.  [default: one for each core]")
@settings_options(Settings)
@config_option
def main(work_directory: Path, output_directory: Path, nj: int | None, settings: Settings) -> None:
    video_shifts = settings.pictures.split()
    video_trainings = settings.lips.split()
    if not all(re.fullmatch(r"(random-|-)?\d+", video_shift) for video_shift in video_shifts):
        raise InputError(f"--pictures '{settings.pictures}': expected milliseconds, such as '0 -80 random-120'")
    if not set(video_trainings) <= {"alone", "on-sound"}:
        raise InputError(f"--lips '{settings.lips}': expected alone, on-sound or both")
    comparison = Comparison(work_directory.resolve(), output_directory.resolve(), settings)
    cases = list(product(video_shifts, video_trainings))
    for video_shift, name in product(set(video_shifts) - {"0"}, SPLIT_NAMES):
        conditions = ["clean"] if name == "train" else ["clean", *settings.conditions.split()]
        write_shifted_video(
            comparison.get_data_directory(name),
            comparison.get_data_directory(name, video_shift),
            video_shift,
            conditions,
        )
    job_options = ["--nj", nj] if nj else []
    commands = [
        command
        for seed in range(settings.seeds)
        for case in cases
        for command in comparison.build_commands(seed, *case)
    ]
    arguments = [str(argument) for command in commands for argument in (*command, *job_options, "+")]
    if exit_code := subprocess.run([sys.executable, "-m", "speechread", "chain", *arguments], check=False).returncode:
        sys.exit(exit_code)
    header = ["picture", "lips", "video", *TOPOLOGIES, *(f"p, {topology}" for topology in TOPOLOGIES[1:])]
    click.echo(format_text_table([header, *(comparison.build_row(*case) for case in cases)]))


if __name__ == "__main__":
    run_program(main)
