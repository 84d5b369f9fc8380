"""Commands that apply a finished model to media files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from speechread.cli.clips import (
    audio_track_option,
    create_transcript_writer,
    find_recordings,
    jobs_option,
    language_options,
    lexicon_option,
    model_option,
    offset_option,
    output_options,
    process_items_and_exit,
)
from speechread.cli.options import PATH_TYPE, device_option, streams_option
from speechread.errors import InputError
from speechread.io.datadir import Utterance
from speechread.io.transcripts import TRANSCRIPT_SUFFIXES, find_transcript
from speechread.model.model_file import read_model, resolve_model_path
from speechread.model.system import StreamMode, System
from speechread.pipeline.ownership import check_output_path
from speechread.recognition.clip_reader import Media
from speechread.recognition.english_model import ENGLISH_MODEL_PATH
from speechread.recognition.offset_estimation import DEFAULT_MAX_OFFSET_SECONDS, OffsetEstimator, group_recordings
from speechread.recognition.recognizer import Recognizer
from speechread.recognition.summary import summarize
from speechread.recognition.transcript import Transcript


@click.command()
@click.argument("media", nargs=-1, required=True)
@model_option
@language_options
@streams_option
@offset_option
@audio_track_option
@output_options("text")
@click.option("--n-best", type=click.IntRange(1, 1000), default=1, help="Distinct word strings to list in JSON.")
@jobs_option
@device_option
def transcribe_command(
    media: tuple[str, ...],
    model: Path | None,
    streams: StreamMode | None,
    offset: float | None,
    audio_track: int | None,
    format_name: str,
    output_dir: Path | None,
    n_best: int,
    nj: int | None,
    **language: Path | None,
) -> None:
    """Recognise the speech in media files.

    A file that cannot be read gets one line on standard error, and the others are still processed.

      speechread transcribe --model exp/final.model clip.mp4

      speechread transcribe --grammar commands.txt clip.mp4
    """
    if not (model or language["grammar"] or language["lm"]):
        raise InputError("without --model, recognition needs --grammar or --lm")
    write = create_transcript_writer(media, format_name, output_dir)
    recognizer = Recognizer.load(model, True, **language)
    recognizer.resolve_streams(streams)
    task = partial(recognizer.transcribe, streams=streams, n_best=n_best, offset=offset, audio_track=audio_track)
    process_items_and_exit(task, media, write, nj)


@click.command()
@click.argument("media", nargs=-1, required=True)
@model_option
@lexicon_option
@click.option("--text", help="The transcript of each of MEDIA.")
@streams_option
@offset_option
@audio_track_option
@output_options("textgrid")
@jobs_option
@device_option
def align_command(
    media: tuple[str, ...],
    model: Path | None,
    lexicon: Path | None,
    text: str | None,
    streams: StreamMode | None,
    offset: float | None,
    audio_track: int | None,
    format_name: str,
    output_dir: Path | None,
    nj: int | None,
) -> None:
    """Find the times of a known transcript's words and phones.

    MEDIA are files, or directories of them, whose layout --output-dir mirrors. A file's transcript is --text, or else
    the .txt, .lab, .srt, .vtt or .TextGrid file of the same name beside it. It may lack some of the speech, and have
    text that is not spoken. Without --model, the ready English model is used. A model with video also times the phones
    from the video alone.

      speechread align --text "Lay red in K 3 soon" clip.mp4 >clip.TextGrid

      speechread align --model exp/final.model --format vtt --output-dir subtitles corpus
    """
    recordings = find_recordings(media)
    write = create_transcript_writer(list(recordings), format_name, output_dir, recordings)
    recognizer = Recognizer.load(model, needs_graph=False, lexicon=lexicon)
    recognizer.resolve_streams(streams)
    align = partial(recognizer.align, streams=streams, offset=offset, audio_track=audio_track)
    process_items_and_exit(partial(_align_file, align, text), list(recordings), write, nj)


def _align_file(align: Callable[[str, str | Path], Transcript], text: str | None, name: str) -> Transcript:
    if (source := find_transcript(Path(name)) if text is None else text) is None:
        advice = f"give --text, or save it beside the file as {Path(name).stem} with {', '.join(TRANSCRIPT_SUFFIXES)}"
        raise InputError(f"{name}: has no transcript; {advice}")
    transcript = align(name, source)
    if not transcript.spoken_words:
        raise InputError(f"{name}: the transcript does not fit the speech; none of its words was found")
    return transcript


@click.command()
@click.argument("media")
@click.argument("output", type=PATH_TYPE)
@model_option
@language_options
@click.option("--text", help="Draw this transcript, aligned, in place of the recognised words.")
@streams_option
@device_option
def preview_command(
    media: str, output: Path, model: Path | None, text: str | None, streams: StreamMode | None, **language: Path | None
) -> None:
    """Write a video of a clip with the mouth's box and the recognised words drawn on.

    \b
      speechread preview --model exp/final.model clip.mp4 preview.mp4
    """
    check_output_path(output)
    transcript = Recognizer.load(model, text is None, **language).preview(media, output, text, streams)
    create_transcript_writer([media], "text", None)(media, transcript)


@click.command()
@click.argument("sources", nargs=-1, required=True)
@click.option("--model", type=PATH_TYPE, help="A finished model of both streams.")
@click.option("--max-offset", default=DEFAULT_MAX_OFFSET_SECONDS, help="The largest absolute offset, in seconds.")
@click.option("--per", type=click.Choice(["recording", "speaker", "all"]), default="recording", help="Offset's scope.")
@jobs_option
@device_option
def estimate_offset_command(
    sources: tuple[str, ...], model: Path | None, max_offset: float, per: str, nj: int | None
) -> None:
    """Estimate the seconds by which the video starts after the audio, as lines of reco2offset.

    SOURCES are media files, or one data directory, whose own reco2offset is ignored. Lip movement is correlated with
    the audio level, which needs about five sentences to be reliable: use --per for short clips. With --model, each
    shift is also scored by how well the video fits the recognised audio, which helps with a known speaker.

      speechread estimate-offset --model exp/final.model clip.mp4

      speechread estimate-offset --per speaker data/train >offsets && mv offsets data/train/reco2offset
    """
    groups = group_recordings(sources, per)
    estimator = OffsetEstimator(Recognizer.load(model).system if model else None, max_offset)
    process_items_and_exit(estimator.estimate, groups, _print_offsets, nj)


def _print_offsets(group: list[Media], offset: float) -> None:
    for name in dict.fromkeys(item.recording if isinstance(item, Utterance) else str(item) for item in group):
        click.echo(f"{name} {offset:.2f}")


@click.command()
@click.argument("model", type=PATH_TYPE, default=ENGLISH_MODEL_PATH)
def info_command(model: Path) -> None:
    """Describe a model: its words, streams, features, sizes and tuned settings.

    MODEL is a finished model, or one from a training step, named by its file or its directory. By default it is
    the ready English model.

      speechread info exp/final.model
    """
    summary = summarize(read_model(resolve_model_path(model) if model.is_dir() else model, System))
    for name, value in summary.items():
        click.echo(f"{name:<18}{value}")
