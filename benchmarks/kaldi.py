"""The Kaldi peer: converts speechread's lang and data directories to its inputs, and calls kaldi.sh."""

import json
import math
import shutil
import wave
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.decoding import SearchConfig, compute_wer
from benchmarks.harness import BENCHMARK_DIRECTORY, Benchmark, Cost
from speechread.io.archive import read_array, read_scp, write_scp
from speechread.io.datadir import build_spk2utt
from speechread.io.files import read_text, write_lines, write_text
from speechread.io.media.audio import read_audio
from speechread.io.splits import SPLIT_NAMES
from speechread.io.tables import read_table, write_table
from speechread.lang.fst import FstArc, make_fst
from speechread.lang.lang import GRAMMAR_FILE, WORD_POSITION_SUFFIXES, Lang

SAMPLE_RATE = 16000


class ModelSizes(NamedTuple):
    """The model sizes that kaldi.sh trains. The field names are its shell variables."""

    mono_gaussians: int
    tri_leaves: int
    tri_gaussians: int
    leaves: int  # after LDA, and after SAT
    gaussians: int
    context: int = 4
    sat: bool = False
    mono_utterances: int | None = None  # the shortest; by default all

    def scale_to_fraction(self, fraction: float) -> ModelSizes:
        """Scale the sizes to `fraction` of the training data, keeping the number of frames per Gaussian."""
        sqrt_scaled = {
            name: round(getattr(self, name) * fraction**0.5) for name in ("mono_gaussians", "tri_leaves", "leaves")
        }
        linearly_scaled = {
            name: round(getattr(self, name) * fraction) for name in ("tri_gaussians", "gaussians", "mono_utterances")
        }
        return ModelSizes(**self._asdict() | sqrt_scaled | linearly_scaled)


@dataclass(frozen=True)
class Kaldi:
    """A directory of Kaldi's files for one lang with a grammar. Each data directory is a subdirectory of its name."""

    benchmark: Benchmark
    directory: Path
    lang: Lang
    feature_entries: Mapping[str, str]  # from speechread's scp entries to those of Kaldi's own MFCCs
    sizes: ModelSizes

    def run(self, *arguments: object, core_count: int = 1) -> Cost:
        return self.benchmark.run(
            "bash", BENCHMARK_DIRECTORY / "kaldi.sh", self.directory, *arguments, core_count=core_count
        )

    def decode(self, data_directory: Path, config: SearchConfig, command: str = "decode") -> tuple[Cost, float]:
        cost = self.run(command, data_directory.name, 1 / config.lm_weight, config.beam, config.max_active)
        hypothesis_ids = read_table(self.directory / data_directory.name / "hyp", allow_empty=True)
        words = dict(enumerate(self.lang.words))  # without the back-off symbol
        texts = {key: " ".join(words.get(int(word), "") for word in ids.split()) for key, ids in hypothesis_ids.items()}
        return cost, compute_wer(data_directory, texts)

    def add_data(self, data_directory: Path) -> None:
        self._add_subsets(data_directory, {data_directory.name: list(read_scp(data_directory / "feats.scp"))})

    def add_training_data(self, data_directory: Path) -> None:
        """Write the subsets train1 and train2 for the two jobs, and short1 and short2 for the monophones."""
        entries = read_scp(data_directory / "feats.scp")
        speakers = read_table(data_directory / "utt2spk")
        keys = sorted(entries)
        shortest_keys = sorted(
            sorted(keys, key=lambda key: len(read_array(entries[key])))[: self.sizes.mono_utterances]
        )
        split_index = len(keys) // 2
        while (
            self.sizes.sat and speakers[keys[split_index]] == speakers[keys[split_index - 1]]
        ):  # each speaker stays within one job
            split_index += 1
        halves = {
            "train1": keys[:split_index],
            "train2": keys[split_index:],
            "short1": shortest_keys[::2],
            "short2": shortest_keys[1::2],
        }
        self._add_subsets(data_directory, {"train": keys, **halves})
        write_lines(
            self.directory / "sizes", (f"{name}={int(value or 0)}" for name, value in self.sizes._asdict().items())
        )

    def _add_subsets(self, data_directory: Path, subsets: Mapping[str, list[str]]) -> None:
        """Write each of `subsets`. The first is the full set, from which all CMVN statistics are computed."""
        texts = read_table(data_directory / "text")
        speakers = read_table(data_directory / "utt2spk")
        entries = read_scp(data_directory / "feats.scp")
        full_set_directory = self.directory / next(iter(subsets))
        for name, keys in subsets.items():
            directory = self.directory / name
            write_scp(directory / "feats.scp", {key: self.feature_entries[entries[key]] for key in keys})
            write_table(directory / "utt2spk", {key: speakers[key] for key in keys})
            write_table(
                directory / "text", {key: _join_ids(self.lang.get_word_ids(texts[key].split())) for key in keys}
            )
            write_table(directory / "spk2utt", build_spk2utt({key: speakers[key] for key in keys}))
            tables = (
                f"--spk2utt=ark:{full_set_directory}/spk2utt",
                f"scp:{full_set_directory}/feats.scp",
                f"ark:{directory}/cmvn.ark",
            )
            self.benchmark.run("compute-cmvn-stats", *tables)

    def add_lang(self, lang_dir: Path) -> None:
        lang = self.lang
        directory = self.directory / "lang"
        phone_ids = range(1, len(lang.phones))
        phone_sets = [
            _join_ids(phone_id for phone_id in phone_ids if lang.phone_to_base[phone_id] == base)
            for base in range(1, len(lang.base_phones))
        ]
        position_questions = [
            _join_ids(phone_id for phone_id in phone_ids if lang.phones[phone_id].endswith(suffix))
            for suffix in WORD_POSITION_SUFFIXES
        ]
        left_to_right = [[(state, 0.75), (state + 1, 0.25)] for state in range(5)]
        silence_transitions = [
            [(target, 0.25) for target in range(first_state, first_state + 4)] for first_state in (0, 1, 1, 1)
        ] + left_to_right[4:]
        topology = [
            *_format_topology([lang.silence_id], silence_transitions),
            *_format_topology(phone_ids[1:], left_to_right[:3]),
        ]
        write_lines(directory / "topo", ["<Topology>", *topology, "</Topology>"])
        write_lines(directory / "sets", phone_sets)
        write_lines(directory / "roots", (f"shared split {phones}" for phones in phone_sets))
        write_lines(directory / "questions", [str(lang.silence_id), _join_ids(phone_ids[1:]), *position_questions])
        _write_lexicon(directory / "L.fst", lang)
        _write_lexicon(directory / "L_flat.fst", lang, flat_start=True)
        max_label = _write_lexicon(directory / "L_disambig.fst", lang, disambiguate=True)
        write_lines(directory / "disambig", map(str, range(len(lang.phones), max_label + 1)))
        shutil.copy(lang_dir / GRAMMAR_FILE, directory)


