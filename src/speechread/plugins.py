"""The registry of plug-ins: extractors, transforms, scorers and fusion strategies, including the built-in ones."""

from functools import cache
from importlib.metadata import Distribution, EntryPoint, distributions
from typing import Any, ClassVar

from speechread.errors import InputError
from speechread.settings import format_options


class Plugin:
    """A frozen dataclass. Its `setting` fields are its options, and its other fields hold its trained parameters.

    A model file stores each field by its annotation: numbers, text, arrays, and tuples, dicts or dataclasses of them.
    """

    plugin_type: ClassVar[str]  # the entry point group is speechread.<plugin_type>

    def validate(self) -> None:
        """Raise ValueError if the fields loaded from a file are inconsistent. Types and limits are already checked."""

    def describe(self) -> str:
        """Return its name and options, in command-line syntax."""
        return f"{get_registration(type(self))[0]} {format_options(self)}".strip()


@cache
def _load_entry_points() -> list[EntryPoint]:
    entry_points = (entry for distribution in distributions() for entry in distribution.entry_points)
    return [entry for entry in entry_points if entry.group.startswith("speechread.")]


def _select_entry_points(plugin_type: str) -> list[EntryPoint]:
    return [entry for entry in _load_entry_points() if entry.group == f"speechread.{plugin_type}"]


def _get_package(entry: EntryPoint) -> str:
    return _read_package_name(entry.dist) if entry.dist else ""


@cache
def _read_package_name(distribution: Distribution) -> str:
    return distribution.name  # this parses the package's metadata on every access


def list_installed_plugins() -> list[tuple[str, str, str]]:
    """Return the type, name and package of each plug-in, without importing any."""
    entries = _load_entry_points()
    return sorted({(entry.group.removeprefix("speechread."), entry.name, _get_package(entry)) for entry in entries})


def find_plugin(base: type[Plugin], name: str, package: str | None = None) -> Any:
    """Return the subclass of `base` that is registered as `name`, by `package` or, if that is None, by any."""
    label = f"the {base.plugin_type.removesuffix('s')} '{name}'"
    entries = _select_entry_points(base.plugin_type)
    matches = {entry.value: entry for entry in entries if entry.name == name and package in (None, _get_package(entry))}
    if not matches and package:
        raise InputError(f"needs {label} from the package {package}, which is not installed")
    if not matches:
        raise InputError(f"{label} is not installed; there are {', '.join(sorted({entry.name for entry in entries}))}")
    if len(matches) > 1:
        packages = " and ".join(map(_get_package, matches.values()))
        raise InputError(f"{label} is registered by both {packages}; remove one")
    (entry,) = matches.values()
    try:
        plugin = entry.load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"{label} from the package {_get_package(entry)} cannot be imported: {error}") from None
    if not (isinstance(plugin, type) and issubclass(plugin, base)):
        raise InputError(f"{label} from the package {_get_package(entry)} is not a subclass of {base.__name__}")
    return plugin


def get_registration(plugin: type[Plugin]) -> tuple[str, str]:
    """Return the name under which the class `plugin` is registered, and the package that registers it."""
    top_level = plugin.__module__.partition(".")[0]
    for entry in _select_entry_points(plugin.plugin_type):
        if entry.module.partition(".")[0] == top_level and entry.attr == plugin.__name__ and entry.load() is plugin:
            return entry.name, _get_package(entry)
    raise InputError(f"{plugin.__name__} cannot be stored: no entry point of speechread.{plugin.plugin_type} names it")
