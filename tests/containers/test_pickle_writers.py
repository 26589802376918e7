"""Pickles as other libraries write them. The libraries are real where they are light, and else imitated."""

import array
import collections
import gzip
import io
import json
import pickle
import zipfile
import zlib

import cloudpickle
import dill
import joblib
import numpy as np
import omegaconf
import pytest
import safetensors.torch
import torch
import torch.package

import tensorferry as tf
from support import fingerprints, run
from support.pickles import Call, dumps, module, torch_bytes, wrapper_subclass


def expect(tree):
    return fingerprints(tf.Checkpoint(tree))


@pytest.fixture
def convert(tmp_path):
    """Convert some bytes, or the file `in` that is there, and give the tensors that come out."""

    def convert(data=None, **options):
        if data is not None:
            (tmp_path / "in").write_bytes(data)
        tf.convert(tmp_path / "in", tmp_path / "out.pt", force=True, verify=True, **options)
        return fingerprints(tf.open(tmp_path / "out.pt"))

    return convert


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 40), torch.nn.BatchNorm1d(40), torch.nn.GRU(40, 2))


@pytest.mark.parametrize("protocol", range(6))
def test_tensors_in_a_plain_pickle(protocol, convert):
    state = {
        "model": network(),
        "t": torch.randn(30, 20).bfloat16().t(),
        "u": torch.ones(3, dtype=torch.uint16),
    }
    assert convert(pickle.dumps(state, protocol)) == expect(state)


class Settings(dict):
    pass


class State(collections.OrderedDict):
    pass


class Layers(list):
    pass


@pytest.mark.parametrize("protocol", range(6))
def test_subclasses_of_dict_and_list_are_their_content(protocol, convert):
    a, b, c = np.random.default_rng(0).normal(size=(3, 4))
    many = {f"w{n}": a[:1] for n in range(1001)}  # A pickle sets keys a thousand at a time.
    state = Settings(model=State(many), layers=Layers([b]), args=Settings(rate=0.5), empty=Settings())
    state.mean = c
    assert convert(pickle.dumps(state, protocol)) == expect({"model": many, "layers": [b], "mean": c})


def test_one_numpy_record_is_no_damage(convert):
    state = {"w": np.ones(2), "best": np.zeros(1, [("loss", "f4")])[0]}
    assert convert(pickle.dumps(state)) == expect({"w": state["w"]})


