"""Word confidences of the GRID model: on new speakers, on input outside the grammar, and on wrong transcripts."""

from dataclasses import replace

import numpy as np
import pytest
from benchmarks.grid_clips import read_grid_list, read_grid_words, read_recordings
from media_files import RATE

from speechread import Arrays, Recognizer
from speechread.features.audio.noise import mix_noise
from speechread.io.media.audio import read_audio


@pytest.fixture(scope="module")
def recordings(real_data):
    return read_recordings(real_data, 10)


@pytest.fixture(scope="module")
def noise_segments(real_data):
    """The noise recordings in segments of 3 s."""
    signals = [read_audio(path, RATE) for path in sorted((real_data / "noise").glob("*.ogg"))]
    length = 3 * RATE
    return [signal[start : start + length] for signal in signals for start in range(0, len(signal) - length, length)]


@pytest.fixture(scope="module")
def new_speaker_utterances(real_data):
    """Pairs of samples and reference words."""
    return [
        (read_audio(real_data / f"grid/{name}.mp4", RATE), read_grid_words(real_data, name))
        for name in read_grid_list(real_data, "s4-test")
    ]


@pytest.fixture(scope="module", params=["trained calibration", "default calibration"])
def calibrated_recognizer(request, recognizer):
    return Recognizer(replace(recognizer.system, calibrations={})) if "default" in request.param else recognizer


def has_confident_word(transcript):
    return any(word.confidence >= 0.5 for word in transcript.words)


def get_word_times(words):
    return np.array([(word.start, word.end) for word in words])


@pytest.mark.parametrize(
    ("name", "reason"), [("backwards.mp4", "outside the grammar"), ("beep.flac", "no speech detected")]
)
def test_non_speech_has_low_confidence_and_warning(calibrated_recognizer, real_data, name, reason):
    transcript = calibrated_recognizer.transcribe(real_data / "faults" / name)
    assert not has_confident_word(transcript)
    assert reason in transcript.notes[-1]


def test_speech_outside_grammar_rarely_has_confident_word(recognizer, real_data):
    paths = sorted((real_data / "librispeech/dev-clean-2").rglob("*.opus"))[::50]
    transcripts = [recognizer.transcribe(path) for path in paths]
    assert len(transcripts) > 20
    assert np.mean([has_confident_word(transcript) for transcript in transcripts]) < 0.05
    assert all(transcript.notes for transcript in transcripts if not has_confident_word(transcript))


def test_noise_gives_few_words_and_none_confident(recognizer, noise_segments):
    transcripts = [recognizer.transcribe(Arrays(noise, RATE)) for noise in noise_segments]
    assert len(transcripts) > 10
    assert not any(map(has_confident_word, transcripts))
    assert np.mean([bool(transcript.words) for transcript in transcripts]) < 0.25  # the café noise contains voices


def test_confidence_predicts_accuracy_for_new_speaker(recognizer, new_speaker_utterances):
    labelled_confidences = [
        (actual.confidence, actual.text == expected.text)
        for samples, words in new_speaker_utterances
        for actual, expected in zip(recognizer.transcribe(Arrays(samples, RATE)).words, words, strict=True)
    ]
    confidences, is_correct = np.array(labelled_confidences).T
    assert is_correct[confidences >= 0.9].sum() >= 0.9 * (confidences >= 0.9).sum()
    assert confidences.mean() < is_correct.mean() + 0.05
    is_above_median = confidences > np.median(confidences)
    assert is_correct[is_above_median].mean() > is_correct[~is_above_median].mean() + 0.1


def test_new_speaker_in_noise_is_not_rejected(recognizer, new_speaker_utterances, noise_segments):
    for (samples, _), noise in zip(new_speaker_utterances, noise_segments, strict=False):
        assert recognizer.transcribe(Arrays(mix_noise(samples, noise[: len(samples)], 0), RATE)).words


def test_confidence_is_high_for_training_speaker(calibrated_recognizer, recordings):
    words = [word for recording in recordings for word in calibrated_recognizer.transcribe(recording.arrays).words]
    assert np.mean([word.confidence >= 0.9 for word in words]) >= 0.85


def test_too_short_clip_has_low_confidence_and_warning(recognizer, recordings):
    for recording in recordings[:3]:
        start = recording.words[1].start
        for seconds in (0.1, 0.3, 0.7):
            transcript = recognizer.transcribe(Arrays(recording.cut(start, start + seconds).samples, RATE))
            assert not has_confident_word(transcript)
            assert "too short" in transcript.notes[-1]


def test_align_warns_of_wrong_transcript(recognizer, recordings):
    for recording, other_recording in zip(recordings, recordings[5:] + recordings[:5], strict=True):
        clip = recognizer.read_clip(Arrays(recording.samples, RATE))
        matched = recognizer.align_clip(clip, recording.text)
        assert min(word.confidence for word in matched.words) > 0.5
        assert len(matched.notes) == 1  # about the missing video
        mismatched = recognizer.align_clip(clip, other_recording.text)
        assert mismatched.text == other_recording.text
        assert "not fit the speech" in " ".join(mismatched.notes)


def test_align_keeps_word_times_with_missing_and_extra_words(recognizer, recordings):
    time_errors = []
    for recording in recordings:
        clip = recognizer.read_clip(Arrays(recording.samples, RATE))
        words = recording.text.split()
        expected_times = get_word_times(recognizer.align_clip(clip, words).words)

        incomplete = recognizer.align_clip(clip, words[:2] + words[5:])
        assert "transcript lacks" in incomplete.notes[-1]
        time_errors += [*(get_word_times(incomplete.words) - expected_times[[0, 1, 5]]).ravel()]

        extended_words = recognizer.align_clip(clip, [*words[:3], "seven", "please", *words[3:]]).words
        assert [word.confidence > 0.5 for word in extended_words] == [True] * 3 + [False] * 2 + [True] * 3
        time_errors += [*(get_word_times(extended_words[:3] + extended_words[5:]) - expected_times).ravel()]
    assert np.mean(np.abs(time_errors) < 0.05) > 0.9
