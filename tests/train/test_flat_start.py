"""The first alignment and its check against voice activity, on synthetic word lists with known times."""

from dataclasses import replace

import numpy as np
import pytest
from generated_speech import LANG, LEXICON, run_chain

from speechread.features.transforms import Features
from speechread.io.archive import read_array, read_scp, write_ark, write_scp
from speechread.io.datadir import Utterance, get_stream_dir, read_data_dir, write_data_dir
from speechread.io.tables import read_table
from speechread.model.model_file import read_system
from speechread.search.alignment import Alignment
from speechread.train.feature_activity import detect_feature_activity
from speechread.train.word_segmentation import estimate_word_spans

WORDS = ("cad", "ab", "dc", "ba", "cad", "ba", "dc", "ab", "dc", "ab", "cad", "ba")  # no phone is doubled
DIMS = 8
PHONE_MEANS = dict(zip("abcd", np.random.default_rng(0).normal(2, 3, (4, DIMS)), strict=True))
FRAME_SHIFTS = {"audio": 0.01, "video": 0.04}


def generate_word_list(rng, frame_shift, pause_probability=0.8, noise=0.5):
    """Return the frames of WORDS after a long lead-in, with uneven pauses and clicks, and the [words, 2] times."""
    chunks = [np.zeros((round(rng.uniform(2, 4) / frame_shift), DIMS))]
    times = []
    for word in WORDS:
        start = sum(map(len, chunks)) * frame_shift
        means = [PHONE_MEANS[phone] for phone in LEXICON[word][0]]
        chunks.append(np.repeat(means, np.rint(rng.uniform(0.1, 0.2, len(means)) / frame_shift).astype(int), axis=0))
        times.append((start, sum(map(len, chunks)) * frame_shift))
        if rng.random() < pause_probability:
            chunks.append(np.zeros((round(rng.uniform(0.4, 2) / frame_shift), DIMS)))
            chunks[-1][len(chunks[-1]) // 2] = rng.normal(0, 5, DIMS) * (rng.random() < 0.3)
    frames = np.concatenate(chunks)
    return (frames + rng.normal(0, noise, frames.shape)).astype(np.float32), np.array(times)


def write_word_lists(directory, stream, **options):
    """Write the data directory `train` and the `lang`, and return the true word times by utterance id."""
    rng = np.random.default_rng(0)
    recordings = {f"u{index}": generate_word_list(rng, FRAME_SHIFTS[stream], **options) for index in range(6)}
    write_data_dir(directory / "train", [Utterance(key, "s", WORDS, key) for key in recordings])
    feature_directory = get_stream_dir(directory / "train", stream)
    matrices = ((key, frames) for key, (frames, _) in recordings.items())
    write_scp(feature_directory / "feats.scp", write_ark(feature_directory, "feats", matrices))
    (feature_directory / "frame_shift").write_text(f"{FRAME_SHIFTS[stream]}\n")
    LANG.write(directory / "lang")
    return {key: times for key, (_, times) in recordings.items()}


def write_word_times(data_directory, times):
    utterances = read_data_dir(data_directory)
    write_data_dir(data_directory, [replace(utt, word_times=tuple(times[utt.id].tolist())) for utt in utterances])


def train_and_align(speechread, directory, options=""):
    """Return the aligned [utterances, words, 2] times."""
    commands = f"""train-mono --nj 1 --totgauss 30 {options} @train @lang @exp/mono
        + align-si --nj 1 @train @lang @exp/mono @exp/ali + find-bad-utts --nj 1 @train @exp/ali @exp/bad_utts"""
    run_chain(speechread, directory, commands)
    entries = read_scp(directory / "exp/ali/ali.scp").values()
    return 0.01 * np.array([Alignment(read_array(entry)).get_word_spans() for entry in entries])


@pytest.mark.parametrize(
    ("stream", "options"),
    [
        ("audio", {}),
        ("video", {}),
        ("audio", {"noise": 2}),
        ("audio", {"pause_probability": 0.2}),
        ("audio", {"pause_probability": 0}),
    ],
)
def test_flat_start_aligns_words_where_they_were_spoken(speechread, tmp_path, stream, options):
    expected = np.array(list(write_word_lists(tmp_path, stream, **options).values()))
    actual = train_and_align(speechread, tmp_path, f"--stream {stream}")
    assert np.mean(np.abs(actual - expected).max(axis=2) < 0.12) > 0.95
    assert not read_table(tmp_path / "exp/bad_utts/misaligned")


@pytest.mark.parametrize("silent_seconds", [0.1, 30])
def test_leading_digital_silence_is_not_speech(silent_seconds):
    """A plug-in's features of digital silence may be far from those of a pause."""
    frames, times = generate_word_list(np.random.default_rng(1), 0.01, pause_probability=1)
    silence = Features(np.full((round(100 * silent_seconds), DIMS), -30), np.full(round(100 * silent_seconds), 0.005))
    features = Features.concatenate([silence, Features(frames, np.ones(len(frames)))])
    spans = estimate_word_spans(detect_feature_activity(features, 0.01).weights, 0.01, list(map(len, WORDS)))
    np.testing.assert_allclose(spans, times + silent_seconds, atol=0.12)


def test_word_spans_follow_pauses_of_long_recording_with_more_runs_than_words():
    period = np.repeat([0, 1, 0, 1, 0, 1, 0], [100, 20, 4, 20, 60, 4, 32])  # a word with a stop closure, and a click
    spans = estimate_word_spans(np.tile(period, 200), 0.01, [4] * 200)
    np.testing.assert_allclose(spans, 2.4 * np.arange(200)[:, None] + [1, 1.44], atol=0.05)


@pytest.mark.parametrize("frame_count", [1, 3, 300])
def test_constant_features_give_ordered_spans(frame_count):
    activity = detect_feature_activity(Features(np.ones((frame_count, DIMS)), np.ones(frame_count)), 0.01)
    spans = estimate_word_spans(activity.weights, 0.01, [3, 2, 3])
    assert (np.diff(np.r_[0, spans.ravel(), 0.01 * frame_count]) >= 0).all()


def test_training_starts_from_word_times(speechread, tmp_path):
    """After one iteration, the first alignment's durations can be read from the self-loop probabilities."""
    times = write_word_lists(tmp_path, "audio", pause_probability=1)
    write_word_times(tmp_path / "train", {key: spans[:, :1] + [0, 0.18] for key, spans in times.items()})
    run_chain(speechread, tmp_path, "train-mono --nj 1 --num-iters 1 @train @lang @mono")
    log_probs = read_system(tmp_path / "mono").am.transition_log_probs[LANG.base_phones.index("b")]
    assert np.sum(1 / np.exp(log_probs[1::2])) == pytest.approx(9, abs=0.3)  # frames: "b" is half of its words


def test_word_times_that_do_not_fit_recording_are_reported_and_not_used(speechread, tmp_path):
    times = write_word_lists(tmp_path, "audio")
    write_word_times(tmp_path / "train", {key: spans / 2 for key, spans in times.items()})
    actual = train_and_align(speechread, tmp_path)
    assert "times of 6 of 6 utterances disagree" in (tmp_path / "exp/mono/log/train-mono.log").read_text()
    np.testing.assert_allclose(actual, list(times.values()), atol=0.12)


def test_report_warns_when_all_alignments_are_wrong_alike(speechread, tmp_path):
    """The transcripts lack a third of the words, so no utterance is an outlier."""
    write_word_lists(tmp_path, "audio", pause_probability=1)
    write_data_dir(tmp_path / "train", [replace(utt, words=WORDS[:8]) for utt in read_data_dir(tmp_path / "train")])
    train_and_align(speechread, tmp_path)
    assert len(read_table(tmp_path / "exp/bad_utts/misaligned")) == 6
    speechread("report", tmp_path)
    assert "Alignments disagree with voice activity" in (tmp_path / "exp/report.html").read_text(encoding="utf-8")
