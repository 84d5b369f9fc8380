"""Tracking one face through consecutive frames, to get a stable mouth pose in each."""

import math
from bisect import bisect
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from speechread.features.video.detection import MouthTemplateTracker
from speechread.features.video.geometry import IDENTITY_POSE, ImagePatch, Pose, SamplingWindow, compute_median_pose
from speechread.features.video.mouth_model import LIP_WINDOW, MouthModel
from speechread.io.media.video import TimedFrame
from speechread.kernels import compute_dot_product, kernel

RIGID_FACE_WINDOW = SamplingWindow(40, 28, 16, -1.3j)  # eyes, nose and cheeks: they move with the head, not the jaw
SEARCH_RADIUS = 12  # pixels of RIGID_FACE_WINDOW
MAX_REGISTRATION_ITERATIONS = 8
CONVERGENCE_TOLERANCE = 0.015  # mouth widths
MIN_REGISTRATION_CORRELATION = 0.7
STALE_TEMPLATE_CORRELATION = 0.93
ESTIMATE_INTERVAL_SECONDS = 0.23
LONG_MEDIAN_LENGTH = 13  # estimates
SHORT_MEDIAN_LENGTH = 3
MAX_SMOOTHING_LAG = 0.12  # mouth widths; more than speech moves the corners
MAX_DRIFT = 0.25
MAX_PENDING_FRAMES = 250
_GRID_POINTS = (RIGID_FACE_WINDOW.compute_grid_points() - RIGID_FACE_WINDOW.centre).ravel()


class FaceTemplate:
    """An image of the rigid region of a face, to which other frames are registered with sub-pixel accuracy.

    This is inverse compositional Lucas-Kanade for a similarity transform, with a free gain and offset of brightness.
    """

    def __init__(self, patch: ImagePatch, head: Pose) -> None:
        padded_image = patch.sample(head, RIGID_FACE_WINDOW.expand(1, 1))
        self._image = padded_image[1:-1, 1:-1]
        padded = padded_image.astype(np.float64)
        gradient = ((padded[1:-1, 2:] - padded[1:-1, :-2]) + 1j * (padded[2:, 1:-1] - padded[:-2, 1:-1])).ravel()
        gradient *= RIGID_FACE_WINDOW.resolution / 2
        polar_gradient = gradient * _GRID_POINTS.conj()  # with respect to scale (real) and roll (imaginary)
        pixels = padded[1:-1, 1:-1].ravel()
        centred = pixels - pixels.mean()
        ones = np.ones(len(pixels))
        basis = np.stack([centred, gradient.real, gradient.imag, polar_gradient.real, polar_gradient.imag, ones])
        pseudo_inverse = np.linalg.solve(basis @ basis.T + np.eye(len(basis)), basis)
        self._projections = np.vstack([pseudo_inverse[:5], centred / math.sqrt(centred @ centred + 1)], dtype="f4")

    def find_best_match(self, patch: ImagePatch, head: Pose) -> Pose:
        """Return the best translation of `head`, in whole pixels, within SEARCH_RADIUS."""
        region = patch.sample(head, RIGID_FACE_WINDOW.expand(SEARCH_RADIUS, SEARCH_RADIUS))
        x, y = cv2.minMaxLoc(cv2.matchTemplate(region, self._image, cv2.TM_CCOEFF_NORMED))[3]
        return head.translate(complex(x - SEARCH_RADIUS, y - SEARCH_RADIUS) / RIGID_FACE_WINDOW.resolution)

    def register_patch(self, patch: ImagePatch, head: Pose) -> tuple[Pose, float]:
        """Refine the initial pose `head`. Return the new pose and its correlation with the template."""
        for _ in range(MAX_REGISTRATION_ITERATIONS):
            pixels = patch.sample(head, RIGID_FACE_WINDOW).ravel()
            gain, shift, axis_change, correlation = _project_pixels(pixels, self._projections)
            if gain < 0.1:
                return head, 0.0
            shift /= gain
            axis_change /= gain
            if abs(axis_change) > 0.05:  # far from the optimum, only the shift is reliable
                axis_change *= 0.05 / abs(axis_change)
            axis = 1 / (1 + axis_change)
            head = head.compose(Pose(RIGID_FACE_WINDOW.centre - axis * (RIGID_FACE_WINDOW.centre + shift), axis))
            if abs(shift) + abs(axis_change) < CONVERGENCE_TOLERANCE:
                break
        return head, correlation


@kernel
def _project_pixels(pixels: np.ndarray, projections: np.ndarray) -> tuple[float, complex, complex, float]:
    """Return the gain, the shift and the axis change (both times the gain), and the correlation with the template."""
    total = square_sum = 0
    for index in range(len(pixels)):
        total += pixels[index]
        square_sum += pixels[index] * pixels[index]
    norm = math.sqrt(square_sum - total * total / len(pixels) + 1)
    gain = compute_dot_product(projections[0], pixels)
    shift = complex(compute_dot_product(projections[1], pixels), compute_dot_product(projections[2], pixels))
    axis_change = complex(compute_dot_product(projections[3], pixels), compute_dot_product(projections[4], pixels))
    return gain, shift, axis_change, compute_dot_product(projections[5], pixels) / norm


class MouthObservation(NamedTuple):
    time: float
    patch: ImagePatch | None = None
    pose: Pose = Pose(0j, 0j)
    confidence: float = 0.0


