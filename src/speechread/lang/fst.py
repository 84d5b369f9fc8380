"""Conversions between OpenFst transducers, their files, and arrays."""

import errno
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import kaldifst
import numpy as np
from kaldifst import StdVectorFst as Fst

from speechread.errors import InputError
from speechread.io.files import write_atomically
from speechread.lang.lang import GRAMMAR_FILE, Lang

FstArc = tuple[int, int, int, int, float]  # source, target, input, output, log probability
WEIGHT_DELTA = 1e-4  # the tolerance for weights when states are merged

# The layout of a ConstFst file. A cost is a negated log probability.
_HEADER_SIZE = 65  # magic number, "const", "standard", version, flags, properties, start, and the two counts
_STATE_DTYPE = np.dtype([("final_cost", "f4"), ("first_arc", "u4"), ("arcs", "u4"), ("epsilons", "u4", 2)])
_ARC_DTYPE = np.dtype([("input", "i4"), ("output", "i4"), ("cost", "f4"), ("target", "i4")])


def make_fst(state_count: int, start_state: int, arcs: Iterable[FstArc], final_log_probs: Mapping[int, float]) -> Fst:
    """Return an FST with `state_count` states and `arcs`; `final_log_probs` is keyed by state."""
    fst = Fst()
    for _ in range(state_count):
        fst.add_state()
    fst.start = start_state
    for source, target, input_label, output_label, log_prob in arcs:
        fst.add_arc(source, kaldifst.StdArc(input_label, output_label, -log_prob, target))
    for state, log_prob in final_log_probs.items():
        fst.set_final(state, -log_prob)
    return fst


def convert_fst_to_arrays(fst: Fst) -> tuple[np.ndarray, np.ndarray]:
    """Return the state and arc records of `fst`, arcs sorted by source. A file avoids a Python call per arc."""
    fst.input_symbols = fst.output_symbols = None
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "const.fst"
        _write_fst(kaldifst.StdConstFst(fst), path)
        data = path.read_bytes()
    states = np.frombuffer(data, _STATE_DTYPE, fst.num_states, _HEADER_SIZE)
    return states, np.frombuffer(data, _ARC_DTYPE, offset=_HEADER_SIZE + states.nbytes)


def write_lang_with_grammar(directory: Path, lang: Lang, grammar: Fst) -> None:
    """Write `lang`, and `grammar` as G.fst, to `directory`, which can then be used for decoding."""
    kaldifst.arcsort(grammar, "ilabel")
    (directory / GRAMMAR_FILE).unlink(missing_ok=True)  # its word ids may be those of another lang
    lang.write(directory)
    with write_atomically(directory / GRAMMAR_FILE) as temporary_path:
        _write_fst(grammar, temporary_path)


def read_grammar_fst(directory: Path) -> Fst:
    path = directory / GRAMMAR_FILE
    if not path.is_file():
        raise InputError(f"{path}: not found; run format-grammar or format-lm to make a lang that has a grammar")
    grammar = Fst.read(str(path))
    if grammar is None:
        raise InputError(f"{path}: damaged; run format-grammar or format-lm again")
    return grammar


def _write_fst(fst: kaldifst.StdFst, path: Path) -> None:
    if not fst.write(str(path)):
        raise OSError(errno.EIO, "could not be written; is the disk full?", str(path))