def write_wav(path: Path, samples: np.ndarray) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())


def prepare_kaldi_mfcc(benchmark: Benchmark, task_name: str, data_directory: Path) -> dict[str, str]:
    """Compute Kaldi's MFCCs of the sets in `data_directory` once. Return a map from our scp entries to Kaldi's."""
    directory = benchmark.prepare_once(f"{task_name}-kaldi-mfcc", partial(_write_mfcc, benchmark, data_directory))
    return json.loads(read_text(directory / "entries.json"))


def _write_mfcc(benchmark: Benchmark, data_directory: Path, output_directory: Path) -> None:
    recordings, speechread_entries = (
        {
            key: entry
            for split_name in SPLIT_NAMES
            for key, entry in read_scp(data_directory / split_name / name).items()
        }
        for name in ("wav.scp", "feats.scp")
    )
    write_scp(output_directory / "wav.scp", {key: f"{output_directory / key}.wav" for key in recordings})
    for key, source in recordings.items():
        write_wav(output_directory / f"{key}.wav", read_audio(source, SAMPLE_RATE))
    tables = f"scp:{output_directory}/wav.scp", f"ark,scp:{output_directory}/feats.ark,{output_directory}/feats.scp"
    benchmark.run("compute-mfcc-feats", "--use-energy=false", *tables)
    kaldi_entries = read_scp(output_directory / "feats.scp")
    entries = {entry: kaldi_entries[key] for key, entry in speechread_entries.items()}
    write_text(output_directory / "entries.json", json.dumps(entries))


def _join_ids(ids: Iterable[int]) -> str:
    return " ".join(map(str, ids))


def _format_topology(phones: Iterable[int], state_transitions: list[list[tuple[int, float]]]) -> Iterable[str]:
    yield f"<TopologyEntry> <ForPhones> {_join_ids(phones)} </ForPhones>"
    for state, transitions in enumerate(state_transitions):
        transition_text = " ".join(f"<Transition> {target} {probability}" for target, probability in transitions)
        yield f"<State> {state} <PdfClass> {state} {transition_text} </State>"
    yield f"<State> {len(state_transitions)} </State> </TopologyEntry>"


def _write_lexicon(path: Path, lang: Lang, disambiguate: bool = False, flat_start: bool = False) -> int:
    """Write L as Kaldi has it, with no epsilon arc after a word, and return its highest input label.

    For a flat start, silence stands at both ends and nowhere else.
    """
    start_state = 0
    loop_state = 1
    silence_state = 2
    backoff_label = len(lang.phones)
    if flat_start:
        word_end_arcs = [(loop_state, 0.0)]
        arcs: list[FstArc] = [
            (start_state, loop_state, lang.silence_id, 0, 0.0),
            (loop_state, silence_state, lang.silence_id, 0, 0.0),
        ]
    else:
        word_end_arcs = [(loop_state, math.log1p(-lang.silence_prob)), (silence_state, math.log(lang.silence_prob))]
        arcs = [(start_state, next_state, 0, 0, log_prob) for next_state, log_prob in word_end_arcs] + [
            (silence_state, loop_state, lang.silence_id, 0, 0.0)
        ]
    arcs += [(loop_state, loop_state, backoff_label, len(lang.words), 0.0)] if disambiguate else []
    homophone_counts = Counter(phones for variants in lang.pronunciations for phones, _ in variants)
    state_count = 3
    homophones = {phones for phones, count in homophone_counts.items() if count > 1 and disambiguate}
    for word, variants in enumerate(lang.pronunciations):
        for phones, _ in variants:
            labels = (*phones, backoff_label + homophone_counts[phones]) if phones in homophones else phones
            homophone_counts[phones] -= 1
            state = loop_state
            output = word
            for label in labels[:-1]:
                arcs.append((state, state_count, label, output, 0.0))
                state = state_count
                state_count = state_count + 1
                output = 0
            arcs += [(state, next_state, labels[-1], output, log_prob) for next_state, log_prob in word_end_arcs]
    arcs.sort(key=lambda arc: arc[3])
    make_fst(state_count, start_state, arcs, {silence_state if flat_start else loop_state: 0.0}).write(str(path))
    return max(arc[2] for arc in arcs)
