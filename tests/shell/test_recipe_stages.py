"""The options that the shipped recipes declare for their stages, and the template's training plan."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The options that say only where and what to run, and the file of egs/multiview whose contents are declared one by one.
UNDECLARED_OPTIONS = {"work", "stage", "stop_stage", "nj", "device", "sizes"}


@pytest.mark.parametrize("script", sorted(ROOT.glob("egs/*/run.sh")), ids=lambda path: path.parent.name)
def test_every_option_is_declared_no_later_than_its_first_use(script):
    text = script.read_text(encoding="utf-8")
    options = set(re.findall(r"^(\w+)=", text.partition("parse_options.sh")[0], re.MULTILINE))
    if "sizes" in options:
        sizes = (script.parent / "conf/paper.conf").read_text(encoding="utf-8")
        options |= set(re.findall(r"^__(\w+)=", sizes.replace("-", "_"), re.MULTILINE))
    pending_options = options - UNDECLARED_OPTIONS
    stages = re.findall(r'^if stage \d+ "[^"]*"([\w ]*)(.*?)^fi$', text, re.MULTILINE | re.DOTALL)
    for declaration, body in stages:
        declared_options = set(declaration.split())
        assert declared_options <= pending_options
        pending_options -= declared_options
        assert not pending_options & set(re.findall(r"\$\{?(\w+)", body))
    assert not pending_options


@pytest.fixture
def plan_training(tmp_path):
    """Plans for a training set with the given counts, with the template's default of 12 Gaussians per state."""
    script = runpy.run_path(ROOT / "egs/template/local/plan_training.py")

    def plan(streams, conditions, speaker_count=4, utterance_count=20, words_per_utterance=10):
        indices = range(utterance_count)
        (tmp_path / "text").write_text("".join(f"u{index}{' word' * words_per_utterance}\n" for index in indices))
        (tmp_path / "utt2spk").write_text("".join(f"u{index} s{index % speaker_count}\n" for index in indices))
        return script["plan_training"](tmp_path, streams, conditions, None, 12)

    return plan


@pytest.mark.parametrize(
    ("streams", "conditions", "counts", "expected_models", "expects_vtln"),
    [
        ("audio", "clean", {}, "mce lda sat tri mono", True),
        ("audio", "clean", {"words_per_utterance": 9}, "mce lda sat tri mono", False),
        ("audio", "clean", {"utterance_count": 19}, "mce lda tri mono", False),
        ("audio", "clean 0dB", {}, "robust/audio robust/sat tri mono", False),
        ("video", "clean", {}, "robust/video-mce tri mono", False),
        ("av", "clean", {"speaker_count": 3}, "robust/av-mce tri mono", False),
    ],
)
def test_plan_selects_methods_by_corpus(plan_training, streams, conditions, counts, expected_models, expects_vtln):
    plan = plan_training(streams, conditions, **counts)
    assert f"{plan.main_model} {plan.simpler_models}" == expected_models
    assert plan.use_vtln == expects_vtln


def test_plan_scales_sizes_with_word_count(plan_training):
    small_plan = plan_training("av", "clean", utterance_count=10)
    large_plan = plan_training("av", "clean", utterance_count=1000)
    assert (small_plan.states, small_plan.video_gaussians, small_plan.video_dim) == (102, 2 * 102, 12)
    assert (large_plan.states, large_plan.video_gaussians, large_plan.video_dim) == (1002, 6 * 1002, 42)
