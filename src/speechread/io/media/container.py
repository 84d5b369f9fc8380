"""Opening a file with PyAV, and decoding one of its streams by timestamp."""

import io
import itertools
import logging
import stat
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import av
from av.container import InputContainer

from speechread.errors import InputError
from speechread.io.media.limits import MAX_FRAME_PIXELS, check_duration, check_frame_size

log = logging.getLogger(__name__)

MediaType = Literal["audio", "video"]

# FFmpeg would draw text files as video, and follow playlists to other files.
REJECTED_FORMATS = {"tty", "bin", "adf", "idf", "xbin", "concat", "hls", "dash", "imf", "sdp"}
# Seconds before the start to seek to, tried in turn: a seek may land late, and decoders need pre-roll.
SEEK_MARGINS = (0.3, 3.0, 30.0)
# In broadcast formats, a step between timestamps outside these bounds is a restart of the clock, as between
# concatenated files. A smaller step forwards is a gap in the recording, and later frames keep their times.
MIN_STEP_SECONDS = -0.5
MAX_STEP_SECONDS = 600.0
# The duration in these formats is the end time, even if the first timestamp is not 0.
END_TIME_DURATION_FORMATS = {"matroska,webm", "nut", "asf", "ogg"}
DTS_ONLY_FORMATS = {"avi", "asf"}  # they store no presentation timestamps
AAC_PRIMING_SAMPLES = 1024  # inserted by the encoder before the audio
TRUNCATION_TOLERANCE_SECONDS = 0.5  # an indexed stream that ends this much too early is truncated


@dataclass(frozen=True)
class InMemoryMedia:
    """The output of a wav.scp command, or a WAV file from an archive."""

    scp_entry: str
    content: bytes

    def __str__(self) -> str:
        return self.scp_entry


