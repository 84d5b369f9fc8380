import shutil
import unicodedata
import wave
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.errors import InputError
from speechread.io.archive import read_array, read_scp, write_ark, write_scp
from speechread.io.datadir import read_data_dir
from speechread.io.datadir_validation import validate_data_dir
from speechread.io.importing.clip_readers import parse_seconds
from speechread.io.importing.corpus import import_clips
from speechread.io.importing.split_selection import SplitSettings, choose_splits
from speechread.io.splits import SPLIT_NAMES
from speechread.io.tables import write_table

CLEAN = """video,text,speaker,start,end,set
clips/été 1.wav,bonjour zoé,anne marie,0.5,61.25,train
clips/b.wav,don't go,bob,0,1,dev
clips/b.wav,go on,bob,1,2,test
"""


def write_silent_wavs(directory, *names, seconds=0.1):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(directory / name), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(bytes(round(16000 * seconds)))


def import_manifest(directory, text, **settings):
    (directory / "list.csv").write_bytes(text.encode())
    return import_clips(directory / "list.csv", SplitSettings(**settings))[0]


@pytest.fixture
def corpus(tmp_path):
    write_silent_wavs(tmp_path / "my corpus", "clips/été 1.wav", "clips/b.wav", seconds=62)
    return tmp_path / "my corpus"


def test_import_writes_valid_data_dirs(speechread, corpus, tmp_path):
    (corpus / "list.csv").write_text(CLEAN, encoding="utf-8")
    speechread("import-corpus", corpus, tmp_path / "data")
    for name in SPLIT_NAMES:
        validate_data_dir(tmp_path / "data" / name)
    (utterance,) = read_data_dir(tmp_path / "data/train")
    assert (utterance.speaker, utterance.words, utterance.start, utterance.end) == (
        "anne_marie",
        ("bonjour", "zoé"),
        0.5,
        61.25,
    )
    assert (utterance.audio, utterance.video) == (str(corpus / "clips/été 1.wav"), None)
    assert "inside the corpus" in speechread("import-corpus", corpus, corpus / "data", fails=True).stderr


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",,\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "sep=;\nMy corpus, 2024;;\n;;\n"
        + CLEAN.replace(",", ";").replace("0.5", "0,5").replace("\nclips/b", "\n;;\nclips/b"),
        CLEAN.replace("video,text,speaker,start,end,set", '"File name",TRANSCRIPT,Speaker_ID,Start (s),End Time,Split'),
        CLEAN.replace("bonjour zoé", '"Bonjour,\n ""Zoé""!"')
        .replace("don't", "Don\u2019t")
        .replace("bob,1", "Bob. ,1"),
        CLEAN.replace("0.5,61.25", "0:00.5,0:01:01.25").replace("train", "Training").replace("dev", "VAL"),
        CLEAN.replace("clips/", "Clips\\").replace(".wav", ".WAV"),
        CLEAN.replace("clips/", "C:\\Users\\me\\my corpus\\clips\\"),
        CLEAN.replace("clips/", "./clips/").replace("0.5", "5.00E-01"),
        unicodedata.normalize("NFD", CLEAN),
        "\n".join([CLEAN.splitlines()[0], *reversed(CLEAN.splitlines()), CLEAN.splitlines()[1]]),
    ],
)
def test_manifest_variants_give_same_clips(corpus, text):
    assert import_manifest(corpus, text) == import_manifest(corpus, CLEAN)


def test_row_problems_are_listed_in_one_error(corpus):
    write_silent_wavs(corpus, "id |")
    rows = {
        "clips/b.wav,,bob,3,4,": "text is empty",
        "clips/b.wav,a,bob,soon,4,": "start 'soon' is not a time",
        "clips/b.wav,a,bob,5,4,": "end '4' is not after",
        "clips/b.wav,a,bob,6,7,holdout": "set 'holdout' is not",
        "clips/b.wav,yes, please,bob,8,9,train": "has more cells",
        "clips/b.wav,a,bob,0,1,dev": "names the same clip as",
        "clips/none.wav,a,bob,,,": f"{corpus}/clips/none.wav: no such file",
        "id |,a,bob,,,": "rename",
        'clips/b.wav,"a,bob,,,\nclips/b.wav,b,bob,,,': 'a quote (") is not closed',
    }
    with pytest.raises(InputError) as error:
        import_manifest(corpus, CLEAN + "\n".join(rows))
    for index, reason in enumerate(rows.values(), 5):
        assert f"list.csv:{index}: {reason}" in str(error.value)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a,b\n1,2\n", "no header row"),
        ("video,text\n", "lists no clips"),
        ("video,text,Text\n", "two columns"),
        ("video,text,start (ms)\n", "must be in seconds"),
        ("video,text\nclips/b.wav,a\n", "too few utterances"),
        ("video,text\nlist.csv,a\n", "list.csv"),
    ],
)
def test_unusable_manifest_reports_reason(corpus, text, reason):
    with pytest.raises(InputError, match=reason):
        import_manifest(corpus, text)


