"""The commands that use a final model, their output formats, and their equivalents in the Python API."""

import json
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pytest
from benchmarks.grid_clips import FPS, REFERENCE_TEXT, Recording, read_recordings
from media_files import RATE, write_media, write_wav

from speechread import Arrays, InputError, Recognizer
from speechread.io.datadir import Utterance, read_data_dir, write_data_dir
from speechread.io.media.audio import read_audio


class Case(NamedTuple):
    """A recipe run, a held-out clip with its text, and a held-out recording in memory."""

    work_directory: Path
    clip: Path
    text: str
    recording: Recording
    vocabulary_size: int
    min_alternative_count: int  # distinct word strings within the beam


@pytest.fixture(scope="module", params=["demo", "grid"])
def case(request):
    get_fixture = request.getfixturevalue
    if request.param == "grid":
        real_data = get_fixture("real_data")
        (recording,) = read_recordings(real_data, 1)
        return Case(get_fixture("grid_work"), real_data / "awkward/reference.mp4", REFERENCE_TEXT, recording, 51, 2)
    clip, recording = next(iter(get_fixture("demo_recordings").items()))
    return Case(get_fixture("demo_work"), clip, recording.text, recording, 268, 1)


@pytest.fixture(scope="module")
def model(case):
    return case.work_directory / "exp/final.model"


@pytest.fixture(scope="module")
def recognizer(model):
    return Recognizer.load(model)


@pytest.fixture(scope="module")
def clip(case):
    return case.clip


@pytest.fixture(scope="module")
def recording(case):
    return case.recording


def parse_textgrid(text):
    """Return each tier's labelled (start, end, label) intervals, and check that its intervals tile the duration."""
    duration = float(re.search(r"xmax = (.*)", text)[1])
    tiers = {}
    for tier_text in text.split('name = "')[1:]:
        matches = re.findall(r'xmin = (.*)\s+xmax = (.*)\s+text = "(.*)"', tier_text)
        intervals = [(float(start), float(end), label) for start, end, label in matches]
        starts, ends, _ = zip(*intervals, strict=True)
        assert [0, *ends] == [*starts, duration]
        tiers[tier_text.partition('"')[0]] = [(start, end, label) for start, end, label in intervals if label]
    return tiers


def test_every_format_has_same_words_and_times(case, clip, model, recognizer, speechread, tmp_path):
    for format_name in ("text", "json", "ctm", "srt", "vtt", "textgrid"):
        options = ("--format", format_name, "--n-best", 3, "--output-dir", tmp_path)
        speechread("transcribe", "--model", model, *options, clip)
    outputs = {path.suffix: path.read_text() for path in tmp_path.iterdir()}
    words = [(word.start, word.end, word.text) for word in recognizer.transcribe(clip).words]
    assert outputs[".txt"] == f"{case.text}\n"
    record = json.loads(outputs[".json"])
    assert [(word["start"], word["end"], word["text"]) for word in record["words"]] == words
    alternatives = [alternative["text"] for alternative in record["alternatives"]]
    assert len(set(alternatives)) == len(alternatives) >= case.min_alternative_count
    assert alternatives[0] == case.text
    ctm_rows = [line.split() for line in outputs[".ctm"].splitlines()]
    assert [(float(row[2]), round(float(row[2]) + float(row[3]), 2), row[4]) for row in ctm_rows] == words
    start, end = (f"00:00:{time:06.3f}".replace(".", ",") for time in (words[0][0], words[-1][1]))
    assert outputs[".srt"] == f"1\n{start} --> {end}\n{case.text}\n\n"
    assert outputs[".vtt"] == f"WEBVTT\n\n{start} --> {end}\n{case.text}\n\n".replace(",", ".")
    assert parse_textgrid(outputs[".TextGrid"])["words"] == words


