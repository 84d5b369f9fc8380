"""The on-disk cache of compiled kernels, as new processes use it."""

import json
import subprocess
import sys

import pytest
from scipy.stats import norm

from speechread.kernels import find_kernel_dependencies
from speechread.search import batch

PROGRAM = """
import json, sys
import numpy as np
from speechread.acoustic import scores
from speechread.acoustic.gmm import DiagonalGmm

gmm = DiagonalGmm.from_single_gaussians(np.zeros((1, 1)), np.ones((1, 1)))
value = scores.score_stream(gmm, np.full((1, 1), 2.0)).compute_matrix()
print(json.dumps([value.item(), len(scores.fill_score_table.stats.cache_hits), "scipy.linalg" in sys.modules]))
"""
CALLEE_MODULE = """
from speechread.kernels import inlined

@inlined
def get_constant():
    return {}
"""
CALLER_MODULE = """
from callee import get_constant
from speechread.kernels import kernel

@kernel
def get_double():
    return 2 * get_constant()

print(get_double(), len(get_double.stats.cache_hits))
"""
NESTED_KERNELS_MODULE = """
import sys
import numpy as np
from speechread.kernels import kernel

@kernel
def find_peak(values):
    return values.argmax()

@kernel
def get_peak(values):
    return values[find_peak(values)]

for name in sys.argv[1:]:
    print(globals()[name](np.array([3, 7, 5])))
print(len(find_peak.stats.cache_hits), "scipy.linalg" in sys.modules)
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


@pytest.mark.full
def test_cached_kernel_runs_without_initializing_compiler():
    cold, warm = (json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM])) for _ in range(2))
    expected = pytest.approx(norm.logpdf(2), rel=1e-6)
    assert cold[:2] == [expected, 0]
    assert warm == [expected, 1, False]  # initializing the compiler imports scipy.linalg


@pytest.mark.full
def test_only_one_of_concurrent_processes_compiles():
    processes = [subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE) for _ in range(3)]
    assert sorted(json.loads(process.communicate()[0])[1] for process in processes) == [0, 1, 1]


@pytest.mark.full
def test_kernel_is_recompiled_after_subroutine_changes_in_another_file(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER_MODULE)
    outputs = []
    for constant in (1, 1, 10):
        (tmp_path / "callee.py").write_text(CALLEE_MODULE.format(constant))
        outputs.append(subprocess.check_output([sys.executable, tmp_path / "caller.py"], text=True).strip())
    assert outputs == ["2 0", "2 1", "20 0"]


@pytest.mark.full
def test_kernel_can_call_cached_kernel(tmp_path):
    (tmp_path / "nested.py").write_text(NESTED_KERNELS_MODULE)
    outputs = [
        subprocess.check_output([sys.executable, tmp_path / "nested.py", *names], text=True).split()
        for names in (["find_peak"], ["find_peak", "get_peak"], ["get_peak", "find_peak"])
    ]
    assert outputs == [["1", "0", "True"], ["1", "7", "1", "True"], ["7", "1", "1", "False"]]


def test_cache_key_covers_transitive_dependencies():
    acoustic_modules = [f"speechread.acoustic.{name}" for name in ("gmm", "scores", "simd")]
    search_names = "backward", "batch", "forward", "look_ahead", "search_graph", "trellis"
    search_modules = [f"speechread.search.{name}" for name in search_names]
    assert find_kernel_dependencies(batch.__name__) == [*acoustic_modules, "speechread.kernels", *search_modules]
