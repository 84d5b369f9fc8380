"""Face detection (Viola-Jones) and two-stage mouth localisation, after Kumatani and Stiefelhagen, section 3."""

import cmath
import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from speechread.features.video.descriptors import ANALYSIS_WINDOW, extract_analysis_windows
from speechread.features.video.geometry import ImagePatch, Pose, SamplingWindow, compute_median_point
from speechread.features.video.mouth_model import LIP_WINDOW, MouthModel
from speechread.kernels import compute_dot_product, kernel

FACE_SEARCH_SIZES = (64, 128, 256)  # pixels on the shorter side; coarse first, so the usual case costs a millisecond
FACE_SEARCH_ROLL = 0.5  # radians; a cascade detects faces within about half of this
CASCADE_PASSES = (  # cascade, roll, and x direction (-1 mirrors the image)
    ("frontalface_alt2", 0.0, 1),
    ("profileface", 0.0, 1),
    ("profileface", 0.0, -1),
    ("frontalface_alt2", FACE_SEARCH_ROLL, 1),
    ("frontalface_alt2", -FACE_SEARCH_ROLL, 1),
)
RIGHT_ANGLE_ROTATIONS = (1j, -1j, -1)  # for video that is sideways or upside down, and has no rotation tag
BLANK_STD_THRESHOLD = 1.5  # grey levels; an image with a lower standard deviation is a covered lens or a grey frame

MOUTH_WIDTH_RATIOS = (0.23, 0.28, 0.34)  # the scales that are searched, relative to the face's width
PRIOR_MOUTH_POSE = Pose(0.27j, MOUTH_WIDTH_RATIOS[1])  # in face coordinates
CONFIDENT_LOG_ODDS = 4.0
FIRST_STAGE_FRAMES = 12
FIRST_STAGE_REGION = ANALYSIS_WINDOW.expand(1, 1)
SECOND_STAGE_REGION = ANALYSIS_WINDOW.expand(2, 2)
TEMPLATE_UPDATE_CORRELATION = 0.9
TEMPLATE_MATCH_CORRELATION = 0.97
MAX_UNVERIFIED_FRAMES = 7

_cascades = threading.local()  # a cascade is not thread-safe


def detect_faces(image: np.ndarray, sizes: Sequence[int] = FACE_SEARCH_SIZES) -> Iterator[Pose]:
    """Lazily yield the centre and width of faces down to 1/12 of the height of `image`, roughly largest first.

    A face may be yielded more than once. Faces that are sideways or upside down come last.
    """
    height, width = image.shape
    centre = complex(width - 1, height - 1) / 2
    side = max(min(height, width), max(height, width) / 4)
    patch = ImagePatch(image, Pose(centre, side), max(height, width) / side, FACE_SEARCH_SIZES[-1])
    searches = [(size, 1 + 0j, CASCADE_PASSES[: 3 if size == FACE_SEARCH_SIZES[-1] else None]) for size in sizes]
    for size in FACE_SEARCH_SIZES[:-1]:
        searches += [(size, rotation, CASCADE_PASSES[:1]) for rotation in RIGHT_ANGLE_ROTATIONS]
    for size, rotation, passes in searches:
        extents = (height, width) if rotation.imag else (width, height)
        window = SamplingWindow(math.ceil(size * extents[0] / side), math.ceil(size * extents[1] / side), size)
        for cascade_name, roll, x_direction in passes:
            view = Pose(centre, rotation * cmath.rect(side, roll))
            view_image = patch.sample(view, window)[:, ::x_direction]
            if view_image.std() < BLANK_STD_THRESHOLD:
                return
            for left, top, box_size in _run_cascade(cascade_name, view_image):
                x = x_direction * (left + box_size / 2 - window.num_columns / 2)
                y = top + box_size / 2 - window.num_rows / 2
                yield view.compose(Pose(complex(x, y) / size, box_size / size))
    yield Pose(centre, 1.2 * side)  # a face that is larger than the image, which no cascade detects


def _run_cascade(name: str, image: np.ndarray) -> list[tuple[int, int, int]]:
    """Return (left, top, size) of each detection, largest first."""
    normalized = cv2.normalize(image, image.copy(), 0, 255, cv2.NORM_MINMAX)  # a cascade skips low-contrast windows
    boxes = load_cascade(name).detectMultiScale(normalized, 1.15, 2)
    return sorted(((int(left), int(top), int(size)) for left, top, size, _ in boxes), key=lambda box: (-box[2], box))


def load_cascade(name: str) -> cv2.CascadeClassifier:
    """Return this thread's instance of OpenCV's haarcascade_<name>.xml."""
    if not hasattr(_cascades, name):
        path = Path(cv2.__file__).with_name("data") / f"haarcascade_{name}.xml"
        setattr(_cascades, name, cv2.CascadeClassifier(str(path)))
    return getattr(_cascades, name)


class MouthDetection(NamedTuple):
    pose: Pose
    is_visible: bool
    face_log_odds: float


@cache
def _compute_window_centres(region: SamplingWindow) -> np.ndarray:
    """Return the centres of the analysis windows in `region`, complex [windows]."""
    num_columns = region.num_columns - ANALYSIS_WINDOW.num_columns + 1
    num_rows = region.num_rows - ANALYSIS_WINDOW.num_rows + 1
    return SamplingWindow(num_columns, num_rows, region.resolution).compute_grid_points().ravel()


def _score_region(images: np.ndarray, region: SamplingWindow, model: MouthModel) -> np.ndarray:
    """Return [images, windows]: each analysis window's GMM score, with a Gaussian prior on the centre of `region`."""
    centres = _compute_window_centres(region)
    squared_distances = (centres.real / centres[-1].real) ** 2 + (centres.imag / centres[-1].imag) ** 2
    return model.score_windows(extract_analysis_windows(images)).reshape(-1, len(centres)) - 4 * squared_distances


