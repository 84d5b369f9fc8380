"""A human-readable summary of a model."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.model import AcousticModel
from speechread.features.front_end import FrontEnd
from speechread.model.fusion import StreamWeights
from speechread.model.system import System
from speechread.plugins import get_registration
from speechread.settings import format_options

MAX_LISTED_SYMBOLS = 60

SummaryItems = Iterator[tuple[str, str]]


def summarize(system: System) -> dict[str, str]:
    """Return the properties of `system` by name, as `speechread info` prints them."""
    return dict(_summarize_system(system))


def _summarize_system(system: System) -> SummaryItems:
    hint = "decode-words makes a finished model" if system.isolated_words else "make-final-model adds the graph"
    yield "kind", "isolated words" if system.isolated_words else "connected words"
    yield "finished", "yes" if system.graph else f"no; it can align, and {hint} to transcribe with"
    yield "streams", " ".join(system.front_ends)
    yield "words", _format_symbols(system.lang.words[1:])
    if not system.isolated_words:
        yield "phones", _format_symbols(system.lang.base_phones[1:])
        topology = system.am.topology
        yield "topology", f"{topology.name}, {topology.num_stream_states} states a phone in each stream"
    for stream, front_end in system.front_ends.items():
        yield from _summarize_front_end(stream, front_end)
    for am in system.acoustic_models:
        yield from _summarize_scorers(am, system)
    if system.graph:
        yield "graph", f"{len(system.graph.is_final)} nodes, {len(system.graph.arc_unit)} arcs"
    for mode, config in system.decoding_configs.items():
        yield f"{mode} search", format_options(config.search)
        if mode == "av" and isinstance(weights := config.fusion, StreamWeights):
            fixed = f"{weights.audio:g} for the audio"
            yield "stream weights", fixed if weights.reliability_weights is None else "automatic, frame by frame"
        elif mode == "av":
            yield "fusion", config.fusion.describe()
        if config.note:
            yield f"{mode} tuning", config.note


def _summarize_front_end(stream: str, front_end: FrontEnd) -> SummaryItems:
    source = front_end.source
    description = source.extractor.describe() if source.extractor else "ready-made"
    yield f"{stream} features", f"{source.dims} every {source.frame_shift:g} s: {description}"
    if source.mouth_settings:
        yield "mouth crops", format_options(source.mouth_settings)
    transform_names = (get_registration(type(transform))[0] for transform in front_end.transforms)
    yield f"{stream} transforms", " ".join(transform_names) or "none"


def _summarize_scorers(am: AcousticModel, system: System) -> SummaryItems:
    for stream, scorer in am.scorers.items():
        name = "joint" if system.has_early_fusion else stream
        if system.isolated_words:
            yield f"{name} states", f"{am.topology.num_stream_states} a word"
        if isinstance(scorer, DiagonalGmm):
            size = f"{len(scorer.weights)} Gaussians of {scorer.dims} dimensions"
        else:
            size = f"{get_registration(type(scorer))[0]} with {_count_values(scorer)} parameters"
        yield f"{name} scorer", f"{am.trees[stream].num_densities} densities, {size}"


def _count_values(value: Any) -> int:
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict | tuple | list):
        return sum(map(_count_values, value.values() if isinstance(value, dict) else value))
    return value.size if isinstance(value, np.ndarray) else 0


def _format_symbols(names: list[str]) -> str:
    return f"{len(names)}: {' '.join(names[:MAX_LISTED_SYMBOLS])}{' ...' * (len(names) > MAX_LISTED_SYMBOLS)}"
