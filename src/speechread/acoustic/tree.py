"""Phonetic decision trees, which map a phone in context and an HMM state to a density."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from speechread.io.serialization import stored_as
from speechread.io.validation import require_indexes, require_valid

# The columns of an array of contexts. Phones are base phones, and 0 is the utterance boundary.
LEFT_PHONE, CENTRAL_PHONE, RIGHT_PHONE, WORD_POSITION = range(4)
WORD_START_BIT = 1  # of WORD_POSITION
WORD_END_BIT = 2
NUM_WORD_POSITIONS = 4


@stored_as("Tree", question_columns="columns")
@dataclass(frozen=True)
class DecisionTree:
    """One root for each base phone and state. A node reference r >= 0 is density r, and r < 0 is split ~r."""

    roots: np.ndarray  # int32 [base phones, states]: node references
    question_columns: np.ndarray  # int32 [splits]: the context column that each split tests
    answers: np.ndarray  # bool [splits, values]: its answer for each value of that column
    children: np.ndarray  # int32 [splits, 2]: node references for no and for yes

    @staticmethod
    def make_monophone(num_base_phones: int, state_count: int) -> DecisionTree:
        """Return a tree without splits, in which phone p >= 1 has the densities from (p - 1) * `state_count`."""
        densities = np.arange(num_base_phones * state_count, dtype=np.int32) - state_count
        roots = np.maximum(densities, 0).reshape(-1, state_count)
        return DecisionTree(roots, np.zeros(0, np.int32), np.zeros((0, 0), bool), np.zeros((0, 2), np.int32))

    @cached_property
    def num_densities(self) -> int:
        return int(max(self.roots.max(), self.children.max(initial=0))) + 1

    @cached_property
    def root_indexes(self) -> np.ndarray:
        """[densities]: the state of a base phone from 1, as in `pool_densities`, to which each density belongs."""
        densities, offsets = self._leaves
        indexes = np.zeros(self.num_densities, np.intp)
        indexes[densities] = np.searchsorted(offsets, np.arange(len(densities)), "right") - 1
        return indexes

    def pool_densities(self, table: np.ndarray) -> np.ndarray:
        """Return [frames, states]: the best of `table` [frames, densities] for each state of each base phone from 1."""
        densities, offsets = self._leaves
        return np.maximum.reduceat(table.T[densities], offsets).T

    @cached_property
    def _leaves(self) -> tuple[np.ndarray, np.ndarray]:
        """The densities below each root, concatenated, and each root's offset into them."""
        densities: list[int] = []
        offsets = []
        children = self.children.tolist()
        for root in self.roots[1:].ravel().tolist():
            offsets.append(len(densities))
            stack = [root]
            while stack:
                if (node := stack.pop()) < 0:
                    stack += children[~node]
                else:
                    densities.append(node)
        return np.array(densities), np.array(offsets)

    def validate(self) -> None:
        split_count = len(self.question_columns)
        phone_count, state_count = self.roots.shape
        require_indexes(self.roots, (phone_count, state_count), -split_count, self.num_densities, "tree.roots")
        require_indexes(self.children, (split_count, 2), -split_count, self.num_densities, "tree.children")
        require_indexes(self.question_columns, (split_count,), 0, 4, "tree.question_columns")
        require_valid(self.answers.dtype == bool, f"tree.answers has dtype {self.answers.dtype}; expected bool")
        row_count, value_count = self.answers.shape
        min_value_count = max(phone_count, NUM_WORD_POSITIONS if WORD_POSITION in self.question_columns else 0)
        require_valid(
            not split_count or (row_count == split_count and value_count >= min_value_count),
            f"tree.answers has shape {self.answers.shape}; expected ({split_count}, >= {min_value_count})",
        )
        splits = np.r_[self.children[self.children < 0], np.unique(self.roots[self.roots < 0])]
        require_valid(len(np.unique(splits)) == len(splits), "tree.children has a cycle or a split with two parents")

    def get_densities(self, contexts: np.ndarray) -> np.ndarray:
        """Return the int32 [units, states] densities of `contexts` [units, 4]."""
        nodes = self.roots[contexts[:, CENTRAL_PHONE]]
        rows, states = np.nonzero(nodes < 0)
        for _ in range(len(self.question_columns)):
            if not len(rows):
                break
            splits = ~nodes[rows, states]
            answers = self.answers[splits, contexts[rows, self.question_columns[splits]]]
            nodes[rows, states] = children = self.children[splits, answers.astype(np.intp)]
            rows = rows[children < 0]
            states = states[children < 0]
        return nodes
