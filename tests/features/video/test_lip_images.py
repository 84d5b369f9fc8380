import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.errors import InputError
from speechread.features.video.crops import MouthCrops, MouthSettings
from speechread.features.video.lip_images import LipImages
from speechread.features.video.mouth_finder import MouthFinder
from speechread.io.media.video import TimedFrame

SCENE = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 200, (80, 120), np.uint8), (0, 0), 1)


def make_crops(positions, brightness=0):
    images = np.array([SCENE[10 + y : 70 + y, 10 + x : 110 + x] + brightness for y, x in positions])
    return MouthCrops(np.arange(len(images)) / 25, images, np.ones(len(images), np.float32), np.zeros((len(images), 4)))


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(-5, 5)), max_size=6))
def test_tracking_compensates_shifts_up_to_max_shift(shifts):
    positions = np.cumsum([(0, 0), *shifts], axis=0).clip(-8, 8)
    images = LipImages(tracking=True).extract_images(make_crops(positions))
    assert (images == SCENE[20:60, 20:100]).all()


def test_features_are_block_means_with_optional_mean_subtraction():
    positions = [(0, 0), (3, -2)]
    features = LipImages().compute(make_crops(positions))
    expected = cv2.resize(SCENE[23:63, 18:98].astype(np.float32), (16, 8), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(features[1], expected.ravel(), atol=1e-3)
    centred = LipImages(subtract_mean=True).compute(make_crops(positions, 40))
    np.testing.assert_allclose(centred, features - features.mean(), atol=1e-3)


def test_fixed_box_matches_static_box_on_video():
    scene = cv2.resize(SCENE, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    frames = [TimedFrame(index / 25, np.roll(scene, 3 * index, axis=0)) for index in range(3)]
    track = np.array([[0, 240, 160, 60], [0.04, 244, 163, 63], [0.08, 235, 166, 58]])
    tracked_crops = MouthFinder(MouthSettings(100, 60, mode="tracked")).crop_frames(frames, track=track)
    fixed_crops = MouthFinder(MouthSettings(100, 60, mode="box", box="240,160,60")).crop_frames(frames)
    expected = LipImages().compute(fixed_crops)
    assert np.abs(LipImages(fixed_box=True).compute(tracked_crops) - expected).max() < 2
    assert np.abs(LipImages().compute(tracked_crops) - expected).max() > 20


def test_inconsistent_sizes_are_rejected():
    with pytest.raises(InputError, match="crop_width >= 120"):
        LipImages(image_width=120).compute(make_crops([(0, 0)]))
    with pytest.raises(InputError, match="does not divide"):
        LipImages(block=7)
