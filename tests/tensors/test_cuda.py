"""The CUDA path. Its pipeline and tile code also run without a GPU, in native/cuda_on_host.cpp."""

import ctypes
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

import tensorferry as tf
from support import run
from support.models import weights
from tensorferry import _core
from tensorferry.tensors import devices
from tensorferry.tensors.tensor import view_of

# A build that cannot use the GPU which PyTorch sees must fail these tests, not skip them.
has_gpu = _core.cuda_built() and (_core.cuda_devices() or torch.cuda.is_available())
needs_gpu = pytest.mark.skipif(not has_gpu, reason="needs the CUDA build and a GPU")
needs_torch_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a PyTorch with a GPU")


@pytest.mark.skipif(_core.cuda_devices() > 0, reason="there is a GPU")
def test_without_a_gpu_the_message_says_what_is_missing(tmp_path):
    tf.save(weights(), tmp_path / "in.pt")
    result = run("convert", tmp_path / "in.pt", tmp_path / "out.pt", "--device", "cuda")
    expected = (4, "no usable CUDA device") if _core.cuda_built() else (2, "TENSORFERRY_CUDA=ON")
    assert (result.status, expected[1] in result.stderr) == (expected[0], True)


def test_other_devices_are_left_to_pytorch(tmp_path):
    tf.save(weights(), tmp_path / "in.pt")
    assert tf.load(tmp_path / "in.pt", device="meta")["a.bias"].is_meta


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_number_is_a_gpu_as_in_pytorch(tmp_path):
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8)
    for value in (torch.ones(2), quantized):
        with pytest.raises(tf.UsageError, match="'cuda:0' was asked for"):
            tf.Tensor.from_array(value).torch(device=0)
    with pytest.raises(tf.UsageError, match="not a device"):
        tf.Tensor.from_array(torch.ones(2)).torch(device="gpu")


@pytest.mark.parametrize(("device", "number"), [("cpu", None), ("cuda", 0), ("cuda:1", 1), (2, 2)])
def test_the_device_option_names_a_gpu(device, number, monkeypatch):
    monkeypatch.setattr(_core, "require_cuda", Mock())
    assert devices.gpu_number(device) == number
    assert [call.args[0] for call in _core.require_cuda.mock_calls] == ([] if number is None else [number])


def test_a_built_path_that_cannot_be_used_says_why(monkeypatch):
    monkeypatch.setattr(_core, "cuda_built", lambda: True)
    monkeypatch.setattr(_core, "cuda_problem", lambda: "the driver is too old")
    with pytest.warns(RuntimeWarning, match="the driver is too old"):
        assert not devices.can_upload(torch)


def test_an_upload_fills_pytorchs_own_tensor_once_its_stream_is_idle(monkeypatch):
    events = []

    def upload(view, number, address):
        events.append("upload")
        ctypes.memmove(address, tf.Tensor(view).tobytes(), view.nbytes)

    stream = SimpleNamespace(synchronize=lambda: events.append("wait"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr(_core, "upload", upload)
    matrix = torch.arange(6.0).reshape(2, 3)
    result = devices.upload(torch, view_of(tf.Tensor.from_array(matrix).T), torch.float32, "cpu")
    assert (torch.equal(result, matrix.T), events) == (True, ["wait", "upload"])


def check_saving(device, tmp_path):
    weight = torch.randn(1500, 700).to(device)
    state = {"embed": weight, "head": weight.detach(), "part": weight[5:, ::2].T, "none": weight[:0]}
    assert tf.save(state, tmp_path / "out.pt", threads=3).tied == {"head": "embed"}
    loaded = torch.load(tmp_path / "out.pt")
    assert all(torch.equal(loaded[name], state[name].cpu()) for name in state)


def test_gpu_tensors_are_saved_in_pieces_and_keep_their_ties(tmp_path, monkeypatch):
    """The host's memory stands in for a GPU's."""
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "synchronize", Mock())
    monkeypatch.setattr(torch, "frombuffer", Mock(wraps=torch.frombuffer))
    check_saving("cpu", tmp_path)
    assert torch.frombuffer.call_count > 4


@needs_torch_gpu
def test_saving_from_a_gpu(tmp_path):
    check_saving("cuda", tmp_path)


def views():
    torch.manual_seed(0)
    cube = tf.Tensor.from_array(torch.randn(33, 70, 129))
    matrix = tf.Tensor.from_array(torch.randn(5003, 1100))
    return {
        "plain": matrix,
        "matrix": matrix.T,
        "cube": cube.permute(2, 0, 1),
        "flipped": cube.flip(1),
        "one": cube[0, 0, 0],
    }


@needs_gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_conversions_equal_the_cpus(dtype, tmp_path):
    for device in ("cpu", "cuda"):
        with tf.Output(device=device) as output:
            output.save({name: view.cast(dtype) for name, view in views().items()}, tmp_path / f"{device}.pt")
    assert (tmp_path / "cpu.pt").read_bytes() == (tmp_path / "cuda.pt").read_bytes()


@needs_torch_gpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_tensors_arrive_on_the_gpu(dtype, monkeypatch):
    monkeypatch.setattr(_core, "upload", Mock(wraps=_core.upload))
    for view in views().values():
        on_gpu = view.cast(dtype).torch(device="cuda")
        assert on_gpu.is_cuda
        assert torch.equal(on_gpu.cpu(), view.cast(dtype).torch())
    assert _core.upload.call_count == (len(views()) if _core.cuda_built() else 0), _core.cuda_problem()


@needs_torch_gpu
def test_overflow_is_caught_on_the_gpu():
    with pytest.raises(tf.InputError, match="too large for float16"):
        tf.Tensor.from_array(torch.full((99,), 1e6)).cast("float16").torch(device="cuda")
