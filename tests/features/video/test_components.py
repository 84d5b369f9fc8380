import cmath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mouth_scenes import render_talking_head
from scipy.ndimage import map_coordinates, sobel, uniform_filter
from scipy.special import logsumexp
from scipy.stats import norm

from speechread.errors import InputError
from speechread.features.video.descriptors import compute_descriptor, extract_analysis_windows
from speechread.features.video.detection import FIRST_STAGE_FRAMES, MouthTemplateTracker, find_mouth_candidates
from speechread.features.video.face_track import FaceTemplate
from speechread.features.video.geometry import ImagePatch, Pose, SamplingWindow, compute_median_pose
from speechread.features.video.mouth_model import (
    DEFAULT_MOUTH_MODEL_PATH,
    LIP_WINDOW,
    MouthModel,
    load_default_mouth_model,
)


def make_head_patch(frame_index=0):
    images, true_boxes = render_talking_head()
    pose = Pose(complex(*true_boxes[0, :2]), complex(true_boxes[0, 2]))
    return ImagePatch(images[frame_index], pose, 4, 32), pose


@given(st.floats(10, 150), st.floats(-0.6, 0.6), st.floats(-20, 20))
def test_patch_samples_window_grid_points(width, roll, shift):
    y, x = np.mgrid[:1000, :1000]
    pose = Pose(complex(500 + shift, 480), cmath.rect(width, roll))
    window = SamplingWindow(12, 8, 8, -0.3j)
    points = pose.centre + pose.axis * window.compute_grid_points()
    ramp = np.clip(np.round(0.5 * (x - 500) + 0.25 * (y - 480) + 128), 0, 255).astype(np.uint8)
    expected = 0.5 * (points.real - 500) + 0.25 * (points.imag - 480) + 128
    assert np.abs(ImagePatch(ramp, pose, 2, 32).sample(pose, window) - expected).max() < 1.5


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (30, 40), (90, 90)])
def test_patch_interpolates_bilinearly_and_replicates_border(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    pose = Pose(complex(shape[1], shape[0]) / 2.3, cmath.rect(30, 0.4))
    points = pose.centre + pose.axis * LIP_WINDOW.compute_grid_points()
    expected = map_coordinates(image, [points.imag, points.real], float, order=1, mode="nearest")
    assert ImagePatch(image, pose, 4, 28).sample(pose, LIP_WINDOW) == pytest.approx(expected, abs=0.7)


def test_descriptor_matches_definition():
    patch, pose = make_head_patch()
    image = patch.sample(pose, LIP_WINDOW).astype(float)
    gradient = sobel(image, axis=1, mode="mirror") + 1j * sobel(image, axis=0, mode="mirror")
    rotations = np.exp(-1j * np.pi / 4 * np.arange(8))[:, None, None]
    responses = np.maximum((gradient * rotations).real - 0.6 * np.abs(gradient), 0)
    row_weights, column_weights = (
        np.maximum(6 - np.abs(np.arange(size) - np.arange(2.5, size, 6)[:, None]), 0) / 36 for size in image.shape
    )
    cells = row_weights @ responses @ column_weights.T
    expected = np.sqrt(cells / (uniform_filter(cells.sum(axis=0), 3, mode="mirror") + 4)) - 0.3
    assert compute_descriptor(patch, pose, LIP_WINDOW) == pytest.approx(expected.ravel(), abs=1e-4)


def test_quantized_network_matches_stored_weights():
    model = load_default_mouth_model()
    arrays = model.to_arrays()
    outputs = compute_descriptor(*make_head_patch(), LIP_WINDOW).astype(float)
    for index in range(3):
        inputs = np.maximum(outputs, 0) if index else outputs
        outputs = inputs @ arrays[f"presence_weights{index}"] + arrays[f"presence_biases{index}"]
    assert model.score_mouth_visibility(*make_head_patch()) == pytest.approx(outputs[0], abs=0.005)


@pytest.mark.parametrize("name", ["face_weights0", "fine_weights1", "presence_biases0"])
def test_validate_rejects_layer_of_wrong_size(name):
    arrays = load_default_mouth_model().to_arrays()
    with pytest.raises(ValueError, match="wrong size"):
        MouthModel(arrays | {name: arrays[name][1:]}).validate()


def test_relative_to_inverts_compose():
    outer = Pose(3 + 4j, 2j)
    inner = Pose(1 + 0j, 3 + 0j)
    assert outer.compose(inner) == (3 + 6j, 6j)
    assert outer.compose(inner).relative_to(outer) == inner
    assert compute_median_pose([Pose(0j, 1), Pose(9 + 1j, 2), Pose(1 + 5j, 7)]) == (1 + 1j, 2)


def test_window_dot_products_are_correlations():
    region = np.random.default_rng(0).integers(0, 256, (14, 19), np.uint8)
    windows = extract_analysis_windows(region)
    expected = np.corrcoef([region[y : y + 12, x : x + 16].ravel() for y in range(3) for x in range(4)])
    assert windows @ windows.T == pytest.approx(expected, abs=1e-3)


def test_window_scores_are_gmm_log_likelihood_ratios():
    arrays = {name: values.astype(float) for name, values in load_default_mouth_model().to_arrays().items()}
    windows = extract_analysis_windows(render_talking_head()[0][0, 120:136, 90:110])
    projected = ((windows - arrays["pca_mean"]) @ arrays["pca_basis"])[:, None]
    mouth_scores, other_scores = (
        logsumexp(
            norm.logpdf(projected, arrays[f"{name}_means"], arrays[f"{name}_variances"] ** 0.5).sum(axis=2),
            b=arrays[f"{name}_weights"],
            axis=1,
        )
        for name in ("mouth", "other")
    )
    assert load_default_mouth_model().score_windows(windows) == pytest.approx(mouth_scores - other_scores, abs=0.01)


def test_gmm_finds_off_centre_mouth():
    patch, mouth = make_head_patch()
    face = mouth.compose(Pose(0.5 - 1.2j, 3.5))
    assert abs(find_mouth_candidates(patch, face, load_default_mouth_model())[0].relative_to(mouth).centre) < 0.2


def test_template_tracker_applies_median_filter():
    patch, mouth = make_head_patch()
    tracker = MouthTemplateTracker(load_default_mouth_model())
    for _ in range(FIRST_STAGE_FRAMES):
        tracker.update_position(patch, mouth)
    initial_position = tracker.position
    for frame_index in range(FIRST_STAGE_FRAMES):
        position, log_odds = tracker.update_position(patch, mouth.translate(-0.25))
        assert position == pytest.approx(initial_position + 0.25) and log_odds > 0
        if frame_index < FIRST_STAGE_FRAMES // 2 - 1:
            assert tracker.position == initial_position
    assert tracker.position == pytest.approx(initial_position + 0.25)


@given(st.complex_numbers(max_magnitude=0.6), st.floats(-0.05, 0.05), st.floats(-0.05, 0.05), st.integers(0, 49))
def test_registration_is_independent_of_jaw(shift, scale, roll, frame_index):
    patch, head = make_head_patch()
    template = FaceTemplate(patch, head)
    patch, _ = make_head_patch(frame_index)
    initial_pose = head.compose(Pose(shift, cmath.exp(complex(scale, roll))))
    registered, correlation = template.register_patch(patch, template.find_best_match(patch, initial_pose))
    error = registered.relative_to(head)
    assert abs(error.centre) < 0.01 and abs(error.axis - 1) < 0.01 and correlation > 0.95


def test_default_model_is_small_and_round_trips(tmp_path):
    assert DEFAULT_MOUTH_MODEL_PATH.stat().st_size < 1_000_000
    MouthModel(load_default_mouth_model().to_arrays()).save(tmp_path / "copy.npz")
    expected = load_default_mouth_model().score_mouth_visibility(*make_head_patch())
    assert MouthModel.load(tmp_path / "copy.npz").score_mouth_visibility(*make_head_patch()) == expected


@pytest.mark.parametrize("length", [0, 3, 100_000])
def test_truncated_model_error_names_file(tmp_path, length):
    (tmp_path / "cut.npz").write_bytes(DEFAULT_MOUTH_MODEL_PATH.read_bytes()[:length])
    with pytest.raises(InputError, match=r"cut\.npz: not a mouth model"):
        MouthModel.load(tmp_path / "cut.npz")
