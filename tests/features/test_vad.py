import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media_files import RATE

from speechread.features.audio.noise import NoiseSpec, add_noise
from speechread.features.vad import (
    SPEECH_THRESHOLD,
    VAD_FRAME_SHIFT,
    detect_audio_speech,
    detect_video_speech,
    split_at_pauses,
)
from speechread.features.video.crops import MouthCrops
from speechread.io.media.audio import read_audio


def has_speech(samples, sample_rate):
    return detect_audio_speech(samples, sample_rate).max(initial=0) > SPEECH_THRESHOLD


@pytest.fixture(scope="module")
def sentences(real_data):
    """Each sentence's samples, with the start and end of its speech in seconds."""
    clips = []
    for name in (real_data / "grid/lists/dev").read_text().split()[:8]:
        alignment = [line.split() for line in (real_data / f"grid/alignments/{name}.align").read_text().splitlines()]
        words = [row for row in alignment if row[2] not in ("sil", "sp")]
        samples = read_audio(real_data / f"grid/{name}.mp4", RATE)
        clips.append((samples, int(words[0][0]) / 25000, int(words[-1][1]) / 25000))
    return clips


@pytest.mark.parametrize("seconds", [0, 0.02, 0.5, pytest.param(20, marks=pytest.mark.full)])
def test_silence_hum_and_stationary_noise_are_not_speech(seconds):
    times = np.arange(int(seconds * RATE)) / RATE
    hum = sum(np.sin(2 * np.pi * 50 * harmonic * times) / harmonic for harmonic in range(1, 12))
    noises = [
        NoiseSpec(0, 1, noise_type).generate_samples(len(times) + 1, RATE) for noise_type in ("white", "pink", "brown")
    ]
    for samples in [0 * times, hum, *noises, np.r_[np.zeros(RATE), noises[0]]]:
        assert not has_speech(samples.astype(np.float32), RATE)


def test_speech_is_detected_at_low_gain_and_in_noise(sentences):
    for samples, _, _ in sentences:
        assert has_speech(samples * 1e-4, RATE) and has_speech(add_noise(samples, RATE, "0 1 pink"), RATE)
    for noise in ("-10 1 white", "-5 1 pink"):
        assert np.mean([has_speech(add_noise(samples, RATE, noise), RATE) for samples, _, _ in sentences]) >= 0.75


@pytest.mark.parametrize("noise", ["100 1 white", "10 1 pink", "0 1 white"])
def test_recording_is_split_between_sentences(sentences, noise):
    recording = add_noise(np.concatenate([samples for samples, _, _ in sentences]), RATE, noise)
    segments = split_at_pauses(detect_audio_speech(recording, RATE))
    offsets = np.cumsum([0, *(len(samples) / RATE for samples, _, _ in sentences[:-1])])
    for (start, end), offset, (_, speech_start, speech_end) in zip(segments, offsets, sentences, strict=True):
        assert start <= offset + speech_start and offset + speech_end <= end


def test_probabilities_follow_word_times(sentences):
    for samples, start, end in sentences:
        is_speech = detect_audio_speech(samples, RATE) > SPEECH_THRESHOLD
        times = np.arange(len(is_speech)) * VAD_FRAME_SHIFT
        assert is_speech[(start < times) & (times < end)].mean() > 0.8
        assert not is_speech[(times < start - 0.3) | (times > end + 0.3)].any()


def test_moving_lips_are_speech_but_a_cut_and_a_gap_are_not():
    rng = np.random.default_rng(0)
    faces = np.kron(rng.integers(40, 200, (3, 4, 4)), np.ones((12, 16)))
    mixing = np.r_[np.zeros(50), np.abs(np.sin(np.arange(50) / 2)), np.zeros(100)][:, None, None]
    images = mixing * faces[1] + (1 - mixing) * faces[[0] * 150 + [2] * 50] + rng.normal(0, 1, (200, 48, 64))
    times = np.arange(200) / 25 + 10 * (np.arange(200) >= 75)
    crops = MouthCrops(times, images.astype(np.uint8), np.ones(200, np.float32), np.ones((200, 4), np.float32))
    speech_times = np.flatnonzero(detect_video_speech(crops) > SPEECH_THRESHOLD) * VAD_FRAME_SHIFT
    assert np.all((np.abs(speech_times - 2.5) < 0.7) | (np.abs(speech_times - 13.5) < 0.7))
    assert len(speech_times) * VAD_FRAME_SHIFT > 1.7


def test_split_adds_margins_merges_short_pauses_and_limits_duration():
    probabilities = np.repeat([0, 1, 0, 1, 0, 1, 0.6, 1, 0], [200, 100, 20, 100, 400, 700, 20, 700, 200])
    np.testing.assert_allclose(split_at_pauses(probabilities), [(1.5, 4.7), (7.7, 15.2), (15.2, 22.9)])
    assert split_at_pauses(np.zeros(100)) == split_at_pauses(np.zeros(0)) == []


@given(st.lists(st.tuples(st.sampled_from([0, 0.05, 0.3, 1]), st.integers(1, 1200)), min_size=1, max_size=12))
def test_segments_are_sorted_bounded_and_disjoint_and_cover_speech(runs):
    probabilities = np.repeat(*zip(*runs, strict=True))
    segments = np.rint(np.reshape(split_at_pauses(probabilities), (-1, 2)) / VAD_FRAME_SHIFT).astype(int)
    assert np.all(np.diff(np.r_[0, segments.ravel(), len(probabilities)]) >= 0)
    assert np.all((np.diff(segments) > 0) & (np.diff(segments) <= 1000))
    assert np.all(np.searchsorted(segments.ravel(), np.flatnonzero(probabilities > 0.1), "right") % 2 == 1)
