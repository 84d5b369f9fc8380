"""Speakers who count from zero to nine, in the format of the M2VTS corpus."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import soxr

from demo.camera import MOUTHS_HEADER, Recording
from demo.corpus_directory import write_corpus
from demo.head import Head
from demo.language import WORD_CLASSES, format_ctm_line, pronounce_words
from demo.speakers import MAX_SPEAKERS, make_speaker
from demo.speech import SAMPLE_RATE, speak
from speechread.io.files import write_lines
from speechread.parallel.executor import Executor, report_progress
from speechread.settings import setting

FRAME_SHAPE = (286, 350)
PIXELS_PER_MM = 0.95
M2VTS_SAMPLE_RATE = 48000
SAMPLES_PER_FRAME = 1920
NEUTRAL_CHROMA = bytes([128]) * (FRAME_SHAPE[0] * FRAME_SHAPE[1])  # the two chroma planes


@dataclass(frozen=True)
class DigitSettings:
    speakers: int = setting(12, "Number of speakers.", minimum=1, maximum=MAX_SPEAKERS)
    shots: int = setting(3, "Recordings per speaker. A shot takes about 25 MB.", minimum=1, maximum=99)
    seed: int = setting(0, "Random seed of the speakers and their recordings.", minimum=0)


def generate_digit_corpus(directory: Path, settings: DigitSettings, executor: Executor) -> None:
    """Write the digit corpus and its ground truth into `directory`, unless it is up to date."""

    def generate_files(staging_directory: Path) -> None:
        task = partial(_record_speaker, settings, staging_directory, directory)
        results = executor.map(task, range(settings.speakers), holds_gil=True)
        ctm_lines, mouth_rows = zip(*report_progress(results, settings.speakers, "speakers"), strict=True)
        write_lines(staging_directory / "truth/digits.ctm", (line for lines in ctm_lines for line in lines))
        write_lines(
            staging_directory / "truth/mouths.tsv", [MOUTHS_HEADER, *(line for lines in mouth_rows for line in lines)]
        )

    write_corpus("digits", directory, settings, ["truth", "m2fdb"], generate_files)


def _record_speaker(
    settings: DigitSettings, staging_directory: Path, directory: Path, index: int
) -> tuple[list[str], list[str]]:
    """Write one speaker's shots, and return the ground-truth lines of word times and of mouth positions."""
    speaker = make_speaker(index, settings.seed)
    head = Head(speaker.face, 0, FRAME_SHAPE, PIXELS_PER_MM)
    speaker_directory = Path("m2fdb", speaker.name)
    (staging_directory / speaker_directory).mkdir(parents=True, exist_ok=True)
    ctm_lines = []
    mouth_rows = []
    for shot in range(1, settings.shots + 1):
        name = f"{speaker.name}_{shot:02}"
        rng = np.random.default_rng([settings.seed, index, shot])
        phones, spans = pronounce_words(WORD_CLASSES["digit"], 1.0, rng)
        speech = speak(phones, speaker, rng)
        recording = Recording(speech, rng)
        video_path = speaker_directory / f"{name}_v.lcc"
        with (staging_directory / video_path).open("wb") as file:
            file.writelines(
                image.tobytes() + NEUTRAL_CHROMA for image in recording.render_frames(head, directory / video_path)
            )
        frame_count = len(recording.mouth_rows)
        samples = np.resize(
            soxr.resample(speech.samples, SAMPLE_RATE, M2VTS_SAMPLE_RATE), frame_count * SAMPLES_PER_FRAME
        )
        (samples.clip(-1, 1) * 32767 + 32768).round().astype("<u2").tofile(
            staging_directory / speaker_directory / f"{name}_v.raw"
        )
        metadata = [
            f"sex: {'female' if speaker.female else 'male'}",
            "date: none (synthetic)",
            f"frames: {frame_count}",
        ]
        write_lines(staging_directory / speaker_directory / f"{name}_i.txt", metadata)
        for word, span in zip(WORD_CLASSES["digit"], spans, strict=True):
            ctm_lines.append(format_ctm_line(name, speech.sound_times[span.start], speech.sound_times[span.stop], word))
        mouth_rows += recording.mouth_rows
    return ctm_lines, mouth_rows
