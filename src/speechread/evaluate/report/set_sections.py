"""The report's figures and tables for one set."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from speechread.evaluate.confusions import GAP_LABEL, ConfusionMatrix, UnitLexicon, count_confusions
from speechread.evaluate.decode_directory import DecodeId, get_natural_sort_key, parse_snr_condition, read_optional_json
from speechread.evaluate.figures import group_by_noise_type, plot_results
from speechread.evaluate.report.blocks import ImageBlock, ReportBlock, TableBlock, TableCell
from speechread.evaluate.results import WerResult, build_wer_table, list_conditions
from speechread.evaluate.scores import (
    CHANCE_SYSTEM,
    POOLED_CONDITION,
    SIGNIFICANCE_LEVEL,
    SetScores,
    compute_effective_snr_gain,
)

MAX_LISTED_CONFUSIONS = 10  # for each system
MAX_LISTED_UTTERANCES = 10
CONFUSION_COUNT_CAPTION = f"Counts are over all conditions, but once for video alone. {GAP_LABEL} marks a gap."
_WEIGHT_TITLES = {"audio_weight": "Audio weight", "lm_weight": "LM weight", "insertion_penalty": "Insertion penalty"}


def _build_top_confusions_table(scores: SetScores) -> TableBlock:
    rows = []
    for system in scores.recognizer_systems:
        counts = count_confusions(scores.get_distinct_decodes(system), {})
        errors = [(pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]]
        cells = [f"{pair[0]}\xa0→\xa0{pair[1]}\xa0({count})" for pair, count in errors[:MAX_LISTED_CONFUSIONS]]
        rows.append([system, ", ".join(cells) or "none"])
    caption = f"Reference → recognised. {CONFUSION_COUNT_CAPTION}"
    return TableBlock("Confusions", caption, ["system", "most frequent errors"], rows, text_columns=2)


def _build_confusion_matrix_tables(scores: SetScores, unit_lexicons: Mapping[str, UnitLexicon]) -> Iterator[TableBlock]:
    """Yield matrices for the best video, audio and audio-visual system. Only the first, smallest one is unfolded."""
    caption = f"Rows are references. {CONFUSION_COUNT_CAPTION} The command 'confusions' writes any system's to files."
    folded = False

    def compute_mean_wer(system: str) -> float:
        return fmean(score.word_errors.wer for key, score in scores.scores.items() if key[0] == system)

    for mode in ("video", "audio", "av"):
        systems = [system for system in scores.recognizer_systems if system.startswith(mode)]
        for system in sorted(systems, key=compute_mean_wer)[:1]:
            for unit, unit_lexicon in reversed(list(unit_lexicons.items())):
                matrix = ConfusionMatrix.from_counts(
                    count_confusions(scores.get_distinct_decodes(system), unit_lexicon)
                )
                rows = list(map(_format_matrix_row, matrix.labels, matrix.counts, matrix.row_fractions, strict=True))
                title = f"Confusion matrix of {unit}, {system}"
                yield TableBlock(title, caption, ["", *matrix.labels], rows, folded=folded, style="matrix")
                folded = True


def _format_matrix_row(label: str, counts: np.ndarray, fractions: np.ndarray) -> list[str | TableCell]:
    cells = zip(counts, fractions, strict=True)
    return [label, *(TableCell(str(count), shade=fraction) if count else "" for count, fraction in cells)]


class SetSections:
    def __init__(self, exp_directory: Path, name: str, scores: SetScores) -> None:
        self.scores = scores
        self.decode_directories = {key: DecodeId(name, *key).get_directory(exp_directory) for key in scores.scores}
        self.results = [
            WerResult(name, *key, score.word_errors.wer, score.wer_low, score.wer_high)
            for key, score in scores.scores.items()
        ]
        self.conditions = list_conditions(self.results)
        self.conditions_by_system = {
            system: [result.condition for result in self.results if result.system == system]
            for system in scores.systems
        }
        self.utt2spk: dict[str, str] = {}
        for key in scores.scores:
            self.utt2spk |= DecodeId(name, *key).load_utt2spk(exp_directory)
        self.tuned_on_scored_set = [
            "/".join(key) for key in scores.scores if DecodeId(name, *key).is_tuned_on_scored_set(exp_directory)
        ]
        self.comparisons = list(scores.compare_all_systems())
        self.chance_level_keys = {  # the systems, in those conditions, that are not significantly better
            (pair.system_a, pair.condition)
            for pair in self.comparisons
            if pair.system_b == CHANCE_SYSTEM and (pair.p_value >= SIGNIFICANCE_LEVEL or pair.wer_a > pair.wer_b)
        }

    def build_blocks(self, matrix_units: Mapping[str, UnitLexicon]) -> Iterator[ReportBlock]:
        yield from self._build_figures()
        yield self._build_wer_table()
        yield from self._build_snr_gain_tables()
        yield self._build_significance_table()
        yield self._build_speaker_table()
        yield _build_top_confusions_table(self.scores)
        yield from _build_confusion_matrix_tables(self.scores, matrix_units)
        yield self._build_worst_utterance_table()
        yield from self._build_weight_tables()

    def _build_figures(self) -> Iterator[ImageBlock]:
        noises = group_by_noise_type(self.results)
        if noises:
            yield ImageBlock("WER against SNR", "With 95% intervals.", plot_results(self.results, "lines", "svg"))
        plotted = {result.condition for results in noises.values() for result in results}
        if plotted != set(self.conditions):
            results = [result for result in self.results if result.condition not in plotted - {"clean"}]
            yield ImageBlock("WER by condition", "Whiskers are 95% intervals.", plot_results(results, "bars", "svg"))

    def _build_wer_table(self) -> TableBlock:
        header, *grid = build_wer_table(self.results)
        intervals = {result[1:3]: f"{result.low:.1f}\N{EN DASH}{result.high:.1f}" for result in self.results}

        def build_cell(system: str, column: str, text: str) -> TableCell:
            tone = "worse" if (system, column) in self.chance_level_keys else ""
            return TableCell(text, intervals.get((system, column), ""), tone)

        rows = [[build_cell(row[0], *cell) for cell in zip(["", *header[1:]], row, strict=True)] for row in grid]
        scores = self.scores.scores.values()
        caption = (
            f"Up to {max(len(score.utterance_errors) for score in scores)} utterances and "
            f"{max(score.word_errors.word_count for score in scores)} words in a condition, with 95% bootstrap "
            "intervals. A shaded rate is not significantly better than chance."
        )
        if missing_count := max(score.transcripts.missing_count for score in scores):
            caption += f" Up to {missing_count} utterances have no hypothesis, and count as errors."
        if self.tuned_on_scored_set:
            caption += f" Tuned on this set, and so optimistic: {', '.join(self.tuned_on_scored_set)}."
        return TableBlock("Word error rate (%)", caption, ["system", *header[1:]], rows)

    def _build_snr_gain_tables(self) -> Iterator[TableBlock]:
        for noise, results in group_by_noise_type(self.results).items():
            curves: dict[str, dict[float, float]] = defaultdict(dict)
            for result in results:
                if snr := parse_snr_condition(result.condition):
                    curves[result.system][snr[1]] = result.wer
            audio_systems = [system for system in curves if system.startswith("audio")]
            if not audio_systems:
                continue
            snrs = [snr for snr in curves[audio_systems[0]] if all(snr in curves[system] for system in audio_systems)]
            rows = []
            for system in (name for name in curves if name.startswith("av") and len(curves[name]) > 1):
                baseline = _find_audio_baseline(system, audio_systems)
                pairs = self.scores.compare_systems(baseline, system)
                significant_snrs = {
                    parse_snr_condition(pair.condition) for pair in pairs if pair.p_value < SIGNIFICANCE_LEVEL
                }
                gains = (
                    _format_snr_gain(curves[system], snr, curves[baseline][snr], (noise, snr) in significant_snrs)
                    for snr in snrs
                )
                rows.append([system, *gains, baseline])
            caption = (
                "How many dB below each SNR a system still matches the WER that its audio alone has there. "
                "A bound means that the curves do not meet within the SNRs that were tested, "
                "and 'none' that the two systems do not differ significantly at that SNR."
            )
            title = "Effective SNR gain from the video (dB)" + (f", {noise} noise" if noise else "")
            yield TableBlock(title, caption, ["system", *(f"at {snr:g} dB" for snr in snrs), "against"], rows)

    def _build_significance_table(self) -> TableBlock:
        cells: dict[str, dict[str, TableCell]] = defaultdict(dict)
        for pair in (pair for pair in self.comparisons if pair.system_b != CHANCE_SYSTEM):
            change = pair.wer_b - pair.wer_a
            tone = "" if pair.p_value >= SIGNIFICANCE_LEVEL else "better" if change < 0 else "worse"
            detail = "p < 0.001" if pair.p_value < 0.001 else f"p = {pair.p_value:.3f}"
            label = f"{pair.system_b} against {pair.system_a}"
            cells[label][pair.condition] = TableCell(f"{change:+.2f}", detail, tone)
        columns = [*self.conditions, *([POOLED_CONDITION] if len(self.conditions) > 1 else [])]
        rows = [[pair, *(row.get(column, "-") for column in columns)] for pair, row in cells.items()]
        caption = (
            "The first system's WER less the second's, in points, from a paired bootstrap over utterances. "
            f"Bold marks p < {SIGNIFICANCE_LEVEL}, two-sided and not corrected for the number of comparisons."
        )
        return TableBlock("Paired significance", caption, ["systems", *columns], rows, folded=len(rows) > 10)

    def _build_speaker_table(self) -> TableBlock:
        condition_lists = self.conditions_by_system.values()
        shared_conditions = [name for name in self.conditions if all(name in names for names in condition_lists)]
        counts: dict[str, dict[str, np.ndarray]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
        for (system, condition), score in self.scores.scores.items():
            if (condition in shared_conditions or not shared_conditions) and self.utt2spk:
                speakers = [self.utt2spk.get(key, "") for key in score.transcripts.utterance_ids]
                names, index = np.unique(speakers, return_inverse=True)
                sums = np.c_[np.bincount(index, score.utterance_errors), np.bincount(index, score.reference_lengths)]
                for speaker, pair in zip(names.tolist(), sums, strict=True):
                    counts[speaker][system] += pair
        rows = [
            [speaker, *(_format_wer(*counts[speaker][system]) for system in self.scores.systems)]
            for speaker in sorted(counts, key=get_natural_sort_key)
        ]
        caption = "Pooled over " + (", ".join(shared_conditions) or "each system's own conditions") + "."
        return TableBlock("WER by speaker (%)", caption, ["speaker", *self.scores.systems], rows, folded=len(rows) > 16)

    def _build_worst_utterance_table(self) -> TableBlock:
        condition = self.conditions[0]
        scores = {system: score for (system, name), score in self.scores.scores.items() if name == condition}
        system = min(scores, key=lambda system: (system == CHANCE_SYSTEM, scores[system].word_errors.wer))
        errors = scores[system].utterance_errors
        transcripts = scores[system].transcripts
        rows = []
        for index in np.argsort(-errors, kind="stable")[: min(MAX_LISTED_UTTERANCES, np.count_nonzero(errors))]:
            sentences = (" ".join(transcripts.references[index]), " ".join(transcripts.hypotheses[index]))
            rows.append([transcripts.utterance_ids[index], *sentences, str(errors[index])])
        caption = f"Those of {system}, the best system in the condition {condition}. Check their transcripts."
        header = ["utterance", "reference", "recognised", "errors"]
        return TableBlock("Worst utterances", caption, header, rows, text_columns=3, folded=True)

    def _build_weight_tables(self) -> Iterator[TableBlock]:
        infos = {key: read_optional_json(directory / "info.json") for key, directory in self.decode_directories.items()}
        for field, title in _WEIGHT_TITLES.items():
            values = {key: info[field] for key, info in infos.items() if info.get(field) is not None}
            yield self._build_condition_table(title, "", "system", values, folded=field != "audio_weight")
        for system, conditions in self.conditions_by_system.items():
            units = {name: infos[system, name].get("weights") or {} for name in conditions}
            values = {(unit, name): pair for name, pairs in units.items() for unit, pair in pairs.items()}
            yield self._build_condition_table(
                f"Stream weights of {system}", "Audio / video.", "unit", values, folded=True
            )

    def _build_condition_table(
        self, title: str, caption: str, row_header: str, values: Mapping[tuple[str, str], Any], folded: bool
    ) -> TableBlock:
        rows = [
            [label, *(_format_weight(values.get((label, condition), "-")) for condition in self.conditions)]
            for label in dict.fromkeys(label for label, _ in values)
        ]
        return TableBlock(title, caption, [row_header, *self.conditions], rows, folded=folded)


def _find_audio_baseline(system: str, audio_systems: list[str]) -> str:
    """Return the audio system that was trained like `system`: audio-mce for av-mce-word, audio for av-sync."""
    name_parts = set(system.split("-"))
    return min(audio_systems, key=lambda name: len(set(name.split("-")) ^ name_parts))


def _format_snr_gain(curve: Mapping[float, float], snr: float, target_wer: float, is_significant: bool) -> str:
    if snr not in curve:
        return "-"
    if not is_significant:
        return "none"
    gain = compute_effective_snr_gain(curve, snr, target_wer)
    return f"{gain.bound} {gain.decibels:.1f}".strip()


def _format_wer(errors: float, words: float) -> str:
    return f"{100 * errors / words:.2f}" if words else "-"


def _format_weight(value: Sequence[float] | float | str) -> str:
    if isinstance(value, list):
        return " / ".join(map(_format_weight, value))
    return f"{value:.2f}" if isinstance(value, int | float) else str(value)
