import ml_dtypes
import numpy as np
import pytest

import tensorferry as tf
from support import fingerprints, run, wire
from support.examples.onnx import graph, node, save, tensor

MATRIX = np.random.default_rng(0).normal(size=(3, 4)).astype("f4")


def assert_equal(found, tensors):
    assert fingerprints(tf.Checkpoint(found)) == fingerprints(tf.Checkpoint(tensors))


def external(name, **keys):
    return tensor(name, MATRIX, {14: 1, 13: [{1: key, 2: str(value)} for key, value in keys.items()]})


def test_values_may_be_raw_or_in_a_typed_field(tmp_path):
    spelled = {
        "raw": (MATRIX, None),
        "floats": (MATRIX, {4: MATRIX.tobytes()}),
        "one_by_one": (np.array([1, 2], "f4"), {4: [1.0, 2.0]}),
        "halves": (np.array([1, -2], "f2"), {5: wire.varints([0x3C00, 0xC000])}),
        "bytes": (np.array([-128, 5], "i1"), {5: wire.varints([-128, 5])}),
        "scalar": (np.array(-(2**40)), {7: -(2**40)}),
    }
    initializers = [
        *(tensor(name, *each) for name, each in spelled.items()),
        {1: 1, 2: 8, 8: "words", 6: "a"},
    ]
    found = tf.open(save(tmp_path / "model", graph(initializers)))
    assert_equal(found.tree, {name: each[0] for name, each in spelled.items()})
    assert found.dropped == {"words": "it holds strings"}


def test_constants_subgraphs_functions_and_attributes_are_found(tmp_path):
    branch = graph([tensor("w", MATRIX)], [node("Constant", [], ["n"], value_int={3: -3})])
    nodes = [
        node("Constant", [], ["c"], value={5: tensor("ignored", MATRIX)}),
        node("If", ["x"], ["y"], then_branch={6: branch}, else_branch={6: branch}),
        node("LinearRegressor", ["y"], ["z"], coefficients={7: [0.5, 2.0]}) | {7: "ai.onnx.ml"},
    ]
    function = {1: "scale", 7: node("Constant", [], ["by"], value_floats={7: [3.0]})}
    wanted = {"c": MATRIX, "w": MATRIX, "n": np.array(-3), "w#2": MATRIX, "n#2": np.array(-3)}
    wanted |= {"z.coefficients": np.array([0.5, 2], "f4"), "scale/by": np.array([3], "f4")}
    assert_equal(tf.open(save(tmp_path / "model.onnx", graph([], nodes), {25: function})).tree, wanted)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_sparse(indices, tmp_path):
    sparse = {1: tensor("s", np.array([7, 8], "f4")), 2: tensor("", np.array(indices)), 3: [2, 3]}
    found = tf.open(save(tmp_path / "model.onnx", graph() | {15: sparse}))["s"]
    assert (found.kind, found.dense().numpy().tolist()) == ("sparse_coo", [[0, 7, 0], [0, 0, 8]])


@pytest.mark.parametrize(
    ("code", "dtype"), [(21, "uint4"), (22, "int4"), (23, "float4_e2m1fn"), (26, "int2")]
)
def test_types_below_a_byte_are_widened_exactly(code, dtype, tmp_path):
    bits = 2 if dtype == "int2" else 4
    codes = np.arange(33, dtype="u1") % 2**bits
    packed = np.packbits(
        np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little"), bitorder="little"
    )
    both = [
        {1: [3, 11], 2: code, 8: "raw", 9: packed.tobytes()},
        {1: [3, 11], 2: code, 8: "typed", 5: wire.varints(packed)},
    ]
    path = save(tmp_path / "model.onnx", graph(both))
    assert (tf.open(path)["raw"].dtype, tf.open(path)["raw"].nbytes) == (dtype, len(packed))
    assert "widened" in tf.convert(path, tmp_path / "out.safetensors").warnings[0]
    wanted = codes.view(getattr(ml_dtypes, dtype)).astype("f4").reshape(3, 11)
    for found in tf.open(tmp_path / "out.safetensors").values():
        assert found.cast("float32").tobytes() == wanted.tobytes()
    assert tf.open(path)["raw"].dense()[1, 2:7].cast("float32").tobytes() == wanted[1, 2:7].tobytes()
    assert "--dense" in run("convert", path, tmp_path / "raw.pt", "--raw").stderr


