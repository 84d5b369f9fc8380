"""Ids for clips. The views of one utterance get the same id."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from speechread.io.importing.clips import CorpusClip, slugify_name
from speechread.io.text import fold_case

log = logging.getLogger(__name__)

FRONTAL_VIEW_NAMES = ("front", "frontal", "0", "00", "0deg", "center", "centre")


def slugify_clips(clips: Sequence[CorpusClip]) -> list[CorpusClip]:
    """Return `clips` with speakers, views and ids that can be part of an utterance id."""
    speakers = _make_unique_slugs(clip.speaker for clip in clips)
    views = _make_unique_slugs(clip.view for clip in clips)
    ids = _make_unique_slugs(clip.id for clip in clips)
    return [replace(clip, speaker=speakers[clip.speaker], view=views[clip.view], id=ids[clip.id]) for clip in clips]


def _make_unique_slugs(names: Iterable[str]) -> dict[str, str]:
    """Names that differ only in case, spacing or a full stop are merged. 1.1 and 1-1 are not: they get a hash."""
    spellings = {name: "_".join(fold_case(name).rstrip(".,").split()) for name in sorted(set(names))}
    representatives = {spelling: name for name, spelling in spellings.items()}
    counts = Counter(map(slugify_name, representatives.values()))
    slugs = {}
    for name, spelling in spellings.items():
        slugs[name] = slugify_name(name)
        if name and (counts[slugs[name]] > 1 or not slugs[name]):
            slugs[name] += f"_{hashlib.sha256(ascii(spelling).encode()).hexdigest()[:6]}"
            log.warning("'%s' is named %s, as its letters and digits are not unique", name, slugs[name])
    return slugs


def deduplicate_clips(clips: Sequence[CorpusClip]) -> tuple[list[CorpusClip], list[str]]:
    """Return one clip per segment of a file, sorted so that row order has no effect, and the problems."""
    unique_clips: dict[Hashable, CorpusClip] = {}
    problems = []
    for clip in clips:
        first_clip = unique_clips.setdefault((clip.files, clip.view, clip.start, clip.end), clip)
        if replace(first_clip, location=clip.location) != clip:
            problems.append(f"{clip.location}: names the same clip as {first_clip.location}, with other values")
        elif first_clip is not clip:
            log.warning("%s: repeats %s, and is used once", clip.location, first_clip.location)
    return sorted(unique_clips.values(), key=lambda clip: (clip.files, clip.start, clip.end or 0, clip.view)), problems


def rank_views(clips: Sequence[CorpusClip]) -> list[str]:
    """The main view comes first: the frontal one, or else the one with the most clips."""
    sizes = Counter(clip.view for clip in clips)
    return sorted(sizes, key=lambda view: (view not in FRONTAL_VIEW_NAMES, -sizes[view], view))


def assign_recording_ids(clips: Sequence[CorpusClip]) -> dict[tuple[Path, ...], str]:
    """Return an id for each clip's files: the stem, extended by directories and then a hash until it is unique."""
    recordings = sorted({clip.files for clip in clips})
    root = os.path.commonpath([path.parent for files in recordings for path in files])

    def name_with_directories(files: tuple[Path, ...]) -> str:
        return slugify_name(str(files[0].parent.relative_to(root) / files[0].stem))

    def name_with_hash(files: tuple[Path, ...]) -> str:
        paths = b"|".join(bytes(path.relative_to(root)) for path in files)
        return f"{name_with_directories(files)}_{hashlib.sha256(paths).hexdigest()[:10]}"

    names = {files: slugify_name(files[0].stem) for files in recordings}
    for make_longer_name in (name_with_directories, name_with_hash):
        counts = Counter(names.values())
        names = {
            files: name if name and counts[name] == 1 else make_longer_name(files) for files, name in names.items()
        }
    return names


def assign_utterance_ids(clips: Sequence[CorpusClip]) -> tuple[dict[str, list[CorpusClip]], list[str]]:
    """Return the clips of each utterance id, main view first, and the problems."""
    rank = {view: index for index, view in enumerate(rank_views(clips))}
    groups: dict[Hashable, list[CorpusClip]] = {}
    keyed_clips = zip(clips, _compute_grouping_keys(clips), strict=True)
    for clip, key in sorted(keyed_clips, key=lambda pair: rank[pair[0].view]):
        groups.setdefault(key, []).append(clip)
    main_clips: dict[str, list[CorpusClip]] = {}
    for main_clip, *_ in groups.values():
        main_clips.setdefault(main_clip.speaker, []).append(main_clip)
    recordings = {speaker: assign_recording_ids(speaker_clips) for speaker, speaker_clips in main_clips.items()}
    utterances: dict[str, list[CorpusClip]] = {}
    problems = []
    for main_clip, *other_clips in groups.values():
        name = main_clip.id or recordings[main_clip.speaker][main_clip.files]
        if not main_clip.id and (main_clip.start or main_clip.end):
            name += f"-{round(1000 * main_clip.start):08d}"
            name += f"-{round(1000 * main_clip.end):08d}" if main_clip.end else ""
        key = f"{main_clip.speaker}-{name.removeprefix(f'{main_clip.speaker}_')}"
        key = f"{main_clip.speaker}-{name}" if key in utterances else key
        group = utterances.setdefault(key, [])
        for clip in (main_clip, *other_clips):
            conflicts = (other for other in group if other.view == clip.view or other.words != clip.words)
            if conflict := next(conflicts, None):
                problems.append(f"{clip.location}: would have the same id, '{key}', as {conflict.location}")
            elif conflict := next((other for other in group if len({other.set, clip.set} - {None}) > 1), None):
                other_view = f"its other view ({conflict.location}) is in {conflict.set}"
                problems.append(f"{clip.location}: is in {clip.set}, but {other_view}")
            group.append(clip)
    return utterances, problems


def _compute_grouping_keys(clips: Sequence[CorpusClip]) -> list[Hashable]:
    """Views are grouped by the id column, else by a shared audio file, name or path, else by their order."""
    if clips[0].id:
        return [(clip.speaker, clip.id) for clip in clips]
    view_words = {word for clip in clips for word in clip.view.split("_")}

    def get_audio_key(clip: CorpusClip) -> Hashable:
        return clip.audio or clip.video, clip.start, clip.end

    def get_path_key(clip: CorpusClip) -> Hashable:
        words = slugify_name(str(clip.files[0].with_suffix(""))).split("_")
        return tuple(word for word in words if word not in view_words)

    def get_name_key(clip: CorpusClip) -> Hashable:
        return clip.files[0].stem

    def compute_keys(get_key: Callable[[CorpusClip], Hashable]) -> list[Hashable]:
        occurrences: Counter[Hashable] = Counter()
        keys: list[Hashable] = []
        for clip in clips:
            key = clip.speaker, clip.words, get_key(clip)
            occurrences[key, clip.view] += 1
            keys.append((key, occurrences[key, clip.view]))
        return keys

    if len({clip.view for clip in clips}) == 1:
        return list(range(len(clips)))
    for get_key in (get_audio_key, get_name_key, get_path_key):
        if len(set(keys := compute_keys(get_key))) < len(clips):
            return keys
    return compute_keys(lambda _: None)
