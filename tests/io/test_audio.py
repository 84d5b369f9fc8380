import shlex
import socket
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media_files import RATE, chirp, write_media, write_wav

from speechread.errors import InputError
from speechread.io.media import audio, limits
from speechread.io.media.audio import read_audio
from speechread.io.media.probe import MediaInfo, probe_media
from speechread.io.media.samples import resample_audio, to_mono

GREY = np.full((32, 48), 128, np.uint8)
REENCODED_AUDIO_FILES = """10-bit.mp4 audio-only.wav audio-starts-late.mkv browser.webm interlaced.ts
    ntsc-48k-stereo.mov quiet.mkv right-channel-only.mkv variable-rate.mkv""".split()  # noqa: SIM905


def assert_close(actual, expected, tolerance=1e-3):
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("name", REENCODED_AUDIO_FILES)
def test_reencoded_audio_is_aligned_with_reference(real_data, name):
    reference, actual = (read_audio(real_data / "awkward" / file, RATE) for file in ("reference.mp4", name))
    correlation = np.fft.irfft(np.fft.rfft(actual, 2**17) * np.fft.rfft(reference, 2**17).conj())
    assert correlation.argmax() < 0.015 * RATE
    assert correlation.max() > 0.9 * np.linalg.norm(actual) * np.linalg.norm(reference)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("bad-cut-short.mp4", "truncated"), ("bad-empty.mp4", "empty"), ("bad-text.mp4", "not an audio")],
)
def test_invalid_file_raises_one_line_error(real_data, name, reason):
    with pytest.raises(InputError, match=f"^[^\n]*{name}: [^\n]*{reason}[^\n]*$"):
        probe_media(real_data / "awkward" / name)


def test_late_start_and_gap_are_zero_filled(tmp_path):
    samples = chirp(0.5)
    path = write_media(tmp_path / "gaps.mkv", [(4.0, GREY)], [(4.25, samples), (5.0, samples)])
    pause = np.zeros(RATE // 4)
    assert_close(read_audio(path, RATE), np.concatenate([pause, samples, pause, samples]))
    assert_close(read_audio(path, RATE, 0.8, 0.9), np.zeros(RATE // 10))


def test_long_recording_is_resampled_without_discontinuities(tmp_path):
    path = write_wav(tmp_path / "long.wav", chirp(45, 44100), 44100)
    assert_close(read_audio(path, RATE)[100:-100], chirp(45)[100:-100])


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "mp3"), ("a.m4a", "aac"), ("a.ts", "mp2"), ("a.aac", "aac")],
)
def test_segment_equals_slice_of_whole_audio(tmp_path, name, codec):
    path = write_media(tmp_path / name, audio_segments=[(0, chirp(12))], audio=codec)
    whole_audio = read_audio(path, RATE)
    for start, end in [(0.1, 0.6), (7.5, 9.0), (11.0, 12.4)]:
        assert_close(read_audio(path, RATE, start, end), whole_audio[round(start * RATE) : round(end * RATE)], 0.02)
    with pytest.raises(InputError, match="no audio after 13 s"):
        read_audio(path, RATE, 13)
    with pytest.raises(InputError, match=r"the audio ends at 12.* s, and the segment at 12\.7 s"):
        read_audio(path, RATE, 11, 12.7)


def test_concatenated_mpeg_ts_files_are_read_in_sequence(tmp_path):
    path = write_media(tmp_path / "a.ts", audio_segments=[(0, chirp(2))], audio="mp2")
    single_length = len(read_audio(path, RATE))
    path.write_bytes(path.read_bytes() * 2)
    assert len(read_audio(path, RATE)) == 2 * single_length


@pytest.mark.parametrize(("gap", "expected_gap"), [(3, 3), (15, 15), (300, 300), (2000, 0)])
def test_gap_in_mpeg_ts_keeps_later_times_or_is_reported(tmp_path, caplog, gap, expected_gap):
    path = write_media(tmp_path / "a.ts", audio_segments=[(0, chirp(2)), (2 + gap, chirp(2))], audio="mp2")
    assert len(read_audio(path, RATE)) / RATE == pytest.approx(4 + expected_gap, abs=0.2)
    assert ("timestamps jump" in caplog.text) == (gap != expected_gap)


