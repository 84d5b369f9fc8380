"""Finding a corpus's word times, and checking them against its transcripts and recordings."""

import logging
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise, zip_longest
from pathlib import Path

from speechread.errors import MAX_LISTED_PROBLEMS, InputError
from speechread.io.datadir import Utterance, WordTimes, get_media_file
from speechread.io.importing.clips import MEDIA_SUFFIXES, fold_file_name
from speechread.io.importing.label_files import PAUSE_LABELS, Label, is_label_file, read_ctm, read_label_tiers
from speechread.io.text import normalize_words
from speechread.io.transcripts import remove_annotations

log = logging.getLogger(__name__)

SEARCH_PATTERNS = ("[!.]*", "[!.]*/[!.]*", "[!.]*/[!.]*/[!.]*")  # below the corpus directory
MAX_WORDS_PER_LABEL = 4  # a longer label is a sentence, which may contain pauses
MIN_MEDIAN_WORD_SECONDS = 0.02  # below this, the times are in another unit
END_TOLERANCE_SECONDS = 0.5
OVERLAP_TOLERANCE_SECONDS = 0.05


def attach_word_times(directory: Path, utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return `utterances` with the word times that the corpus `directory` has. Unusable ones are logged and omitted."""
    index = _LabelIndex(directory.resolve(), utterances)
    results = []
    problems = list(index.problems)
    for utterance in utterances:
        reasons: list[str] = []
        for path, labels, origin in [] if utterance.word_times else index.iter_candidates(utterance, reasons):
            try:
                utterance = replace(utterance, word_times=_convert_labels(labels, utterance, origin))
                break
            except InputError as error:
                reasons.append(f"{path}: '{utterance.id}': {error}")
        problems += [] if utterance.word_times else reasons[:1]
        results.append(utterance)
    for problem in list(dict.fromkeys(problems))[:MAX_LISTED_PROBLEMS]:
        log.warning("%s; these word times are not used", problem)
    if index.label_files or index.ctm_labels:
        timed_count = sum(bool(utterance.word_times) for utterance in results)
        level = logging.INFO if timed_count == len(results) else logging.WARNING
        log.log(level, "%s: %d of %d clips have word times", directory, timed_count, len(results))
    return results


class _LabelIndex:
    """The label files and CTM entries in a corpus directory and beside its recordings, by folded name."""

    def __init__(self, directory: Path, utterances: Sequence[Utterance]) -> None:
        recordings = set(filter(None, map(_get_recording_path, utterances)))
        paths = {path for pattern in SEARCH_PATTERNS for path in directory.glob(pattern)}
        paths |= {path for parent in {path.parent for path in recordings} for path in parent.glob("[!.]*")}
        self.stem_counts = Counter(fold_file_name(path.stem) for path in recordings)
        self.media = {(path.parent, _get_stem(path)) for path in paths if path.suffix.lower() in MEDIA_SUFFIXES}
        self.label_files: dict[str, list[Path]] = {}
        self.ctm_labels: dict[str, dict[Path, list[Label]]] = {}
        self.problems: list[str] = []
        self.read_tiers = cache(read_label_tiers)
        for path in sorted(paths):
            if is_label_file(path):
                self.label_files.setdefault(_get_stem(path), []).append(path)
            elif path.name.lower().rpartition(".")[2] == "ctm" and "phone" not in path.name.lower() and path.is_file():
                try:
                    for name, labels in read_ctm(path).items():
                        self.ctm_labels.setdefault(_strip_media_suffix(name), {})[path] = labels
                except InputError as error:
                    self.problems.append(str(error))

    def iter_candidates(self, utterance: Utterance, problems: list[str]) -> Iterator[tuple[Path, list[Label], float]]:
        """Yield each source's path, its labels, and the start of `utterance` on their clock. Extends `problems`."""
        for name, origin in (utterance.id, 0.0), (utterance.recording, utterance.start):
            yield from ((*item, origin) for item in self.ctm_labels.get(fold_file_name(name), {}).items())
        if not (recording := _get_recording_path(utterance)):
            return
        stem = fold_file_name(recording.stem)
        paths = [*self.label_files.get(stem, ()), *self.ctm_labels.get(stem, ())]
        paths.sort(key=lambda path: (path.parent != recording.parent, path.parent.name != recording.parent.name))
        for path in (path for path in paths if self._describes(path, recording)):
            try:
                tiers = self.read_tiers(path) if is_label_file(path) else [self.ctm_labels[stem][path]]
            except InputError as error:
                problems.append(str(error))
            else:
                yield from ((path, labels, utterance.start) for labels in tiers)

    def _describes(self, path: Path, recording: Path) -> bool:
        """Return whether the labels in `path` belong to `recording`, and not to another one of the same name."""
        stem = fold_file_name(recording.stem)
        if (path.parent, stem) in self.media:
            return path.parent == recording.parent
        return self.stem_counts[stem] == 1 or path.parent.name == recording.parent.name


def _get_recording_path(utterance: Utterance) -> Path | None:
    name = get_media_file(utterance.audio) if utterance.audio else utterance.video
    return Path(name) if name else None


def _get_stem(path: Path) -> str:
    return _strip_media_suffix(path.stem)


def _strip_media_suffix(name: str) -> str:
    stem, dot, suffix = fold_file_name(name).rpartition(".")
    return stem if dot + suffix in MEDIA_SUFFIXES else stem + dot + suffix


def _convert_labels(labels: Sequence[Label], utterance: Utterance, origin: float) -> WordTimes:
    """Return the times of the words of `utterance`, which starts at `origin` seconds, or raise the reason."""
    duration = math.inf if utterance.end is None else utterance.end - utterance.start
    vocabulary = set(utterance.words)
    pause_labels = PAUSE_LABELS - vocabulary
    words: list[str] = []
    times: list[tuple[float, float]] = []
    for start, end, text in sorted(labels, key=lambda label: label[:2]):
        if not vocabulary.issuperset(label_words := normalize_words(text)):
            label_words = normalize_words(remove_annotations(text))
        if pause_labels.issuperset(label_words) or not 0 <= (start + end) / 2 - origin < duration:
            continue
        if len(label_words) > MAX_WORDS_PER_LABEL:
            raise InputError(f"the label at {start:g} s has {len(label_words)} words; expected one label per word")
        if end < start or (times and start - origin < times[-1][1] - OVERLAP_TOLERANCE_SECONDS):
            raise InputError(f"the label from {start:g} to {end:g} s is reversed, or overlaps the previous one")
        start = max(start - origin, times[-1][1] if times else 0)
        end = max(min(end - origin, duration), start)
        offsets = [0, *accumulate(map(len, label_words))]  # a label's words share its time by their letters
        times += pairwise(round(start + (end - start) * offset / offsets[-1], 4) for offset in offsets)
        words += label_words
    for index, (actual, expected) in enumerate(zip_longest(words, utterance.words, fillvalue=""), 1):
        if actual != expected:
            raise InputError(f"word {index} is '{actual}', but '{expected}' in the transcript")
    if times and (median := statistics.median(end - start for start, end in times)) < MIN_MEDIAN_WORD_SECONDS:
        units = "integers count 100 ns in .lab and 40 µs in .align, and decimals are seconds"
        raise InputError(f"the median word lasts {median:g} s; {units}")
    if times and times[-1][1] > (available := _measure_duration(utterance)) + END_TOLERANCE_SECONDS:
        raise InputError(f"the last word ends at {times[-1][1]:g} s, but the recording lasts {available:.2f} s")
    return tuple(times)


def _measure_duration(utterance: Utterance) -> float:
    """Return the seconds from the start of `utterance` to the end of its recording, or inf if they are unknown."""
    from speechread.io.media.probe import probe_media  # PyAV is slow to import

    if path := _get_recording_path(utterance):
        with suppress(InputError):  # the step that reads the file reports it
            return probe_media(path).duration - utterance.start
    return math.inf
