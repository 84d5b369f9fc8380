import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
from media_files import chirp

from speechread import plugins
from speechread.data.feature_cache import FeatureCache
from speechread.features.audio.mfcc import LogMel
from speechread.features.extractors import Transformed
from speechread.pipeline import code_digest


def test_cache_is_keyed_by_plugin_code(tmp_path, monkeypatch):
    package = shutil.copytree(Path(__file__).parents[1] / "outside_package", tmp_path / "package")
    module_path = (package / "outside.py").rename(package / "edited_outside.py")
    entry_points = package / "outside-1.0.dist-info/entry_points.txt"
    entry_points.write_text(entry_points.read_text().replace("outside:", "edited_outside:"))
    monkeypatch.syspath_prepend(package)
    monkeypatch.setattr(plugins, "_load_entry_points", plugins._load_entry_points.__wrapped__)
    module = import_module("edited_outside")
    extractors = module.Bands(), Transformed(LogMel(), (module.Standardize(np.ones(40)),))

    def list_files_after_appending(source):
        module_path.write_text(module_path.read_text() + source)
        code_digest._analyze_source.cache_clear()
        return {FeatureCache(extractor, tmp_path).ensure_files(chirp(0.2))[0] for extractor in extractors}

    original_files = list_files_after_appending("")
    assert list_files_after_appending("# a comment\n") == original_files
    assert not list_files_after_appending("FLOOR = 1e-6\n") & original_files


def test_damaged_entry_is_recomputed(tmp_path):
    cache = FeatureCache(LogMel(num_mel_bins=2), tmp_path)
    samples = chirp(0.05)
    (file,) = cache.ensure_files(samples)
    content, expected = file.path.read_bytes(), file.read_perturbed()
    for index in range(0, len(content), 3):
        file.path.write_bytes(content[:index] + bytes([content[index] ^ 0xFF]) + content[index + 1 :])
        np.testing.assert_equal(cache.ensure_files(samples)[0].read_perturbed(), expected)
