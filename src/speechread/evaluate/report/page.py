"""Assembling and rendering the report, and its summary section."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import jinja2

from speechread.evaluate.confusions import build_unit_lexicons, read_run_lexicon
from speechread.evaluate.decode_directory import DecodeId, get_set_sort_key, get_system_sort_key
from speechread.evaluate.report.blocks import ImageBlock, ReportBlock, TableBlock, TableCell
from speechread.evaluate.report.run_sections import build_misalignment_blocks, build_run_sections
from speechread.evaluate.report.set_sections import SetSections
from speechread.evaluate.scores import CHANCE_SYSTEM, score_sets
from speechread.io.importing.clips import UNKNOWN_SPEAKER
from speechread.io.tables import read_table


def find_training_speaker_files(work_directory: Path) -> list[Path]:
    """Return the files that list the training speakers: word models' folds, or else the training sets' utt2spk."""
    return sorted(work_directory.glob("exp/*/folds")) or sorted(work_directory.glob("data/train*/utt2spk"))


def build_summary_tables(files: Sequence[Path], sets: Mapping[str, SetSections]) -> Iterator[TableBlock]:
    speaker_files = [path for path in files if path.name in ("folds", "utt2spk")]
    rows: list[list[str | TableCell]] = []
    for name, section in sets.items():
        speakers = set(section.utt2spk.values())
        largest = max(section.scores.scores.values(), key=lambda score: score.word_errors.word_count)
        remark = _describe_speaker_overlap(speakers, speaker_files)
        remark += " Weights are chosen on dev, so its figures are optimistic." if name.startswith("dev") else ""
        sizes = len(speakers), len(largest.utterance_errors), largest.word_errors.word_count
        rows.append([name, remark, *map(str, sizes), f"{100 / largest.word_errors.word_count:.2g}"])
    header = ["set", "speakers in training", "speakers", "utterances", "words", "one error, in points"]
    yield TableBlock("Evaluation sets", "The sizes are those of one condition.", header, rows, text_columns=2)

    systems = sorted(
        {system for section in sets.values() for system in section.scores.systems}, key=get_system_sort_key
    )
    systems.sort(key=CHANCE_SYSTEM.__eq__)
    rows = [[system, *(_format_mean_wer(section, system) for section in sets.values())] for system in systems]
    caption = "The mean over each set's conditions. Chance gives every utterance one answer, of the commonest words."
    yield TableBlock("Mean word error rate (%)", caption, ["system", *sets], rows)


def _describe_speaker_overlap(speakers: set[str], speaker_files: list[Path]) -> str:
    if not speaker_files or not speakers or UNKNOWN_SPEAKER in speakers:
        return "Not known."
    if speaker_files[0].name == "folds":  # each line has a model, a hash and the speakers whom the model has not seen
        lines = [line for model, line in read_table(speaker_files[0]).items() if "inner" not in model]
        training_speakers = speakers - {speaker for line in lines for speaker in line.split()[1:]}
    else:
        training_speakers = speakers & {speaker for path in speaker_files for speaker in read_table(path).values()}
    if training_speakers == speakers:
        return "All: the figures say nothing of new speakers."
    if not training_speakers:
        return "None: every speaker is new to the model that is tested."
    return f"{len(training_speakers)} of {len(speakers)}."


def _format_mean_wer(section: SetSections, system: str) -> str | TableCell:
    wers = [result.wer for result in section.results if result.system == system]
    if not wers:
        return "-"
    remarks = [f"{len(wers)} of {len(section.conditions)} conditions"] if len(wers) < len(section.conditions) else []
    is_at_chance = all(
        (system, condition) in section.chance_level_keys for condition in section.conditions_by_system[system]
    )
    remarks += ["no better than chance"] if is_at_chance else []
    if any(name.startswith(f"{system}/") for name in section.tuned_on_scored_set):
        remarks.append("tuned on this set")
    return TableCell(f"{fmean(wers):.2f}", ", ".join(remarks), "worse" if is_at_chance else "")


def render_report(
    work_directory: Path, decodes: Sequence[DecodeId], files: Sequence[Path], title: str, note: str
) -> str:
    """Return the HTML page for `decodes` and the run's `files`. A section with nothing to show is omitted.

    Only the first set gets confusion matrices, which are large.
    """
    exp_directory = work_directory / "exp"
    units = build_unit_lexicons(read_run_lexicon(work_directory))
    ordered = sorted(decodes, key=lambda name: get_set_sort_key(name.set))
    sets = {name: SetSections(exp_directory, name, scores) for name, scores in score_sets(exp_directory, ordered)}
    sections: dict[str, Iterable[ReportBlock]] = {"Warnings": build_misalignment_blocks(work_directory, files)}
    sections["Summary"] = build_summary_tables(files, sets)
    for index, name in enumerate(sets):
        sections[f"Set {name}"] = sets[name].build_blocks({} if index else units)
    sections |= build_run_sections(work_directory, files)
    visible_sections = []
    for name, blocks in sections.items():
        if visible_blocks := [block for block in blocks if isinstance(block, ImageBlock) or block.rows]:
            visible_sections.append((name, visible_blocks))
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("template.html").render(title=title, note=note, sections=visible_sections)
