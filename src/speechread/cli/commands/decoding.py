"""Commands that search data directories: decoding, tuning and discriminative training."""

import logging
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from speechread.cli.options import (
    PATH_TYPE,
    config_option,
    device_option,
    executor_options,
    settings_options,
    streams_option,
)
from speechread.cli.search_options import conditions_option, get_explicit_settings, tuning_options
from speechread.errors import InputError
from speechread.model.system import StreamMode
from speechread.parallel.executor import Executor
from speechread.pipeline.ownership import check_output_path
from speechread.search.beam_search import SearchSettings
from speechread.train.decoding_steps import DecodeStep, WeightSource, train_weights
from speechread.train.mce import MceSettings
from speechread.train.mce_step import MceStep
from speechread.train.model_selection import FinalModelStep
from speechread.train.tuning import TuningOptions

log = logging.getLogger(__name__)


@click.command()
@click.argument("graph_path", type=PATH_TYPE, metavar="GRAPH")
@click.argument("data_directories", type=PATH_TYPE, nargs=-1, required=True, metavar="DATA...")
@click.argument("decode_root", type=PATH_TYPE, metavar="DECODE")
@config_option
@click.option("--model", "model_path", type=PATH_TYPE, help="A model file or its directory.")
@streams_option
@click.option("--system", "system_name", help="The system's name in the results.  [default: the model's]")
@click.option("--set", "set_names", multiple=True, help="A name for each DATA in the results.  [default: its own]")
@conditions_option
@click.option("--tune-on", type=PATH_TYPE, help="A held-out data directory to tune the weights on.")
@click.option("--tuned", type=PATH_TYPE, help="Each condition's weights and beams, from train-weights.")
@click.option("--audio-weight", type=click.FloatRange(0, 1), help="A fixed stream weight, also with --tune-on.")
@tuning_options()
@executor_options
@device_option
def decode_command(
    graph_path: Path,
    data_directories: tuple[Path, ...],
    decode_root: Path,
    model_path: Path | None,
    streams: StreamMode | None,
    system_name: str | None,
    set_names: tuple[str, ...],
    conditions: list[str],
    tune_on: Path | None,
    tuned: Path | None,
    audio_weight: float | None,
    options: TuningOptions,
    executor: Executor,
) -> None:
    """Decode each DATA in each condition, into DECODE/<set>/<system>/<condition>/, for `score`.

    GRAPH is a directory from mkgraph, with --model, or else a final model such as exp/final.model. The conditions of
    DATA are its noisy copies from add-noise. With --tune-on, each condition gets the weights that are best on that
    directory in the same condition. Without it, the weights are those of --tuned or of the model, and explicit search
    options override them.
    Each output directory also gets word lattices, for lmrescore and the lattice-* commands, unless --lattice-beam is 0.

    \b
      steps/decode.sh --model exp/av --tune-on data/dev --conditions "clean 0dB" exp/graph data/test exp/decode
      steps/decode.sh --streams video --system video-final exp/final.model data/test exp/decode
    """
    if model_path is None and graph_path.is_dir():
        raise InputError(f"{graph_path}: is only a graph; give a --model too")
    if tuned and (tune_on or options.fusion or audio_weight is not None):
        raise InputError("--tuned cannot be combined with --tune-on, --fusion or --audio-weight")
    if audio_weight is not None and (options.fusion or (tune_on and options.settings.weights != "search")):
        other_option = "--fusion" if options.fusion else f"--weights {options.settings.weights}"
        raise InputError(f"--audio-weight and {other_option} both set the stream weights; give only one")
    # A config file may be shared with the commands that tune, so only the command line counts.
    if not tune_on and click.get_current_context().get_parameter_source("weights") == ParameterSource.COMMANDLINE:
        log.warning("--weights %s has no effect without --tune-on", options.settings.weights)
    set_names = set_names or tuple(directory.name for directory in data_directories)
    if not len(set(set_names)) == len(set_names) == len(data_directories):
        raise InputError(
            f"expected {len(data_directories)} distinct --set names, one per DATA; got {' '.join(set_names)}"
        )
    model_path = model_path or graph_path
    weights = WeightSource(options, get_explicit_settings(options.search), tune_on, tuned, audio_weight)
    step = DecodeStep(graph_path, model_path, streams, weights, executor)
    step.run(
        dict(zip(set_names, data_directories, strict=True)), conditions, decode_root, system_name or model_path.stem
    )


