"""Commands that train networks and plug-in scorers."""

from pathlib import Path
from typing import Any

import click

from speechread.acoustic.scorer import Scorer
from speechread.acoustic.tdnn.head import Head
from speechread.acoustic.tdnn.scorer import Tdnn
from speechread.cli.options import PATH_TYPE, Handler, config_option, device_option, executor_options, settings_options
from speechread.cli.plugin_options import PluginChoice, video_extractor_option
from speechread.errors import InputError
from speechread.features.audio.encoder.extractor import Encoder
from speechread.model.system import MODE_STREAMS
from speechread.recognition.english_model import load_english_system
from speechread.train.scorer_steps import ScorerTrainingStep


def scorer_options(handler: Handler) -> Handler:
    """Add the arguments and options that are the fields of `ScorerTrainingStep`."""
    metavars = {"data": "DATA", "lang": "LANG", "alignment": "ALI", "exp": "EXP"}
    arguments = [click.argument(f"{name}_directory", type=PATH_TYPE, metavar=metavars[name]) for name in metavars]
    streams = click.option("--streams", "mode", type=click.Choice(MODE_STREAMS), default="av", help="Streams to train.")
    handler = device_option(handler, default="auto")
    for decorator in reversed([*arguments, config_option, streams, video_extractor_option, executor_options]):
        handler = decorator(handler)
    return handler


@click.command()
@scorer_options
@settings_options(Tdnn, "scorer")
def train_neural_command(scorer: Tdnn, **step_fields: Any) -> None:
    """Train a network for each stream to score the tied states of ALI, into EXP/final.mdl.

    DATA is the clean training data: new noise, crop shifts and dropouts are added in every epoch. Training needs the
    neural extra, but using the model does not.

      steps/train_neural.sh data/train data/lang exp/audio_ali exp/neural
    """
    ScorerTrainingStep("train-neural", **step_fields).train_scorer(scorer)


@click.command()
@scorer_options
@click.option("--scorer", type=PluginChoice(Scorer), required=True, help="The scorer's name and its options.")
def train_scorer_command(scorer: Scorer, **step_fields: Any) -> None:
    """Train any installed scorer for each stream on the tied states of ALI, into EXP/final.mdl.

    DATA is the clean training data: new noise, crop shifts and dropouts are added in every epoch.

      steps/train_scorer.sh --scorer "mlp --epochs 20" data/train data/lang exp/audio_ali exp/mlp
    """
    ScorerTrainingStep("train-scorer", **step_fields).train_scorer(scorer)


@click.command()
@scorer_options
@settings_options(Encoder, "encoder")
@settings_options(Head, "head")
@click.option("--copies", type=click.IntRange(0, 100), help="Augmented copies.  [default: 1 to 9, by amount of data]")
@click.option("--from-ready", type=bool, default=True, help="Start from the ready model's head if it has this encoder.")
@click.option(
    "--lip-scorer", type=PluginChoice(Scorer), default=Tdnn(), show_default="tdnn", help="The video stream's scorer."
)
@click.option("--lips-of", type=PATH_TYPE, help="Copy the video stream from this model instead of training it.")
def train_pretrained_command(
    encoder: Encoder,
    head: Head,
    copies: int | None,
    from_ready: bool,
    lip_scorer: Scorer,
    lips_of: Path | None,
    **step_fields: Any,
) -> None:
    """Train a small head on a frozen pretrained encoder, and a network for the video, into EXP/final.mdl.

    Both score the tied states of ALI. DATA is the clean training data, with its usual features. The encoder's features,
    also of augmented copies, are computed once and cached in DATA/feature-cache. Training needs the neural extra.
    An encoder other than Whisper's needs the pretrained extra, also in recognition.

    \b
      steps/train_pretrained.sh data/train data/lang exp/audio_ali exp/pretrained
      steps/train_pretrained.sh --model facebook/wav2vec2-base-960h --streams audio data/train data/lang exp/ali exp/w2v
    """
    step = ScorerTrainingStep("train-pretrained", **step_fields)
    if step.mode == "video" or (lips_of and step.mode == "audio"):
        raise InputError(f"--streams {step.mode}: an encoder needs audio or av, and --lips-of needs av")
    step.train_head(encoder, head, load_english_system() if from_ready else None, copies, lip_scorer, lips_of)
