import cv2
import numpy as np
import pytest
from media_files import write_media
from mouth_scenes import FRAME_COUNT, compute_errors, crop_images, render_talking_head

from speechread.errors import InputError
from speechread.features.video import crop_storage
from speechread.features.video.boxes import read_box_tracks, read_speaker_boxes
from speechread.features.video.mouth_finder import MouthFinder
from speechread.features.video.mouth_model import MouthModel
from speechread.features.video.training_data import extract_portraits, read_mouth_labels
from speechread.io.archive import read_scp
from speechread.io.datadir import Utterance, write_data_dir
from speechread.io.media.video import read_frames
from speechread.io.tables import read_table


@pytest.fixture
def video(tmp_path):
    images, _ = render_talking_head()
    return write_media(tmp_path / "é clip.mkv", [(index / 25, image) for index, image in enumerate(images)])


def make_data_directory(path, videos, **segment_fields):
    recording_prefix = "r" if segment_fields else "a"
    utterances = [
        Utterance(f"a-{name}", "a", ("word",), f"{recording_prefix}-{name}", None, str(video), **segment_fields)
        for name, video in videos.items()
    ]
    write_data_dir(path, utterances)
    return path


def read_stored_crops(data_directory, key):
    mouths_directory = data_directory / "mouths"
    entries = (read_scp(mouths_directory / name)[key] for name in ("boxes.scp", "crops.scp"))
    return crop_storage.read_crops(*entries, crop_storage.read_mouth_settings(mouths_directory))


def test_find_mouth_continues_after_invalid_file(speechread, tmp_path, video):
    images, true_boxes = render_talking_head()
    cv2.imwrite(str(tmp_path / "still.png"), images[0])
    cv2.imwrite(str(tmp_path / "blank.png"), images[0] * 0)
    files = [tmp_path / "missing.mp4", video, tmp_path / "still.png", tmp_path / "blank.png"]
    result = speechread("find-mouth", *files, "--contact-sheet", tmp_path / "sheet.jpg", fails=True)
    header, *rows, blank = (line.split("\t") for line in result.stdout.splitlines())
    assert header == ["file", "frame", "time", "x", "y", "width", "found"]
    assert rows[3][:3] == [str(video), "3", "0.120"] and blank[3:] == ["", "", "", "0"]
    assert np.array([row[3:5] for row in rows], float) == pytest.approx(true_boxes[[*range(FRAME_COUNT), 0], :2], abs=6)
    assert result.stderr.count("missing.mp4") == 1
    assert cv2.imread(str(tmp_path / "sheet.jpg")).shape[0] == 3 * 64


def test_track_mouths_stores_reproducible_crops(speechread, tmp_path, video):
    blank = write_media(tmp_path / "blank.mkv", [(0, np.zeros((64, 64), np.uint8))])
    (tmp_path / "bad.mp4").write_text("text")
    data_directory = make_data_directory(
        tmp_path / "data", {"good": video, "blank": blank, "bad": tmp_path / "bad.mp4"}
    )
    speechread("track-mouths", data_directory, "--nj", 2, "--crop-width", 40)
    mouths_directory = data_directory / "mouths"
    finder = MouthFinder(
        crop_storage.read_mouth_settings(mouths_directory), MouthModel.load(mouths_directory / "mouth-model.npz")
    )
    expected = finder.crop_frames(read_frames(video))
    assert np.array_equal(read_stored_crops(data_directory, "a-good").images, expected.images)
    assert expected.images.shape[2] == 40
    skipped = read_table(mouths_directory / "skipped")
    assert list(skipped) == ["a-bad", "a-blank"] and "no mouth" in skipped["a-blank"]
    assert float(read_table(mouths_directory / "utt2confidence")["a-good"]) > 0.95
    assert "up to date" in speechread("track-mouths", data_directory, "--crop-width", 40).stderr


@pytest.mark.parametrize(("offset", "first_time", "frame_count"), [(0.1, 0.0, 20), (0.7, 0.2, 15), (-1.1, 0.0, 10)])
def test_segment_times_use_audio_clock(speechread, tmp_path, video, offset, first_time, frame_count):
    data_directory = make_data_directory(tmp_path / "data", {"part": video}, start=0.5, end=1.3, video_offset=offset)
    speechread("track-mouths", data_directory, "--nj", 1)
    expected = first_time + np.arange(frame_count) / 25
    assert read_stored_crops(data_directory, "a-part").times == pytest.approx(expected, abs=1e-5)


