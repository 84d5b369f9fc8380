"""The pipeline steps that train, refine and test the word models of every fold."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from speechread.data.augmented_examples import precompute_video_features
from speechread.data.examples import check_features_not_constant, list_example_files
from speechread.data.on_the_fly_features import OnTheFlyEntry, resolve_training_source
from speechread.decode.conditions import get_condition_directory
from speechread.errors import InputError
from speechread.evaluate.decode_directory import DECODE_FILES, write_decode_directory
from speechread.features.extraction import is_trainable, refit_extractor
from speechread.features.extractors import Extractor
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.io.datadir import STREAM_NAMES, StreamName, get_stream_dir
from speechread.io.serialization import write_model
from speechread.io.tables import write_table
from speechread.model.system import System
from speechread.parallel.executor import Executor, report_progress
from speechread.pipeline.step import Step
from speechread.train.isolated.corpus import FOLDS_FILE, WordCorpus, get_word_model_path, read_word_models
from speechread.train.isolated.experiment import ConditionResult, IsolatedWordExperiment
from speechread.train.isolated.folds import FINAL_MODEL_NAME, assign_cv_groups, collect_token_indices
from speechread.train.isolated.segmental_gpd import GpdSettings, train_segmental_gpd
from speechread.train.isolated.stream_weights import WordWeightSettings
from speechread.train.isolated.tokens import MAX_FEATURE_VALUES, Tokens
from speechread.train.isolated.word_models import WordModelSettings, select_word_model_settings, train_word_models
from speechread.train.lda import LdaSettings
from speechread.train.training_step import (
    find_examples_without_features,
    list_training_outputs,
    open_scratch_directory,
    report_skipped_utterances,
    write_training_history,
)

log = logging.getLogger(__name__)

SYSTEM_NAME_TEMPLATES = ("audio-{}", "video-{}", "av-{}-global", "av-{}-word", "av-{}-auto")
TrainingResult = tuple[System, list[float]]  # the models, and the objective at each iteration
TrainFunction = Callable[[str, Tokens], TrainingResult]  # of a model's name and its training tokens


def run_word_training(
    data_directory: Path,
    exp_directory: Path,
    stream: StreamName,
    video_extractor: Extractor | None,
    select_settings: bool,
    refits_extractor: bool,
    settings: WordModelSettings,
    lda: LdaSettings,
    executor: Executor,
) -> None:
    """Train every fold's models of `stream`. With `select_settings`, each model cross-validates its `settings`.

    With `refits_extractor`, a trainable extractor is fitted again to each model's tokens, so that it sees no test data.
    """
    corpus = WordCorpus.from_directory(data_directory)
    source = resolve_training_source(data_directory, stream, video_extractor)
    if stream == "video":
        corpus = corpus.with_video_features(source)
    if refits_extractor and source.extractor and is_trainable(source.extractor):
        corpus = corpus.with_fold_extractor(source.extractor)
    speakers = np.array([example.speaker for example in corpus.examples]) if select_settings else None
    uses_lda = select_settings or settings.front_end == "lda"
    extractor_name = video_extractor and video_extractor.describe()
    stamp_settings = [settings, uses_lda and lda, select_settings, refits_extractor, extractor_name, video_extractor]
    train = partial(_train_ml_models, stream, source, bool(corpus.fold_extractors), settings, lda, speakers)
    step = _create_training_step("train-words", corpus, stream, exp_directory, stamp_settings)
    step.run(partial(_train_folds, corpus, stream, exp_directory, train, executor))


def _train_ml_models(
    stream: StreamName,
    source: FeatureSource,
    refits_extractor: bool,
    settings: WordModelSettings,
    lda: LdaSettings,
    speakers: np.ndarray | None,
    name: str,
    tokens: Tokens,
) -> TrainingResult:
    """With `speakers`, which has the speaker of each example, `settings` are first cross-validated."""
    if refits_extractor and source.extractor and name != FINAL_MODEL_NAME:  # DATA's extractor is the final model's
        entries = (tokens.entries[index] for index in tokens.indices)
        signals = [entry.signal_entry for entry in entries if isinstance(entry, OnTheFlyEntry)]
        source = replace(source, extractor=refit_extractor(source.extractor, signals))
        source = replace(source, dims=tokens[:1].compute_features(FrontEnd(source))[0].frames.shape[1])
    if speakers is not None:
        groups = assign_cv_groups(speakers[tokens.indices], np.array(tokens.references))
        settings = select_word_model_settings(stream, source, tokens, groups, settings, lda)
        selected = settings.states, settings.gaussians, settings.front_end
        log.info("%s: selected states=%d gaussians=%d front_end=%s", name, *selected)
    return train_word_models(stream, source, tokens, settings, lda)


def run_gpd_training(
    data_directory: Path,
    source_directory: Path,
    exp_directory: Path,
    conditions: Sequence[str],
    settings: GpdSettings,
    executor: Executor,
) -> None:
    """Refine every fold's models in `source_directory` by segmental GPD, on their tokens in each of `conditions`."""
    if source_directory.resolve() == exp_directory.resolve():
        raise InputError(f"{exp_directory}: is also the source; choose another output directory")
    corpus = WordCorpus.from_directory(data_directory)
    stream = corpus.read_model_stream(source_directory)
    corpus = corpus.with_model_features([source_directory])
    inputs = corpus.list_model_files(source_directory)
    noisy_tokens = None
    if list(conditions) != ["clean"]:
        if stream != "audio":
            raise InputError(f"{source_directory}: has video models; conditions={' '.join(conditions)} needs audio")
        directories = [get_condition_directory(data_directory, condition) for condition in conditions]
        inputs += list_example_files(directories, [stream])[0]
        noisy_tokens = corpus.read_noisy_tokens(directories, source_directory)
        source = read_word_models(source_directory).front_ends[stream].source
        token_size = noisy_tokens[:1].compute_features(FrontEnd(source))[0].frames.size
        capacity = max(MAX_FEATURE_VALUES // 4 // token_size, len(corpus.examples))
        noisy_tokens = noisy_tokens[np.random.default_rng(0).permutation(len(noisy_tokens))[:capacity]]
    train = partial(_refine_models, source_directory.resolve(), settings)
    step = _create_training_step("train-gpd", corpus, stream, exp_directory, settings, inputs)
    step.run(partial(_train_folds, corpus, stream, exp_directory, train, executor, noisy_tokens))


def _refine_models(model_directory: Path, settings: GpdSettings, name: str, tokens: Tokens) -> TrainingResult:
    return train_segmental_gpd(read_word_models(model_directory, name), tokens, settings)


def _create_training_step(
    name: str, corpus: WordCorpus, stream: StreamName, directory: Path, settings: object, inputs: Sequence[Path] = ()
) -> Step:
    example_files, optional_inputs = list_example_files([corpus.data_directory], [stream])
    outputs = [*corpus.list_model_files(directory), *list_training_outputs(directory)]
    stamp_settings = {"stream": stream, "model": settings, "folds": list(corpus.folds_table.values())}
    return Step(name, directory, [*example_files, *inputs], outputs, stamp_settings, optional_inputs)


def _train_folds(
    corpus: WordCorpus,
    stream: StreamName,
    exp_directory: Path,
    train: TrainFunction,
    executor: Executor,
    noisy_tokens: Tokens | None = None,
) -> None:
    """Run `train` for each model of `corpus`. `noisy_tokens` replace the corpus's own features."""
    (exp_directory / FOLDS_FILE).unlink(missing_ok=True)  # written last, to mark the directory as complete
    examples = corpus.examples
    skip_reasons = find_examples_without_features(examples, [stream])
    report_skipped_utterances(skip_reasons, len(examples), corpus.data_directory, exp_directory)
    usable_examples = [example for example in examples if example.id not in skip_reasons]
    check_features_not_constant(usable_examples, [stream], corpus.data_directory)
    with open_scratch_directory(exp_directory) as scratch_directory:
        if not corpus.fold_extractors:
            corpus = replace(corpus, examples=precompute_video_features(examples, scratch_directory, executor))
        tokens = noisy_tokens or corpus.get_tokens(stream)
        jobs = [(name, corpus.find_tokens(tokens, indices)) for name, indices in corpus.plan.training_indices.items()]
        if empty_names := [name for name, is_training in jobs if not is_training.any()]:
            scp_path = get_stream_dir(corpus.data_directory, stream) / "feats.scp"
            raise InputError(f"{scp_path}: has none of the training tokens of the model {empty_names[0]}")
        run_job = partial(_run_training_job, train, tokens, exp_directory.resolve())
        curves = list(report_progress(executor.map(run_job, jobs, holds_gil=True), len(jobs), str(exp_directory)))
    history = [{"iteration": index, "objective": value} for index, value in enumerate(np.mean(curves, axis=0), 1)]
    write_training_history(exp_directory, history)
    write_table(exp_directory / FOLDS_FILE, corpus.folds_table)


def _run_training_job(
    train: TrainFunction, tokens: Tokens, directory: Path, job: tuple[str, np.ndarray]
) -> list[float]:
    model_name, is_training = job
    system, curve = train(model_name, tokens[is_training])
    write_model(get_word_model_path(directory, model_name), system)
    return curve


def run_word_decoding(
    data_directory: Path,
    model_directories: Sequence[Path],
    decode_directory: Path,
    name: str,
    conditions: Sequence[str],
    single_stream: StreamName | None,
    final_model_path: Path | None,
    settings: WordWeightSettings,
    executor: Executor,
) -> None:
    """Test the systems of SYSTEM_NAME_TEMPLATES with `name` in each of `conditions`, into `decode_directory`/test.

    `single_stream` restricts the single-stream systems to that one. The system "auto" needs `final_model_path`.
    """
    corpus = WordCorpus.from_directory(data_directory)
    models = dict(sorted((corpus.read_model_stream(path), path.resolve()) for path in model_directories))
    if len(models) < len(model_directories):
        raise InputError(f"{model_directories[-1]}: expected one model directory for each stream")
    corpus = corpus.with_model_features(model_directories)
    noisy_directories = {condition: get_condition_directory(data_directory, condition) for condition in conditions}
    system_directories = [decode_directory / "test" / template.format(name) for template in SYSTEM_NAME_TEMPLATES]

    def read_audio_tokens(directory: Path) -> Tokens:
        return replace(corpus.read_noisy_tokens([directory], models["audio"]), cache_fraction=1 / len(conditions))

    def decode_folds() -> None:
        audio_tokens = {
            condition: read_audio_tokens(directory) if "audio" in models else None
            for condition, directory in noisy_directories.items()
        }
        experiment = IsolatedWordExperiment(corpus, models, audio_tokens, settings, executor)
        results = {
            (f"{stream}-{name}", condition): experiment.evaluate_single_stream(stream, condition)
            for stream, condition in product(models, conditions)
            if single_stream in (None, stream)
        }
        if len(models) == len(STREAM_NAMES):
            fused = experiment.evaluate_fixed_weights()
            if final_model_path:
                fused |= experiment.evaluate_automatic_weights()
            results |= {(f"av-{name}-{method}", condition): result for (method, condition), result in fused.items()}
        # Results of an earlier run that this one does not replace would be mistaken for its own.
        for directory, file_name in product(system_directories, (*DECODE_FILES, "wer")):
            for path in directory.glob(f"*/{file_name}"):
                path.unlink()
        _write_results(decode_directory / "test", experiment, results)
        if final_model_path:
            write_model(final_model_path, experiment.build_final_system())

    inputs, optional_inputs = list_example_files([data_directory], list(models))
    if "audio" in models:
        noisy_inputs, optional_noisy_inputs = list_example_files(list(noisy_directories.values()), ["audio"])
        inputs += noisy_inputs
        optional_inputs += optional_noisy_inputs
    inputs += [path for directory in models.values() for path in corpus.list_model_files(directory)]
    outputs = [directory / condition / "hyp" for directory, condition in product(system_directories, conditions)]
    outputs += [final_model_path] if final_model_path else []
    stamp_settings = {"weights": settings, "conditions": conditions, "alone": single_stream, "final": final_model_path}
    Step(f"decode-{name}", decode_directory, inputs, outputs, stamp_settings, optional_inputs).run(decode_folds)


def _write_results(
    directory: Path, experiment: IsolatedWordExperiment, results: Mapping[tuple[str, str], ConditionResult]
) -> None:
    examples = [experiment.corpus.examples[index] for index in collect_token_indices(experiment.test_trials)]
    references = {example.id: example.words for example in examples}
    speakers = {example.id: example.speaker for example in examples}
    words = experiment.corpus.vocabulary
    for (system_name, condition), (predictions, info) in results.items():
        hypotheses = {key: [words[index]] for key, index in zip(references, predictions, strict=True) if index >= 0}
        write_decode_directory(directory / system_name / condition, references, hypotheses, speakers, info)