@pytest.mark.parametrize("library", [dill, cloudpickle])
@pytest.mark.parametrize("protocol", [2, 5])
def test_classes_and_functions_by_value(library, protocol, convert, tmp_path):
    class Local(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.kinds, self.activation = network(), {1, 2}, lambda x: 2 * x

    state = {"model": Local(), "mean": np.arange(6.0).reshape(2, 3).T, "schedule": lambda step: step}
    expected = expect({**state, "schedule": None})
    assert convert(library.dumps(state, protocol)) == expected
    if library is dill:
        torch.save(state, tmp_path / "in", pickle_module=dill, pickle_protocol=protocol)
        assert convert() == expected


@pytest.mark.parametrize("library", [dill, cloudpickle])
def test_a_tensor_that_a_function_has_captured_is_kept(library, convert):
    bias = torch.randn(3)
    assert convert(library.dumps({"f": lambda x: x + bias})) == expect({"f": [bias]})


@pytest.mark.parametrize("compress", [0, 3, "gzip", "bz2", "xz", "lzma"])
def test_joblib(compress, convert, tmp_path):
    ragged = np.array([np.ones(2), np.ones(3)], object)
    arrays = {
        "f": np.asfortranarray(np.random.default_rng(0).random((30, 4))),
        "big": np.arange(4, dtype=">i4"),
    }
    state = {**arrays, "again": arrays["f"], "scalar": np.array(3.0), "tensor": torch.ones(2)}
    joblib.dump({**state, "ragged": ragged}, tmp_path / "in", compress=compress)
    assert convert() == expect({**state, "ragged": list(ragged)})
    with pytest.raises(tf.InputError, match="cut off"):
        convert((tmp_path / "in").read_bytes()[:400])


def test_persistent_classes(convert):
    layer = torch.nn.Linear(2, 3)
    persistent = Call("torch_utils.persistence._reconstruct", {"module_src": "#", "state": vars(layer)})
    outer = Call(
        "torch_utils.persistence._reconstruct", {"state": {**vars(layer), "_modules": {"b": persistent}}}
    )
    state = {**layer.state_dict(), "b": layer.state_dict()}
    assert convert(dumps({"G": outer, "D": None}), select="G") == expect(state)


def saved(save, *arguments, **options):
    buffer = io.BytesIO()
    save(buffer, *arguments, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    "pack",
    [
        pickle.dumps,
        torch_bytes,
        safetensors.torch.save,
        lambda state: bytearray(pickle.dumps(state)),
        lambda state: torch_bytes(state, _use_new_zipfile_serialization=False),
        lambda state: saved(np.savez_compressed, **state),
        lambda state: gzip.compress(pickle.dumps(state)),
        lambda state: zlib.compress(torch_bytes(state)),
        lambda state: pickle.dumps(pickle.dumps(state)),
    ],
)
def test_a_checkpoint_in_a_bytes_attribute(pack, protocol, convert):
    state = {"w": torch.randn(2, 3)}
    assert convert(dumps(Call("estimators.Net", state={"blob": pack(state)}), protocol)) == expect(
        {"blob": state}
    )


def test_other_arrays(convert):
    masked = np.ma.array([1.0, 2.0], mask=[False, True])
    function, arguments, state = np.ones(3).__reduce__()
    jax = Call("jax._src.array._reconstruct_array", function, arguments, state, {"weak_type": False})
    expected = {"m": {"data": masked.data, "mask": masked.mask}, "a": np.array([1, 2], "f4"), "j": np.ones(3)}
    for protocol in (2, 4):
        assert convert(dumps({"m": masked, "a": array.array("f", [1, 2]), "j": jax}, protocol)) == expect(
            expected
        )


def test_omegaconf_gives_plain_values_and_unselected_parts_no_warning(tmp_path):
    plain = {"rate": 0.1, "layers": [1, {"act": None}], "same": "${rate}"}
    state = {"state_dict": network().state_dict(), "cfg": omegaconf.OmegaConf.create(plain), "f": print}
    torch.save(state, tmp_path / "in.ckpt")
    assert tf.load(tmp_path / "in.ckpt", select="cfg") == plain
    assert tf.convert(tmp_path / "in.ckpt", tmp_path / "a.safetensors", select="state_dict").warnings == []
    assert tf.convert(tmp_path / "in.ckpt", tmp_path / "b.pt").warnings == [
        "the name builtins.print was replaced by None: 'f'"
    ]


@pytest.mark.filterwarnings("ignore")
def test_packages(convert, tmp_path):
    def export(**pickles):
        with torch.package.PackageExporter(tmp_path / "in") as package:
            package.extern("**")
            package.save_text("words", "list.txt", "cat\ndog\n")
            for name, value in pickles.items():
                package.save_pickle("models", f"{name}.pkl", value)

    export(one=network(), settings={"rate": 1})
    assert convert() == expect(network())
    traced = torch.fx.symbolic_trace(network()[:1])
    export(one=network(), two=traced)
    assert convert() == expect({"models": {"one": network(), "two": traced}})


def test_an_unzipped_checkpoint(convert, tmp_path):
    looks_like_gzip = torch.tensor(list(gzip.compress(b"text")), dtype=torch.uint8)
    state = {"model": network().state_dict(), "bytes": looks_like_gzip}
    zipfile.ZipFile(io.BytesIO(torch_bytes(state))).extractall(tmp_path / "in")
    assert convert() == fingerprints(tf.open(tmp_path / "in" / "archive")) == expect(state)
    assert (
        run("convert", tmp_path / "in", tmp_path / "in/archive/data/0", "--to", "npz", "--force").status == 2
    )
    (tmp_path / "in/archive/data/1").unlink()
    with pytest.raises(tf.InputError, match="data/1 is missing"):
        convert()


def test_compiled_modules_have_the_names_of_their_state_dict(convert):
    inner = Call(
        "torch._dynamo.eval_frame.OptimizedModule", network(), Call("torch._dynamo.eval_frame.Context")
    )
    outer = module("nets.Outer", {}, _modules={"body": inner})
    assert convert(torch_bytes(outer)) == expect({"body._orig_mod": network()})


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = torch.nn.LSTM(2, 3, bidirectional=True)
        self.register_buffer("mean", torch.ones(1))
        self.offset = torch.zeros(1)

    def forward(self, x):
        return self.rnn(x)[0] + self.mean + self.offset


@pytest.mark.filterwarnings("ignore")
def test_scripted_modules_have_the_names_of_their_state_dict(convert, tmp_path):
    scripted = torch.jit.script(Recurrent())
    scripted.save(tmp_path / "in")
    assert convert() == expect(scripted.state_dict())
    assert list(tf.open(tmp_path / "in").dropped) == ["offset"]


@pytest.mark.filterwarnings("ignore")
def test_quantized_modules_keep_their_packed_weights(convert, tmp_path):
    layers = torch.ao.nn.quantized
    model = torch.nn.Sequential(layers.Conv2d(2, 2, 1), layers.Linear(2, 2), layers.dynamic.Linear(2, 3))
    model[1].scale = 0.3
    torch.save(model, tmp_path / "in")
    assert convert() == expect(model.state_dict())
    assert torch.load(tmp_path / "out.pt").keys() == model.state_dict().keys()


def parameter(data, **attributes):
    return Call("torch._utils._rebuild_parameter_with_state", data, False, {}, attributes)


def test_bitsandbytes_layers_keep_their_scales(convert, tmp_path):
    packed, integers = torch.ones(64, 1, dtype=torch.uint8), torch.ones(2, 4, dtype=torch.int8)
    absmax, code, inner_absmax, inner_code, rows = (torch.randn(n) for n in (2, 16, 1, 256, 2))
    inner = {"absmax": inner_absmax, "code": inner_code, "blocksize": 256, "dtype": torch.float32}
    fields = {"absmax": absmax, "code": code, "blocksize": 64, "dtype": torch.bfloat16, "quant_type": "nf4"}
    fields |= {
        "shape": torch.Size([2, 64]),
        "offset": torch.tensor(0.5),
        "state2": Call("b.QuantState", state=inner),
    }
    state = Call("bitsandbytes.functional.QuantState", state=fields)
    called = Call("bitsandbytes.MatmulLtState", state={"CB": integers, "SCB": rows})
    layers = {
        "a": module("b.Linear4bit", {"weight": parameter(packed, quant_state=state)}, quant_state=state),
        "b": module("b.Linear8bitLt", {"weight": parameter(integers, CB=None, SCB=None)}, state=called),
    }
    settings = {"quant_type": "nf4", "blocksize": 64, "dtype": "bfloat16", "shape": [2, 64]}
    settings |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": 0.5}
    tables = {
        "absmax": absmax,
        "quant_map": code,
        "nested_absmax": inner_absmax,
        "nested_quant_map": inner_code,
    }
    tables["quant_state.bitsandbytes__nf4"] = np.frombuffer(json.dumps(settings).encode(), "u1")
    expected = {"a": {"weight": packed}, "a.weight": tables}
    expected["b"] = {"weight": integers, "SCB": rows, "weight_format": torch.tensor(0, dtype=torch.uint8)}
    assert convert(torch_bytes(module("nets.Model", {}, _modules=layers))) == expect(expected)
    assert tf.open(tmp_path / "in").dropped == {}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torchao_tensors_are_their_parts_unless_made_dense(dtype, convert, tmp_path):
    integers, zeros = torch.randint(-128, 128, (4, 32)).char(), torch.randint(-9, 9, (4, 2)).char()
    scales, floats = torch.rand(4, 2).to(dtype), torch.randn(4, 32).to(torch.float8_e4m3fn)
    parts = {"qdata": integers, "scale": scales, "zero_point": zeros, "block_size": [1, 16]}
    state = {
        "a": wrapper_subclass("torchao.quantization.Int8Tensor", dtype, (4, 32), **parts),
        "b": wrapper_subclass(
            "torchao.quantization.Float8Tensor", dtype, (4, 32), qdata=floats, scale=scales[:, :1].float()
        ),
        "c": wrapper_subclass(
            "torchao.quantization.Int4TilePackedTo4dTensor", dtype, (4, 32), qdata=integers
        ),
    }
    assert convert(torch_bytes(state), select="a") == expect(parts)
    a = (integers.to(dtype) - zeros.repeat_interleave(16, 1)) * scales.repeat_interleave(16, 1)
    b = (floats.float() * scales[:, :1].float()).to(dtype)
    assert convert(dense=True, exclude="c") == expect({"a": a, "b": b})
    assert convert(dense=True, select="a") == expect(a)
    with pytest.raises(tf.InputError, match=r"'c'.*Int4TilePackedTo4dTensor cannot be computed"):
        convert(dense=True)


def test_shards_of_torchao_tensors(convert, tmp_path):
    parts = {"qdata": torch.ones(2, 2).char(), "scale": torch.tensor(0.5), "block_size": [2, 2]}
    weight = wrapper_subclass("torchao.quantization.Int8Tensor", torch.float32, (2, 2), **parts)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.bin").write_bytes(torch_bytes({"fc.weight": weight}))
    (tmp_path / "in/pytorch_model.bin.index.json").write_text('{"weight_map": {"fc.weight": "a.bin"}}')
    assert convert() == expect({"fc.weight": parts})
    assert convert(dense=True) == expect({"fc.weight": torch.full((2, 2), 0.5)})


def test_scipy_matrices_are_their_parts_unless_made_dense(convert, tmp_path):
    dense = np.array([[1.0, 0, 2], [0, 3, 0]])
    data, rows, columns = np.array([1.0, 2, 3]), np.array([0, 0, 1], "i4"), np.array([0, 2, 1], "i4")
    compressed = {"data": data, "indices": columns, "indptr": np.array([0, 2, 3], "i4")}
    layouts = {
        "csr": compressed,
        "coo": {"data": data, "coords": (rows, columns)},
        "dia": {"data": np.array([[1.0, 3, 9], [9, 9, 2]]), "offsets": np.array([0, 2])},
        "lil": {"dtype": data.dtype, "rows": [[0, 2], [1]], "data": [[1.0, 2.0], [3.0]]},
        "dok": {"dtype": data.dtype, "_dict": {(0, 0): data[0], (0, 2): data[1], (1, 1): data[2]}},
    }
    state = {
        name: Call(f"scipy.sparse._{name}.{name}_matrix", state={"_shape": (2, 3), **fields})
        for name, fields in layouts.items()
    }
    assert convert(dumps(state), select="csr") == expect(compressed)
    assert convert(dense=True) == expect(dict.fromkeys(layouts, dense))
    report = tf.convert(tmp_path / "in", tmp_path / "a.npz", dense=True, select="csr")
    assert (report.warnings, report.tensors[0].sources) == ([], ("csr.data", "csr.indices", "csr.indptr"))
    assert convert(saved(np.savez, format=b"csr", shape=(2, 3), **compressed), dense=True) == expect(dense)
