"""Reading systems, decoding graphs and decoding configs from model files of any format version."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechread.errors import InputError, format_truncated_list
from speechread.io.datadir import StreamName
from speechread.io.serialization import read_archive
from speechread.lang.lang import Lang
from speechread.model.migration import migrate_model
from speechread.model.system import DecodingGraph, System

MODEL_FILE = "final.mdl"


def read_model(path: Path, *expected_classes: type) -> Any:
    """Return the value in the file `path`, which must be an instance of one of `expected_classes`."""
    return read_archive(path, *expected_classes, migrate=migrate_model)


def resolve_model_path(path: Path) -> Path:
    """Return the model file, given either that file or its experiment directory."""
    return path if path.is_file() or path.suffix in (".mdl", ".model") else path / MODEL_FILE


def resolve_graph_path(path: Path) -> Path:
    """Return the file that holds a graph, given either a graph directory or a model file."""
    return path if path.is_file() or path.suffix == ".model" else path / "graph"


def read_system(path: Path, lang: Lang | None = None, streams: Iterable[StreamName] = ()) -> System:
    """Return the system in the file or directory `path`, which must have the phones of `lang` and all `streams`."""
    return check_system_compatibility(read_model(resolve_model_path(path), System), path, lang, streams)


def check_system_compatibility(system: System, path: Path, lang: Lang | None, streams: Iterable[StreamName]) -> System:
    """Return `system`, or raise an InputError that names `path` unless it has `lang`'s phones and all `streams`."""
    if lang and lang.base_phones != system.lang.base_phones:
        difference = format_truncated_list(sorted(set(lang.base_phones) ^ set(system.lang.base_phones)))
        raise InputError(f"{resolve_model_path(path)}: was trained with other phones than the lang's: {difference}")
    for stream in streams:
        if stream not in system.front_ends:
            raise InputError(f"{resolve_model_path(path)}: has no {stream} stream")
    return system


def read_system_with_graph(model: Path, graph: Path, streams: Iterable[StreamName] = ()) -> System:
    """Return the system at `model`, which must have all `streams`, with the graph and the lang stored at `graph`."""
    source = read_model(resolve_graph_path(graph), DecodingGraph, System)
    if source.graph is None:
        raise InputError(f"{graph}: is a model without a decoding graph; graphs come from mkgraph or make-final-model")
    system = source if model == graph and isinstance(source, System) else read_model(resolve_model_path(model), System)
    check_system_compatibility(system, model, source.lang, streams)
    return replace(system, lang=source.lang, graph=source.graph)
