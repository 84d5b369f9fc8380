"""A data directory of isolated words with its folds, and the directories of word models that are trained on it."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from speechread.data.examples import (
    Example,
    FeatureReader,
    attach_video_features,
    check_feature_compatibility,
    read_examples,
    replace_feature_entries,
)
from speechread.data.on_the_fly_features import OnTheFlyEntry
from speechread.errors import InputError, format_truncated_list, raise_problems
from speechread.features.extraction import is_trainable
from speechread.features.extractors import Extractor
from speechread.features.front_end import FeatureSource
from speechread.features.storage import read_feature_entries, read_signal_entries
from speechread.io.datadir import MEDIA_TABLES, STREAM_NAMES, StreamName, get_stream_dir
from speechread.io.serialization import compute_fingerprint
from speechread.io.splits import SPLIT_NAMES
from speechread.io.tables import read_table
from speechread.lang.lang import normalize_word
from speechread.model.model_file import read_model
from speechread.model.system import System
from speechread.train.isolated.folds import (
    FINAL_MODEL_NAME,
    CrossValidationPlan,
    plan_cross_validation,
)
from speechread.train.isolated.tokens import Tokens

FOLDS_FILE = "folds"


@dataclass(frozen=True)
class WordCorpus:
    data_directory: Path
    examples: list[Example]
    references: list[str]  # the word of each example
    plan: CrossValidationPlan
    # The final model's extractor of each stream in which every model has its own, fitted to its training tokens.
    fold_extractors: Mapping[StreamName, Extractor] = field(default_factory=dict)

    @staticmethod
    def from_directory(directory: Path) -> WordCorpus:
        streams = [stream for stream in STREAM_NAMES if (get_stream_dir(directory, stream) / "feats.scp").exists()]
        examples = read_examples(directory, streams)
        if invalid_ids := format_truncated_list([example.id for example in examples if len(example.words) != 1]):
            raise InputError(f"{directory / 'text'}: isolated words need one word an utterance; see: {invalid_ids}")
        references = [normalize_word(example.words[0]) for example in examples]
        if len(set(references)) < 2:
            raise InputError(f"{directory / 'text'}: has only one word; classification needs at least two")
        splits = _read_splits(directory / "utt2set", examples)
        has_two_streams = all(
            stream in streams or (directory / table).exists()
            for table, stream in zip(MEDIA_TABLES, STREAM_NAMES, strict=True)
        )
        plan = plan_cross_validation([example.speaker for example in examples], references, splits, has_two_streams)
        return WordCorpus(directory, examples, references, plan)

    def with_video_features(self, source: FeatureSource) -> WordCorpus:
        return replace(self, examples=attach_video_features(source, self.examples, self.data_directory))

    def with_fold_extractor(self, extractor: Extractor) -> WordCorpus:
        """Return a copy that reads the stream of `extractor` from the signals."""
        stream = extractor.stream
        ids = [example.id for example in self.examples if stream in example.feature_entries]
        entries = _create_signal_readers(self.data_directory, ids, extractor)
        examples = replace_feature_entries(self.examples, stream, entries)
        return replace(self, examples=examples, fold_extractors={**self.fold_extractors, stream: extractor})

    def with_model_features(self, model_directories: Iterable[Path]) -> WordCorpus:
        """Return a copy with the features that the models in `model_directories` take."""
        corpus = self
        for directory in model_directories:
            ((stream, front_end),) = read_word_models(directory).front_ends.items()
            if stream == "video":
                corpus = corpus.with_video_features(front_end.source)
            extractor = front_end.source.extractor
            systems = (read_word_models(directory, name) for name in self.plan.training_indices)
            fingerprints = (compute_fingerprint(system.front_ends[stream].source.extractor) for system in systems)
            if extractor and is_trainable(extractor) and len(set(fingerprints)) > 1:
                corpus = corpus.with_fold_extractor(extractor)
        return corpus

    @cached_property
    def vocabulary(self) -> list[str]:
        return sorted(set(self.references))

    def get_tokens(self, stream: StreamName) -> Tokens:
        entries = [example.feature_entries.get(stream) for example in self.examples]
        return Tokens.from_entries(entries, self.references, str(self.data_directory))

    def read_noisy_tokens(self, noisy_directories: Sequence[Path], model_directory: Path) -> Tokens:
        """Return the audio of one noisy copy of the corpus after another, for the models in `model_directory`."""
        front_ends = read_word_models(model_directory).front_ends
        entries = []
        for directory in noisy_directories:
            check_feature_compatibility(directory, front_ends)
            readers: Mapping[str, FeatureReader] = read_feature_entries(directory)
            if extractor := self.fold_extractors.get("audio"):
                readers = _create_signal_readers(directory, readers, extractor)
            if not any(example.id in readers for example in self.examples):
                raise InputError(f"{directory / 'feats.scp'}: has none of the utterance ids of {self.data_directory}")
            entries += [readers.get(example.id) for example in self.examples]
        return Tokens.from_entries(entries, self.references * len(noisy_directories), str(self.data_directory))

    def find_tokens(self, tokens: Tokens, example_indices: Sequence[int]) -> np.ndarray:
        """Return bool [tokens]: which of `tokens` are one of the examples `example_indices`, or a noisy copy of one."""
        return np.isin(tokens.indices % len(self.examples), example_indices)

    @cached_property
    def folds_table(self) -> dict[str, str]:
        """For each model, a hash of its training tokens, and the speakers that they exclude."""
        speakers = {example.speaker for example in self.examples}
        table = {}
        for model_name, indices in self.plan.training_indices.items():
            tokens = [(self.examples[index].id, self.references[index]) for index in indices]
            excluded_speakers = sorted(speakers - {self.examples[index].speaker for index in indices})
            table[model_name] = " ".join([hashlib.sha256(repr(tokens).encode()).hexdigest()[:12], *excluded_speakers])
        return table

    def list_model_files(self, directory: Path) -> list[Path]:
        return [directory / FOLDS_FILE, *(get_word_model_path(directory, name) for name in self.plan.training_indices)]

    def read_model_stream(self, directory: Path) -> StreamName:
        """Return the stream of the models in `directory`, which must match these folds and these features."""
        if not (directory / FOLDS_FILE).exists():
            raise InputError(f"{directory}: holds no word models; run the step that trains them first")
        if read_table(directory / FOLDS_FILE) != self.folds_table:
            raise InputError(f"{directory}: was trained on other tokens than {self.data_directory} has; train it again")
        system = read_word_models(directory)
        check_feature_compatibility(self.data_directory, system.front_ends)
        return system.am.streams[0]


def _create_signal_readers(directory: Path, ids: Collection[str], extractor: Extractor) -> dict[str, OnTheFlyEntry]:
    signals = read_signal_entries(directory, extractor)
    if missing_ids := format_truncated_list([key for key in ids if key not in signals]):
        reason = f"each fold fits its own extractor, which needs the {extractor.stream} recordings"
        raise InputError(f"{directory}: {reason}; they are missing for: {missing_ids}")
    return {key: OnTheFlyEntry(signals[key], extractor) for key in ids}


def _read_splits(path: Path, examples: Sequence[Example]) -> list[str] | None:
    if not path.exists():
        return None
    table = read_table(path)
    splits = [table.get(example.id, "").lower() for example in examples]
    invalid_ids = [example.id for example, split in zip(examples, splits, strict=True) if split not in SPLIT_NAMES]
    raise_problems([f"{path}: '{utterance_id}' needs one of {', '.join(SPLIT_NAMES)}" for utterance_id in invalid_ids])
    raise_problems([f"{path}: no utterance is in {split}" for split in ("train", "test") if split not in splits])
    return splits


def get_word_model_path(directory: Path, model_name: str) -> Path:
    return directory / f"{model_name}.mdl"


def read_word_models(directory: Path, model_name: str = FINAL_MODEL_NAME) -> System:
    system: System = read_model(get_word_model_path(directory, model_name), System)
    if not system.isolated_words:
        raise InputError(f"{get_word_model_path(directory, model_name)}: is not a model of isolated words")
    return system
