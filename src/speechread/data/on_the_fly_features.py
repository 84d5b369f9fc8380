"""Video features extracted from a data directory's crops, for a model whose extractor is not that of DATA/lips."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from speechread.errors import InputError
from speechread.features.extraction import fit_extractor
from speechread.features.extractors import Extractor
from speechread.features.front_end import FeatureSource
from speechread.features.signals import SignalEntry
from speechread.features.storage import read_feature_source, read_signal_entries
from speechread.features.transforms import Features
from speechread.io.datadir import StreamName, get_stream_dir


class OnTheFlyEntry(NamedTuple):
    """A `FeatureReader` that extracts the features on every read."""

    signal_entry: SignalEntry
    extractor: Extractor

    def read(self, dims: int | None = None) -> Features:
        features = self.extractor.extract_features(self.signal_entry.read())
        assert features is not None  # track-mouths keeps no utterance without a mouth
        return features


def resolve_training_source(
    data_directory: Path, stream: StreamName, video_extractor: Extractor | None = None
) -> FeatureSource:
    """Return the source of the stored features of `stream`, or for video that of `video_extractor` on the crops."""
    stored_source = read_feature_source(get_stream_dir(data_directory, stream))
    if stream != "video" or not video_extractor:
        return stored_source
    if video_extractor.stream != "video":
        raise InputError(f"video_extractor must extract video features, got {video_extractor.describe()}")
    signals = read_signal_entries(data_directory, video_extractor)
    if not signals or not stored_source.mouth_settings:
        raise InputError(f"{data_directory}: has precomputed video features and no crops to run video_extractor on")
    extractor = fit_extractor(video_extractor, data_directory)
    dims = OnTheFlyEntry(next(iter(signals.values())), extractor).read().frames.shape[1]
    return replace(stored_source, frame_shift=extractor.frame_shift, dims=dims, extractor=extractor)


def needs_video_extraction(data_directory: Path, source: FeatureSource) -> bool:
    """Return whether `data_directory` stores other video features than those of `source`, but has suitable crops."""
    stored_source = read_feature_source(get_stream_dir(data_directory, "video"))
    if not source.mouth_settings or not stored_source.mouth_settings:
        return False
    has_same_window = source.mouth_settings.crop_window == stored_source.mouth_settings.crop_window
    has_crops = has_same_window and (data_directory / "mouths" / "crops.scp").exists()
    return has_crops and bool(source.describe_mismatch(stored_source))
