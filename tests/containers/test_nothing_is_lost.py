"""Wherever a file holds weights, they are converted, reported, or the cause of an error."""

import io
import pickle
import struct
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import torch

import tensorferry as tf
from support import run
from support.pickles import Call, dumps, module, torch_bytes, wrapper_subclass

WEIGHTS = np.arange(300, dtype="f4")


@pytest.fixture
def source(tmp_path):
    def source(data):
        (tmp_path / "in").write_bytes(data)
        return tmp_path / "in"

    return source


def with_attribute(value, **attributes):
    vars(value).update(attributes)
    return value


UNREADABLE = {
    "an array of an unknown library": Call("arrays.rebuild", WEIGHTS.tobytes(), WEIGHTS.dtype, (300,)),
    "one that names its dtype": Call("arrays.Array", state={"data": b"1234", "dtype": "float32"}),
    "a tensor in shared memory": Call("torch.multiprocessing.reductions.rebuild_cuda_tensor", (2,), 7),
    "a tensor made from a list": Call("torch.FloatTensor", [1.0, 2.0]),
    "an HDF5 file": b"\x89HDF\r\n\x1a\n" + WEIGHTS.tobytes(),
    "a cut checkpoint": torch_bytes(torch.ones(99))[:-99],
    "a damaged pickle": pickle.dumps(WEIGHTS)[:200] + b".",
    "a key": {torch.ones(2): 1},
    "a member of a set": {torch.ones(2)},
    "the function of a call": Call(Call("functools.partial", WEIGHTS)),
    "a subclass without data": wrapper_subclass("devices.Remote", torch.float32, (2,), handle=7),
    "an old joblib array": Call("joblib.numpy_pickle.NDArrayWrapper", state={"filename": "in_01.npy"}),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_weights_that_cannot_be_read_stop_a_conversion_until_they_are_excluded(kind, source, tmp_path):
    path = source(dumps({"w": np.ones(2), "odd": UNREADABLE[kind]}))
    result = run("convert", path, tmp_path / "out.pt")
    assert (result.status, "'odd" in result.stderr, "--exclude" in result.stderr) == (3, True, True)
    assert not tf.check(path)["ok"]
    assert tf.convert(path, tmp_path / "out.pt", exclude="odd*").written == ["w"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (dumps(Call("boosting.Booster", state={"handle": WEIGHTS.tobytes()})), "Booster holds 1200 bytes"),
        (pickle.dumps({"shape": (300,)}) + WEIGHTS.tobytes(), "1200 bytes after the end"),
        (dumps(module("nets.Net", {}, layers=[torch.nn.Linear(1, 1)])), "outside any state dict"),
        (pickle.dumps(WEIGHTS, 2)[:-1] + b"0K\x01.", "cannot be given a name"),
    ],
    ids=["bytes in an object", "bytes after the pickle", "a list in a module", "a discarded value"],
)
def test_a_file_whose_only_weights_are_not_understood_is_refused(data, message, source):
    with pytest.raises(tf.InputError, match=message):
        tf.open(source(data))


def test_plain_values_still_convert(source, tmp_path):
    plain = {
        "epoch": 3,
        "key": bytes(range(256)) * 9,
        "state": pickle.dumps(list(range(99))),
        "b": bytearray(99),
    }
    for protocol in (2, 4):
        tf.convert(source(pickle.dumps(plain, protocol)), tmp_path / "out.safetensors", force=True)
        assert repr(tf.load(tmp_path / "out.safetensors")) == repr(plain)


def test_tensors_outside_a_state_dict_are_reported(source, tmp_path):
    model = torch.nn.Sequential(with_attribute(torch.nn.LSTM(1, 1), anchors=[{"a": torch.ones(1)}]))
    with_attribute(model[0].bias_ih_l0, original=torch.ones(2))
    report = tf.convert(source(torch_bytes(model)), tmp_path / "out.safetensors")
    assert report.written == list(model.state_dict())
    assert sorted(report.dropped) == ["0.anchors.0.a", "0.bias_ih_l0.original"]
    assert any("'0.anchors.0.a'" in warning for warning in report.warnings)


def test_coded_weights_keep_their_scales(source):
    codes, scale = torch.ones(4, dtype=torch.int8), torch.ones(1)
    annotated = with_attribute(codes.clone(), scale=scale)
    layer = module("nets.Packed", {"codes": codes}, meta={"scale": scale, "bits": 4})
    found = tf.open(source(torch_bytes({"w": annotated, "layer": layer, "list": [annotated]})))
    assert list(found) == ["w", "w.scale", "layer.codes", "layer.meta.scale", "list.0.data", "list.0.scale"]