@pytest.mark.parametrize("text", ["-1", "nan", "1:75", "1:30:00 AM", "1,234.5", "1,234"])
def test_ambiguous_time_is_rejected(text):
    with pytest.raises(ValueError, match="write"):
        parse_seconds(text, ",")


@pytest.mark.parametrize(
    "text",
    [
        'video\ttext\nz\t"Hello he said\na b\tStop he said\nw\tthen go"\n',
        'text,video\n"Hello,z\nStop,a b\nthen go",w\n',
        'video;text;speaker\nz;"Hello;a\nw;go;b',
    ],
)
def test_unclosed_quote_is_reported(corpus, text):
    with pytest.raises(InputError, match=r"list\.csv:2: a quote"):
        import_manifest(corpus, text)


@pytest.mark.parametrize("form", ["manifest", "directory"])
def test_speakers_that_differ_in_punctuation_stay_distinct(tmp_path, form):
    speakers = ["1.1", "1-1", "1_1", "Bo", "?"][: 4 if form == "manifest" else 5]
    rows = [(f"{speaker}/{word}.wav", word, speaker) for speaker in speakers for word in ("yes", "no")]
    for name, word, _ in rows:
        write_silent_wavs(tmp_path, name)
        (tmp_path / name).with_suffix(".txt").write_text(word)
    manifest = "audio,text,speaker\n" + "\n".join(map(",".join, rows))
    splits = import_manifest(tmp_path, manifest) if form == "manifest" else import_clips(tmp_path, SplitSettings())[0]
    actual = {
        (utterance.speaker, utterance.audio.split("/")[-2])
        for utterances in splits.values()
        for utterance in utterances
    }
    assert len(actual) == len(dict(actual)) == len(speakers) and ("bo", "Bo") in actual


def test_rare_missing_clip_is_imported_with_warning(tmp_path, caplog):
    names = [f"{index}.wav" for index in range(120)]
    write_silent_wavs(tmp_path, *names[2:])
    (tmp_path / names[1]).write_text("not audio")
    splits = import_manifest(tmp_path, "audio,text\n" + "".join(f"{name},yes\n" for name in names))
    assert [len(splits[name]) for name in SPLIT_NAMES] == [96, 12, 12]
    assert "0.wav: no such file" in caplog.text


@pytest.mark.parametrize("pattern", ["{view}/{repetition}.wav", "{repetition}_{view}.wav", "{prefix}{repetition}.wav"])
def test_views_share_ids_and_splits(tmp_path, pattern):
    rows = {
        pattern.format(view=view, repetition=f"{repetition:02d}", prefix=prefix): (view, repetition)
        for view, prefix in (("side", "x"), ("front", "y"))
        for repetition in range(20)
        if (view, repetition) != ("front", 3) or "view" not in pattern
    }
    write_silent_wavs(tmp_path, *rows)
    splits = import_manifest(
        tmp_path, "audio,text,view\n" + "".join(f"{name},yes,{view}\n" for name, (view, _) in rows.items())
    )
    actual = {
        (name, utterance.id, rows[utterance.audio.removeprefix(f"{tmp_path}/")])
        for name in splits
        for utterance in splits[name]
    }
    assert len({(name.partition("_")[0], key, repetition) for name, key, (_, repetition) in actual}) == 20
    assert Counter(view for name, _, (view, _) in actual if name in SPLIT_NAMES)["front"] == len(rows) - 20
    assert all(name.endswith(view) for name, _, (view, _) in actual if name not in SPLIT_NAMES)


@given(st.lists(st.integers(1, 60), min_size=3, max_size=20), st.integers(0, 9))
def test_splits_cover_all_utterances_in_any_order(sizes, seed):
    utt2spk = {
        f"{speaker}-{repetition}": str(speaker) for speaker, size in enumerate(sizes) for repetition in range(size)
    }
    for split in ("auto", "speaker", "utterance"):
        splits = choose_splits("corpus", utt2spk, {}, SplitSettings(split, seed))
        assert splits.keys() == utt2spk.keys() and set(splits.values()) == set(SPLIT_NAMES)
        assert splits == choose_splits("corpus", dict(reversed(utt2spk.items())), {}, SplitSettings(split, seed))
        if split == "speaker":
            assert len({(utt2spk[key], name) for key, name in splits.items()}) == len(sizes)


