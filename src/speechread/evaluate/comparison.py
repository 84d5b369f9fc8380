"""Comparing the systems of two runs by a paired bootstrap."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from speechread.errors import InputError
from speechread.evaluate.decode_directory import DecodeId, get_set_sort_key
from speechread.evaluate.results import WerResult, build_wer_table, format_text_table
from speechread.evaluate.scores import SIGNIFICANCE_LEVEL, SetScores
from speechread.evaluate.steps import Patterns, select_decodes

MIN_SPEAKERS = 10  # with fewer, a bootstrap over speakers finds too many differences
Run = tuple[Path, list[DecodeId]]  # an exp/ directory and its selected decodes


def compare_runs(run_a: Path, run_b: Path, pairs: Sequence[tuple[str, str]], patterns: Patterns) -> str:
    """Return both runs' WERs and their differences as text. Without `pairs`, systems of the same name are paired."""
    runs = {}
    for index, (label, run) in enumerate({"A": run_a, "B": run_b}.items()):
        systems = [pair[index] for pair in pairs] or patterns["system"]
        runs[label] = select_decodes(run, {**patterns, "system": systems})
    sets_a, sets_b = ({name.set for name in names} for _, names in runs.values())
    if not sets_a & sets_b:
        raise InputError(f"{run_b}: has none of the sets of {run_a}, which are: {' '.join(sorted(sets_a))}")
    texts = [_compare_set(name, runs, pairs) for name in sorted(sets_a & sets_b, key=get_set_sort_key)]
    return "\n\n".join([f"A is {run_a}, and B is {run_b}.", *texts])


def _compare_set(set_name: str, runs: Mapping[str, Run], pairs: Sequence[tuple[str, str]]) -> str:
    decodes = {}
    utt2spk: dict[str, str] = {}
    for label, (exp_directory, names) in runs.items():
        for name in (name for name in names if name.set == set_name):
            decodes[f"{label}: {name.system}", name.condition] = name.load_transcripts(exp_directory)
            utt2spk |= name.load_utt2spk(exp_directory)
    speaker_count = len(set(utt2spk.values()))
    scores = SetScores(decodes, utt2spk if speaker_count >= MIN_SPEAKERS else {})
    results = [WerResult(set_name, *key, score.word_errors.wer) for key, score in scores.scores.items()]
    grids = (build_wer_table([result for result in results if result.system[0] == label]) for label in runs)
    tables = list(map(format_text_table, grids))

    systems_a, systems_b = ([name.system for name in names] for _, names in runs.values())
    rows = []
    for system_a, system_b in pairs or [(system, system) for system in dict.fromkeys(systems_a) if system in systems_b]:
        label = system_a if system_a == system_b else f"{system_a}, {system_b}"
        for pair in scores.compare_systems(f"B: {system_b}", f"A: {system_a}"):
            interval = f"{pair.low:+.2f} to {pair.high:+.2f}"
            winner = "" if pair.p_value >= SIGNIFICANCE_LEVEL else "B" if pair.wer_a < pair.wer_b else "A"
            rows.append(
                [label, pair.condition, f"{pair.wer_a - pair.wer_b:+.2f}", interval, f"{pair.p_value:.4f}", winner]
            )
    if not rows:
        return "\n\n".join([*tables, "Nothing to pair: that requires the same system, condition and references."])
    unit = (
        f"its {speaker_count} speakers" if speaker_count >= MIN_SPEAKERS else "utterances, as it has too few speakers"
    )
    caption = f"Paired bootstrap on {set_name}, resampling {unit}; p is not corrected for the number of comparisons."
    header = ["system", "condition", "B - A", "95% interval", "p", "better"]
    return "\n\n".join([*tables, f"{caption}\n{format_text_table([header, *rows])}"])
