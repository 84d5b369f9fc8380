"""Choose the training methods and the model sizes for a corpus, and print them as shell assignments."""

import argparse
import math
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

STATES_PER_SQRT_WORD_COUNT = 10
SAT_MIN_SPEAKER_COUNT = 4
SAT_MIN_UTTERANCES_PER_SPEAKER = 5
VTLN_MIN_WORDS_PER_UTTERANCE = 10  # a warp factor needs several seconds of speech


class TrainingPlan(NamedTuple):
    """State and Gaussian counts are totals, and upper limits."""

    use_augmentation: bool  # train on noisy and jittered copies
    use_sat: bool
    use_vtln: bool
    alignment_stream: str
    decode_modes: str
    main_model: str  # a directory in exp/
    simpler_models: str  # the other candidates for final.model
    tri_states: int  # of the first triphone model, which is trained for its alignments
    tri_gaussians: int
    states: int
    noisy_gaussians: int
    clean_gaussians: int
    video_gaussians: int
    video_coefficients: int
    video_static_dim: int
    video_dim: int


def plan_training(train: Path, streams: str, conditions: str, states: int | None, gaussians: int) -> TrainingPlan:
    """Plan for the data directory `train`. `gaussians` is per state; by default the word count sets `states`."""
    word_counts = [len(line.split()) - 1 for line in (train / "text").read_bytes().splitlines()]
    utterance_counts = Counter(line.split()[-1] for line in (train / "utt2spk").read_bytes().splitlines())
    sat_speaker_count = sum(count >= SAT_MIN_UTTERANCES_PER_SPEAKER for count in utterance_counts.values())
    has_long_utterances = sum(word_counts) >= VTLN_MIN_WORDS_PER_UTTERANCE * len(word_counts)

    use_augmentation = streams != "audio" or conditions != "clean"
    use_sat = streams != "video" and sat_speaker_count >= SAT_MIN_SPEAKER_COUNT
    if use_augmentation:
        main_model = "robust/audio" if streams == "audio" else f"robust/{streams}-mce"
        simpler_models = "robust/sat tri mono" if use_sat else "tri mono"
    else:
        main_model = "mce"
        simpler_models = "lda sat tri mono" if use_sat else "lda tri mono"

    states = states or int(STATES_PER_SQRT_WORD_COUNT * math.sqrt(sum(word_counts))) + 2
    return TrainingPlan(
        use_augmentation=use_augmentation,
        use_sat=use_sat,
        use_vtln=use_sat and not use_augmentation and has_long_utterances,
        alignment_stream="video" if streams == "video" else "audio",
        decode_modes="audio video av" if streams == "av" else streams,
        main_model=main_model,
        simpler_models=simpler_models,
        tri_states=states // 2,
        tri_gaussians=states * 4,
        states=states,
        noisy_gaussians=states * gaussians,
        clean_gaussians=states * (gaussians + 1) // 2,
        # A full-sized video model overfits a small corpus, and then makes fusion worse than the audio alone.
        video_gaussians=states * clamp(states // 90 + 1, 1, (gaussians + 1) // 2),
        video_coefficients=clamp(states // 4, 30, 100),
        video_static_dim=clamp(states // 12, 12, 30),
        video_dim=clamp(states // 9, 12, 42),
    )


def clamp(value: int, minimum: int, maximum: int) -> int:
    return max(minimum, min(value, maximum))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="the training data directory")
    parser.add_argument("--streams", choices=["av", "audio", "video"], required=True)
    parser.add_argument("--conditions", required=True, help="the test conditions")
    parser.add_argument("--states", type=int, help="tied states in each stream")
    parser.add_argument("--gaussians", type=int, required=True, help="Gaussians per state for noisy audio")
    try:
        plan = plan_training(**vars(parser.parse_args()))
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}; run stage 1 first (--stage 1)")
    for name, value in plan._asdict().items():
        print(f"{name}={shlex.quote(str(value).lower())}")


if __name__ == "__main__":
    main()
