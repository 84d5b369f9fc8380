"""Choose the FSDD settings by nested cross-validation, and test them. conf/fsdd.conf was derived this way.

For each test speaker, the other five are left out in turn, and one setting at a time is changed wherever that gives
fewer errors on them. The test speaker is not used in the choice.
"""

from functools import cache
from pathlib import Path
from typing import Any

import click
import numpy as np

from corpora.words import find_fsdd_digits
from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE
from speechread.features.audio.mfcc import Mfcc
from speechread.features.front_end import FeatureSource
from speechread.features.transforms import Features
from speechread.io.files import walk_files
from speechread.io.media.audio import read_audio
from speechread.train.isolated.segmental_gpd import GpdSettings, train_segmental_gpd
from speechread.train.isolated.tokens import Tokens
from speechread.train.isolated.word_models import WordModelSettings, classify_tokens, train_word_models
from speechread.train.lda import LdaSettings

CHOICES: dict[str, tuple[Any, ...]] = {  # each starts at its first value
    "trim": (0, 30),
    "mean_share": (1, 0.5),
    "variance_floor": (0.2, 0.6, 1.0),
    "deltas": (1, 2),
    "gaussians": (2, 1),
    "num_ceps": (14, 11),
}
Choice = tuple[tuple[str, Any], ...]


class DigitExperiment:
    def __init__(self, fsdd_directory: Path) -> None:
        digits = find_fsdd_digits(list(walk_files(fsdd_directory)))
        self.labels = np.array([digit.words[0] for digit in digits])
        self.speakers = np.array([digit.speaker for digit in digits])
        self._waveforms = [read_audio(digit.audio or "", 8000) for digit in digits]
        self.get_tokens = cache(self._extract_tokens)
        self.get_error_mask = cache(self._compute_error_mask)

    def count_inner_errors(self, choice: Choice, test_speaker: str) -> int:
        others = sorted(set(self.speakers) - {test_speaker})
        return sum(
            self.get_error_mask(choice, frozenset([test_speaker, other]))[self.speakers == other].sum()
            for other in others
        )

    def _extract_tokens(self, num_ceps: int) -> Tokens:
        mfcc = Mfcc(8000, 0.032, 0.008, "blackman", num_ceps=num_ceps)
        features = [Features(frames, np.ones(len(frames), np.float32)) for frames in map(mfcc.compute, self._waveforms)]
        return Tokens.from_entries(features, self.labels.tolist())

    def _compute_error_mask(
        self, choice: Choice, held_out_speakers: frozenset[str], use_gpd: bool = False
    ) -> np.ndarray:
        """Return bool [digits]: which digits of `held_out_speakers` are misrecognised."""
        values = dict(choice)
        is_held_out = np.isin(self.speakers, list(held_out_speakers))
        num_ceps = values.pop("num_ceps")
        tokens = self.get_tokens(num_ceps)
        source = FeatureSource(0.008, num_ceps)
        models, _ = train_word_models("audio", source, tokens[~is_held_out], WordModelSettings(**values), LdaSettings())
        models = train_segmental_gpd(models, tokens[~is_held_out], GpdSettings())[0] if use_gpd else models
        hypotheses = classify_tokens(models, tokens[is_held_out])
        error_mask = is_held_out.copy()
        error_mask[is_held_out] = hypotheses != self.labels[is_held_out]
        return error_mask


@click.command(help=__doc__)
@click.argument("fsdd_directory", metavar="FSDD", type=PATH_TYPE)
def main(fsdd_directory: Path) -> None:
    experiment = DigitExperiment(fsdd_directory)
    total_error_counts = np.zeros(2, int)
    for speaker in sorted(set(experiment.speakers)):
        best_choice: Choice = tuple((name, values[0]) for name, values in CHOICES.items())
        for name, values in CHOICES.items():
            candidates = [tuple((dict(best_choice) | {name: value}).items()) for value in values]
            inner_error_counts = [experiment.count_inner_errors(choice, speaker) for choice in candidates]
            best_choice = candidates[np.argmin(inner_error_counts)]
        error_counts = [
            int(experiment.get_error_mask(best_choice, frozenset([speaker]), use_gpd).sum())
            for use_gpd in (False, True)
        ]
        total_error_counts += error_counts
        click.echo(
            f"{speaker}: {error_counts[0]} errors after ML and {error_counts[1]} after GPD, with {dict(best_choice)}"
        )
    click.echo(
        "Errors: {:.1f}% after ML and {:.1f}% after GPD".format(*100 * total_error_counts / len(experiment.labels))
    )


if __name__ == "__main__":
    run_program(main)