@pytest.mark.parametrize("format_name", ["srt", "vtt", "textgrid"])
def test_single_recording_format_needs_output_dir_for_several_files(clip, model, speechread, format_name):
    result = speechread("transcribe", "--model", model, "--format", format_name, clip, clip, fails=True)
    assert not result.stdout
    assert "--output-dir" in result.stderr


def test_align_reads_transcript_beside_each_file(case, clip, model, speechread, tmp_path):
    clips = [shutil.copy(clip, tmp_path / f"{name}.mp4") for name in ("missing", "oov", "valid")]
    formatted_text = "\ufeff{} {}, {}\r\n{}.\r\n".format(*case.text.title().split(" ", 3))
    (tmp_path / "valid.txt").write_bytes(formatted_text.encode())
    (tmp_path / "oov.txt").write_text("two ночь")
    result = speechread("align", "--model", model, "--output-dir", tmp_path, *clips, fails=True)
    missing_error, oov_error = result.stderr.splitlines()
    assert re.search(r"missing\.mp4: .*no transcript", missing_error)
    assert re.search(r"lexicon.*ночь", oov_error)
    tiers = parse_textgrid((tmp_path / "valid.TextGrid").read_text())
    assert list(tiers) == ["words", "phones", "lips"]
    assert " ".join(word for _, _, word in tiers["words"]) == " ".join(formatted_text[1:].split())
    audio_starts = [start for start, _, phone in tiers["phones"] if phone != "SIL"]
    video_starts = [start for start, _, phone in tiers["lips"] if phone != "SIL"]
    assert {start for start, _, _ in tiers["words"]} <= set(audio_starts)
    assert np.median(np.abs(np.subtract(audio_starts, video_starts))) < 0.04
    speechread("transcribe", "--model", model, "--output-dir", tmp_path, clips[1], fails=True)
    assert (tmp_path / "oov.txt").read_text() == "two ночь"


def test_align_mirrors_corpus_directory(case, model, speechread, tmp_path):
    corpus = tmp_path / "corpus"
    transcripts = {"anna/one.lab": case.text, "ben/day 2/one.srt": f"1\n00:00:00,000 --> 00:00:03,000\n{case.text}\n"}
    for name, text in {**transcripts, "ben/wrong.txt": "[music]"}.items():
        (corpus / name).parent.mkdir(parents=True, exist_ok=True)
        (corpus / name).write_text(text)
        write_wav((corpus / name).with_suffix(".wav"), read_audio(case.clip, RATE))
    output = tmp_path / "out"
    result = speechread("align", "--model", model, "--streams", "audio", "--output-dir", output, corpus, fails=True)
    assert re.search(r"wrong\.wav: the transcript has no words", result.stderr)
    paths = sorted(output.rglob("*.TextGrid"))
    assert [str(path.relative_to(output)) for path in paths] == ["anna/one.TextGrid", "ben/day 2/one.TextGrid"]
    for path in paths:
        assert [word for _, _, word in parse_textgrid(path.read_text())["words"]] == case.text.split()
    colliding_paths = corpus / "anna/one.wav", corpus / "ben/day 2/one.wav"
    assert "same name" in speechread("align", "--output-dir", output, *colliding_paths, fails=True).stderr


def test_model_without_graph_aligns_but_does_not_transcribe(case, clip, speechread):
    monophone_model = case.work_directory / "exp/mono/final.mdl"
    ctm = speechread("align", "--model", monophone_model, "--text", case.text, "--format", "ctm", clip).stdout
    assert [len(line.split()) for line in ctm.splitlines()] == [6] * len(case.text.split())
    assert "no decoding graph" in speechread("transcribe", "--model", monophone_model, clip, fails=True).stderr


@pytest.mark.parametrize(
    ("path", "finished", "streams"), [("exp/mono", "no;", "audio"), ("exp/final.model", "yes", "audio video")]
)
def test_info_describes_model(case, speechread, path, finished, streams):
    lines = speechread("info", case.work_directory / path).stdout.splitlines()
    fields = {line[:18].strip(): line[18:] for line in lines}
    assert fields["finished"].startswith(finished)
    assert fields["streams"] == streams
    assert fields["words"].startswith(f"{case.vocabulary_size}:")


