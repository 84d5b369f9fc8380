"""The pipeline steps that train networks and plug-in scorers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speechread.acoustic.scorer import Scorer
from speechread.acoustic.tdnn.head import Head
from speechread.acoustic.tdnn.scorer import Tdnn
from speechread.data.examples import attach_cached_audio
from speechread.features.audio.encoder.extractor import Encoder
from speechread.features.extractors import Extractor
from speechread.features.front_end import FeatureSource
from speechread.model.model_file import read_system
from speechread.model.system import MODE_STREAMS, StreamMode, System
from speechread.parallel.devices import require_torch
from speechread.parallel.executor import Executor
from speechread.plugins import get_registration
from speechread.train.em import EmSettings
from speechread.train.scorer_training import train_scorers
from speechread.train.trainer import Trainer
from speechread.train.training_step import TrainingStep, read_alignments


@dataclass(frozen=True)
class ScorerTrainingStep:
    """Trains scorers on the tied states in `alignment_directory`, and writes `exp_directory`/final.mdl."""

    name: str
    data_directory: Path
    lang_directory: Path
    alignment_directory: Path
    exp_directory: Path
    mode: StreamMode
    video_extractor: Extractor | None  # replaces that of the data directory
    executor: Executor

    def train_scorer(self, scorer: Scorer) -> None:
        """Train a copy of `scorer` for each stream."""
        if isinstance(scorer, Tdnn):
            require_torch(self.name)
        step = self._build_step(self.mode, [get_registration(type(scorer)), scorer])

        def train_system(trainer: Trainer) -> System:
            alignments = read_alignments(self.alignment_directory, trainer.lang)
            scorers = dict.fromkeys(step.sources, scorer)
            return train_scorers(trainer, self.data_directory, step.sources, alignments, scorers)

        step.run(self.executor, train_system)

    def train_head(
        self,
        encoder: Encoder,
        head: Head,
        initial_system: System | None,
        copy_count: int | None,
        video_scorer: Scorer,
        video_model_path: Path | None,
    ) -> None:
        """Train `head` on the features of `encoder` and of `copy_count` augmented copies, and `video_scorer`.

        The head starts from that of `initial_system` if the encoder is the same. With `video_model_path`, the video
        stream is copied from that model and not trained.
        """
        require_torch(self.name)
        encoder = encoder.fit(())
        if initial_system:
            head = _copy_head_parameters(initial_system, encoder, head)
        mode = "audio" if video_model_path else self.mode
        settings = [encoder, head, copy_count, None if mode == "audio" else video_scorer]
        step = self._build_step(mode, settings, [video_model_path] if video_model_path else [])

        def train_system(trainer: Trainer) -> System:
            video_system = video_model_path and read_system(video_model_path, trainer.lang, ["video"])
            trainer.examples = attach_cached_audio(trainer.examples, self.data_directory, encoder)
            sources = dict(step.sources)
            sources["audio"] = FeatureSource(encoder.frame_shift, encoder.dims, encoder)
            alignments = read_alignments(self.alignment_directory, trainer.lang)
            system = train_scorers(
                trainer, self.data_directory, sources, alignments, {"audio": head, "video": video_scorer}, copy_count
            )
            return system.with_video_stream(video_system) if video_system else system

        step.run(self.executor, train_system)

    def _build_step(self, mode: StreamMode, settings: object, model_paths: Sequence[Path] = ()) -> TrainingStep:
        directories = self.data_directory, self.lang_directory, self.exp_directory
        inputs = self.alignment_directory, model_paths, self.video_extractor
        return TrainingStep(self.name, *directories, MODE_STREAMS[mode], EmSettings(), settings, *inputs)


def _copy_head_parameters(system: System, encoder: Encoder, head: Head) -> Head:
    """Return `head` with the parameters of the head of `system`, or unchanged if that has another encoder."""
    source_encoder = system.front_ends["audio"].source.extractor
    source = system.am.scorers["audio"]
    assert isinstance(source_encoder, Encoder) and isinstance(source, Head)
    if (source_encoder.checksum, source_encoder.layers) != (encoder.checksum, encoder.layers):
        return head
    return replace(head, means=source.means, scales=source.scales, weights=source.weights, biases=source.biases)
