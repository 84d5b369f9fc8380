"""Commands that score and compare results."""

import re
from pathlib import Path

import click

from speechread.cli.options import PATH_TYPE, Handler, config_option, settings_options
from speechread.evaluate import steps
from speechread.evaluate.comparison import compare_runs
from speechread.evaluate.confusions import MAX_MATRIX_LABELS
from speechread.evaluate.decode_directory import DecodeId
from speechread.evaluate.scores import score_transcript_files
from speechread.io.files import write_text
from speechread.pipeline.ownership import check_output_path

Values = tuple[str, ...]


def selection_options(handler: Handler) -> Handler:
    for field in reversed(DecodeId._fields):
        handler = click.option(f"--{field}", multiple=True, help=f"A {field} to select.  [default: all]")(handler)
    return handler


@click.command()
@click.argument("exp", type=PATH_TYPE)
def score_command(exp: Path) -> None:
    """Score every decode directory of an experiment, and print the word error rates, with that of chance.

    Reads EXP/decode/<set>/<system>/<condition>/, and writes a `wer` file in each, and results.tsv, intervals.tsv and
    significance.tsv in EXP. An utterance with no hypothesis counts as errors. A stale directory is omitted:
    its decoding failed, or one of its inputs has changed since.
    """
    click.echo(steps.score_experiment(exp))


class _CommandIgnoringTextFlag(click.Command):
    """Kaldi's --text has no effect there either. Click has no flag that also takes =true."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [arg for arg in args if arg.partition("=")[0] != "--text"])


@click.command(cls=_CommandIgnoringTextFlag)
@click.argument("ref")
@click.argument("hyp")
@click.option(
    "--mode",
    type=click.Choice(["all", "present", "strict"]),
    default="all",
    help="An utterance that HYP lacks counts as errors, is left out, or stops the scoring.",
)
def compute_wer_command(ref: str, hyp: str, mode: str) -> None:
    """Print the word, sentence and character error rates of a file of hypotheses.

    REF and HYP have lines of an utterance id and its words. Kaldi's --text and ark: are accepted, and - is standard
    input. Letter case and the punctuation around a word do not count.
    """
    click.echo("\n".join(score_transcript_files(_parse_rspecifier(ref), _parse_rspecifier(hyp), mode).format_lines()))


def _parse_rspecifier(specifier: str) -> Path:
    name = re.sub(r"^ark(,\w+)*:", "", specifier)
    return Path("/dev/stdin" if name == "-" else name)


@click.command()
@click.argument("run_a", type=PATH_TYPE)
@click.argument("run_b", type=PATH_TYPE)
@selection_options
@click.option("--pair", "pairs", nargs=2, multiple=True, help="A system of RUN_A and one of RUN_B to compare.")
def compare_command(run_a: Path, run_b: Path, pairs: tuple[tuple[str, str], ...], **patterns: Values) -> None:
    """Print two runs' word error rates, and how significant their differences are.

    RUN_A and RUN_B are work directories, or their exp/. Systems of the same name are paired, in each set and condition
    that both runs have. The bootstrap resamples a set's speakers if it has 10 or more, and else its utterances.

    \b
      speechread compare --set test /tmp/baseline /tmp/mine
      speechread compare --pair av-final av-neural egs/grid egs/grid
    """
    click.echo(compare_runs(run_a, run_b, pairs, patterns))


@click.command()
@click.argument("run", type=PATH_TYPE)
@selection_options
@click.option("--lexicon", type=PATH_TYPE, help="Pronunciations, for whole-word models.  [default: RUN/data/lang's]")
@click.option("--most", "max_labels", type=click.IntRange(1, 200), default=MAX_MATRIX_LABELS, help="Units to show.")
@click.option("--format", "file_type", type=click.Choice(["png", "svg", "pdf"]), default="png", help="Image format.")
def confusions_command(run: Path, lexicon: Path | None, max_labels: int, file_type: str, **patterns: Values) -> None:
    """Write confusion matrices of words, phones and visemes, as tables and images, into RUN/exp/confusions.

    RUN is a recipe's work directory. Each set and system gets <set>/<system>/{words,phones,visemes}.tsv and an image
    of each, with counts over the selected conditions, but once for video alone. The units with the most errors get
    rows of their own. Visemes need a lexicon in ARPAbet. --set, --system and --condition may be repeated, and may
    contain the wildcards * and ?.

    \b
      speechread confusions --set test --system 'video*' egs/grid
    """
    click.echo(steps.write_confusions(run, patterns, lexicon, max_labels, file_type))


@click.command()
@click.argument("work", type=PATH_TYPE)
@settings_options(steps.ReportSettings)
@config_option
def report_command(work: Path, settings: steps.ReportSettings) -> None:
    """Write WORK/exp/report.html, one page that needs no other file.

    It shows whatever WORK holds: error rates with intervals, the SNR gain from the video, significance tests, speakers,
    confusions, stream weights, training curves, the worst-tracked mouths, skipped clips, versions and settings.
    """
    click.echo(steps.write_report(work, settings))


@click.command()
@click.argument("results", type=PATH_TYPE)
@click.argument("figure", type=PATH_TYPE)
@selection_options
@click.option("--kind", type=click.Choice(["lines", "bars"]), default="lines", help="Lines over SNR, or grouped bars.")
@click.option(
    "--panels", type=click.Choice(["set", "system"]), default="set", help="The field with one panel per value."
)
@click.option("--title", default="", help="Text above the figure.")
@click.option("--scale", type=click.Choice(["auto", "linear", "log"]), default="auto", help="Scale of the WER axis.")
def plot_results_command(
    results: Path, figure: Path, kind: str, panels: str, title: str, scale: str, **patterns: Values
) -> None:
    """Draw word error rates from results.tsv as a PNG, SVG or PDF figure.

    Intervals are drawn too if intervals.tsv is next to RESULTS. --set, --system and --condition may be repeated, may
    contain the wildcards * and ?, and give the order of drawing; without them, everything is drawn.

    \b
      speechread plot-results --set test --system audio --system 'av-*' exp/results.tsv exp/snr.png
      speechread plot-results --kind bars --panels system --set 'test*' --system av-sync exp/results.tsv exp/views.svg
    """
    check_output_path(figure)
    steps.write_results_figure(results, figure, patterns, plot_type=kind, panels=panels, title=title, scale=scale)


@click.command()
@click.argument("ali", type=PATH_TYPE)
@click.argument("lip_ali", type=PATH_TYPE, required=False)
@click.option("--output", type=PATH_TYPE, help="A file to write in place of standard output.")
def measure_lag_command(ali: Path, lip_ali: Path | None, output: Path | None) -> None:
    """Print how far the video leads the audio in each phone, as a tab-separated table.

    With ALI alone, from a product or boundary model: the mean lead in states, and the percentages of frames in which
    either stream is ahead. With LIP_ALI too, ALI is the audio's: the milliseconds by which each phone starts earlier
    in the video. Train the video model from a flat start for this: on the audio's alignments it learns no lead.

    \b
      speechread measure-lag exp/av-boundary_ali
      speechread measure-lag exp/audio_ali exp/lips-alone_ali
    """
    from speechread.evaluate.asynchrony import measure_asynchrony  # loads numba, which scoring does not need

    if output:
        check_output_path(output)
        write_text(output, measure_asynchrony(ali, lip_ali))
    else:
        click.echo(measure_asynchrony(ali, lip_ali), nl=False)
