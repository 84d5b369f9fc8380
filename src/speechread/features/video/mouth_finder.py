"""From video frames to mouth crops. The largest face is tracked, re-detected when lost, and never swapped."""

import cmath
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from speechread.features.video.boxes import parse_box
from speechread.features.video.crops import MouthCrops, MouthSettings
from speechread.features.video.detection import (
    BLANK_STD_THRESHOLD,
    FACE_SEARCH_SIZES,
    PRIOR_MOUTH_POSE,
    MouthDetection,
    detect_faces,
    locate_mouth,
)
from speechread.features.video.face_track import FaceTrack, MouthObservation
from speechread.features.video.geometry import ImagePatch, Pose, SamplingWindow
from speechread.features.video.mouth_model import MouthModel, load_default_mouth_model
from speechread.io.media.video import TimedFrame

OCCLUSION_TIMEOUT_SECONDS = 0.3  # before re-detection, if the mouth is occluded but the head is still registered
MAX_SEARCH_INTERVAL = 0.4  # seconds; the limit of the back-off between detection attempts
MAX_SECONDARY_SEARCH_INTERVAL = 1.6  # the same for an additional face, which may be absent for most of a video
AMBIGUOUS_LOG_ODDS = 2.0  # the eyes of an upside-down face can score this much as an occluded mouth
REPLAY_FRAME_COUNT = 12  # a new track also processes the frames that passed between detection attempts
MAX_BOX_GAP_SECONDS = 0.1  # between a frame and the nearest box of an external tracker

FrameCrop = tuple[float, np.ndarray, Pose, float]  # time, image, pose, confidence


def count_faces(image: np.ndarray, model: MouthModel) -> int:
    """Return the number of distinct faces with a visible mouth in `image`."""
    poses: list[Pose] = []
    for detection in _detect_mouths(image, model, poses, FACE_SEARCH_SIZES[:-1]):  # lazy, so it excludes each new pose
        if detection.is_visible:
            poses.append(detection.pose)
    return len(poses)


def _track_mouth(
    frames: Iterable[TimedFrame], model: MouthModel, window: SamplingWindow, excluded_faces: Sequence[MouthCrops]
) -> Iterator[MouthObservation]:
    """Yield one observation per frame, in order."""
    track: FaceTrack | None = None
    selector = _FaceSelector(model)
    missed_frames: deque[TimedFrame] = deque()  # the most recent run of frames without a visible mouth
    max_search_interval = MAX_SECONDARY_SEARCH_INTERVAL if excluded_faces else MAX_SEARCH_INTERVAL
    last_visible_time = math.inf
    next_search_time = -math.inf
    for index, frame in enumerate(frames):
        last_visible_time = min(last_visible_time, frame.time)
        is_visible = track is not None and track.process_frame(frame)
        missed_frames.append(frame)
        lost_seconds = frame.time - last_visible_time
        head = track.head_pose if track and track.is_registered else None
        is_brief_occlusion = head and lost_seconds < OCCLUSION_TIMEOUT_SECONDS
        if not is_visible and frame.time >= next_search_time and not is_brief_occlusion:
            next_search_time = frame.time + min(lost_seconds / 2, max_search_interval)
            excluded = [Pose(complex(x, y), width) for x, y, width, _ in (face.boxes[index] for face in excluded_faces)]
            detection = selector.detect_speaker(frame.image, head, excluded)
            if detection and (detection.is_visible or not head):
                if track:
                    yield from list(track.pop_observations(flush=True))[: -len(missed_frames)]
                track = FaceTrack(frame.image, detection.pose, model, window)
                while missed_frames:
                    is_visible = track.process_frame(missed_frames.popleft())
        if track and is_visible:
            last_visible_time = frame.time
            missed_frames.clear()
            selector.record_speaker(frame.image, track.head_pose)
            if track.drifted_pose:
                yield from track.pop_observations(flush=True)
                track = FaceTrack(frame.image, track.drifted_pose, model, window)
        if len(missed_frames) == REPLAY_FRAME_COUNT:
            oldest_frame = missed_frames.popleft()
            if not track:
                yield MouthObservation(oldest_frame.time)
        if track:
            yield from track.pop_observations(flush=False)
    untracked_observations = (MouthObservation(frame.time) for frame in missed_frames)
    yield from track.pop_observations(flush=True) if track else untracked_observations


class _FaceSelector:
    """Tells the speaker from bystanders: the other faces in the last frame with a visible mouth, detected lazily."""

    def __init__(self, model: MouthModel) -> None:
        self._model = model
        self._last_speaker_frame: tuple[np.ndarray, Pose] | None = None  # None once its bystanders are detected
        self._has_speaker = False
        self._bystanders: list[Pose] = []

    def record_speaker(self, image: np.ndarray, mouth: Pose) -> None:
        self._last_speaker_frame = image, mouth
        self._has_speaker = True

    def detect_speaker(self, image: np.ndarray, head: Pose | None, excluded: Sequence[Pose]) -> MouthDetection | None:
        """`head` is the registered head, if any. Once that has shown a mouth, no other face is accepted."""
        sizes = FACE_SEARCH_SIZES[:-1] if excluded else FACE_SEARCH_SIZES
        for mouth in _detect_mouths(image, self._model, excluded, sizes):
            if _is_same_face(mouth.pose, head) if head and self._has_speaker else not self._match_bystander(mouth.pose):
                return mouth
        return None

    def _match_bystander(self, mouth: Pose) -> bool:
        """Return whether `mouth` belongs to a bystander, and if so update that bystander's pose."""
        if self._last_speaker_frame:
            image, speaker = self._last_speaker_frame
            self._last_speaker_frame = None
            self._bystanders = [face.pose for face in _detect_mouths(image, self._model, [speaker], FACE_SEARCH_SIZES)]
        self._bystanders = [mouth if _is_same_face(pose, mouth) else pose for pose in self._bystanders]
        return mouth in self._bystanders