def test_tracked_mode_uses_external_boxes(speechread, tmp_path, video):
    data_directory = make_data_directory(tmp_path / "data", {"one": video})
    boxes = tmp_path / "boxes.tsv"
    rows = [f"{video.name}\t{index}\t{index / 25}\t{60 + index}\t130\t30\t{int(index != 5)}" for index in range(20)]
    boxes.write_text("\n".join(["file\tframe\ttime\tx\ty\twidth\tfound", *reversed(rows)]), encoding="utf-8")
    speechread("track-mouths", data_directory, "--nj", 1, "--mode", "tracked", "--boxes", boxes)
    crops = read_stored_crops(data_directory, "a-one")
    assert crops.boxes[7].tolist() == [67, 130, 30, 0]
    assert np.flatnonzero(crops.confidence).tolist() == [*range(5), *range(6, 22)]


def test_box_mode_uses_speaker_boxes(speechread, tmp_path, video):
    data_directory = make_data_directory(tmp_path / "data", {"one": video})
    boxes = tmp_path / "boxes.csv"
    boxes.write_text("\ufeffMy boxes\r\n\r\nSpeaker;X;Y;Width\r\na;100,5;130;30\r\n;;;\r\nb;90;120;20\r\n", "utf-8")
    speechread("track-mouths", data_directory, "--nj", 1, "--mode", "box", "--boxes", boxes)
    assert read_stored_crops(data_directory, "a-one").boxes[0].tolist() == [100.5, 130, 30, 0]
    assert crop_storage.read_mouth_settings(data_directory / "mouths").box == "95.25,125.0,25.0"


@pytest.mark.parametrize(
    ("read_function", "text", "message"),
    [
        (read_speaker_boxes, "speaker,x,y\na,1,2", "no header row"),
        (read_speaker_boxes, "speaker,x,y,width\na,1,2,30\na,1,2,30", ":3: duplicate box"),
        (read_speaker_boxes, "speaker,x,y,width\na,1,5,2,30", ":2: has more cells"),
        (read_box_tracks, "file,time,x,y,width\na,0,nan,2,30", ":2: x must be a number"),
        (read_box_tracks, "file,time,x,y,width\na,0,0.5,0.7,0.1", ":2: width must be in pixels"),
        (read_mouth_labels, "file,left_x,left_y,right_x,right_y\nb.png,10,10,40,10", "b.png: not found"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, read_function, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_function(tmp_path / "table.csv")


def write_labels(path, name, frames, y_shift=0.0):
    true_boxes = render_talking_head()[1]
    rows = [
        f"{name},{frame},{x - width / 2},{y + y_shift * width},{x + width / 2},{y + y_shift * width}"
        for frame, (x, y, width) in zip(frames, true_boxes, strict=False)
    ]
    path.write_text("\n".join(["clip,frame,left_x,left_y,right_x,right_y", *rows, "out/a,0,1,1,50,1"]), "utf-8")
    return path


def test_label_after_last_frame_is_rejected(tmp_path, video):
    with pytest.raises(InputError, match="has no frame 70"):
        extract_portraits(read_mouth_labels(write_labels(tmp_path / "labels.csv", video.name, [0, 70]), {"out"}))


@pytest.mark.full
def test_train_mouth_model_learns_shifted_labels(speechread, tmp_path, video):
    labels = write_labels(tmp_path / "labels.csv", video.stem, range(FRAME_COUNT), y_shift=-0.2)
    (tmp_path / "held-out").write_text("out\n")
    speechread("train-mouth-model", labels, tmp_path / "new.npz", "--rounds", 1, "--leave-out", tmp_path / "held-out")
    images, true_boxes = render_talking_head()
    labelled_boxes = true_boxes - true_boxes[:, 2:] * [0, 0.2, 0]
    retrained = crop_images(images, MouthFinder(model=MouthModel.load(tmp_path / "new.npz")))
    assert (
        compute_errors(retrained, labelled_boxes).mean()
        < 0.08
        < compute_errors(crop_images(images), labelled_boxes).mean()
    )
