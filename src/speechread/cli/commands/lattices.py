"""Commands that read the lattices of a decode directory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from speechread.cli.options import PATH_TYPE, Handler, config_option
from speechread.decode.lattice.formats import format_kaldi_lattice
from speechread.evaluate.lattice_directory import LatticeDirectory
from speechread.evaluate.lattice_outputs import (
    compute_oracle_errors,
    format_best_paths,
    format_lattice_ctm,
    format_nbest_table,
)
from speechread.search.beam_search import SearchSettings
from speechread.train.lattice_rescoring import LmRescoreStep, tune_lattice_weights

_DEFAULT = "  [default: the decode's]"
directory_argument = click.argument("path", type=PATH_TYPE, metavar="FOLDER")
lm_weight_option = click.option("--lm-weight", type=click.FloatRange(0), help="Language-model scale." + _DEFAULT)
penalty_option = click.option("--insertion-penalty", type=float, help="Subtracted for each word." + _DEFAULT)
audio_weight_option = click.option("--audio-weight", type=click.FloatRange(0, 1), help="Audio weight." + _DEFAULT)
mbr_option = click.option("--mbr", type=bool, help="Minimum-Bayes-risk decoding." + _DEFAULT)


def weight_options(handler: Handler) -> Handler:
    """Add the arguments of `LatticeDirectory.resolve_weights`."""
    return lm_weight_option(penalty_option(audio_weight_option(handler)))


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line)


@click.command()
@click.argument("arpa_path", type=PATH_TYPE, metavar="ARPA")
@click.argument("decode_root", type=PATH_TYPE, metavar="DECODE")
@click.argument("system")
@click.argument("output_system", metavar="RESCORED")
@config_option
@click.option("--tune-on", metavar="SET", help="The name of a held-out set in DECODE, such as dev.")
@lm_weight_option
@penalty_option
@click.option("--lattice-beam", type=click.FloatRange(0), default=SearchSettings.lattice_beam, help="Output beam.")
def lmrescore_command(decode_root: Path, system: str, output_system: str, **arguments: Any) -> None:
    """Rescore SYSTEM's lattices under DECODE with the n-gram model ARPA, as the system RESCORED.

    Each DECODE/<set>/SYSTEM/<condition>/ gives DECODE/<set>/RESCORED/<condition>/, for `score`. The new model fully
    replaces the graph's. With --tune-on, each condition gets the weight and the penalty that are best on that set,
    searched from --lm-weight and --insertion-penalty.

      steps/lmrescore.sh --tune-on dev data/local/large.arpa.gz exp/decode audio-sat audio-sat-rescored
    """
    LmRescoreStep(**arguments).run(decode_root, system, output_system)


@click.command()
@directory_argument
@weight_options
@mbr_option
@click.option("--tune-on", type=PATH_TYPE, help="A decode directory of held-out data to tune the weights on.")
def lattice_best_path_command(path: Path, mbr: bool | None, tune_on: Path | None, **overrides: Any) -> None:
    """Print each utterance's words under other weights, from the lattices in the decode directory FOLDER.

    With --tune-on, the weights are those with the fewest errors on that directory's lattices, searched from
    --lm-weight and --insertion-penalty. Lattices hold only paths that scored well under the weights of the search, so
    decode again if the best weights are far from those.

    \b
      speechread lattice-best-path --lm-weight 16 exp/decode/test/audio/clean > hyp
      speechread lattice-best-path --tune-on exp/decode/dev/av/0dB exp/decode/test/av/0dB > hyp
    """
    directory = LatticeDirectory.open_up_to_date(path)
    weights = directory.resolve_weights(**overrides)
    if tune_on:
        weights = tune_lattice_weights(directory, tune_on, **overrides)
    _print_lines(format_best_paths(directory, weights, mbr))


@click.command()
@directory_argument
@click.option("--n", "n_best", type=click.IntRange(1), default=10, help="Maximum number of hypotheses per utterance.")
@weight_options
def lattice_to_nbest_command(path: Path, n_best: int, **overrides: Any) -> None:
    """Print each utterance's best distinct word sequences, from the lattices in the decode directory FOLDER.

    The columns are tab-separated: the total score, then each stream's log-likelihood and the language model's
    log-probability, which are unweighted natural logarithms.

      speechread lattice-to-nbest --n 100 exp/decode/dev/audio/clean > nbest.tsv
    """
    directory = LatticeDirectory.open_up_to_date(path)
    _print_lines(format_nbest_table(directory, directory.resolve_weights(**overrides), n_best))


@click.command()
@click.argument("data_directory", type=PATH_TYPE, metavar="DATA")
@directory_argument
@weight_options
@mbr_option
def lattice_to_ctm_conf_command(data_directory: Path, path: Path, mbr: bool | None, **overrides: Any) -> None:
    """Print the words of the decode directory FOLDER as CTM, with each word's lattice posterior as its confidence.

    DATA is the data directory that was decoded. As in ali-to-ctm, times count from the start of the recording.

      speechread lattice-to-ctm-conf data/test exp/decode/test/audio/clean > test.ctm
    """
    directory = LatticeDirectory.open_up_to_date(path)
    _print_lines(format_lattice_ctm(directory, data_directory, directory.resolve_weights(**overrides), mbr))


@click.command()
@directory_argument
def lattice_oracle_command(path: Path) -> None:
    """Print the oracle word error rate of the lattices in the decode directory FOLDER.

    That is the error rate of the paths nearest to the references. Also prints the lattices' depth: the mean number of
    arcs per frame.

      speechread lattice-oracle exp/decode/dev/audio/clean
    """
    errors, depth = compute_oracle_errors(LatticeDirectory.open_up_to_date(path))
    click.echo(f"%WER {errors}\nDepth {depth:.1f}")


@click.command()
@directory_argument
@audio_weight_option
def lattice_copy_command(path: Path, audio_weight: float | None) -> None:
    """Print the lattices of the decode directory FOLDER as a text archive for Kaldi's lattice programs.

    Word ids are those of the graph's lang, and of FOLDER/words.txt. Words are already aligned. There is no Kaldi model
    behind the lattices, so the programs that need one cannot be used. Kaldi's --acoustic-scale is 1 over --lm-weight.

    \b
      speechread lattice-copy exp/decode/dev/audio/clean | gzip > lat.1.gz
      lattice-best-path --acoustic-scale=0.07 "ark:gunzip -c lat.1.gz |" ark,t:-
    """
    directory = LatticeDirectory.open_up_to_date(path)
    weights = directory.resolve_weights(audio_weight=audio_weight)
    for utterance_id, lattice in directory.iter_lattices():
        click.echo("\n".join(format_kaldi_lattice(utterance_id, lattice, weights.audio_weight)))
