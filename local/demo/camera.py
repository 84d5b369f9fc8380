"""Camera simulation: head drift, sensor noise and the ground-truth mouth position."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from demo.head import Head
from demo.speech import SAMPLE_RATE, Speech

FRAME_RATE = 25
MOUTHS_HEADER = "file\tframe\ttime\tx\ty\twidth\tfound"
SENSOR_NOISE = 2.0  # grey levels


class Recording:
    """One utterance and the speaker's head movement during it, which is the same for every camera."""

    def __init__(self, speech: Speech, rng: np.random.Generator) -> None:
        self.speech = speech
        self.rng = rng
        # Sideways, down and forward in mm, and a tilt in degrees, each as a sum of slow sinusoids.
        self.amplitudes = rng.normal(size=(3, 4)) * (2.5, 1.8, 2.5, 0.7)
        self.frequencies = rng.uniform(0.03, 0.4, (3, 4))
        self.phases = rng.uniform(0, 1, (3, 4))
        self.mouth_rows: list[str] = []  # a row of MOUTHS_HEADER for each rendered frame

    def render_frames(self, head: Head, path: Path, offset: float = 0.0) -> Iterator[np.ndarray]:
        """Yield the uint8 [height, width] frames of the video `path`, which starts `offset` seconds after the audio."""
        times = offset + np.arange(round((len(self.speech.samples) / SAMPLE_RATE - offset) * FRAME_RATE)) / FRAME_RATE
        drift = (self.amplitudes * np.sin(2 * np.pi * (self.frequencies * times[:, None, None] + self.phases))).sum(
            axis=1
        )
        exposure = self.rng.uniform(0.92, 1.08)
        cos = np.cos(head.yaw)
        sin = np.sin(head.yaw)
        lip_shapes = self.speech.lips_at(times)
        for frame_index, (lip_shape, (side, down, forward, tilt)) in enumerate(zip(lip_shapes, drift, strict=True)):
            image, (x, y, width) = head.render(lip_shape)
            transform = cv2.getRotationMatrix2D(head.centre, tilt, 1)
            transform[:, 2] += (side * cos - forward * sin) * head.scale, down * head.scale
            image = cv2.warpAffine(image, transform, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
            x, y = transform @ (x, y, 1)
            self.mouth_rows.append(
                f"{path}\t{frame_index}\t{frame_index / FRAME_RATE:.3f}\t{x:.1f}\t{y:.1f}\t{width:.1f}\t1"
            )
            noise_start = self.rng.integers(len(_generate_noise()) - image.size)
            noise = _generate_noise()[noise_start : noise_start + image.size].reshape(image.shape)
            yield cv2.addWeighted(image, exposure, noise, 1, -16)


@cache
def _generate_noise() -> np.ndarray:
    """Return noise around grey level 16. Taking a random slice per frame is much faster than sampling new noise."""
    return np.random.default_rng(0).normal(16, SENSOR_NOISE, 1 << 20).round().astype(np.uint8)
