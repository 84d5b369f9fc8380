"""Forced alignment of a clip with a known transcript."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from statistics import fmean

import numpy as np

from speechread.decode.confidence import AlignmentScorer, AlignmentScores, compute_isolated_word_posteriors
from speechread.decode.decoder import Decoder
from speechread.decode.partial_alignment import PartialAligner
from speechread.errors import InputError, format_truncated_list
from speechread.features.transforms import Features
from speechread.features.vad import SPEECH_THRESHOLD
from speechread.io.datadir import StreamName
from speechread.lang.alignment_graph import Reading
from speechread.lang.lexicon_extension import LexiconExtender, Token
from speechread.model.calibration import CONFIDENCE_THRESHOLD, compute_confidences
from speechread.model.system import StreamMode, System, get_stream_mode
from speechread.recognition.clip import Clip
from speechread.recognition.segments import concatenate_segments, select_audio_if_clean
from speechread.recognition.transcript import Span, Transcript
from speechread.recognition.word_segmentation import WordSegmenter
from speechread.search.aligner import Aligner, UtteranceBatch
from speechread.search.alignment import Alignment
from speechread.search.isolated_words import build_isolated_word_graph
from speechread.search.unit_graph import build_transcript_unit_graph

MIN_MEAN_CONFIDENCE = 0.65  # the mean over the aligned words; a wrong transcript has some that fit by chance
MIN_UNTRANSCRIBED_SECONDS = 0.15  # less is not reported
MAX_QUOTED_WORDS = 4


def align_transcript(system: System, clip: Clip, tokens: Sequence[Token]) -> Transcript:
    """Return a word for each of `tokens`, and notes on what does not match."""
    candidate_words = [word for token in tokens for reading in token.readings for word in reading]
    system, guessed_words = extend_lexicon(system, candidate_words)
    readings = [token.select_readings(system.lang) for token in tokens]
    align_readings = _align_isolated if system.isolated_words else _align_connected
    try:
        system.lang.get_word_ids([word for words, *_ in readings for word in words])  # fail before a long search
        transcript, token_indexes = align_readings(system, clip, readings)
    except InputError as error:
        raise InputError(f"{clip.name}: {error}") from None
    if not transcript.phones and not token_indexes:
        raise InputError(f"{clip.name}: too short for the transcript, or does not fit it")
    words = tuple(_iter_token_spans(tokens, transcript.spoken_words, token_indexes))
    notes = [*_iter_word_warnings(words), *transcript.notes]
    if guessed_words := sorted({word.text for word in transcript.spoken_words}.intersection(guessed_words)):
        notes.insert(0, f"guessed the pronunciation of {format_truncated_list(guessed_words)}")
    return replace(transcript, words=words, notes=tuple(f"{clip.name}: {note}" for note in notes))


def extend_lexicon(system: System, words: Sequence[str]) -> tuple[System, list[str]]:
    """Return `system` with a lexicon that covers `words`, and the words whose pronunciation was guessed."""
    if system.isolated_words or not system.lang.find_oov_words(words):
        return system, []
    lang, guessed_words = LexiconExtender(system.lang).build_lang(words)
    return replace(system, lang=lang, graph=None), guessed_words


def _iter_token_spans(tokens: Sequence[Token], words: Sequence[Span], token_indexes: Sequence[int]) -> Iterator[Span]:
    """A token spans its `words`, with their mean confidence. One without any has no duration and the confidence 0, or
    is left out if it may be a note."""
    pairs = zip(token_indexes, words, strict=True)
    token_words = {index: [word for _, word in group] for index, group in groupby(pairs, itemgetter(0))}
    end = words[0].start if words else 0.0
    for index, token in enumerate(tokens):
        if spans := token_words.get(index):
            end = spans[-1].end
            yield Span(token.text, spans[0].start, end, round(fmean(span.confidence for span in spans), 4))
        elif all(token.readings):
            yield Span(token.text, end, end, 0.0)


def _iter_word_warnings(words: Sequence[Span]) -> Iterator[str]:
    spoken_words = [word for word in words if word.is_spoken]
    if not spoken_words or fmean(word.confidence for word in spoken_words) < MIN_MEAN_CONFIDENCE:
        yield "the transcript does not fit the speech"
    elif rejected := [word for word in spoken_words if word.confidence < CONFIDENCE_THRESHOLD]:
        word_list = format_truncated_list([f"{word.text} ({word.start:.1f} s)" for word in rejected])
        yield f"words that do not fit the speech: {word_list}"
    if runs := [list(run) for is_spoken, run in groupby(words, lambda word: word.is_spoken) if not is_spoken]:
        yield f"text that does not fit the speech, and gets no time: {format_truncated_list([*map(_quote_run, runs)])}"


def _quote_run(words: Sequence[Span]) -> str:
    text = " ".join(word.text for word in words[:MAX_QUOTED_WORDS])
    return f"'{text} ...' ({len(words)} words)" if len(words) > MAX_QUOTED_WORDS else f"'{text}'"


def _align_connected(system: System, clip: Clip, readings: Sequence[Sequence[Reading]]) -> tuple[Transcript, list[int]]:
    """Return a transcript with `spoken_words`, and for each of them the index of its token in `readings`."""
    all_features, times = concatenate_segments(system, clip, clip.find_search_intervals())
    if not (features := select_audio_if_clean(all_features)):
        return Transcript(), []
    has_voice = clip.get_speech_probabilities(times, features) > SPEECH_THRESHOLD
    scorer = AlignmentScorer(system)
    spoken_words: list[Span] = []
    phones: list[Span] = []
    lip_phones: list[Span] = []
    token_indexes = []
    is_untranscribed = np.zeros(len(times), bool)
    for frames, window in PartialAligner(system, scorer, readings).iter_windows(features, has_voice):
        words = [label.word for label in window.labels]
        timed = _score_spans(system, scorer, get_stream_mode(features), window.scores, times[frames], words)
        spoken_words += timed.words
        phones += timed.phones
        token_indexes += [label.token_index for label in window.labels]
        is_untranscribed[frames] = window.is_untranscribed
        if words and "video" in all_features:
            values, confidence = all_features["video"].select_frames(frames)
            video: dict[StreamName, Features] = {"video": Features(values, confidence * ~window.is_untranscribed)}
            if alignment := compute_forced_alignment(system, words, video):
                scores = scorer.score_alignment(scorer.score_features(video), alignment)
                lip_phones += _score_spans(system, scorer, "video", scores, times[frames], words).phones
    gaps = format_truncated_list(list(_iter_gaps(times[is_untranscribed], spoken_words, system.frame_shift)))
    notes = (f"speech that the transcript lacks, at {gaps} s",) if gaps else ()
    transcript = Transcript(phones=tuple(phones), lip_phones=tuple(lip_phones), spoken_words=tuple(spoken_words))
    return replace(transcript, notes=notes), token_indexes


def _score_spans(
    system: System,
    scorer: AlignmentScorer,
    mode: StreamMode,
    scores: AlignmentScores,
    times: np.ndarray,
    words: Sequence[str],
) -> Transcript:
    """Return the timed words and phones of `scores`, both with confidences."""
    weights = system.get_calibration(mode).alignment_weights
    confidences = compute_confidences(scorer.compute_confidence_features(scores), weights)
    transcript = build_timed_transcript(system, scores.alignment, times, words, confidences)
    segments = scores.alignment.get_phone_segments()
    phone_features = scorer.compute_span_features(scores, np.c_[segments.starts, segments.ends])
    confidences = compute_confidences(phone_features, weights)
    phones = (replace(phone, confidence=value) for phone, value in zip(transcript.phones, confidences, strict=True))
    return replace(transcript, phones=tuple(phones))


def _iter_gaps(times: np.ndarray, words: Sequence[Span], frame_shift: float) -> Iterator[str]:
    """Yield the start and end of each group of the untranscribed frames at `times` that none of `words` interrupts."""
    word_counts = np.searchsorted([word.start for word in words], times)
    for group in np.split(times, np.flatnonzero(np.diff(word_counts)) + 1):
        if len(group) * frame_shift >= MIN_UNTRANSCRIBED_SECONDS:
            yield f"{group[0]:.1f}-{group[-1] + frame_shift:.1f}"


def _align_isolated(system: System, clip: Clip, readings: Sequence[Sequence[Reading]]) -> tuple[Transcript, list[int]]:
    """Like `_align_connected`, for each token's first reading. A word's confidence is its posterior among all words."""
    words = [word for words, *_ in readings for word in words]
    segmenter = WordSegmenter(system)
    times = segmenter.find_word_intervals(clip, build_transcript_unit_graph(system.lang, [words]))
    if len(times) != len(words):
        return Transcript(), []
    decoder = Decoder(replace(system, graph=build_isolated_word_graph(system.lang)), get_stream_mode(system.front_ends))
    searches = decoder.create_searches()
    spans = []
    for word, (start, end) in zip(words, times, strict=True):
        raw_features = segmenter.extract_segment(clip, start, end).raw_features
        posterior = 0.0
        if raw_features:
            utterance = decoder.score_raw_features(raw_features, searches)
            posterior = float(compute_isolated_word_posteriors(decoder, utterance)[system.lang.get_word_id(word)])
        spans.append(Span(word, round(start, 4), round(end, 4), round(posterior, 4)))
    return Transcript(spoken_words=tuple(spans)), [index for index, (words, *_) in enumerate(readings) for _ in words]


def compute_forced_alignment(
    system: System, words: Sequence[str], features: dict[StreamName, Features]
) -> Alignment | None:
    """Align `words` with `features`, which have passed the front ends. Return None if no path fits."""
    config = system.get_decoding_config(get_stream_mode(features))
    length = len(next(iter(features.values())).frames)
    utterance = UtteranceBatch(features, np.array([0, length]), build_transcript_unit_graph(system.lang, [words]))
    aligner = Aligner(system.am, config.search.beam, config.fusion, config.search.min_active)
    return aligner.align_utterances(utterance)[0]


def build_timed_transcript(
    system: System, alignment: Alignment, times: np.ndarray, words: Sequence[str], confidences: Sequence[float]
) -> Transcript:
    """Return the words and phones of `alignment`. `times` [frames] is each frame's time in the clip, in seconds.

    A word or phone that spans an omitted pause gets the times of its longer part.
    """

    def make_span(text: str, start_frame: int, end_frame: int, confidence: float = 1.0) -> Span:
        span_times = times[start_frame : max(end_frame, start_frame + 1)]
        parts = np.split(span_times, np.flatnonzero(np.diff(span_times) > 1.5 * system.frame_shift) + 1)
        span_times = max(parts, key=len)
        end_time = float(span_times[-1]) + system.frame_shift
        return Span(text, round(float(span_times[0]), 4), round(end_time, 4), confidence)

    word_rows = zip(words, alignment.get_word_spans(), confidences, strict=False)
    phone_rows = zip(*alignment.get_phone_segments(), strict=True)
    return Transcript(
        tuple(make_span(word, *frames, confidence) for word, frames, confidence in word_rows),
        tuple(make_span(system.lang.base_phones[phone], start, end) for start, end, phone, _ in phone_rows),
    )
