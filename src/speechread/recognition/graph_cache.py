"""Replacing a model's graph by that of another grammar or n-gram model. Graphs are kept in the user's cache."""

import hashlib
import importlib.metadata
import logging
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from speechread.decode.duration_range import MAX_UTTERANCE_SECONDS
from speechread.errors import InputError, format_truncated_list
from speechread.io.serialization import compute_fingerprint, write_model
from speechread.lang.lang import Lang
from speechread.lang.lexicon import read_lexicon
from speechread.lang.lexicon_extension import LexiconExtender
from speechread.model.model_file import read_model
from speechread.model.system import DecodingConfig, DecodingGraph, System
from speechread.pipeline.ownership import disable_write_guard, get_user_directory
from speechread.search.beam_search import SearchSettings
from speechread.search.unit_graph import expand_context, has_word_loop

log = logging.getLogger(__name__)


def replace_language_model(system: System, grammar: Path | None, lm: Path | None, lexicon: Path | None) -> System:
    """Return `system` with the graph of `grammar` or `lm` (none if neither), and the pronunciations of `lexicon`."""
    source = grammar or lm
    if grammar and lm:
        raise InputError("grammar and lm are mutually exclusive")
    if system.isolated_words:
        raise InputError(f"{source or lexicon}: a model of isolated words keeps its own list of words")
    if not source:
        entries = read_lexicon(lexicon) if lexicon else []
        words = [*system.lang.words[1:], *(entry.word for entry in entries)]
        return replace(system, lang=LexiconExtender(system.lang).build_lang(words, entries)[0], graph=None)
    cache_key = [importlib.metadata.version("speechread"), system.lang, *map(_hash_file, (grammar, lm, lexicon))]
    cache_path = get_user_directory("XDG_CACHE_HOME", "~/.cache") / "graphs" / compute_fingerprint(cache_key)[:32]
    try:
        decoding_graph = read_model(cache_path, DecodingGraph)
    except InputError:
        with disable_write_guard():
            decoding_graph = _build_decoding_graph(system.lang, source, bool(grammar), lexicon)
            with suppress(OSError):  # the cache directory may not be writable
                write_model(cache_path, decoding_graph)
    is_looped = has_word_loop(decoding_graph.graph)
    configs = {mode: _with_default_beams(config, is_looped) for mode, config in system.decoding_configs.items()}
    # The duration of a grammar's sentences is unknown, so every clip is searched for more than one.
    durations = 0.0, MAX_UTTERANCE_SECONDS if is_looped else 0.0
    return replace(
        system, lang=decoding_graph.lang, graph=decoding_graph.graph, decoding_configs=configs, duration_range=durations
    )


def _with_default_beams(config: DecodingConfig, is_looped: bool) -> DecodingConfig:
    """The model's beams were chosen for its own graph. A finite grammar is retried until it reaches a final state."""
    retries = 0 if is_looped else SearchSettings.retries
    search = replace(config.search, beam=SearchSettings.beam, max_active=SearchSettings.max_active, retries=retries)
    return replace(config, search=search)


def _hash_file(path: Path | None) -> str:
    if path and not path.is_file():
        raise InputError(f"{path}: no such file")
    return hashlib.sha256(path.read_bytes()).hexdigest() if path else ""


def _build_decoding_graph(lang: Lang, source: Path, is_grammar: bool, lexicon: Path | None) -> DecodingGraph:
    from speechread.lang.decoding_graph import compile_decoding_graph
    from speechread.lang.fst import write_lang_with_grammar
    from speechread.lang.grammar_fst import compile_arpa_fst, compile_grammar_fst
    from speechread.lang.text_sources import read_arpa_vocabulary, read_grammar_vocabulary

    log.info("%s: building its graph; this is done once", source)
    read_vocabulary = read_grammar_vocabulary if is_grammar else read_arpa_vocabulary
    compile_fst = compile_grammar_fst if is_grammar else compile_arpa_fst
    lang, guessed_words = LexiconExtender(lang).build_lang(
        read_vocabulary(source), read_lexicon(lexicon) if lexicon else ()
    )
    if guessed_words:
        word_list = format_truncated_list(guessed_words)
        log.warning("%s: guessed the pronunciation of %s; a lexicon can specify it", source, word_list)
    with tempfile.TemporaryDirectory() as directory:
        write_lang_with_grammar(Path(directory), lang, compile_fst(source, lang))
        return DecodingGraph(lang, expand_context(compile_decoding_graph(Path(directory)), lang))
