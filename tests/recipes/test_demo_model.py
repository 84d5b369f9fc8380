"""`transcribe` and `adapt` with a model of the demo corpus, which needs no real recordings. The chance WER is 71%."""

import numpy as np
import pytest
from benchmarks.grid_clips import FPS, concatenate_recordings
from media_files import RATE, write_wav
from recipe_runs import read_wers

from speechread import Arrays, Recognizer
from speechread.evaluate.wer import count_word_errors
from speechread.io.datadir import read_data_dir, write_data_dir


@pytest.fixture(scope="module")
def recognizer(demo_model):
    return Recognizer.load(demo_model)


@pytest.fixture(scope="module")
def new_speaker_utterances(make_digit_corpus, tmp_path_factory):
    """Thirty utterances of a speaker who is not in `tiny_corpus`, as the seed differs."""
    directory = tmp_path_factory.mktemp("speaker") / "corpus"
    make_digit_corpus(directory, train_speakers=1, train_utterances=30, test_utterances=1, seed=1)
    return read_data_dir(directory / "train_00")


def count_total_errors(recognizer, recordings, streams=None):
    return sum(recording.count_errors(recognizer.transcribe(recording.arrays, streams)) for recording in recordings)


def test_final_model_recognizes_new_speakers_from_each_stream(demo_work):
    wers = read_wers(demo_work)
    assert wers["audio-final", "clean"] < 10
    assert wers["av-final", "clean"] < 10
    assert wers["video-final", "clean"] < 35


def test_fusion_beats_both_streams_in_noise(demo_work):
    """The decoder is not given the SNR."""
    wers = read_wers(demo_work)
    assert wers["av-final", "0dB"] < 0.75 * min(wers["audio-final", "0dB"], wers["video-final", "0dB"])
    assert wers["av-final", "0dB"] < 12


def test_transcribe_continues_after_invalid_file(demo_model, demo_recordings, recognizer, speechread, tmp_path):
    invalid_path = tmp_path / "invalid.mp4"
    invalid_path.write_text("not a video")
    clips = list(demo_recordings)[:3]
    result = speechread("transcribe", "--model", demo_model, invalid_path, *clips, fails=True)
    assert result.stdout.splitlines() == [f"{clip}\t{recognizer.transcribe(clip).text}" for clip in clips]
    assert "invalid.mp4" in result.stderr


def test_transcribe_falls_back_to_the_usable_stream(demo_recordings, recognizer, tmp_path):
    recording = next(iter(demo_recordings.values()))
    audio_file = write_wav(tmp_path / "a.wav", recording.samples)
    black_video = Arrays(recording.samples, RATE, [0 * frame for frame in recording.frames], FPS)
    muted_audio = Arrays(0 * recording.samples, RATE, recording.frames, FPS)
    for media, stream in ((audio_file, "audio"), (black_video, "audio"), (muted_audio, "video")):
        transcript = recognizer.transcribe(media)
        assert transcript.text == recognizer.transcribe(recording.arrays, stream).text
        assert transcript.streams == (stream,)
        assert "alone" in transcript.notes[0]


@pytest.mark.parametrize("streams", ["av", "audio"])
@pytest.mark.full
def test_long_recording_has_the_wer_of_its_clips(demo_recordings, recognizer, streams):
    recordings = list(demo_recordings.values())[:8]  # one speaker
    long_recording = concatenate_recordings(*recordings * 3)
    assert len(long_recording.frames) > 30 * FPS
    expected_errors = 3 * count_total_errors(recognizer, recordings, streams)
    tolerance = 0.05 * len(long_recording.words)
    assert count_total_errors(recognizer, [long_recording], streams) <= expected_errors + tolerance
    aligned_words = recognizer.align(long_recording.arrays, long_recording.text, streams).words
    start_errors = [
        actual.start - expected.start for actual, expected in zip(aligned_words, long_recording.words, strict=True)
    ]
    assert np.median(np.abs(start_errors)) < 0.04


def test_silence_gives_no_words(demo_recordings, recognizer):
    still_frames = next(iter(demo_recordings.values())).frames[:1] * 3 * FPS
    noise = np.random.default_rng(0).normal(0, 0.01, 3 * RATE)
    transcript = recognizer.transcribe(Arrays(noise, RATE, still_frames, FPS))
    assert transcript.text == ""
    (note,) = transcript.notes
    assert "no speech detected" in note


@pytest.mark.full
@pytest.mark.parametrize("use_transcripts", ["true", "false"])
def test_adaptation_lowers_video_wer_on_held_out_clips(
    demo_model, new_speaker_utterances, recognizer, speechread, tmp_path, use_transcripts
):
    """The manual recommends ten to twenty clips. With four, adaptation can raise the WER."""
    write_data_dir(tmp_path / "data", new_speaker_utterances[:15])
    adapted_model = tmp_path / "adapted.model"
    options = ("--model", demo_model, "--transcripts", use_transcripts, "--output", adapted_model)
    speechread("adapt", *options, tmp_path / "data")

    def count_held_out_errors(model):
        return sum(
            count_word_errors(utterance.words, model.transcribe(utterance, "video").text.split())
            for utterance in new_speaker_utterances[15:]
        )

    assert count_held_out_errors(Recognizer.load(adapted_model)) < 0.85 * count_held_out_errors(recognizer)
