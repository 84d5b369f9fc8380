"""Finding the utterances whose transcripts are probably wrong, as Kaldi's find_bad_utts.sh does, or misaligned."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from speechread.data.examples import Example, list_example_files, read_examples_for_front_ends
from speechread.data.shards import TRAINING_SHARD_SIZE
from speechread.decode.confidence import AlignmentScorer
from speechread.errors import InputError, format_truncated_list
from speechread.io.archive import read_array
from speechread.io.tables import read_table, write_table
from speechread.model.model_file import MODEL_FILE
from speechread.model.system import System
from speechread.parallel.executor import Executor, map_shards
from speechread.pipeline.step import Step
from speechread.search.alignment import Alignment
from speechread.train.activity_check import ActivityDisagreement, measure_disagreement, select_disagreeing_ids
from speechread.train.feature_activity import detect_feature_activity
from speechread.train.training_step import ALIGNMENT_FAILURE_REASON, read_alignments

log = logging.getLogger(__name__)

OUTLIER_STD_COUNT = 6.0
MIN_OUTLIER_MARGIN = 0.08  # above the median mismatch
MAD_TO_STD = 1.48  # standard deviation of a Gaussian, in median absolute deviations


def run_transcript_check(
    data_directory: Path, alignment_directory: Path, output_directory: Path, executor: Executor
) -> None:
    """Write each utterance's mismatch to `utt2misfit`, and the outliers and alignment failures to `suspects`.

    Alignments that disagree with voice activity go to `misaligned`.
    """
    table = read_alignments(alignment_directory)
    front_ends = table.system.front_ends

    def score_and_write() -> None:
        examples = {example.id: example for example in read_examples_for_front_ends(data_directory, front_ends)}
        if not (aligned := [(examples[key], table.entries[key]) for key in examples if key in table.entries]):
            raise InputError(f"{alignment_directory}: has none of the utterances of {data_directory}")
        score_shard = partial(_score_shard, table.system)
        results = list(map_shards(executor, score_shard, aligned, TRAINING_SHARD_SIZE, "scoring transcripts"))
        mismatches = {key: mismatch for key, mismatch, _ in results}
        threshold = _compute_outlier_threshold(np.array(list(mismatches.values())))
        suspects = {key: mismatch for key, mismatch in mismatches.items() if mismatch > threshold}
        skip_reasons = read_table(alignment_directory / "skipped", allow_empty=True)
        suspects |= {key: np.inf for key in examples if skip_reasons.get(key) == ALIGNMENT_FAILURE_REASON}
        if suspects:
            message = "%s: %d of %d transcripts are probably wrong: %s"
            log.warning(message, data_directory, len(suspects), len(examples), format_truncated_list(sorted(suspects)))
        write_table(output_directory / "utt2misfit", {key: f"{mismatch:.3f}" for key, mismatch in mismatches.items()})
        rows = {key: " ".join([f"{mismatch:.3f}", *examples[key].words]) for key, mismatch in suspects.items()}
        write_table(output_directory / "suspects", rows)
        _write_misaligned(
            {key: disagreement for key, _, disagreement in results}, alignment_directory, output_directory
        )

    inputs, optional_inputs = list_example_files([data_directory], front_ends)
    inputs += [alignment_directory / name for name in ("ali.scp", MODEL_FILE, "skipped")]
    outputs = [output_directory / name for name in ("utt2misfit", "suspects", "misaligned")]
    Step("find-bad-utts", output_directory, inputs, outputs, {}, optional_inputs).run(score_and_write)


def _write_misaligned(
    disagreements: Mapping[str, ActivityDisagreement], alignment_directory: Path, output_directory: Path
) -> None:
    if ids := select_disagreeing_ids(disagreements):
        message = "%s: %d of %d alignments disagree with voice activity; check the transcripts, or give word times: %s"
        log.warning(message, alignment_directory, len(ids), len(disagreements), format_truncated_list(ids))
    write_table(output_directory / "misaligned", {key: "{:.2f} {:.2f}".format(*disagreements[key]) for key in ids})


def _score_shard(system: System, shard: Sequence[tuple[Example, str]]) -> list[tuple[str, float, ActivityDisagreement]]:
    """Return each example's id, how far its alignment scores below a free phone loop, and its VAD disagreement."""
    scorer = AlignmentScorer(system)
    results = []
    for example, scp_entry in shard:
        alignment = Alignment(read_array(scp_entry))
        raw_features = example.read_raw_features(system.front_ends)
        streams = system.adapt_to_speaker(example.speaker_stats).apply_front_ends(raw_features)
        streams = {name: features.pad_or_truncate(len(alignment.labels)) for name, features in streams.items()}
        mismatch = scorer.score_alignment_in_windows(streams, alignment).mismatch
        stream = min(raw_features)  # the audio, if there is any
        activity = detect_feature_activity(raw_features[stream], system.front_ends[stream].source.frame_shift)
        word_spans = np.multiply(alignment.get_word_spans(), system.frame_shift)
        results.append((example.id, mismatch, measure_disagreement(activity, word_spans)))
    return results


def _compute_outlier_threshold(mismatches: np.ndarray) -> float:
    """Return a robust threshold, which assumes that most transcripts are correct."""
    median = np.median(mismatches)
    deviation = MAD_TO_STD * np.median(np.abs(mismatches - median))
    return float(median + max(OUTLIER_STD_COUNT * deviation, MIN_OUTLIER_MARGIN))
