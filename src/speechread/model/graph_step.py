"""The pipeline step that compiles and stores a decoding graph."""

from pathlib import Path

from speechread.io.serialization import write_model
from speechread.lang.decoding_graph import compile_decoding_graph
from speechread.lang.lang import GRAMMAR_FILE, LANG_FILE, Lang
from speechread.model.system import DecodingGraph
from speechread.pipeline.step import Step
from speechread.search.unit_graph import expand_context


def make_graph(lang_directory: Path, graph_directory: Path) -> None:
    """Write the decoding graph of `lang_directory`, which must have a G.fst, to `graph_directory`/graph."""

    def write_graph() -> None:
        lang = Lang.read(lang_directory)
        graph = expand_context(compile_decoding_graph(lang_directory), lang)
        write_model(graph_directory / "graph", DecodingGraph(lang, graph))

    inputs = [lang_directory / LANG_FILE, lang_directory / GRAMMAR_FILE]
    Step("mkgraph", graph_directory, inputs, [graph_directory / "graph"]).run(write_graph)
