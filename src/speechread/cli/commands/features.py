"""Commands that add noise and compute raw features."""

import re
from pathlib import Path
from typing import Any

import click

from speechread.cli import options
from speechread.cli.options import PATH_TYPE, config_option, device_option, executor_options, settings_options
from speechread.cli.plugin_options import PluginChoice
from speechread.data.augmented_examples import warn_augmentation_unavailable
from speechread.errors import InputError
from speechread.features.audio.mel_cepstrum import MelCepstrum
from speechread.features.audio.mfcc import Mfcc
from speechread.features.audio.noise import NoiseConfig, parse_conditions, resolve_noise_type
from speechread.features.extraction import fit_extractor
from speechread.features.extractors import Extractor
from speechread.features.steps import run_cmvn_steps, run_extraction_steps, run_import_steps, run_noise_steps
from speechread.features.storage import read_feature_source
from speechread.features.video.dct import Dct
from speechread.features.video.lip_images import LipImages
from speechread.io.datadir import STREAM_NAMES, StreamName, get_stream_dir
from speechread.parallel.executor import Executor

IGNORED_KALDI_OPTIONS = ("--allow-downsample", "--allow-upsample")  # audio is always resampled
FIXED_KALDI_OPTIONS = {
    "--cepstral-lifter": 22.0,
    "--preemphasis-coefficient": 0.97,
    "--snip-edges": True,
    "--htk-compat": False,
}

data_argument = click.argument("directories", metavar="DATA...", type=PATH_TYPE, nargs=-1, required=True)


@click.command()
@data_argument
@click.option("--conditions", default="20dB 10dB 5dB 0dB -5dB", help="SNRs, and clean for no noise.")
@click.option(
    "--noise",
    multiple=True,
    default=["white"],
    help="white, pink, brown, bursts, shifting, a recording, a directory of recordings, or a data directory to make "
    "babble of. If repeated, each utterance gets one of them.",
)
@click.option("--name", help="Write DATA_<name>-<condition>, or DATA_<name> with --copies.")
@click.option("--copies", type=click.IntRange(1, 100), help="Write one directory with this many copies per utterance.")
@click.option("--seed", default=0, help="With an utterance's id, determines its noise.")
@config_option
def add_noise_command(
    directories: list[Path], conditions: str, noise: list[str], name: str | None, copies: int | None, seed: int
) -> None:
    """Make noisy copies of data directories, for testing or for multi-condition training.

    No audio is written: a copy has a utt2noise table, and the noise is added whenever its audio is read.

    By default each DATA gives one DATA_<condition> for each condition, with the same utterance ids and with links to
    DATA's lips/ and mouths/. With --copies it gives one DATA_multi, in which each copy of an utterance has a random
    noise type and condition. utt2uniq names its original, whose alignment and (jittered) crops it uses in training.

    \b
      utils/add_noise.sh --conditions "10dB 0dB" data/dev data/test
      utils/add_noise.sh --noise data/others --name babble --conditions 0dB data/test
      utils/add_noise.sh --copies 3 --noise white --noise pink --conditions "clean 10dB 0dB" data/train
    """
    if name and not re.fullmatch(r"[\w.+-]+", name):
        raise InputError(f"--name {name}: use only letters, digits and . _ + -")
    snrs = parse_conditions(conditions)
    noise_types = list(map(resolve_noise_type, noise))
    if copies:
        configs = {name or "multi": NoiseConfig(noise_types, list(snrs.values()), seed, copies)}
    else:
        prefix = f"{name}-" if name else ""
        configs = {prefix + condition: NoiseConfig(noise_types, [snr], seed) for condition, snr in snrs.items()}
    run_noise_steps(directories, configs)


def _translate_kaldi_option(name: str, value: str) -> dict[str, Any]:
    """Map an option of compute-mfcc-feats to those of make-mfcc. Any other option is returned unchanged."""
    if name == "--use-energy":
        return {"--c0": "energy" if click.BOOL(value) else "keep"}
    if name == "--sample-frequency":
        return {"--sample-rate": f"{click.FLOAT(value):g}"}
    if name in ("--frame-length", "--frame-shift") and click.FLOAT(value) >= 1:  # milliseconds: no frame lasts 1 s
        return {name: float(value) / 1000}
    if name == "--window-type":
        return {"--window": value}
    if name in FIXED_KALDI_OPTIONS:
        expected = FIXED_KALDI_OPTIONS[name]
        if (click.BOOL if isinstance(expected, bool) else click.FLOAT)(value) != expected:
            raise click.BadParameter(f"only {str(expected).lower()} is supported; else compute the features in Kaldi")
        return {}
    return {} if name in IGNORED_KALDI_OPTIONS else {name: value}


