"""Dropouts, false starts, cut-off sentences, long pauses and dubs: each ends as the right words, or as a warning."""

import json
import re

import numpy as np
import pytest
from benchmarks.grid_clips import REFERENCE_TEXT, concatenate_recordings, read_recordings
from media_files import RATE

from speechread import Arrays, Recognizer
from speechread.features.audio.noise import add_noise
from speechread.search.beam_search import BeamSearch


@pytest.fixture(scope="module")
def recordings(real_data):
    return read_recordings(real_data, 60)[::5]


@pytest.fixture(scope="module")
def demo_clips(demo_recordings):
    return list(demo_recordings.values())[:8]  # one speaker


def read_note_times(transcript, fragment):
    (note,) = (note for note in transcript.notes if fragment in note)
    return [float(time) for time in re.search(r"([\d.]+)-([\d.]+) s", note).groups()]


def count_errors(recognizer, recordings, streams=None):
    return sum(recording.count_errors(recognizer.transcribe(recording.arrays, streams)) for recording in recordings)


def dub(recordings):
    return [recording._replace(frames=recordings[index - 3].frames) for index, recording in enumerate(recordings)]


def test_muted_sentence_is_read_from_video(recognizer, real_data):
    transcript = recognizer.transcribe(real_data / "recordings/mic-drops-out.mp4")
    assert len(transcript.words) == 18
    assert transcript.text.split()[6:9] == ["bin", "green", "with"]
    assert read_note_times(transcript, "video alone") == pytest.approx([3.6, 4.9], abs=0.3)


def test_false_start_is_left_out_with_warning(recognizer, real_data):
    transcript = recognizer.transcribe(real_data / "recordings/false-start.wav")
    assert transcript.text == "set red with v two please"
    assert transcript.is_complete
    assert read_note_times(transcript, "'bin blue at'") == pytest.approx([0.9, 1.5], abs=0.2)


def test_long_pause_is_outside_every_word(recognizer, real_data):
    transcript = recognizer.transcribe(real_data / "recordings/long-pause.wav", "audio")
    assert transcript.text == "lay white by f three soon"
    assert max(word.end - word.start for word in transcript.words) < 0.7
    assert transcript.notes == ()


def test_dub_in_noise_gives_the_words_of_the_audio(recognizer, real_data):
    path = real_data / "recordings/dub-0dB.mkv"
    transcript = recognizer.transcribe(path)
    assert transcript.text == recognizer.transcribe(path, "audio").text
    assert "does not match" in transcript.notes[0]


def test_correct_transcript_of_three_sentences_loses_no_word(recognizer, real_data):
    path = real_data / "recordings/three-sentences.mkv"
    text = path.with_suffix(".txt").read_text()
    for transcript in recognizer.transcribe(path), recognizer.align(path, text):
        assert transcript.text.split() == text.split()
        assert min(word.confidence for word in transcript.words) > 0.5
        assert transcript.notes == ()


def test_times_after_gap_and_speech_in_centre_channel(recognizer, real_data):
    assert recognizer.transcribe(real_data / "recordings/dropout.ts").words[6].start == pytest.approx(18.9, abs=0.1)
    transcript = recognizer.transcribe(real_data / "recordings/surround.mkv")
    assert (transcript.text, transcript.streams) == (REFERENCE_TEXT, ("audio", "video"))


@pytest.mark.parametrize("fault", ["muted", "room noise", "ended"])
def test_sentence_without_audio_is_read_from_video(recognizer, recordings, fault):
    for first, second in zip(recordings[:3], recordings[3:], strict=False):
        samples = {"muted": 0 * second.samples, "room noise": second.make_pause(3).samples, "ended": second.samples[:0]}
        recording = concatenate_recordings(first, second._replace(samples=samples[fault]))
        transcript = recognizer.transcribe(recording.arrays)
        assert len(transcript.words) == 12
        assert recording.count_errors(transcript) <= 2
        expected_times = [recording.words[6].start, recording.words[-1].end]
        assert read_note_times(transcript, "video alone") == pytest.approx(expected_times, abs=0.3)


def test_short_dropout_inside_sentence_is_read_from_video(recognizer, recordings):
    error_count = 0
    for recording in recordings:
        samples = recording.samples.copy()
        samples[round(recording.words[1].start * RATE) : round(recording.words[2].end * RATE)] = 0
        transcript = recognizer.transcribe(recording._replace(samples=samples).arrays)
        assert read_note_times(transcript, "video alone")[0] == pytest.approx(recording.words[1].start, abs=0.2)
        error_count += recording.count_errors(transcript)
    assert error_count <= 0.1 * 6 * len(recordings)


def test_explicit_offset_loses_no_video(recognizer, recordings):
    video = Arrays(frames=recordings[0].frames)
    assert recognizer.transcribe(video, offset=1.52).words[-1].end > 1.52 + recordings[0].words[-1].start
    assert "leaves out" in recognizer.transcribe(video, offset=-1.6).notes[0]


def test_grammar_with_loop_keeps_commands_before_a_break(grid_model, recordings, tmp_path, monkeypatch):
    monkeypatch.setattr("speechread.recognition.graph_cache.get_user_directory", lambda *_: tmp_path)
    slots = (f"({' | '.join(sorted({clip.words[index].text for clip in recordings}))})" for index in range(6))
    (tmp_path / "grammar.txt").write_text(f"({' '.join(slots)})+\n")
    recognizer = Recognizer.load(grid_model, grammar=tmp_path / "grammar.txt")
    paused = concatenate_recordings(*(clip.insert_pause(3, 1) for clip in recordings))
    cut_off = concatenate_recordings(*recordings[:3], recordings[3].cut(0, recordings[3].words[3].start))
    for recording in paused, cut_off:
        transcript = recognizer.transcribe(recording.arrays, "audio")
        assert recording.count_errors(transcript) <= 0.1 * len(recording.words)
        assert transcript.is_complete == (recording is paused)


