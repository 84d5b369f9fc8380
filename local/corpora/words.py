"""Write DATA_ROOT/words, a data directory of isolated words, and list its test conditions in DATA_ROOT/conditions.

\b
CORPUS is one of:
  M2VTS, as tar files or unpacked       cut into digits by forced alignment, or at --boundaries
  FSDD (7_jackson_32.wav, ...)
  GRID with its alignments              the digit is cut out of each sentence
  a data directory, one word per line   or a directory of them named train, dev and test

A data directory may have precomputed features for either stream. Precomputed features of its noisy audio go beside
it, as CORPUS_12dB and so on.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import click

from corpora import m2vts
from corpora.grid import DEFAULT_LISTS_DIRECTORY, read_id_list
from corpora.grid_files import DIGITS, WordTime, find_clips, read_word_times
from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE, config_option, settings_options
from speechread.errors import InputError, format_truncated_list, raise_problems
from speechread.features.audio.noise import CLEAN_CONDITION, parse_conditions
from speechread.io.datadir import MEDIA_TABLES, Utterance, write_data_dir
from speechread.io.datadir_contents import DERIVED_FILE_GROUPS, DataDirContents
from speechread.io.files import check_output_outside_corpus, walk_files, write_lines
from speechread.io.importing.kaldi import find_data_dirs, read_data_dirs
from speechread.io.splits import SPLIT_NAMES, shuffle_keys
from speechread.pipeline.data_directory_step import write_derived_data_dir
from speechread.settings import setting

log = logging.getLogger("speechread.corpora")

STEP_NAME = "prepare-words"
SETS_FILE = "utt2set"
SYNTHETIC_NOTICE = "This corpus is SYNTHETIC: its error rates say nothing of real speech."
_FSDD_PATTERN = re.compile(r"(\d)_([^\W_]+)_(\d+)\.wav")


@dataclass(frozen=True)
class WordCorpusSettings:
    margin: float = setting(0.04, "Seconds kept on each side of a word that is cut out.", minimum=0, maximum=1)
    words: str = setting(
        "", "M2VTS: transcript of each shot.  [default: 0 to 9 in French; English for the demo corpus]"
    )
    split: Literal["speaker", "lists"] = setting("speaker", "GRID: leave one speaker out, or use speaker 1's lists.")
    min_clips: int = setting(10, "GRID by speaker: leave out speakers with fewer clips.", minimum=1)
    max_clips: int = setting(70, "GRID by speaker: maximum clips per speaker, as a seeded sample.", minimum=1)


def segment_words(
    recordings: Sequence[Utterance], times: Mapping[str, Sequence[WordTime]], margin: float
) -> list[Utterance]:
    """Return an utterance for each word in `times`, extended by `margin` seconds on each side."""
    return [
        replace(recording, id=f"{recording.id}-{index}", words=(word,), start=max(start - margin, 0), end=end + margin)
        for recording in recordings
        for index, (word, start, end) in enumerate(times.get(recording.id, ()))
    ]


def find_m2vts_digits(
    corpus: Path, files: Sequence[Path], boundaries: Path | None, settings: WordCorpusSettings
) -> list[Utterance]:
    words = settings.words.lower().replace(",", " ").split() or (
        DIGITS if is_synthetic(corpus) else m2vts.FRENCH_DIGITS.split()
    )
    shots = m2vts.find_shots(files, words)
    times = m2vts.read_boundaries(boundaries) if boundaries else {}
    if boundaries and not any(shot.id in times for shot in shots):
        raise InputError(f"{boundaries}: names none of the shots of {corpus}")
    if untimed_shots := [shot.id for shot in shots if shot.id not in times]:
        from corpora.word_alignment import align_word_times  # numba is slow to import

        log.info("Cutting %d shots into words by forced alignment", len(untimed_shots))
        times = align_word_times(shots) | times
    return segment_words(shots, times, settings.margin)


def is_synthetic(corpus: Path) -> bool:
    return any((directory / "SYNTHETIC-digits.txt").exists() for directory in (corpus, corpus.resolve().parent))


def find_fsdd_digits(files: Sequence[Path]) -> list[Utterance]:
    """Return an utterance for each of `files` that has an FSDD name, such as 7_jackson_32.wav."""
    matches = {
        f"{match[2]}-{match[1]}-{match[3]}": (match, path)
        for path in files
        if (match := _FSDD_PATTERN.fullmatch(path.name.lower()))
    }
    return [
        Utterance(key, match[2], (DIGITS[int(match[1])],), key, str(path)) for key, (match, path) in matches.items()
    ]


def find_grid_digits(corpus: Path, settings: WordCorpusSettings) -> tuple[list[Utterance], dict[str, str]]:
    """Return the digit utterances, and the set name of each if `settings.split` is "lists"."""
    clips = find_clips(corpus)
    utt2set = {}
    if settings.split == "lists":
        utt2set = {
            key: name for name in SPLIT_NAMES for key in read_id_list(DEFAULT_LISTS_DIRECTORY / name) if key in clips
        }
        selected_keys = list(utt2set)
    else:
        by_speaker = defaultdict(list)
        for key in shuffle_keys(clips, 0):
            by_speaker[clips[key].speaker].append(key)
        selected_keys = [
            key for keys in by_speaker.values() if len(keys) >= settings.min_clips for key in keys[: settings.max_clips]
        ]
    log.info(
        "%s: using %d of its %d clips; --split, --min-clips and --max-clips choose",
        corpus,
        len(selected_keys),
        len(clips),
    )
    times = read_word_times(corpus, clips.values())
    digits = {key: [time for time in times.get(key, ()) if time.word in DIGITS][:1] for key in selected_keys}
    if untimed_keys := [key for key in selected_keys if not digits[key]]:
        log.warning("%s: skipping clips whose digit has no alignment: %s", corpus, format_truncated_list(untimed_keys))
    tokens = segment_words([clips[key] for key in selected_keys], digits, settings.margin)
    return tokens, {token.id: utt2set[token.recording] for token in tokens if utt2set}


def prepare_from_files(
    corpus: Path, data_root: Path, boundaries: Path | None, settings: WordCorpusSettings
) -> DataDirContents:
    files = list(walk_files(corpus)) if corpus.is_dir() else [corpus]
    files += m2vts.extract_shots(files, data_root / "unpacked")
    utt2set: dict[str, str] = {}
    if m2vts.is_m2vts(files):
        tokens = find_m2vts_digits(corpus, files, boundaries, settings)
    elif any(path.suffix == ".align" for path in files):
        tokens, utt2set = find_grid_digits(corpus, settings)
    else:
        tokens = find_fsdd_digits(files)
    if not tokens:
        raise InputError(
            f"{corpus}: found no words; expected M2VTS, FSDD, GRID with its alignments, or a data directory "
            "(utils/import_corpus.sh makes one from a manifest or a directory of clips)"
        )
    with TemporaryDirectory() as temporary_directory:
        write_data_dir(Path(temporary_directory), tokens)
        return _with_sets(DataDirContents.read(Path(temporary_directory)), utt2set)


def prepare_from_data_dirs(corpus: Path, sources: dict[Path, str | None]) -> DataDirContents:
    """Merge `sources`. Features that speechread extracted are dropped; precomputed ones replace the media."""
    contents, utt2set, problems = read_data_dirs(corpus, sources)
    invalid_keys = [key for key, text in contents.tables["text"].items() if len(text.split()) != 1]
    if invalid_keys:
        problems.append(f"{corpus}: isolated words need one word each; see: {format_truncated_list(invalid_keys)}")
    raise_problems(problems)
    names = set(contents.file_names) - set(DERIVED_FILE_GROUPS[2])
    for media_table, derived_files in zip(MEDIA_TABLES, DERIVED_FILE_GROUPS, strict=False):
        if media_table in names and any(name.endswith("extractor.json") for name in names.intersection(derived_files)):
            names -= set(derived_files)
        elif derived_files[0] in names:
            names.discard(media_table)
    tables = {name: table for name, table in contents.tables.items() if name in names}
    settings_files = {name: text for name, text in contents.settings_files.items() if name in names}
    return _with_sets(DataDirContents(tables, settings_files), utt2set)


def _with_sets(contents: DataDirContents, utt2set: dict[str, str]) -> DataDirContents:
    return replace(contents, tables={**contents.tables, SETS_FILE: utt2set}) if utt2set else contents


def copy_precomputed_conditions(
    sources: dict[Path, str | None], requested_conditions: Sequence[str], output_directory: Path
) -> list[str]:
    """Copy the noisy features stored beside `sources`, and return the conditions that are available."""
    available_conditions = [CLEAN_CONDITION]
    for condition in requested_conditions:
        noisy_sources = {path.with_name(f"{path.name}_{condition}"): name for path, name in sources.items()}
        if condition != CLEAN_CONDITION and all((path / "feats.scp").exists() for path in noisy_sources):
            contents = prepare_from_data_dirs(next(iter(noisy_sources)), noisy_sources)
            write_derived_data_dir(
                STEP_NAME,
                contents,
                list(noisy_sources),
                output_directory.with_name(f"{output_directory.name}_{condition}"),
            )
            available_conditions.append(condition)
    if missing := [condition for condition in requested_conditions if condition not in available_conditions]:
        log.warning("No audio and no precomputed noisy features: not testing %s", " ".join(missing))
    return [
        condition for condition in requested_conditions if condition in available_conditions
    ] or available_conditions[:1]


@click.command(help=__doc__)
@click.argument("corpus", type=PATH_TYPE)
@click.argument("data_root", type=PATH_TYPE)
@click.option("--boundaries", default="", help="M2VTS: a CTM file of the digits' times.")
@click.option("--conditions", default=CLEAN_CONDITION, help="The conditions to test in, as far as the corpus allows.")
@settings_options(WordCorpusSettings)
@config_option
def main(corpus: Path, data_root: Path, boundaries: str, conditions: str, settings: WordCorpusSettings) -> None:
    if not corpus.exists():
        raise InputError(f"{corpus}: no such file or directory")
    corpus = corpus.resolve()
    output_directory = data_root / "words"
    requested_conditions = list(parse_conditions(conditions))
    check_output_outside_corpus(corpus, output_directory)
    if sources := find_data_dirs(corpus) if corpus.is_dir() else {}:
        contents = prepare_from_data_dirs(corpus, sources)
    else:
        contents = prepare_from_files(corpus, data_root, Path(boundaries) if boundaries else None, settings)
    write_derived_data_dir(STEP_NAME, contents, list(sources), output_directory)
    if "wav.scp" not in contents.tables:
        requested_conditions = (
            copy_precomputed_conditions(sources, requested_conditions, output_directory)
            if "feats.scp" in contents.tables
            else [CLEAN_CONDITION]
        )
    write_lines(data_root / "conditions", [" ".join(requested_conditions)])
    write_lines(data_root / "note", [SYNTHETIC_NOTICE] * is_synthetic(corpus))
    if SETS_FILE in contents.tables:
        log.info("Training on train, and testing on test")
    elif (speaker_count := len(set(contents.utt2spk.values()))) > 1:
        log.info("Each of the %d speakers is left out and tested in turn", speaker_count)
    else:
        log.warning("There is one speaker, so each fifth of the words is left out and tested in turn")


if __name__ == "__main__":
    run_program(main)
