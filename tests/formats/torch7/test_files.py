"""Reading and writing Torch7's serialisation."""

import random
import struct

import numpy as np
import pytest
import torch
import torchfile

import tensorferry as tf
from support import damaged, fingerprints, heavy_imports, run
from support.torch7 import EMPTY, TYPES, Function, Layers, Object, Pairs, Storage, View, dump, nn, size

ENCODINGS = [{}, {"ascii": True}, {"long": "i"}, {"cuda": True}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.t7"


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_every_type_and_view_in_every_encoding(path, encoding):
    arrays = {code: np.arange(5, 17).reshape(3, 4).astype(code) for code in TYPES}
    flat = Storage(np.arange(12, dtype="f4") / 3)
    views = {"transposed": View(flat, (4, 3), (1, 4)), "repeated": View(flat, (2, 3), (0, 1), 3)}
    loaded = tf.load(dump(path.with_suffix(".dat"), arrays | views, **encoding), "numpy")
    arrays |= {"transposed": flat.values.reshape(3, 4).T, "repeated": np.tile(flat.values[2:5], (2, 1))}
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_plain_values(path):
    root = {
        "n": 3,
        "x": 0.5,
        "yes": True,
        "text": "é",
        "raw": b"\xff",
        "list": [1, ["a"]],
        "size": size(2, 3),
    }
    assert tf.load(dump(path, root | {"empty": EMPTY}), "numpy") == root | {"size": [2, 3], "empty": None}


@pytest.mark.parametrize("encoding", ENCODINGS[:2], ids=str)
@pytest.mark.parametrize("value", [2.5, "text", True, {}])
def test_a_bare_value(path, value, encoding):
    assert tf.load(dump(path, value, **encoding), "numpy") == value


def test_names_are_breadth_first_and_count_from_one(path):
    shared = np.ones(2, "f4")
    root = {"a": {"deep": shared}, "b": shared, "c": [np.ones(1), Object("Custom", {"w": np.ones(3)})]}
    root["self"] = root
    checkpoint = tf.open(dump(path, root))
    assert list(checkpoint) == ["b", "c.1", "c.2.w"]
    assert checkpoint.tree["c"][2]["__class__"] == "Custom"
    assert "'self', 'a.deep'" in checkpoint.warnings[0]


def test_several_root_values_count_as_a_list(path):
    assert list(tf.open(dump(path, {"x": np.ones(1)}, np.ones(2)))) == ["1.x", "2"]


@pytest.mark.parametrize("tag", [6, 7, 8])
def test_tensors_without_a_name_are_reported(path, tag):
    seen_later = np.ones(2)
    root = Pairs(
        [
            ("w", seen_later),
            (1, np.ones(1)),
            (True, np.ones(3)),
            ("f", Function(tag, [seen_later, np.ones(4)])),
        ]
    )
    report = tf.convert(dump(path, root), path.with_suffix(".npz"))
    assert (report.written, len(report.dropped)) == (["1", "w"], 2)


def test_a_long_chain_needs_no_recursion(path, tmp_path):
    """Each link is first written inside the one before it, and is also in one flat list."""
    count, key = 5000, struct.pack("<ii", 2, 1) + b"n"
    chain = b"".join(struct.pack("<iii", 3, i + 2, 1) + key for i in range(count)) + struct.pack("<id", 1, 7)
    listed = b"".join(struct.pack("<idii", 1, i + 2, 3, i + 2) for i in range(1, count))
    path.write_bytes(struct.pack("<iiiid", 3, 1, count, 1, 1) + chain + listed)
    tf.convert(path, tmp_path / "copy.t7")
    assert (tmp_path / "copy.t7").read_bytes() == path.read_bytes()
    path.write_bytes(struct.pack("<iii", 3, 1, 1) + key + chain)
    with pytest.raises(tf.LimitError, match="TENSORFERRY_MAX_DEPTH"):
        tf.open(path)


def test_a_copy_keeps_classes_functions_and_cycles(path, tmp_path):
    root = {"f": Function(6, [1]), "g": Function(8, [np.ones(2)]), "o": Object("Mine", {"w": np.ones(2)}, 3)}
    root |= {"self": root, "keys": Pairs([(True, 1), (1, 2), (root, 3)]), "size": size(1), "empty": EMPTY}
    report = tf.convert(dump(path, root), tmp_path / "copy.t7", verify=True)
    assert (tmp_path / "copy.t7").read_bytes() == path.read_bytes()
    assert not report.warnings and not report.dropped


def test_like_keeps_the_classes_of_a_plain_table(path, tmp_path):
    dump(path, {"o": Object("Mine", {"w": np.ones(2)})})
    tf.save({"o.w": np.zeros(2)}, tmp_path / "new.t7", like=path, verify=True)
    assert (tmp_path / "new.t7").read_bytes() == dump(
        path, {"o": Object("Mine", {"w": np.zeros(2)})}
    ).read_bytes()


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (View(Storage(np.ones(4)), (3, 2), (2, 1)), "file.t7"),
        (Object("nn.Old", 3), "'nn.Old'.* private layout"),
    ],
)
def test_damage_is_named(path, root, message):
    with pytest.raises(tf.InputError, match=message):
        tf.open(dump(path, root))