def test_a_storage_in_an_unknown_call_is_kept_and_reported(source):
    found = tf.open(
        source(torch_bytes({"w": Call("torch._utils._rebuild_v9", torch.ones(6).untyped_storage(), (2, 3))}))
    )
    assert (found["w.0"].nbytes, "_rebuild_v9 is not understood" in found.warnings[0]) == (24, True)


def test_a_tensor_among_the_attributes_of_a_dict_is_not_lost(source):
    found = tf.open(source(pickle.dumps(with_attribute(OrderedDict(w=np.ones(1)), extra=WEIGHTS))))
    assert {name: tensor.kind for name, tensor in found.items()} == {"w": "dense", "extra": "unread"}


def test_a_child_that_refers_to_its_parent(source):
    model = torch.nn.Sequential(torch.nn.Linear(1, 1))
    vars(model[0])["owners"] = [model]
    found = tf.open(source(torch_bytes({"child": model[0], "model": model})))
    assert list(found) == ["child.weight", "child.bias", "model.0.weight", "model.0.bias"]


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "save",
    [
        pickle.dumps,
        npy_bytes,
        lambda array: torch_bytes(torch.tensor(array), _use_new_zipfile_serialization=False),
    ],
)
def test_objects_saved_one_after_another(save, source):
    data = save(WEIGHTS) + save(WEIGHTS[:2])
    assert [tensor.shape for tensor in tf.open(source(data)).tree] == [(300,), (2,)]
    with pytest.raises(tf.InputError):
        tf.open(source(data[:-3]))


def test_zip_archives_saved_one_after_another_are_refused(source):
    with pytest.raises(tf.InputError, match="several were written into one file"):
        tf.open(source(torch_bytes(torch.ones(2)) + torch_bytes(torch.zeros(2))))


def test_an_npy_header_that_describes_too_little(source):
    with pytest.raises(tf.InputError, match="400 bytes follow"):
        tf.open(source(npy_bytes(WEIGHTS).replace(b"300", b"200", 1)))


def test_records_that_nothing_refers_to(source):
    path = source(torch_bytes(torch.ones(2)))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("archive/data/7", b"1234")
    assert tf.open(path).warnings == ["nothing refers to these records, which were ignored: 'data/7'"]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("archive/ema.pt", torch_bytes(torch.ones(2)))
    with pytest.raises(tf.InputError, match=r"more checkpoints.*ema\.pt"):
        tf.open(path)


@pytest.mark.parametrize("suffix", ["npz", "pt"])
def test_a_name_that_differs_between_a_zip_directory_and_its_record(suffix, source, tmp_path):
    tf.save({"weight": WEIGHTS}, tmp_path / f"a.{suffix}")
    data = (tmp_path / f"a.{suffix}").read_bytes()
    start = data.rindex(b"weight.npy" if suffix == "npz" else b"byteorder")
    with pytest.raises(tf.InputError, match="record's header says"):
        tf.open(source(data[:start] + b"x" + data[start + 1 :]))


@pytest.mark.parametrize(
    "value", [WEIGHTS[:6].reshape(2, 3), WEIGHTS[:2], {"a": np.zeros(0, "f4"), "b": np.zeros((2, 1))}]
)
def test_every_cut_of_a_torch7_file_is_refused(value, source, tmp_path):
    tf.save(value, tmp_path / "a.t7")
    data = (tmp_path / "a.t7").read_bytes()
    for size in range(1, len(data)):
        with pytest.raises(tf.InputError):
            tf.open(source(data[:size]), from_="t7")


@pytest.mark.parametrize(("first", "second"), [("int64", "int64"), ("uint64", "int64"), ("int64", "float64")])
def test_a_tolerance_does_not_round_large_integers(first, second):
    a, b = (
        tf.Checkpoint(np.array([number], dtype)) for number, dtype in ((2**60 + 3, first), (2**60, second))
    )
    assert tf.diff(a, b, atol=2)["different"][0]["max_abs"] == 3
    assert tf.diff(a, b, atol=3)["equal"]


def test_pickles_nested_without_end(source):
    data = pickle.dumps(WEIGHTS)
    for _ in range(5000):
        data = b"\x80\x03B" + struct.pack("<I", len(data)) + data + b"."
    assert not tf.check(source(data))["ok"]
