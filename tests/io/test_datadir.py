import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.errors import InputError
from speechread.io.archive import read_array, read_scp, write_ark, write_scp
from speechread.io.datadir import Utterance, read_data_dir, write_data_dir
from speechread.io.datadir_contents import DataDirContents, combine_data_dirs
from speechread.io.datadir_validation import fix_data_dir, validate_data_dir
from speechread.io.splits import partition_groups
from speechread.io.tables import read_table, write_table

KEYS = [f"{speaker}-{index}" for speaker in ("s1", "s10", "zoë") for index in range(4)]
SCP_FILES = ("feats.scp", "lips/feats.scp", "mouths/boxes.scp", "mouths/crops.scp")


def make_data_dir(path, keys=KEYS, segments=False):
    utterances = []
    for index, key in enumerate(keys):
        speaker = key.partition("-")[0]
        times = {"start": index, "end": index + 0.5} if segments else {}
        utterances.append(
            Utterance(key, speaker, ("a", key), speaker if segments else key, "cat x |", __file__, **times)
        )
    write_data_dir(path, utterances)
    for name in SCP_FILES:
        matrices = [(key, np.random.default_rng(list(key.encode())).normal(size=(9, 3))) for key in keys]
        write_scp(path / name, write_ark(path / "data", "x", matrices))
    (path / "frame_shift").write_text("0.01\n")
    (path / "lips/frame_shift").write_text("0.04\n")
    (path / "lips/extractor.json").write_text(json.dumps({"extractor": "Dct", "mouths": str(path)}))
    (path / "mouths/mouth-model.npz").write_bytes(b"PK\xff\0")
    return path


@pytest.fixture
def data(tmp_path):
    return make_data_dir(tmp_path / "my data")


def replace_text(path, old, new):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")


def test_utterances_survive_round_trip(tmp_path):
    utterance = Utterance(
        "a-1", "a", ("é", "b"), "r", "sox 'a b.wav' -t wav - |", "/a b.mp4", 0.25, 1.5, -0.04, "white 0"
    )
    utterances = [utterance, dataclasses.replace(utterance, id="a-2", words=(), start=2, end=None, noise=None)]
    write_data_dir(tmp_path, reversed(utterances))
    assert read_data_dir(tmp_path) == utterances
    plain = [Utterance("b", "b", ("x",), "b", video="/b.mp4")]
    write_data_dir(tmp_path, plain)
    assert read_data_dir(tmp_path) == plain


def test_tables_tolerate_bom_crlf_tabs_and_any_order(data):
    expected = read_data_dir(data)
    for name in ("text", "utt2spk", "wav.scp"):
        lines = [line.replace(" ", "\t ", 1) + " " for line in (data / name).read_text("utf-8").splitlines()]
        (data / name).write_bytes("\r\n\r\n".join(reversed(lines)).encode("utf-8-sig"))
    assert read_data_dir(data) == expected


def test_data_dir_needs_only_features(data):
    for name in ("wav.scp", "video.scp", "feats.scp"):
        (data / name).unlink()
    assert [(u.id, u.audio, u.video) for u in read_data_dir(data)] == [(key, None, None) for key in KEYS]
    validate_data_dir(data)
    (data / "lips/feats.scp").unlink()
    with pytest.raises(InputError, match="has none of"):
        read_data_dir(data)


def test_table_value_with_newline_is_rejected(tmp_path):
    with pytest.raises(InputError, match="one line"):
        write_table(tmp_path / "wav.scp", {"a": "a.wav\nb true |"})


def test_validate_lists_problems_and_fix_drops_utterances(data):
    replace_text(data / "text", "s1-0 a s1-0\n", "")
    replace_text(data / "text", "s1-1 a", "s1-1 b\ns1-1 a")
    replace_text(data / "utt2spk", "s1-2 s1\n", "s1-2 s1\ns1-2 s1\n")
    replace_text(data / "lips/feats.scp", "s10-0 /", "s10-0 /nowhere/")
    replace_text(data / "feats.scp", "\ns10-2", "[:,0:1]\ns10-2")
    (data / "lips/skipped").write_text("s10-3 no face\n")
    write_scp(
        data / "lips/feats.scp",
        {key: entry for key, entry in read_scp(data / "lips/feats.scp").items() if key != "s10-3"},
    )
    original = (data / "text").read_bytes()
    with pytest.raises(InputError) as error:
        validate_data_dir(data)
    for reason in ("text: has no line for 's1-0'", "text:2: 's1-1' is already", "No such file", "has 2 columns"):
        assert reason in str(error.value)

    fix_data_dir(data)
    dropped = ["s1-0", "s1-1", "s10-0", "s10-1"]
    assert list(validate_data_dir(data).utt2spk) == [key for key in KEYS if key not in dropped]
    assert list(read_table(data / ".backup/dropped")) == dropped
    fix_data_dir(data)
    replace_text(data / "spk2utt", "s1", "s2")
    fix_data_dir(data)
    assert (data / ".backup/text").read_bytes() == original
    assert sorted(path.name for path in data.glob(".backup*")) == [".backup", ".backup.2"]


def test_fix_refuses_to_drop_every_utterance(data):
    (data / "lips/feats.scp").unlink()
    write_table(data / "video.scp", dict.fromkeys(KEYS, "/not mounted/a.mp4"))
    with pytest.raises(InputError, match="no utterance would remain"):
        fix_data_dir(data)
    assert len(read_data_dir(data)) == len(KEYS)


def test_fix_does_not_modify_linked_video_features(data, tmp_path):
    noisy = tmp_path / "noisy"
    write_data_dir(noisy, read_data_dir(data))
    (noisy / "lips").symlink_to(data / "lips")
    replace_text(noisy / "text", "s1-0 a s1-0\n", "")
    fix_data_dir(noisy)
    assert list(read_scp(noisy / "lips/feats.scp")) == KEYS[1:]
    assert list(read_scp(data / "lips/feats.scp")) == KEYS