@click.command()
@data_argument
@options.translated_config_option(_translate_kaldi_option, "--mfcc-config")
@settings_options(Mfcc)
@executor_options
def make_mfcc_command(directories: list[Path], settings: Mfcc, executor: Executor) -> None:
    """Compute MFCCs for each data directory, into DATA/feats.scp.

    Pass noisy copies in the same call as their original, and each recording is decoded once. Utterances that cannot be
    read are listed in DATA/skipped. A config file may be Kaldi's mfcc.conf.
    """
    run_extraction_steps(directories, settings, executor)


@click.command()
@data_argument
@config_option
@settings_options(MelCepstrum)
@executor_options
def make_mel_cepstra_command(directories: list[Path], settings: MelCepstrum, executor: Executor) -> None:
    """Compute mel-cepstra (not MFCCs) for each data directory, into DATA/feats.scp."""
    run_extraction_steps(directories, settings, executor)


@click.command()
@data_argument
@config_option
@settings_options(Dct)
@executor_options
def make_dct_command(directories: list[Path], settings: Dct, executor: Executor) -> None:
    """Compute the 2-D DCT of each data directory's mouth crops, into DATA/lips/feats.scp."""
    run_extraction_steps(directories, settings, executor)


@click.command()
@data_argument
@config_option
@settings_options(LipImages)
@executor_options
def make_lip_images_command(directories: list[Path], settings: LipImages, executor: Executor) -> None:
    """Compute coarse grey images from each data directory's mouth crops, into DATA/lips/feats.scp."""
    run_extraction_steps(directories, settings, executor)


@click.command()
@data_argument
@config_option
@click.option("--extractor", type=PluginChoice(Extractor), help="With its options, and transforms after each +.")
@click.option("--like", type=PATH_TYPE, help="Use the fitted extractor of this data directory or model.")
@click.option("--stream", type=click.Choice(STREAM_NAMES), help="[default: the extractor's, or with --like audio]")
@executor_options
@device_option
def make_features_command(
    directories: list[Path],
    extractor: Extractor | None,
    like: Path | None,
    stream: StreamName | None,
    executor: Executor,
) -> None:
    """Compute features with any installed extractor, into DATA/feats.scp (audio) or DATA/lips/feats.scp (video).

    An extractor with trainable parameters is fitted to the first DATA, so name the training set first.

    \b
      steps/make_features.sh --extractor "eigenlips --components 20" data/train data/dev data/test
      steps/make_features.sh --extractor "log-mel + deltas --order 1" data/train
      steps/make_features.sh --like exp/final.model --stream video data/more
      steps/make_features.sh --extractor "dct --help"
    """
    if like and not extractor:
        extractor = _read_fitted_extractor(like, stream or "audio")
    elif extractor and not like:
        if stream and extractor.stream != stream:
            raise InputError(f"--extractor: makes {extractor.stream} features; expected {stream} features")
        extractor = fit_extractor(extractor, directories[0])
    else:
        raise click.UsageError("give either --extractor or --like")
    run_extraction_steps(directories, extractor, executor)


def _read_fitted_extractor(path: Path, stream: StreamName) -> Extractor:
    if (path / "utt2spk").exists():
        source = read_feature_source(get_stream_dir(path, stream))
    else:
        from speechread.model.model_file import read_system

        source = read_system(path, streams=[stream]).front_ends[stream].source
    if not source.extractor:
        raise InputError(f"{path}: its {stream} features are precomputed, so it has no extractor")
    return source.extractor


@click.command()
@click.argument("source", type=PATH_TYPE)
@data_argument
@options.stream_option
def import_feats_command(source: Path, directories: list[Path], stream: StreamName) -> None:
    """Import precomputed audio or video features from another front end into data directories.

    SOURCE is a directory with a feats.scp, whose keys are the utterance ids, and a frame_shift (seconds; default 0.01
    for audio). Or it holds an HTK or .npy file for each utterance, named after its id or its clip. A DATA named dev_45
    uses SOURCE/dev_45 if that exists, so views and microphones can differ. Utterances without features are listed in
    `skipped`.

    Augmentation works on the audio and on the crops, so precomputed features get none, and cannot be tested in noise or
    used by `transcribe`. An extractor that is a plug-in gets all three: see make-features.

    \b
      speechread import-feats --stream video my-features data/train data/dev data/test
    """
    run_import_steps(source, directories, stream)
    warn_augmentation_unavailable(source, stream)


@click.command()
@data_argument
def compute_cmvn_stats_command(directories: list[Path]) -> None:
    """Write each stream's cmvn.scp: the per-speaker statistics that Kaldi's apply-cmvn reads.

    speechread's own front end does not need them.
    """
    run_cmvn_steps(directories)
