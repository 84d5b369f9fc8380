"""Every command runs, and none replaces a user's file. A new command fails here until it is in one of the lists."""

import importlib.util
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from in_process import run_in_process
from tiny_encoders import make_encoder

from speechread.cli import main
from speechread.data.feature_cache import FEATURE_CACHE_DIRECTORY
from speechread.io.datadir import write_data_dir

# In the order of a recipe: each command reads the outputs of earlier ones.
WRITING_COMMANDS = """
import-corpus corpus data
copy-data-dir data/dev data/copy
subset-data-dir data/train 2 data/subset
combine-data data/both data/dev data/test
split-data data/train 2
add-noise --conditions 0dB data/dev
make-mfcc data/train data/dev data/test
make-mel-cepstra words
make-features --extractor log-mel data/subset
import-feats data/dev data/copy
compute-cmvn-stats data/test
track-mouths --mode whole-frame --crop-width 96 --crop-height 48 data/train data/dev words
make-dct data/train data/dev
make-lip-images words
prepare-dict data/train data/dev data/test data/dict
prepare-lang data/dict data/lang
train-lm --order 1 data/train data/lm.arpa
format-lm data/lang data/lm.arpa data/lang_lm
format-grammar data/lang grammar.txt data/lang_test
mkgraph data/lang_test exp/graph
train-mono --num-iters 3 --totgauss 100 data/train data/lang exp/mono
align-si data/train data/lang exp/mono exp/ali
align-fmllr data/train data/lang exp/mono exp/ali_fmllr
find-bad-utts data/train exp/ali exp/bad_utts
add-pron-probs data/train exp/ali data/lang_probs
train-sat --num-iters 1 100 100 data/train data/lang exp/ali exp/sat
train-deltas --num-iters 1 100 100 data/train data/lang exp/ali exp/tri
train-lda-mllt --num-iters 1 --mllt false --stream video 100 100 data/train data/lang exp/ali exp/video
train-av --num-iters 0 --topology product data/train data/lang exp/mono exp/video exp/av
train-concat --num-iters 1 --mllt false 100 100 data/train data/lang exp/ali exp/mono exp/video exp/concat
train-scorer --streams audio --scorer "tdnn --audio-epochs 1 --width 16" data/train data/lang exp/ali exp/mlp
train-mce --num-iters 1 data/dev exp/graph exp/mono exp/mce
train-neural --streams audio --audio-epochs 1 --width 16 data/train data/lang exp/ali exp/neural
train-pretrained --streams audio --model encoder --copies 0 --epochs 1 --width 16 data/train data/lang exp/ali exp/head
train-weights --tune-graph-weights false exp/graph data/dev exp/mono exp/weights
make-final-model --tune-graph-weights false exp/graph data/dev exp/mono exp/final.model
decode exp/final.model data/dev exp/decode
lmrescore data/lm.arpa exp/decode final rescored
train-words --gaussians 1 words exp/ml
train-gpd --epochs 1 words exp/ml exp/gpd
decode-words --final-model exp/words.model words exp/gpd exp/decode
score exp
report .
confusions --system final .
plot-results --kind bars exp/results.tsv wer.png
chain align-si data/dev data/lang exp/av exp/av_ali
measure-lag --output lag.tsv exp/av_ali
transcribe --model exp/final.model --output-dir transcripts clip.wav
align --model exp/final.model --output-dir transcripts clip.wav
make-final-model --tune-graph-weights false exp/graph data/dev exp/video exp/lips.model
preview --model exp/lips.model clip.mp4 preview.mp4
adapt --model exp/final.model --output adapted.model clip.wav
adapt --model exp/final.model --output exp/adapted.model data/dev
find-mouth --contact-sheet sheet.jpg clip.mp4
train-mouth-model --rounds 1 labels.csv mouths.npz
new-recipe recipe
"""
# These run after the writing commands. After the arrow is a fragment of the expected standard output.
PRINTING_COMMANDS = """
ali-to-ctm --level phones data/train exp/ali -> SIL
compare . . -> final
compute-wer data/dev/text exp/decode/dev/final/clean/hyp -> %WER
estimate-offset clip.mkv -> clip.mkv
info exp/final.model -> audio
lattice-best-path exp/decode/dev/final/clean -> -001
lattice-copy exp/decode/dev/final/clean -> -001
lattice-oracle exp/decode/dev/final/clean -> %WER
lattice-to-ctm-conf data/dev exp/decode/dev/final/clean -> -001
lattice-to-nbest exp/decode/dev/final/clean -> -001
plugins -> mfcc
"""
# fix-data-dir edits the user's tables by design, and keeps a backup.
CHECKING_COMMANDS = ("fix-data-dir", "validate-data-dir")
REQUIRED_MODULES = {"train-neural": "torch", "train-scorer": "torch", "train-pretrained": "transformers"}
USER_CONTENT = b"mine 1\n"