def test_arrays_accept_int16_stereo_and_rgb_and_reject_invalid_shapes(recording, recognizer):
    stereo_samples = np.repeat(np.round(recording.samples * 32767).astype(np.int16)[:, None], 2, axis=1)
    rgb_frames = (np.dstack([frame] * 3) for frame in recording.frames)
    assert recognizer.transcribe(Arrays(stereo_samples, RATE, rgb_frames)).text == recording.text
    for invalid in (Arrays(), Arrays(stereo_samples.T), Arrays(frames=np.zeros((3, 9, 9))), Arrays(stereo_samples, 0)):
        with pytest.raises(InputError):
            recognizer.transcribe(invalid)


def test_preview_has_mouth_box_caption_and_audio(clip, recording, model, speechread, tmp_path):
    output_path = tmp_path / "a preview.mp4"
    speechread("preview", "--model", model, clip, output_path)
    with av.open(output_path) as container:
        frames = [frame.to_ndarray(format="rgb24").astype(np.int16) for frame in container.decode(video=0)]
    height, width = recording.frames[0].shape
    scale = frames[0].shape[1] / width
    images, captions = np.split(np.array(frames), [round(scale * height)], axis=1)
    assert len(frames) == len(recording.frames)
    assert captions[0, 8:].max() < 30
    assert captions[30, 8:].max() > 200
    box_rows, box_columns = np.nonzero(images[30, :, :, 1] - images[30, :, :, 0] > 80)  # the green pixels
    box_center = [(indices.min() + indices.max()) / 2 / scale for indices in (box_columns, box_rows)]
    mouth_row = speechread("find-mouth", clip).stdout.splitlines()[31].split("\t")
    assert box_center == pytest.approx([float(value) for value in mouth_row[3:5]], abs=3)
    assert np.corrcoef(*(read_audio(path, RATE)[:24000] for path in (clip, output_path)))[0, 1] > 0.9
    assert "clip itself" in speechread("preview", "--model", model, output_path, output_path, fails=True).stderr


@pytest.mark.parametrize("missing_field", ["samples", "frames"])
def test_preview_accepts_arrays_with_one_stream(recording, recognizer, tmp_path, missing_field):
    arrays = Arrays(**{"samples": recording.samples, "frames": iter(recording.frames), missing_field: None})
    assert recognizer.preview(arrays, tmp_path / "out.mkv", recording.text).text == recording.text
    with av.open(tmp_path / "out.mkv") as container:
        assert sum(1 for _ in container.decode(video=0)) == pytest.approx(len(recording.frames), abs=1)


def test_estimate_offset_output_is_valid_reco2offset(recording, model, recognizer, speechread, tmp_path):
    timed_frames = [(index / FPS, frame) for index, frame in enumerate(recording.cut(0.32).frames)]
    video_path = write_media(tmp_path / "v.mkv", timed_frames)
    audio_path = write_wav(tmp_path / "s.wav", recording.samples)
    data_directory = tmp_path / "data"
    write_data_dir(
        data_directory, [Utterance("a-1", "a", ("x",), "a-1", str(audio_path), str(video_path), video_offset=-0.5)]
    )
    table = speechread("estimate-offset", "--model", model, data_directory).stdout
    (data_directory / "reco2offset").write_text(table)
    (utterance,) = read_data_dir(data_directory)
    assert utterance.video_offset == pytest.approx(0.32, abs=0.041)
    aligned_words = recognizer.align(utterance, recording.text, "video").words
    assert aligned_words[3].start == pytest.approx(recording.words[3].start, abs=0.1)
    assert "no video track" in speechread("estimate-offset", audio_path, fails=True).stderr
