import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mouth_scenes import FRAME_COUNT, OCCLUDERS, compute_errors, crop_images, occlude_box, render_talking_head

from demo.head import Head
from demo.speakers import make_speaker
from demo.speech import speak
from speechread.features.video.crops import MouthSettings
from speechread.features.video.mouth_finder import MouthFinder


@pytest.mark.parametrize("yaw", [0, 45, 90, -45, -90])
def test_mouth_is_tracked_at_every_yaw(yaw):
    images, true_boxes = render_talking_head(yaw)
    crops = crop_images(images)
    assert (compute_errors(crops, true_boxes) < 0.2).mean() >= 0.95
    assert crops.images.shape == (FRAME_COUNT, 48, 64) and crops.confidence.min() > 0.5


def test_box_does_not_follow_jaw():
    images, true_boxes = render_talking_head()
    assert np.ptp(true_boxes[:, 1]) > 1
    assert np.ptp(crop_images(images).boxes[:, :3], axis=0).max() < 0.2


@pytest.mark.parametrize("motion", ["sway", "shake", "roll", "tilted", "zoom"])
def test_crops_are_invariant_to_head_motion(motion):
    images, _ = render_talking_head()
    rng = np.random.default_rng(0)
    moved_images = []
    for index, image in enumerate(images):
        angle = {"roll": 20 * np.sin(index / 8), "tilted": 30}.get(motion, 0)
        matrix = cv2.getRotationMatrix2D((100, 100), angle, 1 + index / 100 * (motion == "zoom"))
        matrix[:, 2] += 50 + {"sway": 40 * np.sin(index / 4), "shake": rng.normal(0, 3, 2)}.get(motion, 0)
        moved_images.append(cv2.warpAffine(image, matrix, (300, 300), borderMode=cv2.BORDER_REPLICATE))
    assert (
        np.abs(crop_images(moved_images).images - crop_images(images).images.astype(float)).mean(axis=(1, 2)).max() < 4
    )


@pytest.mark.parametrize("occluder", OCCLUDERS)
@pytest.mark.parametrize("occluded", [range(15), range(20, 40)])
def test_occluded_mouth_has_zero_confidence(occluder, occluded):
    images, true_boxes = render_talking_head()
    crops = crop_images(
        [
            occlude_box(image, true_boxes[0], occluder) if index in occluded else image
            for index, image in enumerate(images)
        ]
    )
    assert crops.confidence[occluded].max() == 0
    assert np.delete(compute_errors(crops, true_boxes), occluded).max() < 0.2


def test_face_is_redetected_after_blank_frames():
    images, true_boxes = render_talking_head()
    scene = np.full((FRAME_COUNT, 200, 400), images[0, 0, 0])
    scene[7:20, :, :200] = images[7:20]
    scene[33:, :, 200:] = images[33:]
    true_boxes = true_boxes.copy()
    true_boxes[33:, 0] += 200
    crops = crop_images(scene)
    assert np.flatnonzero(crops.confidence).tolist() == [*range(7, 20), *range(33, FRAME_COUNT)]
    assert compute_errors(crops, true_boxes)[crops.confidence > 0].max() < 0.2
    assert crops.times == pytest.approx(np.arange(FRAME_COUNT) / 25)


@pytest.mark.parametrize("event", ["leaves", "is covered", "is covered at first"])
def test_tracker_never_switches_to_bystander(event):
    images, true_boxes = render_talking_head()
    bystander_images, _ = render_talking_head(speaker_index=1, scale=0.5)
    images = images.copy()
    absent_indexes = range(25) if event == "is covered at first" else range(15, 40)
    for index in absent_indexes:
        images[index] = images[0, 0, 0] if event == "leaves" else occlude_box(images[index], true_boxes[0], "skin")
    crops = crop_images(np.concatenate([images, bystander_images], axis=2))
    assert not crops.confidence[absent_indexes].any()
    assert np.delete(compute_errors(crops, true_boxes), absent_indexes).max() < 0.2


@pytest.mark.full
def test_peak_memory_is_proportional_to_crops():
    images, true_boxes = render_talking_head()
    frame_count = 1500
    finder = MouthFinder()
    crop_images(images, finder)  # compiles the kernels
    tracemalloc.start()
    crops = crop_images(
        (np.pad(images[index % FRAME_COUNT], ((0, 200), (0, 400)), "edge") for index in range(frame_count)), finder
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 3 * crops.images.nbytes + 20e6
    assert compute_errors(crops, np.tile(true_boxes, (frame_count // FRAME_COUNT, 1))).max() < 0.2


@given(st.sampled_from([1, 2, 23, 70]), st.sampled_from([1, 3, 50, 3000]), st.integers(0, 2))
def test_random_images_have_no_mouth(height, width, frame_count):
    crops = crop_images(np.random.default_rng(0).integers(0, 256, (frame_count, height, width), np.uint8))
    assert crops.images.shape == (frame_count, 48, 64) and not crops.confidence.any()


def test_whole_frame_and_box_modes_copy_pixels():
    images = np.random.default_rng(0).integers(0, 256, (3, 48, 64), np.uint8)
    images[1] = 16
    whole_frame_crops = crop_images(images, MouthFinder(MouthSettings(mode="whole-frame")))
    assert np.array_equal(whole_frame_crops.images, images) and whole_frame_crops.confidence.tolist() == [1, 0, 1]
    box_crops = crop_images(images, MouthFinder(MouthSettings(16, 8, mode="box", box="27.5,13.5,8")))
    assert np.array_equal(box_crops.images, images[:, 10:18, 20:36]) and box_crops.confidence.tolist() == [1, 0, 1]


def test_templates_do_not_drift_onto_gradual_occluder():
    images, true_boxes = render_talking_head()
    opacities = np.clip(np.arange(-20, 130) / 100, 0, 1)
    occluded = occlude_box(images[0], true_boxes[0], "skin")
    confidence = crop_images(
        cv2.addWeighted(images[0], 1 - opacity, occluded, opacity, 0) for opacity in opacities
    ).confidence
    assert confidence[:20].min() > 0.9 and confidence[-20:].max() == 0


def test_mouth_is_tracked_while_head_turns():
    speaker = make_speaker(0)
    rest_pose = speak(["M"], speaker, np.random.default_rng(0)).lips_at(np.zeros(1))[0]
    views = [Head(speaker.face, yaw, (200, 200), 0.7).render(rest_pose) for yaw in range(0, 60, 2)]
    images, true_boxes = zip(*(view for view in views for _ in range(3)), strict=True)
    assert compute_errors(crop_images(images), np.array(true_boxes)).max() < 0.25
