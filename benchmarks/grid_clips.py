"""Recordings in memory with their word times, to cut and concatenate into inputs, and GRID's annotations."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechread import Arrays, Transcript
from speechread.evaluate.wer import count_word_errors
from speechread.io.media.audio import read_audio
from speechread.io.media.video import read_frames

RATE = 16000
FPS = 25
GRID_TICKS_PER_SECOND = 25000
REFERENCE_TEXT = "lay red in k three soon"  # of awkward/reference.mp4 and the clips derived from it


class TimedWord(NamedTuple):
    text: str
    start: float
    end: float

    def shift(self, seconds: float) -> TimedWord:
        return TimedWord(self.text, self.start + seconds, self.end + seconds)


class Recording(NamedTuple):
    samples: np.ndarray
    frames: list[np.ndarray]
    words: list[TimedWord]

    @property
    def arrays(self) -> Arrays:
        return Arrays(self.samples, RATE, self.frames, FPS)

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    def cut(self, start: float, end: float | None = None) -> Recording:
        """Return the interval between two times in seconds, with the words whose midpoints are in it."""
        start_frame = max(round(start * FPS), 0)
        end_frame = len(self.frames) if end is None else round(end * FPS)
        words = [word for word in self.words if start_frame <= (word.start + word.end) / 2 * FPS < end_frame]
        return Recording(
            self.samples[start_frame * RATE // FPS : end_frame * RATE // FPS],
            self.frames[start_frame:end_frame],
            [word.shift(-start_frame / FPS) for word in words],
        )

    def trim_silence(self) -> Recording:
        return self.cut(self.words[0].start - 0.15, self.words[-1].end + 0.2)

    def make_pause(self, seconds: float) -> Recording:
        """Loop the silence after the last word of a GRID clip, forwards and backwards."""
        silence = self.cut(self.words[-1].end + 0.25, 2.92)
        frame_count = round(seconds * FPS)
        samples = np.resize(np.r_[silence.samples, silence.samples[::-1]], frame_count * RATE // FPS)
        frames = ((silence.frames + silence.frames[::-1]) * frame_count)[:frame_count]
        return Recording(samples, frames, [])

    def insert_pause(self, word_index: int, seconds: float) -> Recording:
        time = self.words[word_index].start
        return concatenate_recordings(self.cut(0, time), self.make_pause(seconds), self.cut(time))

    def delay_audio(self, seconds: float, pause_source: Recording | None = None) -> Recording:
        """Prepend a pause from `pause_source` or `self` to the audio, or with negative `seconds` to the video."""
        delayed = concatenate_recordings((pause_source or self).make_pause(abs(seconds)), self)
        return self._replace(samples=delayed.samples) if seconds > 0 else self._replace(frames=delayed.frames)

    def count_errors(self, transcript: Transcript) -> int:
        return count_word_errors(self.text.split(), transcript.text.split())


def concatenate_recordings(*recordings: Recording) -> Recording:
    frames: list[np.ndarray] = []
    words = []
    for recording in recordings:
        words += [word.shift(len(frames) / FPS) for word in recording.words]
        frames += recording.frames
    return Recording(np.concatenate([recording.samples for recording in recordings]), frames, words)


def read_images(path: Path) -> list[np.ndarray]:
    return [frame.image.copy() for frame in read_frames(path)]


def read_grid_list(real_data: Path, list_name: str) -> list[str]:
    """Return clip names such as s1/bbaf2n."""
    return (real_data / "grid/lists" / list_name).read_text().split()


def read_grid_words(real_data: Path, clip_name: str) -> list[TimedWord]:
    rows = map(str.split, (real_data / f"grid/alignments/{clip_name}.align").read_text().splitlines())
    return [
        TimedWord(text, int(start) / GRID_TICKS_PER_SECOND, int(end) / GRID_TICKS_PER_SECOND)
        for start, end, text in rows
        if text not in ("sil", "sp")
    ]


def read_recording(real_data: Path, clip_name: str) -> Recording:
    path = real_data / f"grid/{clip_name}.mp4"
    frames = read_images(path)
    samples = read_audio(path, RATE)
    padded_samples = np.resize(np.r_[samples, samples[::-1]], len(frames) * RATE // FPS)
    return Recording(padded_samples, frames, read_grid_words(real_data, clip_name))


def read_recordings(real_data: Path, count: int, list_name: str = "dev") -> list[Recording]:
    """Return the first `count` clips of a GRID list that have enough trailing silence for `make_pause`."""
    names = [name for name in read_grid_list(real_data, list_name) if read_grid_words(real_data, name)[-1].end < 2.3]
    return [read_recording(real_data, name) for name in names[:count]]
