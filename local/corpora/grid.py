"""Write the data directories DATA_ROOT/{train,dev,test} for the GRID corpus.

\b
Splits:
  lists     the sentences named in LISTS/{train,dev,test}; a speaker who is not there is split as by `sentence`
  sentence  a seeded tenth of each speaker's sentences for dev, and another for test
  speaker   a seeded tenth of the speakers for dev, and another for test
  unseen    the published test speakers s1, s2, s20 and s22, and a seeded tenth of the rest for dev

\b
Example:
  python -m corpora.grid --corpus /data/grid --set s4-adapt --set "tune=s2 s3" --set babble=others data
"""

import logging
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import click

from corpora.grid_files import SPEAKERS, ZIP_MD5, find_clips
from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE
from speechread.errors import InputError, raise_problems
from speechread.io.datadir import Utterance
from speechread.io.files import check_output_outside_corpus, read_numbered_lines
from speechread.io.splits import SPLIT_NAMES, assign_splits
from speechread.pipeline.data_directory_step import write_data_dirs

log = logging.getLogger("speechread.corpora")

BASE_URL = "https://zenodo.org/records/3625687/files"
UNSEEN_TEST_SPEAKERS = ("s1", "s2", "s20", "s22")
DEFAULT_LISTS_DIRECTORY = Path(__file__).resolve().parents[2] / "egs/grid/conf/lists"

Clips = dict[str, Utterance]


def download_grid(download_directory: Path, archive_names: Iterable[str], base_url: str = BASE_URL) -> Path:
    """Download the missing `archive_names` (speakers, or "alignments"), and return the resulting corpus directory."""
    from corpora.download import fetch_file

    for name in archive_names:
        fetch_file(
            f"{base_url.rstrip('/')}/{name}.zip?download=1", f"{name}.zip", download_directory, ZIP_MD5.get(name)
        )
    return download_directory


def read_id_list(path: Path) -> list[str]:
    """Read utterance ids, one per line, written as s1-bbaf2n or as the clip's path."""
    keys = []
    problems = []
    for line_number, line in read_numbered_lines(path):
        if match := re.search(r"(s\d+)[-_/\\](\w{6})(\.\w+)?$", line.lower()):
            keys.append(f"{match[1]}-{match[2]}")
        else:
            problems.append(f"{path}:{line_number}: expected an id such as s1-bbaf2n, found '{line}'")
    raise_problems(problems)
    return list(dict.fromkeys(keys))


def split_clips(clips: Clips, split: str, seed: int) -> dict[str, str]:
    """Return the set name of each clip id, for the seeded splits "sentence", "speaker" and "unseen"."""
    speakers = _list_speakers(clips)
    if split == "sentence":
        groups = ([key for key, clip in clips.items() if clip.speaker == speaker] for speaker in speakers)
        return {key: name for keys in groups for key, name in assign_splits(keys, seed).items()}
    if split == "speaker":
        spk2set = assign_splits(speakers, seed)
    else:
        if missing := [speaker for speaker in UNSEEN_TEST_SPEAKERS if speaker not in speakers]:
            log.warning("Without %s, this is not the published test set", ", ".join(missing))
        spk2set = assign_splits(set(speakers) - set(UNSEEN_TEST_SPEAKERS), seed, held_out=["dev"])
    return {key: spk2set.get(clip.speaker, "test") for key, clip in clips.items()}


def _split_by_lists(clips: Clips, lists_directory: Path, seed: int) -> dict[str, str]:
    utt2set: dict[str, str] = {}
    speakers = _list_speakers(clips)
    for name in SPLIT_NAMES:
        keys = [key for key in read_id_list(lists_directory / name) if _get_speaker(key) in speakers]
        raise_problems([f"{lists_directory / name}: {key} is also in {utt2set[key]}" for key in keys if key in utt2set])
        utt2set |= dict.fromkeys(keys, name)
    listed_speakers = _list_speakers(utt2set)
    unlisted = {key: clip for key, clip in clips.items() if clip.speaker not in listed_speakers}
    if utt2set:
        present_count = sum(key in clips for key in utt2set)
        log.info("The corpus has %d of the %d sentences listed in %s", present_count, len(utt2set), lists_directory)
        if unused_count := len(clips) - len(unlisted) - present_count:
            log.info("Skipping %d clips of %s that are in no list", unused_count, ", ".join(listed_speakers))
    if unlisted:
        log.info("No list contains %s: splitting by sentence", ", ".join(_list_speakers(unlisted)))
    return {key: name for key, name in utt2set.items() if key in clips} | split_clips(unlisted, "sentence", seed)


def _get_speaker(key: str) -> str:
    return key.partition("-")[0]


def _list_speakers(keys: Iterable[str]) -> list[str]:
    return sorted({_get_speaker(key) for key in keys}, key=lambda speaker: int(speaker[1:]))


def _parse_speakers(text: str) -> list[str] | None:
    matches = [re.fullmatch(r"s?0*(\d+)", word) for word in text.lower().replace(",", " ").split()]
    return [f"s{match[1]}" for match in matches if match] if all(matches) else None


