"""Reading a media file, or arrays, into each stream's raw features."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from speechread.errors import InputError
from speechread.features.audio.mfcc import Mfcc
from speechread.features.extractors import Extractor
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.vad import ACTIVITY_THRESHOLD, SPEECH_THRESHOLD, detect_audio_speech, detect_video_speech
from speechread.features.video.active_speaker import crop_active_speaker
from speechread.features.video.crops import MouthSettings
from speechread.features.video.dct import Dct
from speechread.features.video.mouth_finder import MouthFinder, extract_colour_crops
from speechread.features.video.mouth_model import MouthModel, load_default_mouth_model
from speechread.io.datadir import StreamName, Utterance
from speechread.io.media.audio import read_audio
from speechread.io.media.limits import check_duration, check_frame_size
from speechread.io.media.probe import probe_media
from speechread.io.media.samples import resample_audio, to_mono
from speechread.io.media.video import TimedFrame, read_frames
from speechread.recognition.clip import Clip

MAX_BUFFERED_FRAME_BYTES = 1 << 27  # of frames from an iterator; with more, only the largest face is followed
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Arrays:
    """A clip in memory. Either stream may be omitted.

    samples: [samples] or [samples, channels], floats up to 1 or integers at their type's full scale.
    frames: uint8 [frames, height, width] grey or [frames, height, width, 3] RGB, or any iterable of such images.
    """

    samples: np.ndarray | None = None
    sample_rate: float = 16000
    frames: Iterable[np.ndarray] | None = None
    frame_rate: float = 25.0


Media = str | Path | Arrays | Utterance


def build_default_front_ends() -> dict[StreamName, FrontEnd]:
    """Return front ends for reading a clip's audio and mouth without a model."""
    mfcc = Mfcc()
    dct = Dct()
    mouth_model = load_default_mouth_model().to_arrays()
    return {
        "audio": FrontEnd(FeatureSource(mfcc.frame_shift, mfcc.num_ceps, mfcc)),
        "video": FrontEnd(FeatureSource(dct.frame_shift, dct.dct_size**2, dct, MouthSettings(), mouth_model)),
    }


class ClipReader:
    def __init__(self, front_ends: Mapping[StreamName, FrontEnd]) -> None:
        self._sources = {stream: front_end.source for stream, front_end in front_ends.items()}
        self._mouth_finder: MouthFinder | None = None

    def read(self, media: Media, streams: Iterable[StreamName], audio_track: int | None = None) -> Clip:
        """Read `streams` of `media`. Without `audio_track`, use the default track, or else the first with speech."""
        tracks: Sequence[int] = (1,)
        if isinstance(media, Arrays):
            clip = Clip("the arrays")
            has_streams = {"audio": media.samples is not None, "video": media.frames is not None}
        elif isinstance(media, Utterance):
            clip = Clip(media.id)
            has_streams = {"audio": media.audio is not None, "video": media.video is not None}
        else:
            media = Path(media)
            info = probe_media(media)
            clip = Clip(str(media))
            has_streams = {"audio": info.has_audio, "video": info.has_video}
            tracks = info.audio_tracks
        if audio_track is not None and audio_track not in tracks:
            raise InputError(f"{clip.name}: has no audio track {audio_track}; it has {len(tracks)}, counted from 1")
        for stream in streams:
            extractor = self._sources[stream].extractor
            if extractor is None:
                clip.missing_streams[stream] = f"the model uses ready-made {stream} features, which need `decode`"
            elif not has_streams[stream]:
                clip.missing_streams[stream] = f"there is no {stream} track"
            elif stream == "audio":
                self._read_audio(clip, media, extractor, [audio_track] if audio_track else tracks)
            else:
                self._read_video(clip, media, extractor)
            if stream in clip.raw_features:
                clip.frame_shifts[stream] = self._sources[stream].frame_shift
        return clip

    def _read_audio(
        self, clip: Clip, media: Path | Arrays | Utterance, extractor: Extractor, tracks: Sequence[int]
    ) -> None:
        rate = extractor.sample_rate
        samples = _read_samples(media, rate, tracks[0])
        probabilities = detect_audio_speech(samples, rate)
        for track in tracks[1:] if probabilities.max(initial=0) <= SPEECH_THRESHOLD else ():
            track_samples = _read_samples(media, rate, track)
            if (track_probabilities := detect_audio_speech(track_samples, rate)).max(initial=0) > SPEECH_THRESHOLD:
                samples = track_samples
                probabilities = track_probabilities
                clip.notes = (f"{clip.name}: audio track {tracks[0]} contains no speech; using track {track}",)
                break
        clip.vad_probabilities["audio"] = probabilities
        clip.audio = (samples, rate)
        clip.duration = max(clip.duration, len(samples) / rate)
        features = extractor.extract_features(samples)
        if features and probabilities.max(initial=0) > ACTIVITY_THRESHOLD:
            clip.raw_features["audio"] = features
        else:
            clip.has_silent_stream = True
            clip.missing_streams["audio"] = "the audio contains no speech" if features else "the audio is muted"

    def _read_video(self, clip: Clip, media: Path | Arrays | Utterance, extractor: Extractor) -> None:
        source = self._sources["video"]
        if self._mouth_finder is None:
            self._mouth_finder = MouthFinder(source.mouth_settings, MouthModel(source.mouth_model or {}))
        if isinstance(media, Arrays) and isinstance(media.frames, Iterator):
            capacity = math.inf if extractor.colour else MAX_BUFFERED_FRAME_BYTES
            media = replace(media, frames=_buffer_frames(media.frames, capacity))
        start_time = open_video_frames(media)[1]
        clip.crops = crop_active_speaker(self._mouth_finder, lambda: open_video_frames(media)[0], start_time)
        if extractor.colour:
            colour_frames = open_video_frames(media, colour=True)[0]
            clip.colour_crops = extract_colour_crops(clip.crops, colour_frames, self._mouth_finder.settings)
        clip.duration = max(clip.duration, float(clip.crops.times.max(initial=0)) + source.frame_shift)
        clip.video_extractor = extractor
        features = extractor.extract_features(clip.get_signal("video"))
        clip.vad_probabilities["video"] = detect_video_speech(clip.crops)
        if features and clip.vad_probabilities["video"].max() > ACTIVITY_THRESHOLD:
            clip.raw_features["video"] = features
        else:
            clip.has_silent_stream |= features is not None
            clip.missing_streams["video"] = "the lips do not move" if features else "no mouth is in view"


