from fractions import Fraction

import cv2
import numpy as np
import pytest
from media_files import RATE, chirp, write_media

from speechread.errors import InputError
from speechread.io.media import limits
from speechread.io.media.audio import read_audio
from speechread.io.media.probe import MediaInfo, probe_media
from speechread.io.media.video import read_frames

RAMP = np.add.outer(np.arange(32) * 2, np.arange(48) * 4).astype(np.uint8)
REENCODED_VIDEO_FILES = """10-bit.mp4 50fps.mp4 audio-starts-late.mkv browser.webm interlaced.ts non-square-pixels.mp4
    ntsc-48k-stereo.mov rotation-tag.mp4 variable-rate.mkv""".split()  # noqa: SIM905


def make_flat_image(level):
    return np.full((32, 48), level, np.uint8)


def assert_frame_matches(frame, image):
    np.testing.assert_allclose(frame.image, 16 + image * (219 / 255), atol=3)
    assert frame.image.dtype == np.uint8


@pytest.mark.parametrize("name", REENCODED_VIDEO_FILES)
def test_reencoded_video_matches_reference_frames(real_data, name):
    mouth = np.s_[190:250, 130:230]
    reference = [frame.image[mouth].astype(int) for frame in read_frames(real_data / "awkward/reference.mp4")]
    frames = list(read_frames(real_data / "awkward" / name))
    assert frames[0].time < 0.02 and frames[-1].time > 2.88
    assert (
        np.mean([abs(frame.image[mouth] - reference[min(74, round(frame.time * 25))]).mean() for frame in frames]) < 1.6
    )


@pytest.mark.parametrize(("name", "count"), [("lrarzn", 75), ("pbio7a", 75), ("sgib8n", 75), ("sbbbzp", 74)])
def test_damaged_grid_clips_yield_all_frames(real_data, name, count):
    times = [frame.time for frame in read_frames(real_data / "awkward" / f"{name}.mpg")]
    np.testing.assert_allclose(times, np.arange(count) / 25)


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mkv", "ffv1", "yuv420p"),
        ("a.mkv", "ffv1", "yuv422p10le"),
        ("a.mkv", "ffv1", "gray"),
        ("a.mkv", "ffv1", "gray16le"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.avi", "rawvideo", "yuyv422"),
        ("a.mov", "png", "rgb24"),
        ("a%d.png", "png", "rgba"),
    ],
)
def test_every_pixel_format_gives_same_grey_levels(tmp_path, name, codec, pixels):
    muxing = {"format": "image2pipe"} if name.endswith("png") else {}
    (frame,) = read_frames(write_media(tmp_path / name, [(0, RAMP)], video=codec, pixels=pixels, **muxing))
    assert_frame_matches(frame, RAMP)


def test_8_bit_frames_are_views_that_stay_valid(tmp_path):
    frames = list(read_frames(write_media(tmp_path / "a.mkv", [(i / 25, make_flat_image(5 * i)) for i in range(40)])))
    assert not frames[0].image.flags.owndata
    for index, frame in enumerate(frames):
        assert_frame_matches(frame, make_flat_image(5 * index))


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, quarter_turns, mirrored):
    path = write_media(
        tmp_path / "a.mov",
        [(0, RAMP)],
        video="png",
        pixels="rgb24",
        tune=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=mirrored),
    )
    rotated = np.rot90(RAMP, quarter_turns)
    assert_frame_matches(next(read_frames(path)), np.fliplr(rotated) if mirrored else rotated)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_opencv(tmp_path, orientation):
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0" + bytes([orientation]) + bytes(6)
    jpeg = cv2.imencode(".jpg", RAMP)[1].tobytes()
    path = tmp_path / "a.jpg"
    path.write_bytes(jpeg[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + jpeg[2:])
    for source in (path, tmp_path):
        (frame,) = read_frames(source)
        assert_frame_matches(frame, cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))


