"""Limits on a recording's duration and frame size."""

from speechread.errors import InputError

MAX_DURATION_HOURS = 4
MAX_FRAME_PIXELS = 8192 * 8192
MAX_PIPE_BYTES = 2**31
MAX_OVERSHOOT_SECONDS = 0.5  # by which a segment may end after its recording, as in Kaldi's extract-segments


class SegmentOutOfRangeError(InputError):
    """A segment extends past its recording, so its transcript has words that the recording lacks."""


def check_duration(name: object, seconds: float) -> None:
    if seconds > MAX_DURATION_HOURS * 3600:
        raise InputError(f"{name}: longer than the limit of {MAX_DURATION_HOURS} hours; split it")


def check_frame_size(name: object, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise InputError(f"{name}: {width}x{height} exceeds the limit of {MAX_FRAME_PIXELS // 10**6} megapixels")
