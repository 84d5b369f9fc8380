"""Two-stream utterances sampled from a known HMM, for testing training."""

import numpy as np

from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Features
from speechread.io.archive import write_ark, write_scp
from speechread.io.datadir import STREAM_NAMES, Utterance, get_stream_dir, write_data_dir
from speechread.lang.lang import Lang
from speechread.model.system import System
from speechread.parallel.executor import LocalExecutor
from speechread.search.unit_graph import build_transcript_unit_graph
from speechread.train.em import EmSettings, alignment_to_posteriors, run_em
from speechread.train.initialization import build_flat_start_model, compute_equal_alignment
from speechread.train.shards import TrainingShard

LEXICON = {"ab": [["a", "b"]], "ba": [["b", "a"]], "cad": [["c", "a", "d"]], "dc": [["d", "c"]]}
LANG = Lang.from_lexicon({**LEXICON, "unheard": [["z"]]})
DIMS = 4
MEANS = np.random.default_rng(0).normal(0, 2, (2, len(LANG.base_phones), 3, DIMS))  # [streams, phones, states, dims]
SERIAL_EXECUTOR = LocalExecutor(1)


def generate_utterance(rng, video_leads=False, noise=(0.5, 0.5)):
    """Return words and each stream's features, with standard deviations `noise`. Video may lead by one state."""
    words = list(rng.choice(list(LEXICON), rng.integers(2, 5)))
    phones = ["SIL", *(phone for word in words for phone in LEXICON[word][0]), "SIL"]
    states = np.array([(LANG.base_phones.index(phone), state) for phone in phones for state in range(3)])
    durations = rng.geometric(0.3, len(states)) if video_leads else rng.integers(3, 7, len(states))
    audio_path = np.repeat(np.arange(len(states)), durations)
    video_path = np.minimum(audio_path + video_leads, len(states) - 1)
    streams = {}
    for index, path in enumerate((audio_path, video_path)):
        frames = MEANS[index, *states[path].T] + rng.normal(0, noise[index], (len(path), DIMS))
        streams[STREAM_NAMES[index]] = Features(frames.astype(np.float32), np.ones(len(path), np.float32))
    return words, streams


def generate_shard(utterance_count, seed=0, **options):
    rng = np.random.default_rng(seed)
    transcripts, utterances = zip(*(generate_utterance(rng, **options) for _ in range(utterance_count)), strict=True)
    return build_shard(transcripts, utterances), transcripts


def build_shard(transcripts, utterances):
    ids = [f"u{index}" for index in range(len(utterances))]
    return TrainingShard.from_utterances(ids, ids, utterances, graph=build_transcript_unit_graph(LANG, transcripts))


def train_monophones(shard, transcripts, stream, gaussians=0, **em_options):
    am = build_flat_start_model(LANG, stream, 3, shard.load_frames(stream))
    posteriors = alignment_to_posteriors(am, shard, compute_equal_alignment(LANG, 3, stream, (shard, transcripts)))
    settings = EmSettings(**{"num_iters": 10, "realign_iters": "all", **em_options})
    return run_em(am, [shard], [posteriors], settings, SERIAL_EXECUTOR, num_gaussians=gaussians)


def build_system(am, graph=None):
    return System(LANG, {stream: FrontEnd(FeatureSource(0.01, DIMS)) for stream in am.streams}, (am,), graph)


def write_corpus(directory, utterance_count, seed=0, **options):
    """Write a data directory of three speakers, with precomputed features for both streams."""
    rng = np.random.default_rng(seed)
    ids = [f"s{index % 3}-u{index:03}" for index in range(utterance_count)]
    write_utterances(directory, {utterance_id: generate_utterance(rng, **options) for utterance_id in ids})
    return directory


def write_utterances(directory, utterances):
    """Write `utterances`, which maps ids to words and features. An id's first two characters are the speaker."""
    write_data_dir(directory, [Utterance(key, key[:2], tuple(words), key) for key, (words, _) in utterances.items()])
    for stream in STREAM_NAMES:
        stream_directory = get_stream_dir(directory, stream)
        frames = ((key, streams[stream].frames) for key, (_, streams) in utterances.items())
        write_scp(stream_directory / "feats.scp", write_ark(stream_directory, "feats", frames))
        (stream_directory / "frame_shift").write_text("0.01\n")


def write_dict_and_grammar(directory):
    """Write `dict/lexicon.txt`, and a `grammar` that accepts any sequence of its words."""
    (directory / "dict").mkdir()
    lines = [f"{word} {' '.join(phones)}\n" for word, (phones,) in LEXICON.items()]
    (directory / "dict/lexicon.txt").write_text("".join(lines))
    (directory / "grammar").write_text(f"({' | '.join(LEXICON)})+\n")


def run_chain(speechread, directory, commands):
    """Run `commands`, separated by +, in which @NAME stands for a path under `directory`."""
    speechread("chain", *(directory / word[1:] if word[0] == "@" else word for word in commands.split()))