def _read_samples(media: Path | Arrays | Utterance, rate: int, track: int) -> np.ndarray:
    if isinstance(media, Path):
        return read_audio(media, rate, track=track)
    if isinstance(media, Utterance):
        return read_audio(media.audio or "", rate, media.start, media.end)
    samples = np.asarray(media.samples)
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and samples.shape[1] > 64) or media.sample_rate <= 0:
        raise InputError(f"expected [samples] or [samples, channels] and a rate > 0, got {samples.shape}")
    check_duration("the arrays", len(samples) / media.sample_rate)
    return resample_audio(to_mono(samples), media.sample_rate, rate)


def open_video_frames(media: Media, colour: bool = False) -> tuple[Iterable[TimedFrame], float]:
    """Return the frames of `media`, and the time on their clock at which the clip starts."""
    if isinstance(media, Utterance):
        start, end = media.video_span
        return read_frames(media.video or "", max(start, 0), end, colour), start
    return _iter_array_frames(media, colour) if isinstance(media, Arrays) else read_frames(media, colour=colour), 0.0


def _buffer_frames(frames: Iterator[np.ndarray], capacity: float) -> Iterable[np.ndarray]:
    """Return `frames` as a list, which can be read again, if they fit in `capacity` bytes, or else as an iterator."""
    buffer = []
    for frame in frames:
        buffer.append(np.array(frame))
        if (capacity := capacity - buffer[-1].nbytes) < 0:
            return chain(buffer, frames)
    return buffer


def _iter_array_frames(arrays: Arrays, colour: bool) -> Iterable[TimedFrame]:
    for index, image in enumerate(map(np.asarray, () if arrays.frames is None else arrays.frames)):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)) or arrays.frame_rate <= 0:
            raise InputError(f"expected uint8 grey or RGB frames and a rate > 0, got {image.dtype} {image.shape}")
        check_frame_size("the arrays", image.shape[1], image.shape[0])
        check_duration("the arrays", index / arrays.frame_rate)
        if colour != (image.ndim == 3):
            image = np.dstack([image] * 3) if colour else np.rint(image @ _LUMA_WEIGHTS).astype(np.uint8)
        yield TimedFrame(index / arrays.frame_rate, image)
