"""The steps that write an alignment directory, and those that derive times and pronunciation counts from one."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from speechread.acoustic.tree import WORD_END_BIT, WORD_START_BIT
from speechread.data.examples import list_example_files, read_examples_for_front_ends
from speechread.decode.fmllr import attach_fmllr_transforms
from speechread.errors import InputError, format_truncated_list
from speechread.io.archive import read_array, remove_unused_arks, write_scp
from speechread.io.datadir import Utterance, get_ctm_channels, read_data_dir
from speechread.io.serialization import write_model
from speechread.lang.lang import GRAMMAR_FILE, LANG_FILE, LANG_OUTPUT_FILES, Lang
from speechread.lang.pronunciation_probabilities import PronunciationObservation, estimate_pronunciation_probs
from speechread.model.model_file import MODEL_FILE, read_system, resolve_model_path
from speechread.model.system import MODE_STREAMS, StreamMode
from speechread.parallel.executor import Executor
from speechread.pipeline.step import Step
from speechread.search.alignment import Alignment
from speechread.train.forced_alignment import align_examples
from speechread.train.trainer import AlignmentTable
from speechread.train.training_step import (
    ALIGNMENT_FAILURE_REASON,
    find_unalignable_examples,
    read_alignments,
    report_skipped_utterances,
)

log = logging.getLogger(__name__)


def run_alignment_step(
    data_directory: Path,
    lang_directory: Path,
    model_path: Path,
    alignment_directory: Path,
    streams: StreamMode | None,
    beam: float,
    executor: Executor,
    use_fmllr: bool,
) -> None:
    """Align `data_directory` on `streams` (by default all of the model's) into `alignment_directory`.

    With `use_fmllr`, a first alignment gives each speaker's transforms, and the adapted features are aligned again.
    """
    model_file = resolve_model_path(model_path)
    outputs = [alignment_directory / name for name in ("ali.scp", MODEL_FILE, "skipped")]
    scp_path, model_copy, _ = outputs
    if model_file.resolve() == model_copy.resolve():
        raise InputError(f"{alignment_directory}: is the model's own directory; write the alignments to another")
    lang = Lang.read(lang_directory)
    requested_streams = MODE_STREAMS[streams] if streams else ()
    system = replace(read_system(model_path, lang, requested_streams), lang=lang, graph=None)
    system.validate_mode(streams or "av")
    if use_fmllr and system.has_early_fusion:
        raise InputError(f"{model_file}: uses early fusion, which does not support fMLLR; use align-si")
    stream_names = list(requested_streams or system.front_ends)
    front_ends = {stream: system.front_ends[stream] for stream in stream_names}

    def align_and_write() -> None:
        examples = read_examples_for_front_ends(data_directory, front_ends)
        skip_reasons = find_unalignable_examples(examples, stream_names, lang, data_directory)
        usable = [example for example in examples if example.id not in skip_reasons]
        entries = align_examples(system, usable, stream_names, beam, alignment_directory, executor)
        skip_reasons |= {example.id: ALIGNMENT_FAILURE_REASON for example in usable if example.id not in entries}
        if use_fmllr:
            aligned = [example for example in usable if example.id in entries]
            adapted = attach_fmllr_transforms(system, stream_names, aligned, entries, executor)
            sat_system = system.with_am(system.am.with_sat_scorers())
            entries |= align_examples(sat_system, adapted, stream_names, beam, alignment_directory, executor)
        report_skipped_utterances(skip_reasons, len(examples), data_directory, alignment_directory)
        scp_path.unlink(missing_ok=True)  # written last, so that it is never paired with another run's model
        write_model(model_copy, system)
        write_scp(scp_path, entries)
        remove_unused_arks(alignment_directory, "ali", entries)

    inputs, optional_inputs = list_example_files([data_directory], front_ends)
    inputs += [lang_directory / LANG_FILE, model_file]
    settings = {"streams": stream_names, "beam": beam, "directory": alignment_directory}
    name, other_name = ("align-fmllr", "align-si") if use_fmllr else ("align-si", "align-fmllr")
    step = Step(name, alignment_directory, inputs, outputs, settings, optional_inputs, replaces=[other_name])
    step.run(align_and_write)


def iter_ctm_lines(data_directory: Path, alignment_directory: Path, level: str) -> Iterator[str]:
    """Yield the CTM lines, sorted by recording and time, of the "words" or "phones" `level` of the alignments."""
    table = read_alignments(alignment_directory)
    frame_shift = table.system.frame_shift
    utterances = read_data_dir(data_directory)
    channels = get_ctm_channels(data_directory, utterances)
    ordered = sorted(utterances, key=lambda utterance: (channels[utterance.id], utterance.start))
    for utterance, alignment in _iter_alignments(table, ordered, data_directory, alignment_directory):
        spans = alignment.get_word_spans()
        labels = utterance.words
        if level == "phones":
            starts, ends, phones, _ = alignment.get_phone_segments()
            spans = list(zip(starts, ends, strict=True))
            labels = tuple(table.system.lang.base_phones[phone] for phone in phones)
        for (start_frame, end_frame), label in zip(spans, labels, strict=True):
            start = utterance.start + start_frame * frame_shift
            yield f"{channels[utterance.id]} {start:.3f} {(end_frame - start_frame) * frame_shift:.3f} {label}"
    if missing_ids := [utterance.id for utterance in utterances if utterance.id not in table.entries]:
        log.warning("%s: has no alignment of %s", alignment_directory, format_truncated_list(missing_ids))


def run_pronunciation_probs_step(data_directory: Path, alignment_directory: Path, lang_directory: Path) -> None:
    """Write the alignment model's lang to `lang_directory`, with estimated pronunciation and silence probabilities."""

    def estimate_and_write() -> None:
        if (lang_directory / GRAMMAR_FILE).exists():
            raise InputError(f"{lang_directory}: already has a {GRAMMAR_FILE}; name another directory")
        table = read_alignments(alignment_directory)
        lang = table.system.lang
        pairs = _iter_alignments(table, read_data_dir(data_directory), data_directory, alignment_directory)
        observations = (observation for pair in pairs for observation in _iter_pronunciations(lang, *pair))
        estimate_pronunciation_probs(lang, observations).write(lang_directory)

    inputs = [data_directory / "text", alignment_directory / "ali.scp", alignment_directory / MODEL_FILE]
    outputs = [lang_directory / name for name in LANG_OUTPUT_FILES]
    Step("add-pron-probs", lang_directory, inputs, outputs, {}).run(estimate_and_write)


def _iter_alignments(
    table: AlignmentTable, utterances: list[Utterance], data_directory: Path, alignment_directory: Path
) -> Iterator[tuple[Utterance, Alignment]]:
    """Yield those of `utterances` that `table` aligns. Raise if there are none, or if a transcript has changed."""
    if not (aligned := [utterance for utterance in utterances if utterance.id in table.entries]):
        raise InputError(f"{alignment_directory}: has none of the utterances of {data_directory}")
    for utterance in aligned:
        alignment = Alignment(read_array(table.entries[utterance.id]))
        if (word_count := len(alignment.get_word_spans())) != len(utterance.words):
            mismatch = f"has {len(utterance.words)} words, but {word_count} in {alignment_directory}"
            raise InputError(f"{data_directory / 'text'}: '{utterance.id}' {mismatch}; align it again")
        yield utterance, alignment


def _iter_pronunciations(lang: Lang, utterance: Utterance, alignment: Alignment) -> Iterator[PronunciationObservation]:
    segments = alignment.get_phone_segments()
    phones = [lang.base_phones[phone] for phone in segments.phones.tolist()]
    starts = np.flatnonzero(segments.word_positions & WORD_START_BIT)
    ends = np.flatnonzero(segments.word_positions & WORD_END_BIT) + 1
    pauses = (np.append(starts[1:], len(phones)) > ends).tolist()
    for word_id, start, end, has_pause in zip(lang.get_word_ids(utterance.words), starts, ends, pauses, strict=True):
        yield PronunciationObservation(lang.words[word_id], tuple(phones[start:end]), has_pause)