def find_mouth_candidates(patch: ImagePatch, face: Pose, model: MouthModel) -> list[Pose]:
    """Return the most likely window at each scale in the lower half of `face`, best first."""
    candidates = []
    for width_ratio in MOUTH_WIDTH_RATIOS:
        prior = face.compose(Pose(PRIOR_MOUTH_POSE.centre, width_ratio))
        margins = (round(face_fraction * ANALYSIS_WINDOW.resolution / width_ratio) for face_fraction in (0.33, 0.18))
        region = ANALYSIS_WINDOW.expand(*margins)
        scores = _score_region(patch.sample(prior, region), region, model)
        candidates.append((scores.max(), prior.translate(complex(_compute_window_centres(region)[scores.argmax()]))))
    return [pose for _, pose in sorted(candidates, key=lambda candidate: -candidate[0])]


def locate_mouth(image: np.ndarray, face: Pose, model: MouthModel) -> MouthDetection | None:
    """Search for the mouth of `face` and refine its pose. Return None if the face classifier rejects every pose."""
    prior = face.compose(PRIOR_MOUTH_POSE)
    patch = ImagePatch(image, prior, 4, LIP_WINDOW.resolution)
    best_pose = None
    best_log_odds = 0.0
    for pose in (*find_mouth_candidates(patch, face, model), prior):
        for regressor in ("coarse", "coarse", "fine", "fine"):
            pose = model.refine_pose(patch, pose, regressor)
        log_odds = model.score_face(patch, pose)
        if log_odds > best_log_odds and abs(pose.centre - face.centre) < 0.7 * face.width:
            best_pose = pose
            best_log_odds = log_odds
        if best_log_odds > CONFIDENT_LOG_ODDS:
            break
    return best_pose and MouthDetection(best_pose, model.score_mouth_visibility(patch, best_pose) > 0, best_log_odds)


@kernel
def _match_templates(windows: np.ndarray, templates: np.ndarray) -> tuple[int, float, int]:
    """Return the window that best matches any template, their correlation, and the template that it matches worst."""
    best_match = 0, -math.inf, 0
    for window_index in range(len(windows)):
        highest, lowest, lowest_index = -math.inf, math.inf, 0
        for template_index in range(len(templates)):
            correlation = compute_dot_product(windows[window_index], templates[template_index])
            highest = correlation if correlation > highest else highest
            if correlation < lowest:
                lowest, lowest_index = correlation, template_index
        if highest > best_match[1]:
            best_match = window_index, highest, lowest_index
    return best_match


class MouthTemplateTracker:
    """Tracks a mouth with the GMM for FIRST_STAGE_FRAMES frames, and then by matching those frames as templates.

    Positions are in head coordinates, so that the median filter does not lag when the head moves.
    """

    def __init__(self, model: MouthModel) -> None:
        self._model = model
        self._trajectory: deque[complex] = deque(maxlen=FIRST_STAGE_FRAMES)
        self._first_stage_images: list[np.ndarray] = []
        self._log_odds = 0.0
        self._unverified_frames_left = 0
        self.templates: np.ndarray | None = None  # [templates, pixels]; None during the first stage
        self.position = 0j  # the median of the trajectory

    def update_position(self, patch: ImagePatch, head: Pose) -> tuple[complex, float]:
        """Return the mouth's unfiltered position in the coordinates of `head`, and the log odds that it is visible."""
        if self.templates is None:
            log_odds = self._model.score_mouth_visibility(patch, head)
            if log_odds > 0:
                self._first_stage_images.append(patch.sample(head, FIRST_STAGE_REGION))
                if len(self._first_stage_images) == FIRST_STAGE_FRAMES:
                    self._initialize_templates(np.array(self._first_stage_images))
            return self.position, log_odds
        windows = extract_analysis_windows(patch.sample(head.translate(self.position), SECOND_STAGE_REGION))
        window_index, correlation, worst_template_index = _match_templates(windows, self.templates)
        position = self.position + complex(_compute_window_centres(SECOND_STAGE_REGION)[window_index])
        log_odds = self._score_visibility(patch, head.translate(position), correlation)
        if log_odds > 0:
            self._trajectory.append(position)
            if position != self.position:  # otherwise the median is unchanged
                self.position = compute_median_point(self._trajectory)
            if correlation > TEMPLATE_UPDATE_CORRELATION:
                self.templates[worst_template_index] = windows[window_index]
        return position, log_odds

    def _score_visibility(self, patch: ImagePatch, mouth: Pose, correlation: float) -> float:
        """Skip the classifier after a close match, but only briefly: the templates can drift onto an occluder."""
        if correlation > TEMPLATE_MATCH_CORRELATION and self._unverified_frames_left:
            self._unverified_frames_left -= 1
        else:
            template_log_odds = 15 * (min(correlation, TEMPLATE_UPDATE_CORRELATION) - 0.75)
            self._log_odds = self._model.score_mouth_visibility(patch, mouth) + template_log_odds
            self._unverified_frames_left = MAX_UNVERIFIED_FRAMES if self._log_odds > CONFIDENT_LOG_ODDS else 0
        return self._log_odds

    def _initialize_templates(self, images: np.ndarray) -> None:
        centres = _compute_window_centres(FIRST_STAGE_REGION)
        self._trajectory.extend(centres[_score_region(images, FIRST_STAGE_REGION, self._model).argmax(axis=1)].tolist())
        self.position = compute_median_point(self._trajectory)
        self.templates = extract_analysis_windows(images)[centres.tolist().index(self.position) :: len(centres)].copy()
