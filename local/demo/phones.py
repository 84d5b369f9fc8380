"""Acoustic and articulatory targets of each ARPAbet phone."""

from typing import NamedTuple

SILENCE = "SIL"

# Phones that look alike share a row. The first five columns are a lip shape: the gap between the lips (mm), the
# mouth's width (ratio), protrusion (mm), teeth visibility (0 to 1) and jaw opening (mm). The last is dominance:
# the shape's weight in coarticulation.
VISEMES = {
    "rest": (1, 1.0, 0, 0.3, 1, 1.0),
    "closed": (-3, 0.98, 0, 0, 1, 5.0),
    "bitten": (1.5, 1.02, -2, 1, 1, 4.0),
    "tongue": (6, 1.02, 0, 0.8, 4, 1.0),
    "teeth": (5, 1.04, 0, 1, 2, 0.5),
    "flared": (7, 0.88, 5, 1, 2, 2.0),
    "hidden": (8, 1.0, 0, 0.6, 5, 0.2),
    "pursed": (3, 0.7, 7, 0, 3, 2.0),
    "round": (9, 0.8, 4, 0.2, 7, 1.2),
    "bunched": (5, 0.87, 3, 0.5, 3, 0.8),
    "spread": (7, 1.1, -1, 0.9, 3, 1.0),
    "mid": (10, 1.03, 0, 0.7, 6, 1.0),
    "open": (15, 1.01, 0, 0.6, 10, 1.0),
}


class Target(NamedTuple):
    duration_ms: float
    viseme: str
    formants: tuple[float, float, float]  # Hz
    voicing: float = 1  # this and the next two are the amplitudes of the three sources
    aspiration: float = 0
    frication: float = 0
    frication_hz: float = 3500
    damping: float = 1  # ratio of the formants' bandwidths to a vowel's


def _build_fricatives(
    names: str, viseme: str, f2: float, frication: float, frication_hz: float
) -> dict[str, list[Target]]:
    voiceless, voiced = names.split()
    return {
        voiceless: [Target(90, viseme, (320, f2, 2550), 0, 0, frication, frication_hz, 2)],
        voiced: [Target(70, viseme, (270, f2, 2550), 0.3, 0, 0.6 * frication, frication_hz, 2)],
    }


def _build_stops(names: str, viseme: str, f2: float, burst_hz: float, burst_ms: float = 15) -> dict[str, list[Target]]:
    voiceless, voiced = names.split()
    closure = Target(45, viseme, (230, f2, 2500), 0, 0, 0, burst_hz, 2)
    burst = closure._replace(duration_ms=burst_ms, frication=0.3)
    return {
        voiceless: [
            closure,
            burst,
            burst._replace(duration_ms=25, formants=(400, f2, 2500), aspiration=0.25, frication=0.08),
        ],
        voiced: [closure._replace(voicing=0.15), burst._replace(voicing=0.3, frication=0.2)],
    }


def _build_diphthong(onset: Target, viseme: str, formants: tuple[float, float, float]) -> list[Target]:
    return [onset, Target(65, viseme, formants, 0.8)]


PHONES: dict[str, list[Target]] = {
    SILENCE: [Target(150, "rest", (500, 1500, 2500), 0)],
    "IY": [Target(110, "spread", (280, 2250, 2950))],
    "IH": [Target(80, "spread", (400, 1950, 2550))],
    "EH": [Target(95, "mid", (540, 1800, 2480))],
    "AE": [Target(130, "open", (670, 1700, 2400))],
    "AA": [Target(125, "open", (730, 1100, 2450))],
    "AO": [Target(125, "round", (570, 860, 2420))],
    "AH": [Target(75, "mid", (600, 1250, 2450))],
    "UH": [Target(80, "round", (440, 1050, 2250))],
    "UW": [Target(125, "pursed", (310, 950, 2250))],
    "ER": [Target(115, "bunched", (480, 1350, 1680))],
    "EY": _build_diphthong(Target(75, "mid", (490, 1900, 2520)), "spread", (330, 2200, 2750)),
    "AY": _build_diphthong(Target(95, "open", (710, 1200, 2500)), "spread", (420, 1950, 2550)),
    "OY": _build_diphthong(Target(95, "round", (540, 880, 2400)), "spread", (390, 1900, 2500)),
    "AW": _build_diphthong(Target(95, "open", (720, 1300, 2500)), "pursed", (430, 950, 2350)),
    "OW": _build_diphthong(Target(75, "round", (540, 1050, 2350)), "pursed", (410, 850, 2300)),
    "W": [Target(65, "pursed", (300, 650, 2200), 0.6)],
    "Y": [Target(60, "spread", (260, 2150, 3000), 0.6)],
    "R": [Target(65, "bunched", (340, 1080, 1400), 0.7)],
    "L": [Target(65, "tongue", (340, 1050, 2850), 0.6)],
    "M": [Target(70, "closed", (260, 950, 2200), 0.45, damping=3)],
    "N": [Target(65, "teeth", (260, 1550, 2600), 0.45, damping=3)],
    "NG": [Target(75, "hidden", (260, 2050, 2700), 0.45, damping=3)],
    "HH": [Target(60, "hidden", (500, 1500, 2500), 0, 0.25, damping=2)],
    **_build_fricatives("F V", "bitten", 1100, 0.05, 2000),
    **_build_fricatives("TH DH", "tongue", 1450, 0.05, 4800),
    **_build_fricatives("S Z", "teeth", 1600, 0.25, 5400),
    **_build_fricatives("SH ZH", "flared", 1850, 0.3, 2900),
    **_build_stops("P B", "closed", 900, 900),
    **_build_stops("T D", "teeth", 1700, 4200),
    **_build_stops("K G", "hidden", 2050, 2100),
    **_build_stops("CH JH", "flared", 1850, 2900, burst_ms=50),
}
