"""`python -m demo`: the commands that write the synthetic corpora."""

from pathlib import Path

import click

from demo.digits import DigitSettings, generate_digit_corpus
from demo.mouth_accuracy import build_accuracy_table
from demo.sentences import SentenceSettings, generate_sentence_corpus
from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE, config_option, executor_options, settings_options
from speechread.io.files import write_lines
from speechread.parallel.executor import Executor


@click.group()
def demo() -> None:
    """Generate a synthetic audio-visual corpus."""


@demo.command("digits")
@click.argument("directory", type=PATH_TYPE)
@config_option
@settings_options(DigitSettings)
@executor_options
def digits_command(directory: Path, settings: DigitSettings, executor: Executor) -> None:
    """Synthetic speakers who count from zero to nine, in M2VTS's format."""
    generate_digit_corpus(directory.resolve(), settings, executor)


@demo.command("sentences")
@click.argument("directory", type=PATH_TYPE)
@config_option
@settings_options(SentenceSettings)
@executor_options
def sentences_command(directory: Path, settings: SentenceSettings, executor: Executor) -> None:
    """Synthetic sentences from three cameras and two microphones, as Kaldi data directories."""
    generate_sentence_corpus(directory.resolve(), settings, executor)


@demo.command("check-mouths")
@click.argument("corpus", type=PATH_TYPE)
@click.argument("data_directories", metavar="DATA...", type=PATH_TYPE, nargs=-1, required=True)
@click.option("--output", type=PATH_TYPE, required=True, help="The table to write.")
def check_mouths_command(corpus: Path, data_directories: tuple[Path, ...], output: Path) -> None:
    """Compare the mouths that track-mouths found in each DATA with the ground truth of the sentence corpus CORPUS."""
    write_lines(output, build_accuracy_table(corpus, data_directories))


if __name__ == "__main__":
    run_program(demo)
