"""The pipeline step around every training command: checks its inputs, and writes the files of a model directory."""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from speechread.data.augmented_examples import jitter_video_of_copies, make_jitter_copies
from speechread.data.examples import (
    Example,
    attach_video_features,
    check_features_not_constant,
    list_example_files,
    read_examples,
)
from speechread.data.on_the_fly_features import resolve_training_source
from speechread.errors import InputError, format_truncated_list
from speechread.features.extractors import Extractor
from speechread.features.front_end import FeatureSource
from speechread.io.archive import read_scp
from speechread.io.datadir import StreamName
from speechread.io.files import write_lines
from speechread.io.serialization import write_model
from speechread.io.tables import write_table
from speechread.lang.lang import LANG_FILE, Lang
from speechread.model.model_file import MODEL_FILE, read_system, resolve_model_path
from speechread.model.system import System
from speechread.parallel.executor import Executor
from speechread.pipeline.step import Step
from speechread.train.em import EmSettings
from speechread.train.trainer import AlignmentTable, Trainer

log = logging.getLogger(__name__)

# find-bad-utts looks for this text in the `skipped` file of an alignment directory.
ALIGNMENT_FAILURE_REASON = "the frames are too few for the transcript, or do not fit it"


@dataclass(frozen=True)
class TrainingStep:
    """Writes `final.mdl` into `exp_directory`, and lists the utterances that it did not use in `skipped`."""

    name: str
    data_directory: Path
    lang_directory: Path
    exp_directory: Path
    streams: Sequence[StreamName]
    em_settings: EmSettings
    model_settings: Any  # recorded in the stamp, so that a change reruns the step
    alignment_directory: Path | None = None
    initial_model_paths: Sequence[Path] = ()
    video_extractor: Extractor | None = None  # replaces that of DATA/lips
    video_copy_count: int = 0  # jittered copies of each utterance

    @cached_property
    def sources(self) -> dict[StreamName, FeatureSource]:
        """The source of each stream's training features. An initial model's video source takes precedence."""
        data_directory = self.data_directory
        sources = {name: resolve_training_source(data_directory, name, self.video_extractor) for name in self.streams}
        for system in map(read_system, self.initial_model_paths):
            if "video" in sources and "video" in system.front_ends:
                sources["video"] = system.front_ends["video"].source
        return sources

    def run(self, executor: Executor, train_system: Callable[[Trainer], System]) -> None:
        """Call `train_system` with a trainer of the usable utterances, unless the outputs are up to date."""
        inputs, optional_inputs = list_example_files([self.data_directory], self.streams)
        inputs += [self.lang_directory / LANG_FILE, *map(resolve_model_path, self.initial_model_paths)]
        if self.alignment_directory:
            inputs += [self.alignment_directory / "ali.scp", self.alignment_directory / MODEL_FILE]
        settings = {"streams": self.streams, "em": self.em_settings, "model": self.model_settings}
        extractor = self.video_extractor  # the object brings its code into the stamp
        settings["video"] = extractor and extractor.describe(), extractor, self.video_copy_count
        outputs = list_training_outputs(self.exp_directory)
        step = Step(self.name, self.exp_directory, inputs, outputs, settings, optional_inputs)
        step.run(lambda: self._train_and_write(executor, train_system))

    def _train_and_write(self, executor: Executor, train_system: Callable[[Trainer], System]) -> None:
        lang = Lang.read(self.lang_directory)
        examples = read_examples(self.data_directory, self.streams)
        if "video" in self.streams:
            examples = attach_video_features(self.sources["video"], examples, self.data_directory)
        skip_reasons = find_unalignable_examples(examples, self.streams, lang, self.data_directory)
        if self.alignment_directory:
            entries = read_scp(self.alignment_directory / "ali.scp")
            for example in examples:
                if example.id not in entries and example.original_id not in entries:
                    skip_reasons.setdefault(example.id, "there is no alignment")
        usable = [example for example in examples if example.id not in skip_reasons]
        if not usable:
            report_skipped_utterances(skip_reasons, len(examples), self.data_directory, self.exp_directory)  # raises
        check_features_not_constant(usable, self.streams, self.data_directory)
        with open_scratch_directory(self.exp_directory) as scratch_directory:
            if "video" in self.streams and self.em_settings.num_iters:
                usable += make_jitter_copies(usable, self.video_copy_count)
                usable = jitter_video_of_copies(usable, self.sources["video"], scratch_directory, executor)
            trainer = Trainer(lang, usable, self.em_settings, scratch_directory, executor)
            system = train_system(trainer)
        failed_ids = sorted({example.id for example in examples}.intersection(trainer.failed_ids))
        skip_reasons |= dict.fromkeys(failed_ids, ALIGNMENT_FAILURE_REASON)
        report_skipped_utterances(skip_reasons, len(examples), self.data_directory, self.exp_directory)
        write_training_history(self.exp_directory, trainer.history)
        write_model(self.exp_directory / MODEL_FILE, system)


