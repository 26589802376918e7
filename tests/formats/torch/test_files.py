"""PyTorch's formats, on files that PyTorch writes here."""

import argparse
import pickle
import zipfile

import pytest
import torch
import torch.distributed.checkpoint

import tensorferry as tf
from support import fingerprints, run


def network():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 5))
    model[2].weight = model[0].weight
    return model


def expect(state):
    return fingerprints(tf.Checkpoint(state))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [1, 2, 4, 5])
def test_views_and_optimizer_state(protocol, zipped, tmp_path):
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.arange(3)).sum().backward()
    optimizer.step()
    base, complex_values = torch.randn(6, 8), torch.randn(3, dtype=torch.complex64)
    views = [
        base.t(),
        base[1:, ::3],
        base[2, 2],
        base[0].expand(3, 8),
        complex_values.conj(),
        complex_values.clone().conj().imag,
    ]
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "views": views}
    torch.save(state, tmp_path / "in", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    tf.convert(tmp_path / "in", tmp_path / "out.pt")
    back = torch.load(tmp_path / "out.pt", weights_only=True, mmap=True)
    assert expect(back) == expect(state)
    assert back["optimizer"]["param_groups"] == state["optimizer"]["param_groups"]
    assert back["model"]._metadata == state["model"]._metadata


def test_ties_survive_a_flat_format_unless_a_copy_was_changed(tmp_path):
    torch.save(network().state_dict(), tmp_path / "in.pt")
    assert tf.convert(tmp_path / "in.pt", tmp_path / "direct.pt").tied == {"2.weight": "0.weight"}
    assert tf.convert(tmp_path / "in.pt", tmp_path / "flat.safetensors").tied == {}
    tf.convert(tmp_path / "flat.safetensors", tmp_path / "back.pt")
    back = torch.load(tmp_path / "back.pt")
    assert back["0.weight"].data_ptr() == back["2.weight"].data_ptr()

    data = (tmp_path / "flat.safetensors").read_bytes()
    row = back["0.weight"][0].numpy().tobytes()
    (tmp_path / "flat.safetensors").write_bytes(data.replace(row, bytes(len(row)), 1))
    edited = tf.load(tmp_path / "flat.safetensors")
    assert not edited["0.weight"][0].any()
    assert edited["2.weight"][0].all()


def test_whole_modules_and_torchscript(tmp_path):
    model = network()
    model[1].register_buffer("cache", torch.ones(1), persistent=False)
    torch.save(model, tmp_path / "module.pt")
    report = tf.convert(tmp_path / "module.pt", tmp_path / "out.pt")
    assert list(torch.load(tmp_path / "out.pt")) == list(model.state_dict())
    assert list(report.dropped) == ["1.cache"]
    torch.jit.script(network()).save(tmp_path / "script.pt")
    assert fingerprints(tf.open(tmp_path / "script.pt")) == expect(network().state_dict())


def test_a_traced_graph_module_gives_its_state_dict(tmp_path):
    traced = torch.fx.symbolic_trace(network())
    torch.save(traced, tmp_path / "traced.pt")
    assert fingerprints(tf.open(tmp_path / "traced.pt")) == expect(traced.state_dict())


def test_an_exported_program_is_told_what_it_is(tmp_path):
    torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),)), tmp_path / "a.pt2")
    with pytest.raises(tf.InputError, match=r"torch\.export program"):
        tf.open(tmp_path / "a.pt2")


def test_distributed_checkpoints(tmp_path):
    state = {"model": dict(network().state_dict()), "epoch": 3}
    torch.distributed.checkpoint.save(state, checkpoint_id=tmp_path / "dcp")
    loaded = tf.load(tmp_path / "dcp")
    assert (expect(loaded), loaded["epoch"]) == (expect(state), 3)


