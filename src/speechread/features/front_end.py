"""The front end: fitted in training, saved in the model, and applied by the same code everywhere."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speechread.features.extractors import STREAM_LENGTH_TOLERANCE, Extractor, Signal
from speechread.features.transforms import Cmvn, Features, Interpolate, Project, Transform, require_frame_shift
from speechread.features.video.crops import MouthCrops, MouthSettings
from speechread.io.datadir import StreamName
from speechread.io.serialization import compute_fingerprint, stored_as
from speechread.io.validation import MAX_STORED_MAGNITUDE, require_valid

MAX_FRONT_END_DIMS = 1 << 17
TEST_FRAME_COUNT = 4  # of the random input with which a loaded front end is validated


@stored_as("Source")
@dataclass(frozen=True)
class FeatureSource:
    """How a stream's raw features are produced. A feature directory records this, and a model stores it."""

    frame_shift: float  # seconds
    dims: int
    extractor: Extractor | None = None  # None for precomputed features
    mouth_settings: MouthSettings | None = None  # for video
    mouth_model: dict[str, np.ndarray] | None = None  # for video: the arrays of a MouthModel

    def describe_mismatch(self, other: FeatureSource) -> str:
        """Return why a model of these features cannot score those of `other`, or "" if it can."""
        comparisons: list[tuple[str, Any, Any]] = [("dims", other.dims, self.dims)]
        comparisons.append(("frame_shift", other.frame_shift, self.frame_shift))
        if self.mouth_settings and other.mouth_settings:
            comparisons.append(("crops", other.mouth_settings.crop_window, self.mouth_settings.crop_window))
        extractors = [extractor for extractor in (other.extractor, self.extractor) if extractor]
        if len(extractors) == 2 and compute_fingerprint(extractors[0]) != compute_fingerprint(extractors[1]):
            actual, expected = (extractor.describe() for extractor in extractors)
            if actual == expected:
                return f"extractor: {actual} was fitted to other data; use the like option of make-features"
            comparisons = [("extractor", actual, expected)]
        return "; ".join(
            f"{name}: {actual}, expected {expected}" for name, actual, expected in comparisons if actual != expected
        )

    def validate(self) -> None:
        require_valid(0 < self.dims <= MAX_FRONT_END_DIMS, f"dims must be 1 to {MAX_FRONT_END_DIMS}, got {self.dims}")
        require_frame_shift(self.frame_shift, "frame_shift")
        if self.extractor:
            _require_equal_shifts(self.extractor.frame_shift, self.frame_shift, "the extractor's frame_shift")
            has_dims = self.extractor.has_output_dims(self._make_test_signal(self.extractor), self.dims)
            require_valid(has_dims, f"the extractor's output does not have dims={self.dims}")

    def _make_test_signal(self, extractor: Extractor) -> Signal:
        rng = np.random.default_rng(0)
        if extractor.stream == "audio":
            return rng.normal(0, 0.1, round(0.6 * extractor.sample_rate)).astype(np.float32)
        from speechread.features.video.mouth_model import MouthModel  # OpenCV is slow to import

        if not self.mouth_settings or not self.mouth_model:
            raise ValueError("a video extractor requires mouth_settings and mouth_model")
        MouthModel(self.mouth_model).validate()
        shape = TEST_FRAME_COUNT, self.mouth_settings.crop_height, self.mouth_settings.crop_width
        images = rng.integers(256, size=(*shape, 3) if extractor.colour else shape, dtype=np.uint8)
        boxes = np.ones((TEST_FRAME_COUNT, 4), np.float32)
        return MouthCrops(np.arange(TEST_FRAME_COUNT) * self.frame_shift, images, np.ones_like(boxes[:, 0]), boxes)


@dataclass(frozen=True)
class FrontEnd:
    """One stream's feature source, and the transforms that are applied to its raw features."""

    source: FeatureSource
    transforms: tuple[Transform, ...] = ()

    @property
    def frame_shift(self) -> float:
        """The frame shift of the output, in seconds."""
        shifts = [transform.to_shift for transform in self.transforms if isinstance(transform, Interpolate)]
        return shifts[-1] if shifts else self.source.frame_shift

    @property
    def has_speaker_cmvn(self) -> bool:
        return bool(self.transforms) and isinstance(self.transforms[0], Cmvn)

    def append_transforms(self, *transforms: Transform) -> FrontEnd:
        """Return a copy that ends with `transforms`. Consecutive projections are multiplied into one."""
        merged = list(self.transforms)
        for transform in transforms:
            if merged and isinstance(transform, Project) and isinstance(previous := merged[-1], Project):
                merged[-1] = Project((previous.matrix @ transform.matrix).astype(np.float32))
            else:
                merged.append(transform)
        return replace(self, transforms=tuple(merged))

    def with_frame_shift(self, frame_shift: float) -> FrontEnd:
        """Return a front end whose output is interpolated to `frame_shift` seconds."""
        is_unchanged = abs(self.frame_shift - frame_shift) < 1e-9
        return self if is_unchanged else self.append_transforms(Interpolate(self.frame_shift, frame_shift))

    def __call__(self, features: Features) -> Features:
        """Transform the raw `features` [frames, source.dims]."""
        for transform in self.transforms:
            features = transform(features)
        return features

    def run_on_random_input(self) -> Features:
        """Return the output for a few random frames. Each transform is validated, which bounds the next's memory."""
        frames = np.random.default_rng(0).normal(0, 10, (TEST_FRAME_COUNT, self.source.dims)).astype(np.float32)
        features = Features(frames, np.ones(TEST_FRAME_COUNT, np.float32))
        frame_shift = self.source.frame_shift
        for transform in self.transforms:
            if isinstance(transform, Interpolate):
                _require_equal_shifts(transform.from_shift, frame_shift, "Interpolate.from_shift")
                frame_shift = transform.to_shift
            else:
                features = transform(features).pad_or_truncate(TEST_FRAME_COUNT)
                _, dims = features.frames.shape
                peak = np.abs(features.frames).max()
                message = f"the output of {type(transform).__name__} is too large: dims={dims}, maximum={peak:g}"
                require_valid(dims <= MAX_FRONT_END_DIMS and peak < MAX_STORED_MAGNITUDE, message)
        return features


def _require_equal_shifts(actual: float, expected: float, name: str) -> None:
    require_valid(math.isclose(actual, expected, rel_tol=1e-3), f"{name} is {actual}; expected {expected}")


def apply_front_ends(
    front_ends: Mapping[StreamName, FrontEnd], raw_features: Mapping[StreamName, Features]
) -> dict[StreamName, Features]:
    """Apply `front_ends` to `raw_features`. Two streams get the audio's length, unless the video is clearly longer."""
    streams = {stream: front_ends[stream](features) for stream, features in raw_features.items()}
    if len(streams) < 2:
        return streams
    tolerance = round(STREAM_LENGTH_TOLERANCE / front_ends["audio"].frame_shift)
    audio_length = len(streams["audio"].frames)
    video_length = len(streams["video"].frames)
    length = audio_length if video_length <= audio_length + tolerance else video_length
    return {stream: features.pad_or_truncate(length, tolerance) for stream, features in streams.items()}
