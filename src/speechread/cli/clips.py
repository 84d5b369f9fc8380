"""Options, per-file jobs and output for the commands that read media files."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from speechread.cli.options import PATH_TYPE, Handler, count_usable_cores
from speechread.errors import InputError
from speechread.io.files import walk_files, write_text
from speechread.io.importing.clips import AUDIO_SUFFIXES, MEDIA_SUFFIXES
from speechread.parallel.executor import LocalExecutor, report_progress
from speechread.pipeline.ownership import check_output_path
from speechread.recognition.formats import FORMATS, assign_recording_ids
from speechread.recognition.transcript import Transcript

log = logging.getLogger(__name__)

MIN_FILES_PER_JOB = 4  # fewer finish before a worker has loaded the search

model_option = click.option(
    "--model", type=PATH_TYPE, help="A finished model, such as exp/final.model.  [default: the ready English model]"
)
lexicon_option = click.option("--lexicon", type=PATH_TYPE, help="Pronunciations that extend or replace the model's.")
jobs_option = click.option("--nj", type=click.IntRange(1), help="Files at a time.  [default: up to the cores]")
offset_option = click.option(
    "--offset", type=float, help="Seconds by which the audio is late, or if negative, early.  [default: detected]"
)
audio_track_option = click.option(
    "--audio-track", type=click.IntRange(1), help="The audio track, counted from 1.  [default: one with speech]"
)


def language_options(handler: Handler) -> Handler:
    """Add --grammar, --lm and --lexicon, as `Recognizer.load` takes them."""
    grammar = click.option("--grammar", type=PATH_TYPE, help="Recognise its sentences, in place of the model's graph.")
    lm = click.option("--lm", type=PATH_TYPE, help="An ARPA n-gram model, likewise.")
    return grammar(lm(lexicon_option(handler)))


def output_options(default: str) -> Callable[[Handler], Handler]:
    choice = click.Choice(list(FORMATS), case_sensitive=False)
    format_option = click.option("--format", "format_name", type=choice, default=default)
    directory_option = click.option("--output-dir", type=PATH_TYPE, help="Write one file there for each of MEDIA.")
    return lambda handler: format_option(directory_option(handler))


def process_items_and_exit[Item, Result](
    task: Callable[[Item], Result], items: Sequence[Item], consume: Callable[[Item, Result], None], num_jobs: int | None
) -> None:
    """Pass each item and its `task` result to `consume`, in order. A bad item logs an error and sets exit status 1."""
    num_jobs = min(num_jobs or min(count_usable_cores(), max(len(items) // MIN_FILES_PER_JOB, 1)), len(items))
    has_failed = False
    with closing(LocalExecutor(num_jobs)) as executor:
        results = executor.map(partial(_catch_input_error, task), items, holds_gil=True)
        if len(items) > 1 and not sys.stdout.isatty():
            results = iter(report_progress(results, len(items), "files"))
        for item, result in zip(items, results, strict=True):
            try:
                if isinstance(result, InputError):
                    raise result
                consume(item, result)
            except InputError as error:
                log.error("error: %s", error)
                has_failed = True
    sys.exit(int(has_failed))


def _catch_input_error[Item, Result](task: Callable[[Item], Result], item: Item) -> Result | InputError:
    try:
        return task(item)
    except InputError as error:
        return error


def find_recordings(names: Sequence[str]) -> dict[str, Path]:
    """Return the files `names` and the recordings below any directories, each with its subdirectory there.

    A directory without recordings stands for itself, as it may hold the frames of a video.
    """
    recordings: dict[str, Path] = {}
    for name in names:
        root = Path(name).resolve()
        paths = [path.relative_to(root) for path in walk_files(root)] if root.is_dir() else []
        audio_stems = {path.with_suffix("") for path in paths if path.suffix.lower() in AUDIO_SUFFIXES}
        found = {  # a video with an audio file of its name is the same recording
            str(Path(name, path)): path.parent
            for path in paths
            if path.suffix.lower() in (AUDIO_SUFFIXES if path.with_suffix("") in audio_stems else MEDIA_SUFFIXES)
        }
        recordings |= found or {name: Path()}
    return recordings


def create_transcript_writer(
    media: Sequence[str],
    format_name: str,
    output_directory: Path | None,
    subdirectories: Mapping[str, Path] | None = None,
) -> Callable[[str, Transcript], None]:
    """Return a function that prints or writes one file's transcript. Colliding outputs are rejected at once.

    `subdirectories` has the path within `output_directory` for those of `media` that are not written at its top.
    """
    render, suffix, is_concatenable = FORMATS[format_name]
    if not output_directory and not is_concatenable and len(media) > 1:
        raise InputError(f"--format {format_name} holds one recording; for several, give --output-dir")
    outputs = {name: Path((subdirectories or {}).get(name, ""), Path(name).stem + suffix) for name in media}
    owners: dict[str, str] = {}
    for name, output in outputs.items() if output_directory else ():
        if (owner := owners.setdefault(str(output).casefold(), name)) != name:
            raise InputError(f"{owner} and {name} have the same name, so one result would replace the other")
    recordings = assign_recording_ids(media)

    def write_transcript(name: str, transcript: Transcript) -> None:
        for note in transcript.notes:
            log.warning("%s", note)
        if output_directory and format_name == "text":
            text = f"{transcript.text}\n".encode()  # as import-corpus, align and adapt read it
        else:
            label = recordings[name] if format_name == "ctm" else name
            text = render(label, transcript).encode(errors="surrogateescape")
        if output_directory:
            path = output_directory / outputs[name]
            check_output_path(path, "transcribe", "align")
            write_text(path, text.decode(errors="replace"))
        else:
            click.echo(text, nl=False)

    return write_transcript
