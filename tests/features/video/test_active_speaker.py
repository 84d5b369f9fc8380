"""Rotated video, and active speaker selection among several faces."""

import numpy as np
import pytest
from mouth_scenes import FRAME_COUNT, add_timestamps, compute_errors, crop_images, render_talking_head

from speechread.features.video.active_speaker import crop_active_speaker
from speechread.features.video.mouth_finder import MouthFinder


def crop_and_count_reads(images):
    """Return the active speaker's crops, and the index of passes over `images`."""
    reads = []

    def read_frames():
        reads.append(1)
        return add_timestamps(images)

    return crop_active_speaker(MouthFinder(), read_frames), len(reads)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_video_gives_upright_crops(quarter_turns):
    images = render_talking_head()[0][:15]
    rotated_crops = crop_images(np.ascontiguousarray(np.rot90(images, quarter_turns, axes=(1, 2))))
    assert rotated_crops.confidence.min() > 0.5
    assert np.corrcoef(rotated_crops.images.ravel(), crop_images(images).images.ravel())[0, 1] > 0.8


@pytest.mark.parametrize("turn_order", [(0, 1, 0), (1, 0), (2, 1, 0)])
def test_crops_follow_speaker_turns(turn_order):
    heads = [render_talking_head(speaker_index=index, scale=scale) for index, scale in enumerate((0.7, 0.55, 0.6))]
    heads = heads[: max(turn_order) + 1]
    columns = []
    for index, (images, _) in enumerate(heads):
        idle_images = np.repeat(images[:1], FRAME_COUNT, axis=0)
        columns.append(np.concatenate([images if turn == index else idle_images for turn in turn_order]))
    true_boxes = np.concatenate([heads[turn][1][:, :3] + [200 * turn, 0, 0] for turn in turn_order])
    crops, read_count = crop_and_count_reads(np.concatenate(columns, axis=2))
    assert (compute_errors(crops, true_boxes) < 0.3).mean() > 0.85 and read_count == len(heads)
    assert crops.times == pytest.approx(np.arange(len(true_boxes)) / 25)


def test_single_idle_face_is_read_once():
    images = render_talking_head()[0]
    crops, read_count = crop_and_count_reads([*images, *[images[-1]] * 60])
    assert read_count == 1 and crops.confidence.min() > 0.5
