"""Commands that train GMM-HMMs by maximum likelihood."""

from typing import Any

import click

from speechread.cli.options import (
    PATH_TYPE,
    Handler,
    config_option,
    device_option,
    executor_options,
    settings_options,
    stream_option,
)
from speechread.cli.plugin_options import video_extractor_option
from speechread.recognition.english_model import load_english_system
from speechread.train.em import EmSettings
from speechread.train.gmm_steps import (
    TwoStreamSettings,
    run_audio_visual_training,
    run_early_fusion_training,
    run_monophone_training,
    run_sat_training,
    run_triphone_training,
)
from speechread.train.lda import CmvnSettings, LdaSettings
from speechread.train.trainer import MonophoneSettings, TriphoneSettings
from speechread.train.tree_building import TreeSettings

data_argument = click.argument("data_directory", type=PATH_TYPE, metavar="DATA")
lang_argument = click.argument("lang_directory", type=PATH_TYPE, metavar="LANG")
models_argument = click.argument("initial_model_paths", type=PATH_TYPE, nargs=2, metavar="AUDIO_MODEL VIDEO_MODEL")
exp_argument = click.argument("exp_directory", type=PATH_TYPE, metavar="EXP")


def triphone_options(handler: Handler) -> Handler:
    """Add the arguments from LEAVES to ALI, and the options that all triphone commands share."""
    decorators = [
        click.argument("leaf_count", type=click.IntRange(1), metavar="LEAVES"),
        click.argument("gaussian_count", type=click.IntRange(1), metavar="GAUSSIANS"),
        data_argument,
        lang_argument,
        click.argument("alignment_directory", type=PATH_TYPE, metavar="ALI"),
        config_option,
        settings_options(TreeSettings, "tree"),
        settings_options(EmSettings, "em_settings"),
    ]
    for decorate in reversed(decorators):
        handler = decorate(handler)
    return handler


@click.command()
@data_argument
@lang_argument
@exp_argument
@config_option
@stream_option
@settings_options(MonophoneSettings)
@settings_options(CmvnSettings, "cmvn")
@settings_options(EmSettings, "em_settings", num_iters=14, realign_iters="2 3 4 5 7 9 12")
@executor_options
@device_option
def train_mono_command(**arguments: Any) -> None:
    """Train monophone HMMs for one stream from a flat start, into EXP/final.mdl.

    The first alignment comes from the word times in DATA/utt2times, or else from voice activity. The features are
    mean-normalised and get deltas and delta-deltas. A small corpus of English does better with --from-ready true.
    """
    run_monophone_training(load_english_system, **arguments)


@click.command()
@triphone_options
@exp_argument
@stream_option
@settings_options(CmvnSettings, "cmvn")
@executor_options
def train_deltas_command(leaf_count: int, gaussian_count: int, tree: TreeSettings, **arguments: Any) -> None:
    """Train tied cross-word triphones on features with deltas, from the alignments in ALI, into EXP/final.mdl.

    LEAVES and GAUSSIANS are upper limits: little data gives a smaller model.
    """
    run_triphone_training(TriphoneSettings(leaf_count, gaussian_count, tree), **arguments)


@click.command()
@triphone_options
@exp_argument
@stream_option
@settings_options(CmvnSettings, "cmvn")
@settings_options(LdaSettings, "lda")
@click.option("--mllt", type=bool, default=True, help="Follow the LDA with MLLT, which the product-HMM paper does not.")
@video_extractor_option
@click.option(
    "--lip-copies", "video_copy_count", type=click.IntRange(0, 50), default=0, help="Added copies with jittered crops."
)
@executor_options
def train_lda_mllt_command(
    leaf_count: int, gaussian_count: int, tree: TreeSettings, mllt: bool, **arguments: Any
) -> None:
    """Train tied cross-word triphones on spliced, LDA-projected features, into EXP/final.mdl.

    The LDA's classes are the tied states of the alignments in ALI, which for video are usually audio alignments.
    LEAVES and GAUSSIANS are upper limits: little data gives a smaller model.
    """
    run_triphone_training(TriphoneSettings(leaf_count, gaussian_count, tree, mllt), **arguments)


@click.command()
@triphone_options
@exp_argument
@stream_option
@executor_options
def train_sat_command(leaf_count: int, gaussian_count: int, tree: TreeSettings, **arguments: Any) -> None:
    """Train tied triphones on frames that fMLLR has adapted to each speaker, into EXP/final.mdl.

    The front end is that of the model that made ALI, which must have a GMM for the stream. `decode` and `transcribe`
    adapt the result to each speaker automatically. LEAVES and GAUSSIANS are upper limits.
    """
    run_sat_training(TriphoneSettings(leaf_count, gaussian_count, tree), **arguments)


@click.command()
@data_argument
@lang_argument
@models_argument
@exp_argument
@config_option
@settings_options(TwoStreamSettings)
@settings_options(EmSettings, "em_settings", num_iters=3, realign_iters="all")
@executor_options
def train_av_command(**arguments: Any) -> None:
    """Combine an audio model and a video model, and retrain them jointly, into EXP/final.mdl.

    \b
    sync      both streams are in the same state
    product   the streams may be asynchronous inside a phone, and are synchronous at its boundaries
    boundary  as product, and a lead of one state may start, end or continue across a phone boundary
    """
    run_audio_visual_training(**arguments)


@click.command()
@triphone_options
@models_argument
@exp_argument
@click.option("--dim", type=click.IntRange(1), default=60, help="Dimensions of the joint frames after their LDA.")
@click.option("--mllt", type=bool, default=True, help="Follow the LDA with MLLT.")
@executor_options
def train_concat_command(
    leaf_count: int, gaussian_count: int, tree: TreeSettings, mllt: bool, **arguments: Any
) -> None:
    """Train a model of both streams' concatenated features (early fusion) on the alignments in ALI, into EXP/final.mdl.

    Only the front ends of AUDIO_MODEL and VIDEO_MODEL are used. The joint frames get one more LDA. The model has no
    stream weights, and cannot use one stream alone.

      steps/train_concat.sh 300 4800 data/train data/lang exp/audio_ali exp/audio exp/video exp/av-concat
    """
    run_early_fusion_training(TriphoneSettings(leaf_count, gaussian_count, tree, mllt), **arguments)
