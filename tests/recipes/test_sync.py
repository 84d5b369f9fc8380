"""The GRID model on clips with an offset, dubbed audio, rotated video, several faces, or several audio tracks."""

import json
import re
import shutil

import cv2
import numpy as np
import pytest
from benchmarks.grid_clips import FPS, REFERENCE_TEXT, concatenate_recordings, read_recordings
from media_files import RATE, write_media, write_wav

from speechread import Arrays, InputError
from speechread.adapt.speaker_adaptation import AdaptationSettings
from speechread.evaluate.wer import count_word_errors
from speechread.features.audio.noise import add_noise
from speechread.io.datadir import Utterance, write_data_dir
from speechread.io.tables import read_table

BOTH_STREAMS = ["audio", "video"]
MISMATCH_WARNING = "does not match"
OFFSETS = {"sound-200ms-early": -0.2, "sound-400ms-late": 0.4}
FAULTS = [*OFFSETS, "other-sentence-on-the-lips", "second-track", "dark", "sideways-no-tag", "larger-listener"]


@pytest.fixture(scope="module")
def paths(real_data):
    return {path.stem: path for path in (real_data / "faults").iterdir()}


@pytest.fixture(scope="module")
def records(paths, grid_model, speechread):
    """The JSON record of each file in FAULTS."""
    result = speechread("transcribe", "--model", grid_model, "--format", "json", *(paths[name] for name in FAULTS))
    records = dict(zip(FAULTS, map(json.loads, result.stdout.splitlines()), strict=True))
    assert all(note in result.stderr for record in records.values() for note in record["notes"])
    return records


@pytest.fixture(scope="module")
def recordings(real_data):
    return read_recordings(real_data, 8)


@pytest.mark.parametrize("name", FAULTS)
def test_faulty_clip_gives_reference_text(records, name):
    assert records[name]["text"] == REFERENCE_TEXT


@pytest.mark.parametrize("name", OFFSETS)
def test_offset_is_corrected_and_reported(records, name):
    record = records[name]
    assert record["streams"] == BOTH_STREAMS
    assert record["offset"] == pytest.approx(OFFSETS[name], abs=0.03)
    assert f"{abs(record['offset']):.2f} s {name.split('-')[-1]}" in record["notes"][0]


@pytest.mark.parametrize("name", OFFSETS)
def test_explicit_offset_is_used_without_warning(paths, recognizer, name):
    transcript = recognizer.transcribe(paths[name], offset=OFFSETS[name])
    assert transcript.text == REFERENCE_TEXT
    assert list(transcript.streams) == BOTH_STREAMS
    assert transcript.offset == OFFSETS[name]
    assert transcript.notes == ()
    assert recognizer.transcribe(paths[name], offset=0).offset == 0


@pytest.mark.parametrize("name", OFFSETS)
def test_align_corrects_offset(paths, recognizer, name):
    alignment = recognizer.align(paths[name], REFERENCE_TEXT)
    audio_starts = [phone.start for phone in alignment.phones if phone.text != "SIL"]
    video_starts = [phone.start for phone in alignment.lip_phones if phone.text != "SIL"]
    assert alignment.offset == pytest.approx(OFFSETS[name], abs=0.03)
    assert np.median(np.abs(np.subtract(audio_starts, video_starts))) < 0.05


def test_mismatched_video_is_discarded(records, paths, recognizer):
    name = "other-sentence-on-the-lips"
    assert records[name]["streams"] == ["audio"]
    (note,) = records[name]["notes"]
    assert note.startswith(f"{paths[name]}: ")
    assert MISMATCH_WARNING in note
    alignment = recognizer.align(paths[name], REFERENCE_TEXT)
    assert not alignment.lip_phones
    assert alignment.notes == (note,)


@pytest.mark.parametrize("name", ["sideways-no-tag", "larger-listener"])
def test_speaking_mouth_is_found(records, paths, recognizer, real_data, name):
    assert records[name]["streams"] == BOTH_STREAMS
    assert records[name]["notes"] == []
    hypothesis = recognizer.transcribe(paths[name], "video").text
    baseline_hypothesis = recognizer.transcribe(real_data / "awkward/reference.mp4", "video").text
    max_errors = 0 if baseline_hypothesis == REFERENCE_TEXT else 1
    assert count_word_errors(REFERENCE_TEXT.split(), hypothesis.split()) <= max_errors


def test_audio_track_with_speech_is_selected(records, paths, grid_model, recognizer, speechread):
    path = paths["second-track"]
    assert records["second-track"]["streams"] == BOTH_STREAMS
    (note,) = records["second-track"]["notes"]
    assert re.match(f"{re.escape(str(path))}: .*track 1 .*no speech.*track 2", note)
    result = speechread("transcribe", "--model", grid_model, "--format", "json", "--audio-track", 1, path)
    assert json.loads(result.stdout)["streams"] == ["video"]
    assert str(path) in result.stderr
    assert recognizer.transcribe(path, audio_track=2).notes == ()
    with pytest.raises(InputError, match="track 3"):
        recognizer.transcribe(path, audio_track=3)


