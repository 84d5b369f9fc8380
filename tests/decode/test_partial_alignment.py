"""Aligning synthetic speech with transcripts that lack some of it and add other text, over many windows."""

import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.topology import make_left_to_right_topology
from speechread.acoustic.tree import DecisionTree
from speechread.decode import partial_alignment
from speechread.decode.confidence import AlignmentScorer
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Features
from speechread.lang.lang import Lang
from speechread.model.system import System

DIMS = 8
RNG = np.random.default_rng(0)
LEXICON = {f"w{index}": [list(RNG.choice(list("abcdefghijklmnop"), RNG.integers(3, 6)))] for index in range(500)}
LANG = Lang.from_lexicon(LEXICON)
MEANS = RNG.normal(0, 2, (3 * (len(LANG.base_phones) - 1), DIMS))


class TrueScorer:
    """The generating distribution, as a scorer that is not a GMM."""

    def log_likelihoods(self, frames):
        return -0.5 * np.square(frames[:, None] - MEANS).sum(axis=2)


TREE = DecisionTree.make_monophone(len(LANG.base_phones), 3)
TRANSITIONS = np.full((len(LANG.base_phones), 6), np.log(0.5))
MODEL = AcousticModel(make_left_to_right_topology(3), TRANSITIONS, {"audio": TREE}, {"audio": TrueScorer()})
SYSTEM = System(LANG, {"audio": FrontEnd(FeatureSource(0.01, DIMS))}, (MODEL,))


class Speech(NamedTuple):
    words: list
    starts: np.ndarray  # [words + 1], in frames
    features: dict
    has_voice: np.ndarray


@pytest.fixture(autouse=True)
def _use_short_windows(monkeypatch):
    for name, value in {"WINDOW_SECONDS": 12.0, "OVERLAP_SECONDS": 3.0, "WINDOW_TOKEN_COUNT": 64}.items():
        monkeypatch.setattr(partial_alignment, name, value)


def draw_words(rng, count):
    return rng.choice(list(LEXICON), count).tolist()


def generate_speech(rng, words):
    densities = []
    starts = [0]
    for word in words:
        phones = [*LEXICON[word][0], *["SIL"] * (rng.random() < 0.2)]
        states = TREE.roots[[LANG.base_phones.index(phone) for phone in phones]].ravel()
        densities += np.repeat(states, rng.integers(2, 5, len(states))).tolist()
        starts.append(len(densities))
    frames = rng.normal(MEANS[densities]).astype(np.float32)
    return Speech(words, np.array(starts), {"audio": Features(frames, np.ones(len(frames)))}, np.array(densities) > 2)


def align_speech(speech, tokens):
    """Return the start frame and the word of each spoken token, and the mask of untranscribed frames."""
    aligner = partial_alignment.PartialAligner(SYSTEM, AlignmentScorer(SYSTEM), tokens)
    found = {}
    is_untranscribed = []
    for frames, window in aligner.iter_windows(speech.features, speech.has_voice):
        assert frames.start == len(is_untranscribed)
        is_untranscribed += window.is_untranscribed.tolist()
        for label, (start, _) in zip(window.labels, window.scores.alignment.get_word_spans(), strict=True):
            found.setdefault(label.token_index, (frames.start + start, label.word))
    return found, np.array(is_untranscribed)


@pytest.mark.parametrize("seed", range(3))
def test_correct_transcript_loses_no_word_and_audio_chooses_reading(seed):
    rng = np.random.default_rng(seed)
    speech = generate_speech(rng, draw_words(rng, 60) * 3)  # repeated text must not be confused
    tokens = [[(word,) for word in rng.permutation([word, *draw_words(rng, 2)])] for word in speech.words]
    found, is_untranscribed = align_speech(speech, tokens)
    assert [word for _, word in found.values()] == speech.words
    assert np.abs([start for start, _ in found.values()] - speech.starts[:-1]).max() <= 2
    assert not is_untranscribed.any()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("omitted_count", "added_count"), [(3, 0), (70, 0), (0, 2), (0, 30), (0, 700), (40, 300)])
def test_omitted_speech_and_added_text_leave_other_words_in_place(seed, omitted_count, added_count):
    rng = np.random.default_rng([seed, omitted_count, added_count])
    speech = generate_speech(rng, draw_words(rng, 100 + omitted_count))
    position = (0, 100)[seed] if seed < 2 else rng.integers(10, 90)
    omitted = range(position, position + omitted_count)
    sources = [*range(position), *[None] * added_count, *range(omitted.stop, len(speech.words))]
    tokens = [[(draw_words(rng, 1)[0] if source is None else speech.words[source],)] for source in sources]
    found, is_untranscribed = align_speech(speech, tokens)
    expected = {index: speech.starts[source] for index, source in enumerate(sources) if source is not None}
    if omitted_count and added_count:  # some of the added words may then occur in the omitted speech by chance
        assert len(found.keys() - expected.keys()) <= 3
    else:
        assert found.keys() == expected.keys()
        is_omitted = np.zeros_like(speech.has_voice)
        is_omitted[speech.starts[omitted.start] : speech.starts[omitted.stop]] = True
        assert np.sum(is_untranscribed != (is_omitted & speech.has_voice)[: len(is_untranscribed)]) <= 12
    errors = np.abs([found[index][0] - start for index, start in expected.items()])
    assert np.sum(errors > 2) <= 2 and errors.max() <= 12  # a long skip takes up to three fillers of three frames


def test_memory_does_not_grow_with_duration():
    peaks = []
    for word_count in 70, 70, 500:  # the first run loads the kernels
        rng = np.random.default_rng(0)
        speech = generate_speech(rng, draw_words(rng, word_count))
        tracemalloc.start()
        align_speech(speech, [[(word,)] for word in speech.words])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
