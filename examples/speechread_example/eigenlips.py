"""A trainable extractor: video features from a PCA of the mouth crops."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from speechread import MouthCrops, VideoExtractor, setting


@dataclass(frozen=True)
class Eigenlips(VideoExtractor):
    """The projection of each crop on the principal components of the training crops."""

    components: int = setting(40, "Principal components to keep.", minimum=1)
    basis: np.ndarray | None = None  # [components, pixels]; the model file stores it

    def fit(self, signals: Iterable[MouthCrops]) -> Self:
        from sklearn.decomposition import PCA  # slow to import, and recognition does not need it

        clips = [flatten_images(crops)[crops.confidence > 0][::5] for crops in signals]
        # Without each clip's mean, the components describe how lips move and not how faces differ.
        sample = np.concatenate([clip - clip.mean(axis=0) for clip in clips if len(clip)])
        return replace(self, basis=PCA(self.components, random_state=0).fit(sample).components_)

    def compute(self, crops: MouthCrops) -> np.ndarray:
        assert self.basis is not None
        return flatten_images(crops) @ self.basis.T


def flatten_images(crops: MouthCrops) -> np.ndarray:
    return crops.images.reshape(len(crops.images), -1).astype(np.float32)
