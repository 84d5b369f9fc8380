"""Adding a video stream for one speaker to an audio-only system, from a few minutes of clips aligned by their audio."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speechread.acoustic.tdnn.scorer import Tdnn
from speechread.acoustic.tree import DecisionTree
from speechread.adapt.speaker_adaptation import AlignedClip
from speechread.data.frame_dataset import FrameDataset
from speechread.features.front_end import FeatureSource
from speechread.model.fusion import StreamWeights
from speechread.model.system import System
from speechread.parallel.executor import LocalExecutor
from speechread.search.scored_utterance import FRAME_RELIABILITY_FEATURES
from speechread.train.scorer_training import build_scorer_front_end, fit_scorers

VIDEO_SCORER = Tdnn(video_epochs=100, width=128)
# There is no held-out data to train the stream weights on, so the audio weight depends only on the SNR.
SNR_WEIGHT_POLICY = {"constant": -1.2, "sound SNR": 4.5}  # chosen on the dev set of GRID
NEW_STREAM_MIN_AGREEMENT = 0.1  # low, because so small a video model fits even the correct words poorly


def train_video_stream(system: System, source: FeatureSource, clips: Sequence[AlignedClip]) -> System:
    """Return `system` with a video stream of `source` features. It has monophones, since `clips` cover few contexts."""
    tree = DecisionTree.make_monophone(len(system.lang.base_phones), system.am.topology.num_stream_states)
    source = replace(source, dims=clips[0].raw_features["video"].frames.shape[1])
    front_end = build_scorer_front_end(VIDEO_SCORER, source, system.frame_shift)
    weights = np.zeros(len(FRAME_RELIABILITY_FEATURES))
    for name, weight in SNR_WEIGHT_POLICY.items():
        weights[FRAME_RELIABILITY_FEATURES.index(name)] = weight
    audio_config = system.get_decoding_config("audio")
    av_config = replace(audio_config, fusion=StreamWeights(reliability_weights=weights))
    system = replace(
        system.with_am(replace(system.am, trees={**system.am.trees, "video": tree})),
        front_ends={**system.front_ends, "video": front_end},
        decoding_configs={"audio": audio_config, "av": av_config, "video": audio_config},
        thresholds=replace(system.thresholds, min_av_agreement=NEW_STREAM_MIN_AGREEMENT),
    )
    utterances = [clip.to_aligned_utterance(system, "video") for clip in clips]
    dataset = FrameDataset("video", front_end, tree.num_densities, utterances)
    return fit_scorers(system, [(VIDEO_SCORER.fit, dataset)], LocalExecutor())[0]
