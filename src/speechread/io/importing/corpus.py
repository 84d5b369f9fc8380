"""From a manifest or a directory of clips to the utterances of each data directory."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from speechread.errors import InputError, raise_problems
from speechread.io.datadir import Utterance
from speechread.io.files import path_exists
from speechread.io.importing.clip_readers import read_clip_directory, read_manifest
from speechread.io.importing.clips import AUDIO_SUFFIXES, CorpusClip, filter_tolerated_problems, find_file_name_problems
from speechread.io.importing.split_selection import SplitSettings, choose_splits
from speechread.io.importing.utterance_ids import (
    assign_recording_ids,
    assign_utterance_ids,
    deduplicate_clips,
    rank_views,
    slugify_clips,
)
from speechread.io.importing.word_times import attach_word_times
from speechread.io.media.probe import probe_media
from speechread.io.splits import SPLIT_NAMES


def import_clips(source: Path, settings: SplitSettings) -> tuple[dict[str, list[Utterance]], list[str]]:
    """Return the utterances of `source` by data directory name, and the views if there are several.

    train, dev and test have each utterance once, in the main view where it has that. With several views there are
    also train_<view> and so on.
    """
    clips, utterances = _read_and_validate_clips(source)
    explicit_splits = {key: clip.set for key, group in utterances.items() for clip in group if clip.set}
    splits = choose_splits(
        source, {key: group[0].speaker for key, group in utterances.items()}, explicit_splits, settings
    )
    views = rank_views(clips)
    views = views if len(views) > 1 else []
    recordings = assign_recording_ids(clips) if any(clip.start or clip.end for clip in clips) else {}
    has_audio, has_video = _detect_streams(clips)
    directories: dict[str, list[Utterance]] = {name: [] for name in SPLIT_NAMES}
    directories |= {f"{name}_{view}": [] for view in views for name in SPLIT_NAMES}
    members: list[tuple[Utterance, list[str]]] = []  # with the names of their data directories
    for key, group in utterances.items():
        for clip in group:
            # A clip that lacks a stream names its other file, and the steps that need the stream list it as skipped.
            audio = str(clip.audio or clip.video) if has_audio else None
            video = str(clip.video or clip.audio) if has_video else None
            recording = recordings.get(clip.files, key)
            utterance = Utterance(
                key, clip.speaker, clip.words, recording, audio, video, clip.start, clip.end, clip.offset
            )
            names = ([splits[key]] if clip is group[0] else []) + ([f"{splits[key]}_{clip.view}"] if views else [])
            members.append((utterance, names))
    timed = attach_word_times(source if source.is_dir() else source.parent, [utterance for utterance, _ in members])
    for utterance, (_, names) in zip(timed, members, strict=True):
        for name in names:
            directories[name].append(utterance)
    return directories, views


def _read_and_validate_clips(source: Path) -> tuple[list[CorpusClip], dict[str, list[CorpusClip]]]:
    clips, problems = read_clip_directory(source) if source.is_dir() else read_manifest(source)
    if not clips:
        raise_problems(problems or [f"{source}: lists no clips"])
    problems += [problem for clip in clips for problem in find_file_name_problems(clip)]
    files = {path: clip.location for clip in clips for path in clip.files}
    missing = [f"{location}: {path}: no such file" for path, location in files.items() if not path_exists(path)]
    offsets: dict[tuple[Path, ...], CorpusClip] = {}
    for clip in clips:
        if (first_clip := offsets.setdefault(clip.files, clip)).offset != clip.offset:
            problems.append(
                f"{clip.location}: offset {clip.offset:g} differs from {first_clip.offset:g} at {first_clip.location}"
            )
    clips, duplicate_problems = deduplicate_clips(slugify_clips(clips))
    utterances, id_problems = assign_utterance_ids(clips)
    raise_problems([*problems, *duplicate_problems, *id_problems, *filter_tolerated_problems(missing, len(files))])
    return clips, utterances


def _detect_streams(clips: list[CorpusClip]) -> tuple[bool, bool]:
    """Return whether any clip has audio, and whether any has video."""
    has_audio = _any_file_has("has_audio", (clip.audio or clip.video for clip in clips))
    videos = (clip.video for clip in clips if clip.files[0].suffix.lower() not in AUDIO_SUFFIXES)
    has_video = _any_file_has("has_video", videos)
    if not has_audio and not has_video:
        probe_media(clips[0].files[0])  # raises an error with the reason
    return has_audio, has_video


def _any_file_has(attribute: str, paths: Iterable[Path | None]) -> bool:
    for path in filter(None, dict.fromkeys(paths)):
        with contextlib.suppress(InputError):
            if getattr(probe_media(path), attribute):
                return True
    return False
