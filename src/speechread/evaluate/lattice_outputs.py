"""Text outputs from the lattices of a decode directory: best paths, N-best lists, CTM and the oracle error rate."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from speechread.decode.lattice.oracle import oracle_arcs
from speechread.decode.lattice.posteriors import select_path_arcs
from speechread.errors import InputError, format_truncated_list
from speechread.evaluate.lattice_directory import LatticeDirectory
from speechread.evaluate.wer import ErrorCounts, count_errors
from speechread.io.datadir import get_ctm_channels, read_data_dir
from speechread.lang.lang import normalize_word
from speechread.search.lattice.lattice import AUDIO_SCORE, LM_SCORE, VIDEO_SCORE, LatticeWeights
from speechread.search.lattice.word_strings import iter_best_strings


def format_best_paths(directory: LatticeDirectory, weights: LatticeWeights, mbr: bool | None) -> Iterator[str]:
    """Yield each utterance's id and best words under `weights`. For `mbr`, see `LatticeDirectory.resolve_mbr`."""
    for utterance_id, lattice in directory.iter_lattices():
        arcs, _ = select_path_arcs(lattice, weights, directory.resolve_mbr(mbr))
        yield " ".join([utterance_id, *directory.get_words(lattice, arcs)])


def format_nbest_table(directory: LatticeDirectory, weights: LatticeWeights, n_best: int) -> Iterator[str]:
    """Yield the lines of a TSV table of each utterance's `n_best` distinct word sequences under `weights`."""
    yield "utterance\trank\tscore\taudio\tvideo\tlm\twords"
    for utterance_id, lattice in directory.iter_lattices():
        paths = islice(iter_best_strings(lattice, lattice.compute_arc_scores(weights)), n_best)
        for rank, (total_score, arcs) in enumerate(paths, 1):
            scores = total_score, *lattice.scores[arcs].sum(axis=0, dtype=float)[[AUDIO_SCORE, VIDEO_SCORE, LM_SCORE]]
            words = " ".join(directory.get_words(lattice, arcs))
            yield "\t".join([utterance_id, str(rank), *(f"{score:.3f}" for score in scores), words])


def format_lattice_ctm(
    directory: LatticeDirectory, data_directory: Path, weights: LatticeWeights, mbr: bool | None
) -> Iterator[str]:
    """Yield CTM lines with word posteriors, in seconds from the start of each recording of `data_directory`."""
    utterances = read_data_dir(data_directory)
    channels = get_ctm_channels(data_directory, utterances)
    if missing_ids := [utterance_id for utterance_id in directory.entries if utterance_id not in channels]:
        raise InputError(
            f"{data_directory}: lacks utterances of {directory.path}: {format_truncated_list(missing_ids)}"
        )
    decoded = [utterance for utterance in utterances if utterance.id in directory.entries]
    for utterance in sorted(decoded, key=lambda utterance: (channels[utterance.id], utterance.start)):
        lattice = directory.load_lattice(utterance.id)
        for arc, posterior in zip(*select_path_arcs(lattice, weights, directory.resolve_mbr(mbr)), strict=True):
            if word_id := lattice.words[arc]:
                start_frame = lattice.times[lattice.sources[arc]]
                start = utterance.start + start_frame * directory.frame_shift
                duration = (lattice.times[lattice.targets[arc]] - start_frame) * directory.frame_shift
                word = directory.word_symbols[word_id]
                yield f"{channels[utterance.id]} {start:.3f} {duration:.3f} {word} {posterior:.4f}"


def compute_oracle_errors(directory: LatticeDirectory) -> tuple[ErrorCounts, float]:
    """Return the errors of the oracle paths in `directory`, and the lattice depth in arcs per frame."""
    words = {word_id: normalize_word(word) for word_id, word in directory.word_symbols.items() if word_id}
    word_ids = {word: word_id for word_id, word in words.items()}
    canonical_ids = {0: 0} | {word_id: word_ids[word] for word_id, word in words.items()}  # merges spelling variants
    errors = ErrorCounts()
    frame_count = arc_frame_count = 0
    for utterance_id, transcript in directory.references.items():
        reference = [word_ids.get(normalize_word(word), -1) for word in transcript]
        hypothesis: tuple[int, ...] = ()
        if utterance_id in directory.entries:
            lattice = directory.load_lattice(utterance_id)
            lattice.words[:] = [canonical_ids[word_id] for word_id in lattice.words.tolist()]
            hypothesis = lattice.get_word_ids(oracle_arcs(lattice, reference))
            frame_count += int(lattice.times[-1])
            arc_frame_count += int((lattice.times[lattice.targets] - lattice.times[lattice.sources]).sum())
        errors += count_errors(list(map(str, reference)), list(map(str, hypothesis)))
    if not errors.word_count:
        raise InputError(f"{directory.path / 'text'}: no words to score against")
    return errors, arc_frame_count / max(frame_count, 1)
