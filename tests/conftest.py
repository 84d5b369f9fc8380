import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from in_process import run_in_process
from recipe_runs import run_recipe

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Fixtures that run a whole recipe, by the test parameter that selects each one through getfixturevalue.
RECIPE_FIXTURES = {"grid": "grid_work", "demo": "demo_work", "words": "words_work"}
# demo_work is not among these: it is the one recipe run of the quick tier.
FULL_TIER_FIXTURES = {"real_data", "recipe", "grid_work", "words_work"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign each test to a tier and to an xdist group.

    Each worker has its own fixtures, so the tests that share a recipe run, or else a file, form one group. The
    recipe groups are the longest and come first, so that the other workers have tests to run in the meantime.
    """
    for item in items:
        fixture_names = _get_fixture_names(item)
        if fixture_names & FULL_TIER_FIXTURES:
            item.add_marker(pytest.mark.full)
        file_name = item.nodeid.partition("::")[0]
        group = next((name for name in RECIPE_FIXTURES.values() if name in fixture_names), file_name)
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: [name not in _get_fixture_names(item) for name in RECIPE_FIXTURES.values()])


def _get_fixture_names(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return {*item.fixturenames, *(RECIPE_FIXTURES.get(value) for value in parameters if isinstance(value, str))}


@pytest.fixture(scope="session", autouse=True)
def _isolate_state_directory(tmp_path_factory):
    """Commands record the files that they write under XDG_STATE_HOME."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def real_data():
    """The directory of real recordings, which is not part of the repository."""
    directory = os.environ.get("SPEECHREAD_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("SPEECHREAD_TEST_DATA does not name a directory of real recordings")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def english_encoder(real_data):
    """Skips a test if the encoder cannot be loaded. It is downloaded only for the full tier with real data."""
    from speechread import InputError, Recognizer

    try:
        Recognizer.load(needs_graph=False).resolve_streams()
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def kaldi():
    """Runs one of Kaldi's own programs, from KALDI_BIN or PATH, and returns its standard output as bytes."""
    directory = os.environ.get("KALDI_BIN")
    if not shutil.which("copy-feats", path=directory):
        pytest.skip("Kaldi's programs are not installed")

    def run_program(program, *arguments):
        command = [shutil.which(program, path=directory), *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True).stdout

    return run_program


@pytest.fixture(scope="session")
def speechread():
    """Runs a command in this process, and checks that it succeeds, or fails without a traceback."""

    def run_command(*arguments, fails=False):
        return _check_result(run_in_process(map(str, arguments)), fails)

    return run_command


@pytest.fixture(scope="session")
def speechread_process():
    """Like `speechread`, but in a new process: for tests of start-up, imports and installed plug-ins."""

    def run_command(*arguments, fails=False):
        command = [sys.executable, "-m", "speechread", *map(str, arguments)]
        return _check_result(subprocess.run(command, capture_output=True, text=True), fails)

    return run_command


def _check_result(result, fails):
    assert (result.returncode != 0) == fails, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


@pytest.fixture(scope="session")
def recipe():
    """`run_recipe`, for tests that train with a recipe. Requesting it puts a test in the full tier."""
    return run_recipe


@pytest.fixture(scope="session")
def grid_work(real_data, recipe, tmp_path_factory):
    """The work directory of one run of egs/grid. SPEECHREAD_TEST_GRID_WORK may name a finished one to reuse."""
    if finished_directory := os.environ.get("SPEECHREAD_TEST_GRID_WORK"):
        return Path(finished_directory).resolve()
    work_directory = tmp_path_factory.mktemp("grid")
    recipe("grid", corpus=real_data / "grid", work=work_directory, conditions="clean 0dB", nj=2)
    return work_directory
