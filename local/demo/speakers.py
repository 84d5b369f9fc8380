"""Seeded speakers. Sizes are millimetres, and greys run from 0 to 1."""

from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np

MAX_SPEAKERS = 26 * 26


@dataclass(frozen=True)
class Face:
    size: float  # this and the next two are ratios to the average head
    breadth: float
    nose: float
    eye_x: float
    mouth_y: float  # below the eyes
    mouth_width: float
    lip_thickness: float
    skin: float
    lip_shade: float  # ratio to the skin
    hair: float
    hairline: float
    backdrop: float
    light_azimuth: float  # radians


@dataclass(frozen=True)
class Speaker:
    name: str  # two letters, as in M2VTS
    female: bool
    pitch: float  # Hz
    formant_scale: float
    breathiness: float
    timbre: tuple[float, ...]  # standard scores of the voice's level at even steps of frequency
    tempo: float  # ratio of phone durations to the average
    lip_lead: float  # seconds by which the lips lead the audio
    accent: int  # seed of this speaker's deviations from the phone targets
    face: Face


def make_speaker(index: int, seed: int = 0) -> Speaker:
    """Return speaker `index` for `seed`, which does not depend on the corpus size. Odd indexes are female."""
    rng = np.random.default_rng([seed, index])
    uniform = rng.uniform
    female = index % 2 == 1
    face = Face(
        size=uniform(0.93, 1.05),
        breadth=uniform(0.95, 1.05),
        nose=uniform(0.9, 1.15),
        eye_x=uniform(30, 33),
        mouth_y=uniform(66, 71),
        mouth_width=uniform(47, 56),
        lip_thickness=uniform(7, 10),
        skin=uniform(0.55, 0.82),
        lip_shade=uniform(0.62, 0.78),
        hair=uniform(0.08, 0.22),
        hairline=uniform(-72, -58),
        backdrop=uniform(0.15, 0.32),
        light_azimuth=uniform(-0.35, 0.35),
    )
    return Speaker(
        name=ascii_lowercase[index // 26] + ascii_lowercase[index % 26],
        female=female,
        pitch=uniform(165, 230) if female else uniform(95, 140),
        formant_scale=uniform(1.04, 1.14) if female else uniform(0.95, 1.05),
        breathiness=uniform(0.05, 0.3),
        tempo=uniform(0.88, 1.12),
        lip_lead=uniform(0.02, 0.05),
        accent=int(rng.integers(2**32)),
        timbre=tuple(rng.normal(size=33)),
        face=face,
    )
