"""The `speechread` command: dispatch to subcommands, logging and error reporting."""

import ast
import difflib
import gc
import importlib
import logging
import os
import sys
from pathlib import Path

import click

from speechread.cli.commands import COMMAND_MODULES, SECTIONS
from speechread.cli.guard import guard_command
from speechread.errors import InputError


class LazyGroup(click.Group):
    """Imports only the module of the command that runs, and lists the commands by section."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            return None
        gc.disable()  # imported objects live until exit, and collecting among them takes a third of start-up
        module = importlib.import_module(f"speechread.cli.commands.{COMMAND_MODULES[cmd_name]}")
        gc.freeze()
        gc.enable()
        return guard_command(getattr(module, _get_function_name(cmd_name)))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in COMMAND_MODULES and not name.startswith("-") and not ctx.resilient_parsing:
            matches = difflib.get_close_matches(name.lower(), COMMAND_MODULES, n=1)
            ctx.fail(f"No such command '{name}'." + (f" Did you mean '{matches[0]}'?" if matches else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in SECTIONS.items():
            rows = [row for module, names in modules.items() for row in _read_summaries(module, names.split())]
            with formatter.section(title):
                formatter.write_dl(rows)


def _get_function_name(command_name: str) -> str:
    return f"{command_name.replace('-', '_')}_command"


def _read_summaries(module: str, command_names: list[str]) -> list[tuple[str, str]]:
    """Return each command's name and the first paragraph of its docstring, without importing `module`."""
    tree = ast.parse((Path(__file__).with_name("commands") / f"{module}.py").read_bytes())
    docstrings = {node.name: ast.get_docstring(node) or "" for node in tree.body if isinstance(node, ast.FunctionDef)}
    return [
        (name, " ".join(docstrings[_get_function_name(name)].partition("\n\n")[0].split())) for name in command_names
    ]


@click.group(cls=LazyGroup)
@click.version_option(package_name="speechread")
def speechread() -> None:
    """Recognise speech from audio and lip video together."""


def run_program(command: click.Command) -> None:
    """Run `command` as a program: log to standard error, and report invalid input without a traceback."""
    logger = logging.getLogger("speechread")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        guard_command(command)(help_option_names=["-h", "--help"], show_default=True, max_content_width=120)
    except (InputError, OSError) as error:
        reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        sys.exit("\n".join([f"error: {reason}", *getattr(error, "__notes__", [])]))


def main() -> None:
    # Jobs are the unit of parallelism; BLAS threads inside each would compete for the same cores.
    for variable in ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(variable, "1")
    run_program(speechread)
