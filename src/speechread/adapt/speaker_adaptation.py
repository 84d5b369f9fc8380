"""Adapting a system to a new speaker from aligned clips: for a GMM, fMLLR of the frames and then MAP of the means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.linear_transforms import AlignedFrames
from speechread.data.augmentation import jitter_crops
from speechread.data.frame_dataset import AlignedUtterance, FrameDataset
from speechread.decode.fmllr import FmllrEstimator
from speechread.features.audio.noise import NoiseSpec, add_noise
from speechread.features.extractors import Extractor, Signal
from speechread.features.speaker_stats import UNKNOWN_SPEAKER
from speechread.features.transforms import Features
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.model.system import System
from speechread.parallel.executor import LocalExecutor
from speechread.search.alignment import Alignment
from speechread.settings import setting
from speechread.train.scorer_training import ScorerFitJob, fit_scorers

FMLLR_ITERATIONS = 4
FMLLR_PRIORS = {"audio": 100.0, "video": 3000.0}  # video frames are interpolated, and so far from independent
AUGMENTATION_NOISES = ((20, "white"), (10, "shifting"), (5, "pink"), (0, "white"), (0, "shifting"))  # SNR in dB, type


@dataclass(frozen=True)
class AdaptationSettings:
    fmllr_prior: float = setting(0.0, "Weight of fMLLR's identity prior, in frames. 0 is automatic.", minimum=0)
    map_prior: float = setting(4.0, "Weight, in frames, of each original mean as MAP's prior.", minimum=0.1)
    noisy_copies: bool = setting(True, "Also adapt on copies of the clips with added noise and jittered crops.")


class AlignedClip(NamedTuple):
    """One clip of the new speaker."""

    raw_features: dict[StreamName, Features]
    signals: dict[StreamName, Signal]
    alignment: Alignment

    def to_aligned_utterance(self, system: System, stream: StreamName) -> AlignedUtterance:
        densities = self.alignment.get_densities(system.am.trees[stream], STREAM_NAMES.index(stream))
        return AlignedUtterance(self.raw_features[stream], densities, self.signals.get(stream))


def adapt_system(system: System, clips: Sequence[AlignedClip], settings: AdaptationSettings) -> System:
    """Return `system` with each stream of `clips` adapted. `settings` apply to GMMs; other scorers adapt themselves."""
    system = system.with_am(system.am.with_sat_scorers({stream for clip in clips for stream in clip.raw_features}))
    jobs: list[ScorerFitJob] = []
    for stream, scorer in system.am.scorers.items():
        utterances = [clip.to_aligned_utterance(system, stream) for clip in clips if stream in clip.raw_features]
        if utterances and isinstance(scorer, DiagonalGmm):
            system = _adapt_gmm(system, stream, utterances, settings)
        elif utterances:
            density_count = system.am.trees[stream].num_densities
            jobs.append((scorer.adapt, FrameDataset(stream, system.front_ends[stream], density_count, utterances)))
    return fit_scorers(system, jobs, LocalExecutor())[0]


def _adapt_gmm(
    system: System, stream: StreamName, utterances: Sequence[AlignedUtterance], settings: AdaptationSettings
) -> System:
    front_end = system.front_ends[stream]
    extractor = front_end.source.extractor
    estimator = FmllrEstimator(system, UNKNOWN_SPEAKER, [stream])
    for index, (raw_features, densities, signal, _) in enumerate(utterances):
        copies = _extract_augmented_copies(extractor, signal, index) if settings.noisy_copies and extractor else []
        weights = np.full(len(densities), 1 / (1 + len(copies)))
        for features in (raw_features, *copies):
            frames, confidence = front_end(features or raw_features).pad_or_truncate(len(densities))
            estimator.add_frames(stream, AlignedFrames(frames, densities, weights), confidence > 0)
    prior_frames = settings.fmllr_prior or FMLLR_PRIORS[stream]
    speaker = estimator.estimate_transforms(
        prior_frames_per_dim=0, prior_frames=prior_frames, initial_iterations=FMLLR_ITERATIONS
    )
    assert speaker.fmllr is not None
    transform = speaker.fmllr[stream]

    gmm = system.am.get_gmm(stream)
    frames, densities, weights = estimator.get_frames(stream)
    stats, _ = gmm.accumulate_stats(frames @ transform[:-1] + transform[-1], np.arange(len(frames)), densities, weights)
    means = (settings.map_prior * gmm.means + stats[:, 1 : 1 + gmm.dims]) / (settings.map_prior + stats[:, :1])
    system = system.with_am(system.am.with_scorers({stream: replace(gmm, means=means)}))
    return replace(system, front_ends=speaker.adapt_front_ends(system.front_ends))


def _extract_augmented_copies(extractor: Extractor, signal: Signal, seed: int) -> list[Features | None]:
    """Adapting on these as well preserves the model's robustness to noise."""
    if extractor.stream == "video":
        rng = np.random.default_rng(seed)
        return [extractor.extract_features(jitter_crops(signal, rng, strength=0.5)) for _ in AUGMENTATION_NOISES]
    seeded_noises = enumerate(AUGMENTATION_NOISES, seed * len(AUGMENTATION_NOISES))
    specs = (NoiseSpec(snr, noise_seed, noise_type) for noise_seed, (snr, noise_type) in seeded_noises)
    return [extractor.extract_features(add_noise(signal, extractor.sample_rate, str(spec))) for spec in specs]