def test_command_after_false_start_survives(recognizer, recordings):
    for index, recording in enumerate(recordings):
        other = recordings[index - 3]
        fragment = other.cut(0, other.words[1 + index % 4].start)
        restarted = concatenate_recordings(fragment, other.make_pause(0.5), recording.trim_silence())
        transcript = recognizer.transcribe(restarted.arrays)
        assert len(transcript.words) == 6
        assert recording.count_errors(transcript) <= 1


@pytest.mark.parametrize("pause_seconds", [0, 1])
def test_cut_off_command_is_marked_incomplete(recognizer, recordings, pause_seconds):
    transcripts = [
        recognizer.transcribe(
            concatenate_recordings(clip.cut(0, clip.words[4].start), clip.make_pause(pause_seconds)).arrays
        )
        for clip in recordings
    ]
    assert not any(transcript.is_complete for transcript in transcripts)
    assert all("incomplete" in " ".join(transcript.notes) for transcript in transcripts)
    assert sum(word.confidence >= 0.5 for transcript in transcripts for word in transcript.words[4:]) <= 1


@pytest.mark.parametrize("pause_seconds", [0, 1])
def test_missing_last_word_is_not_invented(recognizer, recordings, pause_seconds):
    for clip in recordings:
        recording = concatenate_recordings(clip.cut(0, clip.words[5].start), clip.make_pause(pause_seconds))
        assert all(word.confidence < 0.5 for word in recognizer.transcribe(recording.arrays, "audio").words[5:])


def test_long_pause_adds_few_errors(recognizer, recordings):
    paused = [recording.insert_pause(1 + index % 5, 3) for index, recording in enumerate(recordings)]
    assert count_errors(recognizer, paused) <= count_errors(recognizer, recordings) + 2


def test_long_pause_in_video_adds_no_sentence(recognizer, recordings):
    for recording in recordings:
        assert len(recognizer.transcribe(recording.insert_pause(5, 3).arrays, "video").words) == 6


def test_dubs_in_noise_have_the_errors_of_the_audio(recognizer, recordings):
    noisy = [
        clip._replace(samples=add_noise(clip.samples, RATE, f"0 {seed} white")) for seed, clip in enumerate(recordings)
    ]
    audio_errors = count_errors(recognizer, noisy, "audio")
    assert count_errors(recognizer, dub(noisy)) <= audio_errors + 2
    assert count_errors(recognizer, noisy) < audio_errors


def test_early_fusion_warns_of_dub(grid_work, recordings, speechread, tmp_path):
    model = tmp_path / "early.model"
    speechread("make-final-model", grid_work / "exp/graph", grid_work / "data/dev", grid_work / "exp/av-concat", model)
    recognizer = Recognizer.load(model)

    def count_warnings(clips):
        transcripts = [recognizer.transcribe(clip.arrays) for clip in clips]
        flagged = [transcript for transcript in transcripts if "does not match" in " ".join(transcript.notes)]
        assert all(word.confidence < 0.5 for transcript in flagged for word in transcript.words)
        return len(flagged)

    assert count_warnings(recordings) <= 1
    assert count_warnings(dub(recordings)) >= len(recordings) - 1


def test_isolated_words_warn_of_dub(words_work):
    recognizer = Recognizer.load(words_work / "exp/final.model")
    clip = recognizer.read_clip(words_work / "corpus/m2fdb/ab/ab_01_v.lcc")
    matched = recognizer.transcribe_clip(clip)
    assert matched.notes == ()
    clip.crops.images[:] = clip.crops.images[::-1].copy()  # the digits in reverse order
    dubbed = recognizer.transcribe_clip(clip)
    assert dubbed.text == matched.text
    assert "does not match" in dubbed.notes[-1]


def test_new_speaker_with_dropout_and_cut_off(demo_model, demo_clips):
    recognizer = Recognizer.load(demo_model)
    first, second = demo_clips[:2]
    recording = concatenate_recordings(first, second._replace(samples=0 * second.samples), first)
    transcript = recognizer.transcribe(recording.arrays)
    expected_times = [recording.words[len(first.words)].start, recording.words[-len(first.words) - 1].end]
    assert read_note_times(transcript, "video alone") == pytest.approx(expected_times, abs=0.4)
    assert all(recognizer.transcribe(clip.arrays).is_complete for clip in demo_clips)
    assert not any(recognizer.transcribe(clip.cut(0, clip.words[2].start).arrays).is_complete for clip in demo_clips)


def test_json_marks_completeness(demo_model, demo_recordings, speechread):
    result = speechread("transcribe", "--model", demo_model, "--format", "json", next(iter(demo_recordings)))
    assert json.loads(result.stdout)["is_complete"] is True


def test_each_frame_is_searched_at_most_twice(demo_model, demo_clips, monkeypatch):
    recognizer = Recognizer.load(demo_model)
    recording = concatenate_recordings(*demo_clips)
    frame_counts = []
    advance = BeamSearch.advance

    def count_and_advance(search, scores):
        is_phone_loop = len(search.hclg.graph.is_final) == 1  # the confidence's baseline, which finds no words
        frame_counts.append(0 if is_phone_loop else len(scores.frame_weights))
        advance(search, scores)

    monkeypatch.setattr(BeamSearch, "advance", count_and_advance)
    assert recognizer.transcribe(recording.arrays).words
    assert 1 < np.sum(frame_counts) / (100 * len(recording.samples) / RATE) <= 2
