"""Forced alignment of examples into Kaldi archives."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from speechread.data.examples import Example
from speechread.data.shards import TRAINING_SHARD_SIZE
from speechread.io.archive import write_ark
from speechread.io.datadir import StreamName
from speechread.model.system import System
from speechread.parallel.executor import Executor, map_shards
from speechread.search.aligner import Aligner
from speechread.train.shards import TrainingShard


def align_examples(
    system: System,
    examples: Sequence[Example],
    streams: Sequence[StreamName],
    beam: float,
    output_directory: Path,
    executor: Executor,
) -> dict[str, str]:
    """Align `examples` on `streams` into `output_directory/ali.*.ark`. Return the scp entry of each success, by id."""
    aligner = Aligner(system.am, beam, system.get_decoding_config("av").fusion)
    align_shard = partial(_align_shard, system, streams, aligner, output_directory)
    return dict(map_shards(executor, align_shard, examples, TRAINING_SHARD_SIZE, "aligning"))


def _align_shard(
    system: System, streams: Sequence[StreamName], aligner: Aligner, directory: Path, examples: Sequence[Example]
) -> list[tuple[str, str]]:
    front_ends = {stream: system.front_ends[stream] for stream in streams}
    utterances = [
        system.adapt_to_speaker(example.speaker_stats).apply_front_ends(example.read_raw_features(front_ends))
        for example in examples
    ]
    shard = TrainingShard.from_examples(system.lang, examples, utterances)
    aligner = shard.widen_beam(aligner)
    alignments = zip(shard.utterance_ids, aligner.align_utterances(shard.to_aligner_batch()), strict=True)
    entries = write_ark(directory, "ali", ((key, alignment.labels) for key, alignment in alignments if alignment))
    return list(entries.items())