def write_surround(path, samples):
    """Write float `samples` [samples, 6] in the 5.1 layout, whose centre is channel 2."""
    with av.open(path, "w") as container:
        stream = container.add_stream("pcm_f32le", RATE, layout="5.1")
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32).reshape(1, -1), "flt", "5.1")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def test_surround_audio_is_read_from_centre_channel(tmp_path):
    samples = np.random.default_rng(0).uniform(-1, 1, (RATE, 6))
    samples[:, 2] = 0.1 * chirp(1)
    assert_close(read_audio(write_surround(tmp_path / "a.wav", samples), RATE), 0.1 * chirp(1))


def test_surround_audio_with_unused_centre_is_downmixed(tmp_path):
    samples = np.outer(chirp(1), [1, 1, 0, 0, 0, 0])
    assert_close(read_audio(write_surround(tmp_path / "a.wav", samples), RATE), chirp(1))


def test_audio_after_damaged_packets_keeps_its_time(tmp_path):
    path = write_media(tmp_path / "a.m4a", audio_segments=[(0, chirp(3))], audio="aac")
    whole_audio = read_audio(path, RATE)
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) // 3 + 1500] = bytes(1500)
    path.write_bytes(content)
    assert_close(read_audio(path, RATE)[2 * RATE :], whole_audio[2 * RATE :], 0.02)


@pytest.mark.parametrize("gains", [(1, 1), (0, 1), (1, -1), (0, 0, 1, 0, 0, 0)])
def test_downmix_preserves_signal(tmp_path, gains):
    path = write_wav(tmp_path / "a.wav", np.outer(chirp(0.2), gains))
    assert_close(read_audio(path, RATE), chirp(0.2))


@given(st.sampled_from([8000, 11025, 44100, 48000]), st.sampled_from([(np.int16, 32767, 0), (np.uint8, 127, 128)]))
def test_arrays_are_scaled_and_resampled_without_delay(rate, encoding):
    dtype, scale, zero = encoding
    samples = to_mono(np.round(chirp(0.2, rate) * scale + zero).astype(dtype))
    assert_close(resample_audio(samples, rate, RATE)[100:-100], chirp(0.2)[100:-100], 0.02)


def test_cover_art_is_not_video(tmp_path):
    def mark_as_cover(stream):
        stream.disposition = av.stream.Disposition.attached_pic.value

    path = write_media(
        tmp_path / "a.mp3", [(0, GREY)], [(0, chirp(1))], video="png", pixels="rgb24", audio="mp3", tune=mark_as_cover
    )
    assert (probe_media(path).has_audio, probe_media(path).has_video) == (True, False)


def test_non_utf8_encoder_tag_is_ignored(tmp_path):
    path = write_media(tmp_path / "a.wav", audio_segments=[(0, chirp(1))])
    assert b"Lavf" in path.read_bytes()  # the tag that names the writer
    path.write_bytes(path.read_bytes().replace(b"Lavf", "café".encode("latin-1")))
    assert_close(read_audio(path, RATE), chirp(1))


def test_duration_is_measured_when_header_lacks_it(tmp_path):
    path = write_media(tmp_path / "a.mkv", audio_segments=[(0, chirp(2))], audio="flac", options={"live": "1"})
    assert probe_media(path).duration == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("name", ["no extension", "café à 100%d.wav", "concat:a.wav", "pipe:0", "touch ran |", "-"])
