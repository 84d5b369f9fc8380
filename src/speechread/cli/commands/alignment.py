"""Commands that compute and read alignments."""

from typing import Any

import click

from speechread.cli.options import PATH_TYPE, Handler, config_option, device_option, executor_options, streams_option
from speechread.train.alignment_steps import iter_ctm_lines, run_alignment_step, run_pronunciation_probs_step
from speechread.train.em import EmSettings
from speechread.train.transcript_outliers import run_transcript_check

data_argument = click.argument("data_directory", type=PATH_TYPE, metavar="DATA")
lang_argument = click.argument("lang_directory", type=PATH_TYPE, metavar="LANG")
alignment_argument = click.argument("alignment_directory", type=PATH_TYPE, metavar="ALI")


def alignment_options(handler: Handler) -> Handler:
    model_argument = click.argument("model_path", type=PATH_TYPE, metavar="MODEL")
    beam_help = "Alignment beam, in log-likelihood. It is widened if no path survives."
    beam_option = click.option("--beam", type=click.FloatRange(1), default=EmSettings.beam, help=beam_help)
    arguments = [data_argument, lang_argument, model_argument, alignment_argument]
    for decorate in reversed([*arguments, config_option, streams_option, beam_option, executor_options, device_option]):
        handler = decorate(handler)
    return handler


@click.command()
@alignment_options
def align_si_command(**arguments: Any) -> None:
    """Align each utterance of DATA with its transcript, into ALI/ali.scp.

    MODEL is a model file or its directory. `ali-to-ctm` turns the result into times. Utterances that cannot be aligned
    are listed in ALI/skipped.
    """
    run_alignment_step(**arguments, use_fmllr=False)


@click.command()
@alignment_options
def align_fmllr_command(**arguments: Any) -> None:
    """Align as align-si does, estimate each speaker's fMLLR transform, and align again with it."""
    run_alignment_step(**arguments, use_fmllr=True)


@click.command()
@data_argument
@alignment_argument
@click.option("--level", type=click.Choice(["words", "phones"]), default="words", help="Phones include silence.")
def ali_to_ctm_command(**arguments: Any) -> None:
    """Print the word or phone times of the alignments in ALI as CTM: recording, channel, start, duration, and text.

    DATA is the data directory that was aligned. If it has segments, times count from the start of the recording. If it
    has reco2file_and_channel, that names the file and the channel, as sclite needs them.

    \b
      speechread ali-to-ctm data/test exp/audio_ali > words.ctm
      speechread ali-to-ctm --level phones data/test exp/video_ali > video.ctm
    """
    for line in iter_ctm_lines(**arguments):
        click.echo(line)


@click.command()
@data_argument
@alignment_argument
@click.argument("output_directory", type=PATH_TYPE, metavar="OUTPUT")
@executor_options
@device_option
def find_bad_utts_command(**arguments: Any) -> None:
    """List the utterances of DATA whose transcripts are probably wrong, in OUTPUT/suspects and in the report.

    Each alignment in ALI is scored against a free phone loop, into OUTPUT/utt2misfit. The suspects are the outliers and
    the utterances that could not be aligned. They stay in DATA. A small model, such as the monophones, works best
    because it has not overfitted the wrong transcripts.

    Alignments that put words into pauses, or leave speech without words, are listed in OUTPUT/misaligned.

      steps/find_bad_utts.sh data/train exp/mono_ali exp/bad_utts
    """
    run_transcript_check(**arguments)


@click.command()
@data_argument
@alignment_argument
@lang_argument
def add_pron_probs_command(**arguments: Any) -> None:
    """Copy a lang directory, with pronunciation and silence probabilities estimated from alignments.

    ALI holds the alignments of DATA, and the lang that made them. Give LANG to format-lm or format-grammar.

      utils/add_pron_probs.sh data/train exp/tri_ali data/lang_probs
    """
    run_pronunciation_probs_step(**arguments)
