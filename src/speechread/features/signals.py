"""References to an utterance's audio or mouth crops, from which any worker can read an extractor's input."""

from typing import NamedTuple

import numpy as np

from speechread.features.audio.noise import add_noise
from speechread.features.video.crop_storage import read_crops
from speechread.features.video.crops import MouthCrops, MouthSettings
from speechread.io.datadir import Utterance


class AudioEntry(NamedTuple):
    utterance: Utterance
    sample_rate: int

    def read_clean(self) -> np.ndarray:
        """Return the utterance's float32 [samples] at `sample_rate`, without added noise."""
        from speechread.io.media.audio import read_audio  # PyAV is slow to import

        return read_audio(self.utterance.audio or "", self.sample_rate, self.utterance.start, self.utterance.end)

    def read(self) -> np.ndarray:
        """Return the utterance's float32 [samples] at `sample_rate`, with the noise of its utt2noise value."""
        samples = self.read_clean()
        return add_noise(samples, self.sample_rate, self.utterance.noise) if self.utterance.noise else samples


class CropsEntry(NamedTuple):
    boxes_entry: str
    crops_entry: str
    settings: MouthSettings
    colour_utterance: Utterance | None = None  # stored crops are grey, so RGB crops are decoded from this video

    def read(self) -> MouthCrops:
        """Return the utterance's crops: RGB if `colour_utterance` is set, else grey."""
        crops = read_crops(self.boxes_entry, self.crops_entry, self.settings)
        if not self.colour_utterance:
            return crops
        from speechread.features.video.mouth_finder import extract_colour_crops  # OpenCV is slow to import
        from speechread.io.media.video import read_frames

        start, end = self.colour_utterance.video_span
        frames = read_frames(self.colour_utterance.video or "", max(start, 0), end, colour=True)
        return extract_colour_crops(crops, frames, self.settings)


SignalEntry = AudioEntry | CropsEntry
