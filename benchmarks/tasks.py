"""The two tasks that are trained and decoded, and their models, which are prepared once."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import ROOT, Benchmark, Command
from benchmarks.kaldi import Kaldi, ModelSizes, prepare_kaldi_mfcc
from speechread.features.storage import FITTED_EXTRACTOR_FILE
from speechread.io.datadir import MEDIA_TABLES, STREAM_NAMES, build_spk2utt
from speechread.io.files import write_text
from speechread.io.tables import read_table, write_table
from speechread.lang.lang import Lang

_TABLES = ("text", "utt2spk", "utt2set", "segments", *MEDIA_TABLES)
_METADATA_FILES = ("frame_shift", "extractor.json")
_FEATURE_FILES = ("feats.scp", "confidence.scp", *_METADATA_FILES)
GRID_SIZES = ModelSizes(500, 300, 2400, 300, 4800)


def build_audio_training_commands(train_directory: Path, lang_directory: Path, exp_directory: Path) -> list[Command]:
    """Return the training commands that are compared with Kaldi's. The final model is in `exp_directory`/audio."""
    inputs = train_directory, lang_directory
    return [
        ["train-mono", "--totgauss", 500, *inputs, exp_directory / "mono"],
        ["align-si", *inputs, exp_directory / "mono", exp_directory / "mono_ali"],
        ["train-deltas", 300, 2400, *inputs, exp_directory / "mono_ali", exp_directory / "tri"],
        ["align-si", *inputs, exp_directory / "tri", exp_directory / "tri_ali"],
        ["train-lda-mllt", 300, 4800, *inputs, exp_directory / "tri_ali", exp_directory / "audio"],
    ]


def build_av_training_commands(
    train_directory: Path, lang_directory: Path, exp_directory: Path, topologies: tuple[str, ...]
) -> list[Command]:
    """Return the commands that follow the audio's: they train a video model, and combine the two in `topologies`."""
    inputs = train_directory, lang_directory
    models = exp_directory / "audio", exp_directory / "video"
    return [
        ["train-lda-mllt", "--stream", "video", 300, 2400, *inputs, exp_directory / "tri_ali", exp_directory / "video"],
        *(["train-av", "--topology", name, *inputs, *models, exp_directory / f"av-{name}"] for name in topologies),
    ]


def build_word_training_commands(data_directory: Path, exp_directory: Path) -> list[Command]:
    """Return the commands that train and test the MCE paper's models of both streams."""
    commands: list[Command] = []
    for stream in STREAM_NAMES:
        options = ("--stream", stream, "--config", ROOT / f"egs/m2vts/conf/{stream}-hmm.conf")
        ml_directory = exp_directory / f"{stream}-ml"
        commands += [
            ["train-words", *options, data_directory, ml_directory],
            ["train-gpd", data_directory, ml_directory, exp_directory / f"{stream}-gpd"],
        ]
    models = exp_directory / "audio-gpd", exp_directory / "video-gpd"
    return [*commands, ["decode-words", data_directory, *models, exp_directory / "both"]]


def resize_data_dir(source_directory: Path, count: int, parent_directory: Path, with_features: bool = True) -> Path:
    """Write and return a data directory of `count` utterances, by cycling through `source_directory` under new ids.

    Without features, each utterance gets its own symlink to its recording, so that no decoded media is shared.
    """
    keys = list(read_table(source_directory / "utt2spk"))
    output_directory = parent_directory / f"{source_directory.name}_{count}"
    copies = {f"{keys[index % len(keys)]}-{index // len(keys):03}": keys[index % len(keys)] for index in range(count)}
    feature_files = [Path(directory, file) for directory in (".", "lips") for file in _FEATURE_FILES if with_features]
    has_segments = (source_directory / "segments").exists()  # the media's keys are then those of recordings
    for name in (*map(Path, _TABLES), *feature_files):
        if (source_directory / name).exists() and name.name in (*_METADATA_FILES, *MEDIA_TABLES * has_segments):
            write_text(output_directory / name, (source_directory / name).read_text())
        elif (source_directory / name).exists():
            table = read_table(source_directory / name)
            rows = {key: table[source_key] for key, source_key in copies.items() if source_key in table}
            write_table(output_directory / name, rows)
    if with_features and (source_directory / FITTED_EXTRACTOR_FILE).exists():
        shutil.copy(source_directory / FITTED_EXTRACTOR_FILE, output_directory)
    for media_table in () if with_features else MEDIA_TABLES:
        (links := output_directory / f"{media_table}.links").mkdir()
        paths = read_table(output_directory / media_table)
        for key, path in paths.items():
            (link := links / f"{key}{Path(path).suffix}").symlink_to(path)
            paths[key] = str(link)
        write_table(output_directory / media_table, paths)
    write_table(output_directory / "spk2utt", build_spk2utt(read_table(output_directory / "utt2spk")))
    return output_directory


