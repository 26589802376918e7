"""The inputs and the peers of computed.py, each run as a process of its own: computed_jobs.py FUNCTION PATH..."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def _llama(layers: int, words: int) -> Any:
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
    }
    config = LlamaConfig(num_hidden_layers=layers, vocab_size=words, **sizes)
    return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def make_fp8(folder: Path) -> None:
    import torch
    from safetensors.torch import save_file

    model = _llama(10, 8000)
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        tiles = tensors[name].float().unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
        scales = tensors[name + "_scale_inv"] = tiles.abs().amax((1, 3)) / 448
        tensors[name] = (tiles / scales[:, None, :, None]).to(torch.float8_e4m3fn).view_as(tensors[name])
    model.config.quantization_config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    model.config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def make_gguf(folder: Path) -> None:
    """Random blocks, since gguf-py cannot quantise to these types. As in Q4_K_M, about a quarter are Q6_K."""
    import gguf
    import numpy as np

    folder.mkdir()
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(folder / "model.gguf", "llama")
    for number in range(72):
        name, size, scales = ("Q4_K", 144, slice(0, 2)) if number % 4 else ("Q6_K", 210, slice(104, 105))
        blocks = rng.integers(0, 256, (5632, 8, size), dtype="u1")
        blocks.view("f2")[..., scales] = rng.uniform(1e-4, 1e-3, (5632, 8, 1))
        writer.add_tensor(f"w{number}", blocks.reshape(5632, -1), raw_dtype=gguf.GGMLQuantizationType[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make_lora(folder: Path) -> None:
    import peft

    model = _llama(5, 4000)
    model.save_pretrained(folder / "base")
    config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", init_lora_weights=False)
    peft.get_peft_model(model, config).save_pretrained(folder / "adapter", save_embedding_layers=False)


@contextmanager
def _timed() -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(json.dumps({"seconds": time.perf_counter() - start}))


def peer_fp8(source: Path, target: Path) -> None:
    from compressed_tensors.entrypoints import convert

    with _timed():
        convert.convert_checkpoint(source, target, convert.FP8BlockDequantizer.from_pretrained(str(source)))


def peer_gguf(source: Path, target: Path) -> None:
    import gguf
    from safetensors.numpy import save_file

    with _timed():
        stored = gguf.GGUFReader(source / "model.gguf").tensors
        save_file(
            {each.name: gguf.dequantize(each.data, each.tensor_type).astype("f2") for each in stored}, target
        )


def peer_lora(source: Path, target: Path) -> None:
    from peft import PeftModel
    from transformers import LlamaForCausalLM

    with _timed():
        base = LlamaForCausalLM.from_pretrained(source / "base", dtype="auto")
        PeftModel.from_pretrained(base, source / "adapter").merge_and_unload().save_pretrained(target)


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