def test_external_data_is_read_and_protected(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a").write_bytes(b"\x1f\x8b\x08" + MATRIX.tobytes())  # It is not gzip.
    (tmp_path / "b.bin").write_bytes(MATRIX.tobytes())
    stored = [external("a", location="data/a", offset=3, length=48), external("b", location="./b.bin")]
    path = save(tmp_path / "model.onnx", graph(stored))
    assert_equal(tf.open(path).tree, {"a": MATRIX, "b": MATRIX})
    assert run("convert", path, tmp_path / "b.bin", "--force").status != 0
    assert (tmp_path / "b.bin").read_bytes() == MATRIX.tobytes()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"location": "../outside"}, "outside its folder"),
        ({"location": "ABSOLUTE"}, "outside its folder"),
        ({"location": "link"}, "a link that leads out"),
        ({"location": "up/outside"}, "a link that leads out"),
        ({"location": "missing"}, "not beside the model"),
        ({"location": "data", "length": 44}, "but has 44 bytes"),
        ({"location": "data", "offset": 4}, "cut off"),
        ({"location": "data", "offset": -4}, "its offset and length"),
    ],
    ids=str,
)
def test_external_data_stays_in_the_folder_and_fits(keys, cause, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for file in (tmp_path / "outside", folder / "data"):
        file.write_bytes(MATRIX.tobytes())
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "up").symlink_to(tmp_path)
    keys = {key: tmp_path / "outside" if value == "ABSOLUTE" else value for key, value in keys.items()}
    with pytest.raises(tf.InputError, match=cause):
        tf.open(save(folder / "model.onnx", graph([external("w", **keys)])))


def test_a_download_cache_of_links_is_read(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    save(tmp_path / "blobs" / "1", graph([external("w", location="model.onnx_data")]))
    (tmp_path / "blobs" / "2").write_bytes(MATRIX.tobytes())
    (tmp_path / "snapshot" / "model.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot" / "model.onnx_data").symlink_to("../blobs/2")
    assert_equal(tf.open(tmp_path / "snapshot").tree, {"w": MATRIX})


def test_a_lost_weight_or_end_is_noticed(tmp_path):
    with pytest.raises(tf.InputError, match="uses 'w' without defining"):
        tf.open(save(tmp_path / "model.onnx", graph([], [node("MatMul", ["x", "w"], ["y"])])))
    with pytest.raises(tf.InputError, match="cut off"):
        tf.open(save(tmp_path / "model.onnx", graph(), {8: []}))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_pytorch_export_gets_its_state_dict_back(dynamo, tmp_path):
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            blocks = [nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4, bias=bias)) for bias in (True, False)]
            self.uncalled = nn.ModuleDict({"blocks": nn.ModuleList(blocks)})
            self.twice, self.twice_1 = nn.Linear(4, 4, bias=False), nn.Linear(4, 4)
            self.free = nn.Parameter(torch.randn(4, 4))

        def forward(self, x):
            for block in self.uncalled.blocks:
                x = block(x)
            return self.twice(self.twice(self.twice_1(x))) @ self.free

    net = Net().eval()
    for norm, _ in net.uncalled.blocks if dynamo else []:  # This exporter keeps no trace of equal parameters.
        nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    torch.onnx.export(net, (torch.randn(1, 2, 4),), tmp_path / "net.onnx", dynamo=dynamo)
    assert_equal(tf.load(tmp_path / "net.onnx"), net.state_dict())
    assert "twice.weight" not in tf.load(tmp_path / "net.onnx", raw=True)


def test_a_weight_that_nothing_names_is_left_alone(tmp_path):
    nodes = [
        node("MatMul", ["x", "onnx::MatMul_1"], ["y"], "/mixer/MatMul"),
        node("Relu", ["y"], ["z"], "/mixer/Relu"),
    ]
    path = save(tmp_path / "model.onnx", graph([tensor("onnx::MatMul_1", MATRIX)], nodes))
    assert "stay [in, out]" in tf.convert(path, tmp_path / "out.pt").warnings[0]
    assert_equal(tf.open(tmp_path / "out.pt").tree, {"onnx::MatMul_1": MATRIX})


@pytest.mark.filterwarnings("ignore")
def test_namesakes_in_different_containers_do_not_take_each_others_names(tmp_path):
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.ModuleDict({"fc": nn.Linear(4, 4, bias=False)})
            self.fc = nn.Linear(4, 4, bias=False)

        def forward(self, x):
            return self.fc(self.inner.fc(x))

    torch.onnx.export(Net(), (torch.randn(1, 2, 4),), tmp_path / "net.onnx", dynamo=False)
    report = tf.convert(tmp_path / "net.onnx", tmp_path / "out.pt")
    assert report.written == list(tf.open(tmp_path / "net.onnx"))
    assert "does not tell whose" in report.warnings[0]
