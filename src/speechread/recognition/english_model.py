"""The ready English model: a head over Whisper's encoder, trained by egs/librispeech. See ready-english.txt."""

from pathlib import Path

from speechread.model.model_file import read_model
from speechread.model.system import System

ENGLISH_MODEL_PATH = Path(__file__).with_name("ready-english.model")


def load_english_system() -> System:
    return read_model(ENGLISH_MODEL_PATH, System)
