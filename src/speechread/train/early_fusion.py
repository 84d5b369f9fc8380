"""Early fusion: one model of both streams' concatenated frames, after another LDA and MLLT (Potamianos's HiLDA)."""

from dataclasses import replace
from typing import NamedTuple

from speechread.data.examples import Example
from speechread.decode.fusion_strategies import EarlyFusion
from speechread.errors import InputError
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Features
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.model.system import DecodingConfig, System
from speechread.train.lda import LdaSettings
from speechread.train.trainer import AlignmentTable, Trainer, TriphoneSettings


class _ConcatenatedEntry(NamedTuple):
    """Reads an example's concatenated frames, which training treats as raw audio features."""

    example: Example
    front_ends: dict[StreamName, FrontEnd]
    fusion: EarlyFusion

    def read(self, dims: int | None = None) -> Features:
        return self.fusion.fuse_features(self.example.compute_features(self.front_ends))["audio"]


def train_early_fusion(
    trainer: Trainer,
    front_ends: dict[StreamName, FrontEnd],
    alignments: AlignmentTable,
    settings: TriphoneSettings,
    output_dims: int,
) -> System:
    """Train triphones on the concatenated output of `front_ends`, projected by LDA to `output_dims`."""
    frame_shifts = [*(front_ends[stream].frame_shift for stream in STREAM_NAMES), alignments.system.frame_shift]
    if len(set(frame_shifts)) > 1:
        raise InputError(f"the audio model, video model and alignments have different frame shifts: {frame_shifts}")
    audio_dims, video_dims = (front_ends[stream].run_on_random_input().frames.shape[1] for stream in STREAM_NAMES)
    fusion = EarlyFusion((audio_dims, video_dims))
    trainer.attach_cmvn_stats(front_ends)
    trainer.examples = [
        replace(example, feature_entries={"audio": _ConcatenatedEntry(example, front_ends, fusion)})
        for example in trainer.examples
    ]
    source = FeatureSource(alignments.system.frame_shift, audio_dims + video_dims)
    front_end = trainer.build_lda_front_end("audio", source, alignments, LdaSettings(dim=output_dims, audio_context=0))
    system = trainer.train_triphones("audio", front_end, alignments, settings)
    fusion = replace(fusion, transforms=system.front_ends["audio"].transforms)
    return replace(system, front_ends=front_ends, decoding_configs={"av": DecodingConfig(fusion=fusion)})
