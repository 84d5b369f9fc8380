import base64
import re
from html.parser import HTMLParser
from itertools import product
from xml.etree import ElementTree

import pytest

from speechread.evaluate.decode_directory import write_decode_directory
from speechread.evaluate.scores import compute_effective_snr_gain
from speechread.io.files import write_text
from speechread.pipeline.step import Step

MARKUP = "<img/src=x>a&b"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text_chunks = []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.text_chunks).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text_chunks.append(data)


@pytest.fixture
def work_directory(tmp_path):
    references = {f"s{index % 2}-{index:02}": ["one" if index < 12 else "two"] for index in range(20)}
    speakers = {key: key[:2] for key in references}
    errors = {"audio": [0, 4, 12, 2], "av-sync": [0, 0, 8, 1], "$x_{$<b>": [1]}
    for system, counts in errors.items():
        for condition, count in zip(["clean", "10dB", "0dB", "far"], counts, strict=False):
            hypotheses = references | {key: [MARKUP] for key in list(references)[:count]}
            info = {"audio_weight": 0.65, "weights": {"one": [0.7, 0.4]}} if system == "av-sync" else None
            write_decode_directory(
                tmp_path / "exp/decode/test" / system / condition, references, hypotheses, speakers, info
            )
    write_text(tmp_path / "exp/mono/log/progress.tsv", "iteration\tobjective\tgaussians\n1\t-90\t5\n2\t-80\t9\n")
    write_text(tmp_path / "data/test/mouths/utt2confidence", "s0-00 0.9\ns1-01 0.25\n")
    write_text(tmp_path / "data/test/skipped", f"s0-02 {MARKUP}: no audio\n")
    write_text(tmp_path / "exp/bad_utts/suspects", f"s0-50 0.412 {MARKUP} two\ns2-50 inf one\n")
    table = "streams\tbin\twords\tconfidence\tright\nav\t0.9\t702\t0.975\t0.994\n"
    write_text(tmp_path / "exp/log/final.model.calibration.tsv", table)
    write_text(tmp_path / "data/train/utt2spk", "s0-50 s0\ns2-50 s2\n")
    Step("train-mono", tmp_path / "exp/mono", [], [], {"em": {"iterations": 7}}).run(lambda: None)
    return tmp_path


def test_snr_gain_is_interpolated_and_never_extrapolated():
    curve = {20: 1, 10: 4, 0: 14, -5: 30}
    assert compute_effective_snr_gain(curve, 10, 9) == (5, "")
    assert compute_effective_snr_gain(curve, 10, 22) == (12.5, "")
    assert compute_effective_snr_gain(curve, 10, 50) == (15, ">")
    assert compute_effective_snr_gain(curve, 0, 9) == (-5, "")
    assert compute_effective_snr_gain(curve, 10, 0.5) == (-10, "<")


def test_report_shows_run_and_escapes_user_text(speechread, work_directory):
    speechread("report", "--note", MARKUP, work_directory)
    page = Page(work_directory / "exp/report.html")
    for expected in [
        "av-sync 5.0 > 0.0",  # the gains at 10 and 0 dB
        "test 1 of 2. 2 20 20 5",  # speakers in training, and sizes
        "chance 40.00",
        "av-sync against audio +0.00 p = 1.000 -20.00",
        f"audio one → {MARKUP} (18)",
        "s0 0.00 10.00 0.00 40.00 s1 0.00 0.00 0.00 40.00",
        "av-sync 0.65 0.65",
        "one 0.70 / 0.40",
        "s1-01 data/test 0.25 s0-00",
        f"s0-02 {MARKUP}: no audio data/test",
        f"s2-50 one inf s0-50 {MARKUP} two 0.412",
        "av 0.9 702 0.975 0.994",
        "train-mono exp/mono em.iterations=7",
    ]:
        assert expected in page.text
    assert not {"script", "link", "b"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    images = [ElementTree.fromstring(base64.b64decode(re.sub("^data:.*?,", "", source))) for source in sources]
    assert len(images) == 3 and "$x_{$<b>" in "".join(images[0].itertext())
    assert "up to date" in speechread("report", "--note", MARKUP, work_directory).stderr


def test_report_lists_test_first_and_marks_insignificant_results(speechread, tmp_path):
    references = {f"s-{index:02}": ["one" if index % 2 else "two"] for index in range(40)}
    errors = {"audio": [4, 20], "video": [19, 19], "av": [3, 10]}
    for name, (system, counts) in product(("dev", "test"), errors.items()):
        for condition, count in zip(["10dB", "0dB"], counts, strict=True):
            hypotheses = references | {key: ["six"] for key in list(references)[:count]}
            directory = tmp_path / "exp/decode" / name / system / condition
            write_decode_directory(directory, references, hypotheses, dict.fromkeys(references, "s"))
    write_text(tmp_path / "exp/audio-ml/folds", "final 1a\nfold-1 2b s\n")
    speechread("report", tmp_path)
    text = Page(tmp_path / "exp/report.html").text
    assert text.index("Set test") < text.index("Set dev") and "test None: every speaker is new" in text
    assert "video 47.50 no better than chance" in text and "av none > 0.0 audio" in text
    assert "video two → six (10)" in text and "audio two → six (12)" in text


def test_report_works_before_decoding(speechread, tmp_path):
    assert "not found" in speechread("report", tmp_path, fails=True).stderr
    (tmp_path / "exp").mkdir()
    speechread("report", tmp_path)
    assert "Versions" in Page(tmp_path / "exp/report.html").text


def test_plot_results_draws_selected_results(speechread, work_directory):
    speechread("score", work_directory / "exp")
    results = work_directory / "exp/results.tsv"
    speechread("plot-results", "--system", "av-*", "--system", "audio", results, work_directory / "snr.svg")
    words = "".join(ElementTree.parse(work_directory / "snr.svg").getroot().itertext()).split()
    assert words[-2:] == ["av-sync", "audio"] and "clean" in words and "far" not in words
    speechread("plot-results", "--kind", "bars", "--panels", "system", results, work_directory / "bars.png")
    assert (work_directory / "bars.png").read_bytes().startswith(b"\x89PNG")
    failure = speechread("plot-results", "--set", "dev", results, work_directory / "x.png", fails=True)
    assert "no set matches 'dev'; there are: test" in failure.stderr


def test_score_and_report_name_results_tuned_on_scored_set(speechread, tmp_path):
    words = {"s-1": ["one"], "s-2": ["two"]}
    for system, info in ("audio", {}), ("video", {"tuned_on_scored_set": True}):
        directory = tmp_path / "exp/decode/test" / system / "clean"
        write_decode_directory(directory, words, words, dict.fromkeys(words, "s"), info)
    for _ in range(2):  # the second run is up to date
        assert "are optimistic: test/video/clean\n" in speechread("score", tmp_path / "exp").stderr
    speechread("report", tmp_path)
    text = Page(tmp_path / "exp/report.html").text
    assert "Tuned on this set, and so optimistic: video/clean." in text
    assert text.count("tuned on this set") == 1
