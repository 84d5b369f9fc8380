import contextlib
import os
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.errors import InputError
from speechread.io.archive import ArkWriter, read_array, read_scp, remove_unused_arks, write_ark, write_scp

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(20, 7)).astype(np.float32)
BYTES = np.arange(256, dtype=np.uint8).reshape(8, 32)
INTEGERS = np.array([3, 0, -1, 2**31 - 1], np.int32)


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "my données"


def write_arrays(directory, **arrays):
    write_scp(directory / "in.scp", write_ark(directory, "feats", arrays.items()))
    return directory / "in.scp"


@pytest.mark.parametrize(
    "array", [MATRIX, MATRIX.T, MATRIX.astype(float), MATRIX[0], BYTES, INTEGERS, INTEGERS[:0], MATRIX[:0, :0]]
)
def test_arrays_survive_round_trip(directory, array):
    result = read_array(write_ark(directory, "x", [("a", MATRIX), ("é", array)])["é"])
    np.testing.assert_array_equal(result, array)
    assert result.dtype == (np.int32 if array.dtype == np.int32 else np.float32)
    assert result.flags.writeable and result.flags.c_contiguous


@pytest.mark.parametrize(
    ("program", "array"),
    [("copy-feats", MATRIX), ("copy-feats", BYTES), ("copy-vector", MATRIX[0]), ("copy-int-vector", INTEGERS)],
)
@pytest.mark.parametrize("mode", ["ark,scp", "ark,t,scp"])
def test_arrays_survive_round_trip_through_kaldi(kaldi, directory, program, array, mode):
    kaldi(
        program,
        f"scp:{write_arrays(directory, a=array, b=array[:1])}",
        f"{mode}:{directory}/out.ark,{directory}/out.scp",
    )
    entries = read_scp(directory / "out.scp")
    for key, expected in (("a", array), ("b", array[:1])):
        assert read_array(entries[key]).shape == expected.shape
        np.testing.assert_allclose(read_array(entries[key]), expected, rtol=1e-6 if ",t" in mode else 0)


@pytest.mark.parametrize("method", range(8))
@pytest.mark.parametrize("ranges", ["", "[2:5]", "[2:5,1:3]", "[:,6:6]", "[18:21]"])
def test_compression_and_ranges_match_kaldi(kaldi, directory, method, ranges):
    options = ["--compress=true", f"--compression-method={method}"] if method else []
    kaldi(
        "copy-feats",
        *options,
        f"scp:{write_arrays(directory, a=MATRIX)}",
        f"ark,scp:{directory}/c.ark,{directory}/c.scp",
    )
    entry = read_scp(directory / "c.scp")["a"] + ranges
    write_scp(directory / "range.scp", {"a": entry})
    kaldi("copy-feats", f"scp:{directory}/range.scp", f"ark,scp:{directory}/plain.ark,{directory}/plain.scp")
    np.testing.assert_array_equal(read_array(entry), read_array(read_scp(directory / "plain.scp")["a"]))


@pytest.mark.parametrize("ranges", ["[5:2]", "[20:21]", "[0:23]", "[0:1,0:7]", "[0:1,0:1,0:1]", "[3]"])
def test_invalid_range_is_rejected(directory, ranges):
    with pytest.raises(InputError, match="range"):
        read_array(write_ark(directory, "x", [("a", MATRIX)])["a"] + ranges)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1), "limit"),
        (b"\0BFM " + struct.pack("<bibi", 4, -1, 4, 3), "damaged"),
        (b"\0BFM " + struct.pack("<bibi", 4, 1000, 4, 1000) + bytes(99), "truncated"),
        (b"\0BCM " + struct.pack("<ffii", 0, 1, 10**9, 10**9), "limit"),
        (b"\0BCM2 " + struct.pack("<ffii", 0, 1, 10, 10), "truncated"),
        (b"\0B\4" + struct.pack("<i", 10**8), "truncated"),
        (b"\0BFM \4", "truncated"),
        (b"\0B<Nnet> ", "no matrix"),
        (b" [\n 1 2\n 3 ]\n", "damaged"),
        (b" [\n 1 2\n", "truncated"),
        (b"", "ends before"),
    ],
)
def test_damaged_entry_reports_reason(tmp_path, content, reason):
    (tmp_path / "bad.ark").write_bytes(b"a " + content)
    with pytest.raises(InputError, match=rf"bad\.ark:2: .*{reason}"):
        read_array(f"{tmp_path}/bad.ark:2")


@given(st.sampled_from([MATRIX, BYTES, INTEGERS]), st.integers(2, 24), st.binary(min_size=1, max_size=4))
def test_random_damage_gives_array_or_input_error(tmp_path_factory, array, position, random_bytes):
    directory = tmp_path_factory.mktemp("damage")
    entry = write_ark(directory, "x", [("a", array)])["a"]
    with next(directory.glob("*.ark")).open("r+b") as file:
        file.seek(position)
        file.write(random_bytes)
    with contextlib.suppress(InputError):
        assert read_array(entry).size <= 4 * array.size


def test_command_entry_is_not_run(tmp_path):
    with pytest.raises(InputError, match="FILE:OFFSET"):
        read_array(f"touch {tmp_path}/ran |")
    assert not (tmp_path / "ran").exists()


def test_equal_archive_is_untouched_and_damaged_archive_is_replaced(directory):
    entries = write_ark(directory, "x", [("a", MATRIX)])
    (ark,) = directory.iterdir()
    os.utime(ark, (0, 0))
    assert write_ark(directory, "x", [("a", MATRIX)]) == entries
    assert ark.stat().st_mtime == 0
    ark.write_bytes(b"a ")
    np.testing.assert_array_equal(read_array(write_ark(directory, "x", [("a", MATRIX)])["a"]), MATRIX)


def test_failed_write_leaves_no_files(directory):
    with pytest.raises(ZeroDivisionError), ArkWriter(directory, "x") as writer:
        writer.write("a", MATRIX)
        raise ZeroDivisionError
    assert not list(directory.iterdir())


def test_only_unused_archives_of_stem_are_removed(directory):
    write_ark(directory, "x", [("a", MATRIX)])
    used_entries = write_ark(directory, "x", [("a", BYTES)])
    write_ark(directory, "y", [("a", MATRIX)])
    (directory / "x.1.ark").touch()
    remove_unused_arks(directory, "x", used_entries)
    assert len(list(directory.iterdir())) == 3
    np.testing.assert_array_equal(read_array(used_entries["a"]), BYTES)


def test_writing_prints_nothing_and_keeps_environment(tmp_path):
    code = (
        "import os, pathlib, numpy; from speechread.io.archive import write_ark; before = dict(os.environ);"
        "write_ark(pathlib.Path(), 'x', [('a', numpy.eye(2))]); assert dict(os.environ) == before"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
