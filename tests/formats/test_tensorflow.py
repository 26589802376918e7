import ml_dtypes
import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints, run, wire
from support.examples.tensorflow import box, bundle, constant, cut, node, shape

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(6, 5)).astype("f4")
TENSORS = {
    "a/kernel": MATRIX,
    "a/kernel/Adam": MATRIX.astype(ml_dtypes.bfloat16),
    "größe": np.array([1 + 2j], "c8"),
    "mask": MATRIX > 0,
    "none": np.zeros((0, 3), "f2"),
    "step": np.array(-7),
}


def assert_holds(path, tensors):
    assert fingerprints(tf.open(path)) == fingerprints(tf.Checkpoint(tensors))


def refusal(path, tmp_path):
    result = run("convert", path, tmp_path / "out.pt")
    assert (result.status, (tmp_path / "out.pt").exists()) == (3, False), result.stderr
    return result.stderr


def test_the_checksum_is_crc_32c():
    crc = 0xE3069283  # of this text, in the CRC's definition
    assert wire.masked_crc(b"123456789") == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


@pytest.mark.parametrize("options", [{}, {"shards": 3, "compressed": True}, {"big_endian": True}], ids=str)
def test_a_bundle_opens_by_its_prefix_any_file_or_its_folder(options, tmp_path):
    tensors = {name: array for name, array in TENSORS.items() if "Adam" not in name or not options}
    prefix = bundle(tmp_path / "model.ckpt-5", tensors, **options)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/model.ckpt-5"\n')
    (tmp_path / "model.ckpt-5.meta").write_bytes(wire.message({1: {5: "1.15"}}))
    for path in (prefix, tmp_path, *tmp_path.iterdir()):
        assert_holds(path, tensors)


def test_the_state_file_chooses_among_saves(tmp_path):
    for step in (1, 2):
        bundle(tmp_path / "run" / f"größe-{step}", {"step": np.array(step)})
    assert "cannot tell which save" in refusal(tmp_path / "run", tmp_path)
    state = tmp_path / "run" / "checkpoint"
    state.write_bytes(b'\xef\xbb\xbf\r\nmodel_checkpoint_path: "C:\\\\run\\\\gr\\303\\266\\303\\237e-2"\r\n')
    assert_holds(tmp_path, {"step": np.array(2)})
    for file in state.parent.glob("*-2.*"):
        file.unlink()
    assert "'größe-2', is gone" in tf.open(state.parent).warnings[0]
    assert "not beside it" in refusal(state, tmp_path)


def test_slices_are_joined_on_several_axes(tmp_path):
    tensors = {"grid": MATRIX, "long": np.arange(8567, dtype="i1")}
    grid = [[(4, 2), (0, -1)], [(0, 4), (3, 2)], [(1, 3), (0, 3)], [(0, 1), (0, 3)]]
    slices = {"grid": grid, "long": [[(8500, 67)], [(0, 8500)]]}
    assert_holds(bundle(tmp_path / "whole", tensors, slices=slices, shards=2), tensors)
    for broken, cause in [(grid[1:], "do not cover"), ([*grid, [(3, 2), (0, -1)]], "overlap")]:
        assert cause in refusal(bundle(tmp_path / "part", tensors, slices={"grid": broken}), tmp_path)


def test_every_flipped_byte_is_noticed(tmp_path):
    prefix = bundle(tmp_path / "model", {"w": MATRIX[0], "words": [b"one", b"", b"three"]}, compressed=True)
    assert tf.open(prefix).dropped == {"words": "it holds strings"}
    for file in tmp_path.iterdir():
        data = file.read_bytes()
        for at in range(len(data)):
            file.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
            with pytest.raises(tf.InputError):
                fingerprints(tf.open(tmp_path / "model.index"))
        file.write_bytes(data)


def test_a_large_tensor_is_checked_as_it_is_converted(tmp_path):
    prefix = bundle(tmp_path / "model", {"w": RNG.integers(256, size=300_001, dtype="u1")})
    assert run("convert", prefix, tmp_path / "whole.pt").status == 0
    with (tmp_path / "model.data-00000-of-00001").open("r+b") as shard:
        shard.seek(299_000)
        shard.write(b"other")
    assert "'w' is damaged: its CRC-32C" in refusal(prefix, tmp_path)


