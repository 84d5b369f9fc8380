"""Choosing a plug-in on the command line: its name, followed by its own options."""

import shlex
from collections.abc import Sequence
from typing import Any

import click

from speechread.cli.options import settings_options, split_at_plus
from speechread.errors import InputError
from speechread.features.extractors import Extractor, Transformed
from speechread.features.transforms import Transform
from speechread.plugins import Plugin, find_plugin


class PluginChoice(click.ParamType):
    """A subclass of `base`, such as "eigenlips --components 20". Transforms may follow an extractor, each after a +."""

    name = "NAME [OPTIONS]"

    def __init__(self, base: type[Plugin]) -> None:
        self.base = base

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, Plugin):
            return value
        try:
            plugin_arguments, *transform_arguments = split_at_plus(shlex.split(value))
        except ValueError:
            self.fail(f"expected a plug-in's name and its options, found '{value}'", param, ctx)
        if transform_arguments and self.base is not Extractor:
            self.fail("only an extractor can be followed by + and a transform", param, ctx)
        plugin = _create_plugin(self.base, plugin_arguments)
        transforms = tuple(_create_plugin(Transform, arguments) for arguments in transform_arguments)
        return Transformed(plugin, transforms) if transforms else plugin


video_extractor_option = click.option(
    "--video-extractor",
    type=PluginChoice(Extractor),
    help="Extractor that computes video features from DATA/mouths, such as lip-shape.  [default: use DATA/lips]",
)


def _create_plugin(base: type[Plugin], arguments: Sequence[str]) -> Any:
    name, *options = arguments
    plugin_class = find_plugin(base, name)
    parser = click.command(name, help=plugin_class.__doc__)(settings_options(plugin_class)(lambda settings: settings))
    try:
        with parser.make_context(name, options, show_default=True) as context:
            return parser.invoke(context)
    except TypeError as error:
        raise InputError(f"{name}: cannot be constructed from its options alone ({error})") from None
