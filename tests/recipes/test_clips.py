"""The GRID model on recordings assembled from real clips: long, paused, silent, with two faces, or with an offset."""

import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from benchmarks.grid_clips import FPS, Recording, concatenate_recordings, read_recordings
from media_files import RATE

from speechread import Arrays, Recognizer, estimate_offset
from speechread.features.audio.noise import add_noise
from speechread.model.model_file import read_system_with_graph

MODES = ["av", "audio", "video"]


@pytest.fixture(scope="module")
def recordings(real_data):
    return read_recordings(real_data, 20)


@pytest.fixture(scope="module")
def ngram_recognizer(grid_work, grid_model, speechread, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ngram")
    speechread("train-lm", "--lang", grid_work / "data/lang", grid_work / "data/train", directory / "lm.arpa")
    speechread("format-lm", grid_work / "data/lang", directory / "lm.arpa", directory / "lang")
    speechread("mkgraph", directory / "lang", directory / "graph")
    return Recognizer(read_system_with_graph(grid_model, directory / "graph"))


def compute_mistimed_fraction(recording, transcript):
    """Return the fraction of reference words that have no hypothesis word starting within 0.15 s."""
    starts = np.array([word.start for word in transcript.words])
    return np.mean([np.abs(starts - word.start).min() > 0.15 for word in recording.words])


def test_ten_minute_recording_has_the_wer_of_its_clips(recordings, recognizer, ngram_recognizer):
    with_pauses = []
    for index, recording in enumerate(recordings):
        with_pauses += [recording, recording.make_pause(0.4 + index % 5)]
    trimmed = [recording.trim_silence() for recording in recordings]
    long_recording = concatenate_recordings(*[*recordings, *with_pauses, *trimmed] * 3)
    repetition_count = 9
    assert len(long_recording.frames) > 570 * FPS
    clips = [recognizer.read_clip(recording.arrays) for recording in (long_recording, *recordings)]
    for model, mode in [*((recognizer, mode) for mode in MODES), (ngram_recognizer, "av")]:
        long_transcript, *transcripts = (
            model.transcribe_clip(clip if mode == "av" else clip.select_stream(mode)) for clip in clips
        )
        clip_errors = sum(map(Recording.count_errors, recordings, transcripts, strict=True))
        tolerance = (0.08 if mode == "video" else 0.02) * len(long_recording.words)
        assert long_recording.count_errors(long_transcript) <= repetition_count * clip_errors + tolerance, mode
        assert compute_mistimed_fraction(long_recording, long_transcript) < 0.1
    alignment = recognizer.align_clip(clips[0], long_recording.text)
    assert alignment.text == long_recording.text
    assert compute_mistimed_fraction(long_recording, alignment) < 0.05
    assert alignment.lip_phones


def test_search_memory_grows_little_with_duration(recordings, recognizer, monkeypatch):
    # This capacity suffices for any one window, so the trellis never grows.
    monkeypatch.setattr("speechread.search.beam_search.INITIAL_TRELLIS_CAPACITY", 1 << 21)
    peak_bytes = []
    for repetition_count in (1, 5):
        clip = recognizer.read_clip(concatenate_recordings(*recordings * repetition_count).arrays, "audio")
        tracemalloc.start()
        recognizer.transcribe_clip(clip)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] < peak_bytes[0] + 40e6


@pytest.mark.parametrize("mode", MODES)
def test_short_clip_may_contain_two_sentences(recordings, recognizer, mode):
    recording = concatenate_recordings(recordings[0].trim_silence(), recordings[1].trim_silence())
    assert len(recording.frames) < 5 * FPS
    assert recording.count_errors(recognizer.transcribe(recording.arrays, mode)) <= (2 if mode == "video" else 1)


@pytest.mark.parametrize(("mode", "seconds"), [*((mode, 1.5) for mode in MODES), ("av", 40), ("audio", 40)])
def test_long_pause_does_not_split_sentence(recordings, recognizer, mode, seconds):
    recording = recordings[0].insert_pause(2, seconds)
    transcript = recognizer.transcribe(recording.arrays, mode)
    assert len(transcript.words) == 6
    assert recording.count_errors(transcript) <= (3 if mode == "video" else 1)  # the video is discontinuous at the cuts
    assert transcript.words[0].start < 2
    assert transcript.words[-1].start > seconds


