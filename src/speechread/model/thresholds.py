"""The thresholds with which a finished model handles faulty recordings."""

from dataclasses import dataclass

from speechread.settings import setting

ACCEPT_ANY_AGREEMENT = -100.0


@dataclass(frozen=True)
class Thresholds:
    """make-final-model fits these on held-out data. The defaults are cautious, for a model without any."""

    min_av_agreement: float = setting(0.22, "Video that agrees less with the audio is not used.", maximum=1)
    video_contrast: float = setting(0.0, "Typical contrast of the video's scores; 0 if it is unknown.", minimum=0)
    break_cost: float = setting(1.0, "Least cost of breaking off a sentence, in units of the contrast.", minimum=0)
    max_pause: float = setting(0.3, "Seconds to which a long pause inside a sentence is shortened.", minimum=0)
