"""A corrupted model file is either rejected or safe to use."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from speechread import Arrays, InputError, Recognizer
from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.model import AcousticModel
from speechread.acoustic.topology import make_left_to_right_topology
from speechread.acoustic.tree import DecisionTree
from speechread.features.audio.mfcc import Mfcc
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Deltas, Project, Splice, SubtractMean
from speechread.io.serialization import write_model
from speechread.lang.lang import Lang
from speechread.model.system import DecodingConfig, System
from speechread.search.unit_graph import build_transcript_unit_graph

INVALID_VALUES = [None, "x", -1, 0, 3, 10**6, 10**30, 0.5, float("nan"), [], {"fields": {}}, {"array": 0}, True]
ARRAY_CORRUPTIONS = [
    lambda a, rng: a[:-1],
    lambda a, rng: a[:0],
    lambda a, rng: a[..., :-1],
    lambda a, rng: a[None],
    lambda a, rng: a.T,
    lambda a, rng: a[::-1],
    lambda a, rng: a.astype(rng.choice(["f2", "f8", "i1", "u8", ">i4", "?", "c8", "U3"])),
    lambda a, rng: with_random_element_set(a, rng, rng.choice([-1, -(2**31), 0, 1, 2**31 - 1, a.max(initial=0) + 1])),
    lambda a, rng: with_random_element_set(a, rng, rng.choice([np.nan, np.inf, -np.inf, 1e30, 1e11, 1e-30])),
]


def with_random_element_set(array, rng, value):
    array = array.copy()
    if array.size:
        array.flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
    return array


def iter_json_slots(value):
    """Yield every (container, key) of a JSON value."""
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from iter_json_slots(value[key])


def write_corrupted_copy(source, target, rng):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if rng.random() < 0.4:
        description = json.loads(members["model.json"])
        slots = list(iter_json_slots(description))
        container, key = slots[rng.integers(len(slots))]
        container[key] = INVALID_VALUES[rng.integers(len(INVALID_VALUES))]
        members["model.json"] = json.dumps(description)
    else:
        name = f"{rng.integers(len(members) - 1)}.npy"
        buffer = io.BytesIO()
        with np.errstate(all="ignore"):
            np.save(buffer, rng.choice(ARRAY_CORRUPTIONS)(np.load(io.BytesIO(members[name])), rng))
        members[name] = buffer.getvalue()
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return target


@pytest.fixture(scope="module")
def system():
    rng = np.random.default_rng(0)
    lang = Lang.from_lexicon({"a": [["A"]], "b": [["B", "A"]]})
    topology = make_left_to_right_topology(2)
    roots = DecisionTree.make_monophone(4, 2).roots
    roots[2, 0] = ~0
    children = np.array([[2, ~1], [6, 7]], np.int32)
    tree = DecisionTree(roots, np.array([0, 3], np.int32), rng.random((2, 4)) < 0.5, children)
    transforms = SubtractMean(), Deltas(), Splice(1), Project(rng.normal(0, 0.1, (117, 4)).astype(np.float32))
    gmm = DiagonalGmm.from_single_gaussians(rng.normal(size=(8, 4)), np.ones((8, 4)))
    am = AcousticModel(topology, topology.estimate_log_probs(np.ones((4, 4))), {"audio": tree}, {"audio": gmm})
    front_ends = {"audio": FrontEnd(FeatureSource(0.01, 13, Mfcc()), transforms)}
    return System(lang, front_ends, (am,), build_transcript_unit_graph(lang, [["a", "b"]]), {"audio": DecodingConfig()})


@pytest.mark.full
def test_corrupted_model_is_rejected_or_usable(system, tmp_path, monkeypatch):
    rng = np.random.default_rng(1)
    time = np.arange(16000) / 16000
    square_wave = Arrays(np.sign(np.sin(900 * time)) * (abs(time - 0.5) < 0.2) + rng.normal(0, 1e-3, 16000))
    # The VAD's network would reject a square wave.
    monkeypatch.setattr("speechread.features.vad._run_silero", lambda *_: np.ones(1))
    write_model(tmp_path / "good", system)
    assert Recognizer.load(tmp_path / "good").transcribe(square_wave).text == "a b"
    rejected_count = 0
    for _ in range(400):
        try:
            recognizer = Recognizer.load(write_corrupted_copy(tmp_path / "good", tmp_path / "bad", rng))
        except InputError as error:
            assert str(error).startswith(str(tmp_path / "bad"))
            rejected_count += 1
        else:
            assert {word.text for word in recognizer.transcribe(square_wave).words} <= set(recognizer.system.lang.words)
    assert 200 < rejected_count < 400


@pytest.mark.parametrize("column", ["first_arc", "arc_unit", "arc_target", "arc_word", "epsilon_target", "starts"])
@pytest.mark.parametrize("index", [-1, 1000])
def test_out_of_range_graph_index_is_rejected(system, tmp_path, column, index):
    graph = system.graph._replace(
        **{column: with_random_element_set(getattr(system.graph, column), np.random.default_rng(0), index)}
    )
    write_model(tmp_path / "bad", replace(system, graph=graph))
    with pytest.raises(InputError, match=r"bad: damaged.*graph"):
        Recognizer.load(tmp_path / "bad")


def test_cyclic_tree_is_rejected(system, tmp_path):
    tree = replace(system.am.trees["audio"], children=np.array([[2, ~1], [~0, 7]], np.int32))
    write_model(tmp_path / "bad", system.with_am(replace(system.am, trees={"audio": tree})))
    with pytest.raises(InputError, match="has a cycle"):
        Recognizer.load(tmp_path / "bad")


def test_truncated_file_is_rejected(system, tmp_path):
    write_model(path := tmp_path / "bad", system)
    content = path.read_bytes()
    for length in range(0, len(content), 499):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="bad: damaged"):
            Recognizer.load(path)
