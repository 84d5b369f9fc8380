"""Adaptation from media clips: align them with the current model, adapt, and repeat with the better alignments."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.tdnn.head import Head
from speechread.adapt.speaker_adaptation import AdaptationSettings, AlignedClip, adapt_system
from speechread.adapt.video_stream_training import train_video_stream
from speechread.errors import InputError
from speechread.features.front_end import FrontEnd
from speechread.features.video.lip_shape import LipShape
from speechread.io.datadir import StreamName
from speechread.model.system import System
from speechread.recognition.clip import Clip
from speechread.recognition.clip_reader import build_default_front_ends
from speechread.recognition.forced_alignment import compute_forced_alignment, extend_lexicon
from speechread.recognition.segments import select_audio_if_clean
from speechread.recognition.synchronization import (
    find_clip_offset,
    format_offset_note,
    synchronize_speaker_clips,
)
from speechread.recognition.transcriber import Transcriber

log = logging.getLogger(__name__)

NEURAL_ROUND_COUNT = 3
# Rounds that only improve the labels. Each weakens the fMLLR prior; MAP is off, as it would fit recognition errors.
RELABELING_SCHEDULE = [AdaptationSettings(prior, map_prior=1e9, noisy_copies=False) for prior in (3000, 1000, 300, 100)]
MAX_ADAPTATION_SECONDS = 1800

Transcripts = Sequence[Sequence[str] | None]


def adapt_to_clips(
    system: System, clip_source: Iterable[Clip], transcripts: Transcripts, settings: AdaptationSettings | None
) -> System:
    """Return `system` adapted to `clip_source`. A clip whose entry in `transcripts` is None is recognised first."""
    if system.isolated_words or system.has_early_fusion:
        model_type = "isolated-word" if system.isolated_words else "early-fusion"
        raise InputError(f"an {model_type} model cannot be adapted; train it with the new speaker's clips")
    clips = []
    for clip in clip_source:
        clips.append(clip)
        if not clip.has_speech():
            raise InputError(f"{clip.name}: no speech detected; it cannot be used for adaptation")
        if sum(clip.duration for clip in clips) > MAX_ADAPTATION_SECONDS:
            limit = f"{MAX_ADAPTATION_SECONDS // 60} minutes"
            raise InputError(f"{clip.name}: the clips exceed the limit of {limit} in total; train a model instead")
    if _needs_video_stream(system):
        return _add_video_stream(system, clips, transcripts)

    clips = _synchronize_clips(system, clips)
    settings = settings or AdaptationSettings()
    is_gmm = all(isinstance(scorer, DiagonalGmm) for scorer in system.am.scorers.values())
    adapted_system = system
    previous_labels = np.zeros(0)
    for round_settings in [*RELABELING_SCHEDULE, settings] if is_gmm else [settings] * NEURAL_ROUND_COUNT:
        transcriber = Transcriber(adapted_system)
        aligned_clips = [_align_clip(transcriber, clip, words) for clip, words in zip(clips, transcripts, strict=True)]
        labels = np.concatenate([clip.alignment.labels for clip in aligned_clips])
        if not is_gmm and np.array_equal(labels, previous_labels):
            break
        previous_labels = labels
        adapted_system = adapt_system(system, aligned_clips, round_settings)
    return adapted_system


def get_adaptation_front_ends(system: System) -> dict[StreamName, FrontEnd]:
    """Return the front ends with which to read the clips that `system` is adapted to."""
    if not _needs_video_stream(system):
        return system.front_ends
    source = replace(build_default_front_ends()["video"].source, extractor=LipShape())
    return {**system.front_ends, "video": FrontEnd(source)}


def _needs_video_stream(system: System) -> bool:
    """Adaptation adds a video stream to a pretrained audio-only model."""
    return "video" not in system.front_ends and isinstance(system.am.scorers["audio"], Head)


def _add_video_stream(system: System, clips: Sequence[Clip], transcripts: Transcripts) -> System:
    transcriber = Transcriber(system)
    aligned_clips = []
    for clip, words in zip(clips, transcripts, strict=True):
        if clip.missing_streams:
            log.warning("%s: skipped because %s", clip.name, ", and ".join(clip.missing_streams.values()))
            continue
        clip = clip.delay_video(find_clip_offset(system, clip))
        alignment = _align_clip(transcriber, clip.select_stream("audio"), words).alignment
        aligned_clips.append(AlignedClip(clip.raw_features, {"video": clip.get_signal("video")}, alignment))
    if not aligned_clips:
        raise InputError("no clip shows a speaking mouth with audio; adapting this model only adds a video stream")
    return train_video_stream(system, get_adaptation_front_ends(system)["video"].source, aligned_clips)


def _synchronize_clips(system: System, clips: list[Clip]) -> list[Clip]:
    clips = synchronize_speaker_clips(system, clips)
    for clip in clips:
        for note in clip.notes:
            log.warning("%s", note)
        if clip.offset and clip.needs_offset:
            log.warning("%s", format_offset_note(clip.name, clip.offset))
    return clips


def _align_clip(transcriber: Transcriber, clip: Clip, words: Sequence[str] | None) -> AlignedClip:
    system = transcriber.system
    raw_features = select_audio_if_clean(clip.raw_features)  # video differs more between speakers
    if words is None:
        # Without a pretrained encoder, recognising a new voice needs the video as well.
        recognized_clip = replace(clip, raw_features=raw_features) if system.has_encoder else clip
        words = [word.text for word in transcriber.transcribe(recognized_clip, 1).words]
    features = system.apply_front_ends(raw_features)
    try:
        alignment = compute_forced_alignment(extend_lexicon(system, words)[0], words, features)
    except InputError as error:
        raise InputError(f"{clip.name}: {error}") from None
    if alignment is None:
        raise InputError(f"{clip.name}: alignment failed; it is too short for its transcript, or does not match it")
    return AlignedClip(clip.raw_features, {stream: clip.get_signal(stream) for stream in clip.raw_features}, alignment)
