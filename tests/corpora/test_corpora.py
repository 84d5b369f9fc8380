"""GRID, Lombard GRID and LibriSpeech on mocks of their layouts, and downloads from a server on this machine."""

import hashlib
import io
import itertools
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from corpora import download, grid, librispeech, lombard
from corpora.download import fetch_file
from corpora.grid_files import decode_sentence, find_clips, read_word_times
from speechread.errors import InputError
from speechread.io.datadir import read_data_dir
from speechread.io.splits import SPLIT_NAMES

CODES = ["".join(letters) for letters in itertools.product("bl", "bg", "a", "fz", "z12", "n")]


def run_command(module, *arguments):
    module.main.main(list(map(str, arguments)), standalone_mode=False)


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def read_ids(path):
    return [utterance.id for utterance in read_data_dir(path)]


def read_speakers(path):
    return {utterance.speaker for utterance in read_data_dir(path)}


def build_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers["Range"]))
        if "python-requests" in self.headers["User-Agent"]:
            return self.send_error(403)
        if self.path not in server.files:
            return self.send_error(404)
        start_offset = int(self.headers["Range"][6:-1]) if self.headers["Range"] and server.supports_range else 0
        body = server.files[self.path][start_offset:]
        self.send_response(206 if start_offset else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.truncations.pop() if server.truncations else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {}
        server.requests = []
        server.truncations = []
        server.supports_range = True
        server.delays = []
        monkeypatch.setattr(download, "sleep", server.delays.append)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_decode_sentence_parses_clip_names():
    assert decode_sentence("lrik3s") == ("lay", "red", "in", "k", "three", "soon")
    assert decode_sentence("swwzzp") == ("set", "white", "with", "z", "zero", "please")
    assert decode_sentence("lriw3s") is decode_sentence("lrik3") is decode_sentence("lrik3ss") is None


def test_default_split_matches_lists(tmp_path):
    lists = {name: grid.read_id_list(grid.DEFAULT_LISTS_DIRECTORY / name) for name in SPLIT_NAMES}
    assert [len(keys) for keys in lists.values()] == [650, 75, 125]
    keys = [*itertools.chain(*lists.values()), *(f"s{index}-{code}" for index in (1, 4) for code in CODES)]
    corpus = create_files(tmp_path / "my grid", [f"{key.replace('-', '/')}.mpg" for key in keys])
    (corpus / f"{lists['dev'].pop().replace('-', '/')}.mpg").unlink()
    run_command(grid, "--corpus", corpus, "--set", "rest=others", "--set", "none=s9", tmp_path / "data")
    assert {name: read_ids(tmp_path / "data" / name) for name in SPLIT_NAMES} == lists
    assert read_speakers(tmp_path / "data/rest") == {"s4"}
    assert (tmp_path / "data/none/utt2spk").read_text() == ""


def test_seeded_splits_are_reproducible(tmp_path):
    names = [f"s{index}/{code}.mp4" for index in (1, 2, 3, 4, 10, 20, 22) for code in CODES]
    corpus = create_files(tmp_path / "grid", [*names, "__MACOSX/s5/bbaf2n.mpg", "s1/._bbaf2n.mpg"])

    def prepare_split(directory, *options):
        run_command(grid, "--corpus", corpus, *options, tmp_path / directory)
        return [tmp_path / directory / name for name in SPLIT_NAMES]

    assert read_speakers(prepare_split("a", "--split", "unseen")[2]) == {"s1", "s2", "s20", "s22"}
    assert [len(read_speakers(path)) for path in prepare_split("a", "--split", "speaker")] == [5, 1, 1]
    default_split = list(map(read_ids, prepare_split("a", "--speakers", "s2 s10")))
    assert list(map(len, default_split)) == [40, 4, 4]
    assert default_split == list(map(read_ids, prepare_split("b", "--speakers", "10,2", "--split", "sentence")))
    assert default_split != list(map(read_ids, prepare_split("b", "--speakers", "s2 s10", "--seed", 1)))
    with pytest.raises(InputError, match="no clips of s5"):
        prepare_split("c", "--speakers", "s5")
    with pytest.raises(InputError, match="inside the corpus"):
        prepare_split("grid/data")


def test_word_times_match_directories_by_file_names(tmp_path):
    for speaker, directory, codes, start in (("s5", "s6", CODES[:5], 2500), ("s6", "s5", CODES[4:9], 5000)):
        create_files(tmp_path, [f"{speaker}/{code}.mpg" for code in codes] + [f"alignments/{directory}/x"])
        for code in codes:
            (tmp_path / f"alignments/{directory}/{code}.align").write_text(f"0 {start} sil\r\n{start} 25000 bin\r\n")
    times = read_word_times(tmp_path, find_clips(tmp_path).values())
    assert len(times) == 10
    assert (times[f"s5-{CODES[4]}"], times[f"s6-{CODES[4]}"]) == ([("bin", 0.1, 1.0)], [("bin", 0.2, 1.0)])


def test_real_word_times_agree_with_clip_names(real_data):
    clips = find_clips(real_data / "grid")
    times = read_word_times(real_data / "grid", clips.values())
    assert all(tuple(time.word for time in times[key]) == clip.words for key, clip in clips.items())


def test_grid_is_downloaded_once(server, tmp_path):
    names = [*(f"s2/{code}.mpg" for code in CODES), "__MACOSX/s2/._bbaf2n.mpg", "../../outside"]
    server.files["/s2.zip?download=1"] = build_zip(dict.fromkeys(names, b"x"))
    for _ in range(2):
        run_command(grid, "--base-url", server.url, "--speakers", "s2", tmp_path / "work/data")
    assert len(server.requests) == 1
    assert sum(len(read_ids(tmp_path / "work/data" / name)) for name in SPLIT_NAMES) == len(CODES)
    assert list(tmp_path.rglob("outside")) == [tmp_path / "work/downloads/s2/outside"]
    assert not [*tmp_path.rglob("__MACOSX"), *tmp_path.rglob("*.partial")]


def test_grid_checksum_is_verified(server, tmp_path):
    server.files["/s1.zip?download=1"] = build_zip({"s1/bbaf2n.mpg": b"x"})
    with pytest.raises(InputError, match="expected cbd6556668"):
        run_command(grid, "--base-url", server.url, tmp_path / "data")


@pytest.mark.parametrize("supports_range", [True, False])
def test_interrupted_download_resumes(server, tmp_path, supports_range):
    data = np.random.default_rng(0).bytes(600_000)
    server.files["/a.zip"] = build_zip({"a": data})
    server.truncations = [100_000] * 4
    server.supports_range = supports_range
    with pytest.raises(InputError, match="run again"):
        fetch_file(f"{server.url}/a.zip", "a.zip", tmp_path)
    assert not (tmp_path / "a").exists() and server.delays == [2, 10, 30]
    assert (fetch_file(f"{server.url}/a.zip", "a.zip", tmp_path) / "a").read_bytes() == data
    assert server.requests[-1][1].startswith("bytes=")


def test_invalid_downloads_are_deleted(server, tmp_path):
    url = f"{server.url}/a.zip"
    valid_archive = build_zip({"a": b"x"})
    with pytest.raises(InputError, match="404"):
        fetch_file(url, "a.zip", tmp_path)
    for content, md5, reason in ((b"<html>", None, "not a zip"), (valid_archive, "0" * 32, "MD5")):
        server.files["/a.zip"] = content
        with pytest.raises(InputError, match=reason):
            fetch_file(url, "a.zip", tmp_path, md5)
        assert not [*tmp_path.glob("a*"), *tmp_path.glob("*.partial")]
    (tmp_path / "a.zip").write_bytes(valid_archive)
    assert (fetch_file(f"{server.url}/none", "a.zip", tmp_path) / "a").exists() and (tmp_path / "a.zip").exists()


def test_lombard_views_share_ids_and_splits(server, tmp_path, monkeypatch):
    regular_names = [f"s{index}_{style}_{code}" for index in (2, 3, 20, 32) for style in "lp" for code in CODES[:2]]
    irregular_names = ["s2_l_bbim3a_WRONG_bbin3a", "s3_1_2_3_r_lrik3s"]
    skipped_names = ["s2_p_bbim4a_WRONG_bb", "s32_l_pwip9p", "s3_l_swwzzp"]
    for media_type, suffix in lombard.SUFFIXES.items():
        names = regular_names + irregular_names + (skipped_names[:2] if media_type == "side" else skipped_names)
        content = build_zip({f"lombardgrid/{media_type}/{name}{suffix}": b"" for name in names})
        server.files[f"/lombardgrid_{media_type}.zip/content"] = content
        monkeypatch.setitem(lombard.ARCHIVES, f"lombardgrid_{media_type}.zip", hashlib.md5(content).hexdigest())
    data = tmp_path / "data"
    run_command(lombard, "--download", "true", "--base-url", server.url, data)

    assert all(
        read_ids(data / f"{name}_front") == read_ids(data / f"{name}_side") == read_ids(data / name)
        for name in SPLIT_NAMES
    )
    assert [len(read_speakers(data / name)) for name in SPLIT_NAMES] == [2, 1, 1]
    side = {utterance.id: utterance for name in SPLIT_NAMES for utterance in read_data_dir(data / f"{name}_side")}
    assert len(side) == len(regular_names + irregular_names)
    assert side["s2-l_bbim3a_WRONG_bbin3a"].words[3] == "n"
    assert side["s3-1_2_3_r_lrik3s"].video.endswith("side/s3_1_2_3_r_lrik3s.mov")
    assert [line.split()[0] for line in (data / "left-out").read_text().splitlines()] == skipped_names

    run_command(lombard, "--corpus", tmp_path / "downloads", "--style", "plain", data)
    assert sum(len(read_ids(data / name)) for name in SPLIT_NAMES) == len(regular_names) / 2 + 1


def build_chapters(subsets, suffix=".flac"):
    """Return the files of a LibriSpeech in which each reader has one chapter of two utterances."""
    files = {}
    for subset, reader_ids in subsets.items():
        for reader in reader_ids:
            stem = f"{subset}/{reader}/7/{reader}-7"
            files[f"{stem}.trans.txt"] = f"{reader}-7-0000 IT'S ONE\n{reader}-7-0001 TWO\n".encode()
            files |= {f"{stem}-000{index}{suffix}": b"sound" for index in (0, 1)}
    return files


def build_tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def write_librispeech(directory, files):
    for name, data in files.items():
        create_files(directory, [name]).joinpath(name).write_bytes(data)
    return create_files(directory, ["lm/cmudict.dict", "lm/small.arpa.gz", "lm/large.arpa.gz"])


def read_readers(data):
    return [{int(speaker.partition("-")[0]) for speaker in read_speakers(data / name)} for name in SPLIT_NAMES]


def test_real_librispeech_has_expected_set_sizes(real_data, server, tmp_path):
    run_command(librispeech, "--corpus", real_data / "librispeech", "--base-url", server.url, tmp_path)
    assert list(map(len, read_readers(tmp_path))) == [28, 8, 18]
    assert [len(read_ids(tmp_path / name)) for name in SPLIT_NAMES[1:]] == [320, 769]
    assert sum(len(utterance.words) for utterance in read_data_dir(tmp_path / "test")) == 14353
    assert (tmp_path / "local/rescore-lm.arpa.gz").samefile(real_data / "librispeech/lm/large.arpa.gz")
    assert not server.requests


@pytest.mark.parametrize(
    ("parts", "sizes", "dev"),
    [
        ({"train-clean-5": [1, 2], "dev-clean-2": [1272, 84, 3000]}, [2, 2, 1], {1272, 3000}),
        ({"train-clean-100": [1], "train-other-500": [2], "dev-clean": [1272, 84], "test-clean": [5]}, [2, 2, 1], {84}),
        ({"train-clean-5": [1], "dev-clean-2": range(10, 16)}, [1, 2, 4], set()),
        ({"train-clean-5": [1], "dev-clean-2": [1272, 3000]}, [1, 1, 1], set()),
        ({"train-clean-5": [1, 2, 3], "dev-clean-2": [84]}, [2, 1, 1], set()),
        ({"train-clean-5": [1, 2, 3, 4]}, [2, 1, 1], set()),
        ({"dev-clean": [1, 2, 3, 4]}, [2, 1, 1], set()),
    ],
)
def test_librispeech_is_split_by_reader(server, tmp_path, parts, sizes, dev):
    corpus = write_librispeech(tmp_path / "my corpus", build_chapters(parts, ".opus"))
    run_command(librispeech, "--corpus", corpus, "--base-url", server.url, tmp_path / "data")
    split_readers = read_readers(tmp_path / "data")
    assert list(map(len, split_readers)) == sizes and dev <= split_readers[1]
    assert set().union(*split_readers) == set().union(*parts.values())


def test_librispeech_reports_skipped_and_invalid_input(server, tmp_path, caplog):
    files = build_chapters({"train-clean-5": [1, 2, 3]})
    del files["train-clean-5/1/7/1-7-0000.flac"]
    corpus = write_librispeech(tmp_path / "corpus", files | {"train-clean-5/2/7/2-7-0002.flac": b""})
    options = "--base-url", server.url, "--corpus"
    run_command(librispeech, *options, corpus, tmp_path / "data")
    assert "no recording: 1-7-0000" in caplog.text and "no transcript: 2-7-0002" in caplog.text
    with pytest.raises(InputError, match=r"absent\.arpa: no such file"):
        run_command(librispeech, *options, corpus, "--lm", "absent.arpa", tmp_path / "data")
    with pytest.raises(InputError, match="at least three readers"):
        run_command(librispeech, *options, corpus / "train-clean-5/1", tmp_path / "data")
    user_directory = create_files(tmp_path / "other", ["local/lexicon.txt"])
    (user_directory / "local/lexicon.txt").write_text("mine M AY N")
    with pytest.raises(InputError, match=r"lexicon\.txt"):
        run_command(librispeech, *options, corpus, user_directory)
    assert not (user_directory / "local/lexicon.txt").is_symlink()


def test_librispeech_downloads_only_missing_files(server, tmp_path, monkeypatch):
    train = build_chapters({"LibriSpeech/train-clean-5": [1, 2]})
    dev = build_chapters({"LibriSpeech/dev-clean-2": [84, 1272]})
    contents = {
        "31/train-clean-5.tar.gz": build_tar(train | {"../outside": b""}),
        "31/dev-clean-2.tar.gz": build_tar(dev),
    }
    contents |= {"11/librispeech-lexicon.txt": b"A AH0", "11/3-gram.pruned.1e-7.arpa.gz": b"large"}
    for name, content in contents.items():
        server.files[f"/{name}"] = content
        monkeypatch.setitem(librispeech.DOWNLOAD_SIZES, name, len(content))
    (tmp_path / "mine.arpa").write_text("mine")
    for _ in range(2):
        run_command(librispeech, "--base-url", server.url, "--lm", tmp_path / "mine.arpa", tmp_path / "work/data")
    assert sorted(path for path, _ in server.requests) == sorted(server.files)
    assert read_readers(tmp_path / "work/data") == [{1, 2}, {1272}, {84}]
    assert read_data_dir(tmp_path / "work/data/dev")[0].words == ("it's", "one")
    assert not list(tmp_path.rglob("outside"))
    links = (tmp_path / "work").rename(tmp_path / "moved") / "data/local"
    assert [(links / name).read_text() for name in librispeech.LANGUAGE_FILES] == ["A AH0", "mine", "large"]


def test_corrupt_tar_and_truncated_files_are_deleted(server, tmp_path):
    valid_archive = build_tar({"a": b"x" * 1000})
    wrong_crc = valid_archive[:-8] + bytes(4) + valid_archive[-4:]
    for name, content, size in (
        ("a.tar.gz", valid_archive[:-20], None),
        ("a.tar.gz", wrong_crc, None),
        ("a.txt", b"x", 2),
    ):
        server.files[f"/{name}"] = content
        with pytest.raises(InputError, match="damaged"):
            fetch_file(f"{server.url}/{name}", name, tmp_path, size=size)
        assert not [*tmp_path.glob("a*"), *tmp_path.glob("*.partial")]