def _detect_mouths(
    image: np.ndarray, model: MouthModel, excluded: Sequence[Pose], sizes: Sequence[int]
) -> Iterator[MouthDetection]:
    """Yield the mouths of faces other than `excluded`: largest first, but ambiguous detections last."""
    ambiguous_detections = []
    for face in detect_faces(image, sizes):
        if any(abs(face.compose(PRIOR_MOUTH_POSE).centre - pose.centre) < pose.width / 2 for pose in excluded):
            continue
        detection = locate_mouth(image, face, model)
        if not detection or any(_is_same_face(detection.pose, pose) for pose in excluded):
            continue
        if detection.is_visible or detection.face_log_odds > AMBIGUOUS_LOG_ODDS:
            yield detection
        elif detection.pose.axis.real > 0:
            ambiguous_detections.append(detection)
    yield from ambiguous_detections


def _is_same_face(mouth: Pose, other_mouth: Pose) -> bool:
    return abs(mouth.centre - other_mouth.centre) < mouth.width + other_mouth.width


class MouthFinder:
    def __init__(self, settings: MouthSettings | None = None, model: MouthModel | None = None) -> None:
        self.settings = settings or MouthSettings()
        self.model = model or load_default_mouth_model()
        self._window = self.settings.crop_window

    def crop_frames(
        self,
        frames: Iterable[TimedFrame],
        start: float = 0.0,
        track: np.ndarray | None = None,
        excluded_faces: Sequence[MouthCrops] = (),
    ) -> MouthCrops:
        """Return one crop for each of the grey `frames`, with times relative to `start` seconds.

        `track` [boxes, 4] is this video's entry of `read_box_tracks`. Without it, the mode `tracked` acts as `face`:
        it tracks the largest face that is not one of `excluded_faces`, which were cropped from the same frames.
        """
        if self.settings.mode == "whole-frame":
            crops = list(map(self._crop_whole_frame, frames))
        elif self.settings.mode == "box":
            box = parse_box(self.settings.box)
            crops = [self._crop_box(frame, *box) for frame in frames]
        elif track is not None:
            crops = list(self._crop_box_track(frames, track))
        else:
            crops = list(map(self._crop_observation, _track_mouth(frames, self.model, self._window, excluded_faces)))
        times, images, poses, confidence = zip(*crops, strict=True) if crops else ((), (), (), ())
        boxes = [(pose.centre.real, pose.centre.imag, *cmath.polar(pose.axis)) for pose in poses]
        return MouthCrops(
            np.array(times, np.float64) - start,
            np.array(images, np.uint8).reshape(-1, self._window.num_rows, self._window.num_columns),
            np.array(confidence, np.float32),
            np.array(boxes, np.float32).reshape(-1, 4),
        )

    def _crop_observation(self, observation: MouthObservation) -> FrameCrop:
        time, patch, pose, confidence = observation
        shape = self._window.num_rows, self._window.num_columns
        return time, patch.sample(pose, self._window) if patch else np.zeros(shape, np.uint8), pose, confidence

    def _crop_whole_frame(self, frame: TimedFrame) -> FrameCrop:
        height, width = frame.image.shape
        image = cv2.resize(frame.image, self._window[:2], interpolation=cv2.INTER_AREA)
        pose = Pose(complex(width - 1, height - 1) / 2, width / self.settings.crop_extent)
        return frame.time, image, pose, float(image.std() > BLANK_STD_THRESHOLD)

    def _crop_box(self, frame: TimedFrame, x: float, y: float, width: float) -> FrameCrop:
        pose = Pose(complex(x, y), complex(width))
        image = _sample_window(frame.image, pose, self._window)
        return frame.time, image, pose, float(pose.is_inside(frame.image) and image.std() > BLANK_STD_THRESHOLD)

    def _crop_box_track(self, frames: Iterable[TimedFrame], track: np.ndarray) -> Iterator[FrameCrop]:
        midpoints = (track[1:, 0] + track[:-1, 0]) / 2
        for frame in frames:
            time, x, y, width = track[midpoints.searchsorted(frame.time)]
            if width and abs(time - frame.time) <= MAX_BOX_GAP_SECONDS:
                yield self._crop_box(frame, x, y, width)
            else:
                yield self._crop_observation(MouthObservation(frame.time))


def extract_colour_crops(crops: MouthCrops, frames: Iterable[TimedFrame], settings: MouthSettings) -> MouthCrops:
    """Return `crops` with RGB images [frames, height, width, 3], from the same `frames` decoded in colour."""
    images = np.zeros((*crops.images.shape, 3), np.uint8)
    window = settings.crop_window
    for image, grey_image, box, frame in zip(images, crops.images, crops.boxes.tolist(), frames, strict=False):
        if settings.mode == "whole-frame":
            image[:] = cv2.resize(frame.image, window[:2], interpolation=cv2.INTER_AREA)
        elif grey_image.any():
            pose = Pose.from_box(*box)
            image[:] = np.dstack([_sample_window(channel, pose, window) for channel in cv2.split(frame.image)])
    return replace(crops, images=images)


def _sample_window(image: np.ndarray, pose: Pose, window: SamplingWindow) -> np.ndarray:
    radius = math.hypot(window.num_columns, window.num_rows) / window.resolution
    return ImagePatch(image, pose, radius, window.resolution).sample(pose, window)
