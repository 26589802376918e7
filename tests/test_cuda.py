"""The CUDA path. Its pipeline and tile code also run without a GPU, in native/cuda_on_host.cpp."""

import pytest
import torch

import tensorferry as tf
from support import run
from support.models import weights
from tensorferry import _core

needs_gpu = pytest.mark.skipif(not _core.cuda_devices(), reason="needs the CUDA build and a GPU")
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
def test_tensors_arrive_on_the_gpu(dtype):
    for view in views().values():
        on_gpu = view.cast(dtype).torch(device="cuda")
        assert on_gpu.is_cuda
        assert torch.equal(on_gpu.cpu(), view.cast(dtype).torch())


@needs_torch_gpu
def test_overflow_is_caught_on_the_gpu():
    with pytest.raises(tf.InputError, match="too large for float16"):
        tf.Tensor.from_array(torch.full((99,), 1e6)).cast("float16").torch(device="cuda")