def read_alignments(alignment_directory: Path, lang: Lang | None = None) -> AlignmentTable:
    """Read `ali.scp` and the model beside it, which must be compatible with `lang` if that is given."""
    return AlignmentTable(read_scp(alignment_directory / "ali.scp"), read_system(alignment_directory, lang))


def find_unalignable_examples(
    examples: Sequence[Example], streams: Sequence[StreamName], lang: Lang, data_directory: Path
) -> dict[str, str]:
    """Map the id of each example that cannot be aligned to the reason. An OOV word that `lang` cannot map raises."""
    if not lang.oov_id and (oov_words := lang.find_oov_words(word for example in examples for word in example.words)):
        raise InputError(f"{data_directory / 'text'}: words outside the lexicon: {format_truncated_list(oov_words)}")
    empty_ids = [example.id for example in examples if not example.words and not lang.silence_id]
    return dict.fromkeys(empty_ids, "the transcript is empty") | find_examples_without_features(examples, streams)


def find_examples_without_features(examples: Sequence[Example], streams: Sequence[StreamName]) -> dict[str, str]:
    """Map the id of each of `examples` that lacks the features of one of `streams` to the reason."""
    return {
        example.id: f"there are no {stream} features"
        for example in examples
        for stream in streams
        if stream not in example.feature_entries
    }


def report_skipped_utterances(
    reasons: Mapping[str, str], utterance_count: int, data_directory: Path, output_directory: Path
) -> None:
    """Log `reasons` (by utterance id) and write them to `skipped`. Raise if all `utterance_count` were skipped."""
    for reason in sorted(set(reasons.values())):
        ids = [utterance_id for utterance_id in reasons if reasons[utterance_id] == reason]
        message = "%s: skipped %d of %d utterances because %s: %s"
        log.warning(message, data_directory, len(ids), utterance_count, reason, format_truncated_list(ids))
    if len(reasons) == utterance_count:
        raise InputError(f"{data_directory}: all {utterance_count} utterances were skipped")
    write_table(output_directory / "skipped", reasons)


@contextmanager
def open_scratch_directory(exp_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory under `exp_directory`, where every worker can read it."""
    scratch_directory = exp_directory.resolve() / ".training-frames"
    shutil.rmtree(scratch_directory, ignore_errors=True)  # a killed run may have left it
    scratch_directory.mkdir()
    try:
        yield scratch_directory
    finally:
        shutil.rmtree(scratch_directory, ignore_errors=True)


def list_training_outputs(exp_directory: Path) -> list[Path]:
    """Return the files that a training step writes into `exp_directory`."""
    return [exp_directory / MODEL_FILE, exp_directory / "skipped", exp_directory / "log" / "progress.tsv"]


def write_training_history(exp_directory: Path, history: Sequence[Mapping[str, float]]) -> None:
    """Write `history`, one mapping from column to value for each iteration, to `log/progress.tsv`."""
    if history:
        rows = ["\t".join(f"{value:.6g}" for value in row.values()) for row in history]
        write_lines(exp_directory / "log" / "progress.tsv", ["\t".join(history[0]), *rows])
