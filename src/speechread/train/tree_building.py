"""Tying triphone states with a decision tree whose questions come from clustering the phones."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, NamedTuple

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.group_sums import sum_rows_by_group
from speechread.acoustic.tree import (
    CENTRAL_PHONE,
    LEFT_PHONE,
    NUM_WORD_POSITIONS,
    RIGHT_PHONE,
    WORD_POSITION,
    DecisionTree,
)
from speechread.data.shards import Shard
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.lang.lang import Lang
from speechread.parallel.executor import Executor
from speechread.search.alignment import Alignment
from speechread.settings import setting
from speechread.train.gmm_estimation import MIN_OCCUPANCY, compute_global_variance, compute_moments

STATE_COLUMN = 4  # follows the four columns of a phone context
VARIANCE_FLOOR = 0.01  # fraction of the global variance
WORD_POSITION_QUESTIONS = ([0], [1], [2], [3], [1, 3], [2, 3])


@dataclass(frozen=True)
class TreeSettings:
    min_leaf_frames: float = setting(60.0, "Minimum number of frames per tied state.", minimum=1)
    split_silence: Literal["auto", "yes", "no"] = setting(
        "auto",
        "Make silence and noise context-dependent. For audio of several speakers, auto means no, "
        "because the states would overfit each speaker's recording conditions.",
    )


class _TreeStats(NamedTuple):
    """Single-Gaussian statistics of each context-dependent state that occurs in the data."""

    keys: np.ndarray  # sorted; the context and the state index, raveled
    stats: np.ndarray  # [keys, 1 + 2 * dims]


def build_tree(
    shards: Sequence[Shard],
    alignments: Sequence[Alignment],
    stream: StreamName,
    lang: Lang,
    state_count: int,
    max_leaf_count: int,
    settings: TreeSettings,
    executor: Executor,
) -> tuple[DecisionTree, DiagonalGmm]:
    """Return a tree over `state_count` states per phone, split greedily by likelihood gain, and a Gaussian per leaf."""
    phone_count = len(lang.base_phones)
    speakers = {speaker for shard in shards for speaker in shard.speakers}
    splits_silence = {"yes": True, "no": False, "auto": stream == "video" or len(speakers) == 1}[settings.split_silence]
    key_shape = (phone_count, phone_count, phone_count, NUM_WORD_POSITIONS, state_count)
    shard_stats = executor.map(partial(_accumulate_shard, stream, key_shape), zip(shards, alignments, strict=True))
    keys, stats = reduce(_merge_stats, shard_stats)
    contexts = np.stack(np.unravel_index(keys, key_shape), axis=1)
    floor = VARIANCE_FLOOR * compute_global_variance(stats)

    roots = DecisionTree.make_monophone(phone_count, state_count).roots
    context_roots = roots[contexts[:, CENTRAL_PHONE], contexts[:, STATE_COLUMN]]
    leaf_rows = [np.flatnonzero(context_roots == leaf) for leaf in range(roots.max() + 1)]  # rows of `contexts`
    phone_stats = sum_rows_by_group(context_roots, stats, len(leaf_rows)).reshape(phone_count - 1, state_count, -1)
    values = np.arange(max(phone_count, NUM_WORD_POSITIONS))
    questions = {  # for each context column, bool [questions, values]
        LEFT_PHONE: _cluster_phones(phone_stats[:, -1], floor),
        RIGHT_PHONE: _cluster_phones(phone_stats[:, 0], floor),
        WORD_POSITION: np.array([np.isin(values, positions) for positions in WORD_POSITION_QUESTIONS]),
    }
    question_ids = [(column, index) for column, answers in questions.items() for index in range(len(answers))]

    def find_best_split(leaf: int) -> tuple[float, int, int, int]:
        """Return (-gain, leaf, context column, question index)."""
        leaf_contexts = contexts[leaf_rows[leaf]]
        if len(leaf_contexts) and not splits_silence and lang.is_silence[leaf_contexts[0, CENTRAL_PHONE]]:
            return 0.0, leaf, LEFT_PHONE, 0
        leaf_stats = stats[leaf_rows[leaf]]
        total = leaf_stats.sum(axis=0)
        yes = np.vstack([answers[:, leaf_contexts[:, column]] for column, answers in questions.items()]) @ leaf_stats
        no = total - yes
        gains = _compute_objective(yes, floor) + _compute_objective(no, floor) - _compute_objective(total, floor)
        gains[np.minimum(yes[:, 0], no[:, 0]) < settings.min_leaf_frames] = 0
        return -gains.max(), leaf, *question_ids[int(gains.argmax())]

    split_heap = sorted(map(find_best_split, range(len(leaf_rows))))
    children = np.zeros((max(max_leaf_count - len(leaf_rows), 0), 2), np.int32)
    # For each leaf, a one-element view of the entry of `roots` or `children` that points to it.
    pointers = {leaf: roots[1:].reshape(-1)[leaf : leaf + 1] for leaf in range(len(leaf_rows))}
    node_columns: list[int] = []
    node_answers = []
    while len(leaf_rows) < max_leaf_count and split_heap[0][0] < 0:
        _, leaf, column, question_index = heapq.heappop(split_heap)
        node = len(node_columns)
        new_leaf = len(leaf_rows)
        node_columns.append(column)
        node_answers.append(questions[column][question_index])
        children[node] = leaf, new_leaf
        pointers[leaf][0] = ~node
        pointers[leaf] = children[node, :1]
        pointers[new_leaf] = children[node, 1:]
        is_yes = node_answers[-1][contexts[leaf_rows[leaf], column]]
        leaf_rows.append(leaf_rows[leaf][is_yes])
        leaf_rows[leaf] = leaf_rows[leaf][~is_yes]
        heapq.heappush(split_heap, find_best_split(leaf))
        heapq.heappush(split_heap, find_best_split(new_leaf))

    answer_table = np.array(node_answers, bool).reshape(len(node_columns), len(values))
    tree = DecisionTree(roots, np.array(node_columns, np.int32), answer_table, children[: len(node_columns)])
    leaf_stats = np.array([stats[rows].sum(axis=0) for rows in leaf_rows])
    leaf_stats[leaf_stats[:, 0] < MIN_OCCUPANCY] = stats.sum(axis=0)  # an unseen phone gets the global Gaussian
    _, means, variances = compute_moments(leaf_stats)
    return tree, DiagonalGmm.from_single_gaussians(means, np.maximum(variances, floor))


def _accumulate_shard(stream: StreamName, key_shape: tuple[int, ...], job: tuple[Shard, Alignment]) -> _TreeStats:
    shard, alignment = job
    contexts, context_indices = alignment.get_phone_contexts(shard.offsets)
    states = alignment.get_state_indices(STREAM_NAMES.index(stream))
    frame_keys = np.ravel_multi_index((*contexts[context_indices].T, states), key_shape)
    keys, key_indices = np.unique(frame_keys, return_inverse=True)
    frames = shard.load_frames(stream)
    # With one Gaussian per key, the statistics do not depend on its parameters.
    gmm = DiagonalGmm.from_single_gaussians(*np.ones((2, len(keys), frames.shape[1])))
    stats, _ = gmm.accumulate_stats(frames, np.arange(len(frames)), key_indices, shard.confidence[stream] > 0)
    return _TreeStats(keys, stats)


def _merge_stats(left: _TreeStats, right: _TreeStats) -> _TreeStats:
    keys = np.union1d(left.keys, right.keys)
    stats = np.zeros((len(keys), left.stats.shape[1]))
    for operand in (left, right):
        stats[np.searchsorted(keys, operand.keys)] += operand.stats
    return _TreeStats(keys, stats)


def _compute_objective(stats: np.ndarray, variance_floor: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of data under its own Gaussian, without the terms that no split changes."""
    occupancies, _, variances = compute_moments(stats)
    return -0.5 * occupancies[..., 0] * np.log(np.maximum(variances, variance_floor)).sum(axis=-1)


