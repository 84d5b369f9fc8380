"""Write the data directories DATA_ROOT/{train,dev,test} for LibriSpeech, or for any part of it.

It also links DATA_ROOT/local/{lexicon.txt,lm.arpa.gz,rescore-lm.arpa.gz} to the files that the options name, or else
to lm/{cmudict.dict,small.arpa.gz,large.arpa.gz} in the corpus, or else to LibriSpeech's own, which are downloaded.

No reader is in two sets, and each chapter is a speaker, as in Kaldi. A corpus with train-*, dev-* and test-* parts
keeps them. Otherwise the held-out readers of --dev-speakers are dev, and the others test. Where that would leave a set
empty, readers are drawn for it.

\b
Example:
  python -m corpora.librispeech --corpus /data/LibriSpeech data
"""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

import click

from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE
from speechread.errors import InputError, raise_problems
from speechread.io.datadir import Utterance
from speechread.io.files import check_output_outside_corpus, read_numbered_lines, walk_files
from speechread.io.splits import SPLIT_NAMES, assign_splits, shuffle_keys
from speechread.pipeline.data_directory_step import write_data_dirs
from speechread.pipeline.ownership import check_replaceable

log = logging.getLogger("speechread.corpora")

BASE_URL = "https://www.openslr.org/resources"
DOWNLOAD_SIZES = {
    "31/train-clean-5.tar.gz": 332_954_390,
    "31/dev-clean-2.tar.gz": 126_046_265,
    "11/librispeech-lexicon.txt": 5_627_653,
    "11/3-gram.pruned.3e-7.arpa.gz": 13_654_242,
    "11/3-gram.pruned.1e-7.arpa.gz": 34_094_057,
}
MINI_LIBRISPEECH = ("31/train-clean-5.tar.gz", "31/dev-clean-2.tar.gz")
LANGUAGE_FILES = {  # by the link's name: the file in a corpus, and the download
    "lexicon.txt": ("lm/cmudict.dict", "11/librispeech-lexicon.txt"),
    "lm.arpa.gz": ("lm/small.arpa.gz", "11/3-gram.pruned.3e-7.arpa.gz"),
    "rescore-lm.arpa.gz": ("lm/large.arpa.gz", "11/3-gram.pruned.1e-7.arpa.gz"),
}
AUDIO_SUFFIXES = (".flac", ".opus", ".wav")
DEFAULT_DEV_SPEAKERS = Path(__file__).resolve().parents[2] / "egs/librispeech/conf/dev-speakers"
SEED = 0


def find_utterances(directories: list[Path]) -> list[Utterance]:
    """Return the recordings under `directories` that have a line in a *.trans.txt. Duplicate ids count once."""
    recordings: dict[str, Path] = {}
    transcripts: dict[str, tuple[str, ...]] = {}
    for path in (path for directory in directories for path in walk_files(directory)):
        if path.suffix.lower() in AUDIO_SUFFIXES:
            recordings.setdefault(path.stem, path)
        elif path.name.endswith(".trans.txt"):
            lines = (line.lower().split() for _, line in read_numbered_lines(path))
            transcripts |= {key: tuple(words) for key, *words in lines}
    keys = sorted(recordings.keys() & transcripts.keys())
    if not keys:
        raise InputError(
            f"{directories[0]}: contains no unpacked LibriSpeech; expected files such as "
            "dev-clean/84/121550/84-121550-0000.flac beside 84-121550.trans.txt"
        )
    for missing_item, table in (("recording", transcripts), ("transcript", recordings)):
        if skipped_keys := sorted(table.keys() - keys):
            names = " ".join(skipped_keys[:5]) + " ..." * (len(skipped_keys) > 5)
            log.warning("Skipping %d utterances that have no %s: %s", len(skipped_keys), missing_item, names)
    return [Utterance(key, key.rpartition("-")[0], transcripts[key], key, audio=str(recordings[key])) for key in keys]


def split_readers(utterances: Iterable[Utterance], dev_readers: set[str]) -> dict[str, str]:
    """Return the set name of each reader. `dev_readers` are the held-out readers preferred for dev."""
    reader2set = {_get_reader(utterance): _get_split_name(Path(str(utterance.audio))) for utterance in utterances}
    train = {reader for reader in reader2set if reader2set[reader] == "train"}
    held_out = reader2set.keys() - train
    if set(reader2set.values()) == set(SPLIT_NAMES):
        return reader2set
    if not train or not held_out:
        return assign_splits(reader2set, SEED)
    if len(held_out) == 1:
        return assign_splits(train, SEED, held_out=["dev"]) | dict.fromkeys(held_out, "test")
    dev = held_out & dev_readers
    if not dev or dev == held_out:
        dev = set(shuffle_keys(held_out, SEED)[: round(len(held_out) / 3)])
    return reader2set | {reader: "dev" if reader in dev else "test" for reader in held_out}


