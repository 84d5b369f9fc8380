"""A digest of the code that a step may run: some modules and all that they import, ignoring comments and docstrings."""

import ast
import hashlib
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from speechread.pipeline.digests import compute_value_digest
from speechread.pipeline.ownership import get_user_directory, read_json_or_empty, write_json

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# These decide where and whether a step runs, and not what it computes.
_INFRASTRUCTURE_PATHS = ("parallel", "pipeline", "cli/main.py", "cli/options.py", "cli/guard.py")
# No plug-in or stored class is defined in these.
_NON_PLUGIN_PATHS = ("cli", "evaluate", "train", "adapt", "recognition", "toolkit")
_DYNAMIC_IMPORT = "*"  # stands for the imports of a module that loads classes by name
_ANALYZER_SOURCE = Path(__file__).read_bytes()  # in the cache key, as an edit to this file invalidates cached analyses


def find_calling_modules() -> list[str]:
    """Return the first module on the call stack outside this package, and its callers up to any third-party code.

    The callers count because they may pass down the functions that a step runs. Stopping at third-party code, such as
    the command-line parser, gives a command the same digest alone and in a chain.
    """
    modules: list[str] = []
    packages = {"speechread"}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        package = (frame.f_globals.get("__package__") or module).partition(".")[0]
        if module.startswith(f"{__package__}.") or package in sys.stdlib_module_names:
            continue
        if not modules:
            packages.add(package)
        elif package not in packages:
            break
        modules.append(module)
    return modules


def compute_code_digest(modules: Iterable[str]) -> str:
    """Return one digest of the named, already imported `modules` and their transitive imports."""
    files = {file for module in modules for file in find_source_files(module)}
    return compute_value_digest(sorted(_analyze_source(file)["digest"] for file in files))


@cache
def find_source_files(module_name: str) -> set[Path]:
    """Return the file of a module and those that it imports transitively from speechread or its own package."""
    module = sys.modules.get(module_name)
    if module is None or not str(getattr(module, "__file__", "")).endswith(".py"):
        return set()
    module_file = Path(str(module.__file__))
    package_roots = {"speechread": PACKAGE_DIRECTORY.parent}
    if module.__package__:
        package_names = module.__package__.split(".")
        package_roots[package_names[0]] = module_file.parents[len(package_names)]
    files = set()
    pending = [module_file]
    while pending:
        file = pending.pop()
        if file not in files and not _is_under(file, _INFRASTRUCTURE_PATHS):
            files.add(file)
            pending += _list_imported_files(file, tuple(package_roots.items()))
    return files


@cache
def _list_imported_files(file: Path, package_roots: tuple[tuple[str, Path], ...]) -> set[Path]:
    roots = dict(package_roots)
    return {path for name in _analyze_source(file)["imports"] for path in _resolve_import(name, file, roots)}


def _resolve_import(name: str, importer: Path, package_roots: dict[str, Path]) -> Iterator[Path]:
    if name == _DYNAMIC_IMPORT:
        yield from _list_dynamically_loadable_files()
        return
    level = len(name) - len(name.lstrip("."))
    if root := importer.parents[level - 1] if level else package_roots.get(name.partition(".")[0]):
        stem = f"{root}/{name.strip('.').replace('.', '/')}"
        yield from map(Path, filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py")))


@cache
def _list_dynamically_loadable_files() -> list[Path]:
    return [file for file in PACKAGE_DIRECTORY.rglob("*.py") if not _is_under(file, _NON_PLUGIN_PATHS)]


@cache
def _is_under(file: Path, package_paths: tuple[str, ...]) -> bool:
    return str(file).startswith(tuple(f"{PACKAGE_DIRECTORY}/{path}" for path in package_paths))


@cache
def _analyze_source(file: Path) -> dict[str, Any]:
    """Return a module's digest and imports. They are cached on disk, as parsing takes longer than many steps."""
    source = file.read_bytes()
    cache_directory = get_user_directory("XDG_CACHE_HOME", "~/.cache") / f"code-{sys.implementation.cache_tag}"
    cache_path = cache_directory / hashlib.sha256(source + _ANALYZER_SOURCE).hexdigest()[:24]
    if analysis := read_json_or_empty(cache_path):
        return analysis
    tree = ast.parse(source)
    imports = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        elif isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (node.module or "")
            prefix = f"{parent}." if node.module else parent
            imports |= {parent, *(prefix + alias.name for alias in node.names)}
        elif getattr(node, "attr", getattr(node, "id", None)) in ("import_module", "entry_points"):
            imports.add(_DYNAMIC_IMPORT)
    analysis = {"digest": compute_value_digest(ast.unparse(tree)), "imports": sorted(imports)}
    with suppress(OSError):
        write_json(cache_path, analysis)
    return analysis