def _cluster_phones(stats: np.ndarray, variance_floor: np.ndarray) -> np.ndarray:
    """Return bool [questions, values]: the utterance edge, each phone, and each cluster of a bottom-up merge."""
    phone_count = len(stats)
    singletons = np.eye(max(phone_count + 1, NUM_WORD_POSITIONS), dtype=bool)[: phone_count + 1]
    questions = list(singletons)
    clusters = singletons[1:].copy()
    stats = stats.copy()
    is_active = stats[:, 0] > 0
    objective = partial(_compute_objective, variance_floor=variance_floor)

    def compute_merge_losses(cluster: int) -> np.ndarray:
        losses = objective(stats[cluster]) + objective(stats) - objective(stats + stats[cluster])
        return np.where(is_active & is_active[cluster] & (np.arange(phone_count) != cluster), losses, np.inf)

    losses = np.array([compute_merge_losses(cluster) for cluster in range(phone_count)])
    while is_active.sum() > 2:
        target, source = divmod(int(losses.argmin()), phone_count)
        stats[target] += stats[source]
        clusters[target] |= clusters[source]
        questions.append(clusters[target].copy())
        is_active[source] = False
        losses[source] = losses[:, source] = np.inf
        losses[target] = losses[:, target] = compute_merge_losses(target)
    return np.array(questions)
