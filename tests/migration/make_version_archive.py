"""Write version-N.tar.xz. The release that wrote format version N runs this, so it uses that release's API."""

import os
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import av
import numpy as np

from demo.camera import Take
from demo.head import Head
from demo.language import LEXICON, pronounce
from demo.speakers import make_speaker
from demo.speech import RATE, speak
from speechread.io.datadir import Utterance, write_data_dir

WORDS = ["one", "two", "five", "six"]
FEATURE_COMMANDS = """
track-mouths --mode whole-frame --crop-width 32 --crop-height 24 --mouth-model constant.npz train dev test words
make-mfcc --num-ceps 8 train dev test words
make-dct --dct-size 4 train dev test
make-lip-images --image-width 24 --image-height 16 --block 8 --max-shift 2 words
make-mel-cepstra cepstra
"""
TRAINING_COMMANDS = """
prepare-dict --lexicon lexicon.txt train dict
prepare-lang dict lang
format-grammar lang grammar.txt lang_test
mkgraph lang_test graph
train-mono --totgauss 60 train lang mono
align-si train lang mono ali
align-si test lang mono test_ali
train-lda-mllt --dim 10 --audio-context 2 50 80 train lang ali audio
train-lda-mllt --stream video --static-dim 8 --dim 10 --video-context 3 --variance-floor 0.5 50 60 train lang ali video
train-av --topology product train lang audio video av
train-neural --width 24 --audio-epochs 60 --video-epochs 60 train lang ali neural
train-weights --weights gpd-phone graph dev av weights
make-final-model --weights automatic graph dev av final.model
make-final-model graph dev neural neural.model
adapt --model final.model --output adapted.model dev
train-words --states 5 --gaussians 1 --trim 30 words audio_words
train-words --stream video --states 3 --gaussians 1 words video_words
decode-words --final-model words.model words audio_words video_words said
decode --model mono graph test said
decode --model av --tuned weights graph test said
decode final.model test said
decode neural.model --system network test said
decode adapted.model test said
"""
VERSION_2_COMMANDS = """
align-si train lang audio audio_ali
train-sat 50 80 train lang audio_ali sat
train-concat --dim 12 50 60 train lang ali audio video concat
train-scorer --streams audio --scorer "head --width 12" train lang ali head
make-final-model graph dev sat sat.model
make-final-model graph dev concat early.model
make-final-model --fusion late graph dev av late.model
make-final-model graph dev head head.model
copy-data-dir test vtln
subset-data-dir --first test 1 shape
subset-data-dir --first test 1 transformed
make-features --extractor vtln-mfcc vtln
make-features --extractor lip-shape shape
make-features --extractor "log-mel --num-mel-bins 4 + cmvn + deltas --order 1" transformed
"""
ALL_MODES = ["av", "audio", "video"]
MODEL_MODES = {"final": ALL_MODES, "neural": ALL_MODES, "words": ALL_MODES}
VERSION_2_MODEL_MODES = {"sat": ["audio"], "early": ["av"], "late": ["av"], "head": ["audio"]}
OMITTED_DIRECTORIES = ["train", "dev", "ali"]
VERSION_2_OMITTED_DIRECTORIES = ["audio_ali", "audio", "video", "sat", "concat", "head", "neural"]
VERSION_2_OMITTED_DIRECTORIES += ["words", "audio_words", "video_words"]  # words.model has the same classes


def record_utterance(utterance_id, speaker_index, words, rng):
    """Write a clip whose video shows only the mouth."""
    speaker = make_speaker(speaker_index, 0)
    path = Path.cwd() / "media" / f"{utterance_id}.mp4"
    recording = Take(speak(pronounce(words, 0, rng)[0][1:-1], speaker, rng), rng)
    images = list(recording.film(Head(speaker.face, 0, (160, 160), 0.55), path))
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg4", 25, {"qmin": "3", "qmax": "3"}, width=48, height=32)
        audio = container.add_stream("aac", RATE, layout="mono", bit_rate=32000)
        for image, row in zip(images, recording.mouths, strict=True):
            x, y = (round(float(value)) for value in row.split("\t")[3:5])
            crop = image[y - 16 : y + 16, x - 24 : x + 24].copy()
            container.mux(video.encode(av.VideoFrame.from_ndarray(crop, "gray")))
        samples = av.AudioFrame.from_ndarray(recording.speech.samples.astype(np.float32)[None], "flt", "mono")
        samples.sample_rate = RATE
        container.mux([*audio.encode(samples), *audio.encode(), *video.encode()])
    return Utterance(utterance_id, utterance_id[:2], tuple(words), utterance_id, str(path), str(path))


