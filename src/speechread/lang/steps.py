"""The pipeline steps that write dict directories, lang directories and n-gram models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from speechread.errors import InputError
from speechread.lang.arpa import write_arpa
from speechread.lang.fst import write_lang_with_grammar
from speechread.lang.grammar_fst import compile_arpa_fst, compile_grammar_fst
from speechread.lang.kneser_ney import estimate_kneser_ney
from speechread.lang.lang import GRAMMAR_FILE, LANG_FILE, LANG_OUTPUT_FILES, Lang, normalize_word
from speechread.lang.lexicon import (
    DICT_FILES,
    OOV_COUNTS_FILE,
    read_dict_dir,
    read_lexicon,
    remove_stress,
    write_dict_dir,
)
from speechread.lang.text_sources import (
    read_arpa_vocabulary,
    read_grammar_vocabulary,
    read_sentences,
    resolve_text_path,
)
from speechread.pipeline.step import Step
from speechread.settings import setting

_GRAMMAR_COMPILERS = {"format-grammar": compile_grammar_fst, "format-lm": compile_arpa_fst}


@dataclass(frozen=True)
class DictSettings:
    spell_missing: bool = setting(False, "Spell the words that --lexicon lacks, instead of treating them as <unk>.")
    keep_stress: bool = setting(False, "Keep ARPAbet's stress digits, which triple the number of vowels.")


@dataclass(frozen=True)
class LangSettings:
    sil_prob: float = setting(0.5, "Probability of silence around each word; 0 for none.", minimum=0, maximum=0.99)


@dataclass(frozen=True)
class LmSettings:
    order: int = setting(3, "The number of words in the longest n-grams.", minimum=1, maximum=9)


def prepare_dict(
    texts: Sequence[Path],
    dict_directory: Path,
    lexicon: Path | None,
    grammar: Path | None,
    lm: Path | None,
    settings: DictSettings,
) -> None:
    """Write `dict_directory` for the words of `texts`, `grammar` and `lm`, from the file `lexicon` or by spelling."""

    def write_outputs() -> None:
        entries = read_lexicon(lexicon) if lexicon else []
        word_counts = Counter(word for sentence in (read_sentences(texts) if texts else []) for word in sentence)
        word_counts.update(read_grammar_vocabulary(grammar) if grammar else ())
        word_counts.update(read_arpa_vocabulary(lm) if lm else ())
        entries = entries if settings.keep_stress else remove_stress(entries)
        write_dict_dir(dict_directory, entries, word_counts, settings.spell_missing or not lexicon)

    inputs = [*map(resolve_text_path, texts), *filter(None, (lexicon, grammar, lm))]
    outputs = [dict_directory / name for name in (*DICT_FILES, OOV_COUNTS_FILE)]
    Step("prepare-dict", dict_directory, inputs, outputs, settings).run(write_outputs)


def prepare_lang(dict_directory: Path, lang_directory: Path, oov: str | None, settings: LangSettings) -> None:
    """Write `lang_directory` from `dict_directory`. The word `oov` replaces words outside the lexicon."""

    def write_outputs() -> None:
        if (lang_directory / GRAMMAR_FILE).exists():
            raise InputError(f"{lang_directory}: its {GRAMMAR_FILE} would not match new word ids; move that file away")
        read_dict_dir(dict_directory, oov, settings.sil_prob).write(lang_directory)

    optional_inputs = [dict_directory / name for name in DICT_FILES]
    outputs = [lang_directory / name for name in LANG_OUTPUT_FILES]
    stamp_settings = {"lang": settings, "oov": oov}
    Step("prepare-lang", lang_directory, [], outputs, stamp_settings, optional_inputs).run(write_outputs)


def train_lm(texts: Sequence[Path], arpa_path: Path, lang_directory: Path | None, settings: LmSettings) -> None:
    """Write a Kneser-Ney model of `texts` to `arpa_path`. It also covers the words of `lang_directory`."""

    def write_outputs() -> None:
        lang = Lang.read(lang_directory) if lang_directory else Lang([])
        sentences = (
            [lang.words[word_id] if (word_id := lang.get_word_id(word)) else normalize_word(word) for word in sentence]
            for sentence in read_sentences(texts)
        )
        vocabulary = [word for word_id, word in enumerate(lang.words) if word_id not in (0, lang.oov_id)]
        write_arpa(arpa_path, estimate_kneser_ney(sentences, settings.order, vocabulary))

    inputs = [*map(resolve_text_path, texts), *([lang_directory / LANG_FILE] if lang_directory else [])]
    Step(f"train-lm.{arpa_path.name}", arpa_path.parent, inputs, [arpa_path], settings).run(write_outputs)


def format_lang(
    step_name: Literal["format-grammar", "format-lm"], lang_directory: Path, source: Path, output_directory: Path
) -> None:
    """Copy `lang_directory` to `output_directory`, with a G.fst compiled from `source`: a grammar or an ARPA model."""
    if lang_directory.resolve() == output_directory.resolve():
        raise InputError(f"{output_directory}: the output directory must differ from the input lang directory")
    if not source.is_file():
        raise InputError(f"{source}: no such file")

    def write_outputs() -> None:
        lang = Lang.read(lang_directory)
        write_lang_with_grammar(output_directory, lang, _GRAMMAR_COMPILERS[step_name](source, lang))

    inputs = [lang_directory / LANG_FILE, source]
    outputs = [output_directory / name for name in (*LANG_OUTPUT_FILES, GRAMMAR_FILE)]
    Step(step_name, output_directory, inputs, outputs, replaces=list(_GRAMMAR_COMPILERS)).run(write_outputs)
