import subprocess
import sys
import wave
from pathlib import Path

import av
import numpy as np
import pytest

import demo
from demo import digits
from demo.digits import DigitSettings, generate_digit_corpus
from demo.sentences import SentenceSettings, generate_sentence_corpus
from speechread.errors import InputError
from speechread.io.datadir import read_data_dir
from speechread.parallel.executor import LocalExecutor

ONE_SHOT = DigitSettings(speakers=1, shots=1)
TINY_SETTINGS = SentenceSettings(2, 1, 1, 2, 1, 20)


def read_rows(path):
    return [line.split() for line in path.read_text().splitlines()]


@pytest.fixture
def digit_corpus(tmp_path):
    generate_digit_corpus(tmp_path, ONE_SHOT, LocalExecutor())
    return tmp_path


def test_digits_have_m2vts_format_and_pauses(digit_corpus):
    frames = np.fromfile(digit_corpus / "m2fdb/aa/aa_01_v.lcc", np.uint8).reshape(-1, 200200)
    samples = np.fromfile(digit_corpus / "m2fdb/aa/aa_01_v.raw", "<u2") - 32768.0
    assert len(samples) == 1920 * len(frames)
    assert len(read_rows(digit_corpus / "truth/mouths.tsv")) == 1 + len(frames)
    words = read_rows(digit_corpus / "truth/digits.ctm")
    assert " ".join(row[4] for row in words) == "zero one two three four five six seven eight nine"
    for _, _, start, duration, _ in words:
        start_index = int(float(start) * 48000)
        end_index = int((float(start) + float(duration)) * 48000)
        assert samples[start_index:end_index].std() > 5 * samples[end_index + 1500 : end_index + 3500].std()


@pytest.mark.full
def test_parallel_command_gives_identical_bytes_and_logs_notice(digit_corpus, tmp_path_factory):
    parallel_corpus = tmp_path_factory.mktemp("with space")
    command = [sys.executable, "-m", "demo", "digits", "--speakers", "2", "--shots", "1", "--nj", "2", parallel_corpus]
    result = subprocess.run(command, cwd=Path(demo.__file__).parents[1], capture_output=True, text=True, check=True)
    assert "synthetic" in result.stderr
    for file in (digit_corpus / "m2fdb/aa").iterdir():
        assert file.read_bytes() == (parallel_corpus / file.relative_to(digit_corpus)).read_bytes()


def test_corpus_is_regenerated_only_when_stale(digit_corpus):
    audio = digit_corpus / "m2fdb/aa/aa_01_v.raw"
    mtime = audio.stat().st_mtime_ns
    content = audio.read_bytes()
    generate_digit_corpus(digit_corpus, ONE_SHOT, LocalExecutor())
    assert audio.stat().st_mtime_ns == mtime
    audio.unlink()
    generate_digit_corpus(digit_corpus, ONE_SHOT, LocalExecutor())
    assert audio.read_bytes() == content
    generate_digit_corpus(digit_corpus, DigitSettings(1, 1, seed=1), LocalExecutor())
    assert audio.read_bytes() != content


def test_interrupted_run_leaves_no_partial_corpus(digit_corpus, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(digits, "format_ctm_line", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            generate_digit_corpus(digit_corpus, DigitSettings(1, 2), LocalExecutor())
    assert not list(digit_corpus.rglob("*.lcc"))
    generate_digit_corpus(digit_corpus, DigitSettings(1, 2), LocalExecutor())
    assert len(list(digit_corpus.rglob("*.lcc"))) == 2


def test_non_empty_directory_is_rejected(tmp_path):
    (tmp_path / "m2fdb").mkdir()
    with pytest.raises(InputError, match="not empty"):
        generate_digit_corpus(tmp_path, ONE_SHOT, LocalExecutor())
    assert [path.name for path in tmp_path.iterdir()] == ["m2fdb"]


def test_user_recording_is_not_deleted(digit_corpus):
    user_file = digit_corpus / "m2fdb/aa/aa_02_v.raw"
    user_file.write_bytes(b"mine")
    with pytest.raises(InputError, match=user_file.name):
        generate_digit_corpus(digit_corpus, ONE_SHOT, LocalExecutor())
    assert user_file.read_bytes() == b"mine"


def test_sentence_views_share_ids_and_end_with_audio(tmp_path):
    generate_sentence_corpus(tmp_path, TINY_SETTINGS, LocalExecutor())
    lexicon = {word: phones for word, *phones in read_rows(tmp_path / "lexicon.txt")}
    phone_rows = read_rows(tmp_path / "truth/phones_sound.ctm")
    speakers = []
    for name in ("train", "dev", "test"):
        reference = read_data_dir(tmp_path / f"{name}_00")
        speakers += {utterance.speaker for utterance in reference}
        for utterance in reference:
            phones = [row[4] for row in phone_rows if row[0] == utterance.id and row[4] != "SIL"]
            assert phones == [phone for word in utterance.words for phone in lexicon[word]]
        for directory in tmp_path.glob(f"{name}_*"):
            utterances = read_data_dir(directory)
            view = directory.name.split("_")[1]
            assert [(utterance.id, utterance.words) for utterance in utterances] == [
                (utterance.id, utterance.words) for utterance in reference
            ]
            truth = (tmp_path / f"truth/mouths_{view}.tsv").read_text()
            for utterance in utterances:
                with av.open(utterance.video) as video, wave.open(utterance.audio) as audio:
                    times = [frame.time for frame in video.decode()]
                    assert utterance.video_offset + times[-1] + 0.04 == pytest.approx(
                        audio.getnframes() / 16000, abs=0.021
                    )
                assert truth.count(utterance.video) == len(times)
    assert len(speakers) == len(set(speakers)) == 4
    assert len(list(tmp_path.glob("*/video.scp"))) == 18

    features = tmp_path / "train_00/feats.scp"
    features.write_text("added later")
    generate_sentence_corpus(tmp_path, SentenceSettings(1, 1, 1, 1, 1, 20), LocalExecutor())
    assert features.exists()
    assert len(list(tmp_path.glob("media/*/*.mp4"))) == 9