def _parse_set_option(option: str, lists_directory: Path) -> tuple[str, Collection[str] | None]:
    """Return the name of an extra set, and its ids or speakers (None for all other speakers)."""
    name, _, members = option.partition("=")
    if name in SPLIT_NAMES or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(
            f"--set {option}: expected NAME or NAME=MEMBERS, with a name other than {', '.join(SPLIT_NAMES)}"
        )
    if members == "others":
        return name, None
    return name, set(_parse_speakers(members) or read_id_list(Path(members) if members else lists_directory / name))


def _select_speakers(text: str, split: str, lists_directory: Path) -> list[str] | None:
    """Return the speakers that `text` selects, or None for all available speakers."""
    if text.strip().lower() == "all" or (not text.strip() and split in ("speaker", "unseen")):
        return None
    speakers = _parse_speakers(text)
    if speakers is None:
        raise InputError(f'--speakers {text}: expected speakers such as "s1 s2", or all')
    if not speakers and split == "lists":
        speakers = _list_speakers(key for name in SPLIT_NAMES for key in read_id_list(lists_directory / name))
    return speakers or ["s1"]


@click.command(help=__doc__)
@click.option("--corpus", default="", help="Directory with sN/*.mpg or *.mp4. Without it, GRID is downloaded.")
@click.option("--downloads", type=PATH_TYPE, help="Download directory.  [default: downloads, beside DATA_ROOT]")
@click.option("--base-url", default=BASE_URL, envvar="SPEECHREAD_GRID_URL", help="Base URL of the downloads.")
@click.option("--speakers", default="", help='Such as "s1 s2", or all.  [default: s1; all when splitting by speaker]')
@click.option("--split", type=click.Choice(["lists", "sentence", "speaker", "unseen"]), default="lists")
@click.option("--lists", type=PATH_TYPE, help="Directory of id lists.  [default: conf/lists, or else that of egs/grid]")
@click.option("--seed", default=0, help="Seed of the splits.")
@click.option(
    "--set",
    "extra_set_options",
    multiple=True,
    metavar="NAME[=MEMBERS]",
    help="Also write DATA_ROOT/NAME, from LISTS/NAME or from MEMBERS: a list file, speakers, or `others` for all "
    "that --speakers leaves out. It is written empty if the corpus has none of its clips.",
)
@click.argument("data_root", type=PATH_TYPE)
def main(
    corpus: str,
    downloads: Path | None,
    base_url: str,
    speakers: str,
    split: str,
    lists: Path | None,
    seed: int,
    extra_set_options: tuple[str, ...],
    data_root: Path,
) -> None:
    lists_directory = lists or (Path("conf/lists") if Path("conf/lists").is_dir() else DEFAULT_LISTS_DIRECTORY)
    selected_speakers = _select_speakers(speakers, split, lists_directory)
    extra_sets = dict(_parse_set_option(option, lists_directory) for option in extra_set_options)
    if corpus:
        corpus_directory = Path(corpus)
        check_output_outside_corpus(corpus_directory, data_root)
    else:
        extra_keys = [key for keys in extra_sets.values() for key in keys or ()]
        required_speakers = _list_speakers([*(selected_speakers or SPEAKERS), *extra_keys])
        raise_problems(
            [f"GRID has no video of speaker {speaker}" for speaker in required_speakers if speaker not in SPEAKERS]
        )
        corpus_directory = download_grid(
            downloads or data_root.absolute().parent / "downloads", required_speakers, base_url
        )

    clips = find_clips(corpus_directory)
    available_speakers = _list_speakers(clips)
    selected_speakers = selected_speakers or available_speakers
    if missing := [speaker for speaker in selected_speakers if speaker not in available_speakers]:
        choices = " ".join(available_speakers)
        raise InputError(f"{corpus_directory}: has no clips of {' '.join(missing)}; choose --speakers from {choices}")
    selected_clips = {key: clip for key, clip in clips.items() if clip.speaker in selected_speakers}
    if split == "lists":
        utt2set = _split_by_lists(selected_clips, lists_directory, seed)
    else:
        utt2set = split_clips(selected_clips, split, seed)
    set2utts = {name: [key for key in utt2set if utt2set[key] == name] for name in SPLIT_NAMES}
    if empty_sets := [name for name in SPLIT_NAMES if not set2utts[name]]:
        raise InputError(
            f"{corpus_directory}: --split {split} leaves no clips for {' and '.join(empty_sets)} from the "
            f"{len(selected_clips)} clips of {' '.join(selected_speakers)}; add --speakers or change --split"
        )
    for name, members in extra_sets.items():
        if members is None:
            set2utts[name] = [key for key in clips if key not in selected_clips]
        else:
            set2utts[name] = [key for key in clips if key in members or _get_speaker(key) in members]
    write_data_dirs("prepare-grid", {data_root / name: [clips[key] for key in keys] for name, keys in set2utts.items()})
    for name, keys in set2utts.items():
        log.info("%s: %d sentences of %s", data_root / name, len(keys), " ".join(_list_speakers(keys)) or "nobody")


if __name__ == "__main__":
    run_program(main)