@pytest.mark.parametrize("seconds", [1.5, 4])
def test_pause_with_open_mouth_rarely_splits_sentence(recordings, recognizer, seconds):
    transcripts = [recognizer.transcribe(recording.insert_pause(4, seconds).arrays) for recording in recordings]
    assert sum(len(transcript.words) != 6 for transcript in transcripts) <= 2


def test_largest_face_is_tracked(recordings, recognizer):
    large_face = recordings[0]
    small_face = recordings[7]
    small_frames = [np.pad(cv2.resize(frame, (252, 202)), [(43, 43), (0, 0)], "edge") for frame in small_face.frames]
    transcript = recognizer.transcribe(Arrays(frames=map(np.hstack, zip(small_frames, large_face.frames, strict=True))))
    assert large_face.count_errors(transcript) <= 1 < small_face.count_errors(transcript)


@pytest.mark.parametrize("mode", ["av", "video"])
def test_tracking_resumes_after_face_returns(recordings, recognizer, mode):
    without_face = recordings[1]._replace(
        frames=[np.full_like(frame, 120) for frame in recordings[1].frames],
        words=recordings[1].words if mode == "av" else [],
    )
    recording = concatenate_recordings(recordings[0], without_face, recordings[2])
    transcript = recognizer.transcribe(recording.arrays, mode)
    assert recording.count_errors(transcript) <= 2
    assert compute_mistimed_fraction(recording, transcript) < 0.2


@pytest.mark.parametrize("mode", MODES)
def test_silence_gives_no_words(recordings, recognizer, real_data, mode):
    rng = np.random.default_rng(0)
    times = np.arange(3 * RATE) / RATE
    photograph = cv2.imread(str(min((real_data / "faces/london").iterdir())), cv2.IMREAD_GRAYSCALE)
    moving_frames = [np.roll(photograph, round(6 * np.sin(index / 5)), axis=1) // 2 + 20 for index in range(3 * FPS)]
    noisy_frames = [frame + rng.integers(8, size=frame.shape, dtype=np.uint8) for frame in moving_frames]
    pause = recordings[0].make_pause(3)
    clips = [
        Arrays(0 * times, RATE, pause.frames),
        Arrays(rng.normal(0, 0.01, len(times)), RATE, [photograph] * 3 * FPS),
        Arrays(0.2 * np.sin(2 * np.pi * 50 * times), RATE, noisy_frames),
        Arrays(pause.samples, RATE, [photograph]),
        recordings[1].make_pause(3).arrays,
        recordings[2].make_pause(20).arrays,
    ]
    for clip in clips:
        transcript = recognizer.transcribe(clip, mode)
        is_single_frame = mode == "video" and len(clip.frames) == 1
        assert not transcript.text
        assert ("too short" if is_single_frame else "no speech detected") in transcript.notes[0]


def test_speech_in_loud_noise_is_not_rejected(recordings, recognizer):
    for recording in recordings[:8]:
        noisy_clip = replace(recording.arrays, samples=add_noise(recording.samples, RATE, "-5 1 white"))
        assert [len(recognizer.transcribe(noisy_clip, mode).words) for mode in ("av", "audio")] == [6, 6]


def test_speech_with_still_face_is_not_rejected(recordings, recognizer):
    transcript = recognizer.transcribe(replace(recordings[0].arrays, frames=recordings[0].frames[:1] * 75))
    assert transcript.text == recordings[0].text
    assert "do not move" in transcript.notes[0]


@pytest.mark.parametrize("offset", [-0.32, 0.0, 0.2])
def test_estimate_offset_finds_known_offset(recordings, recognizer, offset):
    """The stream that starts later lacks its first `offset` seconds."""
    clips = [Arrays(recording.cut(-offset).samples, RATE, recording.cut(offset).frames) for recording in recordings[:6]]
    assert estimate_offset(clips[0], model=recognizer) == pytest.approx(offset, abs=0.041)
    assert estimate_offset(*clips) == pytest.approx(offset, abs=0.041)
