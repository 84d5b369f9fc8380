"""First alignments from a pretrained model with another phone set, as an alternative to the flat start."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from speechread.data.examples import attach_cached_audio
from speechread.errors import InputError
from speechread.io.archive import read_array
from speechread.lang.lang import Lang
from speechread.lang.lexicon_extension import LexiconExtender, normalize_phone
from speechread.model.system import System
from speechread.search.alignment import Alignment
from speechread.train.em import EmSettings
from speechread.train.forced_alignment import align_examples
from speechread.train.initialization import PhoneSegmentation
from speechread.train.trainer import Trainer
from speechread.train.word_segmentation import build_phone_segmentation

log = logging.getLogger(__name__)


def bootstrap_phone_segmentations(
    system: System, trainer: Trainer, data_directory: Path
) -> dict[str, PhoneSegmentation]:
    """Return a segmentation into the phones of `trainer.lang` for each of its examples that `system` can align."""
    lang = trainer.lang
    if not lang.silence_id:
        raise InputError("from_ready requires a lang directory with an optional silence")
    encoder = system.front_ends["audio"].source.extractor
    assert encoder is not None
    examples = attach_cached_audio(trainer.examples, data_directory, encoder)
    examples = [example for example in examples if "audio" in example.feature_entries]
    lexicon = lang.lexicon if LexiconExtender(lang).arpabet_to_model_phone else []
    lexicon = [entry for entry in lexicon if entry.word != lang.words[lang.oov_id]]
    lexicon = [entry for entry in lexicon if set(map(normalize_phone, entry.phones)) <= set(system.lang.base_phones)]
    words = {word for example in examples for word in example.words}
    system = replace(system, lang=LexiconExtender(system.lang).build_lang(words, lexicon)[0])
    entries = align_examples(system, examples, ["audio"], EmSettings.beam, trainer.scratch_directory, trainer.executor)
    log.info("the pretrained model aligned %d of %d utterances", len(entries), len(examples))
    return {
        example.id: _convert_alignment(Alignment(read_array(entries[example.id])), example.words, system, lang)
        for example in examples
        if example.id in entries
    }


def _convert_alignment(alignment: Alignment, words: Sequence[str], source: System, lang: Lang) -> PhoneSegmentation:
    """Keep a word's phone boundaries if `lang` has the same pronunciation, and otherwise divide its time equally."""
    starts, _, source_phones, _ = alignment.get_phone_segments()
    phone_names = [normalize_phone(lang.base_phones[base]) for base in lang.phone_to_base]
    pronunciations = []
    word_boundaries = []
    for word_id, (start, end) in zip(lang.get_word_ids(words), alignment.get_word_spans(), strict=True):
        is_in_word = (start <= starts) & (starts < end)
        source_names = [source.lang.base_phones[phone] for phone in source_phones[is_in_word]]
        variants = [variant for variant, _ in lang.get_pronunciations(word_id)]
        matches = [variant for variant in variants if [phone_names[phone] for phone in variant] == source_names]
        pronunciations.append((matches or variants)[0])
        word_boundaries.append(np.r_[starts[is_in_word] if matches else start, end] * source.frame_shift)
    duration = len(alignment.labels) * source.frame_shift
    return build_phone_segmentation(lang.silence_id, pronunciations, word_boundaries, duration)
