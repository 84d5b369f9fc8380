"""Commands of the isolated-word experiments."""

import re
from typing import Any

import click

from speechread.cli.options import PATH_TYPE, config_option, executor_options, settings_options, stream_option
from speechread.cli.plugin_options import video_extractor_option
from speechread.decode.conditions import split_conditions
from speechread.errors import InputError
from speechread.io.datadir import STREAM_NAMES
from speechread.pipeline.ownership import check_output_path
from speechread.train.isolated.segmental_gpd import GpdSettings
from speechread.train.isolated.steps import run_gpd_training, run_word_decoding, run_word_training
from speechread.train.isolated.stream_weights import WordWeightSettings
from speechread.train.isolated.word_models import WordModelSettings
from speechread.train.lda import LdaSettings

_data_argument = click.argument("data_directory", type=PATH_TYPE, metavar="DATA")
_exp_argument = click.argument("exp_directory", type=PATH_TYPE, metavar="EXP")
_conditions_option = click.option(
    "--conditions", default="clean", help="clean is DATA, and any other C is DATA_C, as add-noise names it."
)


@click.command()
@_data_argument
@_exp_argument
@stream_option
@video_extractor_option
@click.option(
    "--choose",
    "select_settings",
    type=bool,
    default=False,
    help="Select each model's --states, --gaussians and --front-end by cross-validation on its training tokens.",
)
@click.option(
    "--refit-extractor",
    "refits_extractor",
    type=bool,
    default=True,
    help="Fit a trainable extractor again to each model's training tokens. Use false if it was fitted to other data.",
)
@config_option
@settings_options(WordModelSettings)
@settings_options(LdaSettings, "lda", dim=24, video_context=2)
@executor_options
def train_words_command(**arguments: Any) -> None:
    """Train whole-word HMMs for one stream, by segmental k-means and Baum-Welch, for every fold of DATA.

    Each speaker is left out in turn, unless DATA/utt2set puts each utterance in train, dev or test. EXP gets a model
    for each fold, further ones for held-out scores, and final.mdl. EXP/folds lists the speakers that each excludes.

      steps/train_words.sh --stream video --states 5 --gaussians 3 --deltas 2 data/words exp/video-ml
    """
    run_word_training(**arguments)


@click.command()
@_data_argument
@click.argument("source_directory", type=PATH_TYPE, metavar="SOURCE")
@_exp_argument
@_conditions_option
@config_option
@settings_options(GpdSettings)
@executor_options
def train_gpd_command(conditions: str, **arguments: Any) -> None:
    """Refine each fold's word HMMs for minimum classification error, by segmental GPD.

    It updates means, variances, mixture weights and transitions. By default, slope and step are scaled from the data.
    With --conditions, audio models are also trained on noisy copies of their tokens, which the paper's are not.

      steps/train_gpd.sh data/words exp/audio-ml exp/audio-mce
    """
    run_gpd_training(conditions=split_conditions(conditions), **arguments)


@click.command()
@_data_argument
@click.argument("model_directories", type=PATH_TYPE, nargs=-1, required=True, metavar="MODELS...")
@click.argument("decode_directory", type=PATH_TYPE, metavar="DECODE")
@click.option("--name", default="ml", help="The training method, as used in the names of the systems.")
@_conditions_option
@click.option("--alone", "single_stream", type=click.Choice(STREAM_NAMES), help="Test only this stream by itself.")
@click.option("--final-model", "final_model_path", type=PATH_TYPE, help="Also write the model for `transcribe` there.")
@config_option
@settings_options(WordWeightSettings)
@executor_options
def decode_words_command(name: str, conditions: str, **arguments: Any) -> None:
    """Recognise each fold's test words with each stream alone and with both, into DECODE/test/<system>/<condition>.

    MODELS are one or two directories from train-words or train-gpd. The systems are audio-NAME and video-NAME, and with
    both streams av-NAME-global and av-NAME-word, whose weights are fitted for each condition. With --final-model there
    is also av-NAME-auto, which like that model estimates its weights from each token.

    \b
      steps/decode_words.sh --name mce --conditions "clean 12dB" --final-model exp/final.model \\
        data/words exp/audio-mce exp/video-mce exp/decode
    """
    condition_names = list(dict.fromkeys(split_conditions(conditions)))
    for value in (name, *condition_names):
        if not re.fullmatch(r"[\w+-][\w.+-]*", value):
            raise InputError(f"--name and --conditions take names of letters, digits and . _ + -, got '{value}'")
    if final_model_path := arguments["final_model_path"]:
        check_output_path(final_model_path, is_step_output=True)
    run_word_decoding(name=name, conditions=condition_names, **arguments)
