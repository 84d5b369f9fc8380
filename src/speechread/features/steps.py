"""Pipeline steps that write features and noisy copies of data directories. Up-to-date outputs are not recomputed."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from speechread.errors import InputError, OverwriteError
from speechread.features.audio.noise import NoiseConfig
from speechread.features.extraction import extract_audio_features, extract_video_features
from speechread.features.extractors import Extractor, Transformed
from speechread.features.precomputed import find_precomputed_features, write_precomputed_features
from speechread.features.speaker_stats import write_cmvn_stats
from speechread.features.storage import list_feature_files, read_optional_table
from speechread.io import datadir
from speechread.io.datadir import StreamName, get_stream_dir, list_table_paths
from speechread.io.tables import read_table_rows, write_table
from speechread.parallel.executor import Executor
from speechread.pipeline.ownership import is_overwrite_allowed
from speechread.pipeline.step import ANY_STEP, Step, lock_stale_steps

log = logging.getLogger(__name__)

EXTRACTION_STEP_NAMES = {"audio": "sound-features", "video": "lip-features"}
IMPORT_STEP_NAME = "import-feats"


def run_extraction_steps(data_directories: Sequence[Path], extractor: Extractor, executor: Executor) -> None:
    """Write the features of the fitted `extractor` for those `data_directories` in which they are out of date.

    Directories with the same recordings, such as noisy copies, succeed or fail together. A failure stops no others.
    """
    groups = defaultdict(list)
    for directory in data_directories:
        wav_scp = directory / "wav.scp"
        has_audio = extractor.stream == "audio" and wav_scp.is_file()
        recordings = frozenset(entry for *_, entry in read_table_rows(wav_scp)) if has_audio else directory
        groups[recordings].append(_make_extraction_step(directory, extractor))
    errors = []
    for steps in groups.values():
        try:
            with lock_stale_steps(steps) as stale_steps:
                if extractor.stream == "audio":
                    extract_audio_features([step.directory for step in stale_steps], extractor, executor)
                elif stale_steps:
                    extract_video_features(stale_steps[0].directory.parent, extractor, executor)
        except InputError as error:
            errors.append(error)
    if errors:
        for earlier_error in errors[:-1]:
            log.error("error: %s", earlier_error)
        raise errors[-1]


def _make_extraction_step(data_directory: Path, extractor: Extractor) -> Step:
    directory = get_stream_dir(data_directory, extractor.stream)
    is_step_output = any((directory / name).exists() for name in ("extractor.json", f"log/{IMPORT_STEP_NAME}.log"))
    if (directory / "feats.scp").exists() and not is_step_output and not is_overwrite_allowed():
        raise OverwriteError(f"{directory / 'feats.scp'}: holds precomputed features")
    if extractor.stream == "audio":
        inputs = [data_directory / "wav.scp"]
        optional_inputs = _list_audio_inputs(data_directory)
    else:
        inputs = [data_directory / "mouths" / name for name in ("boxes.scp", "crops.scp", "settings.json")]
        optional_inputs = [data_directory / "utt2spk"]
    plugins = (extractor.extractor, *extractor.transforms) if isinstance(extractor, Transformed) else (extractor,)
    settings = {"+".join(type(plugin).__name__ for plugin in plugins): extractor}
    name = EXTRACTION_STEP_NAMES[extractor.stream]
    outputs = list_feature_files(directory)
    return Step(name, directory, inputs, outputs, settings, optional_inputs, replaces=[ANY_STEP, IMPORT_STEP_NAME])


def _list_audio_inputs(directory: Path) -> list[Path]:
    """Return the tables that affect the audio, and the noise recordings that utt2noise names (wav.scp for babble)."""
    ignored_names = "text", "utt2times", "video.scp", "reco2offset"
    tables = [path for path in list_table_paths(directory) if path.name not in ignored_names]
    noise_types = {Path(spec.split(maxsplit=2)[-1]) for spec in read_optional_table(directory / "utt2noise").values()}
    noise_paths = sorted(filter(Path.is_absolute, noise_types))  # the others are generated
    return tables + [path / "wav.scp" if (path / "wav.scp").exists() else path for path in noise_paths]


def run_import_steps(source: Path, data_directories: Sequence[Path], stream: StreamName) -> None:
    """Import the precomputed features under `source` as the `stream` of each of `data_directories`."""
    for data_directory, features in find_precomputed_features(source, data_directories, stream).items():
        directory = get_stream_dir(data_directory, stream)
        if directory.resolve() == features.directory.resolve():
            raise InputError(f"{directory}: is also the source; its features need no import")
        inputs = [*features.directory.glob("feats.scp"), data_directory / "utt2spk"]
        settings = {"features": features.compute_digest()}
        replaces = [ANY_STEP, *EXTRACTION_STEP_NAMES.values()]
        step = Step(IMPORT_STEP_NAME, directory, inputs, list_feature_files(directory), settings, replaces=replaces)
        step.run(partial(write_precomputed_features, directory, features))


def run_cmvn_steps(data_directories: Sequence[Path]) -> None:
    """Write cmvn.scp for each stream of `data_directories` that has features."""
    for data_directory in data_directories:
        datadir.check_is_data_dir(data_directory)
        scp_paths = [get_stream_dir(data_directory, stream) / "feats.scp" for stream in datadir.STREAM_NAMES]
        if not any(map(Path.exists, scp_paths)):
            raise InputError(f"{data_directory}: has no feats.scp or lips/feats.scp; extract features first")
        for path in filter(Path.exists, scp_paths):
            inputs = [data_directory / "utt2spk", path]
            step = Step("compute-cmvn-stats", path.parent, inputs, [path.with_name("cmvn.scp")], replaces=[ANY_STEP])
            step.run(partial(write_cmvn_stats, data_directory / "utt2spk", path.parent))


def run_noise_steps(data_directories: Sequence[Path], configs: Mapping[str, NoiseConfig]) -> None:
    """Write the noisy copy DATA_<suffix> of each of `data_directories`, for each suffix in `configs`."""
    for source in (Path(os.path.abspath(path)) for path in data_directories):  # noqa: PTH100 (a link keeps its name)
        datadir.check_is_data_dir(source)
        if not (source / "wav.scp").exists():
            raise InputError(f"{source}: has no wav.scp, so there is no audio to add noise to")
        if (source / "utt2noise").exists():
            raise InputError(f"{source}: has noise already; start from the clean data directory")
        for suffix, config in configs.items():
            target = source.with_name(f"{source.name}_{suffix}")
            outputs = [*list_table_paths(target), target / "spk2utt", target / "utt2uniq"]
            step = Step("add-noise", target, [source / "utt2spk"], outputs, config, list_table_paths(source))
            step.run(partial(_write_noisy_copy, source, target, config))


def _write_noisy_copy(source: Path, target: Path, config: NoiseConfig) -> None:
    utterances = datadir.read_data_dir(source)
    if config.copy_count:
        suffixes = [f"-copy{number}" for number in range(1, config.copy_count + 1)]
        write_table(target / "utt2uniq", {utt.id + suffix: utt.id for utt in utterances for suffix in suffixes})
        utterances = [
            replace(utt, id=utt.id + suffix, recording=utt.id + suffix if utt.recording == utt.id else utt.recording)
            for utt in utterances
            for suffix in suffixes
        ]
    datadir.write_data_dir(target, list(map(config.assign_noise, utterances)))
    datadir.link_video_features(source, target)
