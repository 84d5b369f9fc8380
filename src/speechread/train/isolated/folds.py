"""Which tokens train, tune and test each model. No model that a fold uses is trained on that fold's test tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

CV_GROUP_COUNT = 5
FINAL_MODEL_NAME = "final"


class Trial(NamedTuple):
    """A model, and the tokens that it scores."""

    model_name: str
    token_indices: tuple[int, ...]


class Fold(NamedTuple):
    test_trial: Trial
    held_out_trials: tuple[Trial, ...]  # tokens for fitting stream weights, each scored by a model not trained on it


@dataclass
class CrossValidationPlan:
    training_indices: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the tokens of each model
    folds: list[Fold] = field(default_factory=list)
    final_held_out_trials: tuple[Trial, ...] = ()  # for the stream weights of the final model

    def add_trial(self, model_name: str, is_training: np.ndarray, is_scored: np.ndarray) -> Trial:
        self.training_indices[model_name] = tuple(np.flatnonzero(is_training).tolist())
        return Trial(model_name, tuple(np.flatnonzero(is_scored).tolist()))

    def get_training_trial(self, model_name: str) -> Trial:
        return Trial(model_name, self.training_indices[model_name])


def plan_cross_validation(
    speakers: Sequence[str], references: Sequence[str], splits: Sequence[str] | None, has_two_streams: bool
) -> CrossValidationPlan:
    """Plan one fold if the tokens have `splits` (train, dev or test), and otherwise one for each speaker.

    Only two streams need held-out scores. For those the speakers form CV_GROUP_COUNT groups. The model without groups
    g and h scores h for the folds of g's speakers, and g for those of h's, so ten models serve any number of folds.
    """
    plan = CrossValidationPlan()
    speaker_ids = np.array(speakers)
    words = np.array(references)

    def add_inner_trials(name: str, is_training: np.ndarray) -> tuple[Trial, ...]:
        groups = np.full(len(is_training), -1)
        groups[is_training] = assign_cv_groups(speaker_ids[is_training], words[is_training])
        return tuple(
            plan.add_trial(f"{name}-inner-{group + 1}", is_training & (groups != group), groups == group)
            for group in range(groups.max() + 1 if has_two_streams and groups.max() else 0)
        )

    if splits is not None:
        is_training, is_dev, is_test = (np.array(splits) == name for name in ("train", "dev", "test"))
        plan.final_held_out_trials = add_inner_trials(FINAL_MODEL_NAME, is_training)
        if is_dev.any():
            plan.final_held_out_trials += (plan.add_trial(FINAL_MODEL_NAME, is_training, is_dev),)
        plan.folds.append(Fold(plan.add_trial(FINAL_MODEL_NAME, is_training, is_test), plan.final_held_out_trials))
        return plan

    fold_indices = np.unique(speaker_ids, return_inverse=True)[1] if len(set(speakers)) > 1 else _group_by_token(words)
    groups = _group_by_speaker(speaker_ids)

    def add_shared_trial(test_group: int, scored_group: int) -> Trial:
        low, high = sorted((test_group, scored_group))
        return plan.add_trial(f"inner-{low + 1}-{high + 1}", (groups != low) & (groups != high), groups == scored_group)

    for fold_index in range(fold_indices.max() + 1):
        is_test = fold_indices == fold_index
        name = f"fold-{fold_index + 1}"
        if has_two_streams and groups.max() > 2:
            test_group = groups[is_test][0]
            held_out = tuple(add_shared_trial(test_group, group) for group in np.unique(groups) if group != test_group)
        else:
            held_out = add_inner_trials(name, ~is_test)
        plan.folds.append(Fold(plan.add_trial(name, ~is_test, is_test), held_out))
    plan.training_indices[FINAL_MODEL_NAME] = tuple(range(len(speakers)))
    plan.final_held_out_trials = tuple(fold.test_trial for fold in plan.folds)
    return plan


def assign_cv_groups(speakers: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Return each token's cross-validation group: by speaker if there are more than two."""
    return _group_by_speaker(speakers) if len(set(speakers)) > 2 else _group_by_token(words)


def collect_token_indices(trials: Sequence[Trial]) -> list[int]:
    return [index for trial in trials for index in trial.token_indices]


def _group_by_speaker(speakers: np.ndarray) -> np.ndarray:
    """Assign whole speakers to groups of about equal size."""
    _, speaker_indices, token_counts = np.unique(speakers, return_inverse=True, return_counts=True)
    speaker_groups = np.zeros(len(token_counts), int)
    group_sizes = np.zeros(CV_GROUP_COUNT)
    for speaker_index in np.argsort(-token_counts, kind="stable"):
        speaker_groups[speaker_index] = group_sizes.argmin()
        group_sizes[speaker_groups[speaker_index]] += token_counts[speaker_index]
    return speaker_groups[speaker_indices]


def _group_by_token(words: np.ndarray) -> np.ndarray:
    """Assign the tokens of each word to the groups round-robin."""
    return np.argsort(np.argsort(words, kind="stable")) % CV_GROUP_COUNT
