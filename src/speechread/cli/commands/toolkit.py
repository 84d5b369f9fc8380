"""Commands about the toolkit itself."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import click

from speechread.cli.options import PATH_TYPE, split_at_plus
from speechread.cli.recipes import copy_recipe
from speechread.errors import InputError
from speechread.plugins import Plugin, list_installed_plugins

log = logging.getLogger(__name__)


@click.command()
@click.argument("directory", type=PATH_TYPE)
@click.option("--from", "name", default="template", help="The recipe to copy: template, grid, m2vts or multiview.")
def new_recipe_command(directory: Path, name: str) -> None:
    """Copy a recipe into a new directory, ready to run and to edit.

    \b
      speechread new-recipe my-corpus
      my-corpus/run.sh --corpus transcripts.csv
    """
    copy_recipe(name, directory)
    log.info("Copied the %s recipe; `%s --help` says how to run it", name, directory / "run.sh")


def _parse_plugin(context: click.Context, param: click.Parameter, value: str | None) -> Any:
    # Imported here because they load numba, which `chain` and `new-recipe` do not need.
    from speechread.acoustic.scorer import Scorer
    from speechread.cli.plugin_options import PluginChoice
    from speechread.features.extractors import Extractor
    from speechread.model.fusion import Fusion

    bases: dict[str | None, type[Plugin]] = {"scorer": Scorer, "fusion": Fusion}
    return PluginChoice(bases.get(param.name, Extractor))(value, param, context)


plugin_option = partial(click.option, metavar="NAME [OPTIONS]", callback=_parse_plugin)


@click.command()
@plugin_option("--audio-extractor", help="An audio feature extractor to check.")
@plugin_option("--video-extractor", help="A video feature extractor to check.")
@plugin_option("--scorer", help="A scorer to check.")
@plugin_option("--fusion", help="A fusion strategy to check.")
def plugins_command(audio_extractor: Any, video_extractor: Any, scorer: Plugin | None, fusion: Plugin | None) -> None:
    """List the installed extractors, transforms, scorers and fusion strategies, or check a choice of them.

    \b
      speechread plugins
      speechread plugins --video-extractor "dct --help"
    """
    for stream, extractor in (("audio", audio_extractor), ("video", video_extractor)):
        if extractor and extractor.stream != stream:
            raise InputError(f"--{stream}-extractor: makes {extractor.stream} features")
    descriptions = [plugin.describe() for plugin in (audio_extractor, video_extractor, scorer, fusion) if plugin]
    click.echo("\n".join(descriptions or map("\t".join, list_installed_plugins())))


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", metavar="WORDS...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_context
def chain_command(context: click.Context, arguments: tuple[str, ...]) -> None:
    """Run several commands in one process, which starts up once and keeps its workers. A lone + separates them.

    \b
      speechread chain train-mono data/train data/lang exp/mono \\
        + align-si data/train data/lang exp/mono exp/mono_ali
    """
    root_context = context.find_root()
    assert isinstance(root_context.command, click.Group)
    # All names are resolved first, so that a misspelt one fails before any command runs.
    calls = [root_context.command.resolve_command(root_context, call) for call in split_at_plus(arguments)]
    for name, command, command_arguments in calls:
        assert command is not None
        with command.make_context(name, command_arguments, parent=root_context) as command_context:
            command.invoke(command_context)
