"""Video features of the MCE paper (sections 4.1 and 4.4): tracked grey images, mean-subtracted and block-averaged."""

from dataclasses import dataclass

import numpy as np

from speechread.errors import InputError
from speechread.features.extractors import VideoExtractor
from speechread.features.video.crops import MouthCrops
from speechread.settings import setting


@dataclass(frozen=True)
class LipImages(VideoExtractor):
    """Block-averaged images from the centre of the crops. The crops' margin is the search range for tracking."""

    frame_shift: float = setting(0.04, "Frame shift in seconds, independent of the video's frame rate.", minimum=0.005)
    image_width: int = setting(80, "Width of a lip image in pixels.", minimum=4)
    image_height: int = setting(40, "Height of a lip image in pixels.", minimum=4)
    block: int = setting(5, "Side of the square blocks that are averaged, in pixels.", minimum=1)
    tracking: bool = setting(False, "Track the lips by cross-correlation of Sobel-filtered frames; for --fixed-box.")
    max_shift: int = setting(5, "Maximum tracking displacement between two frames, in pixels.", minimum=1)
    subtract_mean: bool = setting(False, "Subtract the utterance's mean intensity.")
    fixed_box: bool = setting(False, "Undo the mouth finder's stabilisation: keep the box of the first mouth.")
    edge_power: float = setting(
        0.5, "Exponent of the edge magnitude. Below 1 it attenuates strong edges, which move with speech.", minimum=0.1
    )
    crop_extent: float = setting(2.0, "For --fixed-box: the --crop-extent of track-mouths.", minimum=0.5)

    def __post_init__(self) -> None:
        if self.image_width % self.block or self.image_height % self.block:
            raise InputError(f"block={self.block} does not divide {self.image_width}x{self.image_height} images")

    def compute(self, crops: MouthCrops) -> np.ndarray:
        """Return float32 [frames, blocks]."""
        images = self.extract_images(crops)
        row_means = images.reshape(len(images), -1, self.block, self.image_width).mean(axis=2)
        return row_means.reshape(len(images), -1, self.block).mean(axis=2)

    def extract_images(self, crops: MouthCrops) -> np.ndarray:
        """Return float32 [frames, image_height, image_width]."""
        size = np.array([self.image_height, self.image_width])
        margin = crops.images.shape[1:] - size
        if margin.min() < 0:
            expected = f"crop_width >= {self.image_width} and crop_height >= {self.image_height}"
            raise InputError(f"the crops are smaller than the lip images; run track-mouths with {expected}")
        has_mouth = crops.confidence > 0
        sources = _resample_in_first_box(crops, self.crop_extent) if self.fixed_box and any(has_mouth) else crops.images
        corners = self._track_corners(sources, has_mouth, size) if self.tracking else [margin // 2] * len(sources)
        regions = [_slice_image(source, corner, corner + size) for source, corner in zip(sources, corners, strict=True)]
        images = np.array(regions, np.float32)
        return images - images[has_mouth].mean() if self.subtract_mean and has_mouth.any() else images

    def _track_corners(self, images: np.ndarray, has_mouth: np.ndarray, size: np.ndarray) -> list[np.ndarray]:
        """Return each lip image's (top, left): the best match of the previous one's edges, within `max_shift`."""
        import cv2

        margin = images.shape[1:] - size
        corner = margin // 2
        template = None
        corners = []
        for image, is_visible in zip(images, has_mouth, strict=True):
            gradients = cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1)
            edges = cv2.magnitude(*gradients) ** self.edge_power
            if is_visible and template is not None and template.any():
                min_corner = np.maximum(corner - self.max_shift, 0)
                search_region = _slice_image(edges, min_corner, np.minimum(corner + self.max_shift, margin) + size)
                correlations = cv2.matchTemplate(search_region, template, cv2.TM_CCORR_NORMED)
                corner = min_corner + np.unravel_index(correlations.argmax(), correlations.shape)
            template = _slice_image(edges, corner, corner + size) if is_visible else template
            corners.append(corner)
        return corners


def _resample_in_first_box(crops: MouthCrops, crop_extent: float) -> np.ndarray:
    """Return each frame's content in the box of the first visible mouth. Outside a crop, its border is replicated."""
    from speechread.features.video.geometry import ImagePatch, Pose, SamplingWindow  # OpenCV is slow to import

    _, height, width = crops.images.shape
    mouth_width = width / crop_extent
    window = SamplingWindow(width, height, mouth_width)
    pose_in_crop = Pose(complex(width - 1, height - 1) / 2, mouth_width)
    poses = [Pose.from_box(*box) for box in crops.boxes.tolist()]
    first_pose = poses[np.flatnonzero(crops.confidence)[0]]
    images = crops.images.copy()
    for image, pose in zip(images, poses, strict=True):
        if pose.width:
            patch = ImagePatch(image, pose_in_crop, max(height, width) / mouth_width, mouth_width)
            image[:] = patch.sample(pose_in_crop.compose(first_pose.relative_to(pose)), window)
    return images


def _slice_image(image: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return image[start[0] : end[0], start[1] : end[1]]
