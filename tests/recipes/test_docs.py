"""The manual's commands run on a few real clips, and the options and files that it names exist."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache

import pytest
from in_process import run_in_process
from recipe_runs import ROOT

from speechread.io.datadir import read_data_dir

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("egs/*/RESULTS.md"))]
# Blocks that take minutes or need further inputs. Other tests run them; here only their options are checked.
NOT_RUN_PATTERN = re.compile(
    r"egs/|benchmarks/|test\.sh|pip install|require_extra|dask |python -m demo|mouth-model|test_00"
    r"|my-features|my-plugins"
)
COMMAND_PATTERN = re.compile(
    r"(?:(?:speechread (?:chain )?|\s\+ )(?P<subcommand>[a-z][a-z-]+)|(?P<script>\b(?:egs|steps|utils)/\S+\.sh))"
    r"(?P<arguments>(?:(?!\s\+ )[^#|&;\n])*)"
)


def read_code_blocks(page):
    """Return (language, code) pairs."""
    return re.findall(r"^```(bash|sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def read_runnable_blocks(page):
    return [(language, code) for language, code in read_code_blocks(page) if not NOT_RUN_PATTERN.search(code)]


def run_process(command, directory):
    environment = {
        **os.environ,
        "PATH": f"{sys.prefix}/bin{os.pathsep}{os.environ['PATH']}",
        "SPEECHREAD_VENV": sys.prefix,
        "PYTHONPATH": str(ROOT / "local"),
    }
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, f"{command}\n{result.stderr}"
    return result.stdout


@cache
def list_options(subcommand, script):
    """Return the options that --help defines. An option that it only mentions in prose or an example is not one."""
    if script and (match := re.search(r'^exec speechread ([a-z-]+) "\$@"$', (ROOT / script).read_text(), re.MULTILINE)):
        return list_options(match[1], None)
    if script:
        help_text = run_process([script, "--help"], ROOT)
    else:
        result = run_in_process([subcommand, "--help"])
        assert result.returncode == 0, result.stderr
        help_text = result.stdout
    definitions = re.findall(r"^  (-\S+(?:(?:,| /) -\S+)*)", help_text.partition("\nOptions:")[2], re.MULTILINE)
    return {"--help", *re.findall(r"--[a-z\d-]+", " ".join(definitions))}


def find_unknown_options(code):
    """Return the (command, option) pairs in shell code whose command has no such option."""
    unquoted_code = re.sub(r'"[^"\n]*"', "", code.replace("\\\n", " "))
    return [
        (match["subcommand"] or match["script"], option)
        for match in COMMAND_PATTERN.finditer(unquoted_code)
        for option in re.findall(r"\s(--[a-z\d-]+)", match["arguments"])
        if option not in list_options(match["subcommand"], match["script"])
    ]


@pytest.fixture
def example_directory(grid_work, real_data, speechread, tmp_path):
    """A directory with the files that the manual's examples name."""
    for name, utterance_count in {"train": 50, "dev": 6, "test": 6}.items():
        speechread("subset-data-dir", grid_work / "data" / name, utterance_count, tmp_path / "data" / name)
    for name in ("data/lang", "data/lang_test", "exp/decode/test/av-final"):
        # The decode's stamps would show that it was made from other data than these subsets.
        ignored_names = ["log", ".speechread", "wer"] if name.startswith("exp") else []
        shutil.copytree(grid_work / name, tmp_path / name, ignore=shutil.ignore_patterns(*ignored_names))
    utterances = read_data_dir(tmp_path / "data/train")[::2]
    links = {
        "steps": ROOT / "steps",
        "utils": ROOT / "utils",
        "cafe.ogg": real_data / "noise/coffee-shop.ogg",
        "photo.jpg": real_data / "faces/london/001_03.jpg",
        "clip.mp4": real_data / "awkward/reference.mp4",
        "corpus/anna/one.mp4": real_data / "awkward/reference.mp4",
        "new-clip.mp4": real_data / "awkward/reference.mp4",
        **{f"clips/{utterance.id}.mp4": utterance.video for utterance in utterances},
    }
    (tmp_path / "clips").mkdir()
    (tmp_path / "corpus/anna").mkdir(parents=True)
    (tmp_path / "corpus/anna/one.lab").write_text("Lay red in K 3 soon.")
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    # The template recipe reads the second manifest. It has only audio, as tuning two streams takes minutes.
    for name, prefix, column in (("transcripts.csv", "clips/", "video"), ("clips/transcripts.csv", "", "audio")):
        rows = [f"{prefix}{utterance.id}.mp4,{' '.join(utterance.words)}\n" for utterance in utterances]
        (tmp_path / name).write_text(f"{column},text\n" + "".join(rows))
    shutil.copy(grid_work / "exp/final.model", tmp_path / "exp")
    shutil.copy(tmp_path / "data/test/text", tmp_path / "my-hypotheses.txt")
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if read_runnable_blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page, example_directory):
    blocks = read_runnable_blocks(page)
    shell_code = "".join(code for language, code in blocks if language != "python")
    python_code = "".join(code for language, code in blocks if language == "python")
    run_process(["bash", "-euo", "pipefail", "-c", shell_code], example_directory)
    run_process([sys.executable, "-c", python_code], example_directory)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_options_and_links_exist(page):
    for language, code in read_code_blocks(page):
        if language != "python":
            assert find_unknown_options(code) == []
    links = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_option_check_rejects_prefixes_and_covers_chains():
    code = """
        speechread transcribe --output subtitles --format srt clip.mp4
        steps/make_mfcc.sh --n 2 data/train
        egs/grid/run.sh --stop 3 --stage 2
        speechread chain train-mono --num 3 data/train data/lang exp/mono \\
          + mkgraph --num-iters 3 data/lang exp/graph
    """
    assert find_unknown_options(code) == [
        ("transcribe", "--output"),
        ("steps/make_mfcc.sh", "--n"),
        ("egs/grid/run.sh", "--stop"),
        ("train-mono", "--num"),
        ("mkgraph", "--num-iters"),
    ]
