"""The steps that import a corpus, and that subset, split and fix data directories."""

import logging
from pathlib import Path
from typing import Literal

from speechread.errors import InputError
from speechread.io import splits
from speechread.io.datadir import build_spk2utt, link_video_features
from speechread.io.datadir_contents import DataDirContents, list_content_files
from speechread.io.datadir_validation import fix_data_dir
from speechread.io.files import check_output_outside_corpus, write_lines
from speechread.io.importing import kaldi
from speechread.io.importing.split_selection import SplitSettings
from speechread.io.tables import read_table_rows
from speechread.pipeline.data_directory_step import write_data_dirs, write_derived_data_dir
from speechread.pipeline.staleness import preserve_stamps

log = logging.getLogger(__name__)

SubsetMethod = Literal["spaced", "first", "last", "per_spk", "speakers"]


def import_corpus(corpus: Path, data_root: Path, settings: SplitSettings) -> None:
    """Write data directories under `data_root` from a manifest, a directory of clips or Kaldi data directories."""
    if not corpus.exists():
        raise InputError(f"{corpus}: no such file or directory")
    for name in splits.SPLIT_NAMES:
        check_output_outside_corpus(corpus, data_root / name)
    views = kaldi.find_views(corpus) if corpus.is_dir() else []
    if views or (corpus.is_dir() and kaldi.find_data_dirs(corpus)):
        copies = kaldi.import_data_dirs(corpus, views, settings)
        targets = {data_root / name: contents for name, contents in copies.items()}
        write_data_dirs("import-corpus", targets, [corpus, *corpus.iterdir()])
        for name, contents in copies.items():
            log.info("%s: %d utterances", data_root / name, len(contents.utt2spk))
            if video_source := kaldi.find_shared_video_source(name, copies):
                link_video_features(data_root / video_source, data_root / name)
    else:
        from speechread.io.importing.corpus import import_clips  # loads PyAV, which the other tools do not need

        directories, views = import_clips(corpus, settings)
        write_data_dirs("import-corpus", {data_root / name: utterances for name, utterances in directories.items()})
        for name, utterances in directories.items():
            speakers = {utterance.speaker for utterance in utterances}
            log.info("%s: utterances: %d, speakers: %d", data_root / name, len(utterances), len(speakers))
    write_lines(data_root / "views", views)


def fix_data_dir_in_place(path: Path) -> None:
    """Fix the data directory `path` without making the steps that wrote it stale."""
    with preserve_stamps([path / name for name in (*list_content_files(path), "spk2utt")]):
        fix_data_dir(path)


def write_subset_by_count(source: Path, target: Path, count: int, method: SubsetMethod, seed: int) -> None:
    """Copy `count` utterances of `source` (per speaker, for "per_spk") to `target`. `seed` applies to "speakers"."""
    contents = DataDirContents.read(source)
    keys = list(contents.utt2spk)
    if method == "per_spk":
        keys = splits.select_per_speaker(contents.utt2spk, count)
    elif count > len(keys):
        raise InputError(f"{source}: has only {len(keys)} utterances; count is {count}")
    elif method == "speakers":
        keys = splits.select_whole_speakers(contents.utt2spk, count, seed)
    elif method == "spaced":
        keys = splits.select_evenly_spaced(keys, count)
    else:
        keys = keys[:count] if method == "first" else keys[-count:]
    write_derived_data_dir("subset-data-dir", contents.select_utterances(keys), [source], target)


def write_subset_by_list(source: Path, target: Path, list_path: Path, lists_speakers: bool) -> None:
    """Copy to `target` the utterances of `source` whose ids, or speakers, start the lines of `list_path`."""
    contents = DataDirContents.read(source)
    listed_ids = {key for _, key, _ in read_table_rows(list_path)}
    ids = {key: speaker if lists_speakers else key for key, speaker in contents.utt2spk.items()}
    if missing_ids := listed_ids - set(ids.values()):
        log.warning("%s: %d are not in %s, such as '%s'", list_path, len(missing_ids), source, min(missing_ids))
    keys = [key for key in ids if ids[key] in listed_ids]
    write_derived_data_dir("subset-data-dir", contents.select_utterances(keys), [source], target)


def split_data_dir(path: Path, count: int, per_utt: bool) -> None:
    """Write `count` partitions of the data directory `path` below it: of whole speakers, unless `per_utt`."""
    contents = DataDirContents.read(path)
    groups = [keys.split() for keys in (contents.utt2spk if per_utt else build_spk2utt(contents.utt2spk).values())]
    if len(groups) < count:
        unit = "utterances" if per_utt else "speakers; per_utt lets a speaker span parts"
        raise InputError(f"{path}: cannot make {count} parts of {len(groups)} {unit}")
    for index, keys in enumerate(splits.partition_groups(groups, count), 1):
        target = path / f"split{count}{'utt' if per_utt else ''}" / str(index)
        write_derived_data_dir("split-data", contents.select_utterances(keys), [path], target)
