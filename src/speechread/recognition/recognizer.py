"""The Python API of a trained system: media in, timed words out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from speechread.errors import InputError
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.io.serialization import write_model
from speechread.io.transcripts import read_transcript, remove_annotations
from speechread.lang.lexicon_extension import LexiconExtender
from speechread.model.model_file import read_model
from speechread.model.system import MODE_STREAMS, StreamMode, System
from speechread.recognition.clip import Clip
from speechread.recognition.clip_reader import Arrays, ClipReader, Media, build_default_front_ends, open_video_frames
from speechread.recognition.english_model import ENGLISH_MODEL_PATH
from speechread.recognition.forced_alignment import align_transcript
from speechread.recognition.graph_cache import replace_language_model
from speechread.recognition.rejection import build_confidence_warnings
from speechread.recognition.synchronization import add_sync_results, synchronize_whole_clip
from speechread.recognition.transcriber import Transcriber
from speechread.recognition.transcript import Transcript

if TYPE_CHECKING:
    from speechread.adapt.speaker_adaptation import AdaptationSettings

Text = str | Path | Sequence[str]  # a transcript, its file, or its words


class Recognizer:
    """Recognises and aligns clips, given as paths or as `Arrays`. Bad input raises `InputError`.

    `offset` is the seconds by which the video starts after the audio, and `audio_track` counts a file's audio tracks
    from 1. Both are detected by default.
    """

    def __init__(self, system: System) -> None:
        self.system = system
        self._reader = ClipReader(system.front_ends)
        self._transcriber = Transcriber(system)

    @classmethod
    def load(
        cls,
        path: str | Path | None = None,
        needs_graph: bool = True,
        *,
        grammar: str | Path | None = None,
        lm: str | Path | None = None,
        lexicon: str | Path | None = None,
    ) -> Recognizer:
        """Load a finished model, such as a recipe's exp/final.model, or by default the ready English model.

        A grammar or an ARPA model replaces its graph, and a lexicon adds or replaces pronunciations.
        A model without a graph, as the ready one is, can only align.
        """
        system = read_model(Path(path or ENGLISH_MODEL_PATH), System)
        if grammar or lm or lexicon:
            system = replace_language_model(system, *(Path(file) if file else None for file in (grammar, lm, lexicon)))
        if needs_graph and system.graph is None:
            if not path or lexicon:
                subject = "with a lexicon" if path else "without a model"
                raise InputError(f"{subject}, recognition needs a grammar or an lm")
            raise InputError(f"{path}: has no decoding graph; make-final-model adds one, or pass a grammar or an lm")
        return cls(system)

    def transcribe(
        self,
        media: Media,
        streams: StreamMode | None = None,
        n_best: int = 1,
        offset: float | None = None,
        audio_track: int | None = None,
    ) -> Transcript:
        """Return the words of `media` with times and confidences. By default, use every stream that is available."""
        return self.transcribe_clip(self.read_clip(media, streams, offset, audio_track), n_best)

    def transcribe_clip(self, clip: Clip, n_best: int = 1) -> Transcript:
        if n_best < 1:
            raise InputError(f"n_best must be >= 1, got {n_best}")
        if not clip.has_speech():
            return Transcript(duration=round(clip.duration, 4), notes=build_confidence_warnings(self.system, clip, []))
        transcript = self._transcriber.transcribe(clip, n_best)
        if not transcript.words:
            return replace(transcript, duration=round(clip.duration, 4), notes=(*clip.notes, *transcript.notes))
        return _add_clip_details(transcript, clip)

    def align(
        self,
        media: Media,
        text: Text,
        streams: StreamMode | None = None,
        offset: float | None = None,
        audio_track: int | None = None,
    ) -> Transcript:
        """Return the times of the words and phones of `text` in `media`, and of the phones from the video alone."""
        return self.align_clip(self.read_clip(media, streams, offset, audio_track), text)

    def align_clip(self, clip: Clip, text: Text) -> Transcript:
        if not (tokens := LexiconExtender(self.system.lang).tokenize(_read_speech(text))):
            raise InputError(f"{clip.name}: the transcript has no words")
        if not clip.has_speech():
            raise InputError(f"{clip.name}: no speech detected; it cannot be aligned")
        clip = synchronize_whole_clip(self.system, clip).mask_dropouts()
        if not self.system.isolated_words:
            clip = replace(clip, audio=None)  # in a long recording the samples take most of the memory
        aligned = align_transcript(self.system, clip, tokens)
        synced = add_sync_results(aligned, clip)
        return _add_clip_details(replace(synced, notes=(*synced.notes, *aligned.notes)), clip)

    def preview(
        self,
        media: Media,
        output: str | Path,
        text: Text | None = None,
        streams: StreamMode | None = None,
    ) -> Transcript:
        """Write a video with the mouth's box and the words: those recognised, or else `text` aligned."""
        from speechread.recognition.preview import check_preview_suffix, write_preview

        check_preview_suffix(output := Path(output))
        if isinstance(media, str | Path) and Path(media).resolve() == output.resolve():
            raise InputError(f"{output}: is the clip itself; give the preview another name")
        if isinstance(media, Arrays) and isinstance(media.frames, Iterator):
            media = replace(media, frames=list(media.frames))  # they are read twice
        clip = self.read_clip(media, streams)
        transcript = self.transcribe_clip(clip) if text is None else self.align_clip(clip, text)
        unused_streams = [stream for stream in STREAM_NAMES if stream not in self.resolve_streams(streams)]
        remaining_clip = ClipReader(build_default_front_ends() | self.system.front_ends).read(media, unused_streams)
        preview_transcript = replace(transcript, duration=max(transcript.duration, remaining_clip.duration))
        crops = clip.crops or remaining_clip.crops
        frames = open_video_frames(media)[0] if crops else ()
        write_preview(output, preview_transcript, frames, crops, clip.audio or remaining_clip.audio)
        return transcript

    def adapt(
        self,
        clips: Sequence[Media],
        texts: Sequence[Text | None] | None = None,
        settings: AdaptationSettings | None = None,
        offset: float | None = None,
        audio_track: int | None = None,
    ) -> Recognizer:
        """Return a recogniser adapted to the speaker of `clips`. A clip whose text is None is recognised first."""
        from speechread.recognition.clip_adaptation import adapt_to_clips, get_adaptation_front_ends

        if not len(clips):
            raise InputError("clips is empty; adaptation needs at least one clip")
        if texts and len(texts) != len(clips):
            raise InputError(f"texts has {len(texts)} entries; expected one for each of the {len(clips)} clips")
        words = [None if text is None else self._parse_words(text) for text in texts or [None] * len(clips)]
        front_ends = get_adaptation_front_ends(self.system)
        reader = ClipReader(front_ends)
        source = (_read_clip(reader, list(front_ends), media, offset, audio_track) for media in clips)
        return Recognizer(adapt_to_clips(self.system, source, words, settings))

    def save(self, path: str | Path) -> None:
        write_model(Path(path), self.system)

    def read_clip(
        self,
        media: Media,
        streams: StreamMode | None = None,
        offset: float | None = None,
        audio_track: int | None = None,
    ) -> Clip:
        """Decode a clip and find its mouth."""
        return _read_clip(self._reader, self.resolve_streams(streams), media, offset, audio_track)

    def resolve_streams(self, mode: StreamMode | None = None) -> Sequence[StreamName]:
        """Return the streams of `mode`, by default the model's. An encoder that one of them needs is fetched now."""
        if mode is not None and mode not in MODE_STREAMS:
            raise InputError(f"streams must be av, audio or video, got '{mode}'")
        streams = MODE_STREAMS[mode] if mode else list(self.system.front_ends)
        for stream in streams:
            if stream not in self.system.front_ends:
                raise InputError(f"streams={mode}: the model was not trained on {stream}")
        self.system.validate_mode(mode or "av")
        for extractor in filter(None, (self.system.front_ends[stream].source.extractor for stream in streams)):
            extractor.check_available()
        return streams

    def _parse_words(self, text: Text) -> Sequence[str]:
        speech = _read_speech(text)
        return LexiconExtender(self.system.lang).normalize_transcript(speech) if isinstance(speech, str) else speech


