"""The steps that train GMM-HMMs by maximum likelihood, one function for each command.

`step_fields` are passed to `TrainingStep`: the directories, `em_settings` and the video options.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechread.acoustic.topology import TwoStreamTopology, make_two_stream_topology
from speechread.data.examples import check_feature_compatibility
from speechread.errors import InputError
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.lang.lang import Lang
from speechread.model.fusion import StreamWeights
from speechread.model.model_file import check_system_compatibility, read_system
from speechread.model.system import System
from speechread.parallel.executor import Executor
from speechread.settings import setting
from speechread.train.activity_check import drop_disagreeing_word_times
from speechread.train.bootstrap import bootstrap_phone_segmentations
from speechread.train.early_fusion import train_early_fusion
from speechread.train.initialization import select_shortest_examples
from speechread.train.lda import CmvnSettings, LdaSettings
from speechread.train.trainer import MonophoneSettings, Trainer, TriphoneSettings
from speechread.train.training_step import TrainingStep, read_alignments


@dataclass(frozen=True)
class TwoStreamSettings:
    topology: TwoStreamTopology = setting("sync", "How the streams' states are paired.")
    max_drift: int = setting(1, "Number of states by which one stream may lead the other.", minimum=0)
    audio_weight: float = setting(0.7, "Weight of the audio stream during training.", minimum=0, maximum=1)


def run_monophone_training(
    load_bootstrap_system: Callable[[], System],
    stream: StreamName,
    settings: MonophoneSettings,
    cmvn: CmvnSettings,
    executor: Executor,
    **step_fields: Any,
) -> None:
    """Train monophones of `stream`. With `settings.from_ready`, `load_bootstrap_system()` makes the first alignment."""
    step = TrainingStep("train-mono", streams=[stream], model_settings=[settings, cmvn], **step_fields)

    def train_system(trainer: Trainer) -> System:
        trainer.fit_cmvn(stream, step.sources[stream], cmvn)
        trainer.examples = select_shortest_examples(trainer.lang, trainer.examples, settings.most_words)
        trainer.examples = drop_disagreeing_word_times(trainer.examples, stream, step.sources[stream], executor)
        segmentations = None
        if settings.from_ready:
            segmentations = bootstrap_phone_segmentations(load_bootstrap_system(), trainer, step.data_directory)
        return trainer.train_monophones(stream, step.sources[stream], settings, segmentations)

    step.run(executor, train_system)


def run_triphone_training(
    settings: TriphoneSettings,
    stream: StreamName,
    cmvn: CmvnSettings,
    executor: Executor,
    lda: LdaSettings | None = None,
    **step_fields: Any,
) -> None:
    """Train tied triphones of `stream`, on LDA features if `lda` is given and otherwise on deltas."""
    name = "train-lda-mllt" if lda else "train-deltas"
    step = TrainingStep(name, streams=[stream], model_settings=[settings, cmvn, lda], **step_fields)

    def train_system(trainer: Trainer) -> System:
        source = step.sources[stream]
        alignments = read_alignments(step_fields["alignment_directory"], trainer.lang)
        trainer.fit_cmvn(stream, source, cmvn)
        if lda:
            front_end = trainer.build_lda_front_end(stream, source, alignments, lda)
        else:
            front_end = trainer.build_delta_front_end(stream, source, alignments.system.frame_shift)
        return trainer.train_triphones(stream, front_end, alignments, settings)

    step.run(executor, train_system)


def run_sat_training(settings: TriphoneSettings, stream: StreamName, executor: Executor, **step_fields: Any) -> None:
    """Train tied triphones of `stream` on fMLLR-adapted features, with the alignment model's front end."""
    directory = step_fields["alignment_directory"]
    step_fields |= {"model_settings": settings, "initial_model_paths": [directory]}
    step = TrainingStep("train-sat", streams=[stream], **step_fields)

    def train_system(trainer: Trainer) -> System:
        alignments = read_alignments(directory, trainer.lang)
        system = check_system_compatibility(alignments.system, directory, None, [stream])
        if system.has_early_fusion:
            raise InputError(f"{directory}: its model uses early fusion; align with a model of the {stream} stream")
        system.am.get_gmm(stream)  # raises for any other scorer
        check_feature_compatibility(step.data_directory, {stream: system.front_ends[stream]})
        return trainer.train_sat(stream, alignments, settings)

    step.run(executor, train_system)


def run_audio_visual_training(settings: TwoStreamSettings, executor: Executor, **step_fields: Any) -> None:
    """Combine the audio model and the video model in `initial_model_paths`, and retrain them jointly."""
    step = TrainingStep("train-av", streams=STREAM_NAMES, model_settings=settings, **step_fields)

    def train_system(trainer: Trainer) -> System:
        audio, video = _read_stream_models(step.initial_model_paths, trainer.lang, step.data_directory).values()
        topology = make_two_stream_topology(settings.topology, audio.am.topology.num_stream_states, settings.max_drift)
        return trainer.train_audio_visual(audio, video, topology, StreamWeights(settings.audio_weight))

    step.run(executor, train_system)


def run_early_fusion_training(settings: TriphoneSettings, dim: int, executor: Executor, **step_fields: Any) -> None:
    """Train triphones on the concatenated features of the two `initial_model_paths`, projected to `dim` dimensions."""
    step = TrainingStep("train-concat", streams=STREAM_NAMES, model_settings=[settings, dim], **step_fields)

    def train_system(trainer: Trainer) -> System:
        systems = _read_stream_models(step.initial_model_paths, trainer.lang, step.data_directory)
        front_ends = {stream: system.front_ends[stream] for stream, system in systems.items()}
        alignments = read_alignments(step_fields["alignment_directory"], trainer.lang)
        return train_early_fusion(trainer, front_ends, alignments, settings, dim)

    step.run(executor, train_system)


def _read_stream_models(paths: Sequence[Path], lang: Lang, data_directory: Path) -> dict[StreamName, System]:
    systems = {stream: read_system(path, lang, [stream]) for stream, path in zip(STREAM_NAMES, paths, strict=True)}
    check_feature_compatibility(data_directory, {stream: systems[stream].front_ends[stream] for stream in systems})
    return systems
