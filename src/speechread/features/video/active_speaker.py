"""Active speaker selection. The largest face is tracked first, and other faces only if any are detected."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple
from itertools import pairwise

import numpy as np

from speechread.features.video.crops import MouthCrops
from speechread.features.video.detection import FACE_SEARCH_SIZES
from speechread.features.video.lip_motion import LIP_MOTION_THRESHOLD, compute_lip_motion
from speechread.features.video.mouth_finder import MouthFinder, count_faces
from speechread.io.media.video import TimedFrame

MAX_FACES = 4
FIRST_SNAPSHOT_SECONDS = 0.5  # a video may fade in
SNAPSHOT_INTERVAL_SECONDS = 5.0
FACE_SEARCH_INTERVAL_SECONDS = 30.0  # one snapshot per interval is searched for other faces
MIN_IDLE_SECONDS = 0.9
MIN_TURN_SECONDS = 0.6
LARGEST_FACE_WEIGHT = 1.3  # a smaller face needs this many times as much lip motion to be selected


def crop_active_speaker(finder: MouthFinder, read: Callable[[], Iterable[TimedFrame]], start: float = 0) -> MouthCrops:
    """Return the active speaker's crop in each frame, timed from `start` seconds. `read` is called once per face."""
    if finder.settings.mode not in ("face", "tracked"):
        return finder.crop_frames(read(), start)
    snapshots: list[np.ndarray] = []
    largest_face = finder.crop_frames(_collect_snapshots(read(), snapshots), start)
    if largest_face.confidence.sum() < 2:
        return largest_face
    idle_snapshots = (snapshots[min(index, len(snapshots) - 1)] for index in _find_idle_snapshots(largest_face))
    face_counts = (count_faces(snapshot, finder.model) for snapshot in idle_snapshots)
    face_count = next((count for count in face_counts if count > 1), 1)
    faces = [largest_face]
    while len(faces) < min(face_count, MAX_FACES):
        face = finder.crop_frames(read(), start, excluded_faces=faces)
        if len(face.times) < len(largest_face.times) or not face.confidence.any():
            break
        faces.append(face)
    return _merge_speaker_turns(faces) if len(faces) > 1 else largest_face


def _collect_snapshots(frames: Iterable[TimedFrame], snapshots: list[np.ndarray]) -> Iterator[TimedFrame]:
    """Yield `frames`, and append a subsampled image to `snapshots` every SNAPSHOT_INTERVAL_SECONDS."""
    snapshot_time = None
    for frame in frames:
        snapshot_time = frame.time + FIRST_SNAPSHOT_SECONDS if snapshot_time is None else snapshot_time
        if frame.time >= snapshot_time:
            snapshot_time += SNAPSHOT_INTERVAL_SECONDS
            stride = max(min(frame.image.shape) // FACE_SEARCH_SIZES[-1], 1)
            snapshots.append(frame.image[::stride, ::stride].copy())
        yield frame


def _find_idle_snapshots(crops: MouthCrops) -> list[int]:
    """Return the indexes of the snapshots around which the lips are idle the longest."""
    times = crops.times - crops.times[0]
    if times[-1] < MIN_TURN_SECONDS:
        return []
    is_idle = compute_lip_motion(crops) < LIP_MOTION_THRESHOLD
    is_long_run = _compute_run_durations(is_idle, times) >= min(MIN_IDLE_SECONDS, times[-1])
    idle_counts = Counter(np.rint(times[is_idle & is_long_run] / SNAPSHOT_INTERVAL_SECONDS).astype(int).tolist())
    return [index for index, _ in idle_counts.most_common(1 + int(times[-1] / FACE_SEARCH_INTERVAL_SECONDS))]


def _merge_speaker_turns(faces: list[MouthCrops]) -> MouthCrops:
    """Select for each frame the face that speaks nearest in time, so that turns change in the middle of a pause."""
    times = faces[0].times
    motion = np.array([compute_lip_motion(face) for face in faces])
    is_speech = motion.max(axis=0) > LIP_MOTION_THRESHOLD
    motion[0] *= LARGEST_FACE_WEIGHT
    speakers = np.where(is_speech, motion.argmax(axis=0), -1)
    speech_indexes = np.flatnonzero(is_speech & (_compute_run_durations(speakers, times) >= MIN_TURN_SECONDS))
    if not len(speech_indexes):
        return faces[0]
    nearest_indexes = np.rint(np.interp(times, times[speech_indexes], np.arange(len(speech_indexes)))).astype(int)
    speakers = speakers[speech_indexes[nearest_indexes]]
    boundaries = _find_run_boundaries(speakers)
    turns = [astuple(faces[speakers[start]].select_frames(slice(start, end))) for start, end in pairwise(boundaries)]
    return MouthCrops(*map(np.concatenate, zip(*turns, strict=True)))


def _find_run_boundaries(values: np.ndarray) -> np.ndarray:
    return np.r_[0, np.flatnonzero(values[1:] != values[:-1]) + 1, len(values)]


def _compute_run_durations(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return for each of `values` the duration in seconds of the run of equal values that contains it."""
    boundaries = _find_run_boundaries(values)
    return np.repeat(times[boundaries[1:] - 1] - times[boundaries[:-1]], np.diff(boundaries))