def test_a_missing_file_is_named(tmp_path):
    prefix = bundle(tmp_path / "model", TENSORS, shards=2)
    (tmp_path / "model.data-00001-of-00002").unlink()
    assert "needs 'model.data-00001-of-00002'" in refusal(prefix, tmp_path)
    (tmp_path / "model.index").unlink()
    assert "its index 'model.index'" in refusal(tmp_path / "model.data-00000-of-00002", tmp_path)


def test_version_1_is_read_from_all_its_shards(tmp_path):
    for number, extents in enumerate([[(0, 2), (0, -1)], [(2, 4), (0, -1)]]):
        declared = {1: {1: {1: "w", 2: shape(MATRIX.shape), 3: 1, 4: box(extents)}}}
        stored = {2: {1: "w", 2: box(extents), 3: {5: cut(MATRIX, extents).tobytes()}}}
        table = wire.table({b"": wire.message(declared), b"\0w": wire.message(stored)})
        (tmp_path / f"model-0000{number}-of-00002").write_bytes(table)
    assert_holds(tmp_path / "model-00001-of-00002", {"w": MATRIX})
    (tmp_path / "model-00000-of-00002").rename(tmp_path / "half.ckpt")
    assert "do not cover" in refusal(tmp_path / "half.ckpt", tmp_path)


def test_a_frozen_graph_has_constants_in_every_spelling(tmp_path):
    spelled = {
        "listed": (np.array([1.5, 2], "f4"), {5: [1.5, 2.0]}),
        "halves": (np.array([1, -2], "f2"), {13: wire.varints([0x3C00, 0xC000])}),
        "negative": (np.array([-1, 5], "i1"), {7: wire.varints([-1, 5])}),
        "repeated": (np.array([[3, 4], [4, 4]]), {10: wire.varints([3, 4])}),
        "filled": (np.full((2, 3), 0.5, "f4"), {5: 0.5}),
        "zeros": (np.zeros(4, "f8"), {}),
        "content": (MATRIX, None),
    }
    nodes = [
        node("out", "Mul", ["content:0", "^zeros"]),
        *(constant(name, *each) for name, each in spelled.items()),
    ]
    function = {1: {1: "body"}, 3: constant("w", MATRIX)}
    (tmp_path / "graph").write_bytes(wire.message({1: nodes, 2: {1: function}}))
    assert_holds(tmp_path / "graph", {name: each[0] for name, each in spelled.items()} | {"body/w": MATRIX})
    (tmp_path / "graph").write_bytes(wire.message({1: nodes[:-1]}))
    assert "lacks nodes that it uses, 'content'" in refusal(tmp_path / "graph", tmp_path)


def test_a_saved_model_has_variables_and_large_constants(tmp_path):
    table = np.ones((40, 40), "f4")
    nodes = [
        node("w", "VarHandleOp", shape={7: shape([60, 50])}),
        constant("table", table),
        constant("bias", MATRIX[0]),
        constant("axes", np.array([0, 1], "i4")),
    ]
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "saved_model.pb").write_bytes(wire.message({1: 1, 2: {2: {1: nodes}}}))
    assert "variables/variables.index, which is missing" in refusal(tmp_path / "saved", tmp_path)
    bundle(tmp_path / "saved" / "variables" / "variables", TENSORS)
    assert_holds(tmp_path / "saved", TENSORS | {"table": table, "bias": MATRIX[0]})
    (tmp_path / "graph.pb").write_bytes(wire.message({1: nodes}))
    assert "not frozen" in refusal(tmp_path / "graph.pb", tmp_path)


def test_a_saved_model_loses_no_small_constant_quietly(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(wire.message({1: 1, 2: {2: {1: [constant("w", MATRIX)]}}}))
    bundle(tmp_path / "variables" / "variables", {"_CHECKPOINTABLE_OBJECT_GRAPH": [b"root"]})
    assert_holds(tmp_path, {"w": MATRIX})
    bundle(tmp_path / "variables" / "variables", TENSORS)
    assert_holds(tmp_path, TENSORS)
    assert "small constant in a graph that has variables: 'w'" in tf.open(tmp_path).warnings[0]
