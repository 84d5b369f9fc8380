"""Write DATA_ROOT/{train,dev,test}_{front,side} for the Lombard GRID corpus.

The two views share their ids, audio and sets, and no speaker is in two sets. train, dev and test are the front view.
This has been run on a mock of the published layout, not on the corpus itself.

\b
Example:
  python -m corpora.lombard --download true data
"""

import logging
import re
from pathlib import Path

import click

from corpora.grid_files import decode_sentence
from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE
from speechread.errors import InputError, raise_problems
from speechread.io.datadir import Utterance
from speechread.io.files import check_output_outside_corpus, walk_files, write_lines
from speechread.io.importing.clips import MAX_MISSING_FRACTION
from speechread.io.splits import SPLIT_NAMES, assign_splits
from speechread.pipeline.data_directory_step import write_data_dirs

log = logging.getLogger("speechread.corpora")

BASE_URL = "https://zenodo.org/api/records/3736465/files"
ARCHIVES = {
    "lombardgrid_front.zip": "63b546f53267ae3f4cffe0c772317ce1",
    "lombardgrid_side.zip": "7fdc4b94f1b04de896e890f4ade355e0",
    "lombardgrid_audio.zip": "fa0cfc739705323b53ba50e148b3a144",
}
VIEWS = ("front", "side")
SUFFIXES = {"front": ".mov", "side": ".mov", "audio": ".wav"}
CORRUPT_CLIPS = ("s32_l_pwip9p", "s32_p_bwwj2n", "s33_l_pwajza", "s33_p_sgwq2s")  # their front videos
# s2_l_bbim3a (Lombard speech), s2_p_bbim3a or s2_1_2_3_r_bbim3a (plain), perhaps with _WRONG_<spoken code>
_NAME_PATTERN = re.compile(
    r"(?P<speaker>s\d+)_(?:(?P<style>[lp])|\d+_\d+_\d+_r)_(?P<code>[^\W_]+)(?:_WRONG_(?P<spoken>.*))?"
)


def download_lombard(download_directory: Path, base_url: str = BASE_URL) -> Path:
    from corpora.download import fetch_file

    for name, md5 in ARCHIVES.items():
        fetch_file(f"{base_url.rstrip('/')}/{name}/content", name, download_directory, md5)
    return download_directory


def read_corpus(corpus_directory: Path, style: str = "both") -> tuple[dict[str, list[Utterance]], dict[str, str]]:
    """Return the utterances of each view, and the reason for each clip name that is omitted from both."""
    files = _find_files(corpus_directory)
    names = sorted({name for paths in files.values() for name in paths})
    views: dict[str, list[Utterance]] = {view: [] for view in VIEWS}
    skip_reasons = {}
    incomplete = []
    for name in names:
        match = _NAME_PATTERN.fullmatch(name)
        if match and style != "both" and (match["style"] or "p") != style[0]:
            continue
        words = match and decode_sentence(match["code"] if match["spoken"] is None else match["spoken"])
        if not match or not words:
            skip_reasons[name] = "its name spells no GRID sentence"
        elif name in CORRUPT_CLIPS:
            skip_reasons[name] = "its front video is known to be corrupt"
        elif missing := [media_type for media_type in SUFFIXES if name not in files[media_type]]:
            skip_reasons[name] = f"has no file in {' or '.join(missing)}/"
            incomplete.append(f"{corpus_directory}: {name} {skip_reasons[name]}")
        else:
            key = name.replace("_", "-", 1)
            for view in VIEWS:
                audio = str(files["audio"][name])
                video = str(files[view][name])
                views[view].append(Utterance(key, match["speaker"], words, key, audio, video))
    if len(incomplete) > max(1, MAX_MISSING_FRACTION * len(names)):
        raise_problems(incomplete)
    return views, skip_reasons


def _find_files(corpus_directory: Path) -> dict[str, dict[str, Path]]:
    files: dict[str, dict[str, Path]] = {media_type: {} for media_type in SUFFIXES}
    for path in walk_files(corpus_directory):
        if path.suffix.lower() == SUFFIXES.get(path.parent.name):
            files[path.parent.name][path.stem] = path
    missing = [media_type for media_type in SUFFIXES if not files[media_type]]
    raise_problems(
        [
            f"{corpus_directory}: has no files such as lombardgrid/{media_type}/s2_l_bbim3a{SUFFIXES[media_type]}"
            for media_type in missing
        ]
    )
    return files


@click.command(help=__doc__)
@click.option("--corpus", default="", help="Directory with front/, side/ and audio/, at any depth.")
@click.option("--download", type=bool, default=False, help="Without --corpus, download the corpus (2.5 GB).")
@click.option("--downloads", type=PATH_TYPE, help="Download directory.  [default: downloads, beside DATA_ROOT]")
@click.option("--base-url", default=BASE_URL, envvar="SPEECHREAD_LOMBARD_URL", help="Base URL of the downloads.")
@click.option("--style", type=click.Choice(["both", "plain", "lombard"]), default="both", help="Speaking style to use.")
@click.option("--seed", default=0, help="Seed of the split.")
@click.argument("data_root", type=PATH_TYPE)
def main(
    corpus: str, download: bool, downloads: Path | None, base_url: str, style: str, seed: int, data_root: Path
) -> None:
    if corpus:
        corpus_directory = Path(corpus)
        check_output_outside_corpus(corpus_directory, data_root)
    elif download:
        corpus_directory = download_lombard(downloads or data_root.absolute().parent / "downloads", base_url)
    else:
        raise click.UsageError("Give --corpus DIR, or --download true to fetch the corpus (2.5 GB).")
    views, skip_reasons = read_corpus(corpus_directory, style)
    spk2set = assign_splits((utterance.speaker for utterance in views["front"]), seed)
    if len(spk2set) < len(SPLIT_NAMES):
        raise InputError(
            f"{corpus_directory}: has usable clips of {len(spk2set)} speakers, and the split needs {len(SPLIT_NAMES)}"
        )
    suffixes = {"": "front", **{f"_{view}": view for view in VIEWS}}
    directories = {
        data_root / f"{name}{suffix}": [utterance for utterance in views[view] if spk2set[utterance.speaker] == name]
        for suffix, view in suffixes.items()
        for name in SPLIT_NAMES
    }
    write_data_dirs("prepare-lombard", directories)
    for directory, utterances in directories.items():
        log.info("%s: %d sentences", directory, len(utterances))
    write_lines(data_root / "views", VIEWS)
    write_lines(data_root / "left-out", (f"{name} {reason}" for name, reason in skip_reasons.items()))
    if skip_reasons:
        log.warning("Skipped %d clips; the reasons are in %s", len(skip_reasons), data_root / "left-out")


if __name__ == "__main__":
    run_program(main)
