"""What is added to every command: --overwrite, the write guard, relocation of tables, and recording of config files."""

import functools
from itertools import chain
from pathlib import Path
from typing import Any

import click

from speechread.errors import OverwriteError
from speechread.pipeline.ownership import enable_write_guard
from speechread.pipeline.relocation import find_path_tables, relocate_table

OVERWRITE_FLAG = "--overwrite"
OverwriteError.remedy = f"Move the file away, name another output, or give {OVERWRITE_FLAG} to replace it."


def guard_command(command: click.Command) -> click.Command:
    """Add the guard to `command`, or to each subcommand of a group, unless it already has it. Return `command`."""
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            guard_command(subcommand)
    elif not any(OVERWRITE_FLAG in param.opts for param in command.params):
        help_text = "Replace files that speechread did not write, or that have changed since."
        command.params.append(click.Option([OVERWRITE_FLAG], is_flag=True, help=help_text))
        command.callback = _with_write_guard(command.callback)
        command.parse_args = _with_boolean_overwrite(command.parse_args)  # type: ignore[method-assign]
        for param in command.params:
            if param.callback and str(param.name).endswith("config"):
                param.callback = _with_config_recording(param.callback)
    return command


def _with_boolean_overwrite(parse_args: Any) -> Any:
    """Let the flag take `true` or `false`, like the other boolean options and Kaldi's."""

    def parse_normalized_args(context: click.Context, args: list[str]) -> Any:
        normalized_args: list[str] = []
        split_args = (arg.split("=", 1) if arg.startswith(f"{OVERWRITE_FLAG}=") else [arg] for arg in args)
        for arg in chain.from_iterable(split_args):
            if normalized_args[-1:] != [OVERWRITE_FLAG] or arg not in ("true", "false"):
                normalized_args.append(arg)
            elif arg == "false":
                normalized_args.pop()
        return parse_args(context, normalized_args)

    return parse_normalized_args


def _with_write_guard(callback: Any) -> Any:
    @functools.wraps(callback)
    def run_callback(overwrite: bool, **values: Any) -> Any:
        arguments = chain.from_iterable(value if isinstance(value, tuple) else [value] for value in values.values())
        for table in [table for path in arguments if isinstance(path, Path) for table in find_path_tables(path)]:
            relocate_table(table)
        with enable_write_guard(overwrite, writer=click.get_current_context().command.name or ""):
            return callback(**values)

    return run_callback


def _with_config_recording(callback: Any) -> Any:
    def record_configs(context: click.Context, param: click.Parameter, value: Any) -> Any:
        for path in filter(None, value if isinstance(value, tuple) else [value]):
            from speechread.pipeline.stages import note_in_stage  # only commands with a config file pay for the import

            note_in_stage("config", Path(path))
        return callback(context, param, value)

    return record_configs
