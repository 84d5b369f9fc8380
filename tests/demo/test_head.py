from pathlib import Path

import cv2
import numpy as np
import pytest

from demo import digits, sentences
from demo.camera import Recording
from demo.head import Head
from demo.phones import VISEMES
from demo.speakers import make_speaker
from demo.speech import speak

VIEWS = [(digits, 0, "frontalface_default"), (sentences, 0, "frontalface_alt2")]
VIEWS += [(sentences, 45, "profileface"), (sentences, 90, "profileface")]


@pytest.mark.parametrize(("corpus", "yaw", "cascade"), VIEWS)
@pytest.mark.full
def test_viola_jones_detects_face_around_mouth(corpus, yaw, cascade):
    detector = cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_{cascade}.xml")
    for index in range(18):
        speaker = make_speaker(index)
        rng = np.random.default_rng(index)
        recording = Recording(speak(["AA"], speaker, rng), rng)
        image = next(
            recording.render_frames(Head(speaker.face, yaw, corpus.FRAME_SHAPE, corpus.PIXELS_PER_MM), Path("x"))
        )
        x, y = map(float, recording.mouth_rows[0].split("\t")[3:5])
        boxes = detector.detectMultiScale(image, minSize=(len(image) // 3,) * 2)
        assert any(0 < x - left < size and 0.6 * size < y - top < size for left, top, size, _ in boxes), index


def test_ground_truth_mouth_matches_dark_opening():
    head = Head(make_speaker(0).face, 0, (286, 350), 1.0)
    image, (x, y, width) = head.render(np.array([12, 1, 0, 0, 8]))
    _, regions, boxes, centres = cv2.connectedComponentsWithStats((image < 50).astype(np.uint8))
    opening = regions[round(y), round(x)]
    assert centres[opening] == pytest.approx((x, y), abs=1.5)
    assert boxes[opening, cv2.CC_STAT_WIDTH] == pytest.approx(width, rel=0.15)


def test_pursed_lips_protrude_in_profile():
    head = Head(make_speaker(0).face, 90, (286, 350), 1.0)

    def find_front_column(viseme):
        image, (_, y, _) = head.render(np.array(VISEMES[viseme][:5]))
        return (image[round(y) - 8 : round(y) + 8] != image[0, 0]).any(axis=0).argmax()

    assert find_front_column("pursed") < find_front_column("spread") - 4
