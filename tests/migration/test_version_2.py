"""The stored class, plug-in and field names of format version 2. test_stored_files.py compares the results."""

import json
import zipfile

from speechread.features.extractors import Extractor
from speechread.io.serialization import write_model
from speechread.model.model_file import read_model
from speechread.model.system import DecodingConfig, DecodingGraph, System


def read_members(path, omitted_field):
    """Return the content's description without `omitted_field`, and the bytes of each array."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    content = json.loads(members.pop("model.json"))["content"]
    content["fields"].pop(omitted_field, None)
    return content, members


def test_every_model_file_is_saved_again_unchanged_but_for_its_thresholds(extract_release, tmp_path):
    release = extract_release(2)
    paths = [*release.glob("**/*.model"), *release.glob("**/*.mdl"), release / "graph/graph"]
    stored_classes = set()
    for path in [*paths, release / "weights/clean/tuning"]:
        value = read_model(path, System, DecodingGraph, DecodingConfig, Extractor)
        write_model(tmp_path / "saved", value)
        assert read_members(tmp_path / "saved", "thresholds") == read_members(path, "lip_strictness"), path
        stored_classes.add(type(value))
    assert {System, DecodingGraph, DecodingConfig} < stored_classes
