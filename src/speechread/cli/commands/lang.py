"""Commands that build lexicons, language models and graphs."""

from pathlib import Path

import click

from speechread.cli.options import PATH_TYPE, config_option, settings_options
from speechread.lang.steps import (
    DictSettings,
    LangSettings,
    LmSettings,
    format_lang,
    prepare_dict,
    prepare_lang,
    train_lm,
)
from speechread.pipeline.ownership import check_output_path


@click.command()
@click.argument("texts", metavar="[TEXT]...", type=PATH_TYPE, nargs=-1)
@click.argument("dict_directory", metavar="DICT", type=PATH_TYPE)
@click.option("--lexicon", type=PATH_TYPE, help="Pronunciations, in Kaldi's or CMUdict's format.")
@click.option("--grammar", type=PATH_TYPE, help="Also include the words of this grammar.")
@click.option("--lm", type=PATH_TYPE, help="Also include the words of this ARPA model.")
@settings_options(DictSettings)
@config_option
def prepare_dict_command(
    texts: tuple[Path, ...],
    dict_directory: Path,
    lexicon: Path | None,
    grammar: Path | None,
    lm: Path | None,
    settings: DictSettings,
) -> None:
    """Make a dict directory from a lexicon file or from spelling.

    Each TEXT is a data directory, or a file of one sentence per line. Without --lexicon, its words are spelled: their
    letters are their phones. With --lexicon, the words that the lexicon lacks are listed in DICT/oov_counts.txt.

    \b
      speechread prepare-dict data/train data/local/dict
      speechread prepare-dict --lexicon cmudict.dict data/train data/local/dict
    """
    if not texts and not lexicon:
        raise click.UsageError("give TEXT, --lexicon or both")
    prepare_dict(texts, dict_directory, lexicon, grammar, lm, settings)


@click.command()
@click.argument("dict_directory", metavar="DICT", type=PATH_TYPE)
@click.argument("oov_and_tmp", metavar="[OOV [TMP]]", nargs=-1)
@click.argument("lang_directory", metavar="LANG", type=PATH_TYPE)
@settings_options(LangSettings)
@config_option
def prepare_lang_command(
    dict_directory: Path, oov_and_tmp: tuple[str, ...], lang_directory: Path, settings: LangSettings
) -> None:
    """Make a lang directory from a dict directory.

    DICT needs only a lexicon.txt or a lexiconp.txt. In training, OOV replaces the words outside the lexicon; it is
    <unk> if the lexicon has that word, and without one such words are errors. TMP is accepted as in Kaldi, and ignored.

    \b
      speechread prepare-lang data/local/dict data/lang
    """
    if len(oov_and_tmp) > 2:
        raise click.UsageError("too many arguments")
    prepare_lang(dict_directory, lang_directory, oov_and_tmp[0] if oov_and_tmp else None, settings)


@click.command()
@click.argument("texts", metavar="TEXT...", type=PATH_TYPE, nargs=-1, required=True)
@click.argument("arpa", type=PATH_TYPE)
@click.option("--lang", type=PATH_TYPE, help="Give this lang's words a nonzero probability, even if TEXT lacks them.")
@settings_options(LmSettings)
@config_option
def train_lm_command(texts: tuple[Path, ...], arpa: Path, lang: Path | None, settings: LmSettings) -> None:
    """Estimate a Kneser-Ney n-gram model from text, and write it in ARPA's format.

    Each TEXT is a data directory, or a file of one sentence per line. ARPA is gzipped if its name ends in .gz.

    \b
      speechread train-lm --lang data/lang data/train data/local/lm/lm.arpa.gz
    """
    check_output_path(arpa, is_step_output=True)
    train_lm(texts, arpa, lang, settings)


@click.command()
@click.argument("lang", type=PATH_TYPE)
@click.argument("arpa", type=PATH_TYPE)
@click.argument("lexicon", metavar="[LEXICON]", nargs=-1)
@click.argument("out_lang", type=PATH_TYPE)
def format_lm_command(lang: Path, arpa: Path, lexicon: tuple[str, ...], out_lang: Path) -> None:
    """Make a lang directory for decoding, from a lang directory and an ARPA n-gram model.

    The model may have any order, and may be gzipped. LEXICON is accepted as in Kaldi, and ignored.

    \b
      speechread format-lm data/lang data/local/lm.arpa.gz data/lang_test
    """
    if len(lexicon) > 1:
        raise click.UsageError("too many arguments")
    format_lang("format-lm", lang, arpa, out_lang)


@click.command()
@click.argument("lang", type=PATH_TYPE)
@click.argument("grammar", type=PATH_TYPE)
@click.argument("out_lang", type=PATH_TYPE)
def format_grammar_command(lang: Path, grammar: Path, out_lang: Path) -> None:
    """Make a lang directory for decoding, from a lang directory and a finite-state grammar.

    Each line of GRAMMAR is a rule or a sentence. | separates alternatives, ( ) groups, [ ] is optional, * + {3} and
    {2,5} repeat, and # starts a comment:

    \b
      $digit = one | two | three
      [please] (call | dial) $digit{3,5}
    """
    format_lang("format-grammar", lang, grammar, out_lang)


@click.command()
@click.argument("lang", type=PATH_TYPE)
@click.argument("graph", type=PATH_TYPE)
def mkgraph_command(lang: Path, graph: Path) -> None:
    """Build the decoding graph of a lang that has a grammar or an n-gram model, into GRAPH/graph.

    One graph serves every model with the lang's phones, whatever its trees and topology.
    """
    from speechread.model.graph_step import make_graph  # loads numba, which the other commands here do not need

    make_graph(lang, graph)