@click.command()
@click.argument("graph_directory", type=PATH_TYPE, metavar="GRAPH")
@click.argument("dev_directory", type=PATH_TYPE, metavar="DEV")
@click.argument("model_path", type=PATH_TYPE, metavar="MODEL")
@click.argument("weights_directory", type=PATH_TYPE, metavar="WEIGHTS")
@config_option
@conditions_option
@tuning_options(weights="gpd")
@executor_options
@device_option
def train_weights_command(**arguments: Any) -> None:
    """Train MODEL's stream weights on DEV in each condition, into WEIGHTS/<condition>/, for `decode --tuned WEIGHTS`.

    By default one weight is trained by GPD against competing hypotheses, and then the language-model weight and the
    insertion penalty are tuned. info.json shows them all, and search.conf holds the last two for --config.

      steps/train_weights.sh --conditions "clean 0dB" exp/graph data/dev exp/av exp/weights/av
    """
    train_weights(**arguments)


@click.command()
@click.argument("graph_directory", type=PATH_TYPE, metavar="GRAPH")
@click.argument("dev_directory", type=PATH_TYPE, metavar="DEV")
@click.argument("model_paths", type=PATH_TYPE, nargs=-1, required=True, metavar="MODEL...")
@click.argument("output_path", type=PATH_TYPE, metavar="OUTPUT")
@config_option
@conditions_option
@tuning_options()
@executor_options
@device_option
def make_final_model_command(**arguments: Any) -> None:
    """Tune each MODEL on held-out data, and store the best with its graph in OUTPUT, for `transcribe`.

    The weights are tuned on all the conditions of DEV pooled, so the result needs no SNR. Each stream alone gets its
    own weights. Of several models, the one with the fewest errors in clean audio is stored, or if DEV has no condition
    `clean`, in all; its LM weight and penalty are those for clean audio if that lowers those errors. Word confidences
    are calibrated on DEV and on mismatched copies of it; the report shows their reliability.

      steps/make_final_model.sh --conditions "clean 0dB" exp/graph data/dev exp/av-sync exp/av-product exp/final.model
    """
    check_output_path(arguments["output_path"], is_step_output=True)
    FinalModelStep(**arguments).run()


@click.command()
@click.argument("data_directory", type=PATH_TYPE, metavar="DATA")
@click.argument("graph_directory", type=PATH_TYPE, metavar="GRAPH")
@click.argument("model_path", type=PATH_TYPE, metavar="MODEL")
@click.argument("exp_directory", type=PATH_TYPE, metavar="EXP")
@config_option
@streams_option
@settings_options(MceSettings)
@settings_options(SearchSettings, "search", max_active=500)
@executor_options
def train_mce_command(streams: StreamMode | None, **arguments: Any) -> None:
    """Refine a model's Gaussians by MCE/GPD against the competing hypotheses of GRAPH, into EXP/final.mdl.

    DATA is decoded once, into lattices. GRAPH comes from mkgraph, or is a lang directory: the words of DATA then
    compete under their unigram probabilities, which suits a large vocabulary, since a strong language model hides the
    acoustic model's errors. Give the --lm-weight that you will decode with.

    Each stream is refined alone, so that it also gains when the other is missing. After SAT, the Gaussians for adapted
    frames are refined.

      steps/train_mce.sh --lm-weight 14 data/train data/lang exp/sat exp/mce
    """
    MceStep(mode=streams, **arguments).run()
