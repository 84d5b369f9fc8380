"""The system: the trained front ends and acoustic models, plus the graph and decoding configs for recognition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.scores import MultiStreamScores
from speechread.errors import InputError
from speechread.features.front_end import FrontEnd, apply_front_ends
from speechread.features.speaker_stats import SpeakerStats
from speechread.features.transforms import Features
from speechread.io.datadir import StreamName
from speechread.io.serialization import stored_as
from speechread.io.validation import MAX_STORED_MAGNITUDE, require_shape, require_valid
from speechread.lang.lang import Lang
from speechread.model.calibration import DEFAULT_CALIBRATION, ENCODER_CALIBRATION, Calibration
from speechread.model.fusion import Fusion, StreamWeights
from speechread.model.thresholds import Thresholds
from speechread.search.beam_search import SearchSettings
from speechread.search.scored_utterance import ScoredUtterance
from speechread.search.unit_graph import UnitGraph

StreamMode = Literal["av", "audio", "video"]
MODE_STREAMS: Mapping[StreamMode, tuple[StreamName, ...]] = {
    "av": ("audio", "video"),
    "audio": ("audio",),
    "video": ("video",),
}


def get_stream_mode(streams: Sequence[StreamName] | Mapping[StreamName, object]) -> StreamMode:
    """Return "av" for two `streams`, and otherwise the name of the only one."""
    return "av" if len(streams) == 2 else next(iter(streams))


@stored_as("Tuning")
@dataclass(frozen=True)
class DecodingConfig:
    """The decoding parameters that are tuned on held-out data."""

    search: SearchSettings = field(default_factory=SearchSettings)
    fusion: Fusion = field(default_factory=StreamWeights)
    note: str = ""  # set if tuning could not use the requested method


@dataclass(frozen=True)
class DecodingGraph:
    """A graph with the lang that defines its word and phone indexes."""

    lang: Lang
    graph: UnitGraph

    def validate(self) -> None:
        _validate_lang(self.lang)
        self.graph.validate_against(self.lang)


@stored_as(decoding_configs="tunings", duration_range="durations")
@dataclass(frozen=True)
class System:
    """The content of a model file. Training steps leave `graph` and the fields after it at their defaults."""

    lang: Lang
    front_ends: dict[StreamName, FrontEnd]
    acoustic_models: tuple[AcousticModel, ...]  # one, or for late integration one for each stream
    graph: UnitGraph | None = None
    decoding_configs: dict[StreamMode, DecodingConfig] = field(default_factory=dict)
    duration_range: tuple[float, float] = (0.0, 0.0)  # seconds: a short utterance, and the longest decoded whole
    isolated_words: bool = False  # each utterance is one word
    calibrations: dict[StreamMode, Calibration] = field(default_factory=dict)
    thresholds: Thresholds = field(default_factory=Thresholds)

    @property
    def am(self) -> AcousticModel:
        """The only acoustic model."""
        if len(self.acoustic_models) > 1:
            raise InputError("this needs a model whose streams share their HMMs, and not one for late integration")
        return self.acoustic_models[0]

    @property
    def frame_shift(self) -> float:
        """Seconds between the frames of the first stream."""
        return next(iter(self.front_ends.values())).frame_shift

    @property
    def has_early_fusion(self) -> bool:
        """Whether one scorer reads both streams, so that neither can be used alone."""
        return len(self.front_ends) > sum(len(am.trees) for am in self.acoustic_models)

    @property
    def has_encoder(self) -> bool:
        """Whether the audio features come from a pretrained encoder."""
        extractor = self.front_ends["audio"].source.extractor if "audio" in self.front_ends else None
        return extractor is not None and extractor.is_encoder

    def with_am(self, am: AcousticModel) -> System:
        """Return a copy whose only acoustic model is `am`."""
        return replace(self, acoustic_models=(am,))

    def with_video_stream(self, other: System) -> System:
        """Return a copy with the video front end, tree and scorers of `other`, which has the same phones."""
        if other.has_early_fusion:
            raise InputError("the video model uses early fusion; expected a separate scorer for the video stream")
        actual = other.frame_shift, other.am.topology.num_stream_states
        expected = self.frame_shift, self.am.topology.num_stream_states
        if actual != expected:
            raise InputError(f"the video model's frame shift and state count are {actual}; the audio's are {expected}")
        sources = (("audio", self.am), ("video", other.am))
        sat_scorers = {stream: am.sat_scorers[stream] for stream, am in sources if stream in am.sat_scorers}
        am = replace(self.am, trees={**self.am.trees, "video": other.am.trees["video"]}, sat_scorers=sat_scorers)
        system = self.with_am(am.with_scorers({"video": other.am.scorers["video"]}))
        return replace(system, front_ends={**self.front_ends, "video": other.front_ends["video"]})

    def adapt_to_speaker(self, speaker: SpeakerStats) -> System:
        """Return a copy with front ends adapted to `speaker`, and SAT scorers for the streams that have fMLLR."""
        acoustic_models = tuple(am.with_sat_scorers(speaker.fmllr or ()) for am in self.acoustic_models)
        for stream, shifts in speaker.mean_shifts.items():
            (am,) = acoustic_models  # SAT gives one
            acoustic_models = (am.with_scorers({stream: am.get_gmm(stream).shift_means(shifts)}),)
        return replace(self, front_ends=speaker.adapt_front_ends(self.front_ends), acoustic_models=acoustic_models)

    def get_acoustic_model(self, stream: StreamName) -> AcousticModel:
        """Return the acoustic model that scores `stream`."""
        return next(am for am in self.acoustic_models if stream in am.trees)

    def get_decoding_config(self, mode: StreamMode) -> DecodingConfig:
        """Return the config that was tuned for `mode`, or else the default."""
        return self.decoding_configs.get("av" if self.has_early_fusion else mode, DecodingConfig())

    def get_calibration(self, mode: StreamMode) -> Calibration:
        """Return the confidence calibration that was fitted for `mode`, or else the default."""
        default = ENCODER_CALIBRATION if self.has_encoder and mode != "video" else DEFAULT_CALIBRATION
        return self.calibrations.get("av" if self.has_early_fusion else mode, default)

    def apply_front_ends(self, raw_features: Mapping[StreamName, Features]) -> dict[StreamName, Features]:
        """Return the scorers' input features, from each stream's `raw_features` [frames, raw dims]."""
        if len(self.acoustic_models) > 1:
            return {stream: self.front_ends[stream](features) for stream, features in raw_features.items()}
        return self.get_decoding_config("av").fusion.fuse_features(apply_front_ends(self.front_ends, raw_features))

    def combine_scores(self, utterance: ScoredUtterance) -> MultiStreamScores:
        """Return the scores of `utterance` under the stored stream weights."""
        if len(utterance.features) > 1:
            return self.get_decoding_config("av").fusion.combine_scores(utterance)
        return utterance.combine_scores()

    def validate_mode(self, mode: StreamMode) -> None:
        """Raise InputError if `mode` is a single stream and the model uses early fusion."""
        if self.has_early_fusion and mode != "av":
            raise InputError(f"streams={mode}: the model concatenates both streams, and cannot use one alone")

    def validate(self) -> None:
        _validate_lang(self.lang)
        num_phones = len(self.lang.base_phones)
        features = {stream: front_end.run_on_random_input() for stream, front_end in self.front_ends.items()}
        features = self.get_decoding_config("av").fusion.fuse_features(features)
        scored_streams = sorted(stream for am in self.acoustic_models for stream in am.trees)
        message = f"the front ends produce the streams {sorted(features)}; the scorers expect {scored_streams}"
        require_valid(features and sorted(features) == scored_streams, message)
        for am in self.acoustic_models:
            row_count = len(am.transition_log_probs)
            require_valid(row_count == num_phones, f"transitions has {row_count} rows; expected {num_phones=}")
            for stream, scorer in am.scorers.items():
                frames = features[stream].frames
                num_densities = am.trees[stream].num_densities
                message = f"the {stream} scorer does not match dims={frames.shape[1]} and {num_densities=}"
                require_valid(scorer.is_compatible(frames, num_densities), message)
        for stream, front_end in self.front_ends.items():
            if extractor := front_end.source.extractor:
                require_valid(extractor.stream == stream, f"the {stream} extractor is for {extractor.stream}")
        for config in self.decoding_configs.values():
            if isinstance(config.fusion, StreamWeights) and config.fusion.phone_weights is not None:
                require_shape(config.fusion.phone_weights, (num_phones, 2), "phone_weights")
        if self.graph is not None:
            self.graph.validate_against(self.lang)


def _validate_lang(lang: Lang) -> None:
    require_valid(len(lang.words) > 1, "the lexicon has no words")
    require_valid(0 <= lang.silence_prob < 1, f"silence_prob must be >= 0 and < 1, got {lang.silence_prob}")
    for phone in lang.base_phones:
        require_valid(isinstance(phone, str), f"phone names must be strings, got {phone!r}")
    for word, phones, probability in lang.entries:
        if not (phones.strip() and 0 < probability < MAX_STORED_MAGNITUDE):
            raise ValueError(f"'{word}' needs phones and a positive, finite probability, got '{phones}', {probability}")
