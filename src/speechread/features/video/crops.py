"""Mouth crops, and the settings with which they are extracted."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from speechread.settings import setting

if TYPE_CHECKING:
    from speechread.features.video.geometry import SamplingWindow


@dataclass(frozen=True)
class MouthSettings:
    crop_width: int = setting(64, "Width of a crop in pixels.", minimum=8, maximum=256)
    crop_height: int = setting(48, "Height of a crop in pixels.", minimum=8, maximum=256)
    crop_extent: float = setting(2.0, "Width of a crop in mouth widths.", minimum=0.5, maximum=5)
    mode: Literal["face", "whole-frame", "box", "tracked"] = setting(
        "face",
        "face: detect and track the mouth. whole-frame: the video shows only the mouth. "
        "box: a fixed box from --box or --boxes. tracked: a box for each frame from --boxes.",
    )
    box: str = setting("", "For --mode box: the mouth's midpoint and width in pixels, as X,Y,WIDTH.")

    @property
    def crop_window(self) -> SamplingWindow:
        from speechread.features.video.geometry import SamplingWindow  # OpenCV is slow to import

        return SamplingWindow(self.crop_width, self.crop_height, self.crop_width / self.crop_extent)


@dataclass(frozen=True)
class MouthCrops:
    """One crop per frame. Without a visible mouth it shows the last known position, or zeros if there is none."""

    times: np.ndarray  # float64 [frames], seconds from the utterance's start
    images: np.ndarray  # uint8 [frames, height, width], or RGB [frames, height, width, 3]
    confidence: np.ndarray  # float32 [frames]: 0 where there is no mouth, else in (0, 1]
    boxes: np.ndarray  # float32 [frames, 4]: the mouth's x, y and width in pixels, and its clockwise roll in radians

    def select_frames(self, indexes: np.ndarray | slice) -> MouthCrops:
        """Return the frames at `indexes`: an index array, a mask or a slice."""
        return MouthCrops(self.times[indexes], self.images[indexes], self.confidence[indexes], self.boxes[indexes])
