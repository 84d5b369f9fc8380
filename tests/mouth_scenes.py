"""Short videos of a synthetic head with ground-truth mouth positions."""

from functools import cache

import cv2
import numpy as np

from demo.head import Head
from demo.speakers import make_speaker
from demo.speech import speak
from speechread.features.video.mouth_finder import MouthFinder
from speechread.io.media.video import TimedFrame

FRAME_COUNT = 50
FRAME_RATE = 25
OCCLUDERS = ["skin", "black", "blur", "fingers"]


@cache
def render_talking_head(yaw=0, speaker_index=0, scale=0.7):
    """Return uint8 images [FRAME_COUNT, 200, 200], and the mouth's x, y and width in each frame."""
    speaker = make_speaker(speaker_index)
    head = Head(speaker.face, yaw, (200, 200), scale)
    speech = speak(["B", "AA", "M", "IY", "F", "UW", "P", "AE", "V", "OW"] * 2, speaker, np.random.default_rng(0))
    images, boxes = zip(*map(head.render, speech.lips_at(np.arange(FRAME_COUNT) / FRAME_RATE)), strict=True)
    return np.array(images), np.array(boxes)


def add_timestamps(images):
    return (TimedFrame(index / FRAME_RATE, image) for index, image in enumerate(images))


def crop_images(images, finder=None):
    return (finder or MouthFinder()).crop_frames(add_timestamps(images))


def compute_errors(crops, true_boxes):
    """Return each frame's distance from the true mouth, in mouth widths; infinite where no mouth was detected."""
    distances = np.hypot(*(crops.boxes[:, :2] - true_boxes[:, :2]).T) / true_boxes[:, 2]
    return np.where(crops.confidence > 0, distances, np.inf)


def occlude_box(image, box, occluder):
    """Return a copy of `image` in which one of OCCLUDERS hides the mouth at `box` (x, y, width)."""
    image = image.copy()
    x, y, width = np.round(box[:3]).astype(int).tolist()
    region = image[y - width // 2 : y + width // 2, x - width : x + width]
    skin_level = float(np.median(region))
    if occluder == "fingers":
        for row in range(y - width // 2, y + width, width // 3):
            for gain, thickness in ((0.7, 0.4), (1.1, 0.28)):
                cv2.line(image, (x - width, row - 3), (x + width, row + 3), skin_level * gain, round(thickness * width))
    else:
        region[:] = {"skin": skin_level, "black": 16, "blur": cv2.GaussianBlur(region, (0, 0), width / 4)}[occluder]
    return image
