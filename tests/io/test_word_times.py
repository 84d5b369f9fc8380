"""Word times: importing them from each format, and carrying them in data directories."""

import wave

import pytest

from speechread.errors import InputError
from speechread.io.datadir import Utterance, read_data_dir, write_data_dir
from speechread.io.importing.corpus import import_clips
from speechread.io.importing.split_selection import SplitSettings

TIMES = ((0.5, 1.0), (2.0, 2.75))
LAB = "0 5000000 sil\n5000000 10000000 Zoé\n10000000 20000000 sp\n20000000 27500000 BOB -310.5\n"
ALIGN = "0 12500 sil\n12500 25000 zoé\n50000 68750 bob\n"
CTM = ";; comment\na 1 2.00 0.75 bob 0.9\na 1 0.50 0.50 zoé 1.0\nother 1 0 1 word\n"
TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

0|3|<exists>|2
"IntervalTier"|"phones"|0|3|1|0|3|"z"
"IntervalTier"|"words"|0|3|5|0|0.5|""|0.5|1|"Zoé"|1|2|""|2|2.75|"Bob."|2.75|3|""
""".replace("|", "\n")


def write_corpus(directory, files):
    """Write 3 s of audio for each .wav name in `files`, and the text or bytes of the other names."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".wav"):
            with wave.open(str(directory / name), "wb") as file:
                file.setparams((1, 2, 8000, 0, "NONE", ""))
                file.writeframes(bytes(48000))
        else:
            (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def import_training_set(directory, files):
    held_out = {f"{name}/{name}.{suffix}": "word" for name in ("dev", "test") for suffix in ("wav", "txt")}
    corpus = write_corpus(directory, {"train/a.wav": "", **held_out, **files})
    return import_clips(corpus, SplitSettings())[0]["train"]


@pytest.mark.parametrize(
    "files",
    [
        {"train/a.lab": LAB},
        {"train/a.LAB": "\ufeff0.5\t1\tzoé\r\n\r\n2\t2.75\tbob\r\n"},
        {"train/a.TextGrid": TEXTGRID.encode("utf-16")},
        {"train/a.txt": "Zoé, Bob!", "train/a.lab": LAB},
        {"train/a.txt": "zoé bob", "alignments/s1/a.align": ALIGN},
        {"train/a.lab": "zoé bob", "train/a.TextGrid": TEXTGRID.replace("words", "ORT")},
        {"train/a.txt": "zoé bob", "words.ctm": CTM, "letters.ctm": "a 1 0.5 0.1 z\n"},
    ],
)
def test_each_format_gives_same_words_and_times(tmp_path, files):
    (utterance,) = import_training_set(tmp_path, files)
    assert (utterance.words, utterance.word_times) == (("zoé", "bob"), TIMES)


@pytest.mark.parametrize(
    "files",
    [
        {"train/a.txt": "0 46797 Zoé, Bob."},
        {"train/a.txt": "ANNA: Zoé, (laughs) <i>Bob</i>."},
        {"train/a.vtt": "WEBVTT\n\n00:00.500 --> 00:02.750\nZoé, Bob.\n"},
    ],
)
def test_import_reads_transcripts_as_align_does(tmp_path, files):
    (utterance,) = import_training_set(tmp_path, files)
    assert utterance.words == ("zoé", "bob")


@pytest.mark.parametrize("text", ["zoé bob", "1 2 3", "10 20 thirty"])
def test_lab_without_times_is_transcript(tmp_path, text, caplog):
    (utterance,) = import_training_set(tmp_path, {"train/a.lab": text})
    assert (utterance.words, utterance.word_times) == (tuple(text.split()), ())
    assert "word times" not in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.lab", LAB.replace("BOB", "rob"), "word 2 is 'rob', but 'bob' in the transcript"),
        ("a.lab", ALIGN, "the median word lasts"),
        ("a.align", LAB, "the recording lasts 3.00 s"),
        ("a.lab", "0.5 2.5 zoé\n2.0 2.75 bob\n", "overlaps"),
        ("a.lab", LAB + "end\n", "a.lab:5: expected START END WORD"),
        ("a.TextGrid", "text", "not a TextGrid"),
        ("a.ctm", "a 1 0.5 zoé\n", "a.ctm:1: expected RECORDING"),
    ],
)
def test_invalid_times_are_reported_and_not_stored(tmp_path, caplog, name, content, reason):
    (utterance,) = import_training_set(tmp_path, {"train/a.txt": "zoé bob", f"train/{name}": content})
    assert (utterance.words, utterance.word_times) == (("zoé", "bob"), ())
    assert name in caplog.text
    assert reason in caplog.text


def test_times_of_another_recording_with_same_name_are_not_used(tmp_path):
    files = {"train/a.txt": "zoé bob", "train/more/a.wav": "", "train/more/a.lab": LAB}
    assert sorted(utterance.word_times for utterance in import_training_set(tmp_path, files)) == [(), TIMES]


def test_segments_get_relative_times_and_label_is_divided_among_its_words(tmp_path):
    manifest = "audio,text,start,end,set\na.wav,zoé,0,1.2,dev\na.wav,bo bob,1.5,2.8,train\na.wav,x,2.8,3,test\n"
    write_corpus(tmp_path, {"a.wav": "", "a.lab": LAB.replace("BOB", "bo bob"), "list.csv": manifest})
    sets, _ = import_clips(tmp_path, SplitSettings())
    assert sets["dev"][0].word_times == ((0.5, 1.0),)
    assert sets["train"][0].word_times == ((0.5, 0.8), (0.8, 1.25))


def test_tools_carry_times_from_kaldi_data_directory(speechread, tmp_path):
    corpus = write_corpus(tmp_path / "corpus", {"a.wav": "", "train/ctm": CTM})
    for name, key in ("train", "a"), ("dev", "b"), ("test", "c"):
        write_data_dir(corpus / name, [Utterance(key, key, ("zoé", "bob"), key, "cat a.wav |")])
    data = tmp_path / "data"
    speechread("import-corpus", corpus, data)
    speechread("combine-data", data / "all", data / "train", data / "dev")
    speechread("copy-data-dir", "--utt-suffix", "-x", data / "all", data / "copy")
    speechread("subset-data-dir", data / "copy", 2, data / "subset")
    speechread("add-noise", "--conditions", "0dB", data / "subset")
    speechread("validate-data-dir", data / "subset_0dB")
    assert [utterance.word_times for utterance in read_data_dir(data / "subset_0dB")] == [TIMES, ()]


@pytest.mark.parametrize("times", ["0.5 1", "0.5 1 2", "0.5 1 0.7 2", "0.5 1 2 x", "-1 1 2 3"])
def test_invalid_line_of_utt2times_is_rejected(tmp_path, times):
    write_data_dir(tmp_path, [Utterance("a", "a", ("zoé", "bob"), "a", "a.wav")])
    (tmp_path / "utt2times").write_text(f"a {times}\n")
    with pytest.raises(InputError, match=r"utt2times: 'a': expected .* 2 words"):
        read_data_dir(tmp_path)
