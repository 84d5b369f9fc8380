"""Whole-word HMMs: training by segmental k-means and Baum-Welch, scoring, and selection of their settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from speechread.acoustic.topology import MAX_HMM_STATES
from speechread.acoustic.tree import WORD_END_BIT, WORD_START_BIT
from speechread.errors import InputError
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Deltas, Features, Stretch, SubtractMean, Trim
from speechread.io.datadir import StreamName
from speechread.lang.lang import Lang
from speechread.model.system import System
from speechread.parallel.executor import LocalExecutor
from speechread.search.aligner import Aligner
from speechread.search.alignment import Alignment
from speechread.search.isolated_words import UNPRUNED_BEAM, build_whole_word_lang
from speechread.search.unit_graph import build_transcript_unit_graph
from speechread.settings import setting
from speechread.train.em import EmResult, EmSettings, alignment_to_posteriors, run_em
from speechread.train.initialization import build_flat_start_model
from speechread.train.isolated.tokens import Tokens
from speechread.train.isolated.word_search import WordSearch
from speechread.train.lda import LdaSettings, fit_delta_front_end, fit_lda_front_end
from speechread.train.shards import TrainingShard

MIN_FRAMES_PER_GAUSSIAN = 5.0
LDA_BATCH_SIZE = 200  # tokens

MAX_SELECTION_TOKENS = 600  # a random sample of the training tokens
MIN_TOKENS_FOR_LDA = 500
SELECTION_FOLD_COUNT = 3
SELECTION_KMEANS_ITERATIONS = 3
STATE_COUNT_FACTORS = (0.625, 1.5)
MIN_GAIN_Z_SCORE = 1.0  # standard errors by which a candidate must reduce the error count


@dataclass(frozen=True)
class WordModelSettings:
    states: int = setting(8, "States in each word's HMM.", minimum=1, maximum=MAX_HMM_STATES)
    gaussians: int = setting(2, "Gaussians in each state, as far as its frames allow.", minimum=1, maximum=256)
    kmeans_iters: int = setting(6, "Iterations of segmental k-means, in which Gaussians are split.", minimum=1)
    ml_iters: int = setting(4, "Iterations of Baum-Welch after them.", minimum=0)
    variance_floor: float = setting(0.2, "Minimum variance, as a fraction of the global variance.", minimum=1e-6)
    front_end: Literal["deltas", "lda"] = setting("deltas", "Append deltas, or subtract the mean, splice and fit LDA.")
    deltas: int = setting(1, "Orders of deltas to append.", minimum=0, maximum=3)
    delta_window: int = setting(2, "Context frames on each side of a delta.", minimum=1, maximum=20)
    mean_share: float = setting(0.0, "Fraction of a token's mean subtracted before the deltas.", minimum=0, maximum=1)
    trim: float = setting(0.0, "Trim a token's ends this many dB below its peak. Needs log energy as c0.", minimum=0)
    seed: int = setting(0, "Seed for splitting Gaussians.", minimum=0)


def train_word_models(
    stream: StreamName, source: FeatureSource, tokens: Tokens, settings: WordModelSettings, lda_settings: LdaSettings
) -> tuple[System, list[float]]:
    """Fit a front end and an HMM for each word of `tokens`. Also return each iteration's log-likelihood per frame."""
    if settings.trim and source.extractor and getattr(source.extractor, "c0", None) != "energy":
        raise InputError(f"trim={settings.trim} needs features that start with log energy, such as MFCC with c0=energy")
    trim = [Trim(settings.trim)] if settings.trim else []
    front_end = FrontEnd(source, (*trim, Stretch(settings.states)))
    if settings.front_end == "lda":
        front_end = _append_lda(stream, front_end, tokens, settings, lda_settings)
    else:
        cmn = [SubtractMean(settings.mean_share)] if settings.mean_share else []
        front_end = front_end.append_transforms(*cmn, Deltas(settings.deltas, settings.delta_window))
    lang, _, result = _train_hmms(stream, tokens.compute_features(front_end), tokens.references, settings)
    system = System(lang, {stream: front_end}, (result.am,), isolated_words=True)
    return system, [row["objective"] for row in result.history]


def _append_lda(
    stream: StreamName, front_end: FrontEnd, tokens: Tokens, settings: WordModelSettings, lda_settings: LdaSettings
) -> FrontEnd:
    """Fit LDA to the output of `front_end`. The classes are the states of initial models on deltas."""
    source = front_end.source
    features = tokens.compute_features(front_end)
    deltas = fit_delta_front_end(source, stream, source.frame_shift, features)
    _, shard, result = _train_hmms(stream, list(map(deltas, features)), tokens.references, settings)
    occupancy = Aligner(result.am, UNPRUNED_BEAM).compute_occupancy(shard.to_aligner_batch())
    tree = result.am.trees[stream]
    classes = tree.get_densities(shard.graph.contexts)[occupancy.units, occupancy.states]

    def generate_batches(transform: FrontEnd) -> Iterator[tuple[Features, np.ndarray]]:
        for start in range(0, len(features), LDA_BATCH_SIZE):
            batch = Features.concatenate(map(transform, features[start : start + LDA_BATCH_SIZE]))
            yield batch, classes[shard.offsets[start] :][: len(batch.frames)]

    lda = fit_lda_front_end(
        source, stream, source.frame_shift, [generate_batches], tree.num_densities, lda_settings, LocalExecutor()
    )
    return front_end.append_transforms(*lda.transforms)


