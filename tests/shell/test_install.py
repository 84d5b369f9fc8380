"""Installation: .venv in a checkout, and a recipe copied from an installed wheel."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import click
import pytest

ROOT = Path(__file__).parents[2]
RECIPE_NAMES = sorted(path.parent.name for path in ROOT.glob("egs/*/run.sh"))
CLEAN_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("SPEECHREAD", "PYTHON"))}
FAKE_PIP_SCRIPT = '#!/bin/sh\necho "$*" >> calls\n[ ! -e kill ] || kill -9 $$\n[ ! -e fail ]\n'


def run_command(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=CLEAN_ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel_environment(tmp_path_factory):
    """An environment with the wheel, built from the source archive, and this environment's other packages."""
    directory = tmp_path_factory.mktemp("outside") / "my tools"
    venv.create(directory, symlinks=True)
    run_command(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", directory, cwd=ROOT)
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    run_command(
        *pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", "-w", directory, *directory.glob("*.tar.gz")
    )
    run_command(
        *pip, "--python", directory / "bin/python", "install", "--no-deps", "--no-index", *directory.glob("*.whl")
    )
    (next(directory.glob("lib/*/site-packages")) / "others.pth").write_text(str(Path(click.__file__).parents[1]))
    return directory


@pytest.mark.full
def test_wheel_contains_scripts_and_no_run_outputs(wheel_environment):
    names = zipfile.ZipFile(next(wheel_environment.glob("*.whl"))).namelist()
    assert "speechread/toolkit/utils/stages.sh" in names
    assert not [name for name in names if "__pycache__" in name or "/exp/" in name or "/grid/steps" in name]


@pytest.mark.full
@pytest.mark.parametrize("name", RECIPE_NAMES)
def test_copied_recipe_prints_help(wheel_environment, tmp_path, name):
    run_command(wheel_environment / "bin/speechread", "new-recipe", "my recipe", "--from", name, cwd=tmp_path)
    assert "--stop-stage" in run_command(tmp_path / "my recipe/run.sh", "--help", cwd="/")


@pytest.mark.full
def test_copied_recipe_prepares_data_and_is_not_overwritten(wheel_environment, tmp_path):
    (tmp_path / "clips/s2").mkdir(parents=True)
    for sentence_code in ("bbaf2n", "lrik3s", "swwzzp"):
        (tmp_path / f"clips/s2/{sentence_code}.mpg").touch()
    new_recipe = [wheel_environment / "bin/speechread", "new-recipe", tmp_path / "my récipe", "--from", "grid"]
    run_command(*new_recipe)
    script = """. ./path.sh && python -m corpora.grid --corpus ../clips --speakers s2 data &&
        utils/combine_data.sh data/all data/train data/dev data/test && python -c 'import speechread; print(speechread)'
    """
    assert str(wheel_environment) in run_command("bash", "-c", script, cwd=tmp_path / "my récipe")
    assert "s2-lrik3s lay red in k three soon\n" in (tmp_path / "my récipe/data/all/text").read_text()
    (tmp_path / "my récipe/cmd.sh").write_text("edited")
    assert "already has" in subprocess.run(new_recipe, env=CLEAN_ENVIRONMENT, capture_output=True, text=True).stderr
    assert (tmp_path / "my récipe/cmd.sh").read_text() == "edited"


@pytest.fixture
def checkout(tmp_path):
    """path.sh and its helper, with a fake venv module whose python only logs the arguments of pip."""
    directory = tmp_path / "my checkout"
    (directory / "local").mkdir(parents=True)
    for name in ("path.sh", ".python-version", "pyproject.toml", "local/environment.py"):
        shutil.copy(ROOT / name, directory / name)
    (directory / "local/venv.py").write_text(
        "def create(path, **_):\n"
        "    (path / 'bin').mkdir()\n"
        "    (path / 'bin/python').touch(0o755)\n"
        f"    (path / 'bin/python').write_text({FAKE_PIP_SCRIPT!r})\n"
    )
    return directory


def source_path_script(checkout, next_command="true", stderr=subprocess.DEVNULL):
    command = ["bash", "-uc", f'. "$0/path.sh" && {next_command}', checkout]
    return subprocess.Popen(command, env={**CLEAN_ENVIRONMENT, "PYTHON": sys.executable}, stderr=stderr)


def read_installed_targets(checkout):
    return [line.split()[-1] for line in (checkout / "calls").read_text().splitlines()]


def test_environment_is_installed_once_for_each_pyproject(checkout):
    assert [process.wait() for process in [source_path_script(checkout), source_path_script(checkout)]] == [0, 0]
    assert source_path_script(checkout, "require_extra neural && require_extra neural").wait() == 0
    assert read_installed_targets(checkout) == [".", ".[neural]"]
    with (checkout / "pyproject.toml").open("a") as file:
        file.write("# changed\n")
    assert source_path_script(checkout).wait() == 0
    assert read_installed_targets(checkout) == [".", ".[neural]", "."]


def test_environment_is_recreated_after_killed_install(checkout):
    (checkout / "kill").touch()
    assert source_path_script(checkout).wait() != 0
    (checkout / "kill").unlink()
    (checkout / ".venv/bin/half-installed").touch()
    assert source_path_script(checkout).wait() == 0
    assert not (checkout / ".venv/bin/half-installed").exists()


@pytest.mark.parametrize("tested_version", ["3.0", f"{sys.version_info.major}.{sys.version_info.minor}"])
def test_failed_install_suggests_tested_python_only_on_another_version(checkout, tested_version):
    (checkout / "fail").touch()
    (checkout / ".python-version").write_text(f"{tested_version}\n")
    process = source_path_script(checkout, stderr=subprocess.PIPE)
    message = process.communicate()[1].decode()
    assert process.returncode != 0
    assert "pip could not install" in message
    assert (f"Python {tested_version} works" in message) == (tested_version == "3.0")