@pytest.mark.parametrize("segment", ["s1 1 0.5", "s1 0,1 0,5", "s1 -1 2", "s1 0 nan", "s1 0", "s1 0 1 A", "s1 0 1 0 0"])
def test_invalid_segment_is_rejected(tmp_path, segment):
    replace_text(make_data_dir(tmp_path, segments=True) / "segments", "s1 0 0.5", segment)
    with pytest.raises(InputError, match="segments: 's1-0': expected"):
        read_data_dir(tmp_path)


@pytest.mark.parametrize(
    ("options", "count", "expected"),
    [
        ([], [3], KEYS[::4]),
        (["--last"], [2], KEYS[-2:]),
        (["--per-spk"], [2], KEYS[::2]),
        (["--spk-list"], [], KEYS[4:8]),
    ],
)
def test_subset_selects_expected_utterances(speechread, data, tmp_path, options, count, expected):
    (tmp_path / "list").write_text("s10\n")
    speechread("subset-data-dir", *options, *([] if count else [tmp_path / "list"]), data, *count, tmp_path / "part")
    tables = validate_data_dir(tmp_path / "part").tables
    assert all(list(tables[name]) == expected for name in ("text", "video.scp", *SCP_FILES))


def test_subset_of_noisy_copies_keeps_video_features(speechread, data, tmp_path):
    speechread("add-noise", "--copies", 2, "--conditions", "0dB", data)
    speechread("subset-data-dir", "--first", f"{data}_multi", 3, tmp_path / "part")
    tables = validate_data_dir(tmp_path / "part").tables
    entries = read_table(data / "lips/feats.scp")
    assert len(tables["lips/feats.scp"]) == 3
    assert tables["lips/feats.scp"] == {key: entries[original] for key, original in tables["utt2uniq"].items()}


@pytest.mark.parametrize("segments", [False, True])
def test_combining_splits_restores_data_dir(speechread, tmp_path, segments):
    data = make_data_dir(tmp_path / "all", segments=segments)
    speechread("split-data", data, 3)
    assert list(validate_data_dir(data / "split3/2").utt2spk) == KEYS[4:8]
    speechread("combine-data", tmp_path / "again", *(data / "split3").iterdir())
    assert DataDirContents.read(tmp_path / "again") == DataDirContents.read(data)


def test_combine_requires_distinct_ids_and_equal_settings(speechread, data, tmp_path):
    other_data = make_data_dir(tmp_path / "other", segments=True)
    with pytest.raises(InputError, match="add a suffix to its ids"):
        combine_data_dirs([data, other_data])
    speechread("copy-data-dir", "--utt-suffix", "-side", other_data, tmp_path / "side")
    combine_data_dirs([data, tmp_path / "side"]).write(tmp_path / "both")
    assert len(validate_data_dir(tmp_path / "both").utt2spk) == 2 * len(KEYS)
    (data / "lips/frame_shift").write_text("0.02\n")
    with pytest.raises(InputError, match="same settings"):
        combine_data_dirs([data, tmp_path / "side"])
    (data / "lips/feats.scp").unlink()
    assert not [name for name in combine_data_dirs([data, tmp_path / "side"]).file_names if name.startswith("lips")]
    (data / "video.scp").unlink()
    with pytest.raises(InputError, match=r"has no video\.scp"):
        combine_data_dirs([data, tmp_path / "side"])


def test_later_features_are_kept_only_if_copy_is_unchanged(speechread, data, tmp_path):
    (data / "feats.scp").rename(tmp_path / "feats.scp")
    speechread("subset-data-dir", data, 5, tmp_path / "part")
    (tmp_path / "feats.scp").rename(tmp_path / "part/feats.scp")
    speechread("subset-data-dir", data, 5, tmp_path / "part")
    assert (tmp_path / "part/feats.scp").exists()
    speechread("subset-data-dir", "--overwrite", data, 6, tmp_path / "part")
    assert not (tmp_path / "part/feats.scp").exists()
    assert "also a source" in speechread("subset-data-dir", data, 5, data, fails=True).stderr


def test_overwritten_tables_are_backed_up(speechread, data, tmp_path):
    original = DataDirContents.read(data)
    speechread("combine-data", "--overwrite", data, make_data_dir(tmp_path / "other", ["x-1"]))
    assert DataDirContents.read(data / ".backup") == original


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.data())
def test_partitions_are_balanced(sizes, data):
    count = data.draw(st.integers(1, len(sizes)))
    groups = [[f"{group}-{item}" for item in range(size)] for group, size in enumerate(sizes)]
    partitions = partition_groups(groups, count)
    assert len(partitions) == count and all(partitions)
    assert [key for partition in partitions for key in partition] == [key for group in groups for key in group]
    assert max(map(len, partitions)) <= sum(sizes) / count + max(sizes)


def test_kaldi_applies_computed_cmvn_stats(speechread, kaldi, data):
    speechread("compute-cmvn-stats", data)
    for directory in (data, data / "lips"):
        tables = (
            f"scp:{directory}/cmvn.scp",
            f"scp:{directory}/feats.scp",
            f"ark,scp:{directory}/n.ark,{directory}/n.scp",
        )
        kaldi("apply-cmvn", "--norm-vars=true", f"--utt2spk=ark:{data}/utt2spk", *tables)
        frames = np.vstack([read_array(read_scp(directory / "n.scp")[key]) for key in KEYS[:4]])
        np.testing.assert_allclose([frames.mean(axis=0), frames.std(axis=0) - 1], 0, atol=1e-5)
