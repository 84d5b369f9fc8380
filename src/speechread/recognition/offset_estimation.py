"""The offset of a recording: the seconds by which its video starts after its audio, as in reco2offset."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speechread.decode.av_sync import can_compare_streams
from speechread.errors import InputError
from speechread.features.av_offset import OFFSET_STEP_SECONDS, compute_av_correlations
from speechread.io.datadir import STREAM_NAMES, Utterance, read_data_dir
from speechread.model.system import System
from speechread.recognition.clip_reader import ClipReader, Media, build_default_front_ends
from speechread.recognition.synchronization import measure_clip_sync

if TYPE_CHECKING:
    from speechread.recognition.recognizer import Recognizer

DEFAULT_MAX_OFFSET_SECONDS = 1.0
MAX_OFFSET_LIMIT_SECONDS = 30.0
MODEL_SCORE_WEIGHT = 2.0  # on a face that the model does not know, its scores are flat and the correlations decide


def estimate_offset(
    *media: Media, model: Recognizer | None = None, max_offset: float = DEFAULT_MAX_OFFSET_SECONDS
) -> float:
    """Return the offset in seconds that fits all of `media` best. It is negative if the audio is early."""
    return OffsetEstimator(model.system if model else None, max_offset).estimate(media)


def group_recordings(sources: Sequence[str], per: str) -> list[list[Media]]:
    """Group media files, or the utterances of one data directory, by `per`: "recording", "speaker" or "all"."""
    groups: dict[str, list[Media]] = defaultdict(list)
    if len(sources) == 1 and Path(sources[0], "utt2spk").exists():
        utterances = read_data_dir(Path(sources[0]))
        speakers = {utterance.recording: utterance.speaker for utterance in utterances}
        for utterance in utterances:
            keys = {"recording": utterance.recording, "speaker": speakers[utterance.recording], "all": ""}
            groups[keys[per]].append(utterance)
    elif per == "speaker":
        raise InputError("per=speaker needs a data directory")
    else:
        for name in sources:
            groups[name if per == "recording" else ""].append(name)
    return list(groups.values())


class OffsetEstimator:
    """Scores each shift of the video by correlation, and by a model of both streams if there is one."""

    def __init__(self, system: System | None, max_offset: float) -> None:
        if not OFFSET_STEP_SECONDS <= max_offset <= MAX_OFFSET_LIMIT_SECONDS:
            raise InputError(
                f"max_offset must be {OFFSET_STEP_SECONDS} to {MAX_OFFSET_LIMIT_SECONDS:g} s, got {max_offset}"
            )
        if system is not None and not can_compare_streams(system):
            raise InputError("only a model of connected words with both streams can find an offset; leave it out")
        self._system = system
        self._max_offset = max_offset
        self._reader = ClipReader(system.front_ends if system else build_default_front_ends())
        self._steps = np.arange(-round(max_offset / OFFSET_STEP_SECONDS), round(max_offset / OFFSET_STEP_SECONDS) + 1)

    def estimate(self, media: Iterable[Media]) -> float:
        """Clips without speech or without a mouth are skipped, unless all are such."""
        totals = np.zeros(len(self._steps))
        reasons = []
        for item in media:
            item = replace(item, video_offset=0.0) if isinstance(item, Utterance) else item
            clip = self._reader.read(item, STREAM_NAMES)
            reasons.append(f"{clip.name}: {', and '.join(clip.missing_streams.values()) or 'no speech detected'}")
            if clip.audio and clip.crops and not clip.missing_streams:
                totals += compute_av_correlations(*clip.audio, clip.crops, self._steps)
                if self._system and (stats := measure_clip_sync(self._system, clip, self._max_offset)):
                    information = np.interp(self._steps * OFFSET_STEP_SECONDS, stats.offsets, stats.information)
                    totals += MODEL_SCORE_WEIGHT * information / OFFSET_STEP_SECONDS
        if not totals.any():
            raise InputError(reasons[0] if reasons else "there are no clips")
        best = int(totals.argmax())
        if best in (0, len(totals) - 1):
            limit = self._steps[-1] * OFFSET_STEP_SECONDS
            raise InputError(f"{clip.name}: no offset within {limit:g} s fits; try a larger one")
        return round(float(self._steps[best] * OFFSET_STEP_SECONDS), 3)
