"""PyTorch's layouts from 2017, which no current release writes, assembled here."""

import io
import pickle
import struct
import tarfile
from collections import OrderedDict

import pytest
import torch

import tensorferry as tf

VALUES = torch.arange(12.0)
ELEMENTS = struct.pack("<q", len(VALUES)) + VALUES.numpy().tobytes()


class Persistent:
    def __init__(self, identifier):
        self.identifier = identifier


class Built:
    """An object that is created empty and then given its state."""

    def __init__(self, kind, *state):
        self.kind, self.state = kind, state

    def __reduce__(self):
        return self.kind, (), self.state


class Pickler(pickle.Pickler):
    def persistent_id(self, value):
        return value.identifier if isinstance(value, Persistent) else None


def pickles(*values):
    stream = io.BytesIO()
    for value in values:
        Pickler(stream, 2).dump(value)
    return stream.getvalue()


def write_tar(path):
    """Storage 1 has the values, and storage 2 is a window on their second half."""

    def tensor(key, storage, shape, strides, offset):
        layout = struct.pack(f"<i4x{2 * len(shape) + 1}q", len(shape), *shape, *strides, offset)
        return pickles((key, storage, torch.FloatTensor)) + layout

    members = {
        "sys_info": pickles({"protocol_version": 1000}),
        "storages": pickles(1, (1, "cpu", torch.FloatStorage)) + ELEMENTS + pickles([(2, 1, 6, 6)]),
        "tensors": pickles(2) + tensor(3, 1, (4, 3), (1, 4), 0) + tensor(4, 2, (2,), (2,), 1),
        "pickle": pickles(OrderedDict(weight=Persistent("3"), bias=Persistent("4"), epoch=5)),
    }
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def test_the_tar_format(tmp_path):
    found = tf.load(write_tar(tmp_path / "model.pth"))
    assert found.pop("epoch") == 5
    torch.testing.assert_close(
        dict(found), {"weight": VALUES.view(3, 4).T, "bias": VALUES[[7, 9]]}, rtol=0, atol=0
    )


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_pytorch_reads_the_tar_file_as_we_do(tmp_path):
    path = write_tar(tmp_path / "model.pth")
    torch.testing.assert_close(tf.load(path), torch.load(path, weights_only=False), rtol=0, atol=0)


def test_tensors_and_parameters_built_from_their_state(tmp_path):
    def tensor(window, *layout):
        storage = Persistent(("storage", torch.FloatStorage, "7", "cuda:0", len(VALUES), window))
        return Built(torch.FloatTensor, storage, *layout)

    state = {
        "plain": tensor(None, 1, (2, 2), (1, 4)),
        "windowed": Built(torch.nn.Parameter, tensor(("8", 6, 6), 2, (3,), (1,)), None, None, True, False),
    }
    (tmp_path / "model.pth").write_bytes(pickles(0x1950A86A20F9469CFC6C, 1001, {}, state, ["7"]) + ELEMENTS)
    found = {name: value.tolist() for name, value in tf.load(tmp_path / "model.pth").items()}
    assert found == {"plain": [[1, 5], [2, 6]], "windowed": [8, 9, 10]}
