"""Mouth tracking over many files: data directories into DATA/mouths, and media files into a table of boxes."""

import csv
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from speechread.errors import InputError, raise_problems
from speechread.features.av_offset import detect_corpus_offsets
from speechread.features.signals import CropsEntry
from speechread.features.video import crop_storage
from speechread.features.video.active_speaker import crop_active_speaker
from speechread.features.video.boxes import MOUTH_BOX_COLUMNS, parse_box, read_box_tracks, read_speaker_boxes
from speechread.features.video.contact_sheets import MAX_STRIPS, render_crop_strip, write_contact_sheet
from speechread.features.video.crops import MouthCrops, MouthSettings
from speechread.features.video.mouth_finder import MouthFinder
from speechread.features.video.mouth_model import MouthModel
from speechread.io.archive import ArkWriter, remove_unused_arks, write_scp
from speechread.io.datadir import Utterance, list_table_paths, read_data_dir
from speechread.io.media.video import read_frames
from speechread.io.tables import write_table
from speechread.parallel.executor import Executor, report_progress, split_into_shards
from speechread.pipeline.ownership import check_output_path
from speechread.pipeline.step import ANY_STEP, Step

log = logging.getLogger(__name__)

OUTPUT_FILES = ["boxes.scp", "crops.scp", "skipped", "utt2confidence", "utt2offset", "contact-sheet.jpg"]
OUTPUT_FILES += [crop_storage.MOUTH_SETTINGS_FILE, crop_storage.MOUTH_MODEL_FILE]
TRACKING_SHARD_SIZE = 50


class _Job(NamedTuple):
    utterance: Utterance
    settings: MouthSettings
    track: np.ndarray | None = None


class _Result(NamedTuple):
    entries: dict[str, CropsEntry]
    confidences: dict[str, float]
    skip_reasons: dict[str, str]


@dataclass(frozen=True)
class CorpusTracker:
    """Tracks the mouths of data directories."""

    settings: MouthSettings
    model_path: Path
    executor: Executor
    boxes_path: Path | None = None  # the table of boxes for the modes "box" and "tracked"
    find_offsets: bool = True  # re-track utterances whose video is out of sync, unless there is a reco2offset

    def run_steps(self, data_directories: Sequence[Path]) -> None:
        """Write mouths/ in each of `data_directories` in which it is out of date."""
        model = MouthModel.load(self.model_path)
        stamp_settings = [self.settings, {"find_offsets": self.find_offsets}]
        for directory in data_directories:
            inputs = [directory / "video.scp", self.model_path, *filter(None, [self.boxes_path])]
            mouths_directory = directory / "mouths"
            outputs = [mouths_directory / name for name in OUTPUT_FILES]
            tables = [
                path for path in list_table_paths(directory) if path.name not in ("text", "utt2times", "utt2noise")
            ]
            step = Step("track-mouths", mouths_directory, inputs, outputs, stamp_settings, tables, replaces=[ANY_STEP])
            step.run(partial(self._track_directory, directory, model))

    def _track_directory(self, data_directory: Path, model: MouthModel) -> None:
        directory = data_directory / "mouths"
        jobs, settings = _plan_jobs(read_data_dir(data_directory), self.settings, self.boxes_path)
        result = _Result({}, {}, {})
        self._run_jobs(jobs, directory, model, result)
        offsets = {}
        if self.find_offsets and not (data_directory / "reco2offset").exists():
            offsets = detect_corpus_offsets([job.utterance for job in jobs], result.entries, self.executor)
        if offsets:
            message = "%s: the audio of %d of %d utterances is out of sync (median %.2f s); corrections are in %s"
            median_offset = np.median(list(offsets.values()))
            log.warning(message, data_directory, len(offsets), len(jobs), median_offset, directory / "utt2offset")
            corrected_jobs = [
                job._replace(utterance=replace(job.utterance, video_offset=offsets[job.utterance.id]))
                for job in jobs
                if job.utterance.id in offsets
            ]
            self._run_jobs(corrected_jobs, directory, model, result)
        write_table(directory / "utt2offset", {key: f"{offset:.2f}" for key, offset in offsets.items()})
        _write_result(directory, result)
        crop_storage.write_mouth_settings(directory, settings)
        model.save(directory / crop_storage.MOUTH_MODEL_FILE)

    def _run_jobs(self, jobs: Sequence[_Job], directory: Path, model: MouthModel, result: _Result) -> None:
        """Track `jobs` in parallel, and replace their utterances' values in `result`."""
        for table in result:
            for job in jobs:
                table.pop(job.utterance.id, None)
        shards = split_into_shards(jobs, TRACKING_SHARD_SIZE)
        shard_results = self.executor.map(partial(_track_shard, directory.resolve(), model), shards, holds_gil=True)
        for shard_result in report_progress(shard_results, len(shards), str(directory.parent)):
            result.entries.update(shard_result.entries)
            result.confidences.update(shard_result.confidences)
            result.skip_reasons.update(shard_result.skip_reasons)