def build_word_shard(lang: Lang, stream: StreamName, tokens: Sequence[Features], words: Sequence[str]) -> TrainingShard:
    """Return a shard of `tokens`, with a graph for each of `words`."""
    empty_ids = [""] * len(tokens)
    graph = build_transcript_unit_graph(lang, [[word] for word in words])
    return TrainingShard.from_utterances(empty_ids, empty_ids, [{stream: token} for token in tokens], graph=graph)


def _train_hmms(
    stream: StreamName, features: Sequence[Features], references: Sequence[str], settings: WordModelSettings
) -> tuple[Lang, TrainingShard, EmResult]:
    lang = build_whole_word_lang(sorted(set(references)))
    shard = build_word_shard(lang, stream, features, references)
    am = build_flat_start_model(lang, stream, settings.states, shard.load_frames(stream))
    alignment = _align_uniformly(shard.offsets, np.array(lang.get_word_ids(references)), settings.states)
    kmeans_settings = EmSettings(
        num_iters=max(settings.kmeans_iters, min(settings.gaussians, 2)),  # the last iteration splits no Gaussian
        realign_iters="all",
        beam=UNPRUNED_BEAM,
        power=0,
        min_frames=MIN_FRAMES_PER_GAUSSIAN,
        variance_floor=settings.variance_floor,
        seed=settings.seed,
    )
    ml_settings = replace(kmeans_settings, num_iters=settings.ml_iters, algorithm="baum-welch")
    posteriors = alignment_to_posteriors(am, shard, alignment)
    num_gaussians = settings.gaussians * am.trees[stream].num_densities
    kmeans_result = run_em(am, [shard], [posteriors], kmeans_settings, LocalExecutor(), num_gaussians=num_gaussians)
    ml_result = run_em(kmeans_result.am, [shard], None, ml_settings, LocalExecutor())
    return lang, shard, replace(ml_result, history=kmeans_result.history + ml_result.history)


def _align_uniformly(offsets: np.ndarray, phones: np.ndarray, state_count: int) -> Alignment:
    """Divide each token's frames equally among the states of its word."""
    lengths = np.diff(offsets)
    token_indices = np.repeat(np.arange(len(lengths)), lengths)
    times = np.arange(offsets[-1]) - offsets[token_indices]
    states = np.repeat(times * state_count // lengths[token_indices], 2).reshape(-1, 2)
    word_positions = np.full(len(times), WORD_START_BIT + WORD_END_BIT)
    return Alignment.from_arrays(phones[token_indices], word_positions, times == 0, states)


def classify_tokens(system: System, tokens: Tokens) -> np.ndarray:
    """Return the best word [tokens] of each of `tokens`, under a `system` of one stream."""
    (front_end,) = system.front_ends.values()
    scores = WordSearch.from_tokens(system, tokens.compute_features(front_end)).compute_scores()
    return np.array(system.lang.words[1:])[scores.argmax(axis=1)]


def select_word_model_settings(
    stream: StreamName,
    source: FeatureSource,
    tokens: Tokens,
    groups: np.ndarray,
    settings: WordModelSettings,
    lda_settings: LdaSettings,
) -> WordModelSettings:
    """Try other state counts, more Gaussians and the other front end, by cross-validation over `groups` [tokens].

    A small corpus distinguishes few settings, so `settings` stay unless a candidate is significantly better.
    """
    indices = np.sort(np.random.default_rng(settings.seed).permutation(len(tokens))[:MAX_SELECTION_TOKENS])
    folds = groups[indices] % SELECTION_FOLD_COUNT
    splits = [(tokens[indices[folds != fold]], tokens[indices[folds == fold]]) for fold in np.unique(folds)]
    if any(len(set(training.references)) < 2 for training, _ in splits):
        return settings

    def find_errors(candidate: WordModelSettings) -> np.ndarray:
        candidate = replace(candidate, kmeans_iters=SELECTION_KMEANS_ITERATIONS, ml_iters=0)
        is_error = []
        for training, held_out in splits:
            system, _ = train_word_models(stream, source, training, candidate, lda_settings)
            is_error.append(classify_tokens(system, held_out) != held_out.references)
        return np.concatenate(is_error).astype(int)

    state_counts = [min(max(round(factor * settings.states), 1), MAX_HMM_STATES) for factor in STATE_COUNT_FACTORS]
    other_front_end = "lda" if settings.front_end == "deltas" and len(tokens) >= MIN_TOKENS_FOR_LDA else "deltas"
    changes: list[dict[str, Any]] = [{"states": state_count} for state_count in state_counts]
    changes += [{"gaussians": 3 * settings.gaussians}, {"front_end": other_front_end}]
    best_errors = find_errors(settings)
    for change in changes:
        if (candidate := replace(settings, **change)) == settings:
            continue
        errors = find_errors(candidate)
        gains = best_errors - errors
        if gains.sum() > MIN_GAIN_Z_SCORE * np.sqrt(np.abs(gains).sum()):  # McNemar's test
            settings = candidate
            best_errors = errors
    return settings