def write_corpus():
    rng = np.random.default_rng(0)
    for name, utterance_count in {"train": 48, "dev": 8, "test": 4}.items():
        transcripts = [rng.choice(WORDS, 3).tolist() for _ in range(utterance_count)]
        utterances = [
            record_utterance(f"s{index % 2}-{name}{index:02}", index % 2, words, rng)
            for index, words in enumerate(transcripts)
        ]
        write_data_dir(Path(name), utterances)
    tokens = [
        record_utterance(f"s{speaker}-{word}{repetition}", speaker, [word], rng)
        for speaker in range(3)
        for word in WORDS
        for repetition in range(2)
    ]
    write_data_dir(Path("words"), tokens)
    write_data_dir(Path("cepstra"), tokens[:1])
    Path("lexicon.txt").write_text("".join(f"{word} {' '.join(LEXICON[word])}\n" for word in WORDS))
    Path("grammar.txt").write_text(f"$word = {' | '.join(WORDS)}\n$word $word $word\n")
    with np.load(next(Path(os.environ["SPEECHREAD_ROOT"]).glob("src/**/default-mouth-model.npz"))) as model:
        np.savez("constant.npz", **{name: np.full_like(array, 1e-3) for name, array in model.items()})


def run_commands(lines):
    """Run one command per line, and return the standard output."""
    command = ["speechread", "chain", *shlex.split(lines.strip().replace("\n", " + "))]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_encoder_extractor():
    """Store the fields of a fitted encoder directly: fitting one needs pretrained weights."""
    from speechread.features.audio.encoder.extractor import Encoder
    from speechread.io.model_file import write_model  # isort: skip

    Path("encoder").mkdir(exist_ok=True)
    write_model(Path("encoder/extractor.mdl"), Encoder("openai/whisper-base", "4 6", "0" * 16, 1024))


def write_transcripts(model_modes):
    clips = [str(path) for path in sorted(Path("media").iterdir()) if is_test_clip(path)]
    for model, modes in model_modes.items():
        model_clips = " ".join(clip for clip in clips if ("test" in clip) != (model == "words"))
        for mode in modes:
            output = run_commands(f"transcribe --nj 1 --model {model}.model --streams {mode} {model_clips}")
            Path(f"said/{model}-{mode}.txt").write_text(output)


def is_test_clip(path):
    return "test" in path.name or (path.name.startswith("s0-") and path.stem[3:-1] in WORDS)


def is_archived(path, omitted_directories):
    if path.parts[0] == "media":
        return is_test_clip(path)
    is_crop_archive = path.parts[:2] == ("words", "mouths") and path.suffix == ".ark"
    is_unused = is_crop_archive or path.suffix == ".jpg" or ".speechread" in path.parts
    return path.is_file() and not is_unused and path.parts[0] not in omitted_directories


def main(version):
    archive_path = Path(__file__).resolve().with_name(f"version-{version}.tar.xz")
    Path(f"/tmp/version-{version}/media").mkdir(parents=True)
    os.chdir(f"/tmp/version-{version}")
    write_corpus()
    run_commands(FEATURE_COMMANDS)
    table = Path("words/lips/feats.scp")  # the video model is to lack one word of the vocabulary
    table.write_text("".join(line for line in table.read_text().splitlines(keepends=True) if "-five" not in line))
    run_commands(TRAINING_COMMANDS)
    Path("said/phones.ctm").write_text(run_commands("ali-to-ctm --level phones test test_ali"))
    write_transcripts(MODEL_MODES)
    omitted_directories = OMITTED_DIRECTORIES
    if version == 2:
        run_commands(VERSION_2_COMMANDS)
        write_transcripts(VERSION_2_MODEL_MODES)
        write_encoder_extractor()
        omitted_directories = OMITTED_DIRECTORIES + VERSION_2_OMITTED_DIRECTORIES
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for path in sorted(Path().rglob("*")):
            if path.is_file() and is_archived(path, omitted_directories):
                archive.add(path)


if __name__ == "__main__":
    main(int(sys.argv[1]))
