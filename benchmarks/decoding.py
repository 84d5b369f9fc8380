"""Decoding against a peer, with the search settings of both tuned on dev for equal WER."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.harness import REPEAT_COUNT, Benchmark, Cost, Row, log
from speechread.evaluate.wer import count_errors
from speechread.io.tables import read_table
from speechread.search.beam_search import SearchSettings

WER_TOLERANCE = 0.3  # points of WER that the peer may give up for speed


class SearchConfig(NamedTuple):
    """The defaults are a very wide beam."""

    lm_weight: float = 10
    beam: float = 24  # in Kaldi's units: log-likelihood over lm_weight
    max_active: int = 10_000

    @staticmethod
    def from_defaults(lm_weight: float = SearchSettings.lm_weight) -> SearchConfig:
        """Return the decoder's default beams, which 0 selects."""
        return SearchConfig(lm_weight, 0, 0)

    @staticmethod
    def from_kaldi_defaults(lm_weight: float) -> SearchConfig:
        """Return the beams of Kaldi's steps/decode.sh."""
        return SearchConfig(lm_weight, 13, 7000)


class SearchGrid(NamedTuple):
    """The values that are tried, narrowest first."""

    beam_widths: Sequence[float] = (4, 6, 8, 9, 10, 11, 12, 13, 14, 16)
    max_actives: Sequence[int] = (50, 100, 200, 400, 700, 1500, 4000)


Decode = Callable[[Path, SearchConfig], tuple[Cost, float]]  # returns the cost and the WER of a data directory
Trial = Callable[[SearchConfig], tuple[float, float]]  # returns the seconds and the WER on dev


@dataclass(frozen=True)
class SpeechreadDecoder:
    benchmark: Benchmark
    graph: Path
    model: Path
    core_count: int = 1
    lattices: bool = False

    def decode(self, data_directory: Path, config: SearchConfig) -> tuple[Cost, float]:
        options: tuple[object, ...] = "--lm-weight", config.lm_weight, "--beam", config.beam * config.lm_weight
        options += "--max-active", config.max_active, "--nj", self.core_count, "--model", self.model
        options += () if self.lattices else ("--lattice-beam", 0)
        with TemporaryDirectory(dir=self.benchmark.work_directory) as output_directory:
            command = ["decode", *options, self.graph, data_directory, output_directory]
            cost = self.benchmark.run_speechread(command, core_count=self.core_count)
            hypotheses = read_table(next(Path(output_directory).rglob("hyp")), allow_empty=True)
        return cost, compute_wer(data_directory, hypotheses)


def compute_wer(data_directory: Path, hypotheses: Mapping[str, str]) -> float:
    counts = [
        count_errors(text.split(), hypotheses.get(key, "").split())
        for key, text in read_table(data_directory / "text").items()
    ]
    return 100 * sum(count.errors for count in counts) / sum(count.word_count for count in counts)


def load_or_tune_configs(
    benchmark: Benchmark, name: str, tune_configs: Callable[[], Sequence[SearchConfig]]
) -> list[SearchConfig]:
    """Return the result of `tune_configs`, which runs once and is cached in WORK/beams/NAME."""
    directory = benchmark.prepare_once(
        f"beams/{name}", lambda directory: (directory / "beams.json").write_text(json.dumps(tune_configs()))
    )
    return [SearchConfig(*values) for values in json.loads((directory / "beams.json").read_text())]


def make_dev_trial(decode: Decode, dev_directory: Path) -> Trial:
    @cache
    def run_trial(config: SearchConfig) -> tuple[float, float]:
        cost, wer = decode(dev_directory, config)
        log.info("On dev, %s: WER %.2f%% in %.1f s", config, wer, cost.seconds)
        return cost.seconds, wer

    return run_trial