def test_non_square_pixels_are_rescaled(tmp_path):
    def set_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    path = write_media(tmp_path / "a.mp4", [(0, RAMP)], video="mpeg4", tune=set_aspect_ratio)
    assert next(read_frames(path)).image.shape == (32, 64)


def test_times_count_from_earliest_stream(tmp_path):
    path = write_media(tmp_path / "a.mkv", [(time, RAMP) for time in (2.2, 2.24, 2.8)], [(2.0, chirp(1))])
    assert [frame.time for frame in read_frames(path)] == pytest.approx([0.2, 0.24, 0.8])


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "h264"),
        ("a.ts", "h264"),
        ("a.mpg", "mpeg2video"),
        ("a.avi", "mpeg4"),
        ("a.avi", "h264"),
        ("a.h264", "h264"),
    ],
)
def test_segment_equals_slice_of_whole_video(tmp_path, name, codec):
    def enable_b_frames(stream):
        stream.codec_context.gop_size = 40
        stream.codec_context.max_b_frames = 2

    noise_images = np.random.default_rng(0).integers(256, size=(250, 64, 64), dtype=np.uint8)
    images = [(index / 25, image) for index, image in enumerate(noise_images)]
    path = write_media(tmp_path / name, images, video=codec, tune=enable_b_frames)
    all_frames = list(read_frames(path))
    np.testing.assert_allclose(np.diff([frame.time for frame in all_frames]), np.full(249, 0.04), atol=1e-6)
    for start, end in [(0.4, 1.0), (6.0, 7.0), (9.6, 10.4)]:
        segment = list(read_frames(path, start, end))
        expected = [frame for frame in all_frames if start - 1e-6 < frame.time < end - 1e-6]
        assert [frame.time for frame in segment] == pytest.approx([frame.time for frame in expected])
        np.testing.assert_array_equal(segment[0].image, expected[0].image)


def test_image_directory_is_read_in_natural_order_at_its_rate(tmp_path):
    for index in range(12):
        cv2.imwrite(str(tmp_path / f"Frame{index}.PNG"), make_flat_image(20 * index))
    (tmp_path / "._Frame0.PNG").write_text("left by macOS")
    assert probe_media(tmp_path) == MediaInfo(False, True, 12 / 25)
    (tmp_path / "frame_rate").write_text("\ufeff10,0 fps\r\n")
    frames = list(read_frames(tmp_path, 0.85))
    assert [frame.time for frame in frames] == pytest.approx([0.9, 1.0, 1.1])
    assert_frame_matches(frames[1], make_flat_image(200))
    (tmp_path / "frame_rate").write_text("0")
    with pytest.raises(InputError, match="frame_rate: expected"):
        probe_media(tmp_path)


@pytest.mark.parametrize("interlaced", [False, True])
def test_image_directory_is_deinterlaced_only_if_combed(tmp_path, interlaced):
    image = make_flat_image(0)
    image[8:24, 8:24] = 200
    expected = image.copy()
    if interlaced:
        image[1::2] = np.roll(image[1::2], 8, axis=1)
        expected = expected // 2 + np.roll(expected, 8, axis=1) // 2
    cv2.imwrite(str(tmp_path / "1.png"), image)
    rows = np.s_[10:22] if interlaced else np.s_[:]
    np.testing.assert_allclose(next(read_frames(tmp_path)).image[rows], 16 + expected[rows] * (219 / 255), atol=1)


def test_m2vts_video_is_read_with_adjacent_audio(tmp_path):
    path = tmp_path / "aa_01_v.lcc"
    content = np.random.default_rng(0).integers(256, size=(3, 2, 286, 350), dtype=np.uint8)
    content.tofile(path)
    np.full(3 * 1920, 32768, "<u2").tofile(path.with_suffix(".raw"))
    assert probe_media(path) == MediaInfo(True, True, 0.12)
    np.testing.assert_array_equal([frame.image for frame in read_frames(path, 0.04)], content[1:, 0])
    np.testing.assert_array_equal(read_audio(path, RATE), np.zeros(3 * 640))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="truncated"):
        probe_media(path)


