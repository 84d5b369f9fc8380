"""Rescoring decode directories with another language model or other weights, tuned on held-out lattices."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from speechread.decode.config_description import format_decoding_info
from speechread.decode.lattice.posteriors import select_path_arcs
from speechread.decode.lattice.rescoring import rescored
from speechread.errors import InputError, format_truncated_list
from speechread.evaluate.decode_directory import DECODE_FILES, write_decode_directory
from speechread.evaluate.lattice_directory import LATTICE_FILES, LatticeDirectory, open_lattice_writer
from speechread.io.tables import read_table
from speechread.io.text import fold_case
from speechread.lang.arpa import ArpaModel, read_arpa
from speechread.lang.backoff_model import BackoffModel, build_backoff_model
from speechread.lang.lang import normalize_word
from speechread.pipeline.step import Step
from speechread.search.lattice.lattice import Lattice, LatticeWeights
from speechread.train.lattice_tuning import MAX_HELD_OUT_LATTICES, HeldOutLattices, flag_tuning_on_scored_set

log = logging.getLogger(__name__)

TUNING_LATTICE_BEAM = 10


def tune_lattice_weights(directory: LatticeDirectory, dev_path: Path, **overrides: float | None) -> LatticeWeights:
    """Return weights for `directory` that are tuned on the decode directory `dev_path`.

    `overrides` are the arguments of `LatticeDirectory.resolve_weights`, and give the starting point. An
    `audio_weight` among them is not tuned.
    """
    dev = LatticeDirectory.open_up_to_date(dev_path)
    flag_tuning_on_scored_set([dev_path], directory.path)
    held_out = _load_held_out_lattices(dev, dev.load_lattice)
    weights = dev.resolve_weights(**overrides)
    has_both_streams = directory.has_both_streams and dev.has_both_streams
    if weights.audio_weight is None and has_both_streams and "audio_weight" in dev.info:
        weights = held_out.tune_audio_weight(weights, dev.info["audio_weight"])
    weights = held_out.tune_graph_weights(weights)
    log.info("Best on %s: %s", dev_path, format_decoding_info(weights._asdict()))
    return weights


def _load_held_out_lattices(dev: LatticeDirectory, load_lattice: Callable[[str], Lattice]) -> HeldOutLattices:
    utterance_ids = [utterance_id for utterance_id in dev.entries if utterance_id in dev.references]
    if not any(dev.references[utterance_id] for utterance_id in utterance_ids):
        raise InputError(f"{dev.path}: has no lattice with a transcript to tune on")
    utterance_ids = utterance_ids[:: len(utterance_ids) // MAX_HELD_OUT_LATTICES + 1]
    references = [dev.references[utterance_id] for utterance_id in utterance_ids]
    return HeldOutLattices([[load_lattice(key)] for key in utterance_ids], references, dev.word_symbols)


@dataclass(frozen=True)
class LmRescoreStep:
    """Replaces the LM scores of a system's lattices with those of the n-gram model at `arpa_path`."""

    arpa_path: Path
    tune_on: str | None  # the name of a held-out set
    lm_weight: float | None  # None for the value that each directory was decoded with
    insertion_penalty: float | None
    lattice_beam: float
    _tuned_weights: dict[LatticeDirectory, LatticeWeights] = field(default_factory=dict, init=False)

    def run(self, decode_root: Path, system: str, output_system: str) -> None:
        """Rescore each `decode_root`/<set>/`system`/<condition>/ into <set>/`output_system`/<condition>/."""
        sources = [
            LatticeDirectory(hyp.parent) for hyp in sorted(decode_root.glob("*/*/*/hyp")) if hyp.parts[-3] == system
        ]
        if not sources:
            raise InputError(f"{decode_root}: has no <set>/{system}/<condition>; decode the system {system} first")
        names = (*DECODE_FILES, *LATTICE_FILES)
        weights = [self.lm_weight, self.insertion_penalty]
        settings = {"tune_on": self.tune_on, "weights": weights, "lattice_beam": self.lattice_beam}
        for source in sources:
            condition = source.path.name
            dev = LatticeDirectory(decode_root / Path(self.tune_on).name / system / condition) if self.tune_on else None
            directory = source.path.parents[1] / output_system / condition
            inputs = [lattices.path / name for lattices in (source, dev) if lattices for name in names]
            outputs = [directory / name for name in names]
            step = Step("lmrescore", directory, [self.arpa_path, *inputs], outputs, settings)
            step.run(partial(self._rescore_directory, source, dev, directory))

    @cached_property
    def _ngrams(self) -> ArpaModel:
        return read_arpa(self.arpa_path)

    def _build_model(self, source: LatticeDirectory) -> BackoffModel:
        """Return the n-gram model restricted to the words in the lattices of `source`, under their ids."""
        word_ids = {word: word_id for word_id, word in source.word_symbols.items() if word_id}
        spellings = {normalize_word(word): word_id for word, word_id in word_ids.items()} | word_ids

        def get_word_id(word: str) -> int:
            return spellings.get(fold_case(word)) or spellings.get(normalize_word(word), 0)

        model = build_backoff_model(self._ngrams, get_word_id, self.arpa_path)
        if oov_ids := sorted(set(word_ids.values()) - set(model.arc_word.tolist())):
            oov_words = format_truncated_list([source.word_symbols[word_id] for word_id in oov_ids])
            log.warning("%s: lacks %d words, which are ruled out: %s", self.arpa_path, len(oov_ids), oov_words)
        return model

    def _tune_weights(self, dev: LatticeDirectory) -> LatticeWeights:
        if dev not in self._tuned_weights:
            model = self._build_model(dev)
            start = dev.resolve_weights(self.lm_weight, self.insertion_penalty)
            held_out = _load_held_out_lattices(
                dev, lambda key: rescored(dev.load_lattice(key), model, start).prune(start, TUNING_LATTICE_BEAM)
            )
            weights = self._tuned_weights[dev] = held_out.tune_graph_weights(start)
            log.info("Best on %s after rescoring: %s", dev.path, format_decoding_info(weights._asdict()))
        return self._tuned_weights[dev]

    def _rescore_directory(self, source: LatticeDirectory, dev: LatticeDirectory | None, directory: Path) -> None:
        model = self._build_model(source)
        weights = self._tune_weights(dev) if dev else source.resolve_weights(self.lm_weight, self.insertion_penalty)
        hypotheses = {utterance_id: list[str]() for utterance_id in read_table(source.path / "hyp", allow_empty=True)}
        (directory / "hyp").unlink(missing_ok=True)
        with open_lattice_writer(directory, source.word_symbols, source.frame_shift) as write_lattice:
            for utterance_id, old_lattice in source.iter_lattices():
                lattice = rescored(old_lattice, model, weights).prune(weights, self.lattice_beam)
                arcs, _ = select_path_arcs(lattice, weights, source.resolve_mbr())
                hypotheses[utterance_id] = source.get_words(lattice, arcs)
                write_lattice(utterance_id, lattice)
        info = source.info | {"lm_weight": weights.lm_weight, "insertion_penalty": weights.insertion_penalty}
        if dev:
            info |= flag_tuning_on_scored_set([dev.path], source.path)
        write_decode_directory(directory, source.references, hypotheses, read_table(source.path / "utt2spk"), info)
