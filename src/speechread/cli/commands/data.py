"""Commands that create and edit data directories."""

import logging
from pathlib import Path
from typing import Any

import click

from speechread.cli.options import PATH_TYPE, config_option, settings_options
from speechread.io.datadir_contents import DataDirContents, combine_data_dirs
from speechread.io.datadir_validation import validate_data_dir
from speechread.io.importing.split_selection import SplitSettings
from speechread.pipeline import data_directory_tools as tools
from speechread.pipeline.data_directory_step import write_derived_data_dir

log = logging.getLogger(__name__)


@click.command()
@settings_options(SplitSettings)
@config_option
@click.argument("corpus", type=PATH_TYPE)
@click.argument("data_root", type=PATH_TYPE)
def import_corpus_command(settings: SplitSettings, corpus: Path, data_root: Path) -> None:
    """Make DATA_ROOT/{train,dev,test} from a manifest, a directory of clips or a Kaldi data directory.

    \b
    CORPUS is one of:
      a CSV or TSV file with the columns video and text, and any of speaker, audio, view, start, end, set, id, offset
      a directory of clips with their transcripts beside them (anna/hello.mp4 and anna/hello.txt)
      a Kaldi data directory, or a directory of them named train, dev and test, or train_<view> and so on, with
        dev_<view>_far and test_<view>_far for a far microphone

    With several views there are also train_<view> and so on, which share their ids; DATA_ROOT/views lists the views.
    Word times in .lab, .TextGrid, .align or .ctm files are checked against the transcripts, and stored in utt2times.
    """
    tools.import_corpus(corpus, data_root, settings)


@click.command()
@click.option("--no-feats", is_flag=True, help="Do not read the features.")
@click.option("--no-wav", is_flag=True, help="Do not look for the audio and video files.")
@click.argument("data", type=PATH_TYPE, nargs=-1, required=True)
def validate_data_dir_command(no_feats: bool, no_wav: bool, data: tuple[Path, ...]) -> None:
    """Check data directories, and list every problem.

    The tables must be sorted and agree with each other, media files must exist and reach to the end of their segments,
    and features must be readable, finite and of one width. utils/fix_data_dir.sh repairs most problems.
    """
    for path in data:
        utt2spk = validate_data_dir(path, check_features=not no_feats, check_media=not no_wav).utt2spk
        log.info("%s: is valid (utterances: %d, speakers: %d)", path, len(utt2spk), len(set(utt2spk.values())))


@click.command()
@click.argument("data", type=PATH_TYPE, nargs=-1, required=True)
def fix_data_dir_command(data: tuple[Path, ...]) -> None:
    """Sort a data directory's tables, and drop the utterances that are incomplete or unreadable.

    The old tables are kept in DATA/.backup (then .backup.2, and so on), where the file `dropped` gives each reason.
    """
    for path in data:
        tools.fix_data_dir_in_place(path)


@click.command()
@click.option("--utt-prefix", default="", help="Prefix for each utterance and recording id.")
@click.option("--utt-suffix", default="", help="Suffix for each utterance and recording id.")
@click.option("--spk-prefix", default="", help="Prefix for each speaker id.")
@click.option("--spk-suffix", default="", help="Suffix for each speaker id.")
@click.argument("source", type=PATH_TYPE)
@click.argument("target", type=PATH_TYPE)
def copy_data_dir_command(
    utt_prefix: str, utt_suffix: str, spk_prefix: str, spk_suffix: str, source: Path, target: Path
) -> None:
    """Copy a data directory, with its features and mouths, and optionally rename its ids.

    The copy's scp files point to the source's archives.
    """
    contents = DataDirContents.read(source).rename_ids(
        utterance=lambda key: utt_prefix + key + utt_suffix, speaker=lambda key: spk_prefix + key + spk_suffix
    )
    write_derived_data_dir("copy-data-dir", contents, [source], target)


@click.command()
@click.argument("target", type=PATH_TYPE)
@click.argument("sources", type=PATH_TYPE, nargs=-1, required=True)
def combine_data_command(target: Path, sources: tuple[Path, ...]) -> None:
    """Combine data directories into TARGET, with the features and mouths that all of them have."""
    write_derived_data_dir("combine-data", combine_data_dirs(sources), sources, target)


@click.command()
@click.option("--first", is_flag=True, help="The first COUNT utterances.")
@click.option("--last", is_flag=True, help="The last COUNT utterances.")
@click.option("--per-spk", is_flag=True, help="At most COUNT utterances of each speaker.")
@click.option("--speakers", is_flag=True, help="Random whole speakers, until there are COUNT utterances.")
@click.option("--utt-list", type=PATH_TYPE, help="The utterances that start this file's lines; no COUNT.")
@click.option("--spk-list", type=PATH_TYPE, help="The speakers that start this file's lines; no COUNT.")
@click.option("--seed", default=0, help="Seed for --speakers.")
@click.argument("source", type=PATH_TYPE)
@click.argument("count", type=click.IntRange(1), nargs=-1, metavar="[COUNT]")
@click.argument("target", type=PATH_TYPE)
def subset_data_dir_command(source: Path, count: tuple[int, ...], target: Path, seed: int, **selection: Any) -> None:
    """Copy a subset of a data directory's utterances, with their features and mouths.

    By default the COUNT utterances are evenly spaced.

    \b
      utils/subset_data_dir.sh data/train 100 data/train_100
      utils/subset_data_dir.sh --per-spk data/train 10 data/train_10
      utils/subset_data_dir.sh --spk-list women data/train data/train_women
    """
    methods: list[Any] = [name for name, value in selection.items() if value]
    list_path = selection["utt_list"] or selection["spk_list"]
    if len(methods) > 1 or len(count) != (0 if list_path else 1):
        raise click.UsageError("Choose utterances in one way: by a list, or by a COUNT and at most one flag.")
    if list_path:
        tools.write_subset_by_list(source, target, list_path, lists_speakers=methods == ["spk_list"])
    else:
        tools.write_subset_by_count(source, target, count[0], methods[0] if methods else "spaced", seed)


@click.command()
@click.option("--per-utt", is_flag=True, help="Let a speaker span parts, and write DATA/split<COUNT>utt.")
@click.argument("data", type=PATH_TYPE)
@click.argument("count", type=click.IntRange(1))
def split_data_command(per_utt: bool, data: Path, count: int) -> None:
    """Split a data directory by speaker into DATA/split<COUNT>/{1,2,...}, for jobs of your own.

    Our steps need no split: --nj spreads their work.
    """
    tools.split_data_dir(data, count, per_utt)
