"""Bases and adapters as transformers and peft save them."""

import json

import tensorferry as tf


def save_base(folder, tensors, **config):
    tf.save(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", **config}))
    return folder


def save_adapter(folder, tensors, **config):
    tf.save(
        {f"base_model.model.{name}": value for name, value in tensors.items()},
        folder / "adapter_model.safetensors",
    )
    (folder / "adapter_config.json").write_text(
        json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 6, **config})
    )
    return folder


def factors(rng, module, outputs, inputs, rank=4):
    a, b = (rng.normal(size=shape).astype("f4") / 4 for shape in ((rank, inputs), (outputs, rank)))
    return {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}


def product(tensors, module):
    return tensors[f"{module}.lora_B.weight"].astype("f8") @ tensors[f"{module}.lora_A.weight"]