@pytest.mark.parametrize("offset", [float("nan"), 60, -60])
def test_invalid_offset_is_rejected(recordings, recognizer, offset):
    with pytest.raises(InputError, match="offset"):
        recognizer.transcribe(recordings[0].arrays, offset=offset)


@pytest.mark.parametrize("offset", [-0.48, 0.16])
def test_offset_is_corrected_in_loud_noise(recordings, recognizer, offset):
    def transcribe_in_noise(recording):
        return recognizer.transcribe(Arrays(add_noise(recording.samples, RATE, "0 1 white"), RATE, recording.frames))

    synchronous = concatenate_recordings(*recordings[:6])
    transcript = transcribe_in_noise(synchronous.delay_audio(offset, recordings[0]))
    assert transcript.offset == pytest.approx(offset, abs=0.041)
    assert synchronous.count_errors(transcript) <= synchronous.count_errors(transcribe_in_noise(synchronous)) + 1


def test_video_is_discarded_only_for_dubbed_sentence(recordings, recognizer):
    dubbed = recordings[1]._replace(frames=recordings[5].frames)
    recording = concatenate_recordings(recordings[0], dubbed, recordings[2])
    transcript = recognizer.transcribe(recording.arrays)
    assert recording.count_errors(transcript) <= 1
    assert MISMATCH_WARNING in transcript.notes[-1]
    assert "1 of 3" in transcript.notes[-1]


def test_video_is_kept_with_competing_voice(recordings, recognizer):
    interference = recordings[7].samples[::-1]
    transcripts = [
        recognizer.transcribe(Arrays(recording.samples + interference, RATE, recording.frames))
        for recording in recordings[:6]
    ]
    assert (
        sum(list(transcript.streams) == BOTH_STREAMS and abs(transcript.offset) < 0.15 for transcript in transcripts)
        >= 5
    )


def test_tracking_follows_speaker_turns(recordings, recognizer):
    left = concatenate_recordings(recordings[0], recordings[0].make_pause(3), recordings[2])
    right = concatenate_recordings(recordings[1].make_pause(3), recordings[1], recordings[1].make_pause(3))
    small_frames = (np.pad(cv2.resize(frame, (288, 230)), [(29, 29), (0, 0)], "edge") for frame in right.frames)
    transcript = recognizer.transcribe(Arrays(frames=map(np.hstack, zip(left.frames, small_frames, strict=False))))
    assert concatenate_recordings(*recordings[:3]).count_errors(transcript) <= 3


def test_adaptation_corrects_offset(recordings, recognizer, caplog):
    clips = [recording.delay_audio(0.32).arrays for recording in recordings[:2]]
    recognizer.adapt(clips, [recordings[0].text, None], AdaptationSettings(noisy_copies=False))
    reported_offsets = [float(seconds) for seconds in re.findall(r"(\S+) s late", caplog.text)]
    assert reported_offsets == pytest.approx([0.32] * 2, abs=0.041)


def test_corpus_offsets_are_corrected(recordings, grid_work, grid_model, recognizer, speechread, tmp_path):
    """Speaker b has an offset. `track-mouths` corrects it unless there is a reco2offset, and then `decode` does."""
    utterances = []
    for index, recording in enumerate(recordings):
        speaker = "ab"[index // 4]
        key = f"{speaker}-{index}"
        samples = recording.delay_audio(0.24).samples if speaker == "b" else recording.samples
        timed_frames = [(frame_index / FPS, frame) for frame_index, frame in enumerate(recording.frames)]
        audio_path = write_wav(tmp_path / f"{key}.wav", samples)
        video_path = write_media(tmp_path / f"{key}.avi", timed_frames)
        utterances.append(Utterance(key, speaker, tuple(recording.text.split()), key, str(audio_path), str(video_path)))
    estimated_directory = tmp_path / "estimated"
    write_data_dir(estimated_directory, utterances)
    declared_directory = shutil.copytree(estimated_directory, tmp_path / "declared")
    (declared_directory / "reco2offset").write_text("b-4 0\n")

    assert "4 of 8 utterances" in speechread("track-mouths", estimated_directory, declared_directory).stderr
    offsets = {key: float(value) for key, value in read_table(estimated_directory / "mouths/utt2offset").items()}
    assert offsets == pytest.approx({utterance.id: 0.24 for utterance in utterances[4:]}, abs=0.05)
    assert not read_table(declared_directory / "mouths/utt2offset")
    assert (declared_directory / "reco2offset").read_text() == "b-4 0\n"

    for stream in BOTH_STREAMS:
        speechread("make-features", "--like", grid_work / "data/train", "--stream", stream, declared_directory)
    speechread("decode", shutil.copy(grid_model, tmp_path), declared_directory, tmp_path / "decode")
    hypotheses = read_table(tmp_path / "decode/declared/final/clean/hyp")
    assert hypotheses == {utterance.id: recognizer.transcribe(utterance).text for utterance in utterances}
    assert sum(count_word_errors(utterance.words, hypotheses[utterance.id].split()) for utterance in utterances) <= 2
