"""A media file's streams and duration, from its header."""

from dataclasses import dataclass, field
from pathlib import Path

from speechread.errors import InputError
from speechread.io.media import container, m2vts
from speechread.io.media.frame_sequences import is_npy_file, list_frame_files, open_frame_array


@dataclass(frozen=True)
class MediaInfo:
    has_audio: bool
    has_video: bool
    duration: float  # seconds
    audio_tracks: tuple[int, ...] = field(default=(1,), compare=False)  # their numbers, the default one first


def probe_media(path: str | Path) -> MediaInfo:
    """Describe a media file, a still image, or a directory or an array of frames."""
    path = Path(path)
    if path.is_dir():
        files, rate = list_frame_files(path)
        return MediaInfo(False, True, len(files) / rate)
    if is_npy_file(path):
        images, rate = open_frame_array(path)
        return MediaInfo(False, True, len(images) / rate)
    if m2vts.is_video_file(path):
        return MediaInfo(m2vts.find_audio_file(path) is not None, True, m2vts.count_frames(path) / m2vts.FRAME_RATE)
    if m2vts.is_audio_file(path):
        return MediaInfo(True, False, m2vts.count_samples(path) / m2vts.SAMPLE_RATE)
    with container.open_container(path) as media:
        audio_tracks = tuple(container.list_tracks(media, "audio"))
        has_audio = bool(audio_tracks)
        has_video = container.find_stream(media, "video") is not None
        duration = container.get_header_duration(media)
    if not has_audio and not has_video:
        raise InputError(f"{path}: has no audio or video that can be read")
    if duration is None:  # as in a browser's recording, whose header is written before its end is known
        frames = container.decode_timed_frames(path, "audio" if has_audio else "video", 0.0)
        duration = max(time + (frame.samples / frame.sample_rate if has_audio else 0) for time, frame, _ in frames)
    return MediaInfo(has_audio, has_video, duration, audio_tracks)
