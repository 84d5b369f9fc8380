"""Transcripts as text, JSON, CTM, SubRip and WebVTT subtitles, and Praat TextGrids."""

import html
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import NamedTuple

from speechread.io.text import normalize_words
from speechread.recognition.subtitles import build_cues
from speechread.recognition.transcript import Span, Transcript


def render_text(name: str, transcript: Transcript) -> str:
    return f"{name}\t{transcript.text}\n"


def render_json(name: str, transcript: Transcript) -> str:
    """Return one line, so that several files make JSON Lines."""
    record = {"file": name, "text": transcript.text, **asdict(transcript)}
    record["alternatives"] = [{"text": text, "probability": round(value, 4)} for text, value in transcript.alternatives]
    return json.dumps(record, ensure_ascii=False) + "\n"


def assign_recording_ids(names: Sequence[str]) -> dict[str, str]:
    """Return an id for each file in `names`: its stem, with enough directories to make it unique, as in anna-hello."""
    paths = {name: Path(os.path.abspath(name)) for name in names}  # noqa: PTH100 (a link keeps its own name)
    paths_by_stem = defaultdict(list)
    for path in dict.fromkeys(paths.values()):
        paths_by_stem[path.stem].append(path)
    ids: dict[Path, str] = {}
    used_ids = set()
    for stem, group in sorted(paths_by_stem.items(), key=lambda item: len(item[1])):
        common_directory = os.path.commonpath([path.parent for path in group])
        directory_counts = Counter(path.parent for path in group)
        for path in group:
            file_name = path.name if directory_counts[path.parent] > 1 else stem
            base_id = re.sub(r"\s", "_", "-".join([*path.parent.relative_to(common_directory).parts, file_name]))
            candidates = (f"{base_id}-{index}" if index > 1 else base_id for index in count(1))
            ids[path] = next(key for key in candidates if key not in used_ids)
            used_ids.add(ids[path])
    return {name: ids[path] for name, path in paths.items()}


def render_ctm(recording: str, transcript: Transcript) -> str:
    lines = []
    for word in transcript.words:
        text = "".join(word.text.split())  # a word may include punctuation that is set off by a space
        lines.append(f"{recording} 1 {word.start:.2f} {word.end - word.start:.2f} {text} {word.confidence:.2f}\n")
    return "".join(lines)


def render_srt(_: str, transcript: Transcript) -> str:
    return "".join(
        f"{index}\n{times}\n{text}\n\n" for index, (times, text) in enumerate(_iter_cues(transcript, ","), 1)
    )


def render_vtt(_: str, transcript: Transcript) -> str:
    blocks = (f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _iter_cues(transcript, "."))
    return "WEBVTT\n\n" + "".join(blocks)


def _iter_cues(transcript: Transcript, decimal_mark: str) -> Iterator[tuple[str, str]]:
    """Yield the line of times and the text of each subtitle."""

    def format_timestamp(seconds: float) -> str:
        minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{decimal_mark}{milliseconds % 1000:03}"

    for cue in build_cues(transcript.words, transcript.duration):
        yield f"{format_timestamp(cue.start)} --> {format_timestamp(cue.end)}", "\n".join(cue.lines)


def render_textgrid(_: str, transcript: Transcript) -> str:
    tiers = {"words": transcript.words, "phones": transcript.phones}
    if transcript.lip_phones:
        tiers["lips"] = transcript.lip_phones
    written_words = normalize_words(" ".join(word.text for word in transcript.words if word.is_spoken))
    if transcript.spoken_words and written_words != [word.text for word in transcript.spoken_words]:
        tiers["spoken"] = transcript.spoken_words
    limits = ["xmin = 0", f"xmax = {transcript.duration}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *limits, "tiers? <exists>"]
    lines += [f"size = {len(tiers)}", "item []:"]
    for item_index, (name, spans) in enumerate(tiers.items(), 1):
        intervals = list(_fill_gaps(spans, transcript.duration))
        heading = ['class = "IntervalTier"', f'name = "{name}"', *limits, f"intervals: size = {len(intervals)}"]
        lines += [f"    item [{item_index}]:", *(" " * 8 + line for line in heading)]
        for index, span in enumerate(intervals, 1):
            fields = [f"xmin = {span.start}", f"xmax = {span.end}", 'text = "{}"'.format(span.text.replace('"', '""'))]
            lines += [f"        intervals [{index}]:", *(" " * 12 + line for line in fields)]
    return "\n".join(lines) + "\n"


def _fill_gaps(spans: Sequence[Span], duration: float) -> Iterator[Span]:
    """Praat requires the intervals of a tier to cover the whole duration without overlap."""
    covered_until = 0.0
    for span in (span for span in spans if span.is_spoken):
        if span.start > covered_until:
            yield Span("", covered_until, span.start)
        if span.end > covered_until:
            yield Span(span.text, max(span.start, covered_until), span.end)
            covered_until = span.end
    if covered_until < duration:
        yield Span("", covered_until, duration)


class OutputFormat(NamedTuple):
    render: Callable[[str, Transcript], str]  # from the file's name, or for CTM its id, and its transcript
    suffix: str
    is_concatenable: bool  # concatenated results form one valid file


FORMATS = {
    "text": OutputFormat(render_text, ".txt", True),
    "json": OutputFormat(render_json, ".json", True),
    "ctm": OutputFormat(render_ctm, ".ctm", True),
    "srt": OutputFormat(render_srt, ".srt", False),
    "vtt": OutputFormat(render_vtt, ".vtt", False),
    "textgrid": OutputFormat(render_textgrid, ".TextGrid", False),
}