class FaceTrack:
    """The track of one face. Registration gives the fast head motion.

    The mouth's pose in head coordinates is the median of about three seconds of estimates, so that a crop follows
    neither the jaw nor the estimation noise.
    """

    def __init__(self, image: np.ndarray, mouth: Pose, model: MouthModel, window: SamplingWindow) -> None:
        self._model = model
        self._patch_radius = max(2.1, 0.85 + math.hypot(window.num_columns, window.num_rows) / 2 / window.resolution)
        self._patch_resolution = max(window.resolution, LIP_WINDOW.resolution)
        self.head_pose = mouth
        self._template = FaceTemplate(self._extract_patch(image), mouth)
        self._mouth_tracker = MouthTemplateTracker(model)
        self._estimates: list[Pose] = []  # of the mouth, in head coordinates
        self._estimate_times: list[float] = []
        self._smoothed_estimates: list[Pose] = []
        self._pending: deque[MouthObservation] = deque()  # these still hold the head's pose
        self.is_registered = True
        self.drifted_pose: Pose | None = None  # the mouth's pose, once it is more than MAX_DRIFT from `head_pose`

    def process_frame(self, frame: TimedFrame) -> bool:
        """Advance the track by `frame`, and return whether the mouth is visible in it."""
        patch = self._extract_patch(frame.image)
        head, correlation = self._template.register_patch(patch, self.head_pose)
        if correlation < STALE_TEMPLATE_CORRELATION:  # the motion may be too large for Lucas-Kanade
            retry = self._template.register_patch(patch, self._template.find_best_match(patch, self.head_pose))
            head, correlation = max((head, correlation), retry, key=lambda result: result[1])
        self.is_registered = correlation > MIN_REGISTRATION_CORRELATION
        if not self.is_registered:
            head = self.head_pose
        # Until there are mouth templates, only the registration can confirm the face's identity.
        is_same_face = self.is_registered or self._mouth_tracker.templates is not None
        position, log_odds = self._mouth_tracker.update_position(patch, head) if is_same_face else (0j, -math.inf)
        mouth = head.translate(position)
        is_visible = log_odds > 0 and mouth.is_inside(frame.image)
        if is_visible:
            if not self.is_registered:  # the nose is occluded, or the head jerked: derive its pose from the mouth
                head = mouth.translate(-self._mouth_tracker.position)
            if correlation < STALE_TEMPLATE_CORRELATION:
                self._template = FaceTemplate(patch, head)
            if not self._estimates or frame.time >= self._estimate_times[-1] + ESTIMATE_INTERVAL_SECONDS:
                self._add_estimate(patch, head, frame.time)
        self.head_pose = head
        confidence = 1 / (1 + math.exp(-log_odds)) if is_visible else 0.0
        self._pending.append(MouthObservation(frame.time, patch, head, confidence))
        return is_visible

    def pop_observations(self, flush: bool) -> Iterator[MouthObservation]:
        """Yield, with the mouth's pose, the frames that later estimates cannot change; with `flush`, all frames."""
        times = self._estimate_times
        while len(self._pending) > (0 if flush else MAX_PENDING_FRAMES):
            time, patch, pose, confidence = self._pending.popleft()
            if times:
                index = bisect(times, time)
                left = max(index - 1, 0)
                right = min(index, len(times) - 1)
                weight = (time - times[left]) / (times[right] - times[left]) if left < right else 0
                pose = pose.compose(self._smooth_estimate(left).interpolate(self._smooth_estimate(right), weight))
            yield MouthObservation(time, patch, pose, confidence)

    def _extract_patch(self, image: np.ndarray) -> ImagePatch:
        return ImagePatch(image, self.head_pose.translate(-0.5j), self._patch_radius, self._patch_resolution)

    def _add_estimate(self, patch: ImagePatch, head: Pose, time: float) -> None:
        initial = self._estimates[-1] if self._estimates else IDENTITY_POSE
        if abs(initial.centre - self._mouth_tracker.position) > 0.2:  # outside the range of the fine regressor
            initial = Pose(self._mouth_tracker.position, initial.axis)
        self._estimates.append(self._model.refine_pose(patch, head.compose(initial), "fine").relative_to(head))
        self._estimate_times.append(time)
        recent = compute_median_pose(self._estimates[-SHORT_MEDIAN_LENGTH:])
        if len(self._estimates) >= SHORT_MEDIAN_LENGTH and max(abs(recent.centre), abs(recent.axis - 1)) > MAX_DRIFT:
            self.drifted_pose = head.compose(self._estimates[-1])

    def _smooth_estimate(self, index: int) -> Pose:
        """Return the long median at `index`, clamped to MAX_SMOOTHING_LAG from the short one for a turning head."""
        for new_index in range(len(self._smoothed_estimates), index + 1):
            slow = self._compute_median(new_index, LONG_MEDIAN_LENGTH)
            fast = self._compute_median(new_index, SHORT_MEDIAN_LENGTH)
            lag = max(abs(fast.centre - slow.centre), abs(fast.axis - slow.axis), MAX_SMOOTHING_LAG)
            self._smoothed_estimates.append(slow.interpolate(fast, 1 - MAX_SMOOTHING_LAG / lag))
        return self._smoothed_estimates[index]

    def _compute_median(self, centre_index: int, length: int) -> Pose:
        start_index = max(min(centre_index - length // 2, len(self._estimates) - length), 0)
        return compute_median_pose(self._estimates[start_index : start_index + length])
