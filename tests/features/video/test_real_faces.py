import numpy as np
import pytest
from mouth_scenes import OCCLUDERS, crop_images, occlude_box

from speechread.features.video.mouth_finder import MouthFinder
from speechread.features.video.training_data import read_mouth_labels
from speechread.io.media.video import read_frames

REENCODED_CLIPS = [
    "rotation-tag.mp4",
    "50fps.mp4",
    "ntsc-48k-stereo.mov",
    "variable-rate.mkv",
    "interlaced.ts",
    "non-square-pixels.mp4",
    "10-bit.mp4",
    "browser.webm",
    "audio-starts-late.mkv",
    "1080p-off-centre.mp4",
]


def crop_file(path):
    return MouthFinder().crop_frames(read_frames(path))


@pytest.mark.parametrize("name", REENCODED_CLIPS)
def test_crops_are_independent_of_encoding(real_data, name):
    reference = crop_file(real_data / "awkward/reference.mp4")
    crops = crop_file(real_data / "awkward" / name)
    assert crops.confidence.min() > 0.9
    assert np.abs(crops.images.mean(axis=0) - reference.images.mean(axis=0)).mean() < 1.5
    if not name.startswith("1080p"):
        assert np.median(crops.boxes, axis=0) == pytest.approx(np.median(reference.boxes, axis=0), abs=0.5)


@pytest.mark.parametrize(
    ("name", "expected_indexes"),
    [("lens-covered.mp4", []), ("lrarzn.mpg", range(12, 75)), ("sgib8n.mpg", range(75)), ("sbbbzp.mpg", range(74))],
)
def test_damaged_frames_have_zero_confidence(real_data, name, expected_indexes):
    assert np.flatnonzero(crop_file(real_data / "awkward" / name).confidence).tolist() == list(expected_indexes)


def test_smeared_mouth_has_zero_confidence(real_data):
    assert not crop_file(real_data / "awkward/pbio7a.mpg").confidence[:72].any()


@pytest.mark.parametrize("occluder", OCCLUDERS)
def test_occlusion_is_detected_for_held_out_speaker(real_data, occluder):
    images = [frame.image for frame in read_frames(real_data / "grid/s4/bbaf2a.mp4")]
    images[25:50] = map(occlude_box, images[25:50], crop_images(images).boxes[25:50], [occluder] * 25, strict=True)
    confidence = crop_images(images).confidence
    assert confidence[25:50].max() == 0 and np.delete(confidence, range(25, 50)).min() > 0.9


def test_mouth_is_located_in_held_out_faces(real_data):
    hits_by_view = {"frontal": [], "turned": []}
    for path, poses in read_mouth_labels(real_data / "faces/mouths.tsv", {"london"}).items():
        crops = crop_file(path)
        error = abs(complex(*crops.boxes[0, :2]) - poses[0].centre) / poses[0].width
        hits_by_view["turned" if path.stem[3] in "34" else "frontal"].append(crops.confidence[0] > 0 and error < 0.1)
    assert np.mean(hits_by_view["frontal"]) >= 0.95 and np.mean(hits_by_view["turned"]) >= 0.85