def repeat_data_dir(source: Path, copy_count: int, parent_directory: Path, with_features: bool = True) -> Path:
    """Write and return a data directory of `copy_count` copies of each utterance of `source`."""
    return resize_data_dir(source, copy_count * len(read_table(source / "text")), parent_directory, with_features)


@dataclass(frozen=True)
class Task:
    benchmark: Benchmark
    name: str
    data_directory: Path  # contains train, dev, test, lang and lang_test

    def prepare_models(self) -> Path:
        def fill_directory(exp_directory: Path) -> None:
            directories = self.data_directory / "train", self.data_directory / "lang", exp_directory
            self.benchmark.run_speechread(
                *build_audio_training_commands(*directories),
                *build_av_training_commands(*directories, ("product", "boundary")),
            )

        return self.benchmark.prepare_once(f"{self.name}-models", fill_directory)

    def create_kaldi(self, directory: Path) -> Kaldi:
        kaldi = self._open_kaldi(directory)
        kaldi.add_lang(self.data_directory / "lang_test")
        kaldi.add_training_data(self.data_directory / "train")
        return kaldi

    def prepare_kaldi(self, *data_directories: Path) -> Kaldi:
        """Return the Kaldi peer with its model and graph, ready to decode `data_directories`."""

        def fill_directory(directory: Path) -> None:
            kaldi = self.create_kaldi(directory)
            kaldi.run("train", core_count=2)
            kaldi.run("graph")

        kaldi = self._open_kaldi(self.benchmark.prepare_once(f"{self.name}-kaldi-model", fill_directory))
        for data_directory in data_directories:
            kaldi.add_data(data_directory)
        return kaldi

    def _open_kaldi(self, directory: Path) -> Kaldi:
        feature_entries = prepare_kaldi_mfcc(self.benchmark, self.name, self.data_directory)
        lang = Lang.read(self.data_directory / "lang_test")
        return Kaldi(self.benchmark, directory, lang, feature_entries, GRID_SIZES)


def prepare_grid_recipe(benchmark: Benchmark) -> Path:
    """Run the GRID recipe once and return its work directory, for its features, graph and final model."""
    return _prepare_recipe(benchmark, "grid", "grid")


def prepare_grid_digits(benchmark: Benchmark) -> Path:
    """Return a data directory of the digits segmented from the GRID clips, with the MCE paper's features."""
    options = "--split", "lists", "--stop-stage", 4, "--conditions", "clean", "--ablation", "false"
    return _prepare_recipe(benchmark, "grid-digits", "m2vts", *options) / "data/words"


def _prepare_recipe(benchmark: Benchmark, name: str, recipe: str, *options: object) -> Path:
    command = ROOT / "egs" / recipe / "run.sh", "--corpus", benchmark.data_directory / "grid", *options
    return benchmark.prepare_once(name, lambda work_directory: benchmark.run(*command, "--work", work_directory))


def prepare_grid_task(benchmark: Benchmark) -> Task:
    return Task(benchmark, "grid", prepare_grid_recipe(benchmark) / "data")


def prepare_synthetic_task(benchmark: Benchmark) -> Task:
    def fill_directory(data_directory: Path) -> None:
        benchmark.run(sys.executable, "-m", "benchmarks.synthetic", data_directory)
        benchmark.run_speechread(
            ["prepare-dict", "--lexicon", data_directory / "lexicon.txt", data_directory / "dict"],
            ["prepare-lang", data_directory / "dict", data_directory / "lang"],
            ["format-lm", data_directory / "lang", data_directory / "lm.arpa.gz", data_directory / "lang_test"],
            ["mkgraph", data_directory / "lang_test", data_directory / "graph"],
        )

    return Task(benchmark, "synthetic", benchmark.prepare_once("synthetic-task", fill_directory))
