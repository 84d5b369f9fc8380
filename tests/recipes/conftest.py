import os
import shutil
from itertools import islice
from unittest import mock

import numpy as np
import pytest
from benchmarks.grid_clips import FPS, Recording, TimedWord, read_images
from filelock import FileLock
from media_files import RATE, write_media
from recipe_runs import join_chain, run_recipe

from demo import language, sentences
from speechread import Recognizer
from speechread.io.datadir import read_data_dir, write_data_dir
from speechread.io.media.audio import read_audio
from speechread.io.tables import read_table, write_table
from speechread.parallel.executor import LocalExecutor

MODES = ("av", "audio", "video")


@pytest.fixture(scope="session")
def make_digit_corpus():
    """Generates the demo corpus with strings of four or five digits, which need little training data.

    No two sets share a speaker or a sentence, and lm_text.txt has none of their sentences. The chance WER is 71%.
    Rendering is most of the cost, so only the frontal view is generated unless `views` names more.
    """

    def make_corpus(directory, views=("00",), **options):
        settings = sentences.SentenceSettings(dev_speakers=2, test_speakers=2, lm_sentences=300, **options)
        with (
            mock.patch.object(language, "PATTERNS", ["DIGIT DIGIT DIGIT DIGIT DIGIT?"]),
            mock.patch.object(sentences, "CAMERA_OFFSETS", {view: sentences.CAMERA_OFFSETS[view] for view in views}),
        ):
            sentences.generate_sentence_corpus(directory, settings, LocalExecutor())
        return directory

    return make_corpus


@pytest.fixture(scope="session")
def tiny_corpus(make_digit_corpus, tmp_path_factory):
    """A digit corpus in a directory whose name breaks a script that does not quote it. Tests must not modify it.

    The xdist workers share it: the first generates it, and the others find it up to date.
    """
    worker_directory = tmp_path_factory.getbasetemp()
    run_directory = worker_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else worker_directory
    with FileLock(run_directory / "tiny-corpus.lock"):
        directory = run_directory / "tiny corpus & é"
        return make_digit_corpus(directory, train_speakers=12, train_utterances=6, test_utterances=8)


@pytest.fixture(scope="session")
def frontal_sets(tiny_corpus):
    """The utterances of the frontal view by set name. Dev is halved, as tuning on it dominates a recipe's run time."""
    sets = {name: read_data_dir(tiny_corpus / f"{name}_00") for name in ("train", "dev", "test")}
    return sets | {"dev": sets["dev"][::2]}


@pytest.fixture(scope="session")
def digit_grammar(tmp_path_factory):
    path = tmp_path_factory.mktemp("grammar") / "digit grammar.txt"
    path.write_text(f"$digit = {' | '.join(language.WORD_CLASSES['digit'])}\n$digit $digit $digit $digit [ $digit ]\n")
    return path


@pytest.fixture(scope="session")
def demo_options(tiny_corpus, frontal_sets, digit_grammar, tmp_path_factory):
    """The options of egs/template for the frontal view of the tiny corpus."""
    corpus_directory = tmp_path_factory.mktemp("recipes") / "front"
    for name, utterances in frontal_sets.items():
        write_data_dir(corpus_directory / name, utterances)
    return {"corpus": corpus_directory, "lexicon": tiny_corpus / "lexicon.txt", "grammar": digit_grammar}


@pytest.fixture(scope="session")
def demo_work(demo_options, tmp_path_factory):
    """The work directory of one run of egs/template. Tests must not modify it."""
    work_directory = tmp_path_factory.mktemp("demo") / "my work"
    run_recipe("template", work=work_directory, conditions="clean 0dB", **demo_options)
    return work_directory


@pytest.fixture(scope="session")
def demo_model(demo_work):
    return demo_work / "exp/final.model"


@pytest.fixture(scope="session")
def demo_recordings(tiny_corpus, frontal_sets, tmp_path_factory):
    """The test utterances with their true word times, keyed by the path of a file that has both streams."""
    clip_directory = tmp_path_factory.mktemp("clips")
    ctm_rows = [line.split() for line in (tiny_corpus / "truth/phones_sound.ctm").read_text().splitlines()]
    recordings = {}
    for utterance in frontal_sets["test"]:
        frames = read_images(utterance.video)
        samples = np.resize(read_audio(utterance.audio, RATE, utterance.video_offset), len(frames) * RATE // FPS)
        phone_rows = (row for row in ctm_rows if row[0] == utterance.id and row[4] != "SIL")
        words = []
        for word in utterance.words:
            rows = list(islice(phone_rows, len(language.LEXICON[word])))
            start = float(rows[0][2])
            end = float(rows[-1][2]) + float(rows[-1][3])
            words.append(TimedWord(word, start, end).shift(-utterance.video_offset))
        timed_frames = [(index / FPS, frame) for index, frame in enumerate(frames)]
        path = write_media(clip_directory / f"{utterance.id}.mkv", timed_frames, [(0, samples)])
        recordings[path] = Recording(samples, frames, words)
    return recordings


@pytest.fixture(scope="session")
def words_work(recipe, tmp_path_factory):
    """The work directory of one run of egs/m2vts on its demo corpus: ten speakers say each digit once."""
    work_directory = tmp_path_factory.mktemp("m2vts") / "my work & é"
    stderr = recipe(
        "m2vts",
        work=work_directory,
        demo_opts="--speakers 10 --shots 1",
        conditions="clean 9dB",
        ablation="true",
        audio_gpd_opts="--epochs 3",
        video_gpd_opts="--epochs 3",
    )
    assert "synthetic" in stderr.lower()
    yield work_directory
    shutil.rmtree(work_directory / "corpus")


@pytest.fixture
def find_disagreements(speechread, tmp_path):
    """Returns the hypotheses that differ between `decode` on stored features and `transcribe` on the recordings.

    A model adapts per speaker in `decode` and per clip in `transcribe`, so each utterance is its own speaker here.
    """

    def compare_hypotheses(model, source_directory):
        data_directory = tmp_path / "data"
        speechread("copy-data-dir", source_directory, data_directory)
        for name in ("utt2spk", "spk2utt"):
            write_table(data_directory / name, {key: key for key in read_table(data_directory / "text")})
        arguments = ("--set", "set", model, data_directory, tmp_path)
        speechread(*join_chain(*(("decode", "--streams", mode, "--system", mode, *arguments) for mode in MODES)))
        recognizer = Recognizer.load(model)
        disagreements = {}
        for mode in MODES:
            decoded = read_table(tmp_path / "set" / mode / "clean/hyp")
            assert all(decoded.values())
            for utterance in read_data_dir(data_directory):
                transcribed = recognizer.transcribe(utterance, mode).text
                if transcribed != decoded[utterance.id]:
                    disagreements[mode, utterance.id] = (decoded[utterance.id], transcribed)
        return disagreements

    return compare_hypotheses


@pytest.fixture(scope="session")
def grid_model(grid_work):
    return grid_work / "exp/final.model"


@pytest.fixture(scope="session")
def recognizer(grid_model):
    return Recognizer.load(grid_model)