def test_explicit_splits_are_kept_and_dev_takes_whole_speakers():
    utt2spk = {f"{speaker}-{repetition}": speaker for speaker in "abcdefgh" for repetition in range(5)}
    explicit_splits = {key: "test" if key[0] == "a" else "train" for key in utt2spk}
    splits = choose_splits("corpus", utt2spk, explicit_splits, SplitSettings())
    assert {key for key in splits if splits[key] == "test"} == {f"a-{repetition}" for repetition in range(5)}
    assert Counter(utt2spk[key] for key in splits if splits[key] == "dev").most_common(2)[-1][1] == 5


@pytest.mark.parametrize(
    ("pattern", "speakers"),
    [
        ("clips/{speaker}/{word}", {"ann", "bo"}),
        ("{word}/{speaker}", {"unknown"}),
        ("front/{speaker}/{word}", {"ann", "bo"}),
    ],
)
def test_speaker_is_inferred_from_directory_names(tmp_path, pattern, speakers):
    for speaker in ("Ann", "Bo"):
        for word in ("yes", "no"):
            stem = pattern.format(speaker=speaker, word=word)
            write_silent_wavs(tmp_path, f"{stem}.WAV")
            (tmp_path / f"{stem}.txt").write_text(f"{word.title()}.\r\n", encoding="utf-8-sig")
    (tmp_path / "._junk.wav").touch()
    utterances = [utterance for split in import_clips(tmp_path, SplitSettings())[0].values() for utterance in split]
    assert {utterance.speaker for utterance in utterances} == speakers
    assert Counter(utterance.words for utterance in utterances) == {("yes",): 2, ("no",): 2}
    write_silent_wavs(tmp_path, "extra.wav")
    with pytest.raises(InputError, match=r"extra\.wav: has no \.txt"):
        import_clips(tmp_path, SplitSettings())


def test_separate_audio_file_is_paired_with_video(real_data, tmp_path):
    for name in "abc":
        shutil.copy(real_data / "awkward/reference.mp4", tmp_path / f"{name}.mp4")
        (tmp_path / f"{name}.txt").write_text("Text:  LAY RED\nConf:  3\n")
    write_silent_wavs(tmp_path, "a.wav")
    actual = {
        utterance.id: utterance for split in import_clips(tmp_path, SplitSettings())[0].values() for utterance in split
    }
    assert (actual["unknown-a"].audio, actual["unknown-a"].video) == (f"{tmp_path}/a.wav", f"{tmp_path}/a.mp4")
    assert (actual["unknown-b"].audio, actual["unknown-b"].words) == (f"{tmp_path}/b.mp4", ("lay", "red"))


def test_kaldi_data_dir_with_relative_paths_is_imported(speechread, tmp_path):
    recipe = tmp_path / "their recipe"
    keys = ["a-1", "a-2", "a-3"]
    source = recipe / "data/all"
    write_silent_wavs(recipe, "wav/1.wav", seconds=3)
    entries = write_ark(recipe / "mfcc", "x", [(key, np.eye(2)) for key in keys])
    write_scp(source / "feats.scp", {key: entry.removeprefix(f"{recipe}/") for key, entry in entries.items()})
    write_table(source / "wav.scp", {"a-1": "wav/1.wav", "a-2": "cat wav/1.wav |", "a-3": f"{recipe}/wav/1.wav"})
    write_table(source / "utt2spk", dict.fromkeys(keys, "a"))
    write_table(source / "text", dict.fromkeys(keys, "YES, <UNK>"))
    speechread("import-corpus", source, tmp_path / "data")
    actual = {}
    for name in SPLIT_NAMES:
        validate_data_dir(tmp_path / "data" / name)
        (utterance,) = read_data_dir(tmp_path / "data" / name)
        assert utterance.words == ("yes", "<unk>")
        assert read_array(read_scp(tmp_path / "data" / name / "feats.scp")[utterance.id]).shape == (2, 2)
        actual[utterance.id] = utterance.audio
    assert actual["a-1"] == actual["a-3"] and actual["a-2"] == f"cd '{recipe}' && cat wav/1.wav |"

    speechread("import-corpus", "--seed", 5, tmp_path / "data", tmp_path / "again")
    assert all(
        read_data_dir(tmp_path / "again" / name) == read_data_dir(tmp_path / "data" / name) for name in SPLIT_NAMES
    )

    (recipe / "list.csv").write_text("audio,text,start\n" + "".join(f"wav/1.wav,no,{start}\n" for start in range(3)))
    speechread("import-corpus", recipe / "list.csv", tmp_path / "data")
    assert not (tmp_path / "data/train/feats.scp").exists()
