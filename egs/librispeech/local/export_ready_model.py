"""Write the ready English model: a final audio model without its graph and vocabulary.

python local/export_ready_model.py exp/pretrained.model ready-english.model
"""

import sys
from dataclasses import replace
from pathlib import Path

from speechread.io.serialization import write_model
from speechread.lang.lexicon_extension import LexiconExtender
from speechread.model.model_file import read_model
from speechread.model.system import System

if __name__ == "__main__":
    input_path, output_path = map(Path, sys.argv[1:])
    system = read_model(input_path, System)
    write_model(output_path, replace(system, lang=LexiconExtender(system.lang).build_lang([])[0], graph=None))