def test_a_cut_off_storage_gives_its_offset(path):
    path.write_bytes(dump(path, np.ones(100)).read_bytes()[:-8])
    with pytest.raises(tf.InputError, match="offset"):
        tf.open(path)


@pytest.mark.parametrize("text", [b"3\n1\n4\n9\n2\n", b"1\n2\n3\n", b"4\n1\n4\n4\n"])
def test_a_column_of_numbers_is_not_claimed(tmp_path, text):
    (tmp_path / "labels").write_bytes(text * 4)
    assert "text in no format" in run("inspect", tmp_path / "labels").stderr


@pytest.mark.parametrize("encoding", ENCODINGS[:2], ids=str)
def test_damaged_networks_never_give_a_traceback(path, tmp_path, encoding):
    layers = Layers()
    network = nn(
        "Sequential", layers.linear(2, 2), layers.norm(2, spread="running_std"), nn("View", size=size(2))
    )
    data, generator = dump(path, {"model": network}, **encoding).read_bytes(), random.Random(0)
    statuses = set()
    for _ in range(140):
        path.write_bytes(damaged(data, generator))
        statuses.add(run("convert", path, tmp_path / "out.t7", "--force").status)
    assert statuses == {0, 3}


def test_torchfile_reads_what_we_write(path):
    arrays = {code: np.arange(6).reshape(2, 3).astype(code).T for code in TYPES if code != "f2"}
    tf.save({"arrays": arrays, "epoch": 3, "name": "é", "sizes": [4, 5], "nothing": None}, path, verify=True)
    loaded = torchfile.load(str(path), utf8_decode_strings=True)
    assert {key: loaded[key] for key in loaded if key != "arrays"} == {
        "epoch": 3,
        "name": "é",
        "sizes": [4, 5],
    }
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded["arrays"][name], array, strict=True)


def test_ties_share_a_storage(path):
    weight = torch.randn(100, 100)
    tf.save({"a": weight, "b": weight}, path)
    assert tf.inspect(path)["ties"] == {"b": "a"}
    assert path.stat().st_size < 1.1 * weight.nbytes


def test_what_torch7_lacks_is_widened_with_a_warning(path):
    state = {"flag": torch.tensor([True]), "half": torch.tensor([1.5]).bfloat16(), "steps": [torch.tensor(7)]}
    report = tf.save(state | {"big": 2**60}, path, verify=True)
    found = {name: (t.dtype, t.numpy().tolist()) for name, t in tf.open(path).items()}
    assert found == {"flag": ("uint8", [1]), "half": ("float32", [1.5]), "steps.1": ("int64", [7])}
    assert len(report.warnings) == 4
    with pytest.raises(tf.InputError, match="'z': t7 has no complex64"):
        tf.save({"z": torch.zeros(1, dtype=torch.complex64)}, path, force=True)


@pytest.mark.parametrize("seed", range(10))
def test_random_trees_round_trip(path, seed):
    generator = np.random.default_rng(seed)

    def tree(depth):
        if depth and generator.random() < 0.8:
            return {f"k{i}": tree(depth - 1) for i in generator.permutation(4)[:3]}
        shape, dtype = generator.integers(0, 4, generator.integers(1, 4)), generator.choice(list(TYPES))
        return generator.uniform(0, 100, shape).astype(dtype).T[::-1]

    root = tree(3)
    tf.save(root, path, verify=True)
    assert fingerprints(tf.open(path)) == fingerprints(tf.Checkpoint(root))


def test_converting_a_network_imports_nothing_heavy(path):
    dump(path, Layers().resnet("resnet", 18))
    script = "import tensorferry as tf; tf.convert(*sys.argv[1:])"
    assert heavy_imports(script, path, path.with_suffix(".pt")) == []