def test_quantized_sparse_and_meta_tensors(tmp_path):
    values = torch.randn(4, 6).relu()
    state = {
        "per_tensor": torch.quantize_per_tensor(values, 0.03, 5, torch.quint8),
        "per_channel": torch.quantize_per_channel(
            values, torch.rand(6) + 0.01, torch.arange(6), 1, torch.qint8
        ),
        "hybrid": values.to_sparse(1),
        "batched": torch.stack([values, values * 2]).to_sparse_csc(),
        "blocks": values.to_sparse_bsc((2, 3)),
        "meta": torch.empty(2, device="meta"),
    }
    torch.save(state, tmp_path / "in.pt")
    tf.convert(tmp_path / "in.pt", tmp_path / "out.pt")
    tf.convert(tmp_path / "in.pt", tmp_path / "dense.npz", dense=True, exclude="meta")
    back, dense = torch.load(tmp_path / "out.pt"), tf.load(tmp_path / "dense.npz")
    assert back.pop("meta").is_meta
    for name, tensor in back.items():
        restore = torch.dequantize if tensor.is_quantized else torch.Tensor.to_dense
        assert (tensor.dtype, tensor.layout) == (state[name].dtype, state[name].layout)
        assert torch.equal(restore(tensor), restore(state[name]))
        assert torch.equal(dense[name], restore(state[name]))


def repack(source, target, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, change(name, old.read(name)))


def test_deflated_and_big_endian_archives(tmp_path):
    state = {"w": torch.randn(300, 7)}
    torch.save(state, tmp_path / "in.pt")

    def swap(name, data):
        return (
            b"big"
            if name.endswith("byteorder")
            else state["w"].numpy().byteswap().tobytes()
            if "data/" in name
            else data
        )

    repack(tmp_path / "in.pt", tmp_path / "big.pt", swap, zipfile.ZIP_DEFLATED)
    assert torch.equal(tf.load(tmp_path / "big.pt")["w"], state["w"])
    repack(
        tmp_path / "in.pt", tmp_path / "short.pt", lambda name, data: data[4:] if "data/" in name else data
    )
    with pytest.raises(tf.InputError, match="should hold 2100 values"):
        tf.open(tmp_path / "short.pt")


@pytest.mark.parametrize(
    "view", [lambda t: t, lambda t: t.t(), lambda t: t[:2]], ids=["whole", "transposed", "part"]
)
def test_a_flipped_bit_is_caught_by_the_crc(view, tmp_path):
    torch.save({"w": view(torch.ones(900, 900))}, tmp_path / "in.pt")
    data = bytearray((tmp_path / "in.pt").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "in.pt").write_bytes(data)
    for command in (
        ("convert", tmp_path / "in.pt", tmp_path / "out.safetensors"),
        ("check", tmp_path / "in.pt"),
    ):
        result = run(*command)
        assert (result.status, "CRC-32" in result.stderr) == (3, True)
    assert [path.name for path in tmp_path.iterdir()] == ["in.pt"]


def test_our_archives_have_true_crcs_and_aligned_records(tmp_path):
    tf.save({"a": torch.randn(700, 900).t(), "é": torch.ones(3, dtype=torch.uint16)}, tmp_path / "out.pt")
    assert zipfile.ZipFile(tmp_path / "out.pt").testzip() is None
    assert [t.data_ptr() % 64 for t in torch.load(tmp_path / "out.pt", mmap=True).values()] == [0, 0]


def test_more_records_than_plain_zip_can_count(tmp_path):
    whole = tf.Tensor.from_array(torch.arange(66_000))
    tf.save([whole.narrow(0, i, 1) for i in range(66_000)], tmp_path / "many.npz")
    assert len(zipfile.ZipFile(tmp_path / "many.npz").namelist()) == 66_000


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("dump", [torch.save, lambda state, path: path.write_bytes(pickle.dumps(state))])
def test_foreign_objects_are_data_and_are_not_written_back(dump, tmp_path):
    dump({"args": argparse.Namespace(rate=0.5), "trap": Touch(tmp_path / "ran"), "f": print}, tmp_path / "in")
    report = tf.convert(tmp_path / "in", tmp_path / "out.pt")
    back = torch.load(tmp_path / "out.pt", weights_only=True)
    assert back == {"args": {"rate": 0.5}, "trap": (str(tmp_path / "ran"), "w"), "f": None}
    assert "argparse.Namespace was read as plain data: 'args'" in report.warnings
    assert [name.lstrip("_") for name in tf.check(tmp_path / "in")["globals"] if "open" in name] == [
        "io.open"
    ]
    assert not (tmp_path / "ran").exists()