def tune_at_equal_wer(
    run_trial: Trial, run_peer_trial: Trial, lm_weights: Sequence[float], search_grid: SearchGrid
) -> list[SearchConfig]:
    """Return [speechread's config, the peer's] for the peer tuned for speed, then the same at its default beams.

    speechread's is the fastest whose WER is at most the peer's, or else the fastest with its lowest WER.
    """
    widest_configs = [SearchConfig(weight, search_grid.beam_widths[-1]) for weight in lm_weights]
    best_wer = min(run_trial(config)[1] for config in widest_configs)
    peer_best_wer = min(run_peer_trial(config)[1] for config in widest_configs)
    tuned_config = _find_fastest_config(
        run_peer_trial, search_grid, widest_configs, max(best_wer, peer_best_wer) + WER_TOLERANCE
    )
    default_config = SearchConfig.from_kaldi_defaults(tuned_config.lm_weight)
    configs = []
    for peer_config in tuned_config, default_config:
        max_wer = max(best_wer, run_peer_trial(peer_config)[1])
        configs += [_find_fastest_config(run_trial, search_grid, widest_configs, max_wer), peer_config]
    return configs


def _find_fastest_config(
    run_trial: Trial, search_grid: SearchGrid, widest_configs: Sequence[SearchConfig], max_wer: float
) -> SearchConfig:
    """Narrow each of `widest_configs` that reaches `max_wer`, in beam and then max_active; return the fastest."""

    def find_first_within_wer(choices: Iterable[SearchConfig], default: SearchConfig) -> SearchConfig:
        return next((config for config in choices if run_trial(config)[1] <= max_wer), default)

    def narrow_config(start: SearchConfig) -> SearchConfig:
        best = find_first_within_wer((start._replace(beam=beam) for beam in search_grid.beam_widths), start)
        return find_first_within_wer((best._replace(max_active=count) for count in search_grid.max_actives), best)

    return min((narrow_config(config) for config in widest_configs if run_trial(config)[1] <= max_wer), key=run_trial)


def build_startup_row(description: str, timings: Sequence[tuple[float, float, str]]) -> Row:
    """Compare `timings`: for speechread and the peer, the total seconds, the seconds for one utterance, and a note."""
    (seconds, startup_seconds, _), (peer_seconds, peer_startup_seconds, _) = timings
    cells = [f"{total:.2f} s ({startup:.2f} s start-up){note}" for total, startup, note in timings]
    net_speedup = (peer_seconds - peer_startup_seconds) / (seconds - startup_seconds)
    result = f"{peer_seconds / seconds:.1f}x as fast; {net_speedup:.1f}x after start-up"
    return Row(description, cells[0], cells[1], result, "2x")


def measure_decoding(
    description: str,
    decoders: Sequence[Decode],
    configs: Sequence[SearchConfig],
    data_directory: Path,
    single_utterance_directory: Path,
    repeat_count: int = REPEAT_COUNT,
) -> Iterator[Row]:
    """Yield a row for each pair of `configs`, which come from `tune_at_equal_wer`.

    The decoders run alternately, and each time is the median of `repeat_count` rounds.
    """
    for peer_description, config_pair in ("tuned for speed", configs[:2]), ("at its usual beams", configs[2:]):
        pairs = list(zip(decoders, config_pair, strict=True))
        rounds = [
            [(decode(single_utterance_directory, config), decode(data_directory, config)) for decode, config in pairs]
            for _ in range(repeat_count)
        ]
        timings = []
        for (lm_weight, beam, max_active), runs in zip(config_pair, zip(*rounds, strict=True), strict=True):
            (startup_cost, _), (total_cost, wer) = (median_low(results) for results in zip(*runs, strict=True))
            note = f", WER {wer:.1f}%, weight {lm_weight:g}, beam {beam:g}, max-active {max_active}"
            timings.append((total_cost.seconds, startup_cost.seconds, note))
        yield build_startup_row(f"{description}, beside gmm-decode-faster {peer_description}", timings)


def build_topology_row(task_name: str, boundary: tuple[Cost, float], product: tuple[Cost, float]) -> Row:
    cells = [f"{cost.seconds:.2f} s, WER {wer:.1f}%" for cost, wer in (boundary, product)]
    result = f"{boundary[0].seconds / product[0].seconds:.2f}x the time"
    description = f"{task_name}: av-boundary beside av-product, at the default beams"
    return Row(description, cells[0], cells[1], result, "at most 1.3x")