def test_path_is_not_interpreted_as_url_or_command(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / name, chirp(0.1))
    assert_close(read_audio(Path(name), RATE), chirp(0.1))
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4"])
def test_playlist_opens_no_connection(tmp_path, name):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        (tmp_path / name).write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n")
        for path in (tmp_path / name, url):
            with pytest.raises(InputError):
                probe_media(path)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_pipe_output_is_cached_until_its_file_changes(tmp_path):
    path = write_wav(tmp_path / "a b.wav", chirp(1))
    entry = f"echo >>{tmp_path}/ru''ns; cat {shlex.quote(str(path))} |"
    assert_close(np.concatenate([read_audio(entry, RATE, 0, 0.5), read_audio(entry, RATE, 0.5, 1)]), chirp(1))
    assert (tmp_path / "runs").read_text() == "\n"
    write_wav(path, chirp(2))
    assert_close(read_audio(entry, RATE), chirp(2))


@pytest.mark.parametrize("stated_size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_piped_wav_header_may_have_wrong_length(tmp_path, stated_size):
    path = write_wav(tmp_path / "a.wav", chirp(1))
    content = path.read_bytes()
    path.write_bytes(content[:40] + stated_size.to_bytes(4, "little") + content[44:])
    assert_close(read_audio(f"cat {path} |", RATE), chirp(1))


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("(cat {}; echo oops >&2; exit 3) | cat |", "status 3: oops"),
        ("true |", "wrote nothing"),
        ("echo hello |", "not an audio"),
        ("yes |", "limit"),
    ],
)
def test_failing_pipe_raises_input_error(tmp_path, monkeypatch, entry, reason):
    monkeypatch.setattr(audio, "MAX_PIPE_BYTES", 10**6)
    with pytest.raises(InputError, match=reason):
        read_audio(entry.format(write_wav(tmp_path / "a.wav", chirp(1))), RATE)


def test_recording_over_duration_limit_is_rejected(tmp_path):
    path = write_media(
        tmp_path / "a.mkv", audio_segments=[(0, chirp(0.1)), (limits.MAX_DURATION_HOURS * 3600 + 1, chirp(0.1))]
    )
    with pytest.raises(InputError, match="limit of 4 hours"):
        probe_media(path)


@pytest.mark.parametrize("order", "<>")
def test_m2vts_audio_is_read_in_either_byte_order(tmp_path, order):
    path = tmp_path / "aa_01_v.raw"
    np.round(chirp(1, 48000) * 32768 + 32768).astype(f"{order}u2").tofile(path)
    assert probe_media(path) == MediaInfo(True, False, 1.0)
    assert_close(read_audio(str(path), RATE, 0.25, 0.75)[100:-100], chirp(1)[4100:11900])


def test_non_utf8_title_tag_is_ignored(tmp_path):
    path = write_wav(tmp_path / "a.wav", chirp(0.1))
    content = path.read_bytes()
    path.write_bytes(content[:36] + b"LIST\x12\0\0\0INFOINAM\x06\0\0\0caf\xe9s\0" + content[36:])
    assert_close(read_audio(path, RATE), chirp(0.1))


@pytest.mark.parametrize(
    "codec", ["pcm_u8", "pcm_s24le", "pcm_s32le", "pcm_s64le", "pcm_f32le", "pcm_f64le", "pcm_alaw"]
)
def test_every_sample_format_is_decoded(tmp_path, codec):
    path = write_media(tmp_path / "a.wav", audio_segments=[(0, chirp(0.5))], audio=codec)
    assert_close(read_audio(path, RATE), chirp(0.5), 0.02)


def test_real_64_bit_audio_matches_reference(real_data):
    samples, reference = (read_audio(real_data / name, RATE) for name in ("faults/64-bit.wav", "awkward/reference.mp4"))
    assert np.corrcoef(samples, reference[: len(samples)])[0, 1] > 0.99


def test_ogg_duration_excludes_late_start_time(tmp_path):
    path = write_media(tmp_path / "a.ogg", audio_segments=[(20000, chirp(2))], audio="libopus")
    assert (probe_media(path).duration, len(read_audio(path, RATE)) / RATE) == pytest.approx((2, 2), abs=0.02)
