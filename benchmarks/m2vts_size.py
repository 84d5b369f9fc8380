"""The time and memory that egs/m2vts takes at the paper's size, with precomputed features.

It writes random features for 35 speakers x 5 shots x 10 digits of about half a second, in both streams and at every
SNR, into WORK, and runs every stage on them. Further arguments go to run.sh.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np

from corpora.grid_files import DIGITS
from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE
from speechread.io.archive import write_ark, write_scp
from speechread.io.datadir import Utterance, write_data_dir
from speechread.io.files import write_text

SPEAKER_COUNT = 35
SHOT_COUNT = 5
SNRS = range(6, 25, 3)
RECIPE = Path(__file__).resolve().parents[1] / "egs/m2vts/run.sh"


def write_features(directory: Path, tokens: list[Utterance], dims: int, frame_shift: float, noise_scale: float) -> None:
    """Write features in which each word is a path through six random points, perturbed for each token."""
    rng = np.random.default_rng(0)
    matrices = []
    points = dict(zip(DIGITS, rng.normal(size=(len(DIGITS), 6, dims)), strict=True))
    for token in tokens:
        positions = np.linspace(0, 5, round(rng.uniform(0.35, 0.65) / frame_shift))
        frames = np.maximum(1 - np.abs(positions[:, None] - np.arange(6)), 0) @ rng.normal(
            points[token.words[0]], noise_scale
        )
        matrices.append((token.id, rng.normal(frames, noise_scale / 4).astype(np.float32)))
    write_scp(directory / "feats.scp", write_ark(directory, "feats", matrices))
    write_text(directory / "frame_shift", f"{frame_shift}\n")


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("work_directory", metavar="WORK", type=PATH_TYPE)
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def main(work_directory: Path, options: tuple[str, ...]) -> None:
    corpus = work_directory.resolve() / "features/words"
    transcripts = {
        f"s{speaker:02}-{shot}-{word}": word
        for speaker in range(SPEAKER_COUNT)
        for shot in range(SHOT_COUNT)
        for word in DIGITS
    }
    tokens = [Utterance(key, key[:3], (word,), key) for key, word in transcripts.items()]
    for suffix, noise_scale in {"": 2.2, **{f"_{snr}dB": 4.2 - snr / 15 for snr in SNRS}}.items():
        write_data_dir(directory := corpus.with_name(corpus.name + suffix), tokens)
        write_features(directory, tokens, 14, 0.008, noise_scale)
    write_features(corpus / "lips", tokens, 128, 0.04, 7.0)
    start_time = time.perf_counter()
    subprocess.run([RECIPE, "--corpus", corpus, "--work", work_directory, *options], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    click.echo(f"{time.perf_counter() - start_time:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU time")
    click.echo(f"{megabytes} MB in the largest process")


if __name__ == "__main__":
    run_program(main)