def _plan_jobs(
    utterances: Sequence[Utterance], settings: MouthSettings, boxes_path: Path | None
) -> tuple[list[_Job], MouthSettings]:
    """Return each utterance's job, and the settings for new clips, which in the mode "box" get the median box."""
    if settings.box and settings.mode != "box":
        raise InputError(f"box={settings.box} requires mode=box, got mode={settings.mode}")
    if boxes_path is None:
        if settings.mode == "tracked" or (settings.mode == "box" and not settings.box):
            raise InputError(f"mode={settings.mode} requires a boxes file")
        return [_Job(utterance, settings) for utterance in utterances], settings
    if settings.mode == "tracked":
        tracks = read_box_tracks(boxes_path)
        jobs = [_Job(utt, settings, tracks.get(Path(utt.video or "").resolve())) for utt in utterances]
        missing_videos = {job.utterance.video for job in jobs if job.track is None and job.utterance.video}
        raise_problems([f"{boxes_path}: no boxes for {video}" for video in sorted(missing_videos)])
        return jobs, settings
    if settings.mode != "box":
        raise InputError(f"{boxes_path}: boxes require mode=box or mode=tracked, got mode={settings.mode}")
    boxes = read_speaker_boxes(boxes_path)
    if not settings.box:
        missing_speakers = {utterance.speaker for utterance in utterances} - set(boxes)
        raise_problems([f"{boxes_path}: no box for speaker {speaker}" for speaker in sorted(missing_speakers)])
        median_box = np.median([parse_box(box) for box in boxes.values()], axis=0)
        settings = replace(settings, box=",".join(map(str, median_box)))
    return [_Job(utt, replace(settings, box=boxes.get(utt.speaker, settings.box))) for utt in utterances], settings


def _track_shard(directory: Path, model: MouthModel, jobs: Sequence[_Job]) -> _Result:
    result = _Result({}, {}, {})
    with ArkWriter(directory, "boxes") as boxes_writer, ArkWriter(directory, "crops") as crops_writer:
        for job in jobs:
            try:
                crops = _crop_utterance(job, model)
                box_matrix, image_matrix = crop_storage.convert_crops_to_matrices(crops)
                crops_writer.write(job.utterance.id, image_matrix)
            except InputError as error:
                result.skip_reasons[job.utterance.id] = " ".join(str(error).split())
                continue
            boxes_writer.write(job.utterance.id, box_matrix)
            result.confidences[job.utterance.id] = float(crops.confidence.mean())
    for key, crops_entry in crops_writer.scp_entries.items():
        result.entries[key] = CropsEntry(boxes_writer.scp_entries[key], crops_entry, jobs[0].settings)  # for the size
    return result


def _crop_utterance(job: _Job, model: MouthModel) -> MouthCrops:
    utterance, settings, track = job
    if utterance.video is None:
        raise InputError("no entry in video.scp")
    start, end = utterance.video_span
    finder = MouthFinder(settings, model)
    read = partial(read_frames, utterance.video, max(start, 0), end)
    crops = crop_active_speaker(finder, read, start) if track is None else finder.crop_frames(read(), start, track)
    if not crops.confidence.any():
        raise InputError(f"{utterance.video}: {'no mouth found' if len(crops.times) else 'no frames in the segment'}")
    return crops


def _write_result(directory: Path, result: _Result) -> None:
    entries, confidences, skip_reasons = result
    write_table(directory / "skipped", skip_reasons)
    if not entries:
        reason = next(iter(skip_reasons.values()))
        raise InputError(f"{directory.parent}: no utterance was tracked ({reason}); without a face, set another mode")
    if skip_reasons:
        counts = f"{len(skip_reasons)} of {len(skip_reasons) + len(entries)}"
        log.warning("%s: skipped %s utterances; see %s", directory.parent, counts, directory / "skipped")
    boxes_scp = {key: entry.boxes_entry for key, entry in entries.items()}
    crops_scp = {key: entry.crops_entry for key, entry in entries.items()}
    for stem, scp_entries in (("boxes", boxes_scp), ("crops", crops_scp)):
        write_scp(directory / f"{stem}.scp", scp_entries)
        remove_unused_arks(directory, stem, scp_entries)
    write_table(directory / "utt2confidence", {key: f"{value:.3f}" for key, value in confidences.items()})
    strips = [render_crop_strip(key, entries[key].read()) for key in _select_contact_sheet_ids(confidences)]
    write_contact_sheet(directory / "contact-sheet.jpg", strips)


def _select_contact_sheet_ids(confidences: Mapping[str, float]) -> list[str]:
    """Return the utterances of lowest confidence, followed by an even sample of the others."""
    worst_ids = sorted(confidences, key=confidences.__getitem__)[: MAX_STRIPS // 4]
    other_ids = sorted(set(confidences) - set(worst_ids))
    return worst_ids + other_ids[:: len(other_ids) // (MAX_STRIPS - len(worst_ids)) + 1]


def write_mouth_boxes(paths: Sequence[str], model_path: Path, output: TextIO, sheet_path: Path | None) -> int:
    """Write a TSV of MOUTH_BOX_COLUMNS for the media at `paths` to `output`, and return the number of invalid files.

    If `sheet_path` is set, a contact sheet of the files of lowest confidence is written there.
    """
    if sheet_path:
        check_output_path(sheet_path)
    finder = MouthFinder(model=MouthModel.load(model_path))
    writer = csv.writer(output, delimiter="\t", lineterminator="\n")
    writer.writerow(MOUTH_BOX_COLUMNS)
    failure_count = 0
    scored_strips = []
    for path in paths:
        try:
            crops = crop_active_speaker(finder, partial(read_frames, path))
            if not len(crops.times):
                raise InputError(f"{path}: no frames")
        except InputError as error:
            log.error("error: %s", error)
            failure_count += 1
            continue
        for index, (time, box, confidence) in enumerate(zip(crops.times, crops.boxes, crops.confidence, strict=True)):
            box_cells = [f"{value:.2f}" if confidence else "" for value in box[:3]]
            writer.writerow([path, index, f"{time:.3f}", *box_cells, int(confidence > 0)])
        if not crops.confidence.any():
            log.warning("%s: no mouth found", path)
        if sheet_path:
            scored_strips.append((crops.confidence.mean(), render_crop_strip(path, crops)))
            scored_strips = sorted(scored_strips, key=lambda scored_strip: scored_strip[0])[:MAX_STRIPS]
    if sheet_path:
        write_contact_sheet(sheet_path, [strip for _, strip in scored_strips])
    return failure_count
