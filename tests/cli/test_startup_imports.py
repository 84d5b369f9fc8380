import subprocess
import sys


def test_recognition_commands_defer_slow_imports():
    code = "import sys, speechread.cli.commands.recognition; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy.ndimage", "matplotlib", "torch"} & set(modules)


def test_mfcc_imports_no_scipy_and_leaves_its_libraries_intact():
    code = """
import sys, numpy as np
from speechread.features.audio.mfcc import Mfcc
samples = np.random.default_rng(0).normal(size=720)
cepstra = Mfcc(window="rectangular").compute(samples)
assert "scipy" not in sys.modules
import python_speech_features, scipy.fftpack
assert scipy.fftpack.idct
np.testing.assert_allclose(python_speech_features.mfcc(samples), cepstra, atol=0.01)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
