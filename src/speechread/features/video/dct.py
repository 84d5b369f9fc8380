"""Video features: the 2-D DCT of the mouth crops (product-HMM paper, section 2)."""

from dataclasses import dataclass

import numpy as np

from speechread.errors import InputError
from speechread.features.extractors import VideoExtractor
from speechread.features.video.crops import MouthCrops
from speechread.features.video.lip_motion import compute_crop_dct
from speechread.settings import setting


@dataclass(frozen=True)
class Dct(VideoExtractor):
    """The low-frequency corner of the DCT. Training selects the coefficients of highest energy from it."""

    frame_shift: float = setting(0.04, "Frame shift in seconds, independent of the video's frame rate.", minimum=0.005)
    dct_size: int = setting(16, "Number of frequencies along each axis.", minimum=1)

    def compute(self, crops: MouthCrops) -> np.ndarray:
        _, height, width = crops.images.shape
        if self.dct_size > min(height, width):
            raise InputError(f"dct_size={self.dct_size} exceeds the crop size {width}x{height}")
        return compute_crop_dct(crops, self.dct_size)