def parse_commands(text):
    return [shlex.split(line) for line in text.strip().splitlines()]


def iterate_writing_commands():
    """Yield the arguments of each writing command whose optional dependency is installed."""
    for arguments in parse_commands(WRITING_COMMANDS):
        if importlib.util.find_spec(REQUIRED_MODULES.get(arguments[0], "speechread")):
            if arguments[0] == "train-pretrained":
                make_encoder(Path("encoder"))
            yield arguments


def list_output_files():
    """Exclude logs and hidden files, and archives and cached features, which are named after their content."""
    return {
        path
        for path in Path().rglob("*")
        if path.is_file()
        and path.suffix != ".ark"
        and not any(part in ("log", FEATURE_CACHE_DIRECTORY) or part.startswith(".") for part in path.parts)
    }


def run_and_list_outputs(speechread, arguments):
    existing_files = list_output_files()
    speechread(*arguments)
    output_files = sorted(list_output_files() - existing_files)
    assert output_files, arguments
    return output_files


def refuses_to_replace(arguments, path):
    """Rerun a command with a user's file at `path`. It must keep the file, and may succeed if it does not need it."""
    original_content = path.read_bytes()
    path.write_bytes(USER_CONTENT)
    stderr = run_in_process(arguments).stderr
    assert path.read_bytes() == USER_CONTENT, f"{arguments} replaced {path}"
    path.write_bytes(original_content)
    if "--overwrite" not in stderr:
        return False
    assert any(name in stderr for name in path.parts[-2:])
    return True


@pytest.fixture
def command_inputs(frontal_sets, demo_recordings, tmp_path, monkeypatch):
    """Writes the files that the first commands read into a new current directory."""
    monkeypatch.chdir(tmp_path)
    # train-mouth-model would take half of the run time. tests/features/video checks its accuracy at full size.
    monkeypatch.setattr("speechread.features.video.training.IMAGES_PER_ROUND", 100)
    sets = {"train": frontal_sets["train"][:36:2], "dev": frontal_sets["dev"][::2], "test": frontal_sets["test"][::4]}
    for name, utterances in sets.items():
        write_data_dir(Path("corpus", name), utterances)
    word_tokens = [replace(utterance, words=("ab"[index % 2],)) for index, utterance in enumerate(sets["train"][:12])]
    write_data_dir(Path("words"), word_tokens)
    utterance = sets["train"][0]
    shutil.copy(utterance.audio, "clip.wav")
    shutil.copy(utterance.video, "clip.mp4")
    shutil.copy(next(iter(demo_recordings)), "clip.mkv")
    Path("clip.txt").write_text(" ".join(utterance.words))
    Path("grammar.txt").write_text("".join(" ".join(sentence.words) + "\n" for sentence in [utterance, *sets["dev"]]))
    Path("labels.csv").write_text("file,frame,left_x,left_y,right_x,right_y\nclip.mp4,0,60,100,100,100\n")


def test_every_command_is_listed():
    listed_commands = {arguments[0] for arguments in parse_commands(WRITING_COMMANDS + PRINTING_COMMANDS.lstrip())}
    assert set(main.speechread.list_commands(None)) == {*listed_commands, *CHECKING_COMMANDS}


def test_every_command_runs(command_inputs, speechread):
    for arguments in iterate_writing_commands():
        run_and_list_outputs(speechread, arguments)
    for *arguments, _, fragment in parse_commands(PRINTING_COMMANDS):
        assert fragment in speechread(*arguments).stdout, arguments
    Path("words/spk2utt").write_text("stale entry\n")
    assert "spk2utt" in speechread("validate-data-dir", "words", fails=True).stderr
    for command in CHECKING_COMMANDS:
        speechread(command, "words")


@pytest.mark.full
def test_no_command_replaces_user_file_without_overwrite(command_inputs, speechread):
    for arguments in iterate_writing_commands():
        output_files = run_and_list_outputs(speechread, arguments)
        if arguments[0] != "new-recipe":  # its outputs are the user's to edit
            speechread(*arguments)
        guarded_files = [path for path in output_files if refuses_to_replace(arguments, path)]
        assert guarded_files, arguments
        guarded_files[0].write_bytes(USER_CONTENT)
        speechread(arguments[0], "--overwrite", *arguments[1:])
        assert guarded_files[0].read_bytes() != USER_CONTENT, arguments
