"""Per-speaker normalisation: CMVN statistics, fMLLR transforms, and shifts of the model's means."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

import numpy as np

from speechread.errors import InputError
from speechread.features.front_end import FrontEnd
from speechread.features.transforms import Cmvn, Features, Project, Shift, compute_cmvn_stats
from speechread.io.archive import read_array, read_scp, remove_unused_arks, write_ark, write_scp
from speechread.io.datadir import StreamName
from speechread.io.tables import read_table


def write_cmvn_stats(utt2spk_path: Path, directory: Path) -> None:
    """Write Kaldi's cmvn.scp from feats.scp: float64 [2, dims + 1], the sums and the count, then sums of squares."""
    feature_entries = read_scp(directory / "feats.scp")
    stats_by_speaker: dict[str, np.ndarray] = {}
    for key, speaker in read_table(utt2spk_path).items():
        if key in feature_entries:
            frames = read_array(feature_entries[key]).astype(np.float64)
            stats = stats_by_speaker.setdefault(speaker, np.zeros((2, frames.shape[-1] + 1)))
            dims = stats.shape[1] - 1
            if frames.shape[1:] != (dims,):
                raise InputError(f"{directory}/feats.scp: '{key}' has shape {frames.shape}; expected (frames, {dims})")
            stats[:, :-1] += frames.sum(axis=0), np.square(frames).sum(axis=0)
            stats[0, -1] += len(frames)
    cmvn_entries = write_ark(directory / "data", "cmvn", sorted(stats_by_speaker.items()))
    write_scp(directory / "cmvn.scp", cmvn_entries)
    remove_unused_arks(directory / "data", "cmvn", cmvn_entries)


@dataclass(frozen=True, eq=False)
class SpeakerStats:
    cmvn: Mapping[StreamName, np.ndarray] = field(default_factory=dict)  # `compute_cmvn_stats` of the raw features
    fmllr: Mapping[StreamName, np.ndarray] | None = None  # [dims + 1, dims]; None until estimated
    mean_shifts: Mapping[StreamName, np.ndarray] = field(default_factory=dict)  # [densities, dims], after fMLLR

    @staticmethod
    def from_features(utterances: Iterable[Mapping[StreamName, Features]]) -> SpeakerStats:
        """Accumulate CMVN statistics over the raw features of one speaker's `utterances`."""
        cmvn: dict[StreamName, np.ndarray] = {}
        for raw_features in utterances:
            for stream, features in raw_features.items():
                cmvn[stream] = cmvn.get(stream, 0) + compute_cmvn_stats(features)
        return SpeakerStats(cmvn)

    def adapt_front_ends(self, front_ends: Mapping[StreamName, FrontEnd]) -> dict[StreamName, FrontEnd]:
        """Return the speaker-independent `front_ends` with this speaker's CMVN statistics and fMLLR transforms."""
        adapted = dict(front_ends)
        for stream, front_end in front_ends.items():
            if stream in self.cmvn and front_end.has_speaker_cmvn:
                cmvn = replace(cast(Cmvn, front_end.transforms[0]), statistics=self.cmvn[stream])
                adapted[stream] = replace(front_end, transforms=(cmvn, *front_end.transforms[1:]))
            if self.fmllr and stream in self.fmllr:
                adapted[stream] = adapted[stream].append_transforms(*make_affine_transforms(self.fmllr[stream]))
        return adapted


UNKNOWN_SPEAKER = SpeakerStats()


def make_affine_transforms(matrix: np.ndarray) -> tuple[Project, Shift]:
    """Convert an fMLLR `matrix` [dims + 1, dims], whose last row is the offset, to front-end transforms."""
    return Project(matrix[:-1]), Shift(matrix[-1])
