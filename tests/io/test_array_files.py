"""Features as HTK and .npy files, and video as a .npy file."""

import struct

import cv2
import numpy as np
import pytest

from speechread.errors import InputError
from speechread.features.precomputed import find_precomputed_features, write_precomputed_features
from speechread.features.storage import read_feature_entries
from speechread.io.archive import write_ark, write_scp
from speechread.io.datadir import Utterance, write_data_dir
from speechread.io.feature_files import read_feature_file
from speechread.io.importing.clip_readers import read_clip_directory
from speechread.io.media.probe import probe_media
from speechread.io.media.video import read_frames

FRAMES = np.random.default_rng(0).normal(3, 10, (9, 5)).astype(np.float32)
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 12, 16, 3), np.uint8)


def write_htk(path, frames, period=400_000, order=">"):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = struct.pack(f"{order}iihh", len(frames), period, 4 * frames.shape[1], 9)
    path.write_bytes(header + frames.astype(f"{order}f4").tobytes())


def test_htk_file_written_by_kaldi_is_read(kaldi, tmp_path):
    write_scp(tmp_path / "feats.scp", write_ark(tmp_path, "feats", [("a", FRAMES)]))
    kaldi("copy-feats-to-htk", f"--output-dir={tmp_path}", "--sample-period=100000", f"scp:{tmp_path}/feats.scp")
    frames, frame_shift = read_feature_file(tmp_path / "a.fea")
    assert np.array_equal(frames, FRAMES) and frame_shift == 0.01


def test_htk_compression_byte_order_and_damage_are_handled(tmp_path):
    path = tmp_path / "a.mfc"
    low = FRAMES.min(axis=0)
    high = FRAMES.max(axis=0)
    scales = np.array([2 * 32767 / (high - low), 32767 * (high + low) / (high - low)])
    quantized = np.rint(FRAMES * scales[0] - scales[1]).astype(">i2")
    header = struct.pack(">iihh", 9 + 4, 100_000, 2 * 5, 0o12006)  # MFCC_C_K
    path.write_bytes(header + scales.astype(">f4").tobytes() + quantized.tobytes() + b"ck")
    np.testing.assert_allclose(read_feature_file(path)[0], FRAMES, atol=1e-3)
    write_htk(path, FRAMES, order="<")
    assert np.array_equal(read_feature_file(path)[0], FRAMES)
    for content in (path.read_bytes()[:-4], b"", struct.pack(">iihh", 2, 625, 2, 0) + bytes(4)):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"a\.mfc: (not an HTK|contains no feature)"):
            read_feature_file(path)


def test_feature_files_are_matched_by_id_or_clip_name(speechread, tmp_path):
    data = tmp_path / "train"
    feature_directory = tmp_path / "mine"
    clips = {"anna-a": "anna/a.mp4", "ben-a": "ben/a.mp4", "ben-b": "ben/b.mp4", "ben-c": "ben/c.mp4"}
    write_data_dir(data, [Utterance(key, key[:-2], ("one",), key, video=clip) for key, clip in clips.items()])
    for index, name in enumerate(["anna/a.htk", "ben/A.MFC", "ben-b.fea"]):
        write_htk(feature_directory / name, FRAMES + index)
    speechread("import-feats", "--stream", "video", feature_directory, data)
    offsets = [entry.read().frames[0, 0] - FRAMES[0, 0] for entry in read_feature_entries(data / "lips").values()]
    assert offsets == pytest.approx([0, 1, 2], abs=1e-4) and (data / "lips/frame_shift").read_text() == "0.04\n"
    assert (data / "lips/skipped").read_text().startswith("ben-c ")
    write_htk(feature_directory / "c.htk", FRAMES, period=100_000)
    with pytest.raises(InputError, match=r"c\.htk: states another frame shift"):
        write_precomputed_features(data / "lips", find_precomputed_features(feature_directory, [data], "video")[data])
    (feature_directory / "ben/A.MFC").unlink()
    with pytest.raises(InputError, match="fits two recordings"):
        find_precomputed_features(feature_directory, [data], "video")


@pytest.mark.parametrize("stored", [IMAGES, IMAGES / 255, IMAGES.astype(">i4"), np.asfortranarray(IMAGES)])
def test_npy_video_matches_image_directory(tmp_path, stored):
    for index, image in enumerate(IMAGES):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image[..., ::-1])
    np.save(tmp_path / "clip.npy", stored)
    (tmp_path / "frame_rate").write_text("50\n")
    assert probe_media(tmp_path / "clip.npy") == probe_media(tmp_path)
    frames = list(read_frames(tmp_path / "clip.npy", 0.02, 0.08, colour=True))
    assert [frame.time for frame in frames] == [0.02, 0.04, 0.06]
    assert np.array_equal([frame.image for frame in frames], IMAGES[1:4])
    grey = 16 + IMAGES[0] @ [0.299, 0.587, 0.114] * 219 / 255
    np.testing.assert_allclose(next(read_frames(tmp_path / "clip.npy")).image, grey, atol=1.1)


@pytest.mark.parametrize("stored", [FRAMES, IMAGES - 128.0, IMAGES[0], np.array([{}]), IMAGES[:0]])
def test_non_video_array_is_rejected(tmp_path, stored):
    np.save(tmp_path / "clip.npy", stored)
    with pytest.raises(InputError, match=r"clip\.npy: (expected|not an array)"):
        list(read_frames(tmp_path / "clip.npy"))


def test_clip_directory_uses_only_frame_arrays(tmp_path):
    for name, stored in ("a", IMAGES), ("b", FRAMES):
        np.save(tmp_path / f"{name}.npy", stored)
        (tmp_path / f"{name}.txt").write_text("one")
    (tmp_path / "b.wav").touch()
    assert [[path.name for path in clip.files] for clip in read_clip_directory(tmp_path)[0]] == [["a.npy"], ["b.wav"]]