def test_frame_over_size_limit_is_rejected(tmp_path):
    (tmp_path / "1.png").write_bytes(cv2.imencode(".png", np.zeros((8200, 8200), np.uint8))[1])
    assert limits.MAX_FRAME_PIXELS < 8200**2
    for source in (tmp_path / "1.png", tmp_path):
        with pytest.raises(InputError, match="limit"):
            next(read_frames(source))


def test_text_file_and_missing_track_raise_input_error(tmp_path):
    (tmp_path / "notes.txt").write_text("lay red in k three soon\n" * 200)
    with pytest.raises(InputError, match=r"notes\.txt"):
        probe_media(tmp_path / "notes.txt")
    with pytest.raises(InputError, match="no video track"):
        next(read_frames(write_media(tmp_path / "a.wav", audio_segments=[(0, chirp(0.1))])))


def test_truncated_file_yields_available_frames_with_warning(tmp_path, caplog):
    images = [(index / 25, RAMP) for index in range(100)]
    path = write_media(tmp_path / "a.mov", images, video="png", pixels="rgb24", options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 40 < len(list(read_frames(path))) < 50
    assert "a.mov: truncated" in caplog.text


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "h264"), ("a.avi", "mpeg4"), ("a.asf", "h264")])
def test_reordered_frames_keep_times_without_presentation_timestamps(tmp_path, name, codec):
    def enable_b_frames(stream):
        stream.codec_context.max_b_frames = 3

    images = [(index / 25, make_flat_image(index % 5 * 60)) for index in range(40)]
    frames = list(read_frames(write_media(tmp_path / name, images, video=codec, tune=enable_b_frames)))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(40) / 25, atol=1e-3)
    assert [round((frame.image.mean() - 16) / 51.5) for frame in frames] == [index % 5 for index in range(40)]


@pytest.mark.parametrize("suffix", ["mkv", "nut", "mp4", "ts", "flv"])
def test_first_timestamp_may_exceed_duration_limit(tmp_path, suffix):
    images = [(20000 + i / 25, make_flat_image(255 * (i == 25))) for i in range(50)]
    samples = np.r_[0 * chirp(1), chirp(1)]
    path = write_media(tmp_path / f"a.{suffix}", images, [(20000, samples)], video="h264", audio="aac")
    assert probe_media(path).duration == pytest.approx(2, abs=0.15)
    assert measure_flash_and_beep(path) == pytest.approx((50, 1, 1), abs=0.004)


@pytest.mark.parametrize("name", ["flash-and-beep.avi", "clock-starts-late.mkv"])
def test_real_flash_and_beep_are_synchronous(real_data, name):
    assert measure_flash_and_beep(real_data / "faults" / name) == pytest.approx((75, 1, 1), abs=0.004)


def measure_flash_and_beep(path):
    """Return the frame count, the time of the brightest frame and the time of the first loud sample."""
    frames = list(read_frames(path))
    flash = max(frames, key=lambda frame: frame.image.mean())
    return len(frames), flash.time, np.argmax(abs(read_audio(path, RATE)) > 0.1) / RATE


def test_rgb_is_read_from_every_source_type(tmp_path):
    rgb = np.full((286, 350, 3), (200, 60, 30), np.uint8)
    (tmp_path / "frames").mkdir()
    cv2.imwrite(str(tmp_path / "frames/1.png"), rgb[..., ::-1])
    np.repeat(np.uint8([100, 100, 94, 192]), 286 * 175).tofile(tmp_path / "a_v.lcc")  # BT.601 of that colour
    for name in ("frames", "frames/1.png", "a_v.lcc"):
        (frame,) = read_frames(tmp_path / name, colour=True)
        np.testing.assert_allclose(frame.image.astype(int), rgb, atol=3)
