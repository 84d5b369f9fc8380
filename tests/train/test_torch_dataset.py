"""The PyTorch view of a data directory."""

import numpy as np
import pytest

from speechread.io.archive import read_array, read_scp

torch = pytest.importorskip("torch")


def test_crops_features_and_targets_are_time_aligned(grid_work, speechread):
    from speechread import UtteranceDataset

    data_directory = grid_work / "data/train"
    alignment_directory = grid_work / "exp/audio_ali"
    dataset = UtteranceDataset(data_directory, alignment_directory)
    item = dataset[0]
    assert len(dataset) + len(dataset.skipped) == 650 and len(item["crops"]) == 75
    assert len(item["audio"]) == len(item["video"]) == len(item["states"]) and item["states"].max() < dataset.num_states
    assert np.array_equal(item["audio"], read_array(read_scp(data_directory / "feats.scp")[item["id"]]))
    video_features = read_array(read_scp(data_directory / "lips/feats.scp")[item["id"]])
    np.testing.assert_allclose(item["video"][40], video_features[10], 1e-4)
    assert item["crop_states"][30] == item["states"][120]
    ctm = speechread("ali-to-ctm", "--level", "phones", data_directory, alignment_directory).stdout.splitlines()
    for _, _, start, _, phone in (line.split()[:5] for line in ctm[:10]):
        assert dataset.phones[item["phones"][round(float(start) / dataset.frame_shift)]] == phone

    truncated_item = {name: value[:5] for name, value in item.items()}
    (batch,) = torch.utils.data.DataLoader([item, truncated_item], 2, collate_fn=dataset.collate)
    assert batch["crops_lengths"].tolist() == [75, 5] and batch["states"][1, 5] == -1 and not batch["crops"][1, 5].any()
    assert set(UtteranceDataset(grid_work / "data/dev", crops=False)[0]) == {"id", "speaker", "text", "audio", "video"}
