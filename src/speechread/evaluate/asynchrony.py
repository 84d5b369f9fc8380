"""How far the video leads the audio in each phone: in states of a product HMM, or in milliseconds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from speechread.acoustic.tree import WORD_START_BIT
from speechread.errors import InputError
from speechread.io.archive import read_array, read_scp
from speechread.lang.lang import Lang
from speechread.model.model_file import read_system
from speechread.model.system import System
from speechread.pipeline.staleness import StalenessChecker
from speechread.search.alignment import Alignment

ALL_PHONES_LABEL = "all"  # the first row, over every speech phone
STATE_LEAD_COLUMNS = ("phone", "frames", "lead_states", "lips_ahead", "sound_ahead")
ONSET_LEAD_COLUMNS = ("phone", "tokens", "lead_ms", "median_ms", "sd_ms")
AsynchronyRow = dict[str, str | float]


def measure_asynchrony(ali_directory: Path, video_ali_directory: Path | None = None) -> str:
    """Return a TSV table of the video's lead in each phone.

    `ali_directory` alone holds a product model's alignments. With `video_ali_directory`, it holds the audio's.
    """
    StalenessChecker().check_up_to_date(path / "ali.scp" for path in (ali_directory, video_ali_directory) if path)
    entries = read_scp(ali_directory / "ali.scp")
    system = read_system(ali_directory)
    if video_ali_directory:
        video_system = read_system(video_ali_directory)
        for path, model, stream in ((ali_directory, system, "audio"), (video_ali_directory, video_system, "video")):
            if model.am.streams != [stream]:
                raise InputError(f"{path}: expected the alignments of a model of the {stream} stream alone")
        rows = compute_onset_leads(_read_alignment_pairs(entries, video_ali_directory), system, video_system)
    elif system.am.topology.name == "sync":
        raise InputError(f"{ali_directory}: its model is state-synchronous; use a product model, or video alignments")
    else:
        rows = compute_state_leads((Alignment(read_array(entry)) for entry in entries.values()), system.lang)
    if not rows:
        raise InputError(f"{ali_directory}: no speech phones to compare")
    return "".join("\t".join(map(str, cells)) + "\n" for cells in [rows[0], *(row.values() for row in rows)])


def _read_alignment_pairs(
    audio_entries: dict[str, str], video_directory: Path
) -> Iterator[tuple[Alignment, Alignment]]:
    video_entries = read_scp(video_directory / "ali.scp")
    for key in sorted(audio_entries.keys() & video_entries.keys()):
        audio, video = (Alignment(read_array(entries[key])) for entries in (audio_entries, video_entries))
        if len(audio.get_word_spans()) != len(video.get_word_spans()):
            raise InputError(f"{video_directory}: '{key}' has another transcript than in the audio alignments")
        yield audio, video


def compute_state_leads(alignments: Iterable[Alignment], lang: Lang) -> list[AsynchronyRow]:
    """Return per phone the video's mean lead in states, and the percentage of frames in which each stream leads."""
    totals = np.zeros((4, len(lang.base_phones)))
    for alignment in alignments:
        lead = alignment.video_lead
        for total, values in zip(totals, (None, lead, lead > 0, lead < 0), strict=True):
            total += np.bincount(alignment.phones, values, len(total))
    totals[:, lang.is_silence] = 0
    rows: list[list[str | float]] = []
    labels = [ALL_PHONES_LABEL, *lang.base_phones]
    for phone, (frame_count, lead_sum, *lead_counts) in zip(labels, [totals.sum(1), *totals.T], strict=True):
        if frame_count:
            percentages = (round(100 * count / frame_count, 1) for count in lead_counts)
            rows.append([phone, int(frame_count), round(lead_sum / frame_count, 3), *percentages])
    return [dict(zip(STATE_LEAD_COLUMNS, row, strict=True)) for row in rows]


def compute_onset_leads(
    pairs: Iterable[tuple[Alignment, Alignment]], audio_system: System, video_system: System
) -> list[AsynchronyRow]:
    """Return the milliseconds by which each phone starts earlier in the video, over (audio, video) alignment `pairs`.

    A word that the two alignments pronounce differently is ignored.
    """
    leads = defaultdict(list)
    for audio, video in pairs:
        words = zip(_iter_word_phones(audio, audio_system), _iter_word_phones(video, video_system), strict=True)
        for (phones, audio_times), (video_phones, video_times) in words:
            if phones == video_phones:
                for phone, lead in zip(phones, audio_times - video_times, strict=True):
                    leads[phone].append(1000 * lead)
    all_leads = [lead for values in leads.values() for lead in values]
    rows: list[list[str | float]] = [
        [phone, len(values), *(round(statistic(values), 1) for statistic in (np.mean, np.median, np.std))]
        for phone, values in [(ALL_PHONES_LABEL, all_leads), *sorted(leads.items())]
        if values
    ]
    return [dict(zip(ONSET_LEAD_COLUMNS, row, strict=True)) for row in rows]


def _iter_word_phones(alignment: Alignment, system: System) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield each word's speech phones, and their start times in seconds."""
    segments = alignment.get_phone_segments()
    extractor = system.front_ends[system.am.streams[0]].source.extractor
    # A video frame is an instant, but an audio frame's window starts at the frame's time.
    first_frame_centre = getattr(extractor, "frame_length", 0.0) / 2
    times = (segments.starts - 0.5) * system.frame_shift + first_frame_centre
    for word in np.split(np.arange(len(times)), np.flatnonzero(segments.word_positions & WORD_START_BIT))[1:]:
        speech = word[~system.lang.is_silence[segments.phones[word]]]
        yield [system.lang.base_phones[phone] for phone in segments.phones[speech]], times[speech]
