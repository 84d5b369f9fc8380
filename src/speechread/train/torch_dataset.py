"""A data directory as a PyTorch Dataset, for training models outside speechread. Importing this module loads torch."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from speechread.data.examples import read_examples
from speechread.data.frame_dataset import UNLABELLED
from speechread.errors import InputError, format_truncated_list
from speechread.features.extractors import VideoExtractor
from speechread.features.front_end import FrontEnd
from speechread.features.storage import read_feature_source, read_signal_entries
from speechread.features.video.crops import MouthCrops
from speechread.io.datadir import STREAM_NAMES, get_stream_dir
from speechread.train.shards import load_aligned_features
from speechread.train.training_step import read_alignments

log = logging.getLogger(__name__)

DatasetItem = dict[str, Any]
TARGET_KEYS = ("states", "phones", "crop_states")


class UtteranceDataset(Dataset[DatasetItem]):
    """An item has `id`, `speaker` and `text`, and those of these tensors that the data directory `data` provides:

    audio, video: float32 [frames, dims], the raw features, both at the frame rate of the audio or of the alignments
    crops: uint8 [images, height, width], and crop_times: float32 [images], in seconds, unless `crops` is false
    states, phones: int64 [frames], and crop_states: int64 [images], if `alignments` is a directory from align-si
    """

    def __init__(self, data: str | Path, alignments: str | Path | None = None, crops: bool = True) -> None:
        data = Path(data)
        streams = [stream for stream in STREAM_NAMES if (get_stream_dir(data, stream) / "feats.scp").exists()]
        sources = {stream: read_feature_source(get_stream_dir(data, stream)) for stream in streams}
        if not sources:
            raise InputError(f"{data}: has no feats.scp and no lips/feats.scp; make features first")
        self._crop_entries = read_signal_entries(data, VideoExtractor()) if crops else {}
        self._alignments = read_alignments(Path(alignments)) if alignments else None
        self.frame_shift = sources[streams[0]].frame_shift
        if self._alignments:
            system = self._alignments.system
            self._tree = system.am.trees[system.am.streams[0]]
            self._stream_index = STREAM_NAMES.index(system.am.streams[0])
            self.frame_shift = system.frame_shift
            self.num_states = self._tree.num_densities
            self.phones = system.lang.base_phones
        self._front_ends = {stream: FrontEnd(sources[stream]).with_frame_shift(self.frame_shift) for stream in streams}

        examples = read_examples(data, streams)
        self._examples = [
            example
            for example in examples
            if len(example.feature_entries) == len(streams)
            and (not self._crop_entries or example.id in self._crop_entries)
            and (not self._alignments or self._alignments.get_entry(example))
        ]
        self.skipped = sorted({example.id for example in examples} - {example.id for example in self._examples})
        if not self._examples:
            suffix = f" and an alignment in {alignments}" if alignments else ""
            raise InputError(f"{data}: no utterance has features for every stream{suffix}")
        if self.skipped:
            log.warning("%s: skipped for a missing stream or alignment: %s", data, format_truncated_list(self.skipped))

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> DatasetItem:
        example = self._examples[index]
        arrays: dict[str, np.ndarray] = {}
        if alignment_entry := self._alignments and self._alignments.get_entry(example):
            streams, alignment = load_aligned_features(example, self._front_ends, alignment_entry)
            arrays["states"] = alignment.get_densities(self._tree, self._stream_index).astype(np.int64)
            arrays["phones"] = alignment.phones.astype(np.int64)
        else:
            streams = example.compute_features(self._front_ends)
        arrays.update((stream, features.frames) for stream, features in streams.items())
        if self._crop_entries:
            crops = cast(MouthCrops, self._crop_entries[example.id].read())
            arrays |= {"crops": crops.images, "crop_times": crops.times.astype(np.float32)}
            if alignment_entry:
                indices = np.rint(crops.times / self.frame_shift).astype(np.intp)
                is_labelled = (crops.confidence > 0) & (indices >= 0) & (indices < len(arrays["states"]))
                arrays["crop_states"] = np.where(is_labelled, arrays["states"].take(indices, mode="clip"), UNLABELLED)
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        return {"id": example.id, "speaker": example.speaker, "text": " ".join(example.words), **tensors}

    @staticmethod
    def collate(items: Sequence[DatasetItem]) -> DatasetItem:
        """Batch `items` for a DataLoader: pad each tensor, targets with UNLABELLED, and add its `<name>_lengths`."""
        batch: DatasetItem = {name: [item[name] for item in items] for name in items[0]}
        for name in [name for name, value in items[0].items() if torch.is_tensor(value)]:
            batch[f"{name}_lengths"] = torch.tensor(list(map(len, batch[name])))
            padding_value = UNLABELLED if name in TARGET_KEYS else 0
            batch[name] = pad_sequence(batch[name], batch_first=True, padding_value=padding_value)
        return batch
