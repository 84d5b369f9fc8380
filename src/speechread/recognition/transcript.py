"""The results of recognition and alignment."""

from dataclasses import dataclass
from typing import NamedTuple

from speechread.decode.av_sync import AvSyncDecision
from speechread.io.datadir import StreamName


@dataclass(frozen=True)
class Span:
    """A word or a phone, in seconds from the start of the clip."""

    text: str
    start: float
    end: float
    confidence: float = 1.0

    @property
    def is_spoken(self) -> bool:
        """False for a transcript's word that `align` did not find, which has no duration."""
        return self.end > self.start


@dataclass(frozen=True)
class Transcript:
    words: tuple[Span, ...] = ()
    phones: tuple[Span, ...] = ()
    lip_phones: tuple[Span, ...] = ()  # from `align`: the phones as timed from the video alone
    alternatives: tuple[tuple[str, float], ...] = ()  # distinct word strings and their probabilities, best first
    duration: float = 0.0
    streams: tuple[StreamName, ...] = ()  # those that were used
    notes: tuple[str, ...] = ()  # such as why a stream was not used
    offset: float = 0.0  # seconds by which the video was delayed, to synchronise it with the audio
    is_complete: bool = True  # false if the last sentence is broken off before the grammar allows it to end
    spoken_words: tuple[Span, ...] = ()  # from `align`: the words as they were read aloud, such as "ten" for "10"

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    def __str__(self) -> str:
        return self.text


class RecognizedSentence(NamedTuple):
    transcript: Transcript
    sync: AvSyncDecision
