from dataclasses import replace

import cv2
import numpy as np
import pytest

from speechread.features.video import lip_shape
from speechread.features.video.crops import MouthCrops
from speechread.features.video.lip_shape import LipShape


def make_crops(frame_count=60, size=(64, 48), seed=0):
    """Return crops of an asymmetric mouth that opens and spreads, on textured skin."""
    rng = np.random.default_rng(seed)
    skin = 170 + 60 * cv2.GaussianBlur(rng.normal(size=(192, 256)), (0, 0), 4)
    images = []
    for time in np.arange(frame_count) * 0.04:
        axes = 130 + 30 * np.sin(7 * time), 40 + 35 * np.sin(17 * time)
        image = skin.copy()
        cv2.ellipse(image, ((120, 100), axes, 8), 50, -1)
        cv2.ellipse(image, ((120, 100 - axes[1] / 4), (axes[0] / 2, axes[1] / 3), 8), 230, -1)
        images.append(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    ones = np.ones((frame_count, 4), np.float32)
    return MouthCrops(np.arange(frame_count) * 0.04, np.rint(images).astype(np.uint8), ones[:, 0], ones)


def compute_distance(crops, other_crops):
    """Return the RMS distance of the features, in standard deviations."""
    return np.sqrt(np.mean((LipShape().compute(crops) - LipShape().compute(other_crops)) ** 2))


def test_features_are_mirror_invariant():
    crops = make_crops()
    assert compute_distance(crops, replace(crops, images=crops.images[:, :, ::-1])) < 0.01


@pytest.mark.parametrize("flicker", [0.0, 0.3])
def test_features_are_robust_to_dim_light(flicker):
    crops = make_crops()
    gains = 0.25 * np.exp(flicker * np.sin(crops.times * 9))[:, None, None]
    assert compute_distance(crops, replace(crops, images=np.rint(crops.images * gains).astype(np.uint8))) < 0.25
    assert compute_distance(crops, replace(crops, images=np.roll(crops.images, 4, axis=0))) > 1  # half a syllable later


def test_features_are_robust_to_crop_size():
    assert compute_distance(make_crops(), make_crops(size=(100, 60))) < 0.25


@pytest.mark.parametrize(("height", "width"), [(48, 64), (60, 100), (16, 64), (50, 9), (8, 8)])
def test_resizing_averages_covered_area(height, width):
    images = np.random.default_rng(0).integers(0, 256, (3, height, width), np.uint8)
    upsampled = images.repeat(24, axis=1).repeat(32, axis=2)
    means = upsampled.reshape(3, 24, height, 32, width).mean(axis=(2, 4)).transpose(1, 2, 0)
    assert lip_shape._resize_and_normalize(images) == pytest.approx(means / means.mean(axis=(0, 1)), abs=1e-4)


def test_optical_flow_recovers_shift_of_smooth_image():
    rows, columns = np.mgrid[:24, :16].astype(np.float32)
    image, next_image = (np.sin((rows - dy) / 2) + np.sin((columns - dx) / 2) for dx, dy in ((0, 0), (0.2, -0.4)))
    outwards, downwards = lip_shape._compute_optical_flow(image[..., None], next_image[..., None])
    np.testing.assert_allclose([outwards.mean(), downwards.mean()], [0.2, -0.4], rtol=0.25)  # damping shortens it


def test_cut_has_no_optical_flow():
    crops = make_crops()
    still_images = np.repeat(np.roll(crops.images[:1], 3, axis=1), 10, axis=0)
    crops.images[:20] = np.r_[still_images, np.repeat(crops.images[20:21], 10, axis=0)]
    flow = LipShape().compute(crops)[:, -16:]
    np.testing.assert_allclose(flow[9], flow[8], atol=1e-5)
    assert np.abs(flow[20:-1] - flow[8]).max(axis=1).min() > 0.1


def test_occluded_frames_do_not_affect_other_frames():
    crops = make_crops()
    crops.confidence[20:30] = 0
    occluded_images = crops.images.copy()
    occluded_images[20:30] = 255
    assert compute_distance(crops, replace(crops, images=occluded_images)) == 0


def test_long_clip_is_normalized_locally():
    first_half = make_crops(300)
    second_half = make_crops(300, seed=1)
    combined = replace(make_crops(600), images=np.concatenate([first_half.images, second_half.images // 3]))
    features = LipShape().compute(combined)
    assert np.sqrt(np.mean((features[:140] - LipShape().compute(first_half)[:140]) ** 2)) < 0.25
    assert np.abs(features[:150].mean(axis=0)).max() < 0.2 and np.abs(features[-150:].mean(axis=0)).max() < 0.2


@pytest.mark.parametrize("frame_count", [1, 2, 200])
def test_black_crops_give_zero_features(frame_count):
    crops = make_crops(frame_count)
    assert not LipShape().compute(replace(crops, images=crops.images * 0)).round(2).any()
