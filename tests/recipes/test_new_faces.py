"""Final models compute lip-shape features from the mouth crops, while data directories store the papers' features."""

from dataclasses import replace

import numpy as np
import pytest

from speechread.data.examples import read_examples_for_front_ends
from speechread.errors import InputError
from speechread.features.storage import read_feature_source, read_signal_entries
from speechread.features.video.lip_shape import LipShape
from speechread.model.model_file import read_system


def test_final_model_computes_its_own_video_features(demo_work, demo_model):
    front_ends = read_system(demo_model).front_ends
    data_directory = demo_work / "data/test"
    assert front_ends["video"].source.extractor == LipShape() != read_feature_source(data_directory / "lips").extractor
    example = read_examples_for_front_ends(data_directory, front_ends)[0]
    expected = LipShape().extract_features(read_signal_entries(data_directory, LipShape())[example.id].read())
    np.testing.assert_array_equal(example.read_raw_features(front_ends)["video"].frames, expected.frames)


def test_crops_with_other_extent_are_rejected(demo_work, demo_model):
    front_end = read_system(demo_model).front_ends["video"]
    source = replace(front_end.source, mouth_settings=replace(front_end.source.mouth_settings, crop_extent=3.0))
    with pytest.raises(InputError, match="not the features"):
        read_examples_for_front_ends(demo_work / "data/test", {"video": replace(front_end, source=source)})


@pytest.mark.full
def test_lip_copies_add_training_frames(demo_work, speechread, tmp_path):
    """A state gets more than one Gaussian only if it has enough frames."""
    inputs = [demo_work / name for name in ("data/train", "data/lang", "exp/tri_ali")]
    options = ["--stream", "video", "--video-extractor", "lip-shape", "--min-frames", 150, "--num-iters", 3, 30, 5000]
    extra_gaussians = {}
    for copy_count in (0, 2):
        speechread("train-lda-mllt", "--lip-copies", copy_count, *options, *inputs, tmp_path / str(copy_count))
        am = read_system(tmp_path / str(copy_count)).am
        extra_gaussians[copy_count] = len(am.get_gmm("video").means) - am.trees["video"].num_densities
    assert extra_gaussians[2] > 3 * extra_gaussians[0]