def get_file_size(path: Path) -> int:
    """Return the size of `path` in bytes. It must be a regular file and not empty."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path}: not a regular file")
    if not status.st_size:
        raise InputError(f"{path}: the file is empty")
    return status.st_size


def open_container(source: Path | InMemoryMedia) -> InputContainer:
    """Open a recording that is within the limits. A file name is never interpreted as a URL or a pattern."""
    if isinstance(source, Path):
        get_file_size(source)
    target = f"file:{source}" if isinstance(source, Path) else io.BytesIO(source.content)
    options = {"protocol_whitelist": "file", "pattern_type": "none"}
    try:
        container = av.open(target, "r", options=options)
    except av.FFmpegError as error:
        reason = (
            "the file is truncated" if isinstance(error, EOFError) else "not an audio, video or image file, or damaged"
        )
        raise InputError(f"{source}: {error.strerror if isinstance(error, PermissionError) else reason}") from None
    try:
        if container.format.name in REJECTED_FORMATS:
            raise InputError(f"{source}: text or a playlist, not a recording")
        check_duration(source, get_header_duration(container) or 0.0)
        video = find_stream(container, "video")
        if video is not None:
            check_frame_size(source, video.codec_context.width, video.codec_context.height)
    except InputError:
        container.close()
        raise
    return container


def list_tracks(container: InputContainer, media_type: MediaType) -> dict[int, Any]:
    """Return the decodable streams of `media_type` by track number (from 1), the default first. Skips cover art."""
    flags = av.stream.Disposition
    streams = enumerate(getattr(container.streams, media_type), 1)
    tracks = [
        (index, stream)
        for index, stream in streams
        if stream.codec_context and flags.attached_pic not in stream.disposition
    ]
    return dict(sorted(tracks, key=lambda track: flags.default not in track[1].disposition))


def find_stream(container: InputContainer, media_type: MediaType, track: int | None = None) -> Any:
    """Return the stream with the number `track`, or the default stream, or None if there is no such stream."""
    streams = list_tracks(container, media_type)
    return streams.get(track) if track else next(iter(streams.values()), None)


def get_header_duration(container: InputContainer) -> float | None:
    duration = container.duration or 0
    start = container.start_time or 0
    if container.format.name in END_TIME_DURATION_FORMATS and 0 < start < duration:
        duration -= start
    return duration / av.time_base if duration > 0 else None


def decode_timed_frames(
    source: Path | InMemoryMedia, media_type: MediaType, start: float, track: int | None = None
) -> Iterator[tuple[float, Any, Any]]:
    """Yield (time, frame, stream) for each decoded frame, from `start` or somewhat before it to the end."""
    for position in [start - margin for margin in SEEK_MARGINS if start > margin] + [0.0]:
        with open_container(source) as container:
            stream = find_stream(container, media_type, track)
            if stream is None:
                raise InputError(f"{source}: has no {media_type} track that can be read")
            stream.codec_context.thread_count = 1
            stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
            origin = _get_time_origin(container)
            if position and not _try_seek(container, stream, origin + position):
                continue
            frames = _assign_times(source, container, stream, origin)
            first_frame = next(frames, None)
            if first_frame and (not position or (first_frame[1].pts is not None and first_frame[0] <= start)):
                yield from itertools.chain([first_frame], frames)
                return
    raise InputError(f"{source}: damaged or truncated: none of its {media_type} can be decoded")


def _get_time_origin(container: InputContainer) -> float:
    """Return the start time of the earliest stream. AAC priming just before the first video frame does not count."""
    audio = find_stream(container, "audio")
    video = find_stream(container, "video")
    streams = [stream for stream in (audio, video) if stream is not None and stream.start_time is not None]
    starts = [float(stream.start_time * stream.time_base) for stream in streams]
    if len(starts) == 2 and audio.codec_context.name == "aac" and (rate := audio.codec_context.sample_rate):
        audio_start, video_start = starts
        if abs(audio_start + AAC_PRIMING_SAMPLES / rate - video_start) < 0.001:
            return video_start
    return min(starts, default=0.0)


def _try_seek(container: InputContainer, stream: Any, seconds: float) -> bool:
    try:
        container.seek(int(seconds / stream.time_base), stream=stream)
    except av.FFmpegError:
        return False
    return True


def _assign_times(
    source: Path | InMemoryMedia, container: InputContainer, stream: Any, origin: float
) -> Iterator[tuple[float, Any, Any]]:
    """Yield (time, frame, stream). A frame without a timestamp, or after a restart, follows the previous frame."""
    can_restart = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
    time_base = float(stream.time_base)
    frame_period = 1 / float(stream.guessed_rate or 25) if stream.type == "video" else None
    expected_time = None
    for timestamp, frame in _decode_packets(source, container, stream):
        time = (expected_time or 0.0) if timestamp is None else timestamp * time_base - origin
        if can_restart and expected_time is not None and not MIN_STEP_SECONDS < time - expected_time < MAX_STEP_SECONDS:
            if time > expected_time:
                message = "%s: the %s timestamps jump by %.0f s at %.1f s; later times do not include this gap"
                log.warning(message, source, stream.type, time - expected_time, expected_time)
            origin += time - expected_time
            time = expected_time
        check_duration(source, time)
        expected_time = time + (frame_period or frame.samples / frame.sample_rate)
        yield time, frame, stream
    duration = (stream.duration or 0) * time_base
    if expected_time is not None and stream.frames and duration > expected_time + TRUNCATION_TOLERANCE_SECONDS:
        log.warning("%s: truncated: its %s ends at %.1f of %.1f s", source, stream.type, expected_time, duration)


def _decode_packets(
    source: Path | InMemoryMedia, container: InputContainer, stream: Any
) -> Iterator[tuple[int | None, Any]]:
    """Yield (timestamp, frame), skipping damaged packets, until the end of the file or a demuxer error."""
    has_decoded = is_damaged = False
    uses_dts = stream.type == "video" and container.format.name in DTS_ONLY_FORMATS
    pending_dts: deque[int] = deque()  # of the packets whose frames the decoder delays for reordering
    try:
        for packet in container.demux(stream):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                is_damaged |= has_decoded  # before the first frame, decoders reject dependent packets
                continue
            has_decoded |= bool(frames)
            if uses_dts and packet.dts is not None:
                pending_dts = deque([*pending_dts, packet.dts], maxlen=stream.codec_context.reorder_depth + 1)
            for frame in frames:
                yield pending_dts.popleft() if pending_dts else frame.best_effort_timestamp, frame
    except av.FFmpegError:
        is_damaged = has_decoded
    if is_damaged:
        log.warning("%s: part of the %s is damaged and was skipped", source, stream.type)
