"""Selection of word-model settings by cross-validation."""

import numpy as np

from speechread.features.front_end import FeatureSource
from speechread.features.transforms import Features
from speechread.train.isolated.tokens import Tokens
from speechread.train.isolated.word_models import WordModelSettings, select_word_model_settings
from speechread.train.lda import LdaSettings

INITIAL_SETTINGS = WordModelSettings(states=2, gaussians=1, deltas=0, variance_floor=0.05)


def select_settings(word_levels, groups):
    """Each word is a sequence of feature levels, which last four frames each."""
    rng = np.random.default_rng(0)
    references = list(word_levels) * 30
    token_frames = (rng.normal(np.repeat(word_levels[word], 4), 0.2)[:, None].astype(np.float32) for word in references)
    features = [Features(frames, np.ones(len(frames), np.float32)) for frames in token_frames]
    tokens = Tokens.from_entries(features, references)
    source = FeatureSource(0.04, 1)
    return select_word_model_settings("video", source, tokens, groups, INITIAL_SETTINGS, LdaSettings())


def test_selection_adds_states_when_words_need_them():
    word_levels = {"a": [0, 3, -3, 9], "b": [3, 0, -3, 9], "c": [-3, 3, 0, 9]}
    assert select_settings(word_levels, np.arange(90) // 18).states == 3


def test_selection_keeps_settings_without_gain_or_held_out_tokens():
    assert select_settings({"a": [0, 3], "b": [3, 0]}, np.arange(60) // 12) == INITIAL_SETTINGS
    assert select_settings({"a": [0, 3], "b": [3, 0]}, np.zeros(60, int)) == INITIAL_SETTINGS
