"""The `adapt` step: media files or data directories in, an adapted model file out."""

import logging
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from speechread.adapt.speaker_adaptation import AdaptationSettings
from speechread.errors import InputError, OverwriteError
from speechread.io.datadir import list_table_paths, read_data_dir
from speechread.io.transcripts import find_transcript
from speechread.pipeline.ownership import check_replaceable, get_stamp_path, is_overwrite_allowed
from speechread.pipeline.step import Step
from speechread.recognition.clip_reader import Media
from speechread.recognition.english_model import ENGLISH_MODEL_PATH
from speechread.recognition.recognizer import Recognizer

log = logging.getLogger(__name__)


def run_adaptation_step(
    clip_paths: Sequence[Path],
    model: Path | None,
    output: Path,
    transcripts: bool,
    offset: float | None,
    audio_track: int | None,
    settings: AdaptationSettings,
    **language_paths: Path | None,
) -> None:
    """Adapt `model`, by default the ready English one, to `clip_paths`, and write it to `output`.

    Without `transcripts`, all clips are recognised. The other arguments are those of `Recognizer.load` and `adapt`.
    """
    model_path = model or ENGLISH_MODEL_PATH
    if output.resolve() == model_path.resolve():
        raise InputError(f"{output}: is the input model; output must be another file")
    step_name = f"adapt.{output.name}"
    _check_output(output, step_name)

    def adapt_and_write() -> None:
        clips, texts = zip(*(pair for path in clip_paths for pair in _iter_clips(path)), strict=True)
        transcript_count = sum(text is not None for text in texts) if transcripts else 0
        recognizer = Recognizer.load(model, transcript_count < len(clips), **language_paths)
        recognizer.adapt(clips, texts if transcripts else None, settings, offset, audio_track).save(output)
        log.info("adapt: wrote %s from %d clips, %d of them with a transcript", output, len(clips), transcript_count)

    if all((path / "utt2spk").exists() for path in clip_paths):  # an experiment: stamp it, so staleness is detected
        inputs = [model_path, *filter(None, language_paths.values())]
        tables = [table for path in clip_paths for table in list_table_paths(path)]
        step_settings = [settings, {"transcripts": transcripts, "offset": offset}]
        Step(step_name, output.parent, inputs, [output], step_settings, tables).run(adapt_and_write)
    else:
        adapt_and_write()


def _check_output(output: Path, step_name: str) -> None:
    """Raise OverwriteError if `output` is the user's file, another step's output, or any file but a model."""
    check_replaceable([output])
    if is_overwrite_allowed() or not output.is_file() or not output.stat().st_size:
        return
    if (stamp_path := get_stamp_path(output)) and stamp_path.stem != step_name and stamp_path.exists():
        raise OverwriteError(f"{output}: exists, and adapt did not write it but {stamp_path.stem}")
    if not zipfile.is_zipfile(output):
        raise OverwriteError(f"{output}: exists, and is not a model")


def _iter_clips(path: Path) -> Iterator[tuple[Media, Path | Sequence[str] | None]]:
    if (path / "utt2spk").exists():
        yield from ((utterance, utterance.words or None) for utterance in read_data_dir(path))
    else:
        yield path, find_transcript(path)
