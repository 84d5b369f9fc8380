"""Synchronising a whole clip's video with its audio, and reporting the result."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

import numpy as np

from speechread.decode.av_sync import MAX_AV_OFFSET, AvSyncStats, can_compare_streams, measure_av_sync
from speechread.features.av_offset import detect_av_offset
from speechread.model.system import System
from speechread.recognition.clip import Clip
from speechread.recognition.segments import Segment
from speechread.recognition.transcript import RecognizedSentence, Transcript

MAX_SYNC_ANALYSIS_SECONDS = 30  # of a long clip
MIN_SHARED_OFFSET_GAIN = -0.05  # a clip takes the offset of the others unless it agrees clearly better without
AV_MISMATCH_MESSAGE = "the video does not match the audio"


def measure_clip_sync(system: System, clip: Clip, max_offset: float = MAX_AV_OFFSET) -> AvSyncStats | None:
    """Pool the first phrases of `clip`: several show an offset more reliably than each does alone."""
    if len(clip.raw_features) < 2:
        return None
    intervals = np.reshape(clip.find_search_intervals(), (-1, 2))
    intervals = intervals[: np.searchsorted(np.diff(intervals).cumsum(), MAX_SYNC_ANALYSIS_SECONDS) + 1]
    margin = max_offset - MAX_AV_OFFSET  # the intervals have about that much pause on each side
    intervals = np.maximum(intervals + max(margin, 0) * np.array([-1, 1]), 0)
    segments = (Segment.from_intervals(clip, [interval], extract_video=False) for interval in intervals.tolist())
    return AvSyncStats.merge(measure_av_sync(system, segment.raw_features, max_offset) for segment in segments)


def find_clip_offset(system: System, clip: Clip) -> float:
    """Return the offset of `clip` if it is significant, or else 0. Cross-correlation serves if `system` cannot."""
    if not clip.needs_offset:
        return 0.0
    if can_compare_streams(system):
        return stats.find_offset() if (stats := measure_clip_sync(system, clip)) else 0.0
    assert clip.audio and clip.crops
    return detect_av_offset([(*clip.audio, clip.crops)])


def synchronize_whole_clip(system: System, clip: Clip) -> Clip:
    """Return `clip` with its offset corrected, or without its video if that does not match."""
    if not (stats := measure_clip_sync(system, clip)):
        return clip.delay_video(find_clip_offset(system, clip))
    sync = stats.decide_sync(system.thresholds, clip.needs_offset)
    if sync.is_video_accepted:
        return clip.delay_video(sync.offset)
    if system.has_early_fusion:
        return replace(clip, notes=(*clip.notes, f"{clip.name}: {AV_MISMATCH_MESSAGE}"))
    return replace(clip.select_stream("audio"), missing_streams={"video": AV_MISMATCH_MESSAGE})


def synchronize_speaker_clips(system: System, clips: Sequence[Clip]) -> list[Clip]:
    """Pool the statistics of `clips`: for a face that the model fits poorly, one clip seldom shows the offset."""
    all_stats = [measure_clip_sync(system, clip) if clip.needs_offset else None for clip in clips]
    shared_offset = pooled_stats.find_offset() if (pooled_stats := AvSyncStats.merge(all_stats)) else 0.0
    synchronized_clips = []
    for clip, stats in zip(clips, all_stats, strict=True):
        if stats:
            gain = stats.compute_agreement(shared_offset) - stats.compute_agreement(0)
            clip = clip.delay_video(stats.find_offset() or shared_offset * (gain > MIN_SHARED_OFFSET_GAIN))
        synchronized_clips.append(clip)
    return synchronized_clips


def add_sync_results(transcript: Transcript, clip: Clip, sentences: Sequence[RecognizedSentence] = ()) -> Transcript:
    """Add the offset, the streams used and notes on both. A sentence's offset is relative to that of `clip`."""
    offsets = [round(clip.offset + sync.offset, 3) for _, sync in sentences if sync.is_video_accepted] or [clip.offset]
    offset = median_low(offsets)
    used_streams = {stream for sentence, _ in sentences for stream in sentence.streams} or clip.raw_features
    notes = []
    if offset and not clip.has_explicit_offset:
        notes.append(format_offset_note(clip.name, offset))
    if other_offset_count := len(offsets) - offsets.count(offset):
        notes.append(f"{clip.name}: the video has another offset in {other_offset_count} of {len(sentences)} sentences")
    if mismatched := [sentence for sentence, sync in sentences if not sync.is_video_accepted]:
        location = f" in {len(mismatched)} of {len(sentences)} sentences" * (len(mismatched) < len(sentences))
        is_video_used = any("video" in sentence.streams for sentence in mismatched)
        consequence = "the words are unreliable" if is_video_used else "using the audio alone"
        notes.append(f"{clip.name}: {AV_MISMATCH_MESSAGE}{location}; {consequence}{' there' * bool(location)}")
    streams = tuple(stream for stream in clip.raw_features if stream in used_streams)
    return replace(transcript, offset=offset, streams=streams, notes=tuple(notes))


def format_offset_note(name: str, offset: float) -> str:
    direction = "late" if offset > 0 else "early"
    return f"{name}: the audio is {abs(offset):.2f} s {direction}; corrected with an offset of {offset:.2f} s"
