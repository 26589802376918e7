"""The guard against a mapped file that shrinks, beside other handlers of SIGBUS."""

import signal

import numpy as np
import pytest

import tensorferry as tf
from support import python

START = """
import faulthandler, mmap, os, sys, tensorferry as tf
from tensorferry.tensors.tensor import view_of
tensor = tf.open(sys.argv[1])["w"]
tensor.sha256()  # installs the guard
def shrink():
    tf._core.stream(view_of(tensor), lambda piece: (os.truncate(sys.argv[1], 0), bytes(piece)))
"""
IN_A_WORKER = """
import torch
next(iter(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: shrink())))
"""


@pytest.fixture
def source(tmp_path):
    tf.save({"w": np.ones(1 << 19, "f4")}, tmp_path / "in.safetensors")
    return tmp_path / "in.safetensors"


@pytest.mark.parametrize(
    "rest", ["faulthandler.enable(); shrink()", IN_A_WORKER], ids=["faulthandler", "worker"]
)
def test_the_guard_outlasts_a_later_handler(rest, source):
    result = python(START + rest, source, timeout=200)
    assert (result.returncode, "changed while it was being read" in result.stderr) == (1, True)


@pytest.mark.parametrize("disabled", [False, True])
def test_a_fault_that_is_not_ours_still_ends_the_process(disabled, source):
    rest = f"""
faulthandler.enable(); tensor.sha256(); {disabled} and faulthandler.disable()
with open(sys.argv[1], "r+b") as file:
    memory = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
memory[0]
"""
    result = python(START + rest, source, timeout=60)
    assert (result.returncode, "Bus error" in result.stderr) == (-signal.SIGBUS, not disabled)
