"""Options that many commands share: settings dataclasses, `--config`, `--device`, and `--nj` with `--cmd`."""

import dataclasses
import functools
import os
import re
import typing
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from speechread.errors import InputError
from speechread.io.files import read_numbered_lines
from speechread.parallel.backends import create_executor
from speechread.parallel.devices import DEVICE_VARIABLE, request_device
from speechread.settings import list_setting_fields

Handler = Callable[..., Any]
ConfigTranslator = Callable[[str, str], dict[str, Any]]  # a config line's flag and value -> {flag: value}
PATH_TYPE = click.Path(path_type=Path)


def settings_options(settings_class: type, argument: str = "settings", **defaults: Any) -> Callable[[Handler], Handler]:
    """Add an option for each `setting` of `settings_class`, and pass the handler the instance as `argument`.

    `defaults` override the dataclass's defaults for this command.
    """
    fields = list_setting_fields(settings_class)
    annotations = typing.get_type_hints(settings_class)

    def add_options(handler: Handler) -> Handler:
        @functools.wraps(handler)
        def with_settings(**values: Any) -> Any:
            settings = settings_class(**{field.name: values.pop(field.name) for field in fields})
            return handler(**values, **{argument: settings})

        for field in reversed(fields):
            flag = f"--{field.name.replace('_', '-')}"
            click_type = _build_click_type(annotations[field.name], field)
            default = defaults.get(field.name, field.default)
            click.option(flag, type=click_type, default=default, help=field.metadata["help"])(with_settings)
        return with_settings

    return add_options


def _build_click_type(annotation: Any, field: dataclasses.Field) -> Any:
    if typing.get_origin(annotation) is typing.Literal:
        return click.Choice(typing.get_args(annotation), case_sensitive=False)
    limits = field.metadata["minimum"], field.metadata["maximum"]
    if limits == (None, None):
        return annotation
    return click.IntRange(*limits) if annotation is int else click.FloatRange(*limits)


def _read_configs(translate: ConfigTranslator, ctx: click.Context, _: click.Parameter, paths: tuple[Path, ...]) -> None:
    """Set the command's defaults from the config files at `paths`."""
    options = {flag: param for param in ctx.command.params for flag in param.opts if flag.startswith("--")}
    defaults: dict[str, Any] = {}
    for path in paths:
        for line_number, raw_line in read_numbered_lines(path):
            if not (line := re.sub(r"(^|\s)#.*", "", raw_line).strip()):
                continue
            if not (match := re.fullmatch(r"(--[\w-]+)\s*[=\s]\s*(.*)", line)):
                raise InputError(f"{path}:{line_number}: expected --name=value, found '{line}'")
            try:
                for flag, text in translate(match[1].lower().replace("_", "-"), match[2].strip("\"'")).items():
                    option = options.get(flag)
                    if option is None or option.name is None or option.name == "config":
                        raise InputError(f"{path}:{line_number}: {ctx.info_name} has no option {match[1]}")
                    value = option.type_cast_value(ctx, [text] if option.multiple else text)
                    defaults[option.name] = defaults.get(option.name, ()) + value if option.multiple else value
            except click.BadParameter as error:
                raise InputError(f"{path}:{line_number}: {match[1]}: {error.message}") from None
    ctx.default_map = defaults


def translated_config_option(translate: ConfigTranslator, *aliases: str) -> Callable[[Handler], Handler]:
    """Add `--config`, also named `aliases`, whose lines pass through `translate`."""
    return click.option(
        "--config",
        *aliases,
        type=PATH_TYPE,
        multiple=True,
        is_eager=True,
        expose_value=False,
        callback=functools.partial(_read_configs, translate),
        help="A file of --name=value lines. Later files, and then the command line, override it.",
    )


config_option = translated_config_option(lambda flag, value: {flag: value})
stream_option = click.option("--stream", type=click.Choice(["audio", "video"]), default="audio", help="Stream to use.")
streams_option = click.option(
    "--streams", type=click.Choice(["av", "audio", "video"]), help="Streams to use.  [default: all that the model has]"
)


def executor_options(handler: Handler) -> Handler:
    """Add `--nj` and `--cmd`, and pass the handler an `executor`. The commands of a chain share their workers."""

    @click.option("--nj", type=click.IntRange(1), help="Number of parallel jobs.  [default: the number of cores]")
    @click.option("--cmd", default="run.pl", help="Where jobs run: run.pl, slurm.pl, queue.pl, pbs.pl or an address.")
    @functools.wraps(handler)
    def with_executor(nj: int | None, cmd: str, **values: Any) -> Any:
        root_context = click.get_current_context().find_root()
        key = f"executor {nj} {cmd}"
        if key not in root_context.meta:
            root_context.meta[key] = create_executor(cmd, nj or count_usable_cores())
            root_context.call_on_close(root_context.meta[key].close)
        return handler(**values, executor=root_context.meta[key])

    return with_executor


def device_option(handler: Handler, default: str = "cpu") -> Handler:
    """Add `--device`, which holds for the handler and its jobs."""
    help_text = "Where an encoder runs and a network is trained: cpu, cuda, cuda:N, or auto for a GPU if there is one."

    @click.option("--device", default=default, envvar=DEVICE_VARIABLE, show_envvar=True, help=help_text)
    @functools.wraps(handler)
    def with_device(device: str, **values: Any) -> Any:
        with request_device(device):
            return handler(**values)

    return with_device


def split_at_plus(arguments: Iterable[str]) -> list[list[str]]:
    """Return the non-empty groups of `arguments` that "+" separates."""
    return [list(group) for is_plus, group in groupby(arguments, "+".__eq__) if not is_plus]


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
