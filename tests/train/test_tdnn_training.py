"""Tiny TDNNs from end to end: training, decoding without torch, and adaptation."""

import subprocess
import sys

import numpy as np
import pytest
from generated_speech import LEXICON, write_corpus

from speechread.adapt.speaker_adaptation import AdaptationSettings, AlignedClip, adapt_system
from speechread.data.examples import read_examples
from speechread.features.transforms import Features
from speechread.io.archive import read_array, read_scp
from speechread.io.tables import read_table
from speechread.model.model_file import read_model
from speechread.model.system import System
from speechread.search.alignment import Alignment

TINY_NETWORK = ["--width", 48, "--audio-epochs", 25, "--video-epochs", 30]
MAIN_WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from speechread.cli.main import main; main()"


def build_chain(commands):
    return ["chain", *(argument for command in commands for argument in ["+", *command])]


def run_without_torch(*arguments):
    command = [sys.executable, "-c", MAIN_WITHOUT_TORCH, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory, speechread):
    pytest.importorskip("torch")
    root = tmp_path_factory.mktemp("neural with spaces")
    train = write_corpus(root / "train", 150)
    dev = write_corpus(root / "dev", 20, seed=1)
    lang = root / "lang"
    (root / "dict").mkdir()
    lexicon_lines = [f"{word} {' '.join(phones)}\n" for word, (phones,) in LEXICON.items()]
    (root / "dict/lexicon.txt").write_text("".join(lexicon_lines))
    (root / "grammar").write_text(f"({' | '.join(LEXICON)})+\n")
    commands = [
        ["prepare-lang", root / "dict", lang],
        ["format-grammar", lang, root / "grammar", root / "test_lang"],
        ["mkgraph", root / "test_lang", root / "graph"],
        ["train-mono", "--totgauss", 30, train, lang, root / "mono"],
        ["align-si", train, lang, root / "mono", root / "ali"],
        ["train-neural", "--nj", 2, *TINY_NETWORK, train, lang, root / "ali", root / "neural"],
        ["train-neural", "--nj", 1, "--streams", "video", *TINY_NETWORK, train, lang, root / "ali", root / "video"],
        ["make-final-model", "--weights", "automatic", root / "graph", dev, root / "neural", root / "neural.model"],
    ]
    speechread(*build_chain(commands))
    return root


def test_model_decodes_and_aligns_without_torch(work_directory):
    test = write_corpus(work_directory / "test", 30, seed=2)
    model = work_directory / "neural.model"
    modes = ("av", "audio", "video")
    commands = [["align-si", test, work_directory / "lang", model, work_directory / "test_ali"]]
    commands += [["decode", "--streams", mode, "--system", mode, model, test, work_directory / "out"] for mode in modes]
    result = run_without_torch(*build_chain(commands))
    assert result.returncode == 0, result.stderr
    assert len(read_scp(work_directory / "test_ali/ali.scp")) == 30
    for mode in modes:
        hypotheses = read_table(work_directory / "out/test" / mode / "clean/hyp", allow_empty=True)
        assert sum(hypotheses[key] == words for key, words in read_table(test / "text").items()) >= 27


def test_training_without_torch_reports_missing_extra(tmp_path):
    result = run_without_torch("train-neural", *(tmp_path / name for name in ("data", "lang", "ali", "exp")))
    assert result.returncode == 1 and "require_extra neural" in result.stderr and "Traceback" not in result.stderr


def test_network_does_not_depend_on_job_count_or_other_stream(work_directory):
    systems = [read_model(work_directory / name / "final.mdl", System) for name in ("neural", "video")]
    assert all(map(np.array_equal, *(system.am.scorers["video"].weights for system in systems), strict=True))


def compute_frame_accuracy(system, clips):
    scorer = system.am.scorers["video"]
    scores = [scorer.log_likelihoods(system.front_ends["video"](raw["video"]).frames) for raw, *_ in clips]
    expected = [alignment.get_densities(system.am.trees["video"], 1, np.zeros(1)) for *_, alignment in clips]
    return np.mean(np.concatenate(scores).argmax(axis=1) == np.concatenate(expected))


def test_adaptation_improves_accuracy_for_new_speaker(work_directory):
    system = read_model(work_directory / "neural.model", System)
    alignment_entries = read_scp(work_directory / "ali/ali.scp")
    clips = []
    for example in read_examples(work_directory / "train", ["video"])[:40]:
        frames, confidence = example.feature_entries["video"].read()
        permuted_features = {"video": Features(frames[:, [1, 0, 2, 3]], confidence)}
        clips.append(AlignedClip(permuted_features, {}, Alignment(read_array(alignment_entries[example.id]))))
    adapted = adapt_system(system, clips[:20], AdaptationSettings())
    assert compute_frame_accuracy(adapted, clips[20:]) > compute_frame_accuracy(system, clips[20:]) + 0.15
    assert adapted.am.scorers["audio"] is system.am.scorers["audio"]
