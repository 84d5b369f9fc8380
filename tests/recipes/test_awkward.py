"""The GRID model on one clip in many encodings, on damaged corpus files, and on files that are not media."""

import json
import shutil

import numpy as np
import pytest
from benchmarks.grid_clips import REFERENCE_TEXT

EQUIVALENT_ENCODINGS = [
    *("reference", "rotation-tag", "50fps", "ntsc-48k-stereo", "variable-rate", "interlaced", "1080p-off-centre"),
    *("non-square-pixels", "10-bit", "browser", "audio-starts-late", "quiet", "right-channel-only"),
]
# For each file: the stream that remains, and a fragment of the warning.
SINGLE_STREAM_FILES = {
    "no-audio-track": ("video", "no audio track"),
    "muted": ("video", "is muted"),
    "audio-only": ("audio", "no video track"),
    "lens-covered": ("audio", "no mouth"),
}
DAMAGED_FILE_TEXTS = {
    "lrarzn": "lay red at r zero now",
    "pbio7a": "place blue in o seven again",
    "sgib8n": "set green in b eight now",
    "sbbbzp": "set blue by b zero please",
}
INVALID_FILE_ERRORS = {"bad-cut-short": "truncated", "bad-empty": "empty", "bad-text": "or image file"}


@pytest.fixture(scope="module")
def paths(real_data):
    return {path.stem: path for path in sorted((real_data / "awkward").iterdir())}


@pytest.fixture(scope="module")
def transcribe_result(paths, grid_model, speechread):
    return speechread("transcribe", "--model", grid_model, "--format", "json", *paths.values(), fails=True)


@pytest.fixture(scope="module")
def records(paths, transcribe_result):
    """The JSON record of each valid file."""
    valid_names = [name for name in paths if name not in INVALID_FILE_ERRORS]
    records = dict(zip(valid_names, map(json.loads, transcribe_result.stdout.splitlines()), strict=True))
    assert all(record["file"] == str(paths[name]) for name, record in records.items())
    return records


@pytest.fixture(scope="module")
def messages(paths, transcribe_result):
    """The lines on standard error that name each file, without its path."""
    lines = transcribe_result.stderr.splitlines()
    return {name: [line.replace(str(path), "") for line in lines if str(path) in line] for name, path in paths.items()}


def get_word_times(record):
    return np.array([(word["start"], word["end"]) for word in record["words"]])


@pytest.mark.parametrize("name", EQUIVALENT_ENCODINGS)
def test_encoding_does_not_change_words_or_times(records, messages, name):
    assert records[name]["text"] == REFERENCE_TEXT
    assert records[name]["streams"] == ["audio", "video"]
    assert messages[name] == []
    assert np.abs(get_word_times(records[name]) - get_word_times(records["reference"])).max() <= 0.0601


@pytest.mark.parametrize("name", SINGLE_STREAM_FILES)
def test_missing_stream_falls_back_with_warning(records, messages, paths, recognizer, name):
    stream, fragment = SINGLE_STREAM_FILES[name]
    assert records[name]["streams"] == [stream]
    assert records[name]["text"] == recognizer.transcribe(paths["reference"], stream).text != ""
    (message,) = messages[name]
    assert fragment in message


@pytest.mark.parametrize("name", DAMAGED_FILE_TEXTS)
def test_damaged_corpus_file_is_transcribed(records, name):
    assert records[name]["text"] == DAMAGED_FILE_TEXTS[name]


@pytest.mark.parametrize("name", INVALID_FILE_ERRORS)
def test_invalid_file_gives_one_error_line(messages, name):
    (message,) = messages[name]
    assert INVALID_FILE_ERRORS[name] in message


def test_file_names_may_contain_special_characters(paths, grid_model, speechread, tmp_path):
    clips = [shutil.copy(paths["reference"], tmp_path / name) for name in ("Zoë's clip 1.mp4", "口 $(x) %d:1.MP4")]
    text = speechread("transcribe", "--model", grid_model, *clips).stdout
    assert text == "".join(f"{clip}\t{REFERENCE_TEXT}\n" for clip in clips)
    ctm = speechread("transcribe", "--model", grid_model, "--format", "ctm", *clips).stdout
    assert [len(line.split()) for line in ctm.splitlines()] == [6] * 12
