from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dctn

from speechread.data.augmentation import jitter_crops
from speechread.features.audio.mfcc import Mfcc
from speechread.features.extractors import VideoExtractor
from speechread.features.front_end import FeatureSource, FrontEnd, apply_front_ends
from speechread.features.transforms import Deltas, Features, Interpolate, Splice, SubtractMean
from speechread.features.video.crops import MouthCrops
from speechread.features.video.dct import Dct
from speechread.io.archive import read_array, read_scp, write_ark, write_scp

RNG = np.random.default_rng(0)


def make_features(frames):
    return Features(np.asarray(frames, np.float32), np.ones(len(frames), np.float32))


@pytest.mark.parametrize(
    ("transform", "program"),
    [
        (Splice(5), ["splice-feats", "--left-context=5", "--right-context=5"]),
        (Deltas(1), ["add-deltas", "--delta-order=1"]),
    ],
)
def test_splice_and_deltas_match_kaldi(kaldi, tmp_path, transform, program):
    inputs = {f"u{length}": RNG.normal(size=(length, 3)).astype(np.float32) for length in (1, 4, 30)}
    write_scp(tmp_path / "in.scp", write_ark(tmp_path, "in", inputs.items()))
    kaldi(*program, f"scp:{tmp_path}/in.scp", f"ark,scp:{tmp_path}/out.ark,{tmp_path}/out.scp")
    for key, entry in read_scp(tmp_path / "out.scp").items():
        np.testing.assert_allclose(transform(make_features(inputs[key])).frames, read_array(entry), atol=1e-6)


def test_subtract_mean_ignores_missing_frames():
    features = Features(np.array([[1], [3], [100]], np.float32), np.array([1, 0.2, 0], np.float32))
    assert SubtractMean()(features).frames.ravel().tolist() == [-1, 1, 98]


def test_dct_matches_scipy():
    images = np.array([cv2.GaussianBlur(RNG.uniform(0, 255, (48, 64)), (0, 0), 4)]).astype(np.uint8)
    coefficients = Dct().compute(SimpleNamespace(images=images))
    np.testing.assert_allclose(
        coefficients[0], dctn(images[0].astype(float), norm="ortho")[:16, :16].ravel(), atol=0.02
    )


@pytest.mark.parametrize("channels", [(), (3,)])
def test_jitter_matches_opencv(channels):
    images = RNG.integers(256, size=(300, 48, 64, *channels), dtype=np.uint8)
    images[0] = 100  # a constant image reveals the shading, and two ramps each pixel's source position
    images[1] = np.arange(64).reshape(64, *[1] * len(channels)) * 2
    images[2].T[:] = np.arange(48) * 2
    images[-1] = cv2.GaussianBlur(images[-1], (0, 0), 3) // 2
    jittered = jitter_crops(MouthCrops(None, images, None, None), np.random.default_rng(1)).images
    flat, columns, rows = jittered[:3].reshape(3, 48, 64, -1)[..., 0].astype(np.float32) / np.float32(2)
    shading = flat / 50
    warped = cv2.remap(images[-1], columns / shading, rows / shading, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    np.testing.assert_allclose(jittered[-1], (warped.T * shading.T).T, atol=3)
    assert np.abs(rows / shading - np.arange(48)[:, None]).max() > 1 and shading.std() > 0.05


class TimestampExtractor(VideoExtractor):
    def compute(self, crops):
        return crops.times[:, None]


@given(st.sampled_from([12.5, 25, 29.97, 50]), st.floats(0, 0.5))
def test_video_features_follow_timestamps(frame_rate, delay):
    times = delay + np.arange(round(2 * frame_rate)) / frame_rate
    crops = SimpleNamespace(times=times, confidence=np.ones(len(times), np.float32))
    frames, confidence = Interpolate(0.04, 0.01)(TimestampExtractor().extract_features(crops))
    output_times = np.arange(len(frames)) * 0.01
    is_interior = (output_times > times[0] + 0.04) & (output_times < times[-1] - 0.06)
    np.testing.assert_allclose(frames[is_interior, 0], output_times[is_interior], atol=1e-5)
    assert confidence[is_interior].all()
    assert not confidence[output_times < delay - 0.15].any()


def test_padding_of_shorter_stream_has_zero_confidence():
    front_ends = dict.fromkeys(("audio", "video"), FrontEnd(FeatureSource(0.01, 1)))
    for short_stream, long_stream in (("audio", "video"), ("video", "audio")):
        raw_features = {short_stream: make_features(np.ones((50, 1))), long_stream: make_features(np.ones((200, 1)))}
        streams = apply_front_ends(front_ends, raw_features)
        assert streams[long_stream].confidence.all()
        assert streams[short_stream].confidence.tolist() == [1] * 60 + [0] * 140


def test_audio_confidence_drops_at_noise_onset():
    times = np.arange(4 * 16000) / 16000
    syllables = np.sin(2 * np.pi * 300 * times) * (times % 0.4 < 0.2)
    samples = syllables + RNG.normal(size=len(times)) * np.where(times < 2, 0.005, 0.3)
    confidence = Mfcc().extract_features(samples.astype(np.float32)).confidence
    assert confidence[:180].min() > 0.75
    assert confidence[250:].max() < 0.25
    assert Mfcc().extract_features(np.zeros(16000, np.float32)) is None
