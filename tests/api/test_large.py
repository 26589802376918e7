"""Files much larger than the memory that converting them may take."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch

import tensorferry as tf
from support import python
from support.models import large

# The kernel's high-water mark for this process alone; getrusage would include the parent's.
MEASURED = """
import re, sys
from tensorferry.cli import run
status = run(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


def convert_in_flat_memory(*arguments, most_mib=256):
    result = python(MEASURED, "convert", *arguments, "--quiet")
    assert result.returncode == 0, result.stderr
    peak = int(result.stdout) / 1024
    print(f"{peak:.0f} MiB: {arguments}")
    assert peak <= most_mib


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("threads", [2, 32])
def test_memory_stays_flat(threads, folder):
    with open(folder / "matrix.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": True, "shape": (9000, 9000)}
        )
        file.truncate(file.tell() + 4 * 9000 * 9000)
    convert_in_flat_memory(folder / "matrix.npy", folder / "out.pt", "--threads", threads)
    convert_in_flat_memory(folder / "out.pt", folder / "out.txt", "--threads", threads)
    convert_in_flat_memory(folder / "out.txt", folder / "out.npz", "--threads", threads, "--dtype", "float16")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in.t7", "in.pdparams", "in.ark.txt", "in.npz"])
def test_a_gigabyte_in_each_format(name, folder):
    convert_in_flat_memory(
        large(folder / name, 90 if name.endswith("txt") else 250), folder / "out.pt", "--verify"
    )


@pytest.mark.slow
def test_more_than_four_gibibytes(folder):
    row = tf.Tensor.from_array(np.arange(1 << 20, dtype=np.float32))
    tf.save({"huge": tf.concat([row.add(i) for i in range(1100)]), "after": row}, folder / "a.safetensors")
    convert_in_flat_memory(folder / "a.safetensors", folder / "b.pt")
    state = torch.load(folder / "b.pt", weights_only=True, mmap=True)
    assert (state["huge"][-1], state["after"][5]) == ((1 << 20) + 1098, 5)
    torch.save(state, folder / "theirs.pt")
    for name in ("b.pt", "theirs.pt"):
        convert_in_flat_memory(folder / name, folder / "c.safetensors")
        subprocess.run(["cmp", folder / "a.safetensors", folder / "c.safetensors"], check=True)
        (folder / "c.safetensors").unlink()


@pytest.mark.slow
def test_bart_large(folder):
    import huggingface_hub
    import transformers

    source, config = (
        huggingface_hub.hf_hub_download("facebook/bart-large-cnn", n)
        for n in ("model.safetensors", "config.json")
    )
    convert_in_flat_memory(source, folder / "bart.pt")
    convert_in_flat_memory(folder / "bart.pt", folder / "shards", "--max-shard-size", "500MB")
    index = json.loads((folder / "shards" / "model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) == 4
    assert tf.diff(source, folder / "shards")["equal"]
    state = torch.load(folder / "bart.pt", weights_only=True, mmap=True)
    shutil.copy(config, folder / "shards")
    model, found = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        folder / "shards", output_loading_info=True
    )
    assert not found["missing_keys"]
    loaded = model.state_dict()
    assert all(torch.equal(loaded[name], tensor) for name, tensor in state.items())


@pytest.mark.slow
def test_a_model_straight_from_hugging_face(folder):
    import huggingface_hub

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tf.convert(f"hf://{name}/model.safetensors", folder / "model.pt")
    assert tf.diff(huggingface_hub.hf_hub_download(name, "model.safetensors"), folder / "model.pt")["equal"]