def _read_speech(text: Text) -> str | Sequence[str]:
    if isinstance(text, Path):
        return read_transcript(text, keep_parentheses=True)
    return remove_annotations(text, keep_parentheses=True) if isinstance(text, str) else text


def _read_clip(
    reader: ClipReader, streams: Sequence[StreamName], media: Media, offset: float | None, audio_track: int | None
) -> Clip:
    if offset is not None and not math.isfinite(offset):
        raise InputError(f"offset must be a finite number of seconds, got {offset}")
    clip = reader.read(media, streams, audio_track)
    if not clip.raw_features and not clip.has_silent_stream:
        raise InputError(f"{clip.name}: {', and '.join(clip.missing_streams.values())}")
    return clip if offset is None else replace(clip.delay_video(offset), has_explicit_offset=True)


def _add_clip_details(transcript: Transcript, clip: Clip) -> Transcript:
    used_streams = tuple(clip.raw_features)
    notes = [f"{clip.name}: {reason}; using the {used_streams[0]} alone" for reason in clip.missing_streams.values()]
    duration = max([clip.duration, *(phone.end for phone in (*transcript.phones[-1:], *transcript.lip_phones[-1:]))])
    return replace(transcript, duration=round(duration, 4), notes=(*clip.notes, *notes, *transcript.notes))
