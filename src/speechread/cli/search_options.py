"""The options that the commands for decoding and tuning share."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click
from click.core import ParameterSource

from speechread.cli.options import Handler, settings_options
from speechread.cli.plugin_options import PluginChoice
from speechread.decode.conditions import split_conditions
from speechread.model.fusion import Fusion
from speechread.search.beam_search import SearchSettings
from speechread.train.tuning import TuningOptions, TuningSettings

conditions_option = click.option(
    "--conditions",
    default="clean",
    callback=lambda _context, _parameter, value: split_conditions(value),
    help="Space-separated condition names, such as 'clean 10dB babble-0dB'.",
)


def tuning_options(**defaults: Any) -> Callable[[Handler], Handler]:
    """Add the options of TuningOptions, passed as `options`. `defaults` replace those of TuningSettings."""

    def decorate(handler: Handler) -> Handler:
        @click.option(
            "--fusion",
            type=PluginChoice(Fusion),
            help="A fusion strategy and its options, such as late, in place of --weights.  [default: the model's]",
        )
        @settings_options(SearchSettings, "search", mbr=True)
        @settings_options(TuningSettings, "tuning", **defaults)
        @functools.wraps(handler)
        def with_options(search: SearchSettings, tuning: TuningSettings, fusion: Fusion | None, **values: Any) -> Any:
            return handler(**values, options=TuningOptions(search, tuning, fusion))

        return with_options

    return decorate


def get_explicit_settings(search: SearchSettings) -> dict[str, Any]:
    """Return the fields of `search` that were set on the command line or in a --config file."""
    get_source = click.get_current_context().get_parameter_source
    return {name: value for name, value in asdict(search).items() if get_source(name) != ParameterSource.DEFAULT}
