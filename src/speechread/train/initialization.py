"""The flat start: identical states, and a first alignment that divides each utterance equally among them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.model import AcousticModel
from speechread.acoustic.topology import make_left_to_right_topology
from speechread.acoustic.tree import WORD_END_BIT, WORD_START_BIT, DecisionTree
from speechread.data.examples import Example
from speechread.data.shards import Shard
from speechread.io.datadir import StreamName
from speechread.lang.lang import Lang
from speechread.search.alignment import Alignment

EDGE_SILENCE_FRAMES = 5
EDGE_ACTIVITY_FRACTION = 0.005  # of an utterance's activity, which is assigned to the silence at each end
SILENCE_VARIANCE_SCALES = (0.25, 1.0, 4.0)
MIN_UTTERANCES_PER_PHONE = 20
MAX_VARIANCE_SAMPLE_SIZE = 1 << 24  # values; computing their variance copies them in double precision


class PhoneSegmentation(NamedTuple):
    """An utterance's phones, silences included, and their times."""

    phones: list[int]
    boundaries: np.ndarray  # [phones + 1], as fractions of the utterance


def build_flat_start_model(lang: Lang, stream: StreamName, state_count: int, frames: np.ndarray) -> AcousticModel:
    """Return monophone HMMs whose `state_count` states all have the mean and variance of `frames` [frames, dims]."""
    frames = frames[:: frames.size // MAX_VARIANCE_SAMPLE_SIZE + 1]
    topology = make_left_to_right_topology(state_count)
    tree = DecisionTree.make_monophone(len(lang.base_phones), state_count)
    means = np.tile(frames.mean(axis=0, dtype=float), (tree.num_densities, 1))
    variances = np.tile(np.maximum(frames.var(axis=0, dtype=float), 1e-8), (tree.num_densities, 1))
    gmm = DiagonalGmm.from_single_gaussians(means, variances)
    log_probs = topology.estimate_log_probs(np.ones((len(lang.base_phones), len(topology.sources))))
    return AcousticModel(topology, log_probs, {stream: tree}, {stream: gmm})


def split_silence_gaussians(am: AcousticModel, lang: Lang) -> AcousticModel:
    """Give each silence state of the flat-start `am` a Gaussian for each of SILENCE_VARIANCE_SCALES.

    The wide ones learn breaths, clicks and idle lip movements, which would otherwise be aligned to words.
    """
    ((stream, tree),) = am.trees.items()
    gmm = am.get_gmm(stream)
    silence_densities = tree.get_densities(np.array([[0, lang.silence_id, 0, 0]]))[0] if lang.silence_id else ()
    scales = [SILENCE_VARIANCE_SCALES if index in silence_densities else (1,) for index in range(gmm.num_densities)]
    sizes = np.array([*map(len, scales)])
    parents = np.repeat(np.arange(len(sizes)), sizes)
    variances = gmm.variances[parents] * np.concatenate(scales)[:, None]
    offsets = np.r_[0, np.cumsum(sizes)]
    return am.with_scorers({stream: DiagonalGmm(1 / sizes[parents], gmm.means[parents], variances, offsets)})


def get_first_pronunciations(lang: Lang, words: Sequence[str]) -> list[tuple[int, ...]]:
    return [lang.get_pronunciations(word_id)[0][0] for word_id in lang.get_word_ids(words)]


def select_shortest_examples(lang: Lang, examples: Sequence[Example], max_word_count: int) -> list[Example]:
    """Return the shortest `examples` up to `max_word_count` words, and more to cover rare phones, in their order."""
    shuffled = np.random.default_rng(0).permutation(len(examples)).tolist()  # so that ties favour no speaker
    selected = []
    word_count = 0
    phone_counts = Counter[str]()
    for index in sorted(shuffled, key=lambda index: len(examples[index].words)):
        word_ids = lang.get_word_ids(examples[index].words)
        phones = {phone for word_id in word_ids for phone in lang.get_entries(word_id)[-1].phones}
        if word_count < max_word_count or any(phone_counts[phone] < MIN_UTTERANCES_PER_PHONE for phone in phones):
            selected.append(index)
            word_count += len(examples[index].words)
            phone_counts.update(phones)
    return [examples[index] for index in sorted(selected)]


def compute_equal_alignment(
    lang: Lang,
    state_count: int,
    stream: StreamName,
    job: tuple[Shard, Sequence[Sequence[str]]],
    segmentations: Mapping[str, PhoneSegmentation] | None = None,
) -> Alignment:
    """Align `job`, a shard and its transcripts, with equal durations. Optional silence takes the inactive ends.

    An utterance in `segmentations` keeps those phone boundaries, and only each phone's states get equal durations.
    """
    shard, transcripts = job
    utterance_columns = []
    for utterance_id, words, features in zip(shard.utterance_ids, transcripts, shard.iter_utterances(), strict=True):
        phones = [phone for pronunciation in get_first_pronunciations(lang, words) for phone in pronunciation]
        frames = features[stream].frames
        if segmentations and utterance_id in segmentations:
            phones, fractions = segmentations[utterance_id]
            boundaries = list(fractions * len(frames))
        elif lang.silence_id and phones:
            boundaries = [0, *np.linspace(*_find_speech_span(frames, state_count), len(phones) + 1), len(frames)]
            phones = [lang.silence_id, *phones, lang.silence_id]
        else:
            phones = phones or [lang.silence_id]
            boundaries = list(np.linspace(0, len(frames), len(phones) + 1))
        positions = np.interp(np.arange(len(frames)) + 0.5, boundaries, np.arange(len(boundaries)))  # in phones
        phone_indices = positions.astype(np.intp)
        states = (positions % 1 * state_count).astype(np.intp)
        utterance_columns.append((np.array(phones)[phone_indices], np.diff(phone_indices, prepend=-1) > 0, states))
    phone_ids, is_phone_start, states = map(np.concatenate, zip(*utterance_columns, strict=True))
    word_positions = WORD_START_BIT * lang.is_word_start[phone_ids] + WORD_END_BIT * lang.is_word_end[phone_ids]
    stream_states = np.stack([states, states], axis=1)
    return Alignment.from_arrays(lang.phone_to_base[phone_ids], word_positions, is_phone_start, stream_states)


def _find_speech_span(frames: np.ndarray, state_count: int) -> tuple[float, float]:
    """Return the start and end of speech, in frames. The first and last frames serve as a model of silence."""
    silence_mean = np.concatenate([frames[:EDGE_SILENCE_FRAMES], frames[-EDGE_SILENCE_FRAMES:]]).mean(axis=0)
    distances = np.square(frames - silence_mean).sum(axis=1, dtype=float)
    activity = np.cumsum(np.maximum(distances - np.median(distances), 0) + 1e-9)
    thresholds = np.array([EDGE_ACTIVITY_FRACTION, 1 - EDGE_ACTIVITY_FRACTION]) * activity[-1]
    start, end = np.searchsorted(activity, thresholds)
    margin = min(state_count, len(frames) / 4)
    start = float(np.clip(start, margin, len(frames) / 2 - 0.25))
    return start, float(np.clip(end + 1, start + 0.25, len(frames) - margin))