def _get_reader(utterance: Utterance) -> str:
    return utterance.id.partition("-")[0]


def _get_split_name(recording: Path) -> str:
    """Return the first word of PART in PART/READER/CHAPTER/FILE, or "train" if that is no split name."""
    split_name = recording.parent.parent.parent.name.partition("-")[0]
    return split_name if split_name in SPLIT_NAMES else "train"


def _read_readers(path: Path) -> set[str]:
    lines = list(read_numbered_lines(path))
    raise_problems(
        [
            f"{path}:{line_number}: expected a reader's number, found '{line}'"
            for line_number, line in lines
            if not line.isdigit()
        ]
    )
    return {line for _, line in lines}


def _create_symlink(link: Path, target: Path, work_directory: Path) -> None:
    """Link to `target`, by a relative path if it is inside `work_directory`, so that the directory can be moved."""
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent.resolve()) if target.is_relative_to(work_directory) else target)


@click.command(help=__doc__)
@click.option("--corpus", default="", help="Directory of unpacked parts. Without it, Mini LibriSpeech is downloaded.")
@click.option("--lexicon", default="", help="A pronouncing dictionary.")
@click.option("--lm", default="", help="The ARPA model to decode with.")
@click.option("--rescore-lm", default="", help="The larger ARPA model to rescore with.")
@click.option(
    "--dev-speakers",
    type=PATH_TYPE,
    help="Reader ids, one per line.  [default: conf/dev-speakers, or that of egs/librispeech]",
)
@click.option("--downloads", type=PATH_TYPE, help="Download directory.  [default: downloads, beside DATA_ROOT]")
@click.option("--base-url", default=BASE_URL, envvar="SPEECHREAD_OPENSLR_URL", help="Base URL of the downloads.")
@click.argument("data_root", type=PATH_TYPE)
def main(
    corpus: str,
    lexicon: str,
    lm: str,
    rescore_lm: str,
    dev_speakers: Path | None,
    downloads: Path | None,
    base_url: str,
    data_root: Path,
) -> None:
    work_directory = data_root.resolve().parent

    def download_file(name: str) -> Path:
        from corpora.download import fetch_file

        url = f"{base_url.rstrip('/')}/{name}"
        return fetch_file(url, Path(name).name, downloads or work_directory / "downloads", size=DOWNLOAD_SIZES[name])

    option_paths = dict(zip(LANGUAGE_FILES, (lexicon, lm, rescore_lm), strict=True))
    links = {name: data_root / "local" / name for name in LANGUAGE_FILES}
    raise_problems([f"{path}: no such file" for path in option_paths.values() if path and not Path(path).is_file()])
    check_replaceable(link for link in links.values() if not link.is_symlink())
    if corpus:
        check_output_outside_corpus(Path(corpus), data_root)
    recipe_list_path = Path("conf/dev-speakers")
    dev_readers = _read_readers(
        dev_speakers or (recipe_list_path if recipe_list_path.exists() else DEFAULT_DEV_SPEAKERS)
    )

    corpus_directories = [Path(corpus)] if corpus else [download_file(name) for name in MINI_LIBRISPEECH]
    utterances = find_utterances(corpus_directories)
    reader2set = split_readers(utterances, dev_readers)
    if set(reader2set.values()) != set(SPLIT_NAMES):
        raise InputError(
            f"{corpus_directories[0]}: train, dev and test need at least three readers, got {len(reader2set)}"
        )
    for name, (corpus_name, download_name) in LANGUAGE_FILES.items():
        path = Path(option_paths[name] or corpus_directories[0] / corpus_name)
        _create_symlink(
            links[name], (path if path.exists() else download_file(download_name)).resolve(), work_directory
        )
    data_directories = {
        data_root / name: [utterance for utterance in utterances if reader2set[_get_reader(utterance)] == name]
        for name in SPLIT_NAMES
    }
    write_data_dirs("prepare-librispeech", data_directories)
    for directory, split_utterances in data_directories.items():
        log.info(
            "%s: %d utterances of %d readers",
            directory,
            len(split_utterances),
            len(set(map(_get_reader, split_utterances))),
        )


if __name__ == "__main__":
    run_program(main)
